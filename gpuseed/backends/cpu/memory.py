"""Arrays on the host, and stored rows made dense."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..interface import Array, Backend, HostArray, Item, Result, StridedView, spans
from .threads import Threads

# Work on this much at a time stays in the cache. With less, NumPy's calls get so short that
# threads spend their time handing over the interpreter lock.
CACHED_BYTES = 1 << 22
FEW_COLUMNS = 6  # Up to here, a call per column beats NumPy's loop per row.

# glibc unmaps a freed block unless it has freed a larger one before, and faulting the pages in
# again costs a quarter of some calls. This block is never touched.
np.empty(16 << 20, np.uint8)


def squared_lengths(rows: HostArray, out: HostArray | None = None) -> HostArray:
    """Each row's sum depends on that row alone, never on the block that it is in."""
    if rows.shape[1] > FEW_COLUMNS:
        return np.vecdot(rows, rows, out=out)
    squares = np.square(rows)
    out = np.positive(squares[:, 0], out=out)
    for column in range(1, rows.shape[1]):
        out += squares[:, column]
    return out


def _convert(values: HostArray, element: str, out: HostArray) -> None:
    if element == "bfloat16" and out.itemsize == 4:
        bits = out.view(np.uint32)
        np.copyto(bits, values, casting="unsafe")
        bits <<= 16
    elif element == "bfloat16":
        np.copyto(out, (values.astype(np.uint32) << 16).view(np.float32))
    else:
        np.copyto(out, values, casting="unsafe")


def unit_scales(rows: HostArray) -> HostArray:
    """The factors that give rows length 1: 0 for a zero row, NaN for a length out of range."""
    squares = squared_lengths(rows)
    scales = 1 / np.sqrt(squares)
    odd = np.flatnonzero(~((squares > np.finfo(rows.dtype).tiny * 1e8) & (squares < np.inf)))
    if len(odd):
        scales[odd] = np.where(rows[odd].any(axis=1), np.nan, 0)
    return scales


class CpuMemory(Backend):
    def __init__(self, compute_dtype: np.dtype[Any]) -> None:
        super().__init__(compute_dtype)
        self.threads = Threads()

    def active(self) -> Any:
        return self.threads.active()

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        return self.threads.map(work, items)

    def block_height(self, k: int, d: int) -> int:
        by_memory = (8 << 20) // ((d + 32) * self.compute_dtype.itemsize)
        by_time = (1 << 33) // (k * (d + 16))  # Ctrl-C waits for the blocks under way.
        return max(64, min(by_memory, by_time))

    def pass_height(self, d: int) -> int:
        return 4 * self.cached_height(d)

    def cached_height(self, d: int) -> int:
        return max(1, CACHED_BYTES // ((d + 2) * self.compute_dtype.itemsize))

    def spare_bytes(self) -> int:
        if not hasattr(os, "sysconf"):
            return 2 << 30
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4

    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return np.empty(shape, self.compute_dtype if dtype is None else dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return np.zeros(shape, self.compute_dtype if dtype is None else dtype)

    def fill(self, out: Array, value: float) -> None:
        out.fill(value)

    def copy(self, source: Array, out: Array | None = None) -> Array:
        if out is None:
            return source.copy()
        out[...] = source
        return out

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> HostArray:
        return array

    def stream(
        self, read: Callable[[slice], HostArray], slabs: Sequence[slice], pinned: bool
    ) -> Iterator[Array]:
        return map(read, slabs)

    def take(self, source: Array, indices: Array, out: Array | None = None) -> Array:
        # With the default mode, NumPy would write to a buffer first.
        return source.take(indices, axis=0, out=out, mode="clip")

    def is_dense(self, stored: StridedView) -> bool:
        flags = stored.values.flags
        return bool(
            stored.values.dtype == self.compute_dtype and flags.c_contiguous and flags.aligned
        )

    def load(
        self, stored: StridedView, indices: Array | None = None, out: Array | None = None
    ) -> Array:
        values, dense = stored.values, self.is_dense(stored)
        if dense and not stored.normalize:
            if indices is not None:
                return self.take(values, indices, out)
            if out is None:
                return values
        count, d = len(values if indices is None else indices), values.shape[1]
        result = self.empty((count, d)) if out is None else out
        for span in spans(count, self.cached_height(d)):
            rows = values[span] if indices is None else values[indices[span]]
            if not (dense and stored.normalize):
                _convert(rows, stored.element, result[span])
                rows = result[span]
            if stored.normalize:
                np.multiply(rows, unit_scales(rows)[:, None], out=result[span])
        return result
