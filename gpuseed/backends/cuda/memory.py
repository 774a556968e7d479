"""Arrays on a GPU, launches, and stored rows made dense."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...tuning import Tuning
from ..interface import Backend
from ..records import Array, DeviceContext, HostArray, StridedView, spans
from .allocator import Allocator, trim_private_pools
from .devices import cupy, hardware, using
from .kernels import Kernel, load_kernel
from .uploads import stream_slabs

THREADS, WARP = 256, 32


def blocks(count: int, per_block: int) -> int:
    return -(-count // per_block)


def lanes_for(count: int) -> int:
    """The smallest group of lanes, up to a warp, with a lane for each of `count` things."""
    return min(WARP, 1 << (count - 1).bit_length())


def element_strides(values: Array) -> tuple[int, int]:
    size, (row_stride, column_stride) = values.itemsize, values.strides
    if row_stride % size or column_stride % size or values.data.ptr % size:
        raise ValueError(f"X is not aligned to its own elements of {size} bytes")
    return row_stride // size, column_stride // size


class CudaMemory(Backend):
    context: DeviceContext

    def __init__(
        self, compute_dtype: np.dtype[Any], tuning: Tuning, context: DeviceContext
    ) -> None:
        super().__init__(compute_dtype, tuning)
        self.context = context
        self.cupy = cupy()
        self.hardware = hardware(context.device)
        self._real_name = compute_dtype.name
        self.queued_work = 0.0

    @contextmanager
    def active(self) -> Iterator[None]:
        with using(self.context), self.cupy.cuda.using_allocator(Allocator(self.context)):
            yield

    def release(self) -> None:
        trim_private_pools()

    def kernel(self, name: str, variant: str = "", shared_bytes: int = 0) -> Kernel:
        return load_kernel(self.context.device, name, self._real_name, variant, shared_bytes)

    def launch(self, name: str, threads: int, *arguments: Any, variant: str = "") -> None:
        """Runs a kernel on a one-dimensional grid of at least `threads` threads."""
        self.kernel(name, variant)((blocks(threads, THREADS),), THREADS, *arguments)

    def free_bytes(self) -> int:
        with using(self.context):
            return Allocator(self.context).available_bytes()

    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.cupy.empty(shape, self.compute_dtype if dtype is None else dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return self.cupy.zeros(shape, self.compute_dtype if dtype is None else dtype)

    def copy(self, source: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.empty(source.shape, source.dtype)
        if source.size:
            out.data.copy_from_device_async(source.data, source.nbytes)
        return out

    def convert(self, source: Array, out: Array) -> Array:
        self.launch("narrow_floats", source.size, source, source.size, out)
        return out

    def upload(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            return array
        if array.nbytes <= self.tuning.scratch_bytes:
            return self.cupy.asarray(np.ascontiguousarray(array))
        # CuPy stages an upload through as much pinned memory, which it never frees.
        out = self.empty(array.shape, array.dtype)
        for span in spans(len(array), max(1, self.tuning.scratch_bytes // array[:1].nbytes)):
            out[span].set(np.ascontiguousarray(array[span]))
        return out

    def download(self, array: Array) -> HostArray:
        if isinstance(array, np.ndarray):
            return array
        self.queued_work = 0
        return array.get()

    def stream(
        self, read: Callable[[slice], HostArray], slabs: Sequence[slice], pinned: bool
    ) -> Iterator[Array]:
        return stream_slabs(read, slabs, pinned, self.context.stream)

    def take(self, source: Array, indices: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.empty((len(indices), *source.shape[1:]), source.dtype)
        self._copy_rows(source, indices, out, scatter=False)
        return out

    def put(self, target: Array, indices: Array, values: Array) -> None:
        self._copy_rows(values, indices, target, scatter=True)

    def _copy_rows(self, source: Array, indices: Array, target: Array, scatter: bool) -> None:
        dense = source.flags.c_contiguous and target.flags.c_contiguous
        if not dense or source.dtype != target.dtype:
            raise TypeError("take and put need contiguous arrays of one dtype")
        row_bytes = math.prod(source.shape[1:]) * source.itemsize
        word_bytes = math.gcd(16, row_bytes, source.data.ptr, target.data.ptr)
        words, count = row_bytes // word_bytes, len(indices)
        listed = (indices, None) if indices.itemsize == 4 else (None, indices)
        self.launch(
            "copy_rows", count * words, source, *listed, count, words, word_bytes, scatter, target
        )

    def launch_on_rows(
        self, name: str, stored: StridedView, indices: Array | None, partner: Array, *arguments: Any
    ) -> None:
        """Runs a kernel of stored_rows.cuh. `partner` is the dense array that it also reads or
        writes in chunks."""
        values, size = stored.values, stored.values.itemsize
        count, d = len(values if indices is None else indices), values.shape[1]
        row_stride, column_stride = element_strides(values)
        lanes = lanes_for(blocks(d * size, 64))
        aligned = column_stride == 1 and not (
            (values.data.ptr | row_stride * size | d * size | partner.data.ptr) % 16
        )
        self.launch(
            name,
            count * lanes,
            *(values, row_stride, column_stride, d, lanes, aligned, stored.normalize),
            *(indices, count, *arguments),
            variant=f"ELEMENT={stored.element}",
        )

    def load(
        self, rows: StridedView, indices: Array | None = None, out: Array | None = None
    ) -> Array:
        values = rows.values
        if out is None:
            dense = rows.element == self._real_name and values.flags.c_contiguous
            if dense and indices is None and not rows.normalize:
                return values
            out = self.empty((len(values if indices is None else indices), values.shape[1]))
        self.launch_on_rows("gather", rows, indices, out, out)
        return out
