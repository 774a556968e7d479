"""`assign(top=m)`."""

import dask.array
import numpy as np
import pytest
import scipy.sparse

import gpuseed
from tests.devices import to_host


def grid(n, seed):
    """Small whole numbers: distances are exact, and many tie."""
    return np.random.default_rng(seed).integers(0, 4, (n, 5)).astype(np.float32)


X, CENTERS = grid(150, 0), grid(20, 1)


def assert_nearest_first(result, m, centers=CENTERS):
    matrix = ((X[:, None] - centers) ** 2).sum(axis=2)
    order = matrix.argsort(axis=1, kind="stable")[:, :m]
    labels, distances = map(to_host, result)
    np.testing.assert_array_equal(labels, order, strict=True)
    np.testing.assert_array_equal(distances, np.take_along_axis(matrix, order, 1), strict=True)


@pytest.mark.parametrize("m", [1, 2, 7, 20])
def test_nearest_first_and_the_lowest_number_on_a_tie(on, m):
    assert_nearest_first(gpuseed.assign(on.put(X), CENTERS, top=m), m)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("m", [300, 601, 1500])
def test_long_lists_go_through_a_heap(kind, m):
    centers = grid(1500, 2)
    assert_nearest_first(gpuseed.assign(kind(X), centers, top=m, device="cpu"), m, centers)


@pytest.mark.parametrize(
    "rows", [X, [X[:40], X[:0], X[40:]], dask.array.from_array(X, (80, 5))], ids=type
)
def test_every_source_of_rows_in_little_memory(on, tune, rows):
    tune(scratch_bytes=1200, slab_bytes=2000)
    assert_nearest_first(gpuseed.assign(rows, CENTERS, top=3, device=on.name), 3)


def test_errors(on):
    with pytest.raises(ValueError, match="top=21 is more than the 20 centers"):
        gpuseed.assign(on.put(X), CENTERS, top=21)
    with pytest.raises(ValueError, match="top must be between 1"):
        gpuseed.assign(on.put(X), CENTERS, top=0)
    bad = X.copy()
    bad[17, 2] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity in row 17"):
        gpuseed.assign(on.put(bad), CENTERS, top=3)
