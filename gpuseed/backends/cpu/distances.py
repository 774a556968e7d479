"""Distances on the CPU: floors rule most centers out, and direct differences decide."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..interface import Array, HostArray, Points, StridedView, spans
from .floors import TILE_VALUES, TILE_WIDTH, Tile, as_centers, as_rows, positions, slack, tiles
from .memory import CpuMemory, squared_lengths

# A product that lost more than five bits to cancellation is redone by direct differences.
TRUSTED_SHARE = 1 / 32


def _sum_squares(differences: HostArray, out: HostArray | None = None) -> HostArray:
    sums = squared_lengths(differences, out)
    zero = (sums == 0).nonzero()[0]
    if len(zero):  # Underflow must never pass for a duplicate.
        suspects = differences.take(zero, axis=0)
        if suspects.any():
            sums[zero[suspects.any(axis=1)]] = np.finfo(sums.dtype).tiny
    return sums


def offer(
    i: HostArray,
    numbers: HostArray,
    measured: HostArray,
    distances: HostArray,
    labels: HostArray | None,
) -> None:
    """Row i[p] takes center numbers[p] if it is nearer, or as near and lower. Rows may repeat."""
    if labels is not None:
        labels[i[measured < distances[i]]] = np.iinfo(np.int64).max
    np.minimum.at(distances, i, np.fmin(measured, np.inf))
    if labels is not None:
        best = measured == distances[i]
        np.minimum.at(labels, i[best], numbers[best])


class CpuDistances(CpuMemory):
    def paired(self, stored: StridedView, centers: Array, labels: Array | None, out: Array) -> None:
        count, d = stored.values.shape
        height = self.cached_height(2 * d)
        buffer = self.empty((min(height, count), d))
        in_place = self.is_dense(stored) and not stored.normalize
        # Subtracting a whole block at once spares NumPy a loop per row.
        own = centers[:1].repeat(len(buffer), axis=0) if labels is None else buffer
        for span in spans(count, height):
            differences = buffer[: span.stop - span.start]
            rows = stored.values[span] if in_place else self.load(stored.cut(span), out=differences)
            if labels is not None:
                own = self.take(centers, labels[span], differences if in_place else None)
            _sum_squares(np.subtract(rows, own[: len(rows)], out=differences), out[span])
        if stored.normalize:  # A zero row is about as far as the center is long.
            length = squared_lengths(centers)[0 if labels is None else labels]
            suspects = np.flatnonzero(out == length)
            out[suspects[~self.load(stored, suspects).any(axis=1)]] = 0

    def direct(self, rows: HostArray, i: HostArray, centers: HostArray, j: HostArray) -> HostArray:
        """The distance from rows[i] to centers[j], pair by pair."""
        out = self.empty(len(i))
        for span in spans(len(i), self.cached_height(4 * rows.shape[1])):
            differences = self.take(rows, i[span])
            differences -= self.take(centers, j[span])
            _sum_squares(differences, out[span])
        return out

    def _center_parts(self, centers: Points) -> Iterable[tuple[int, Points]]:
        """All threads share the prepared parts, unless those would take too much memory."""
        return centers.parts(TILE_WIDTH, keep=centers.values.nbytes <= self.scratch_bytes)

    def _shares(self, count: int, k: int, d: int) -> list[slice]:
        """Rows split into pieces that are each worth a thread's while."""
        worthwhile = min(
            self.threads.count, int(count * k * (d + 16) / self.round_work), count // 64
        )
        workers = 1 if self.threads.alone else max(1, worthwhile)
        rounds = -(-count // (workers * self.block_height(k, d)))
        return spans(count, -(-count // (workers * rounds)))

    def nearest(
        self,
        rows: Points,
        centers: Points,
        distances: Array,
        labels: Array | None = None,
        *,
        limits: Array | None = None,
    ) -> None:
        if not len(rows) or not len(centers):
            return

        def lower_share(span: slice) -> None:
            share = Points(rows.values[span], centers.anchors)
            if "rows" in rows.derived:
                share.derived["rows"] = rows.derived["rows"][span]
            lowest, owners = distances[span], None if labels is None else labels[span]
            for first, part in self._center_parts(centers):
                reach = None if limits is None else limits[span] - first
                if reach is None or reach.max() > 0:
                    for band, tile in tiles(share, part, reach):
                        mine = lowest[band], None if owners is None else owners[band]
                        self._lower(tile, share.values[band], part.values, first, *mine)

        self.threads.each(lower_share, self._shares(len(rows), *centers.values.shape))

    def nearest_again(
        self, rows: Points, centers: Points, start: Array, limits: Array, memo: list[Array]
    ) -> Array:
        if len(rows) * centers.values.size < self.round_work / 2:
            return super().nearest_again(rows, centers, start, limits, memo)
        distances, labels = start.copy(), np.full(len(rows), -1)
        stale = np.ones(len(rows), bool)
        if memo:
            old_centers, old_distances, old_labels = memo
            differs = np.zeros(len(old_centers) + 1, bool)  # The last stands for the label -1.
            differs[: len(centers)] = (old_centers[: len(centers)] != centers.values).any(axis=1)
            changed, count = differs.nonzero()[0], len(old_labels)
            stale[:count] = differs[np.minimum(old_labels, len(centers))]
            distances[:count], labels[:count] = old_distances, old_labels
            places, news = np.full(len(rows), -1), Points(centers.values[changed], centers.anchors)
            reach = changed.searchsorted(limits).astype(np.int32)
            self.nearest(rows, news, distances, places, limits=reach)
            labels[places >= 0] = changed[places[places >= 0]]
        redo = stale.nonzero()[0]
        some = Points(self.take(rows.values, redo), centers.anchors) if memo else rows
        lowest, owners = start[redo], np.full(len(redo), -1)
        self.nearest(some, centers, lowest, owners, limits=limits[redo])
        distances[redo], labels[redo] = lowest, owners
        memo[:] = centers.values.copy(), distances, labels
        return distances

    def _lower(
        self,
        tile: Tile,
        rows: HostArray,
        centers: HostArray,
        first_label: int,
        distances: HostArray,
        labels: HostArray | None,
    ) -> None:
        seen = tile.lowest != np.inf
        hopeful = (seen > (tile.lowest > distances)).nonzero()[0]
        if not len(hopeful):
            return
        if 2 * len(hopeful) > len(rows) and seen.all():  # Whole arrays spare the indexing.
            differences = self.take(centers, tile.favourites)
            measured = _sum_squares(np.subtract(rows, differences, out=differences))
            if labels is not None:
                numbers = tile.favourites + first_label
                wins = (measured < distances) | ((measured == distances) & (numbers < labels))
                labels += wins * (numbers - labels)
            np.fmin(distances, measured, out=distances)
        else:
            chosen = tile.favourites[hopeful]
            measured = self.direct(rows, hopeful, centers, chosen)
            offer(hopeful, chosen + first_label, measured, distances, labels)

        i, j = tile.rivals(hopeful, distances)
        if len(i) > 4 * len(rows):  # Rows of NaN rule nothing out, and are refused later.
            finite = np.isfinite(np.abs(rows).max(axis=1))[i]
            i, j = i[finite], j[finite]
        if len(i):
            offer(i, j + first_label, self.direct(rows, i, centers, j), distances, labels)

    def clear_of(self, rows: Points, centers: Points, radii: Array) -> HostArray:
        distances = radii.copy()
        self.nearest(rows, centers, distances)
        return distances >= radii

    def distance_matrix(self, rows: Points, centers: Points, out: Array) -> Array:
        tops, restored = [], 1 / (1 - slack(rows.values))
        left = as_rows(Points(rows.values, centers.anchors))
        left[:, -2] *= restored
        # If x and c are close, they are about equally far from the origin.
        trusted = np.abs(left[:, -2:-1]) * (2 * TRUSTED_SHARE) + np.finfo(self.compute_dtype).tiny
        for first, part in self._center_parts(centers):
            right = as_centers(part).copy()
            right[:, -1] *= restored
            for span in spans(len(left), max(256, TILE_VALUES // len(right))):
                tile = out[span, first : first + len(right)]
                np.matmul(left[span], right.T, out=tile)
                i, j = positions(~(tile > trusted[span]))
                tile[i, j] = self.direct(rows.values[span], i, part.values, j)
                tops.append(tile.max())
        return np.max(tops, keepdims=True)
