"""A row of weight 0 affects nothing but its own label."""

import numpy as np
import pytest

import gpuseed
from tests.calls import FITS, SEEDERS, assert_same, call, for_each, host, whole_numbers

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("both_seeding_paths"),
]
DISTANCES = pytest.mark.parametrize("far", [3, 1e6, 3e38], ids=["near", "far", "overflowing"])


def padded(X, far, extra=2):
    """X with `extra` rows of weight 0 before each of its own, and the weights."""
    weights = np.arange(len(X) * (extra + 1)) % (extra + 1) == extra
    rows = (far * np.random.default_rng(1).uniform(-1, 1, (len(weights), X.shape[1]))).astype("f4")
    rows[weights] = X
    return rows, weights


@for_each(SEEDERS)
@DISTANCES
def test_seeds(name, far, on):
    X = whole_numbers(300, 4)
    rows, weights = padded(X, far)
    (centers, indices), expected = (
        call(name, on.put(rows), X[:150], weights),
        call(name, X, X[:150]),
    )
    assert_same((centers, host(indices) // 3), expected)


@DISTANCES
def test_the_size_of_greedys_sample(far, on, tune):
    tune(min_sample_centers=16)
    X = whole_numbers(700, 4)  # First sampled, and then all of it.
    rows, weights = padded(X, far)
    assert_same(call("greedy", on.put(rows), X[:30], weights)[:1], call("greedy", X, X[:30])[:1])


@for_each(FITS)
@DISTANCES
@pytest.mark.parametrize("init", ["auto", "random", "array"])
def test_kmeans(name, far, init, on):
    X = np.random.default_rng(0).random((1000, 2), np.float32)
    options = {"algorithm": "local", "init": X[:8] if init == "array" else init} | FITS[name]
    rows, weights = padded(X, far)
    expected = gpuseed.kmeans(on.put(X), 8, random_state=0, **options)
    result = gpuseed.kmeans(on.put(rows), 8, sample_weight=weights, random_state=0, **options)
    assert result.n_iter == expected.n_iter > 3
    assert_same((result.centers, host(result.labels)[weights]), expected[:2])
    assert result.inertia == pytest.approx(expected.inertia)
    if far < 1e10:
        assert_same([result.labels], gpuseed.assign(on.put(rows), result.centers)[:1])


@DISTANCES
@pytest.mark.parametrize("room", [0, np.inf], ids=["in place", "copied"])
def test_local_search_on_samples_ends_as_low(far, room, on, tune):
    tune(min_sample_work=0, neighbours=6, descent_centers=4, max_copy_bytes=room)
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(12, 20)).repeat(300, axis=0) + 0.1 * rng.normal(size=(3600, 20))).astype(
        np.float32
    )
    rows, weights = padded(X, far)
    # All centers start in one cluster, so only swaps can spread them.
    options = {"init": X[:12], "algorithm": "local", "random_state": 0}
    expected = gpuseed.kmeans(X, 12, **options).inertia
    assert (
        gpuseed.kmeans(on.put(rows), 12, sample_weight=weights, **options).inertia < 1.01 * expected
    )


@for_each(FITS)
def test_a_shard_with_no_weight(name, on):
    X = whole_numbers(200, 4)
    shards = [on.put(np.full((50, 4), 3e38, np.float32)), on.put(X)]
    centers, labels = call(name, shards, X[:6], np.arange(250) >= 50, max_iter=50)
    assert_same((centers, host(labels)[50:]), call(name, X, X[:6], max_iter=50))


@DISTANCES
def test_the_estimator_fits_and_scores_without_them(far, on):
    pytest.importorskip("sklearn")
    X = whole_numbers(200, 4)
    rows, weights = padded(X, far)
    expected = gpuseed.KMeans(5, init=X[:5]).fit(X)
    model = gpuseed.KMeans(5, init=X[:5]).fit(on.put(rows), sample_weight=weights)
    assert_same([model.cluster_centers_], [expected.cluster_centers_])
    assert model.score(on.put(rows), sample_weight=weights) == pytest.approx(-expected.inertia_)
