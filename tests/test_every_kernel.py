"""Launches every kernel on small, ragged shapes. This is what compute-sanitizer is run on."""

import numpy as np
import pytest

import gpuseed
from gpuseed.algorithms.kmeans import local
from gpuseed.backends.cuda import CudaBackend, kernels, memory
from gpuseed.backends.cuda.devices import hardware
from gpuseed.tuning import tuned
from tests.devices import to_gpu, to_host
from tests.emulator import settings
from tests.tuning import IN_ROUNDS, filter_fields


def exact_results(X, weights):
    """On small integers, these have the same rows and labels on every device."""
    seeded = {"random_state": 0, "sample_weight": weights}
    return [
        gpuseed.afkmc2(X, 140, **seeded),
        gpuseed.kmeanspp(X, 70, n_local_trials=1, **seeded),
        *gpuseed.assign(X, X[:133]),
        gpuseed.squared_distances(X, X[:67]),
        gpuseed.kmeanspp(X[:300], 4, offsets=[0, 33, 300], random_state=0),
        *gpuseed.assign(X[:300], X[:6].reshape(2, 3, -1), offsets=[0, 33, 300]),
        gpuseed.squared_distances(X, to_host(X[:5]).astype(float) + 0.1),  # Computed in float64.
    ]


def inertias(X, weights):
    options = {"max_iter": 5, "tol": 0, "sample_weight": weights, "random_state": 0}
    return [
        gpuseed.kmeans(X, 65, init="k-means++", algorithm="lloyd", **options).inertia,
        gpuseed.kmeans(X, 70, algorithm="local", **options).inertia,
        gpuseed.kmeans(X, 1, algorithm="lloyd", offsets=[0, 33, len(X)], **options).inertia.sum(),
        gpuseed.kmeans(X, 2, init="k-means++", max_iter=8, metric="cosine", random_state=0).inertia,
    ]


def test_every_kernel_agrees_with_the_cpu(monkeypatch):
    import cupy

    monkeypatch.setattr(settings, "interleave", True)  # So that a race between blocks shows.
    monkeypatch.setattr(local, "SMALL_N", 0)  # So that local search draws samples.
    launched, load = set(), CudaBackend.kernel

    def noting(backend, name, variant="", **options):
        launched.update([name, *((name, definition) for definition in variant.split())])
        return load(backend, name, variant, **options)

    # On so small a GPU, these shapes take the large tiles, and several for each block.
    gpu = hardware(0)._replace(multiprocessors=2)
    monkeypatch.setattr(memory, "hardware", lambda device: gpu)
    monkeypatch.setattr(CudaBackend, "kernel", noting)
    rng = np.random.default_rng(0)
    for dtype, n, d, tensor_cores in [
        (np.float32, 4201, 20, True),
        (np.float16, 397, 168, True),  # Wide enough for the ring of shared memory to wrap.
        (np.uint8, 523, 48, False),
        (np.float64, 301, 7, False),
    ]:
        X, weights = rng.integers(1, 30, (n, d)).astype(dtype), rng.integers(0, 4, n)
        fields = filter_fields(tensor_cores)
        # An overrun within a pool would go unseen.
        with cupy.cuda.using_allocator(None), tuned(neighbours=16, min_sample_work=0, **fields):
            on_gpu = to_gpu(X)
            results, costs = exact_results(on_gpu, weights), inertias(on_gpu, weights)
        with tuned(**IN_ROUNDS):
            for got, want in zip(results, exact_results(X, weights), strict=True):
                np.testing.assert_allclose(to_host(got), want, rtol=1e-4)
            assert costs == pytest.approx(inertias(X, weights), rel=0.03)

    unused = set(kernels.signatures()) - launched
    if gpu.capability < 75:
        unused = {name for name in unused if not name.startswith(("tensor_", "pack", "refine"))}
    assert unused == set()
    endings = "bits", "nearest", "pairs", "store"
    assert launched >= {
        (f"tile_{ending}", f"MICRO={size}") for ending in endings for size in (4, 8)
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blocks_that_share_rows_lose_no_minimum(dtype, in_rounds, monkeypatch):
    """With so few rows for so large a GPU, blocks split the centers between them."""
    gpu = hardware(0)._replace(multiprocessors=132)
    monkeypatch.setattr(memory, "hardware", lambda device: gpu)
    X = np.random.default_rng(0).integers(0, 30, (1000, 6)).astype(dtype)
    with settings.override(interleave=True):
        centers = gpuseed.afkmc2(to_gpu(X), 400, random_state=0)
    np.testing.assert_array_equal(to_host(centers), gpuseed.afkmc2(X, 400, random_state=0))
