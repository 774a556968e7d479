"""The distance tiles, and the filters in front of them, against float64 differences."""

import numpy as np
import pytest

import gpuseed
from gpuseed.tuning import tuned
from tests import references
from tests.devices import to_host


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def near_ties():
    centers = normal(0, 300, 40)
    pairs = np.random.default_rng(1).integers(0, 300, (2, 200))
    return (centers[pairs[0]] + centers[pairs[1]]) / 2 + 1e-5 * normal(2, 200, 40), centers


def crowded_centers():
    centers = np.repeat(normal(0, 6, 33), 50, axis=0) + 1e-4 * normal(1, 300, 33)
    return centers[::2] + 1e-4 * normal(2, 150, 33), centers


def far_groups():
    return (
        normal(s, n, 128) + 1e4 * np.sign(normal(s + 2, n, 1)) for s, n in enumerate((150, 270))
    )


def mixed_scales():
    return (
        normal(s, n, 20) * 10.0 ** np.linspace(-12, 12, n)[:, None]
        for s, n in enumerate((200, 290))
    )


def mixed_columns():
    return (normal(s, n, 70) * 10.0 ** np.linspace(-6, 3, 70) for s, n in enumerate((140, 260)))


def past_half_precision():
    X, centers = normal(0, 130, 16), normal(1, 260, 16)
    X[5], X[6], centers[7], centers[130] = 3e15, -1e17, 3.001e15, 1e8
    return X, centers


def repeated_centers():
    centers = np.tile(np.round(normal(0, 30, 5)), (10, 1))
    return np.round(normal(1, 200, 5)), centers


HARD = {
    "near ties": near_ties,
    "crowded centers": crowded_centers,
    "offset": lambda: (normal(0, 140, 64) + 1e4, normal(1, 400, 64) + 1e4),
    "far groups": far_groups,
    "mixed scales": mixed_scales,
    "mixed columns": mixed_columns,
    "past half precision": past_half_precision,
    "repeated centers": repeated_centers,
    "tiny": lambda: (1e-13 * normal(0, 100, 24), 1e-13 * normal(1, 200, 24)),
    "wide": lambda: (normal(0, 20, 1000), normal(1, 140, 1000)),
}


def hard(name):
    return (array.astype(np.float32) for array in HARD[name]())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "k", "d"), [(1, 1, 1), (3, 1500, 17), (700, 3, 3), (300, 300, 16), (65, 129, 130)]
)
def test_matrix_and_labels(on, dtype, n, k, d):
    X, centers = normal(0, n, d).astype(dtype), normal(1, k, d).astype(dtype)
    want, rtol = references.distances(X, centers), 300 * np.finfo(dtype).eps
    matrix = to_host(gpuseed.squared_distances(on.put(X), on.put(centers)))
    labels, nearest = map(to_host, gpuseed.assign(on.put(X), on.put(centers)))
    assert matrix.dtype == nearest.dtype == dtype
    np.testing.assert_allclose(matrix, want, rtol=rtol)
    np.testing.assert_array_equal(labels, want.argmin(axis=1))
    np.testing.assert_allclose(nearest, want.min(axis=1), rtol=rtol)


@pytest.mark.parametrize("name", HARD)
def test_hard_input_gets_its_nearest_center(on, name):
    X, centers = hard(name)
    want = references.distances(X, centers)
    labels, nearest = map(to_host, gpuseed.assign(on.put(X), on.put(centers)))
    np.testing.assert_allclose(want[np.arange(len(X)), labels], want.min(axis=1), rtol=2e-6)
    np.testing.assert_allclose(nearest, want.min(axis=1), rtol=1e-5)
    for min_product_columns in 17, np.inf:
        with tuned(min_product_columns=min_product_columns):
            matrix = to_host(gpuseed.squared_distances(on.put(X), on.put(centers)))
        np.testing.assert_allclose(matrix, want, rtol=5e-5)


def test_centers_keep_their_subnormal_values(on):
    X = normal(0, 40, 8).astype(np.float32)
    X[:, 3] = 1e-41
    centers, indices = map(to_host, gpuseed.afkmc2(on.put(X), 5, return_indices=True))
    np.testing.assert_array_equal(centers, X[indices])


def test_ties_go_to_the_lowest_center(on):
    X, centers = hard("repeated centers")
    centers = np.tile(centers, (5, 1))
    labels, _ = gpuseed.assign(on.put(X), on.put(centers))
    np.testing.assert_array_equal(to_host(labels), references.distances(X, centers).argmin(axis=1))
