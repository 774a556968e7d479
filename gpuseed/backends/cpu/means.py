"""Cluster sums and means, and the moves and splits of local search, compiled."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..records import MIN_HARTIGAN_SIZE, SPLIT_STEPS, HostArray
from . import simd
from .compiler import inline, kernel, summing
from .reading import BATCH, CACHE_LINE, Source, prefetch_bytes, read_rows
from .simd import advanced, pointer, pointer_at
from .tile import distance

ROWS_AHEAD = 3


@summing
def _add_row(x: Any, reference: Any, d: int, weight: float, line: Any) -> None:
    size = 0.0
    for column in range(d):
        difference = np.float64(x[column]) - reference[column]
        line[column] += weight * difference
        size += abs(difference)
    line[d] += weight
    line[d + 1] += weight * size


@kernel
def add_moves(
    source: Source,
    rows: tuple[int, int],
    clusters: tuple[int, int],
    weights: HostArray,
    previous: HostArray,
    labels: HostArray,
    references: HostArray,
    totals: HostArray,
    movers: HostArray,
    addresses: HostArray,
    buffer: HostArray,
) -> None:
    """For a range of rows and a range of clusters, in row order."""
    (row, stop), (low, high), d = rows, clusters, source.d
    row_bytes = min(d * source.column_stride, 16 * CACHE_LINE) if source.column_stride <= 8 else 0
    row, moved = row - BATCH, 0  # A bit for each row from `row` on that is still to be moved.
    while row < stop:
        count = 0
        while count < BATCH and row < stop:
            if not moved:
                row += BATCH
                moved = (1 << max(0, min(BATCH, stop - row))) - 1
                if len(previous) and len(labels):
                    moved = simd.unequal_bits(pointer(labels), pointer(previous), row, stop - row)
                continue
            mover, moved = row + simd.lowest_bit(moved), moved & (moved - 1)
            new = pointer(labels)[mover] if len(labels) else 0
            old = pointer(previous)[mover] if len(previous) else -1
            pointer(movers)[count] = mover
            count += (new != old) & ((low <= new) & (new < high) | (low <= old) & (old < high))
        for i in range(count):
            addresses[i] = source.address + movers[i] * source.row_stride
            simd.prefetch(addresses[i])
        zero_rows = read_rows(source, pointer(addresses), count, pointer(buffer))
        for i in range(count):
            if i + ROWS_AHEAD < count:
                prefetch_bytes(addresses[i + ROWS_AHEAD], row_bytes)
            weight = weights[movers[i]] if len(weights) else 1.0
            cluster = labels[movers[i]] if len(labels) else 0
            for _ in range(2 if weight > 0 and not zero_rows >> i & 1 else 0):
                if low <= cluster < high:
                    x, line = pointer_at(addresses[i], references), cluster * (d + 2)
                    reference = advanced(pointer(references), cluster * d)
                    _add_row(x, reference, d, weight, advanced(pointer(totals), line))
                cluster, weight = previous[movers[i]] if len(previous) else -1, -weight


@kernel
def update_centers(
    references: HostArray,
    totals: HostArray,
    peaks: HostArray,
    change: HostArray,
    centers: HostArray,
    normalize: bool,
    running: HostArray,
    first: int,
    stop: int,
    moved: HostArray,
    filled: HostArray,
    record: HostArray,
) -> None:
    d, size = centers.shape[1], len(centers) // len(running)
    for j in range(first, stop):
        line, reference = (
            advanced(pointer(totals), j * (d + 2)),
            advanced(pointer(references), j * d),
        )
        old, new = advanced(pointer(centers), j * d), advanced(pointer(moved), j * d)
        for column in range(d + 2 if len(change) else 0):
            line[column] += pointer(change)[j * (d + 2) + column]
        peaks[j, 0], peaks[j, 1] = max(peaks[j, 0], line[d]), max(peaks[j, 1], line[d + 1])
        lost = line[d] < 1e-6 * peaks[j, 0] or line[d + 1] < 1e-6 * peaks[j, 1]
        problem, scale = j // size, 1.0
        is_filled = running[problem] and line[d] > 1e-6 * peaks[j, 0]
        if is_filled and normalize:
            length = math.sqrt(_squared_length(reference, line, d))
            is_filled = length > 1e-6
            scale = 1.0 if abs(length - 1) <= 4 * simd.finfo(old[0]).eps else 1 / length
        weight = line[d]
        for column in range(d):
            mean = (reference[column] + line[column] / weight) * scale
            new[column] = mean if is_filled else old[column]
        if is_filled and not normalize:
            lost |= _largest(reference, d) > 1e4 * _largest(new, d)
        filled[j] = is_filled
        if running[problem]:
            record[0, problem] += _squared_move(old, new, d)
            record[1, problem] += not is_filled
            record[2, problem] += lost


@summing
def _squared_length(reference: Any, line: Any, d: int) -> float:
    total = 0.0
    for column in range(d):
        mean = reference[column] + line[column] / line[d]
        total += mean * mean
    return total


@summing
def _squared_move(old: Any, new: Any, d: int) -> float:
    total = 0.0
    for column in range(d):
        difference = np.float64(new[column]) - old[column]
        total += difference * difference
    return total


@inline
def _largest(values: Any, d: int) -> Any:
    largest = simd.splat(0, values)
    for column in range(0, d, simd.lanes(values)):
        sizes = simd.magnitude(simd.load_first(values, column, d - column))
        largest = simd.where(sizes > largest, sizes, largest)
    return simd.lane_max(largest)


@kernel
def reassign(
    nearest: HostArray,
    distances: HostArray,
    weights: HostArray,
    previous: HostArray,
    cluster_weights: HostArray,
    first: int,
    stop: int,
    labels: HostArray,
    costs: HostArray,
) -> None:
    for row in range(first, stop):
        own, weight = pointer(previous)[row], pointer(weights)[row] if len(weights) else 1.0
        a, b = pointer(nearest)[2 * row], pointer(nearest)[2 * row + 1]
        to_a, to_b = np.float64(pointer(distances)[2 * row]), pointer(distances)[2 * row + 1]
        label = a
        if weight > 0:
            line = advanced(pointer(costs), 4 * own)
            line[0] += weight * to_a
            line[1] += weight * (to_b - to_a if a == own else 0.0)
            line[2] += weight
            line[3] += 1
            if len(cluster_weights):  # No branch on the distances, which would be unpredictable.
                size_a = max(pointer(cluster_weights)[a], MIN_HARTIGAN_SIZE * weight)
                size_b = max(pointer(cluster_weights)[b], MIN_HARTIGAN_SIZE * weight)
                after_a = 1 + (1 - 2 * (a == own)) * weight / size_a
                after_b = 1 + (1 - 2 * (b == own)) * weight / size_b
                label += (b - a) * (to_b * after_a < to_a * after_b)
        pointer(labels)[row] = label


@inline
def _add_scaled(x: Any, origin: Any, d: int, factor: float, total: Any) -> None:
    """total += factor·(x − origin)"""
    for column in range(0, d, simd.lanes(x)):
        left = d - column
        offset = simd.load_first(x, column, left) - simd.load_first(origin, column, left)
        value = simd.multiply_add(offset, factor, simd.load_first(total, column, left))
        simd.store_first(total, column, value, left)


@kernel
def split_clusters(
    rows: HostArray,
    weights: HostArray,
    starts: HostArray,
    uniforms: HostArray,
    first: int,
    stop: int,
    scratch: HostArray,
    halves: HostArray,
    gains: HostArray,
) -> None:
    d, data = rows.shape[1], pointer(rows)
    mean, offset = pointer(scratch), advanced(pointer(scratch), d)
    for run in range(first, stop):
        begin, end = starts[run], starts[run + 1]
        a, b = advanced(pointer(halves), 2 * run * d), advanced(pointer(halves), (2 * run + 1) * d)
        total = spread = saved = 0.0
        for i in range(begin, end):
            total += weights[i]
        gains[run, 0] = gains[run, 1] = 0
        if not total > 0:
            continue
        for column in range(d):
            mean[column] = 0
        for i in range(begin, end):
            _add_scaled(
                advanced(data, i * d), advanced(data, begin * d), d, weights[i] / total, mean
            )
        for column in range(d):
            mean[column] += data[begin * d + column]
        for i in range(begin, end):
            spread += weights[i] * distance(advanced(data, i * d), mean, d)
        left, drawn = uniforms[run] * spread, begin
        while drawn < end - 1:
            left -= weights[drawn] * distance(advanced(data, drawn * d), mean, d)
            if left < 0:
                break
            drawn += 1
        for column in range(d):
            a[column] = mean[column]
            b[column] = mean[column] + (data[drawn * d + column] - mean[column]) / 5

        for _ in range(SPLIT_STEPS):
            for column in range(d):
                offset[column] = 0
            share = 0.0
            for i in range(begin, end):
                x = advanced(data, i * d)
                if weights[i] > 0 and distance(x, b, d) < distance(x, a, d):
                    _add_scaled(x, mean, d, weights[i] / total, offset)
                    share += weights[i] / total
            if not (0 < share < 1 - 1e-9):
                saved = 0.0
                break
            for column in range(d):  # The halves' offsets from the mean cancel.
                a[column] = mean[column] - offset[column] / (1 - share)
                b[column] = mean[column] + offset[column] / share
            before, saved = saved, share * (1 - share) * distance(a, b, d)
            if saved == before:  # No row changed sides.
                break
        gains[run, 0], gains[run, 1] = spread / total, saved
