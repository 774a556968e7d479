"""Arrays on the host, and how work on them is cut into pieces for the threads."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...tuning import Tuning
from ..interface import Backend, Report
from ..records import Array, HostArray, StridedView, spans
from ..threads import Result, Threads, allowed_threads, single_threaded
from . import reading

MAX_PIECES = 256  # More only if they would be too long.
MAX_PIECE_WORK = 2e10  # Ctrl-C waits for the pieces under way.
VALUE_WORK = 32  # Reading a value from memory takes as long as this many multiply-adds.
NO_INDICES = np.empty(0, np.int64)

# glibc unmaps a freed block unless it has freed a larger one before, and faulting the pages in
# again costs a quarter of some calls. This block is never touched.
np.empty(31 << 20, np.uint8)


class CpuMemory(Backend):
    def __init__(self, compute_dtype: np.dtype[Any], tuning: Tuning) -> None:
        super().__init__(compute_dtype, tuning)
        self.threads = Threads()

    def active(self) -> Any:
        return self.threads.active()

    def in_pieces(
        self,
        work: Callable[[int, int], Result],
        count: int,
        row_work: float,
        report: Report = None,
        thread_bytes: int = 1,
        multiple: int = 32,
    ) -> list[Result]:
        """`work(first, stop)` side by side. The pieces do not depend on the number of threads."""
        piece_work = self.tuning.piece_work
        if 0 < count * row_work <= piece_work and not report:
            return [work(0, count)]
        # Few pieces spare Python's time, and many balance the threads.
        piece_work = max(
            piece_work, (count * row_work * piece_work) ** 0.5, count * row_work / MAX_PIECES
        )
        height = -(-int(min(piece_work, MAX_PIECE_WORK) / row_work + 1) // multiple) * multiple

        def run(span: slice) -> Result:
            result = work(span.start, span.stop)
            if report:
                report(span.stop - span.start)
            return result

        max_threads = max(1, 2 * self.tuning.scratch_bytes // thread_bytes)
        return self.threads.map(run, spans(count, height), max_threads)

    def side_by_side(self, work: Callable[[slice], None], parts: Sequence[slice]) -> None:
        if len(parts) < allowed_threads():  # Each part can then keep more threads busy.
            return super().side_by_side(work, parts)
        settings = np.geterr()

        def alone(part: slice) -> None:
            with single_threaded(), np.errstate(**settings):
                work(part)

        self.threads.map(alone, parts)

    def free_bytes(self) -> int:
        free = 4 << 30  # Where the system does not say.
        with suppress(AttributeError, ValueError):
            free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        with suppress(OSError, IndexError):
            free = (
                int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0]) << 10
            )
        with suppress(OSError, ValueError):  # A container's limit.
            group = Path("/sys/fs/cgroup")
            limit, used = (
                int((group / f"memory.{name}").read_text()) for name in ("max", "current")
            )
            free = min(free, limit - used)
        return free

    def empty(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return np.empty(shape, self.compute_dtype if dtype is None else dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = None) -> Array:
        return np.zeros(shape, self.compute_dtype if dtype is None else dtype)

    def copy(self, source: Array, out: Array | None = None) -> Array:
        if out is None:
            return source.copy()
        out[...] = source
        return out

    def convert(self, source: Array, out: Array) -> Array:
        def work(first: int, stop: int) -> None:
            with np.errstate(all="ignore"):
                out[first:stop] = source[first:stop]

        self.in_pieces(work, len(source), VALUE_WORK * max(1, source[:1].size))
        return out

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> HostArray:
        return array

    def download_all(self, arrays: Sequence[Array]) -> list[HostArray]:
        return list(arrays)

    def stream(
        self, read: Callable[[slice], HostArray], slabs: Sequence[slice], pinned: bool
    ) -> Iterator[Array]:
        return map(read, slabs)

    def take(self, source: Array, indices: Array, out: Array | None = None) -> Array:
        # With the default mode, NumPy would write to a buffer first.
        return source.take(indices, axis=0, out=out, mode="clip")

    def put(self, target: Array, indices: Array, values: Array) -> None:
        target[indices] = values

    def load(
        self, rows: StridedView, indices: Array | None = None, out: Array | None = None
    ) -> Array:
        values, source = rows.values, reading.source_of(rows, self.compute_dtype)
        if not source.reader and values.flags.c_contiguous and indices is None and out is None:
            return values
        count = len(values if indices is None else indices)
        result = self.empty((count, source.d)) if out is None else out
        listed = NO_INDICES if indices is None else indices.astype(np.int64, copy=False)

        def work(first: int, stop: int) -> None:
            reading.gather(source, listed, first, stop, np.empty(reading.BATCH, np.int64), result)

        self.in_pieces(work, count, 2 * VALUE_WORK * (source.d + 16))
        return result
