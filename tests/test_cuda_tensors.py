"""CUDA tensors on the emulator. On a GPU, test_array_kinds.py uses real ones."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuseed
from gpuseed.backends.cuda import allocator
from tests.calls import FUNCTIONS, assert_same, call, for_each, whole_numbers
from tests.devices import needs_emulator
from tests.emulator import counters, settings

cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")

from tests import fake_tensors  # noqa: E402

pytestmark = needs_emulator

X = whole_numbers(70, 8)


@pytest.fixture
def cuda(monkeypatch, pools):
    return fake_tensors.FakeCuda(monkeypatch)


@for_each(FUNCTIONS)
@pytest.mark.parametrize("side_stream", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_tensor_is_answered_on_its_device_and_stream(name, side_stream, dtype, cuda):
    with cupy.cuda.Device(1):
        stream = cupy.cuda.Stream(non_blocking=True) if side_stream else cupy.cuda.Stream.null
    with fake_tensors.using_stream(fake_tensors.Stream(stream.ptr)):
        tensor = cuda.put(torch.tensor(X, dtype=dtype), 1).detach().requires_grad_()
        for place in None, "cpu", "cuda:0":
            results = call(name, tensor, X[:4], device=place)
            assert {str(result.device) for result in results} == {"cuda:1"}
            assert_same(results, call(name, X, X[:4]))


@for_each(FUNCTIONS)
def test_results_are_in_torchs_memory(name, cuda):
    tensor = cuda.put(torch.tensor(X), 0)
    before = cuda.cache.used_bytes()
    results = call(name, tensor, X[:4])
    assert cuda.cache.used_bytes() - before >= sum(result.nbytes for result in results)
    assert allocator._private_pools[0, 0].used_bytes() == 0
    del results
    assert cuda.cache.used_bytes() == before


def test_a_large_result_is_not_copied(cuda, monkeypatch):
    monkeypatch.setattr(allocator, "MAX_POOLED_BYTES", 1 << 16)
    rows = whole_numbers(1000, 2)
    tensor = cuda.put(torch.tensor(rows), 0)
    counters.reset()
    before = counters.live_bytes
    result = gpuseed.squared_distances(tensor, rows[:300])
    assert counters.peak_bytes - before < 1.2 * result.nbytes
    assert_same([result], [gpuseed.squared_distances(rows, rows[:300])])


def test_torch_running_out_is_a_memory_error(cuda, monkeypatch):
    monkeypatch.setattr(allocator, "MAX_POOLED_BYTES", 1 << 16)
    rows = whole_numbers(1000, 2)
    tensor = cuda.put(torch.tensor(rows), 0)
    with (
        settings.override(memory_limit=counters.live_bytes + (1 << 20)),
        pytest.raises(MemoryError, match="4,000,000 bytes"),
    ):
        gpuseed.squared_distances(tensor, rows)


def test_memory_idle_in_torchs_cache_counts_as_free(cuda):
    rows = whole_numbers(3000, 64)
    cuda.empty(16 << 20, dtype=torch.uint8, device="cuda:0")
    counters.reset()
    with settings.override(memory_limit=counters.live_bytes_by_device[0]):
        results = call("kmeans", rows, rows[:3], init=rows[:3], device="cuda")
    assert counters.bytes_to_device < 1.1 * rows.nbytes  # X stayed on the GPU.
    assert_same(results, call("kmeans", rows, rows[:3], init=rows[:3]))


PER_THREAD = """
from tests import emulator
emulator.install()
import pytest, torch, gpuseed
from tests.fake_tensors import FakeCuda
tensor = FakeCuda(pytest.MonkeyPatch()).put(torch.eye(3), 0)
print(gpuseed.assign(tensor, tensor)[0].cpu().tolist())
"""


def test_torchs_default_stream_when_cupys_is_per_thread():
    printed = subprocess.check_output(
        [sys.executable, "-c", PER_THREAD],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"},
        text=True,
    )
    assert printed.strip() == str(np.arange(3).tolist())
