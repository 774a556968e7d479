"""Floors: lower bounds on distances, a tile of them from each BLAS product.

A floor is ‖x‖² − 2x·c + ‖c‖² less all that rounding could add. A NaN floor rules nothing out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ..interface import HostArray, Points, spans
from .memory import FEW_COLUMNS, squared_lengths

TILE_VALUES = 1 << 20
TILE_WIDTH = 1024
BAND_HEIGHT = 256
FEW_CENTERS = 128  # NumPy is slow along rows this short, so these go down the tile.


def slack(values: HostArray) -> float:
    """Bounds every rounding, of the product and of the direct sum, relative to ‖x‖² + ‖c‖²."""
    return (5 * values.shape[1] + 24) * float(np.finfo(values.dtype).eps) / 2


def positions(mask: HostArray) -> tuple[HostArray, HostArray]:
    """np.nonzero, several times faster on a sparse mask."""
    flat = mask.reshape(-1).nonzero()[0]
    rows = flat // mask.shape[1]
    return rows, flat - rows * mask.shape[1]


def _low_norms(values: HostArray) -> HostArray:
    norms, limits = squared_lengths(values), np.finfo(values.dtype)
    norms[norms > limits.max / 8] = np.nan
    norms *= 1 - slack(values)
    norms -= 8 * values.shape[1] * limits.tiny
    return norms


def _extended(points: Points, norm_column: int) -> HostArray:
    """The points less their origin, then two columns: 1, and a squared length rounded down."""
    anchors, (count, d) = points.anchors, points.values.shape
    a, b, c = anchors[0], anchors[len(anchors) // 2], anchors[-1]
    origin = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))  # Their median.
    order: Literal["F", "C"] = "F" if d <= FEW_COLUMNS else "C"
    extended = np.empty((count, d + 2), points.values.dtype, order)
    shifted = np.subtract(points.values, origin, out=extended[:, :d], order=order)
    extended[:, d + norm_column] = _low_norms(shifted)
    extended[:, d + 1 - norm_column] = 1
    return extended


def as_rows(points: Points) -> HostArray:
    """as_rows(x) @ as_centers(c).T holds the floors."""
    if "rows" not in points.derived:
        points.derived["rows"] = _extended(points, 0)
    return points.derived["rows"]


def as_centers(points: Points) -> HostArray:
    if "centers" not in points.derived:
        extended = _extended(points, 1)
        extended[:, :-2] *= -2
        points.derived["centers"] = extended
    return points.derived["centers"]


def _unshifted(centers: Points) -> tuple[HostArray, HostArray] | None:
    """−2c and ‖c‖², if the centers are near enough to 0 for rows to be multiplied as they are."""
    if "unshifted" not in centers.derived:
        norms = _low_norms(centers.values)
        sizes = np.sort([norms, as_centers(centers)[:, -1]])[:, len(norms) // 2]
        near = 512 * slack(centers.values) * sizes[0] < sizes[1]
        centers.derived["unshifted"] = (-2 * centers.values, norms[:, None]) if near else None
    return centers.derived["unshifted"]


class WideTile:
    """The floors of some rows, with the centers across."""

    def __init__(self, floors: HostArray) -> None:
        self._floors, self._flat = floors, floors.reshape(-1)
        self._starts = np.arange(0, floors.size, floors.shape[1])
        self.favourites: HostArray = floors.argmin(axis=1)
        places = self.favourites + self._starts
        self.lowest: HostArray = self._flat[places]
        self._flat[places] = np.inf

    def rivals(self, hopeful: HostArray, distances: HostArray) -> tuple[HostArray, HostArray]:
        """Pairs of a hopeful row and a center, beside its favourite, that may be within reach."""
        floors = self._floors
        # argmin is faster than min on short rows.
        if 4 * len(hopeful) > len(floors):
            runners_up = floors.argmin(axis=1)[hopeful]
        else:
            runners_up = floors[hopeful].argmin(axis=1)
        reach = np.minimum(distances, np.finfo(floors.dtype).max)  # Infinity marks unseen centers.
        close = hopeful[~(self._flat[runners_up + self._starts[hopeful]] > reach[hopeful])]
        i, j = positions(~(floors[close] > reach[close, None]))
        return close[i], j


class TallTile:
    """The same with the centers down, and less each row's `norms`."""

    def __init__(self, floors: HostArray, norms: HostArray | float) -> None:
        self._floors, self._norms = floors, norms
        lowest = floors.min(axis=0)
        marks = (floors == lowest).view(np.uint8)
        marks *= np.arange(len(floors), dtype=np.uint8)[:, None]
        self.favourites: HostArray = marks.max(axis=0).astype(np.int64)
        self.lowest: HostArray = lowest + norms

    def rivals(self, hopeful: HostArray, distances: HostArray) -> tuple[HostArray, HostArray]:
        far = self._floors > distances - self._norms
        ruled_out = far.view(np.uint8).sum(axis=0, dtype=np.uint8)
        close = (ruled_out < len(far) - 1).nonzero()[0]
        j, i = positions(~far.take(close, axis=1))
        return close[i], j


Tile = WideTile | TallTile


def tiles(rows: Points, centers: Points, limits: HostArray | None) -> Iterator[tuple[slice, Tile]]:
    """Covers the rows with tiles. With `limits`, row i sees only centers[:limits[i]]."""
    (count, d), right = rows.values.shape, as_centers(centers)
    tall = limits is None and len(right) <= FEW_CENTERS and count >= 4 * len(right)
    unshifted = _unshifted(centers) if tall and d > FEW_COLUMNS and count > 512 else None
    for span in spans(count, TILE_VALUES // len(right)):
        if unshifted:
            norms = _low_norms(rows.values[span])
            floors = unshifted[0] @ rows.values[span].T
            floors += unshifted[1]
            yield span, TallTile(floors, norms)
        elif tall:
            yield span, TallTile(right @ as_rows(rows)[span].T, 0)
        elif limits is None:
            yield span, WideTile(as_rows(rows)[span] @ right.T)
        else:
            yield span, WideTile(_limited(as_rows(rows)[span], right, limits[span]))


def _limited(left: HostArray, right: HostArray, limits: HostArray) -> HostArray:
    """Limits come in rising runs, so narrow bands of rows skip about half of the products."""
    limits = limits.clip(0, len(right))
    floors = np.empty((len(left), max(1, limits.max())), left.dtype)
    for band in spans(len(left), BAND_HEIGHT):
        least, most = limits[band].min(), limits[band].max()
        np.matmul(left[band], right[:most].T, out=floors[band, :most])
        floors[band, most:] = np.inf
        unseen = np.arange(least, most, dtype=np.int32) >= limits[band, None]
        np.copyto(floors[band, least:most], np.inf, where=unseen)
    return floors
