"""`squared_distances` on a GPU takes products, and differences where those cancel."""

import numpy as np
import pytest

import gpuseed
from gpuseed.backends.cuda import memory
from gpuseed.backends.cuda.devices import hardware
from gpuseed.tuning import tuned
from tests import references
from tests.devices import to_gpu, to_host
from tests.test_distances import HARD, normal


def on_gpu(X, centers, min_product_columns=17):
    with tuned(min_product_columns=min_product_columns):
        return to_host(gpuseed.squared_distances(to_gpu(X), to_gpu(centers)))


def blobs(count):
    """Distances within a blob cancel: a few for each thread, or a whole tile of them."""
    means = 10 * normal(0, count, 48)
    return (means[np.arange(n) * count // n] + 0.1 * normal(n, n, 48) for n in (200, 141))


@pytest.mark.parametrize("name", [name for name in HARD if name != "repeated centers"])
def test_as_accurate_as_on_the_cpu(name):
    X, centers = (array.astype(np.float32) for array in HARD[name]())
    want = references.distances(X, centers)
    with tuned(min_product_columns=17):
        on_cpu = gpuseed.squared_distances(X, centers)
    ours, cpus = (np.abs(matrix / want - 1).max() for matrix in (on_gpu(X, centers), on_cpu))
    assert ours <= max(2 * cpus, 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [4, 100])
def test_only_entries_that_cancel_are_differences(dtype, count):
    X, centers = (array.astype(dtype) for array in blobs(count))
    X[7] = centers[5]
    got, differences = on_gpu(X, centers), on_gpu(X, centers, min_product_columns=np.inf)
    near = differences < 5
    assert got[7, 5] == 0
    assert (got == differences)[near].mean() > 0.7  # The blob at the origin does not cancel.
    assert (got == differences)[~near].mean() < 0.5
    np.testing.assert_allclose(got, differences, rtol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("count", [4, 100])
def test_an_entry_does_not_depend_on_its_tile(monkeypatch, count):
    X, centers = (array.astype(np.float32) for array in blobs(count))
    whole = on_gpu(X, centers)
    np.testing.assert_array_equal(on_gpu(X[3::50], centers), whole[3::50])
    monkeypatch.setattr(memory, "hardware", lambda device: hardware(0)._replace(multiprocessors=1))
    np.testing.assert_array_equal(on_gpu(X, centers), whole)
