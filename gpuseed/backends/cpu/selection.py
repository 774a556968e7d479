"""The tile's ending that keeps each row's several nearest centers. See endings.py."""

from __future__ import annotations

import math
from typing import Any

from ..records import ZERO_ROW_DISTANCE, HostArray
from . import heaps, simd
from .compiler import inline, kernel
from .packing import rounding_share
from .registers import DIFFERENCES
from .simd import advanced, bits, lanes, load, lowest_bit, pointer, splat, store, where
from .tile import (
    Job,
    Tile,
    compute_tile,
    filter_fails,
    load_tile,
    measure,
    next_tile,
    open_tile,
    reach_of,
    refine_doubtful,
    within_reach,
)

# An estimate above 288·(eₓ² + e_c²) has eₓ + e_c under a twelfth of its root, and so an error under
# a sixth. Rounding is a bias and not noise, so it gets a smaller share.
ERROR_FACTOR, ROUNDING_FACTOR = 288.0, 512.0
BISECTIONS = 14
MAX_RANKED = 512  # Counting ranks is quadratic, but with no branches it beats a heap up to here.


@inline
def _estimate(job: Job, tile: Tile, rows: int, count: int) -> int:
    """Leaves only values that may stand. Returns how many it measured."""
    if job.packed.mode == DIFFERENCES:
        return 0
    length_factor = min(ROUNDING_FACTOR * rounding_share(job.source.d, tile.values), 0.5)
    return refine_doubtful(job, tile, rows, count, ERROR_FACTOR, length_factor)


@inline
def _center_at(job: Job, position: int) -> int:
    return pointer(job.listed)[position] if len(job.listed) else position


@kernel
def nearest_two(
    job: Job, first: int, stop: int, scratch: HostArray, labels: HostArray, distances: HostArray
) -> int:
    """By estimates, and for one or two centers a row, which fit in registers."""
    tile, width, wanted = open_tile(job, scratch), lanes(distances), labels.shape[1]
    task = refined = pairs = 0
    while first < stop and not filter_fails(job, refined, pairs):
        task, rows, offset, listed = next_tile(job, first, stop, task)
        live = load_tile(job, tile, first, rows)
        for lane in range(rows if len(job.rows) else 0):  # The outputs are scattered.
            simd.prefetch(simd.address_of(advanced(pointer(labels), tile.rows[lane] * wanted)))
            simd.prefetch(simd.address_of(advanced(pointer(distances), tile.rows[lane] * wanted)))
        best = second = splat(math.inf, distances)
        best_place, second_place = splat(0, distances), splat(1, distances)
        for done in range(0, listed if live else 0, job.chunk):
            count = min(job.chunk, listed - done)
            compute_tile(job, tile, offset + done, count, first + rows if done == 0 else 1 << 40)
            refined += _estimate(job, tile, rows, count)
            pairs += count * width
            place = splat(done, distances)
            for j in range(count):
                values = load(tile.values, j * width)
                lowest = simd.minimum(values, best)
                wins = lowest < best
                runner_up = simd.minimum(where(wins, best, values), second)
                second_place = where(
                    wins, best_place, where(runner_up < second, place, second_place)
                )
                best, second, best_place = lowest, runner_up, where(wins, place, best_place)
                place = place + 1
        store(tile.spare, 0, best)
        store(tile.spare, width, second)
        store(tile.spare, 2 * width, best_place)
        store(tile.spare, 3 * width, second_place)
        for lane in range(rows):
            is_live, spot = live >> lane & 1, tile.rows[lane] * wanted
            for rank in range(wanted):
                at = int(tile.spare[(2 + rank) * width + lane]) if is_live else rank
                pointer(labels)[spot + rank] = _center_at(job, offset + at)
                pointer(distances)[spot + rank] = tile.spare[rank * width + lane] if is_live else 0
        first += rows
    return first


@inline
def _threshold(tile: Tile, count: int, wanted: int) -> Any:
    """For each lane, a value with little more than `wanted` of the values at or below it."""
    width, low, high = lanes(tile.values), splat(math.inf, tile.values), splat(0, tile.values)
    for start in range(min(wanted, count)):  # Each of these combs has a value up to `high`.
        lowest = splat(math.inf, tile.values)
        for j in range(start, count, wanted):
            values = load(tile.values, j * width)
            lowest = where(values < lowest, values, lowest)
        low, high = where(lowest < low, lowest, low), where(lowest > high, lowest, high)
    for _ in range(BISECTIONS):
        middle, above = (low + high) * 0.5, splat(0, tile.values)
        for j in range(count):
            above = above + where(load(tile.values, j * width) > middle, splat(1, tile.values), 0)
        too_low = above > count - wanted
        low, high = where(too_low, middle, low), where(too_low, high, middle)
    return high


