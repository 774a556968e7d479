"""Lloyd's bounds and sums on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..interface import Array, Group, Points
from .distances import CudaDistances
from .memory import WARP, blocks
from .sorting import CudaSorting

MOVES_PER_BLOCK = 1024


class CudaClusters(CudaDistances, CudaSorting):
    def renew_bounds(
        self,
        rows: Points,
        group: Group,
        margin: float,
        labels: Array,
        distances: Array,
        bounds: Array,
    ) -> None:
        m, centers, ending = len(rows), group.centers, (labels, group.places, bounds)
        opened = self.new_selection(m)
        self.launch("open_rows", m, bounds, distances, m, group.drift, margin, opened)
        if self.uses_tensor_cores(rows, centers):
            self.tensor_tile("tensor_minimum", rows, opened, centers, *ending)
        else:
            self.direct_tile("tile_minimum", rows, opened, centers, None, *ending)

    def relabel_contested(
        self,
        rows: Points,
        centers: Points,
        group_of: Array,
        margin: float,
        notes: list[Any],
        labels: Array,
        distances: Array,
        bounds: Array,
    ) -> None:
        groups, m = bounds.shape
        contested = self.new_selection(m)
        self.launch(
            "contested_rows", m, bounds, groups, distances, labels, group_of, m, margin, contested
        )
        self.nearest(rows, centers, distances, labels, selection=contested)

    def empty_sums(self, k: int, d: int) -> Array:
        return self.zeros((k, d + 1 + blocks(d, WARP)), np.float64)

    def moves(
        self,
        rows: Array,
        weights: Array | None,
        previous: Array | None,
        labels: Array,
        anchors: Array,
    ) -> Callable[[Array], None]:
        m, (k, d) = len(rows), anchors.shape
        keys = self.empty(m if previous is None else 2 * m, np.int32)
        self.launch("move_keys", m, previous, labels, m, k, keys)
        order, starts = self.sort_by_label(keys, k + 1)
        warps, across = min(WARP, blocks(m, 8 * k)), blocks(d, WARP)
        # A few large clusters would leave most of the GPU idle.
        copies = min(2 * self.hardware.multiprocessors // (k * across), m // (k * MOVES_PER_BLOCK))

        def add_to(sums: Array) -> None:
            out = self.zeros((copies, *sums.shape), np.float64) if copies > 1 else sums
            self.kernel("add_moves")(
                *((k, across, max(copies, 1)), warps * WARP),
                *(rows, weights, m, d, order, starts, anchors, out),
            )
            if copies > 1:
                self.launch("add_copies", sums.size, out, copies, sums.size, sums)

        return add_to
