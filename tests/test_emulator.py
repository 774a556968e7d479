"""The emulator computes what a GPU would, and catches faults planted in tiny kernels."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from platform import machine

import numpy as np
import pytest

from tests.devices import HAS_GPU
from tests.emulator import counters, settings

if HAS_GPU:
    pytest.skip("these faults would end a GPU's context", allow_module_level=True)

import cupy
import cupyx

CUDADriverError = cupy.cuda.driver.CUDADriverError
CUDARuntimeError = cupy.cuda.runtime.CUDARuntimeError

SOURCE = r"""
#define KERNEL extern "C" __global__ void
constexpr unsigned ALL = 0xffffffffu;

KERNEL __launch_bounds__(2 * (32), 1) reverse(float* out, bool barrier, int writers) {
  __shared__ float unused[2][3], values[64];
  if (threadIdx.x < writers) values[threadIdx.x] = threadIdx.x;
  if (barrier) __syncthreads();
  out[threadIdx.x] = values[blockDim.x - 1 - threadIdx.x];
}

KERNEL store(float* out, long long index) { out[index] = 1; }

KERNEL store_shared(float* out, int static_index, int dynamic_index) {
  __shared__ float fixed[4];
  extern __shared__ uint4 dynamic[];
  *out = fixed[static_index] = dynamic[dynamic_index].x = 1;
}

KERNEL load_vector(const float* in, float* out) {
  float4 vector = *reinterpret_cast<const float4*>(in);
  *out = vector.x + vector.w;
}

KERNEL diverge(int how) {
  if (how == 0 && threadIdx.x < 16) __syncthreads();
  else if (how == 0) __syncthreads();
  if (threadIdx.x == 5) return;
  if (how == 1) __shfl_xor_sync(ALL, 1, 1);
  __syncthreads();
}

KERNEL arrive(unsigned* count, unsigned* order) {
  order[atomicAdd(count, 1u)] = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
}

KERNEL collectives(long long* out) {
  long long value = (long long)threadIdx.x << 32;
  out += 6 * threadIdx.x;
  out[0] = __shfl_sync(ALL, value, 3, 8) >> 32;
  out[1] = __shfl_up_sync(ALL, value, 2, 16) >> 32;
  out[2] = __shfl_down_sync(ALL, double(threadIdx.x), 2);
  out[3] = __shfl_xor_sync(ALL, float(threadIdx.x), 5);
  out[4] = __ballot_sync(ALL, threadIdx.x % 2);
  out[5] = __any_sync(threadIdx.x < 16 ? 0xffffu : 0xffff0000u, threadIdx.x == 20);
}

KERNEL copy_two_groups(const float* in, float* out) {
  __shared__ __align__(16) float stage[8];
  for (int group = 0; group < 2; group++) {
    copy_async_16(stage + 4 * group, in + 4 * group);
    commit_copies();
  }
  for (int i = 0; i < 8; i++) out[i] = stage[i];
  wait_for_copies<1>();
  for (int i = 0; i < 8; i++) out[8 + i] = stage[i];
  wait_for_copies<0>();
  for (int i = 0; i < 8; i++) out[16 + i] = stage[i];
}

// out += left @ right.T, for shapes (16, 16) and (8, 16).
KERNEL multiply(const uint4* left, const uint4* right, float* out) {
  extern __shared__ uint4 rows[];
  int lane = threadIdx.x;
  rows[lane] = left[lane];
  if (lane < 16) rows[32 + lane] = right[lane];
  __syncwarp();
  unsigned a[4], b[4];
  load_matrices(a, rows + lane % 16 * 2 + lane / 16);
  load_matrices(b, rows + 32 + lane % 8 * 2 + lane / 8 % 2);
  float* own = out + lane / 4 * 8 + lane % 4 * 2;
  float c[4] = {own[0], own[1], own[64], own[65]};
  multiply_accumulate(c, a, b[0], b[1]);
  own[0] = c[0], own[1] = c[1], own[64] = c[2], own[65] = c[3];
}

