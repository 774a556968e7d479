"""The operations on many problems at once, on the CPU."""

from __future__ import annotations

import numpy as np

from ..records import CHAINS, TRIALS, Array, HostArray, Seeding, StridedView
from . import reading, sequential, totals
from .memory import VALUE_WORK, CpuMemory
from .sampling import NO_VALUES


class CpuProblems(CpuMemory):
    def seed_problems(
        self,
        rows: StridedView,
        weights: Array | None,
        offsets: HostArray,
        seeding: Seeding,
        max_rejections: HostArray,
        centers: Array,
        indices: Array,
    ) -> Array:
        (count, k), (n, d) = indices.shape, rows.values.shape
        source, records = reading.source_of(rows, self.compute_dtype), np.ones((count, 5))
        inputs = offsets, NO_VALUES if weights is None else weights, seeding.keys.view(np.int64)
        is_greedy, sizes = seeding.purpose == TRIALS, offsets[1:] - offsets[:-1]
        if count > 1:
            sizes[seeding.given == k] = 0  # These are skipped.

        def work(first: int, stop: int) -> None:
            longest = int(sizes[first:stop].max())
            scratch = sequential.new_scratch(longest, d, is_greedy, self.compute_dtype)
            sequential.seed_problems(
                *(source, (*inputs, seeding.given, max_rejections)),
                *((seeding.purpose, seeding.option, seeding.repeat), (first, stop)),
                *(scratch, seeding.purpose == CHAINS or None, scratch if is_greedy else None),
                (centers, indices, records),
            )

        passes = k * seeding.option if is_greedy else 2 * VALUE_WORK
        self.in_pieces(work, count, (n / count * passes + 64 * k * k) * (d + 16), multiple=1)
        return records

    def run_totals(self, distances: Array, weights: Array | None, starts: Array) -> Array:
        runs, width = len(starts) - 1, distances[:1].size
        out, given = np.empty((3, runs)), NO_VALUES if weights is None else weights
        self.in_pieces(
            lambda *span: totals.run_totals(
                distances.reshape(-1), width, given, starts, *span, out
            ),
            runs,
            VALUE_WORK * (distances.size / runs + 1),
            multiple=1,
        )
        return out

    def sampling_rates(
        self, labels: Array, distances: Array, weights: Array | None, density: Array
    ) -> Array:
        out, given = np.empty(len(labels)), NO_VALUES if weights is None else weights
        self.in_pieces(
            lambda *span: totals.sampling_rates(labels, distances, given, density, *span, out),
            len(labels),
            4 * VALUE_WORK,
        )
        return out

    def spaced_rows(
        self, order: Array, weights: Array | None, runs: Array, total: int, phase: float
    ) -> tuple[Array, Array]:
        out = self.empty(total, np.int64), self.empty(total, np.float64)
        totals.spaced_rows(order, NO_VALUES if weights is None else weights, runs, phase, *out)
        return out

    def remainders(self, labels: Array, k: int) -> Array:
        out, flat = np.empty(labels.shape, np.int64), labels.reshape(-1)
        self.in_pieces(
            lambda *span: totals.remainders(flat, k, *span, out.reshape(-1)),
            len(flat),
            4 * VALUE_WORK,
        )
        return out
