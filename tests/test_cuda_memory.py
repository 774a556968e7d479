"""GPU memory beside the caller's own pool."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

import gpuseed
from gpuseed.backends import open_backend
from gpuseed.backends.cuda import allocator
from gpuseed.backends.cuda.devices import find_context
from tests.calls import FUNCTIONS, assert_same, call, for_each, whole_numbers
from tests.devices import needs_emulator, to_gpu
from tests.emulator import counters, settings

cupy = pytest.importorskip("cupy")
pytestmark = [needs_emulator, pytest.mark.usefixtures("pools")]

X = whole_numbers(3000, 64)
IDLE_BYTES = 16 << 20


def full_device():
    return settings.override(memory_limit=counters.live_bytes_by_device[0])


@for_each(FUNCTIONS)
def test_memory_idle_in_cupys_pool_is_released_when_needed(name):
    cupy.empty(IDLE_BYTES, np.uint8)
    with full_device():
        results = call(name, X[:200], X[:3], device="cuda")
    assert_same(results, call(name, X[:200], X[:3]))


@pytest.mark.parametrize("pool", ["default", "the caller's own", "with a block partly in use"])
def test_idle_memory_counts_as_free(pool):
    chosen = cupy.cuda.MemoryPool() if "own" in pool else cupy.get_default_memory_pool()
    with cupy.cuda.using_allocator(chosen.malloc):
        cupy.empty(IDLE_BYTES, np.uint8)
        kept = cupy.empty(int("partly" in pool), np.uint8)
        counters.reset()
        with full_device():
            results = call("kmeans", X, X[:3], init=X[:3], device="cuda")
    del kept
    assert counters.bytes_to_device < 1.1 * X.nbytes  # X stayed on the GPU.
    assert_same(results, call("kmeans", X, X[:3], init=X[:3]))


def test_memory_idle_in_the_private_pool_is_released_for_a_cupy_caller():
    rows = to_gpu(X[:200])
    expected = gpuseed.assign(X, X[:3], device="cuda")
    with full_device():
        assert_same(gpuseed.assign(rows, X[:3]), [array[:200] for array in expected])


@pytest.mark.parametrize("on_gpu", [False, True])
def test_only_a_cupy_caller_leaves_memory_in_cupys_pool(on_gpu):
    rows, pool = to_gpu(X) if on_gpu else X, cupy.get_default_memory_pool()
    before, chosen = pool.total_bytes(), cupy.cuda.get_allocator()
    gpuseed.afkmc2(rows, 3, device="cuda")
    assert (pool.total_bytes() > before) == on_gpu
    assert cupy.cuda.get_allocator() == chosen


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(allocator, "MAX_POOLED_BYTES", 1 << 16)
    monkeypatch.setattr(allocator, "KEPT_BYTES", 1 << 16)
    gc.collect()


@pytest.mark.usefixtures("small_limits")
def test_large_scratch_for_host_rows_is_reused_until_the_call_ends():
    backend, before = open_backend(find_context(0), np.dtype(np.float32)), counters.live_bytes
    with backend.active():
        address = backend.empty(100_000).data.ptr
        smaller = backend.empty(20_000)
        assert backend.empty(99_999).data.ptr == address != smaller.data.ptr
        assert counters.live_bytes - before >= 480_000
    backend.release()
    assert counters.live_bytes - before < 1.04 * smaller.nbytes


@pytest.mark.usefixtures("small_limits")
@for_each(FUNCTIONS)
def test_no_large_array_stays_pooled_after_a_call(name):
    """The centers are still held when the call trims the pools."""
    rows = whole_numbers(40, 1024)
    call(name, rows, rows[:20], device="cuda")
    large = [pool for (_, size_class), pool in allocator._private_pools.items() if size_class]
    assert large and not any(pool.total_bytes() for pool in large)


@pytest.mark.usefixtures("small_limits")
def test_a_large_result_for_another_library_is_not_pooled():
    rows = to_gpu(X[:1000, :2])
    foreign = SimpleNamespace(__dlpack__=rows.__dlpack__, __dlpack_device__=rows.__dlpack_device__)
    result = gpuseed.squared_distances(foreign, X[:300, :2])
    held, size = counters.live_bytes, result.nbytes
    del result
    assert counters.live_bytes == held - size


@pytest.mark.parametrize("kept_bytes", [0, 1 << 30])
def test_the_private_pool_is_trimmed_if_it_is_large(kept_bytes, monkeypatch):
    monkeypatch.setattr(allocator, "KEPT_BYTES", kept_bytes)
    gpuseed.afkmc2(X, 3, device="cuda")
    assert (allocator._private_pools[0, 0].total_bytes() > X.nbytes) == bool(kept_bytes)


@for_each(["afkmc2", "kmeans", "assign"])
def test_dask_tasks_trim_the_private_pool(name, monkeypatch):
    monkeypatch.setattr(allocator, "KEPT_BYTES", 0)
    # On a cluster, the trim that ends a call runs in another process.
    monkeypatch.setattr("gpuseed.backends.cuda.memory.trim_private_pools", lambda: None)
    call(name, pytest.importorskip("dask.array").from_array(X, (1000, -1)), X[:3], device="cuda")
    gc.collect()
    assert allocator._private_pools[0, 0].total_bytes() < 16 << 10  # The client's centers.
