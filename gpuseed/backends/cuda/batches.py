"""Cuts a pass over the rows into batches that fit in memory and in the time between two pauses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..interface import Report
from ..records import Array, StridedView, Tasks, spans
from .memory import CudaMemory, blocks
from .tiles import TENSOR_SIDE, Tiling

MAX_SCRATCH_FACTOR = 64  # Larger batches would save no time, however much memory is free.


class Batch(NamedTuple):
    """A run of positions in the tasks' list of rows. See kernels/tasks.cuh."""

    tasks: Tasks | None
    max_centers: int
    span: slice
    rows: Array | None  # The rows at those positions. None counts from the span's start.
    row_counts: Array | None = None  # These two come with the rows that refine.cu lists.
    row_tiles: Array | None = None

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start

    @property
    def task_count(self) -> int:
        """0 if all rows meet all centers."""
        return 0 if self.tasks is None else len(self.tasks.row_starts) - 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.task_count, self.max_centers


class CudaBatches(CudaMemory):
    # For tests and benchmarks: a uint64 on the device, to which each tile adds its tasks' pairs,
    # and refine.cu those that it measures.
    direct_pair_count: Array | None = None
    tensor_pair_count: Array | None = None
    refined_pair_count: Array | None = None

    def task_arguments(
        self, batch: Batch, tiling: Tiling, pair_count: Array | None = None
    ) -> tuple[Any, ...]:
        tasks = batch.tasks
        lists = (tasks.row_starts, tasks.centers, tasks.center_starts) if tasks else (None,) * 3
        return (
            *(batch.rows, *lists, max(batch.task_count, 1), batch.max_centers),
            *(batch.span.start, batch.size, tiling.side, tiling.wanted_blocks, tiling.max_splits),
            *(batch.row_counts, batch.row_tiles, pair_count),
        )

    def _rows_that_fit(self, n: int, row_bytes: int) -> int:
        scratch_bytes = self.tuning.scratch_bytes
        height = min(n, MAX_SCRATCH_FACTOR * scratch_bytes // max(row_bytes, 1))
        while height * row_bytes > scratch_bytes and not self.can_copy(height * row_bytes):
            height = blocks(height, 2) if height > 1 else 0
        return max(height, min(n, scratch_bytes // max(row_bytes, 1)), 1)

    def batches(
        self,
        rows: StridedView,
        tasks: Tasks | None,
        max_centers: int,
        pair_cost: float,
        row_bytes: int = 0,
        report: Report = None,
    ) -> Iterator[Batch]:
        """`pair_cost` is as in `tiles.direct_cost`, and `row_bytes` the scratch memory of a row."""
        n, d = rows.values.shape
        row_work = pair_cost * max(max_centers, 64) * max(d, 16)
        by_time = max(TENSOR_SIDE, int(min(n, self.tuning.pause_work / row_work)))
        order, unreported = None if tasks is None else tasks.rows, 0
        for span in spans(n, self._rows_that_fit(min(n, by_time), row_bytes)):
            batch = Batch(tasks, max_centers, span, None if order is None else order[span])
            if (
                self.queued_work
                and self.queued_work + batch.size * row_work > self.tuning.pause_work
            ):
                self.context.stream.synchronize()
                self.queued_work = 0
                if report and unreported:
                    report(unreported)
                unreported = 0
            self.queued_work += batch.size * row_work
            yield batch
            unreported += batch.size
        if report and unreported:
            report(unreported)
