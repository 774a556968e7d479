"""Rows and centers as the tiles read them: in place, or packed to half precision."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..records import Array, StridedView
from . import tiles
from .memory import WARP, CudaMemory, blocks, element_strides

TERMS = 4


class Operands(NamedTuple):
    """See kernels/operands.cuh."""

    rows: StridedView
    unit_scales: Array | None
    centers: Array

    @property
    def arguments(self) -> tuple[Any, ...]:
        values = self.rows.values
        return values, *element_strides(values), self.unit_scales, self.centers, values.shape[1]

    @property
    def variant(self) -> str:
        return f"ELEMENT={self.rows.element}"


class Packed(NamedTuple):
    """See kernels/packed.cuh."""

    halves: Array
    terms: Array


class PackedRows(NamedTuple):
    """What `StridedView.packed` holds."""

    origin_centers: Array  # Three centers, whose median is the origin.
    vectors: Packed | None = None  # Without room for them, each pass packs the rows anew.
    unit_scales: Array | None = None


def kept_vectors(rows: StridedView) -> Packed | None:
    return None if rows.packed is None else rows.packed.vectors


def origin_centers(rows: StridedView, centers: Array) -> Array:
    return centers if rows.packed is None else rows.packed.origin_centers


def padded_width(d: int) -> int:
    return blocks(d, tiles.TENSOR_DEPTH) * tiles.TENSOR_DEPTH


def packed_row_bytes(d: int) -> int:
    return 2 * padded_width(d) + 4 * TERMS


class CudaPacking(CudaMemory):
    def operands(self, rows: StridedView, centers: Array) -> Operands:
        if not rows.normalize:
            return Operands(rows, None, centers)
        if kept_vectors(rows):
            return Operands(rows, rows.packed.unit_scales, centers)
        unit_scales = self.empty(len(rows.values))
        self.launch_on_rows("unit_scales", rows, None, unit_scales, unit_scales)
        return Operands(rows, unit_scales, centers)

    def pack_rows(self, operands: Operands, span: slice, listed: Array | None = None) -> Packed:
        """The rows of `span`, or as many `listed` ones."""
        operands = operands._replace(centers=origin_centers(operands.rows, operands.centers))
        count, (k, d) = span.stop - span.start, operands.centers.shape
        packed = Packed(
            self.empty((count, padded_width(d)), np.uint16),
            self.empty((count, TERMS), np.float32),
        )
        self.launch(
            "pack",
            count * WARP,
            *(*operands.arguments, k, listed, span.start, count, padded_width(d), *packed),
            variant=operands.variant,
        )
        return packed

    def pack_centers(
        self, rows: StridedView, centers: Array, listed: int, exact: bool = True
    ) -> Packed | None:
        """None if the rows, which each meet `listed` centers, are to take the direct tile."""
        (n, d), k = rows.values.shape, len(centers)
        if not tiles.uses_tensor_cores(n, listed, d, self.hardware, self.tuning):
            return None
        size = k * packed_row_bytes(d)
        # Only exact results are the same from either tile.
        if exact and size > self.tuning.scratch_bytes and 2 * size > self.free_bytes():
            return None
        operands = Operands(self.dense(centers), None, origin_centers(rows, centers))
        return self.pack_rows(operands, slice(0, k))

    def pack(self, rows: StridedView, centers: Array) -> StridedView:
        (n, d), k = rows.values.shape, len(centers)
        if not tiles.uses_tensor_cores(n, k, d, self.hardware, self.tuning):
            return rows
        # Estimates depend on the origin, so it is kept even if the copy is not.
        three = self.take(centers, self.upload(np.array([0, k // 2, k - 1])))
        rows = rows._replace(packed=PackedRows(three))
        if not self.can_copy(n * packed_row_bytes(d)):
            return rows
        operands = self.operands(rows, three)
        vectors = self.pack_rows(operands, slice(0, n))
        return rows._replace(packed=PackedRows(three, vectors, operands.unit_scales))
