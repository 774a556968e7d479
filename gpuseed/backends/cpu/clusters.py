"""Lloyd's bounds and sums on the CPU."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..interface import Array, HostArray, Points, Selection, spans
from .distances import TILE_VALUES, CpuDistances, as_centers, as_rows

FEW_CLUSTERS = 48  # Up to here, a product with a one-hot matrix beats np.bincount.


class CpuClusters(CpuDistances):
    def open_rows(self, bounds: Array, distances: Array, drift: float, margin: float) -> Selection:
        np.sqrt(bounds, out=bounds)
        bounds *= 1 - margin
        bounds -= drift
        np.fmax(bounds, 0, out=bounds)
        np.square(bounds, out=bounds)
        return np.flatnonzero(bounds <= distances * (1 + 2 * margin))

    def bound_group(
        self,
        rows: Points,
        selection: Selection,
        group: Points,
        labels: Array,
        skipped: Array,
        bounds: Array,
    ) -> None:
        left, right = as_rows(rows), as_centers(group)
        own = skipped[labels[selection]]
        lowest = self.empty(len(selection))
        height = min(self.cached_height(left.shape[1]), max(256, TILE_VALUES // len(right)))
        for span in spans(len(selection), height):
            # Centers run down the tile, because a minimum across short rows is slow.
            tile = right @ self.take(left, selection[span]).T
            members = np.flatnonzero(own[span] >= 0)
            tile[own[span][members], members] = np.inf
            tile.min(axis=0, out=lowest[span])
        bounds[selection] = np.fmax(lowest, 0)

    def contested_rows(
        self, bounds: Array, distances: Array, labels: Array, group_of: Array, margin: float
    ) -> Selection:
        contested = np.flatnonzero(bounds.min(axis=0) <= distances * (1 + 2 * margin))
        own = group_of[labels[contested]], contested
        bounds[own] = np.minimum(bounds[own], distances[contested])
        return contested

    def empty_sums(self, k: int, d: int) -> Array:
        return np.zeros((k, d + 2))

    def moves(
        self,
        rows: Array,
        weights: Array | None,
        previous: Array | None,
        labels: Array,
        anchors: Array,
    ) -> Callable[[Array], None]:
        if previous is None:
            moved, clusters, signed = np.arange(len(rows)), labels, np.ones(len(rows))
        else:
            changed = np.flatnonzero(previous != labels)
            moved = np.concatenate([changed, changed])
            clusters = np.concatenate([labels[changed], previous[changed]])
            signed = np.repeat([1.0, -1.0], len(changed))
        if weights is not None:
            signed *= weights[moved]
        # Sorted by cluster, a run of moves touches few clusters.
        order = np.argsort(clusters.astype(np.min_scalar_type(len(anchors))), kind="stable")
        d = rows.shape[1]
        parts = []
        for span in spans(len(order), max(16, self.cached_height(4 * d))):
            run = order[span]
            offsets = self.take(rows, moved[run]).astype(np.float64, copy=False)
            offsets -= self.take(anchors, clusters[run])
            parts.append(_sum_runs(offsets, signed[run], clusters[run]))

        def add_to(sums: HostArray) -> None:
            for touched, part in parts:
                sums[touched] += part

        return add_to


def _sum_runs(
    offsets: HostArray, weights: HostArray, clusters: HostArray
) -> tuple[HostArray, HostArray]:
    """The distinct values of sorted `clusters`, and a line of sums for each."""
    count, d = offsets.shape
    is_start = np.concatenate([[True], clusters[1:] != clusters[:-1]])
    starts, runs = np.flatnonzero(is_start), is_start.cumsum() - 1
    sums = np.empty((len(starts), d + 2))
    if len(starts) <= min(FEW_CLUSTERS, 4 * d):
        one_hot = np.zeros((len(starts), count))
        one_hot[runs, np.arange(count)] = weights
        sums[:, :d] = one_hot @ offsets
    else:
        cells = (runs[:, None] * d + np.arange(d)).reshape(-1)
        sums[:, :d] = np.bincount(cells, (offsets * weights[:, None]).reshape(-1)).reshape(-1, d)
    sums[:, d] = np.add.reduceat(weights, starts)
    sizes = np.abs(offsets, out=offsets) @ np.ones(d)
    sums[:, d + 1] = np.add.reduceat(weights * sizes, starts)
    return clusters[starts], sums