KERNEL round_to_half(const float* in, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = half_to_float(float_to_half(in[i]));
}

KERNEL square(float* out, float value) { *out = value * value; }
KERNEL square_double(double* out, double value) { *out = value * value; }

KERNEL count_blocks(int* atomic, int* plain, int* own) {
  atomicAdd(atomic, 1);
  *plain += 1;
  own[blockIdx.x] = 1;
  __syncthreads();
  own[blockIdx.x] += 1;
}
"""
MODULE = cupy.RawModule(code=SOURCE, options=("--std=c++17",))


def launch(name, *arguments, grid=(1,), threads=1, shared_mem=0):
    MODULE.get_function(name)(grid, (threads,), arguments, shared_mem=shared_mem)
    cupy.cuda.get_current_stream().synchronize()


def floats(shape):
    return cupy.empty(shape, np.float32)


def reverse(threads, *, barrier=True, writers=64):
    out = floats(threads)
    launch("reverse", out, np.bool_(barrier), np.int32(writers), threads=threads)
    return out.get()


def multiply(left, right, start):
    out = cupy.asarray(start, np.float32)
    operands = cupy.asarray(left, np.float16), cupy.asarray(right, np.float16)
    launch("multiply", *operands, out, threads=32, shared_mem=48 * 16)
    return out.get()


@pytest.mark.parametrize("threads", [32, 50, 64])
def test_missing_barrier_gives_a_wrong_result(threads):
    np.testing.assert_array_equal(reverse(threads), np.arange(threads)[::-1])
    assert np.isnan(reverse(threads, barrier=False)).any()


def test_unset_memory_is_nan():
    reverse(64)
    assert np.isnan(reverse(64, writers=63)[0])
    cupy.zeros(5, np.float32)
    assert np.isnan(floats(5).get()).all()


@pytest.mark.parametrize(("size", "message"), [(8, "illegal memory"), (7, "past the end")])
def test_global_overrun_is_caught(size, message):
    with pytest.raises(CUDARuntimeError, match=message):
        launch("store", floats(size), np.int64(size))
    launch("store", floats(size), np.int64(size - 1))


def test_null_pointer_access_is_caught():
    with pytest.raises(CUDARuntimeError, match="illegal memory access at 0x4,"):
        launch("store", np.uint64(0), np.int64(1))


@pytest.mark.parametrize(
    ("indices", "shared_mem", "message"),
    [((4, 1), 32, "out of bounds"), ((3, 2), 32, "illegal memory"), ((0, 0), 48 << 10, "room")],
)
def test_shared_overrun_is_caught(indices, shared_mem, message):
    with pytest.raises(CUDARuntimeError, match=message):
        launch("store_shared", floats(1), *np.int32(indices), shared_mem=shared_mem)


def test_large_shared_memory_must_be_requested():
    kernel = MODULE.get_function("store_shared")
    arguments = (floats(1), np.int32(0), np.int32(4095))
    with pytest.raises(CUDADriverError, match="max_dynamic_shared_size_bytes"):
        kernel((1,), (1,), arguments, shared_mem=64 << 10)
    kernel.max_dynamic_shared_size_bytes = 64 << 10
    kernel((1,), (1,), arguments, shared_mem=64 << 10)
    with (
        settings.override(compute_capability="86"),
        pytest.raises(CUDADriverError, match="at most"),
    ):
        kernel.max_dynamic_shared_size_bytes = 100 << 10


def test_misaligned_vector_load_is_caught():
    launch("load_vector", floats(8)[4:], floats(1))
    with pytest.raises(CUDARuntimeError, match="misaligned"):
        launch("load_vector", floats(8)[1:], floats(1))
    with pytest.raises(CUDARuntimeError, match="misaligned"):
        launch("copy_two_groups", floats(12)[1:], floats(24))


def test_divergence_is_caught():
    with pytest.raises(CUDARuntimeError, match="divergent __syncthreads"):
        launch("diverge", np.int32(0), threads=32)
    with pytest.raises(CUDARuntimeError, match="divergent warp collective"):
        launch("diverge", np.int32(1), threads=32)
    launch("diverge", np.int32(2), threads=32)  # A barrier does not wait for exited threads.


def test_async_copies_land_only_at_their_wait():
    out = floats((3, 2, 4))
    launch("copy_two_groups", cupy.zeros(8, np.float32), out)
    landed = (out.get() == 0).all(axis=2)
    assert landed.tolist() == [[False, False], [True, False], [True, True]]


def test_wrong_arguments_are_refused():
    for arguments in [
        (floats(1), 0),
        (floats(1), np.int32(0)),
        (floats(1), np.float64(0)),
        (floats(1),),
        (np.zeros(1, np.float32), np.int64(0)),
        (cupy.zeros(1, np.float64), np.int64(0)),
    ]:
        with pytest.raises(TypeError, match="argument"):
            launch("store", *arguments)


def test_wrong_launches_are_refused():
    arguments = floats(1), np.int64(0)
    with cupy.cuda.Device(1), pytest.raises(CUDADriverError, match="current device"):
        launch("store", *arguments)
    for grid in [(0,), (1, 65536)]:
        with pytest.raises((ValueError, CUDADriverError), match="grid"):
            launch("store", *arguments, grid=grid)
    with pytest.raises(CUDADriverError, match="1 to 64 threads"):
        reverse(65)


def test_order_varies_and_can_be_repeated():
    def arrivals(**changes):
        order = cupy.empty(6 * 64, np.uint32)
        with settings.override(**changes):
            launch("arrive", cupy.zeros(1, np.uint32), order, grid=(3, 2), threads=64)
        return order.get().tolist()

    assert arrivals() != arrivals()
    assert arrivals(order_seed=7) == arrivals(order_seed=7)
    assert sorted(arrivals()) == arrivals(order="forward") == arrivals(order="reversed")[::-1]


def test_shuffles_and_votes():
    out = cupy.empty((32, 6), np.int64)
    launch("collectives", out, threads=32)
    lane = np.arange(32)
    expected = [
        lane // 8 * 8 + 3,
        np.where(lane % 16 >= 2, lane - 2, lane),
        np.where(lane < 30, lane + 2, lane),
        lane ^ 5,
        np.full(32, 0xAAAAAAAA),
        lane >= 16,
    ]
    np.testing.assert_array_equal(out.get().T, expected)


def test_tensor_cores_match_numpy():
    rng = np.random.default_rng(0)
    left, right, start = (
        rng.normal(size=shape).astype(np.float16).astype(float)
        for shape in [(16, 16), (8, 16), (16, 8)]
    )
    left[3, 5] = np.nan
    right[2, 11] = np.inf
    expected = start + (left[:, None] * right).sum(axis=2)
    np.testing.assert_allclose(multiply(left, right, start), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_tensor_cores_truncate(sign):
    # Rounded to nearest, the sixteen products would add six units in the last place.
    left, right = np.full((16, 16), sign * 2.0**-12), np.full((8, 16), 0.75 * 2.0**-12)
    assert (multiply(left, right, np.full((16, 8), sign)) == sign).all()


def test_half_conversions_match_numpy():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    special = np.resize(np.float32([np.inf, np.nan, 1e30, 1e-30]), 256)
    near_ties = np.nextafter(ties, 0), np.nextafter(ties, 1e9)
    values = np.concatenate([halves, -ties, *near_ties, special])
    out = floats(len(values))
    launch("round_to_half", cupy.asarray(values), out, grid=(len(values) // 256,), threads=256)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out.get(), values.astype(np.float16))


@pytest.mark.skipif(machine() != "x86_64", reason="flushing is emulated only on x86-64")
def test_subnormals_flush_only_inside_kernels():
    out, tiny = floats(1), np.float32(1e-20)
    launch("square", out, tiny)
    assert out.get()[0] == 0 < tiny * tiny


def test_subnormal_doubles_are_kept():
    out = cupy.empty(1, np.float64)
    launch("square_double", out, np.float64(1e-160))
    assert out.get()[0] == 1e-160 * 1e-160 > 0


@pytest.mark.parametrize(("interleave", "plain_count"), [(False, 5), (True, 1)])
def test_interleaved_blocks_lose_updates_that_are_not_atomic(interleave, plain_count):
    counts = cupy.zeros(7, np.int32)
    with settings.override(interleave=interleave):
        launch("count_blocks", counts, counts[1:], counts[2:], grid=(5,))
    assert counts.get().tolist() == [5, plain_count, 2, 2, 2, 2, 2]


def test_threads_launch_safely_and_have_their_own_device():
    def work(_):
        assert cupy.cuda.runtime.getDevice() == 0
        return reverse(64)

    with cupy.cuda.Device(1), ThreadPoolExecutor(4) as pool:
        assert (np.array(list(pool.map(work, range(100)))) == np.arange(64)[::-1]).all()


def test_cupys_own_copies_and_ufuncs():
    host = np.arange(12.0).reshape(3, 4)
    array = cupy.asarray(host)
    array[1].fill(9)
    host[1] = 9
    np.testing.assert_array_equal(cupy.sqrt(array[::-1, 1::2]).get(), np.sqrt(host[::-1, 1::2]))
    np.testing.assert_array_equal(array.T.astype(np.int32, "C").get(), host.T)


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("event", [False, True])
def test_a_stream_runs_only_when_something_waits_for_it(non_blocking, event):
    array = floats(4)
    with cupy.cuda.Stream(non_blocking=non_blocking) as side:
        array.fill(1)
    if event:
        cupy.cuda.Stream.null.wait_event(side.record())
    assert (array.get() == 1).all() == (event or not non_blocking)


def test_pinned_memory_is_read_when_the_copy_runs():
    arrays, sources = floats((2, 1)), (np.ones(1, np.float32), cupyx.empty_pinned(1, np.float32))
    for array, source in zip(arrays, sources, strict=True):
        source[0] = 1
        array.set(source)
        source[0] = 2
    assert arrays.get().tolist() == [[1], [2]]


def test_freed_memory_lasts_until_queued_work_has_run():
    out = floats(4)
    out[...] = cupy.zeros(4, np.float32)
    cupy.empty(4, np.float32)  # Would poison the same pages.
    assert not out.get().any()


def test_counters():
    pinned = cupyx.empty_pinned(4, np.float32)
    counters.reset()
    array = cupy.zeros(4, np.float32)
    array[:2].set(pinned[:2])
    array.set(np.ones(4, np.float32))
    launch("store", array, np.int64(0))
    array.get()
    assert counters.launches_by_name == {"<memset>": 1, "store": 1}
    assert (counters.launches, counters.host_waits) == (2, 3)
    assert (counters.bytes_to_device, counters.bytes_to_host) == (24, 16)


def test_each_device_has_a_memory_limit():
    with settings.override(memory_limit=counters.live_bytes + (1 << 20)):
        kept = cupy.empty(cupy.cuda.Device().mem_info[0], np.uint8)
        with pytest.raises(CUDARuntimeError, match="out of memory"):
            floats(1)
        with cupy.cuda.Device(1):
            assert floats(1).device != kept.device


def test_a_process_exits_cleanly_with_arrays_and_queued_work():
    script = (
        "from tests import emulator; emulator.install(); emulator.install(); import cupy;"
        "kept = cupy.zeros(3), cupy.asarray([1, 2]), cupy.cuda.Stream().record()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, b"")
