"""Every public function behind one signature, for tests that hold for all of them."""

import functools
import tracemalloc

import numpy as np
import pytest

import gpuseed
from tests.devices import HAS_GPU


def _seeder(function, weights_name="sample_weight", **fixed):
    def seed(X, k, weights=None, random_state=0, **options):
        options |= {weights_name: weights, **fixed}
        return function(X, k, random_state=random_state, return_indices=True, **options)

    return seed


# seed(X, k, weights, ...) gives (centers, indices).
SEEDERS = {
    "afkmc2": _seeder(gpuseed.afkmc2),
    "kmc2": _seeder(gpuseed.kmc2, "weights", chain_length=50),
    "uniform-kmc2": _seeder(gpuseed.kmc2, "weights", afkmc2=False),
    "exact": _seeder(gpuseed.kmeanspp, n_local_trials=1),
    "greedy": _seeder(gpuseed.kmeanspp),
}
WITH_ALL_OPTIONS = ["afkmc2", "exact", "greedy"]
FITS = {"kmeans": {}, "lloyd": {"algorithm": "lloyd"}}
WITH_METRIC = [*WITH_ALL_OPTIONS, *FITS, "assign", "squared_distances"]
WEIGHTED = [*SEEDERS, *FITS]
FUNCTIONS = [*WEIGHTED, "assign", "squared_distances"]


def for_each(names):
    return pytest.mark.parametrize("name", names)


def call(name, X, centers, weights=None, **options):
    """The function's arrays. Those that take no centers are asked for as many."""
    if name == "assign":
        return gpuseed.assign(X, centers, **options)
    if name == "squared_distances":
        return (gpuseed.squared_distances(X, centers, **options),)
    if name in FITS:
        options = (
            {"random_state": 0, "max_iter": 3, "sample_weight": weights} | FITS[name] | options
        )
        return gpuseed.kmeans(X, len(centers), **options)[:2]
    return SEEDERS[name](X, len(centers), weights, **options)


def host(array):
    """An array of any kind as NumPy's."""
    if hasattr(array, "dask"):
        import dask

        return np.concatenate([host(part) for part in dask.compute(*array.to_delayed().ravel())])
    if hasattr(array, "cpu"):
        return array.cpu().numpy()
    if hasattr(array, "get"):
        return array.get()
    return array if isinstance(array, np.ndarray) else np.from_dlpack(array)


def assert_same(results, expected):
    """Integers must be equal. Means and distances may differ by the order of their sums."""
    for ours, theirs in zip(map(host, results), map(host, expected), strict=True):
        assert ours.shape == theirs.shape
        if ours.dtype.kind == "i":
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6, equal_nan=False)


def whole_numbers(n, d, dtype=np.float32, seed=0):
    """Rows whose distances are exact in float32, so that every path must pick the same ones."""
    return np.random.default_rng(seed).integers(0, 16, (n, d)).astype(dtype)


def blobs(sizes, d, spread=0.05, seed=0):
    """Tight float64 clusters about 10 apart, and each row's cluster."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    means = rng.normal(size=(len(sizes), d)) / np.sqrt(d)
    means[:, 0] += 10 * np.arange(len(sizes))
    return means[truth] + spread / np.sqrt(d) * rng.normal(size=(len(truth), d)), truth


def same_partition(labels, truth):
    pairs = set(zip(host(labels).tolist(), truth.tolist(), strict=True))
    return len(pairs) == len(set(truth.tolist())) == len(set(host(labels).tolist()))


def direct_distances(X, centers):
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    return np.square(X[:, None] - centers).sum(axis=2)


def peak_bytes(work):
    """Of host memory, in a second run: the first may import and compile."""
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@functools.cache
def gpu_count():
    import cupy

    return cupy.cuda.runtime.getDeviceCount() if HAS_GPU else 2


def on_gpu(number, array):
    import cupy

    if number >= gpu_count():
        pytest.skip(f"needs {number + 1} GPUs")
    with cupy.cuda.Device(number):
        return cupy.asarray(array)
