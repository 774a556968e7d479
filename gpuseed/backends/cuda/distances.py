"""Distances on a GPU: the direct tile, or the tensor tile as a filter in front of it."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..interface import Array, HostArray, Pairs, Points, StridedView
from . import tiles
from .memory import THREADS, WARP, CudaMemory, blocks

Selection: TypeAlias = Any  # int32 on the device: a count, then that many row numbers.

MAX_QUEUED_WORK = 1 << 42  # Multiply-adds ahead of the host, so that Ctrl-C is heard in time.


class CudaDistances(CudaMemory):
    def paired(self, stored: StridedView, centers: Array, labels: Array | None, out: Array) -> None:
        self.launch_on_rows("paired_distances", stored, None, centers, centers, labels, out)

    def new_selection(self, count: int) -> Selection:
        selection = self.empty(count + 1, np.int32)
        selection.data.memset_async(0, selection.itemsize)
        return selection

    def uses_tensor_cores(self, rows: Points, centers: Points) -> bool:
        k, d = centers.values.shape
        return tiles.uses_tensor_cores(len(rows), k, d, self.compute_dtype.itemsize, self.hardware)

    def _packed(self, points: Points) -> tuple[Array, Array]:
        if "packed" not in points.derived:
            count, d = points.values.shape
            height, width = blocks(count, tiles.TENSOR_SIDE) * tiles.TENSOR_SIDE, blocks(d, 32) * 32
            halves, terms = self.empty((height, width), np.uint16), self.empty((height, 2))
            origin = points.anchors, len(points.anchors)
            self.launch(
                "pack", height * WARP, points.values, count, d, *origin, width, halves, terms
            )
            points.derived["packed"] = halves, terms
        return points.derived["packed"]

    def _pace(self, rows: Points, centers: Points) -> None:
        if self.queued_work > MAX_QUEUED_WORK:
            self.context.stream.synchronize()
            self.queued_work = 0
        self.queued_work += len(rows) * centers.values.size

    def direct_tile(
        self,
        name: str,
        rows: Points,
        selection: Selection | None,
        centers: Points,
        *ending: Any,
        tiling: tiles.Tiling | None = None,
    ) -> None:
        m, (k, d) = len(rows), centers.values.shape
        tiling = tiling or tiles.direct_tiling(
            m, k, self.compute_dtype.itemsize, self.hardware, selection is not None
        )
        self._pace(rows, centers)
        operands = rows.values, m, selection, centers.values, k, d, tiling.max_splits
        self.kernel(name, tiling.variant)((tiling.blocks,), THREADS, *operands, *ending)

    def tensor_tile(
        self,
        name: str,
        rows: Points,
        selection: Selection | None,
        centers: Points,
        *ending: Any,
        tiling: tiles.Tiling | None = None,
    ) -> None:
        m, k = len(rows), len(centers)
        tiling = tiling or tiles.tensor_tiling(m, k, self.hardware)
        packed_rows, packed_centers = self._packed(rows), self._packed(centers)
        padded_d = packed_rows[0].shape[1]
        self._pace(rows, centers)
        operands = *packed_rows, m, selection, *packed_centers, k, padded_d, tiling.max_splits
        kernel = self.kernel(name, shared_bytes=tiles.TENSOR_SHARED_BYTES)
        kernel((tiling.blocks,), THREADS, *operands, *ending)

    def nearest(
        self,
        rows: Points,
        centers: Points,
        distances: Array,
        labels: Array | None = None,
        *,
        limits: Array | None = None,
        selection: Selection | None = None,
    ) -> None:
        if not len(rows) or not len(centers):
            return
        if limits is not None or not self.uses_tensor_cores(rows, centers):
            self._directly(rows, selection, centers, 0, distances, labels, limits)
            return
        size = self.scratch_bytes // (2 * centers.values.shape[1] + 64)
        for first, part in centers.parts(size, keep=False):
            close_calls = self._filter(rows, selection, part, first, distances, labels)
            self._directly(rows, close_calls, part, first, distances, labels, None)

    def _directly(
        self,
        rows: Points,
        selection: Selection | None,
        centers: Points,
        first_label: int,
        distances: Array,
        labels: Array | None,
        limits: Array | None,
    ) -> None:
        if labels is None:
            self.direct_tile(
                "tile_minimum", rows, selection, centers, limits, None, None, distances
            )
            return
        m, (k, d) = len(rows), centers.values.shape
        tiling = tiles.direct_tiling(
            m, k, self.compute_dtype.itemsize, self.hardware, selection is not None
        )
        size = tiling.max_shares(m)
        slots = self.empty(size), self.empty(size, np.int32)
        self.direct_tile("tile_nearest", rows, selection, centers, *slots, tiling=tiling)
        operands = rows.values, m, selection, centers.values, first_label, d
        self.launch("settle", m, *operands, *tiling.grid, 1, *slots, None, distances, labels, None)

    def _filter(
        self,
        rows: Points,
        selection: Selection | None,
        centers: Points,
        first_label: int,
        distances: Array,
        labels: Array | None,
    ) -> Selection:
        """Lowers distances by the tensor tile's favourites. Returns the rows left in doubt."""
        m, (k, d) = len(rows), centers.values.shape
        tiling = tiles.filter_tiling(m, k, self.hardware)
        size = tiling.max_shares(m) * tiles.TENSOR_SHARERS
        slots = self.empty(size), self.empty(size, np.int32), self.empty(size)
        close_calls = self.new_selection(m)
        self.tensor_tile("tensor_nearest", rows, selection, centers, *slots, tiling=tiling)
        operands = rows.values, m, selection, centers.values, first_label, d
        layout = *tiling.grid, tiles.TENSOR_SHARERS
        self.launch("settle", m, *operands, *layout, *slots, distances, labels, close_calls)
        return close_calls

    def clear_of(self, rows: Points, centers: Points, radii: Array) -> HostArray:
        distances, clear = self.copy(radii), self.empty(len(rows), np.bool_)
        self.nearest(rows, centers, distances)
        self.launch("at_least", len(rows), distances, radii, len(rows), clear)
        return self.download(clear)

    def distance_matrix(self, rows: Points, centers: Points, out: Array) -> Array:
        largest = self.zeros(1)
        self.direct_tile("tile_store", rows, None, centers, out, largest)
        return largest

    def close_pairs(self, rows: Points, others: Points, radii: Array, least: int) -> Pairs:
        m, words = len(rows), blocks(len(others), WARP)
        bits = self.empty((m, words), np.uint32)
        if self.uses_tensor_cores(rows, others):
            self.tensor_tile("tensor_bits", rows, None, others, radii, bits)
        else:
            self.direct_tile("tile_bits", rows, None, others, radii, False, bits)
        counts = self.empty(m, np.int64)
        self.launch("count_pairs", m * WARP, bits, m, words, counts)
        ends = self.download(counts).cumsum()
        m = min(m, max(least, int(ends.searchsorted(self.scratch_bytes // 24))))

        offsets = self.upload(np.concatenate([[0], ends[:m]]))
        total = int(ends[m - 1])
        owners, columns = self.empty(total, np.int64), self.empty(total, np.int64)
        distances = self.empty(total)
        self.launch("list_pairs", m * WARP, bits, m, words, offsets, owners, columns)
        stored = self.dense(others.values)
        self.launch_on_rows(
            "paired_distances", stored, columns, rows.values, rows.values, owners, distances
        )
        return Pairs(offsets, columns, distances)

    def suppress(self, rows: Array, radii: Array) -> HostArray:
        points = Points(rows)
        bits = self.empty((len(rows), blocks(len(rows), WARP)), np.uint32)
        kept = self.empty(len(rows), np.bool_)
        self.direct_tile("tile_bits", points, None, points, radii, True, bits)
        self.launch("suppress", THREADS, bits, len(rows), kept)
        return self.download(kept)