@inline
def _keep_lowest(values: Any, places: Any, size: int, wanted: int, spare: Any, stride: int) -> int:
    """Sorts by value and then by place, and cuts off."""
    if size > MAX_RANKED:
        heaps.keep_lowest(values, places, size, wanted)
        return wanted
    width = lanes(values)
    store(values, size, splat(math.nan, values))
    for start in range(0, size, width):
        mine, my_places, ranks = load(values, start), load(places, start), splat(0, values)
        for i in range(size):
            behind = ~(~(mine > values[i]) & ~(~(mine < values[i]) & (my_places > places[i])))
            ranks = where(behind, ranks + 1, ranks)
        store(spare, 2 * stride + start, ranks)
    for i in range(size):
        rank = int(spare[2 * stride + i])
        spare[rank], spare[stride + rank] = values[i], places[i]
    for i in range(min(size, wanted)):
        values[i], places[i] = spare[i], spare[stride + i]
    return min(size, wanted)


def shortlists_shape(wanted: int) -> tuple[int, int]:
    """Values and places for each lane, and three spare lines."""
    return 2 * 32 + 3, 2 * wanted + 80


@kernel
def nearest_several(
    job: Job,
    first: int,
    stop: int,
    scratch: HostArray,
    shortlists: HostArray,
    exact: bool,
    labels: HostArray,
    distances: HostArray,
) -> int:
    tile, width, wanted = open_tile(job, scratch), lanes(distances), labels.shape[1]
    sizes, worst, stride = tile.spare, advanced(tile.spare, width), shortlists.shape[1]
    lines, measures = pointer(shortlists), exact and job.packed.mode != DIFFERENCES
    spare = advanced(lines, 2 * width * stride)
    task = refined = pairs = 0
    while first < stop and not filter_fails(job, refined, pairs):
        task, rows, offset, listed = next_tile(job, first, stop, task)
        live = load_tile(job, tile, first, rows)
        store(sizes, 0, splat(0, sizes))
        store(worst, 0, splat(math.inf, sizes))
        for done in range(0, listed if live else 0, job.chunk):
            count = min(job.chunk, listed - done)
            compute_tile(job, tile, offset + done, count, first + rows if done == 0 else 1 << 40)
            refined += 0 if exact else _estimate(job, tile, rows, count)
            pairs += count * width
            # The first sweep takes the lowest estimates, and the second all that could beat those.
            threshold = _threshold(tile, count, wanted) if done == 0 else splat(0, sizes)
            for sweep in range(0 if done == 0 else 1, 2):
                farthest = load(worst, 0)
                reach = reach_of(farthest, tile, job.source.d)
                for j in range(count):
                    values = load(tile.values, j * width)
                    pending = bits(~(values > threshold)) if done == 0 else 0
                    if sweep:
                        near = within_reach(job, tile, j, reach) if measures else 0
                        pending = ~pending & (near if measures else bits(~(values > farthest)))
                    pending &= live
                    while pending:
                        lane, pending = lowest_bit(pending), pending & (pending - 1)
                        value = tile.values[j * width + lane]
                        if measures:
                            value = measure(job.centers, tile.addresses[lane], tile.centers[j])
                            refined += sweep
                        value = value if value < math.inf else simd.cast(math.inf, sizes)
                        if value > worst[lane]:
                            continue
                        line, size = advanced(lines, 2 * lane * stride), int(sizes[lane])
                        line[size], line[stride + size], size = value, done + j, size + 1
                        if size == 2 * wanted + 32:
                            places = advanced(line, stride)
                            size = _keep_lowest(line, places, size, wanted, spare, stride)
                            worst[lane] = line[wanted - 1]
                        sizes[lane] = size
                for lane in range(rows):
                    line, size = advanced(lines, 2 * lane * stride), int(sizes[lane])
                    if size > wanted or (size == wanted and worst[lane] == math.inf):
                        places = advanced(line, stride)
                        sizes[lane] = _keep_lowest(line, places, size, wanted, spare, stride)
                        worst[lane] = line[wanted - 1]

        for lane in range(rows):
            line, row, is_live = (
                advanced(lines, 2 * lane * stride),
                tile.rows[lane],
                live >> lane & 1,
            )
            for rank in range(wanted):
                labels[row, rank] = _center_at(
                    job, offset + (int(line[stride + rank]) if is_live else rank)
                )
                distances[row, rank] = line[rank] if is_live else ZERO_ROW_DISTANCE * exact
        first += rows
    return first
