"""`split_clusters` for sparse rows, in time that follows their stored values."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..records import SPLIT_STEPS, HostArray
from .compiler import inline, kernel, summing
from .simd import advanced, pointer
from .sparse_distances import row_at, sum_squares


def new_scratch(rows: int, values: int, d: int) -> tuple[Any, ...]:
    """For runs of up to this many rows and stored values."""
    run = np.empty(values), np.empty(values, np.int32), np.zeros((rows, 2), np.int64)
    return run, np.full(d, -1, np.int32), np.empty(d, np.int32), np.empty((4, min(d, values)))


@inline
def _copy_run(rows: Any, begin: int, n: int, run: Any, numbers: Any, used: Any) -> int:
    """Renumbers the columns that the run uses from 0, and lists them. Returns how many it uses."""
    size = width = 0
    for i in range(n):
        x, columns, count = row_at(rows, begin + i)
        run[2][i, 0], run[2][i, 1] = size, size + count
        for place in range(count):
            if numbers[columns[place]] < 0:
                numbers[columns[place]], used[width], width = width, columns[place], width + 1
            pointer(run[0])[size], pointer(run[1])[size] = x[place], numbers[columns[place]]
            size += 1
    for column in range(width):
        numbers[used[column]] = -1
    return width


@inline
def _shift_run(run: Any, n: int, width: int, origin: Any, counts: Any) -> None:
    """Only a column that every row has can be an offset, which would cancel in the products."""
    values, columns, size = pointer(run[0]), pointer(run[1]), run[2][n - 1, 1]
    for column in range(width):
        origin[column] = counts[column] = 0
    for place in range(size):
        counts[columns[place]] += 1
    for place in range(run[2][0, 1]):
        origin[columns[place]] = values[place] if counts[columns[place]] == n else 0
    for place in range(size):
        values[place] -= origin[columns[place]]


@summing
def _product(row: Any, vector: Any) -> float:
    (x, columns, count), total = row, 0.0
    for place in range(count):
        total += x[place] * vector[columns[place]]
    return total


@inline
def _add(row: Any, factor: float, total: Any) -> None:
    x, columns, count = row
    for place in range(count):
        total[columns[place]] += factor * x[place]


@inline
def _distance(row: Any, center: Any, center_squares: float) -> float:
    return max(sum_squares(row[0], row[2]) + center_squares - 2 * _product(row, center), 0.0)


@summing
def _start_step(a: Any, b: Any, width: int, normal: Any) -> float:
    """A row is nearer to b if its product with `normal` is above the result. Clears a and b."""
    level = 0.0
    for column in range(width):
        normal[column] = b[column] - a[column]
        level += normal[column] * (a[column] + b[column]) / 2
        a[column] = b[column] = 0
    return level


@summing
def _end_step(a: Any, b: Any, width: int, a_share: float, b_share: float) -> float:
    """Turns the sums into means. Returns what the cut saves."""
    gap = 0.0
    for column in range(width):
        a[column], b[column] = a[column] * (1 / a_share), b[column] * (1 / b_share)
        gap += (a[column] - b[column]) * (a[column] - b[column])
    return a_share * b_share * gap


@kernel
def split_clusters(
    rows: Any,
    weights: HostArray,
    starts: HostArray,
    uniforms: HostArray,
    first: int,
    stop: int,
    scratch: Any,
    halves: HostArray,
    gains: HostArray,
) -> None:
    """`halves` and `gains` start as zeros."""
    run, numbers, used, lines = scratch
    origin, a = pointer(lines), advanced(pointer(lines), lines.shape[1])
    b, normal = advanced(a, lines.shape[1]), advanced(a, 2 * lines.shape[1])
    for j in range(first, stop):
        n, own = starts[j + 1] - starts[j], advanced(pointer(weights), starts[j])
        total = spread = saved = 0.0
        for i in range(n):
            total += own[i]
        if not total > 0:
            continue
        width = _copy_run(rows, starts[j], n, run, pointer(numbers), pointer(used))
        _shift_run(run, n, width, origin, a)
        for column in range(width):
            a[column] = 0
        for i in range(n):
            _add(row_at(run, i), own[i] / total, a)
        squares = sum_squares(a, width)
        for i in range(n):
            spread += own[i] * _distance(row_at(run, i), a, squares)
        left, drawn = uniforms[j] * spread, 0
        while drawn < n - 1:
            left -= own[drawn] * _distance(row_at(run, drawn), a, squares)
            if left < 0:
                break
            drawn += 1
        for column in range(width):
            b[column] = a[column] * 4 / 5
        _add(row_at(run, drawn), 1 / 5, b)

        for _ in range(SPLIT_STEPS):
            level, a_share, b_share = _start_step(a, b, width, normal), 0.0, 0.0
            for i in range(n):
                row, share = row_at(run, i), own[i] / total
                is_second = _product(row, normal) > level
                _add(row, share, b if is_second else a)
                a_share, b_share = a_share + share * (not is_second), b_share + share * is_second
            if not (b_share > 0 and a_share > 1e-9):
                saved = 0.0
                break
            before, saved = saved, _end_step(a, b, width, a_share, b_share)
            if saved == before:  # No row changed sides.
                break
        gains[j, 0], gains[j, 1] = spread / total, saved
        for column in range(width):
            halves[2 * j, used[column]] = origin[column] + a[column]
            halves[2 * j + 1, used[column]] = origin[column] + b[column]
