"""The operations on many problems at once, on a GPU. None of them waits for it."""

from __future__ import annotations

import numpy as np

from ..records import TRIALS, Array, HostArray, Seeding, StridedView
from .memory import THREADS, WARP, blocks, element_strides, lanes_for
from .packing import CudaPacking

ITEMS_PER_THREAD = 16


def _threads_for(items: float) -> int:
    return min(THREADS, (int(items) // (ITEMS_PER_THREAD * WARP) + 1) * WARP)


class CudaProblems(CudaPacking):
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
        lanes, records = lanes_for(blocks(d, 16)), self.empty((count, 5), np.float64)
        self.kernel("seed_problems", f"ELEMENT={rows.element}")(
            (count,),
            _threads_for(lanes * n / count),
            *(rows.values, *element_strides(rows.values), d, lanes),
            *(self.operands(rows, centers).unit_scales, weights),
            *map(self.upload, (offsets, seeding.keys, seeding.given, max_rejections)),
            *(k, seeding.purpose, seeding.option, seeding.repeat),
            *(self.empty(n), self.empty(n) if seeding.purpose == TRIALS else None),
            *(None if weights is None else self.empty(n, np.float64), self.empty(n, np.float64)),
            *(centers, indices, records),
        )
        return records

    def run_totals(self, distances: Array, weights: Array | None, starts: Array) -> Array:
        runs, width = len(starts) - 1, distances[:1].size
        out, threads = self.empty((3, runs), np.float64), _threads_for(distances.size / runs)
        self.kernel("run_totals")((runs,), threads, distances, width, weights, starts, out)
        return out

    def sampling_rates(
        self, labels: Array, distances: Array, weights: Array | None, density: Array
    ) -> Array:
        n, out = len(labels), self.empty(len(labels), np.float64)
        self.launch("sampling_rates", n, labels, distances, weights, density, n, out)
        return out

    def spaced_rows(
        self, order: Array, weights: Array | None, runs: Array, total: int, phase: float
    ) -> tuple[Array, Array]:
        out = self.empty(total, np.int64), self.empty(total, np.float64)
        self.launch("spaced_rows", len(runs) * WARP, order, weights, runs, len(runs), phase, *out)
        return out

    def remainders(self, labels: Array, k: int) -> Array:
        out = self.empty(labels.shape, np.int64)
        self.launch("remainders", labels.size, labels, labels.size, k, out)
        return out
