"""The operations of k-means on a GPU. None of them waits for it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..records import MIN_HARTIGAN_SIZE, SPLIT_STEPS, Array, ClusterSums, StridedView, Update
from .memory import THREADS, WARP, blocks, element_strides, lanes_for
from .sorting import CudaSorting

# Enough to fill any GPU. The GPU's own size would make the order of sums depend on it.
FULL_GRID_THREADS = 1 << 18
MAX_PIECES = 1 << 15
MIN_PIECE_LENGTH = 64
SPLIT_THREADS = 128


class Runs(NamedTuple):
    """See kernels/runs.cuh."""

    starts: Array  # uint32 (k + 1,)
    k: int
    pieces: int
    continued: Array  # int32 (pieces,)
    partial_sums: Array  # float64 (pieces, width)


class CudaClusters(CudaSorting):
    def _runs(self, starts: Array, max_items: int, lanes: int, width: int) -> Runs:
        by_memory = self.tuning.scratch_bytes // (8 * width)
        by_work = min(blocks(max_items, MIN_PIECE_LENGTH), FULL_GRID_THREADS // lanes)
        pieces = max(1, min(by_memory, by_work, MAX_PIECES))
        scratch = self.empty(pieces, np.int32), self.empty((pieces, width), np.float64)
        return Runs(starts.view(np.uint32), len(starts) - 1, pieces, *scratch)

    def _add_partial_sums(self, runs: Runs, sums: Array) -> None:
        width = sums.shape[1]
        lanes, warps = lanes_for(width), min(blocks(runs.pieces, 64), THREADS // WARP)
        grid = runs.pieces, min(blocks(width, lanes), 8)
        self.kernel("add_partial_sums")(grid, warps * WARP, *runs, width, lanes, sums)

    def add_moves(
        self,
        rows: StridedView,
        weights: Array | None,
        previous: Array | None,
        labels: Array | None,
        references: Array,
        totals: Array,
    ) -> None:
        n, (k, d), both_ways = len(rows.values), references.shape, previous is not None
        if not n:
            return
        if both_ways or (labels is not None and k > 1):
            order, starts = self.sort_moves(n, previous, labels, k)
        else:
            order, starts = None, self.upload(np.array([0, n], np.uint32))
        scales = self.empty(n) if rows.normalize else None
        if rows.normalize:
            self.launch_on_rows(
                "moved_row_scales", rows, None, references, labels, previous, scales
            )
        # Wide rows leave room for few runs, so each gets a block with a lane for every 4 columns.
        lanes = lanes_for(d) if d < 8 * WARP else min(THREADS, 1 << (d // 4).bit_length() - 1)
        threads = lanes if lanes > WARP else THREADS
        runs = self._runs(starts, n << both_ways, lanes, d + 2)
        self.kernel("add_moves", f"ELEMENT={rows.element}")(
            (blocks((runs.k + runs.pieces) * lanes, threads),),
            threads,
            *(*runs, order, both_ways, rows.values, *element_strides(rows.values), d, lanes),
            *(scales, weights, references, totals),
        )
        self._add_partial_sums(runs, totals)

    def update_centers(
        self,
        sums: ClusterSums,
        change: Array,
        centers: Array,
        normalize: bool,
        running: Array | None = None,
    ) -> Update:
        (k, d), count = centers.shape, 1 if running is None else len(running)
        lanes, size, records = lanes_for(blocks(d, 4)), k // count, self.empty((3, k), np.float64)
        update = Update(
            self.empty((k, d)), self.empty(k, np.bool_), self.empty((3, count), np.float64)
        )
        self.launch(
            "update_centers",
            min(k * lanes, FULL_GRID_THREADS),
            *(*sums, change, centers, k, d, lanes, normalize, running, size),
            *(update.centers, update.filled, records),
        )
        threads = min(THREADS, blocks(size, WARP) * WARP)
        self.kernel("add_records")((3 * count,), threads, records, size, update.record)
        return update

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
        order, starts = by_label or self.sort_by_label(previous, k)
        runs = self._runs(starts, blocks(len(order), 4), WARP, 4)
        costs = self.empty((k, 4), np.float64)
        self.launch(
            "reassign",
            (runs.k + runs.pieces) * WARP,
            *(*runs, order, *nearest, weights, cluster_weights, MIN_HARTIGAN_SIZE, labels, costs),
        )
        self._add_partial_sums(runs, costs)
        return costs

    def split_clusters(
        self, rows: Array, weights: Array, starts: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        (n, d), count = rows.shape, len(uniforms)
        halves, gains = self.empty((2 * count, d)), self.empty((count, 2), np.float64)
        scratch = self.empty(n, np.float64), self.empty(n), self.empty((count, d))
        self.kernel("split_clusters")(
            (count,),
            min(SPLIT_THREADS, blocks(d, WARP) * WARP),
            *(rows, weights, starts, uniforms, d, lanes_for(blocks(d, 16)), SPLIT_STEPS),
            *(*scratch, halves, gains),
        )
        return halves, gains
