"""The tile's ending that keeps each row's several nearest centers. See endings.py."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..records import ZERO_ROW_DISTANCE, HostArray
from . import simd
from .compiler import inline, kernel, outlined
from .packing import rounding_share
from .registers import DIFFERENCES, ERROR, TERMS
from .simd import advanced, lanes, load, lowest_bit, pointer, splat, store, where
from .tile import (
    Job,
    Tile,
    compute_tile,
    filter_fails,
    list_hits,
    load_tile,
    measure,
    next_tile,
    open_tile,
    reach_of,
    refine_doubtful,
    upper_bounds,
    within_reach,
)

# An estimate above 288·(eₓ² + e_c²) has eₓ + e_c under a twelfth of its root, and so an error under
# a sixth. Rounding is a bias and not noise, so it gets a smaller share.
ERROR_FACTOR, ROUNDING_FACTOR = 288.0, 512.0
MIN_DOUBTFUL_VALUES = 4096  # In the doubtful rows of a tile, for hiding pairs to pay.
MAX_BISECTIONS = 14
ENTRY_COST = 8  # An entry of a shortlist takes as long as bisecting this many vectors of values.


@inline
def _length_factor(job: Job, tile: Tile) -> float:
    return min(ROUNDING_FACTOR * rounding_share(job.source.d, tile.values), 0.5)


@inline
def _estimate(job: Job, tile: Tile, rows: int, count: int) -> int:
    """Leaves only values that may stand. Returns how many it measured."""
    if job.packed.mode == DIFFERENCES:
        return 0
    return refine_doubtful(job, tile, rows, count, ERROR_FACTOR, _length_factor(job, tile))


@inline
def _center_at(job: Job, position: int) -> int:
    return pointer(job.listed)[position] if len(job.listed) else position


@inline
def _with_entry(two: tuple[Any, ...], values: Any, place: Any) -> tuple[Any, ...]:
    """`two` is each lane's lowest value and its second, and their places."""
    best, second, best_place, second_place = two
    lowest = simd.minimum(values, best)
    wins = lowest < best
    runner_up = simd.minimum(where(wins, best, values), second)
    second_place = where(wins, best_place, where(runner_up < second, place, second_place))
    return lowest, runner_up, where(wins, place, best_place), second_place


@inline
def _two_lowest(tile: Tile, count: int) -> tuple[Any, ...]:
    nothing, place = splat(math.inf, tile.values), splat(0, tile.values)
    two = nothing, nothing, place, splat(min(1, count - 1), tile.values)
    for j in range(count):
        two, place = _with_entry(two, load(tile.values, j * lanes(tile.values)), place), place + 1
    return two


@inline
def _hide_losers(job: Job, tile: Tile, count: int, wanted: int, two: tuple[Any, ...]) -> None:
    """Where many estimates look doubtful, spares measuring those that others surely beat."""
    width, errors, biases = lanes(tile.values), load(tile.errors, 0), load(tile.biases, 0)
    doubts = errors * errors * ERROR_FACTOR + simd.magnitude(biases) * _length_factor(job, tile)
    if simd.count_bits(simd.bits(two[1] < doubts * 2)) * job.source.d < MIN_DOUBTFUL_VALUES:
        return
    scratch = advanced(tile.spare, width)
    store(tile.spare, 0, two[2])
    bounds = upper_bounds(job, tile, two[0], tile.spare, scratch)
    if wanted > 1:
        store(tile.spare, 0, two[3])
        others = upper_bounds(job, tile, two[1], tile.spare, scratch)
        bounds = where(others < bounds, bounds, others)
    a, b = reach_of(bounds, tile, job.source.d)
    for j in range(count):
        error, values = (
            pointer(job.packed.terms)[tile.centers[j] * TERMS + ERROR],
            load(tile.values, j * width),
        )
        store(tile.values, j * width, where(values > a + b * error, math.inf, values))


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
        nothing = splat(math.inf, distances)
        two = nothing, nothing, splat(0, distances), splat(1, distances)
        for done in range(0, listed if live else 0, job.chunk):
            count = min(job.chunk, listed - done)
            compute_tile(job, tile, offset + done, count, first + rows if done == 0 else 1 << 40)
            found = _two_lowest(tile, count)
            if job.packed.mode != DIFFERENCES:
                _hide_losers(job, tile, count, wanted, found)
                measured = _estimate(job, tile, rows, count)
                found = _two_lowest(tile, count) if measured else found
                refined, pairs = refined + measured, pairs + count * width
            two = _with_entry(two, found[0], found[2] + done)
            two = _with_entry(two, found[1], found[3] + done)
        for field in range(len(two)):
            store(tile.spare, field * width, two[field])
        zero_rows = ~live & ((1 << rows) - 1)
        while zero_rows:
            lane, zero_rows = lowest_bit(zero_rows), zero_rows & (zero_rows - 1)
            for rank in range(2):
                tile.spare[rank * width + lane], tile.spare[(2 + rank) * width + lane] = 0, rank
        for rank in range(wanted):
            values, places = (
                advanced(tile.spare, rank * width),
                advanced(tile.spare, (2 + rank) * width),
            )
            for lane in range(rows):
                spot = tile.rows[lane] * wanted + rank
                pointer(labels)[spot] = _center_at(job, offset + np.int32(places[lane]))
                pointer(distances)[spot] = values[lane]
        first += rows
    return first


