"""Lloyd's bounds and sums on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..interface import Array, Group, HostArray, Points, spans
from .distances import CpuDistances, offer
from .floors import TILE_VALUES, as_centers, as_rows, positions
from .memory import FEW_COLUMNS, squared_lengths

FEW_CLUSTERS = 48  # Up to here, a product with a one-hot matrix beats np.bincount.
MAX_RIVALS = 4  # Per row of a tile. Past that, listing them costs more than a search.

Sums = tuple[HostArray | slice, HostArray]  # Some clusters, and a line of sums for each.


class CpuClusters(CpuDistances):
    def renew_bounds(
        self,
        rows: Points,
        group: Group,
        margin: float,
        labels: Array,
        distances: Array,
        bounds: Array,
    ) -> list[tuple[HostArray, HostArray] | None]:
        """Returns the pairs of a row and a center that may be nearer; None stands for too many."""
        np.sqrt(bounds, out=bounds)
        bounds *= 1 - margin
        bounds -= group.drift
        np.square(np.fmax(bounds, 0, out=bounds), out=bounds)
        opened = (bounds <= distances * (1 + 2 * margin)).nonzero()[0]

        left, right = as_rows(rows), as_centers(group.centers)
        height = min(self.cached_height(2 * left.shape[1]), max(256, TILE_VALUES // len(right)))
        rivals: list[tuple[HostArray, HostArray] | None] = []
        for span in spans(len(opened), height):
            chosen = opened[span]
            some = self.take(left, chosen) if left.flags.c_contiguous else left.T[:, chosen].T
            floors, own = right @ some.T, group.places[labels[chosen]]
            members = (own >= 0).nonzero()[0]
            floors[own[members], members] = np.inf
            bounds[chosen] = lowest = np.fmax(floors.min(axis=0), 0)
            reach = distances[chosen]
            close = (lowest <= reach).nonzero()[0]
            j, i = positions(~(floors.take(close, axis=1) > reach[close]))
            few = len(i) <= MAX_RIVALS * len(chosen)
            rivals.append((chosen[close[i]], group.numbers[j]) if few else None)
        return rivals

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
        rivals = [pairs for note in notes for pairs in note]
        old_labels, old_distances = labels.copy(), distances.copy()
        if any(pairs is None for pairs in rivals):
            self.nearest(rows, centers, distances, labels)
        elif rivals:
            i, j = map(np.concatenate, zip(*rivals, strict=True))
            offer(i, j, self.direct(rows.values, i, centers.values, j), distances, labels)
        moved = (labels != old_labels).nonzero()[0]
        left_behind = group_of[old_labels[moved]], moved
        bounds[left_behind] = np.minimum(bounds[left_behind], old_distances[moved])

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
            changed = (previous != labels).nonzero()[0]
            moved = np.concatenate([changed, changed])
            clusters = np.concatenate([labels[changed], previous[changed]])
            signed = np.repeat([1.0, -1.0], len(changed))
        if weights is not None:
            signed *= weights[moved]
        k, d = anchors.shape
        if d <= FEW_COLUMNS and k <= len(moved):
            parts = [self._sum_columns(self.take(rows, moved), signed, clusters, anchors)]
        else:
            # Sorted by cluster, a run of moves touches few clusters.
            order = np.argsort(clusters.astype(np.min_scalar_type(k)), kind="stable")
            runs = [order[span] for span in spans(len(order), max(16, self.cached_height(4 * d)))]
            parts = [
                self._sum_runs(self.take(rows, moved[run]), signed[run], clusters[run], anchors)
                for run in runs
            ]

        def add_to(sums: HostArray) -> None:
            for touched, part in parts:
                sums[touched] += part

        return add_to

    def _sum_columns(
        self, rows: HostArray, weights: HostArray, clusters: HostArray, anchors: HostArray
    ) -> Sums:
        offsets = np.subtract(rows.T, self.take(anchors, clusters).T, dtype=np.float64, order="C")
        terms = [*(offsets * weights), weights, np.abs(offsets).sum(axis=0) * weights]
        return slice(None), np.transpose([np.bincount(clusters, t, len(anchors)) for t in terms])

    def _sum_runs(
        self, rows: HostArray, weights: HostArray, clusters: HostArray, anchors: HostArray
    ) -> Sums:
        """`clusters` is sorted, and `rows` is overwritten."""
        count, d = rows.shape
        is_start = np.concatenate([[True], clusters[1:] != clusters[:-1]])
        starts, runs = is_start.nonzero()[0], is_start.cumsum() - 1
        # Sums of float32 have digits to spare, so their anchors can come off afterwards.
        spare_digits = rows.itemsize == 4
        if spare_digits:
            terms = rows.astype(np.float64)
            sizes = np.sqrt(squared_lengths(terms))
        else:
            terms = np.subtract(rows, self.take(anchors, clusters), out=rows)
            sizes = np.abs(terms) @ np.ones(d)
        sums = np.empty((len(starts), d + 2))
        if len(starts) <= min(FEW_CLUSTERS, 4 * d):
            one_hot = np.zeros((len(starts), count))
            one_hot[runs, np.arange(count)] = weights
            sums[:, :d] = one_hot @ terms
        else:
            cells = (runs[:, None] * d + np.arange(d)).reshape(-1)
            terms *= weights[:, None]
            sums[:, :d] = np.bincount(cells, terms.reshape(-1)).reshape(-1, d)
        sums[:, d] = np.add.reduceat(weights, starts)
        sums[:, d + 1] = np.add.reduceat(weights * sizes, starts)
        if spare_digits:
            sums[:, :d] -= sums[:, d : d + 1] * self.take(anchors, clusters[starts])
        return clusters[starts], sums
