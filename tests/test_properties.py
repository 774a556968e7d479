"""What must hold for any shape, type, layout, weights and share of duplicates."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest

import gpuseed
from tests.calls import FITS, SEEDERS, assert_same, direct_distances, for_each, host

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies
seeded = hypothesis.settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)


class Case(NamedTuple):
    values: np.ndarray  # Small integers in float64.
    dtype: str
    layout: str
    weights: Any
    k: int
    seed: int

    def stored(self, on):
        X = self.values.astype(self.dtype)
        if self.layout == "shards":
            return [on.put(part) for part in np.split(X, [len(X) // 3, len(X) // 2])]
        if self.layout == "reversed":
            return on.put(X[::-1].copy())[::-1]
        if self.layout == "padded":
            return on.put(np.pad(X, ((0, 0), (1, 0))))[:, 1:]
        return on.put(np.asarray(X, order=self.layout))

    @property
    def usable(self):
        return self.values if self.weights is None else self.values[self.weights > 0]


@st.composite
def cases(draw):
    n, d, seed = draw(st.integers(1, 150)), draw(st.integers(1, 40)), draw(st.integers(0, 2**32))
    rng = np.random.default_rng(seed)
    pool = rng.integers(0, 12, (draw(st.sampled_from([1000, 10, 2])), d))
    weights = None
    if draw(st.booleans()):
        weights = rng.integers(0, 4, n).astype(draw(st.sampled_from(["u1", "f2", "f8"])))
        weights[rng.integers(n)] = 1
    return Case(
        pool[rng.integers(len(pool), size=n)].astype(np.float64),
        draw(st.sampled_from(["float32", "float64", "float16", "uint8", "int32"])),
        draw(st.sampled_from(["C", "F", "reversed", "padded", "shards"])),
        weights,
        draw(st.integers(1, min(20, n if weights is None else np.count_nonzero(weights)))),
        seed,
    )


@for_each(SEEDERS)
@seeded
@hypothesis.given(case=cases())
def test_seeds_are_distinct_usable_rows(name, on, case):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        centers, indices = map(
            host, SEEDERS[name](case.stored(on), case.k, case.weights, case.seed)
        )
        plain = SEEDERS[name](case.values.astype(case.dtype), case.k, case.weights, case.seed)
    distinct = min(case.k, len(np.unique(case.usable, axis=0)))
    assert len(caught) == 2 * (distinct < case.k)
    assert len(np.unique(centers[:distinct], axis=0)) == distinct
    assert len(set(indices)) == case.k
    assert case.weights is None or case.weights[indices].all()
    np.testing.assert_array_equal(centers, case.values[indices])
    assert_same((centers, indices), plain)


@seeded
@hypothesis.given(case=cases())
def test_distances_are_exact_and_ties_go_to_the_lowest_center(on, case):
    centers = case.values[np.random.default_rng(case.seed).integers(len(case.values), size=case.k)]
    expected, X = direct_distances(case.values, centers), case.stored(on)
    labels, distances = map(host, gpuseed.assign(X, centers))
    np.testing.assert_array_equal(labels, expected.argmin(axis=1))
    np.testing.assert_array_equal(distances, expected.min(axis=1))
    np.testing.assert_allclose(host(gpuseed.squared_distances(X, centers)), expected, rtol=1e-4)


@for_each(FITS)
@pytest.mark.filterwarnings("ignore:X has only")
@seeded
@hypothesis.given(case=cases(), init=st.sampled_from(["k-means++", "afkmc2", "random"]))
def test_kmeans_ends_at_a_fixed_point(name, on, case, init):
    result = gpuseed.kmeans(
        case.stored(on),
        case.k,
        init=init,
        tol=0,
        sample_weight=case.weights,
        random_state=case.seed,
        **FITS[name],
    )
    centers, labels = host(result.centers), host(result.labels)
    weights = np.ones(len(labels)) if case.weights is None else case.weights.astype(float)
    distances = direct_distances(case.values, centers)
    own = distances[np.arange(len(labels)), labels]
    assert result.n_iter < 100
    np.testing.assert_allclose(own, distances.min(axis=1), rtol=1e-5)
    assert result.inertia == pytest.approx(weights @ own, rel=1e-5)
    means = centers.astype(float)
    for label in set(labels[weights > 0]):
        means[label] = np.average(case.values, axis=0, weights=weights * (labels == label))
    if name == "lloyd":
        np.testing.assert_allclose(centers, means, atol=1e-5)
    else:  # Local search stops by the inertia, so it need only leave little of that to gain.
        assert weights @ np.square(means - centers).sum(axis=1)[labels] <= 0.01 * result.inertia
