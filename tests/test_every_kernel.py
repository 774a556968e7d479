"""Launches every kernel on small, ragged shapes. This is what compute-sanitizer is run on."""

import numpy as np
import pytest

import gpuseed
from gpuseed.backends.cuda import CudaBackend, clusters, kernels, memory
from gpuseed.backends.cuda.devices import hardware
from tests.devices import to_gpu, to_host
from tests.emulator import settings
from tests.tuning import set_backends, use_tensor_cores


def exact_results(X, weights):
    """On small integers, these have the same rows and labels on every device."""
    seeded = {"random_state": 0, "sample_weight": weights}
    return [
        gpuseed.afkmc2(X, 140, **seeded),
        gpuseed.kmeanspp(X, 70, n_local_trials=1, **seeded),
        *gpuseed.assign(X, X[:133]),
        gpuseed.squared_distances(X, X[:67]),
    ]


def inertias(X, weights):
    return [
        gpuseed.kmeans(X, 65, max_iter=4, tol=0, sample_weight=weights, random_state=0).inertia,
        gpuseed.kmeans(X, 2, max_iter=2, metric="cosine", random_state=0).inertia,
    ]


def test_every_kernel_agrees_with_the_cpu(monkeypatch):
    import cupy

    monkeypatch.setattr(settings, "interleave", True)  # So that a race between blocks shows.
    launched, load = set(), CudaBackend.kernel

    def noting(backend, name, variant="", **options):
        launched.update([name, (name, variant)])
        return load(backend, name, variant, **options)

    # On so small a GPU, these shapes take the large tiles, and several for each block.
    gpu = hardware(0)._replace(multiprocessors=2)
    monkeypatch.setattr(memory, "hardware", lambda device: gpu)
    monkeypatch.setattr(CudaBackend, "kernel", noting)
    monkeypatch.setattr(clusters, "MOVES_PER_BLOCK", 64)
    set_backends(monkeypatch, skipping_work=0)
    rng = np.random.default_rng(0)
    for dtype, n, d, tensor_cores in [
        (np.float32, 4201, 20, True),
        (np.float16, 397, 168, True),  # Wide enough for the ring of shared memory to wrap.
        (np.uint8, 523, 48, False),
        (np.float64, 301, 7, False),
    ]:
        use_tensor_cores(monkeypatch, tensor_cores)
        X, weights = rng.integers(1, 30, (n, d)).astype(dtype), rng.integers(0, 4, n)
        with cupy.cuda.using_allocator(None):  # An overrun within a pool would go unseen.
            on_gpu = to_gpu(X)
            results, costs = exact_results(on_gpu, weights), inertias(on_gpu, weights)
        for got, want in zip(results, exact_results(X, weights), strict=True):
            np.testing.assert_allclose(to_host(got), want, rtol=1e-4)
        assert costs == pytest.approx(inertias(X, weights), rel=0.03)

    unused = set(kernels.signatures()) - launched
    if gpu.capability < 80:
        unused = {name for name in unused if not name.startswith(("tensor_", "pack"))}
    assert unused == set()
    endings = "bits", "minimum", "nearest", "store"
    assert launched >= {
        (f"tile_{ending}", f"MICRO={size}") for ending in endings for size in (4, 8)
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blocks_that_share_rows_lose_no_minimum(dtype, monkeypatch):
    """With so few rows for so large a GPU, blocks split the centers between them."""
    gpu = hardware(0)._replace(multiprocessors=132)
    monkeypatch.setattr(memory, "hardware", lambda device: gpu)
    X = np.random.default_rng(0).integers(0, 30, (1000, 6)).astype(dtype)
    with settings.override(interleave=True):
        centers = gpuseed.afkmc2(to_gpu(X), 400, random_state=0)
    np.testing.assert_array_equal(to_host(centers), gpuseed.afkmc2(X, 400, random_state=0))
