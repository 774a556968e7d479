import contextlib

import pytest

from gpuseed.backends.cuda import allocator
from gpuseed.tuning import tuned
from tests import emulator
from tests.devices import CPU, CUDA, HAS_GPU, prepare_cuda
from tests.tuning import IN_ROUNDS, tensor_path

prepare_cuda()


def pytest_report_header():
    return f"CUDA backend: {'CuPy on a GPU' if HAS_GPU else 'CuPy on the emulator'}"


@pytest.fixture(params=[CPU, CUDA], ids=["cpu", "cuda"], scope="session")
def on(request):
    """Runs a test on both backends."""
    return request.param


@pytest.fixture
def tune():
    """`tune(field=value)` changes the tuning record for the rest of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda **changes: stack.enter_context(tuned(**changes))


@pytest.fixture
def in_rounds(tune):
    """Seeds small inputs as large ones, and not by the sequential operation."""
    tune(**IN_ROUNDS)


@pytest.fixture(params=[{}, IN_ROUNDS], ids=["short", "in rounds"])
def both_seeding_paths(request, tune):
    tune(**request.param)


@pytest.fixture
def tensor_cores(monkeypatch):
    """Sends even small shapes through the tensor tile, and checks that it ran."""
    with tensor_path(monkeypatch):
        yield


@pytest.fixture
def pools():
    """Asks for the memory pools that users have, which the emulator otherwise runs without."""


@pytest.fixture(autouse=True)
def strict_emulator(request):
    """Each array gets fresh, guarded memory, and a fault in work left queued fails the test."""
    if HAS_GPU:
        yield
        return
    import cupy

    pool = cupy.get_default_memory_pool()
    for device in range(emulator.settings.device_count):
        with cupy.cuda.Device(device):
            pool.free_all_blocks()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(allocator, "_private_pools", {})
        if "pools" in request.fixturenames:
            cupy.cuda.set_allocator(pool.malloc)
        else:
            cupy.cuda.set_allocator(None)
            patch.setattr(allocator, "MAX_POOLED_BYTES", 0)
            patch.setattr(allocator, "_private_source", lambda *key: allocator.unpooled)
        yield
    emulator.finish_all_work()
