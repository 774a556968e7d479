"""The operations of k-means on the CPU."""

from __future__ import annotations

import itertools

import numpy as np

from ..records import Array, ClusterSums, StridedView, Update, spans
from ..threads import allowed_threads
from . import means, passes, reading
from .distances import NO_NUMBERS
from .memory import VALUE_WORK, CpuMemory
from .sampling import NO_VALUES

MAX_PARTIAL_SUMS = 32
ONE_RUNNING = np.ones(1, bool)


class CpuClusters(CpuMemory):
    def _row_ranges(self, n: int, k: int, row_work: float, line_bytes: int) -> list[slice]:
        """Ranges that are each worth k partial sums of their own, whatever the threads."""
        by_time = min(n // (64 * k), int(n * row_work / self.tuning.piece_work))
        if n and by_time < 2:
            return [slice(0, n)]
        count = min(by_time, self.tuning.scratch_bytes // (k * line_bytes), MAX_PARTIAL_SUMS)
        return spans(n, max(1, -(-n // max(1, count))))

    def sort_by_label(self, labels: Array, k: int) -> tuple[Array, Array]:
        ranges = list(enumerate(self._row_ranges(len(labels), k, 4 * VALUE_WORK, 4)))
        counts = np.zeros((len(ranges), k + 16), np.int32)  # No two threads share a cache line.
        order, starts = np.empty(len(labels), np.int32), np.zeros(k + 1, np.int32)
        self.threads.map(
            lambda r: passes.count_labels(labels, r[1].start, r[1].stop, counts[r[0]]), ranges
        )
        passes.counts_to_places(counts, starts)
        self.threads.map(
            lambda r: passes.place_labels(labels, r[1].start, r[1].stop, counts[r[0]], order),
            ranges,
        )
        return order, starts

    def add_moves(
        self,
        rows: StridedView,
        weights: Array | None,
        previous: Array | None,
        labels: Array | None,
        references: Array,
        totals: Array,
    ) -> None:
        n, (k, d), source = (
            len(rows.values),
            references.shape,
            reading.source_of(rows, references.dtype),
        )
        row_work = VALUE_WORK * (d + 8 if previous is None else d / 8 + 4)
        ranges = self._row_ranges(n, k, row_work, 8 * (d + 2))
        partial = [totals] + [np.zeros((k + 4, d + 2))[:k] for _ in ranges[1:]]
        # Threads that share rows split the clusters, which changes the order of no sum.
        is_large = n * row_work > 2 * self.tuning.piece_work and len(ranges) < MAX_PARTIAL_SUMS
        sharers = -(-allowed_threads() // len(ranges)) if is_large else 1
        given = NO_VALUES if weights is None else weights
        moves = [NO_NUMBERS if array is None else array for array in (previous, labels)]

        def work(piece: tuple[int, slice]) -> None:
            span, clusters = ranges[piece[0]], piece[1]
            means.add_moves(
                *(source, (span.start, span.stop), (clusters.start, clusters.stop), given, *moves),
                *(references, partial[piece[0]], np.empty(reading.BATCH, np.int64)),
                *reading.batch_scratch(source, references),
            )

        pieces = list(itertools.product(range(len(ranges)), spans(k, -(-k // sharers))))
        self.threads.map(work, pieces, max(1, self.tuning.scratch_bytes // (256 * d)))
        for part in partial[1:]:
            totals += part

    def update_centers(
        self,
        sums: ClusterSums,
        change: Array,
        centers: Array,
        normalize: bool,
        running: Array | None = None,
    ) -> Update:
        (k, d), moved, filled = centers.shape, np.empty_like(centers), np.empty(len(centers), bool)
        change = sums.totals[:0] if change is None else change
        inputs = *sums, change, centers, normalize, ONE_RUNNING if running is None else running

        def work(first: int, stop: int) -> Array:
            record = np.zeros((3, len(inputs[-1])))
            means.update_centers(*inputs, first, stop, moved, filled, record)
            return record

        records = self.in_pieces(work, k, 8 * VALUE_WORK * d)
        return Update(moved, filled, sum(records[1:], records[0]))

    def reassign(
        self,
        nearest: tuple[Array, Array],
        weights: Array | None,
        previous: Array,
        k: int,
        by_label: tuple[Array, Array] | None,
        cluster_weights: Array | None,
        labels: Array,
    ) -> Array:
        given, sizes = (
            NO_VALUES if array is None else array for array in (weights, cluster_weights)
        )

        def work(span: slice) -> Array:
            costs = np.zeros((k + 4, 4))[:k]
            means.reassign(*nearest, given, previous, sizes, span.start, span.stop, labels, costs)
            return costs

        parts = self.threads.map(work, self._row_ranges(len(labels), k, 16 * VALUE_WORK, 32))
        return sum(parts[1:], parts[0])

    def split_clusters(
        self, rows: Array, weights: Array, starts: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        runs, d = len(uniforms), rows.shape[1]
        out = self.zeros((2 * runs, d)), np.empty((runs, 2))

        def work(first: int, stop: int) -> None:
            means.split_clusters(
                rows, weights, starts, uniforms, first, stop, self.empty(2 * d), *out
            )

        self.in_pieces(work, runs, 4 * VALUE_WORK * (d + 16) * (len(rows) / runs + 1))
        return out
