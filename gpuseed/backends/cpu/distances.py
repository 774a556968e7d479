"""Distances on the CPU: one BLAS product gives lower bounds, and direct differences decide."""

from __future__ import annotations

import numpy as np

from ..interface import Array, HostArray, Pairs, Points, Selection, Stored, spans
from .memory import CpuMemory, squared_lengths

TILE_VALUES = 1 << 18
TILE_WIDTH = 1024
# A product that lost more than five bits to cancellation is redone by direct differences.
TRUSTED_SHARE = 1 / 32


def _slack(values: HostArray) -> float:
    """Bounds every rounding, of the product and of the direct sum, relative to |x|² + |c|²."""
    return (5 * values.shape[1] + 16) * float(np.finfo(values.dtype).eps) / 2


def _extended(points: Points, norm_column: int) -> HostArray:
    """The points less their origin, then two columns: 1, and a squared length rounded down."""
    anchors, (count, d) = points.anchors, points.values.shape
    a, b, c = anchors[0], anchors[len(anchors) // 2], anchors[-1]
    origin = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))  # Their median.
    extended = np.empty((count, d + 2), points.values.dtype)
    norms = squared_lengths(np.subtract(points.values, origin, out=extended[:, :d]))
    limits = np.finfo(norms.dtype)
    norms[norms > limits.max / 8] = np.nan  # A NaN bound rules nothing out.
    norms *= 1 - _slack(points.values)
    extended[:, d + norm_column] = norms - 8 * d * limits.tiny
    extended[:, d + 1 - norm_column] = 1
    return extended


def as_rows(points: Points) -> HostArray:
    """as_rows(x) @ as_centers(c).T is a lower bound on each distance."""
    if "rows" not in points.derived:
        points.derived["rows"] = _extended(points, 0)
    return points.derived["rows"]


def as_centers(points: Points) -> HostArray:
    if "centers" not in points.derived:
        extended = _extended(points, 1)
        extended[:, :-2] *= -2
        points.derived["centers"] = extended
    return points.derived["centers"]


def _sum_squares(differences: HostArray, out: HostArray | None = None) -> HostArray:
    sums = squared_lengths(differences, out)
    if not sums.all():  # Underflow must never pass for a duplicate.
        zero = np.flatnonzero(sums == 0)
        suspects = differences.take(zero, axis=0)
        if suspects.any():
            sums[zero[suspects.any(axis=1)]] = np.finfo(sums.dtype).tiny
    return sums


def _positions(mask: HostArray) -> tuple[HostArray, HostArray]:
    """np.nonzero, several times faster on a sparse mask."""
    flat = np.flatnonzero(mask)
    rows = flat // mask.shape[1]
    return rows, flat - rows * mask.shape[1]


