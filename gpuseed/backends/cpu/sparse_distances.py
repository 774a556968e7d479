"""Exact distances from sparse rows to dense centers, in time that follows the stored values.

A distance is ‖x‖² + ‖c‖² − 2·x·c in float64, where that keeps nearly all digits of the compute
dtype. Where it cancels, it is the squared differences in the row's columns plus the center's
squares in all others.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..records import HostArray
from . import heaps, simd
from .compiler import inline, kernel, outlined, summing
from .simd import advanced, lanes, load, multiply_add, pointer

PANEL_WIDTH = 2 * simd.VECTOR_BYTES // 8
MIN_COMPENSATED_SHARE = 1e-15  # Of ‖c‖². Below this, even twice float64's digits are too few.


class Centers(NamedTuple):
    values: HostArray  # (k, d)
    squares: HostArray  # float64 (k,)
    # float64 (k, 3), zero until a distance cancels: ‖c‖² in two parts, and 1 + the values not 0.
    details: HostArray
    trusted_share: float  # Of ‖x‖² + ‖c‖². A distance below this has cancelled.
    normalize: bool
    zero_row_distance: float


@summing
def sum_squares(values: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += np.float64(values[i]) * np.float64(values[i])
    return total


@kernel
def squared_lengths(centers: HostArray, first: int, stop: int, out: HostArray) -> None:
    d = centers.shape[1]
    for j in range(first, stop):
        out[j] = sum_squares(advanced(pointer(centers), j * d), d)


@kernel
def fill_panel(centers: HostArray, first: int, stop: int, panel: HostArray) -> None:
    """Transposes some columns, so that one load has a column's value in several centers."""
    k, d = centers.shape
    for column in range(first, stop):
        line = advanced(pointer(panel), column * PANEL_WIDTH)
        for j in range(k):
            line[j] = pointer(centers)[j * d + column]


@inline
def _add_square(high: float, low: float, value: float) -> tuple[float, float]:
    """Knuth's two-sum: `low` collects what rounding takes from `high`."""
    square = value * value
    total = high + square
    added = total - high
    return total, low + ((high - (total - added)) + (square - added))


@summing
def _squares_outside(center: Any, d: int, columns: Any, count: int) -> float:
    total, start = 0.0, 0
    for i in range(count + 1):
        stop = columns[i] if i < count else d
        total += sum_squares(advanced(center, start), stop - start)
        start = stop + 1
    return total


@outlined
def _by_differences(x: Any, columns: Any, count: int, center: Any, d: int, details: Any) -> float:
    """0 only for a row that equals the center."""
    if not details[2]:
        high, low, filled = 0.0, 0.0, 1
        for column in range(d):
            high, low = _add_square(high, low, np.float64(center[column]))
            filled += center[column] != 0
        details[0], details[1], details[2] = high, low, filled
    inside, high, low, filled, differs = 0.0, 0.0, 0.0, 1, False
    for i in range(count):
        value = np.float64(center[columns[i]])
        inside += (x[i] - value) * (x[i] - value)
        high, low = _add_square(high, low, value)
        filled, differs = filled + (value != 0), differs | (x[i] != value)
    if not inside < math.inf:
        return math.inf
    total = inside
    if filled != details[2]:
        total, differs = inside + ((details[0] - high) + (details[1] - low)), True
        if not total > MIN_COMPENSATED_SHARE * details[0]:
            total = inside + _squares_outside(center, d, columns, count)
    if not total < math.inf:
        return math.inf
    return max(total, np.float64(simd.finfo(x[0]).tiny)) if differs else 0.0


@inline
def row_at(rows: Any, row: int) -> tuple[Any, Any, int]:
    start, stop = pointer(rows[2])[2 * row], pointer(rows[2])[2 * row + 1]
    return advanced(pointer(rows[0]), start), advanced(pointer(rows[1]), start), stop - start


@inline
def _distance(row: Any, squares: float, product: float, centers: Centers, j: int) -> float:
    if centers.normalize and squares == 0:
        return centers.zero_row_distance
    (x, columns, count), lengths = row, squares + pointer(centers.squares)[j]
    distance, d = lengths - 2 * product, centers.values.shape[1]
    if distance > centers.trusted_share * lengths + simd.finfo(x[0]).tiny:
        return distance
    center, details = advanced(pointer(centers.values), j * d), pointer(centers.details)
    return _by_differences(x, columns, count, center, d, advanced(details, 3 * j))


@kernel
def measure_by_panel(
    rows: Any, centers: Centers, panel: HostArray, products: HostArray, out: HostArray
) -> None:
    """Every row against up to PANEL_WIDTH centers."""
    half = lanes(panel)
    for i in range(len(out)):
        row = x, columns, count = row_at(rows, i)
        left = right = simd.splat(0, panel)
        squares = 0.0
        for place in range(count):
            value, line = np.float64(x[place]), np.int64(columns[place]) * PANEL_WIDTH
            left = multiply_add(load(pointer(panel), line), value, left)
            right = multiply_add(load(pointer(panel), line + half), value, right)
            squares = multiply_add(value, value, squares)
        simd.store(pointer(products), 0, left)
        simd.store(pointer(products), half, right)
        for j in range(out.shape[1]):
            distance = _distance(row, squares, pointer(products)[j], centers, j)
            pointer(out)[i * out.shape[1] + j] = distance


@kernel
def measure_listed(rows: Any, centers: Centers, listed: HostArray, out: HostArray) -> None:
    """The same bits without a panel. `listed` has one line of centers, or one for each row."""
    (n, width), d = out.shape, centers.values.shape[1]
    step = width if len(listed) > 1 else 0
    for j in range(width):  # A center stays in the cache while the rows pass.
        for i in range(n):
            row = x, columns, count = row_at(rows, i)
            number = np.int64(pointer(listed)[i * step + j])
            center, product, squares = advanced(pointer(centers.values), number * d), 0.0, 0.0
            for place in range(count):
                value = np.float64(x[place])
                product = multiply_add(np.float64(center[columns[place]]), value, product)
                squares = multiply_add(value, value, squares)
            pointer(out)[i * width + j] = _distance(row, squares, product, centers, number)


@kernel
def keep_nearest(
    tile: HostArray,
    rows: HostArray,
    centers: HostArray,
    seen: int,
    is_last: bool,
    labels: HostArray,
    distances: HostArray,
) -> None:
    """Offers a tile to each row's heap, which has met the centers 0 to `seen` − 1 so far.

    The heaps hold places in the list of centers, until the last tile sorts and renumbers them.
    """
    wanted, width = labels.shape[1], tile.shape[1]
    for i in range(len(rows)):
        places = advanced(pointer(labels), rows[i] * wanted)
        values = advanced(pointer(distances), rows[i] * wanted)
        for j in range(width):
            heaps.offer(values, places, wanted, pointer(tile)[i * width + j], np.int32(seen + j))
        if is_last:
            heaps.sort(values, places, wanted)
            for rank in range(wanted):
                if seen <= places[rank] < seen + width:
                    places[rank] = centers[places[rank] - seen]
