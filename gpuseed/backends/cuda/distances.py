"""Distances on a GPU: the direct tile, or the tensor tile as a filter in front of it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..interface import Report
from ..records import ZERO_ROW_DISTANCE, Array, HostArray, Pairs, StridedView, Tasks
from . import tiles
from .batches import Batch, CudaBatches
from .memory import THREADS, WARP, blocks
from .packing import CudaPacking, Operands, Packed, kept_vectors, packed_row_bytes
from .sorting import CudaSorting
from .tiles import Tiling

MAX_PAIRS = (1 << 31) - 1


class Results(NamedTuple):
    """See kernels/nearest.cuh."""

    wanted: int  # 1 or 2 centers a row.
    zero_row_distance: float
    start: Array | None
    distances: Array
    labels: Array | None


def _max_centers(centers: Array, tasks: Tasks | None) -> int:
    return len(centers) if tasks is None else tasks.max_centers


def _packing_bytes(rows: StridedView) -> int:
    """The scratch memory that it takes to pack one row for one pass."""
    return 0 if kept_vectors(rows) else packed_row_bytes(rows.values.shape[1])


class CudaDistances(CudaPacking, CudaBatches, CudaSorting):
    # The two tiles

    @property
    def _direct_cost(self) -> int:
        return tiles.direct_cost(self.compute_dtype.itemsize)

    def _direct_tiling(self, batch: Batch, ambiguous: bool = False) -> Tiling:
        itemsize = self.compute_dtype.itemsize
        return tiles.direct_tiling(*batch.shape, itemsize, self.hardware, ambiguous)

    def _direct_tile(
        self, name: str, operands: Operands, batch: Batch, tiling: Tiling, *ending: Any
    ) -> None:
        kernel = self.kernel(name, f"{operands.variant} MICRO={tiling.side // 16}")
        grid = tiling.blocks if batch.row_counts is None else tiling.max_blocks
        tasks = self.task_arguments(batch, tiling, self.direct_pair_count)
        kernel((grid,), THREADS, *operands.arguments, *tasks, *ending)

    def _tensor_tile(
        self,
        name: str,
        operands: Operands,
        centers: Packed,
        batch: Batch,
        tiling: Tiling,
        *ending: Any,
    ) -> tuple[Array, bool]:
        """Returns the packed rows' terms, and whether those are in the batch's order."""
        kept = kept_vectors(operands.rows)
        rows = kept or self.pack_rows(operands, batch.span, batch.rows)
        packed = *rows, kept is None, *centers, centers.halves.shape[1]
        tasks = self.task_arguments(batch, tiling, self.tensor_pair_count)
        rings = tiles.tensor_rings(self.hardware.capability)
        kernel = self.kernel(name, rings.variant, shared_bytes=rings.shared_bytes)
        kernel((tiling.blocks,), tiles.TENSOR_THREADS, *packed, *tasks, *ending)
        return rows.terms, kept is None

    # The nearest one or two centers

    def _nearest_directly(
        self,
        operands: Operands,
        batch: Batch,
        tiling: Tiling,
        results: Results,
        limits: Array | None = None,
    ) -> None:
        splits = tiling.splits if batch.row_counts is None else tiling.max_splits
        if splits == 1:
            self._direct_tile("tile_nearest", operands, batch, tiling, *results, limits, None, None)
            return
        shape = tiling.max_blocks, tiling.side, 2
        slots = self.empty(shape), self.empty(shape, np.int32)
        self._direct_tile("tile_nearest", operands, batch, tiling, *results, limits, *slots)
        grid, tasks = min(tiling.row_tiles, tiling.max_blocks), self.task_arguments(batch, tiling)
        merge = self.kernel("merge_splits")
        merge((grid,), tiling.side, *tasks, *results, operands.unit_scales, *slots)

    def _nearest_by_filter(
        self, operands: Operands, centers: Packed, batch: Batch, results: Results, exact: bool
    ) -> None:
        n, d = operands.rows.values.shape
        splits = tiles.shortlists_per_row(batch.max_centers, d)
        tiling = tiles.tensor_tiling(*batch.shape, self.hardware, splits)
        if not exact:  # Splits decide which rows are measured, and batches follow the free memory.
            whole = tiles.tensor_tiling(n, *batch.shape[1:], self.hardware, splits)
            tiling = tiling._replace(max_splits=whole.splits)
        width = tiles.shortlist_width(d)
        shortlists = exact, self.empty((tiling.splits * batch.size, width), np.uint64), width
        ending = d, results.wanted, results.start, *shortlists
        terms = self._tensor_tile("tensor_nearest", operands, centers, batch, tiling, *ending)

        direct = self._direct_tiling(batch, ambiguous=True)
        ambiguous = batch._replace(
            rows=self.empty(batch.size, np.int32),
            row_counts=self.zeros(max(batch.task_count, 1) + 1, np.int32),
            row_tiles=self.empty((direct.row_tiles, 2), np.int32),
        )
        self.kernel("refine", operands.variant)(
            (tiling.row_tiles,),
            tiling.side,
            *(*operands.arguments, *self.task_arguments(batch, tiling, self.refined_pair_count)),
            *(*results, *shortlists, *terms, direct.side),
            *(ambiguous.rows, ambiguous.row_counts, ambiguous.row_tiles),
        )
        self._nearest_directly(operands, ambiguous, direct, results)

    def _keep_nearest(
        self,
        operands: Operands,
        tasks: Tasks | None,
        results: Results,
        report: Report,
        *,
        exact: bool = True,
        limits: Array | None = None,
    ) -> None:
        rows, listed = operands.rows, _max_centers(operands.centers, tasks)
        packed = None
        if limits is None:
            packed = self.pack_centers(rows, operands.centers, listed, exact)
        if packed is None:
            for batch in self.batches(rows, tasks, listed, self._direct_cost, 0, report):
                self._nearest_directly(operands, batch, self._direct_tiling(batch), results, limits)
            return
        d = rows.values.shape[1]
        entries = tiles.shortlists_per_row(listed, d) * tiles.shortlist_width(d)
        row_bytes = 8 * entries + 4 + _packing_bytes(rows)  # With a place among the ambiguous.
        for batch in self.batches(rows, tasks, listed, 1, row_bytes, report):
            self._nearest_by_filter(operands, packed, batch, results, exact)

    def nearest(
        self,
        rows: StridedView,
        centers: Array,
        distances: Array,
        labels: Array | None = None,
        *,
        tasks: Tasks | None = None,
        start: Array | None = None,
        limits: Array | None = None,
        only_labels: bool = False,
        report: Report = None,
    ) -> None:
        results = Results(1, ZERO_ROW_DISTANCE, start, distances, labels)
        self._keep_nearest(self.operands(rows, centers), tasks, results, report, limits=limits)

    def nearest_several(
        self,
        rows: StridedView,
        centers: Array,
        count: int,
        *,
        tasks: Tasks | None = None,
        exact: bool = True,
        report: Report = None,
    ) -> tuple[Array, Array]:
        shape, operands = (len(rows.values), count), self.operands(rows, centers)
        labels, distances = self.empty(shape, np.int32), self.empty(shape)
        results = Results(count, ZERO_ROW_DISTANCE if exact else 0, None, distances, labels)
        if count <= 2:
            self._keep_nearest(operands, tasks, results, report, exact=exact)
            return labels, distances
        listed = _max_centers(centers, tasks)
        row_bytes = listed * self.compute_dtype.itemsize
        for batch in self.batches(rows, tasks, listed, 2 * self._direct_cost, row_bytes, report):
            self._select(operands, batch, results)
        return labels, distances

    def _select(self, operands: Operands, batch: Batch, results: Results) -> None:
        matrix, tiling = self.empty((batch.size, batch.max_centers)), self._direct_tiling(batch)
        ending = False, results.zero_row_distance, matrix, None
        self._direct_tile("tile_store", operands, batch, tiling, *ending)
        tiling = tiles.block_for_each_row(batch.size, batch.task_count)
        self.kernel("select_nearest")(
            (tiling.blocks,),
            min(THREADS, blocks(batch.max_centers, 8 * WARP) * WARP),
            *self.task_arguments(batch, tiling),
            *(matrix, results.wanted, results.distances, results.labels),
        )

    # Other endings

    def pairs_within(
        self,
        rows: StridedView,
        radii: Array,
        centers: Array,
        max_pairs: int,
        *,
        tasks: Tasks | None = None,
    ) -> Pairs | None:
        (n, d), listed = rows.values.shape, _max_centers(centers, tasks)
        operands, capacity = self.operands(rows, centers), min(max_pairs, n * listed, MAX_PAIRS)
        found, listing = self.zeros(1, np.uint64), self.empty((2, capacity), np.int32)
        ending = radii, capacity, found, listing[0], listing[1]
        if (packed := self.pack_centers(rows, centers, listed)) is None:
            for batch in self.batches(rows, tasks, listed, self._direct_cost):
                tiling = self._direct_tiling(batch)
                self._direct_tile("tile_pairs", operands, batch, tiling, *ending)
        else:
            for batch in self.batches(rows, tasks, listed, 1, _packing_bytes(rows)):
                tiling = tiles.tensor_tiling(*batch.shape, self.hardware)
                self._tensor_tile(
                    "tensor_pairs",
                    operands,
                    packed,
                    batch,
                    tiling,
                    d,
                    operands.unit_scales,
                    *ending,
                )
        count = int(self.download(found)[0])
        return self._grouped(operands, *listing[:, :count]) if count <= capacity else None

    def _grouped(self, operands: Operands, pair_rows: Array, pair_centers: Array) -> Pairs:
        """The tiles list pairs in no fixed order, so sorting by center alone would not repeat."""
        by_row, _ = self.sort_by_label(pair_rows, len(operands.rows.values))
        sorted_centers = self.take(pair_centers, by_row)
        by_center, starts = self.sort_by_label(sorted_centers, len(operands.centers))
        count = len(pair_rows)
        pairs = Pairs(starts, self.empty(count, np.int32), self.empty(count))
        self.launch(
            "measure_pairs",
            count,
            *(*operands.arguments, count, pair_rows, by_row, sorted_centers, by_center),
            *(pairs.rows, pairs.distances),
            variant=operands.variant,
        )
        return pairs

    def distance_matrix(
        self, rows: StridedView, centers: Array, out: Array, report: Report = None
    ) -> float:
        operands, largest = self.operands(rows, centers), self.zeros(1)
        by_products = centers.shape[1] >= self.tuning.min_product_columns
        for batch in self.batches(rows, None, len(centers), self._direct_cost, 0, report):
            ending = by_products, ZERO_ROW_DISTANCE, out[batch.span], largest
            self._direct_tile("tile_store", operands, batch, self._direct_tiling(batch), *ending)
        return float(self.download(largest)[0])

    def suppress(self, rows: Array, radii: Array) -> HostArray:
        n, operands = len(rows), self.operands(self.dense(rows), rows)
        bits, kept = self.empty((n, blocks(n, WARP)), np.uint32), self.empty(n, np.bool_)
        if n:
            batch = Batch(None, n, slice(0, n), None)
            self._direct_tile("tile_bits", operands, batch, self._direct_tiling(batch), radii, bits)
            self.launch("suppress", THREADS, bits, n, kept)
        return self.download(kept)

    def paired_distances(
        self,
        rows: StridedView,
        centers: Array,
        labels: Array | None,
        out: Array,
        report: Report = None,
    ) -> None:
        for batch in self.batches(rows, None, 1, 1, 0, report):
            part, chosen = rows.cut(batch.span), None if labels is None else labels[batch.span]
            ending = centers, chosen, out[batch.span]
            self.launch_on_rows("paired_distances", part, None, centers, *ending)