class CpuDistances(CpuMemory):
    def paired(self, stored: Stored, centers: Array, labels: Array | None, out: Array) -> None:
        count, d = stored.values.shape
        height = self.cached_height(2 * d)
        buffer = self.empty((min(height, count), d))
        in_place = self.is_dense(stored) and not stored.unit
        # Subtracting a whole block at once spares NumPy a loop per row.
        repeated = np.tile(centers[0], (len(buffer), 1)) if labels is None else None
        for span in spans(count, height):
            differences = buffer[: span.stop - span.start]
            rows = self.load(stored.cut(span), out=None if in_place else differences)
            if repeated is None:
                own = self.take(centers, labels[span], differences if in_place else None)  # type: ignore[index]
            else:
                own = repeated[: len(rows)]
            _sum_squares(np.subtract(rows, own, out=differences), out[span])
        if stored.unit:  # A zero row is about as far as the center is long.
            length = squared_lengths(centers)[0 if labels is None else labels]
            suspects = np.flatnonzero(out == length)
            out[suspects[~self.load(stored, suspects).any(axis=1)]] = 0

    def _direct(self, rows: HostArray, i: HostArray, centers: HostArray, j: HostArray) -> HostArray:
        """The distance from rows[i] to centers[j], pair by pair."""
        out = self.empty(len(i))
        for span in spans(len(i), self.cached_height(2 * rows.shape[1])):
            differences = self.take(rows, i[span])
            differences -= self.take(centers, j[span])
            _sum_squares(differences, out[span])
        return out

    def center_parts(self, centers: Points) -> list[tuple[int, Points]] | None:
        """Prepared parts that all threads share, unless they would take too much memory."""
        if centers.values.nbytes > self.scratch_bytes:
            return None
        parts = list(centers.parts(TILE_WIDTH, keep=True))
        self.threads.each(as_centers, [part for _, part in parts if "centers" not in part.derived])  # type: ignore[arg-type]
        return parts

    def _shares(self, count: int, k: int, d: int) -> list[slice]:
        """Rows split among threads by shape alone, so that no result depends on their number."""
        if count * (k * (d + 16) + self.draw_work) < 3 * self.round_work or count < 64:
            return [slice(0, count)]
        pieces = max(2, -(-count // min(2048, self.block_height(k, d))))
        return spans(count, -(-count // (pieces + pieces % 2)))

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
        count = len(rows if selection is None else selection)
        if not count or not len(centers):
            return
        shared_parts = self.center_parts(centers)

        def lower_share(span: slice) -> None:
            chosen = span if selection is None else selection[span]
            share = Points(rows.values[chosen], centers.anchors)
            if "rows" in rows.derived:
                share.derived["rows"] = rows.derived["rows"][chosen]
            lowest = distances[chosen]
            owners = None if labels is None else labels[chosen]
            for first, part in shared_parts or centers.parts(TILE_WIDTH, keep=False):
                reach = None if limits is None else limits[chosen] - first
                if reach is None or reach.max() > 0:
                    self._lower(share, part, first, lowest, owners, reach)
            distances[chosen] = lowest
            if labels is not None:
                labels[chosen] = owners

        self.threads.each(lower_share, self._shares(count, *centers.values.shape))

    def _lower(
        self,
        rows: Points,
        centers: Points,
        first_label: int,
        distances: HostArray,
        labels: HostArray | None,
        limits: HostArray | None,
    ) -> None:
        left, right = as_rows(rows), as_centers(centers)
        favourites = np.zeros(len(left), np.int64)
        lowest, second = np.full((2, len(left)), np.inf, self.real)

        def bounds(chosen: slice | HostArray) -> HostArray:
            if limits is None:
                return left[chosen] @ right.T
            reach = limits[chosen]
            least, most = max(int(reach.min()), 0), min(max(int(reach.max()), 1), len(right))
            tile = left[chosen] @ right[:most].T
            unseen = np.arange(least, most, dtype=np.int32) >= reach[:, None]
            np.copyto(tile[:, least:], np.inf, where=unseen)
            return tile

        for span in spans(len(left), max(256, TILE_VALUES // len(right))):
            tile = bounds(span)
            flat, starts = tile.reshape(-1), np.arange(0, tile.size, tile.shape[1])
            places = tile.argmin(axis=1, out=favourites[span]) + starts
            lowest[span] = flat[places]
            flat[places] = np.inf
            hopeful = np.flatnonzero(~(lowest[span] > distances[span]))
            if 4 * len(hopeful) > len(tile):  # argmin is faster than min on short rows.
                second[span] = flat[tile.argmin(axis=1) + starts]
            elif len(hopeful):
                second[span][hopeful] = flat[tile[hopeful].argmin(axis=1) + starts[hopeful]]

        def offer(i: HostArray, j: HostArray, measured: HostArray) -> None:
            wins = measured < distances[i]
            if labels is not None:
                wins |= (measured == distances[i]) & (j + first_label < labels[i])
                labels[i[wins]] = j[wins] + first_label
            distances[i[wins]] = measured[wins]

        hopeful = np.flatnonzero(~((lowest > distances) | (lowest == np.inf)))
        chosen = favourites[hopeful]
        offer(hopeful, chosen, self._direct(rows.values, hopeful, centers.values, chosen))

        close = hopeful[~((second[hopeful] > distances[hopeful]) | (second[hopeful] == np.inf))]
        if labels is None:
            close = close[distances[close] > 0]
        if len(close):
            close = close[np.isfinite(rows.values[close]).all(axis=1)]
        for span in spans(len(close), max(1, TILE_VALUES // len(right))):
            tile = bounds(close[span])
            i, j = _positions(~((tile > distances[close[span], None]) | (tile == np.inf)))
            tile.fill(np.inf)
            tile[i, j] = self._direct(rows.values, close[span][i], centers.values, j)
            offer(close[span], tile.argmin(axis=1), tile.min(axis=1))

    def clear_of(self, rows: Points, centers: Points, radii: Array) -> HostArray:
        distances = radii.copy()
        self.nearest(rows, centers, distances)
        return distances >= radii

    def distance_matrix(self, rows: Points, centers: Points, out: Array) -> Array:
        tops = []
        slack = _slack(rows.values)
        left = as_rows(rows).copy()
        left[:, -2] /= 1 - slack
        for first, part in self.center_parts(centers) or centers.parts(TILE_WIDTH, keep=False):
            right = as_centers(part).copy()
            right[:, -1] /= 1 - slack
            for span in spans(len(left), max(256, TILE_VALUES // len(right))):
                tile = out[span, first : first + len(right)]
                np.matmul(left[span], right.T, out=tile)
                # If x and c are close, they are about equally far from the origin.
                floors = np.abs(left[span, -2:-1]) * (2 * TRUSTED_SHARE) + np.finfo(self.real).tiny
                i, j = _positions(~(tile > floors))
                tile[i, j] = self._direct(rows.values[span], i, part.values, j)
                tops.append(tile.max())
        return np.max(tops, keepdims=True)

    def close_pairs(self, rows: Points, others: Points, radii: Array, least: int) -> Pairs:
        slack = _slack(rows.values)
        width = 4 * TILE_WIDTH
        keep = others.values.nbytes <= 4 * self.scratch_bytes

        def pairs_in(job: tuple[slice, int, Points]) -> tuple[HostArray, HostArray, HostArray]:
            span, first, part = job
            left, right = (
                as_rows(rows)[span],
                as_centers(part if keep else Points(part.values, part.anchors)),
            )
            reach = radii[first : first + len(right)]
            found = []
            for band in spans(len(left), max(128, TILE_VALUES // len(right))):
                tile = left[band] @ right.T
                i, j = _positions(~(tile >= reach))
                measured = tile[i, j]
                i += band.start
                norms = left[:, -2][i] + right[:, -1][j]
                measured += norms * (slack / (1 - slack))
                redo = np.flatnonzero(~(measured > np.abs(norms) * TRUSTED_SHARE))
                measured[redo] = self._direct(rows.values[span], i[redo], part.values, j[redo])
                found.append((i, j + first, measured))
            return tuple(np.concatenate(column) for column in zip(*found, strict=True))  # type: ignore[return-value]

        as_rows(rows)
        parts = list(others.parts(width, keep=True))
        most = self.scratch_bytes // 64
        counts, columns, measures = [], [], []
        start, found, height = 0, 0, least
        while start < len(rows) and found < most:
            span = slice(start, min(start + height, len(rows)))
            rows_here = span.stop - start
            halves = (
                2 if len(parts) == 1 and rows_here * others.values.size > self.round_work else 1
            )
            jobs = [
                (slice(start + half.start, start + half.stop), first, part)
                for half in spans(rows_here, -(-rows_here // halves))
                for first, part in parts
            ]
            results = list(self.threads.map(pairs_in, jobs))
            i = np.concatenate(
                [r[0] + (job[0].start - start) for r, job in zip(results, jobs, strict=True)]
            )
            order = np.argsort(i, kind="stable") if len(parts) > 1 else slice(None)
            counts.append(np.bincount(i, minlength=rows_here))
            columns.append(np.concatenate([r[1] for r in results])[order])
            measures.append(np.concatenate([r[2] for r in results])[order])
            start, found = span.stop, found + len(i)
            height = max(least, min(512, (most - found) * start // (found + 1)))
        offsets = np.concatenate([[0], *counts]).cumsum()
        return Pairs(offsets, np.concatenate(columns), np.concatenate(measures))

    def suppress(self, rows: Array, radii: Array) -> HostArray:
        points = Points(rows)
        left, right = as_rows(points), as_centers(points)

        def conflicts(span: slice) -> tuple[HostArray, HostArray]:
            later, earlier = _positions(~(left[span] @ right[: span.stop].T >= radii[span, None]))
            later += span.start
            later, earlier = later[earlier < later], earlier[earlier < later]
            real = self._direct(rows, later, rows, earlier) < radii[later]
            return later[real], earlier[real]

        kept = [True] * len(rows)
        for later, earlier in self.threads.map(conflicts, spans(len(rows), 256)):
            for row, other in zip(later.tolist(), earlier.tolist(), strict=True):
                if kept[other]:
                    kept[row] = False
        return np.array(kept)