@inline
def _threshold(tile: Tile, count: int, wanted: int) -> Any:
    """For each lane, a value with little more than `wanted` of the values at or below it."""
    width, low, high = lanes(tile.values), splat(math.inf, tile.values), splat(0, tile.values)
    for start in range(min(wanted, count)):  # Each of these combs has a value up to `high`.
        lowest = splat(math.inf, tile.values)
        for j in range(start, count, wanted):
            lowest = simd.minimum(load(tile.values, j * width), lowest)
        low, high = simd.minimum(lowest, low), where(lowest > high, lowest, high)
    surplus = splat(count - wanted, tile.values)
    for _ in range(MAX_BISECTIONS):
        if simd.lane_sum(surplus) * ENTRY_COST <= count:
            break
        middle, extra = (low + high) * 0.5, splat(count - wanted, tile.values)
        for j in range(count):
            extra = where(load(tile.values, j * width) > middle, extra - 1, extra)
        too_low = extra < 0
        low, high = where(too_low, middle, low), where(too_low, high, middle)
        surplus = where(too_low, surplus, extra)
    return high


@inline
def _order(entries: Any, i: int, j: int) -> None:
    """Puts the lower of two entries at i, in every lane. A tie goes to the lower place."""
    width = lanes(entries)
    low, high = advanced(entries, 2 * i * width), advanced(entries, 2 * j * width)
    a, a_place, b, b_place = load(low, 0), load(low, width), load(high, 0), load(high, width)
    stays = ~(a > b) & ~(~(a < b) & (a_place > b_place))
    store(low, 0, where(stays, a, b))
    store(low, width, where(stays, a_place, b_place))
    store(high, 0, where(stays, b, a))
    store(high, width, where(stays, b_place, a_place))


@outlined
def _sort(entries: Any, size: int) -> None:
    """All lanes at once, by Batcher's merge exchange (Knuth's Algorithm 5.2.2M)."""
    top = 1
    while 2 * top < size:
        top *= 2
    p = top
    while p:
        q, r, gap = top, 0, p
        while gap:
            i = r
            while i + gap < size:  # Over each i with i & p == r.
                _order(entries, i, i + gap)
                i += 1 + (((i + 1) & p) ^ r)
            q, r, gap = q >> 1, p, q - p
        p >>= 1


@inline
def _keep_lowest(entries: Any, sizes: Any, size: int, wanted: int) -> int:
    """Sorts the first `size` entries and empties those past `wanted`. Returns the new size."""
    width, kept = lanes(entries), min(size, wanted)
    _sort(entries, size if wanted else 0)
    for line in range(2 * kept, 2 * size):
        store(entries, line * width, splat(math.inf, entries))
    for lane in range(width):
        sizes[lane] = kept
    return kept


def shortlists_shape(wanted: int) -> tuple[int, int, int]:
    """An entry is a vector of distances, and one of places in the task's list of centers."""
    return 2 * wanted + 32, 2, 32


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
    """Each lane collects its candidates in a shortlist, where an empty entry is infinite."""
    tile, width, wanted = open_tile(job, scratch), lanes(distances), labels.shape[1]
    entries, measures = pointer(shortlists), exact and job.packed.mode != DIFFERENCES
    sizes = simd.pointer_at(simd.address_of(tile.spare), tile.rows)
    size, task, refined, pairs = len(shortlists), 0, 0, 0  # `size` is the largest of `sizes`.
    while first < stop and not filter_fails(job, refined, pairs):
        task, rows, offset, listed = next_tile(job, first, stop, task)
        live = load_tile(job, tile, first, rows)
        size = _keep_lowest(entries, sizes, size, 0)
        for done in range(0, listed if live else 0, job.chunk):
            count = min(job.chunk, listed - done)
            compute_tile(job, tile, offset + done, count, first + rows if done == 0 else 1 << 40)
            refined += 0 if exact else _estimate(job, tile, rows, count)
            pairs += count * width
            if not measures and listed == count <= len(shortlists):  # All of them fit.
                for j in range(count):
                    values = simd.minimum(load(tile.values, j * width), splat(math.inf, entries))
                    store(entries, 2 * j * width, values)
                    store(entries, (2 * j + 1) * width, splat(j, entries))
                size = _keep_lowest(entries, sizes, count, wanted)
                break
            # The first sweep takes the lowest estimates, and the second all that could beat those.
            zero = splat(0, entries)
            lowest = _threshold(tile, count, wanted) if done == 0 else zero, zero
            for sweep in range(0 if done == 0 else 1, 2 if done or measures else 1):
                worst = load(entries, 2 * (wanted - 1) * width)
                reach = reach_of(worst, tile, job.source.d) if measures else (worst, zero)
                reach, has_taken = reach if sweep else lowest, sweep == 1 and done == 0
                for hit in range(list_hits(job, tile, count, reach, live)):
                    j, pending = tile.hits[hit] >> 32, tile.hits[hit] & live
                    pending &= ~within_reach(job, tile, j, lowest) if has_taken else live
                    while pending:
                        lane, pending = lowest_bit(pending), pending & (pending - 1)
                        value = tile.values[j * width + lane]
                        if measures:
                            value = measure(job.centers, tile.addresses[lane], tile.centers[j])
                            refined += sweep
                        entry = advanced(entries, 2 * sizes[lane] * width + lane)
                        entry[0], entry[width] = value if value < math.inf else math.inf, done + j
                        sizes[lane] += 1
                        size = max(size, sizes[lane])
                    if size == len(shortlists):
                        size = _keep_lowest(entries, sizes, size, wanted)
                if size > wanted or not sweep:
                    size = _keep_lowest(entries, sizes, size, wanted)

        for lane in range(rows):
            is_live, spot = live >> lane & 1, tile.rows[lane] * wanted
            for rank in range(wanted):
                entry = advanced(entries, 2 * rank * width + lane)
                place = int(entry[width]) if is_live else rank
                pointer(labels)[spot + rank] = _center_at(job, offset + place)
                pointer(distances)[spot + rank] = entry[0] if is_live else ZERO_ROW_DISTANCE * exact
        first += rows
    return first
