"""Lloyd's algorithm against a plain float64 loop and scikit-learn."""

import functools

import numpy as np
import pytest
from sklearn.cluster import KMeans

import gpuseed
from tests import references
from tests.devices import CUDA, to_host
from tests.tuning import BLOCK_SIZES

lloyd = functools.partial(gpuseed.kmeans, algorithm="lloyd")


def blobs(n, d, count, seed=0):
    rng = np.random.default_rng(seed)
    means = 3 * rng.standard_normal((count, d))
    return (means[rng.integers(0, count, n)] + rng.standard_normal((n, d))).astype(np.float32)


@functools.cache
def plain_lloyd(weighted):
    X = blobs(1200, 6, 15)
    weights = np.random.default_rng(1).random(len(X)) + 0.1 if weighted else None
    return X, weights, references.lloyd(X, X[:40], 8, weights)


def check_against_plain_lloyd(on, weighted, dtype=np.float32):
    X, weights, (centers, labels) = plain_lloyd(weighted)
    data = on.put(X.astype(dtype))
    result = gpuseed.kmeans(data, 40, init=X[:40], max_iter=8, tol=0, sample_weight=weights)
    np.testing.assert_array_equal(to_host(result.labels), labels)
    np.testing.assert_allclose(to_host(result.centers), centers, atol=8 * np.finfo(dtype).eps * 10)
    nearest = references.distances(X, centers).min(axis=1)
    assert result.inertia == pytest.approx(nearest.sum() if weights is None else nearest @ weights)
    assert result.n_iter == 8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_plain(on, weighted, dtype):
    check_against_plain_lloyd(on, weighted, dtype)


@pytest.mark.parametrize("block_size", BLOCK_SIZES)
def test_any_block_size(on, tune, block_size):
    tune(**BLOCK_SIZES[block_size])
    check_against_plain_lloyd(on, True)


@pytest.mark.parametrize("room", [0, np.inf], ids=["packed on the fly", "packed once"])
def test_through_the_tensor_tile(tensor_cores, tune, room):
    tune(max_copy_bytes=room)
    check_against_plain_lloyd(CUDA, True)


def test_labels_with_ties_and_offsets(on):
    X = np.round(blobs(900, 3, 6)) + np.float32(1e4)
    result = lloyd(on.put(X), 30, init="afkmc2", max_iter=6, tol=0, random_state=0)
    labels, distances = gpuseed.assign(on.put(X), result.centers)
    np.testing.assert_array_equal(to_host(result.labels), to_host(labels))
    assert result.inertia == pytest.approx(to_host(distances).sum(dtype=np.float64))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2, 1])
def test_tol_stops_where_scikit_learn_does(on, tol, weighted):
    X = blobs(600, 4, 5).astype(np.float64) * 7 + 100
    weights = np.where(X[:, 0] > 100, 20.0, 1.0) if weighted else None
    theirs = KMeans(8, init=X[:8], tol=tol).fit(X, sample_weight=weights)
    ours = gpuseed.kmeans(on.put(X), 8, init=X[:8], tol=tol, sample_weight=weights)
    assert ours.n_iter == theirs.n_iter_
    np.testing.assert_allclose(to_host(ours.centers), theirs.cluster_centers_)
    assert ours.inertia == pytest.approx(theirs.inertia_)


def test_spherical(on):
    X = blobs(500, 5, 6) * np.random.default_rng(0).uniform(0.1, 10, (500, 1)).astype(np.float32)
    unit = X / np.linalg.norm(X.astype(np.float64), axis=1, keepdims=True)
    centers = unit[:6]
    for _ in range(5):
        centers = references.lloyd(unit, centers, 1)[0]
        centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    result = gpuseed.kmeans(on.put(X), 6, init=X[:6], max_iter=5, tol=0, metric="cosine")
    np.testing.assert_allclose(to_host(result.centers), centers, atol=1e-6)
    np.testing.assert_array_equal(to_host(result.labels), (unit @ centers.T).argmax(axis=1))


@pytest.mark.parametrize("init", ["auto", "exact", "afkmc2", "random", gpuseed.afkmc2])
def test_the_best_run_wins_and_repeats(on, init):
    X = on.put(blobs(300, 3, 12))
    options = {"init": init, "max_iter": 3, "random_state": 3}
    one, best, again = (lloyd(X, 12, n_init=runs, **options) for runs in (1, 5, 5))
    assert best.inertia < one.inertia
    np.testing.assert_array_equal(to_host(best.centers), to_host(again.centers))
    np.testing.assert_array_equal(to_host(best.labels), to_host(gpuseed.assign(X, best.centers)[0]))


def test_random_init_can_use_every_row(on):
    X = blobs(60, 2, 3)
    weights = np.geomspace(1, 1e-9, 60)
    result = lloyd(on.put(X), 60, init="random", max_iter=1, sample_weight=weights)
    assert result.inertia == 0


def test_empty_clusters_are_refilled(on):
    X = blobs(400, 3, 4)
    start = np.concatenate([X[:2], X[:2], np.full((2, 3), 1e6, np.float32)])
    result = gpuseed.kmeans(on.put(X), 6, init=start, random_state=0)
    assert len(np.unique(to_host(result.labels))) == 6


@pytest.mark.parametrize(("dtype", "far"), [(np.float32, 1e17), (np.float64, 1e120)])
def test_an_outlier_that_passes_through_a_cluster_leaves_no_trace(on, dtype, far):
    X = np.concatenate([blobs(100, 2, 1), [[far, 0], [1.7 * far, 0]]]).astype(dtype)
    result = gpuseed.kmeans(on.put(X), 2, init=[[0, 0], [2.2 * far, 0]], tol=0)
    want = X[:100].mean(axis=0, dtype=np.float64)
    np.testing.assert_allclose(to_host(result.centers)[0], want, rtol=8 * np.finfo(dtype).eps)


def test_a_start_far_from_the_data(on):
    X = blobs(100, 2, 1)
    result = gpuseed.kmeans(on.put(X), 1, init=[[1e17, -1e17]])
    np.testing.assert_allclose(
        to_host(result.centers)[0], X.mean(axis=0, dtype=np.float64), rtol=1e-6
    )
