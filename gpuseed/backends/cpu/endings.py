"""What is kept of a tile: each row's nearest center, or the pairs within a radius.

A kernel works through the positions `first` to `stop` of the tasks' rows, and returns the position
that it reached. It stops early when the 8-bit filter fails to pay, or when its output is full.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..records import ZERO_ROW_DISTANCE, HostArray
from . import simd
from .compiler import inline, kernel
from .registers import DIFFERENCES
from .simd import advanced, bits, lanes, load, lowest_bit, pointer, splat, store, where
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
    read_some_lanes,
    upper_bounds,
    within_reach,
)

CONTESTED_COST = 2  # Reading a row from X costs about as much as measuring this many pairs.


@inline
def _load_limits(tile: Tile, limits: HostArray, listed: int, out: Any) -> int:
    """How many centers each lane sees. Returns the most."""
    if not len(limits):
        store(out, 0, splat(listed, out))
        return listed
    most = 0
    for lane in range(lanes(out)):
        out[lane] = limits[tile.rows[lane]]
        most = max(most, limits[tile.rows[lane]])
    return min(most, listed)


@inline
def _label_uncontested(job: Job, tile: Tile, count: int, lowest: Any, live: int) -> tuple[int, int]:
    """Gives a row its favourite if the bounds rule out every other center, and reads the others.

    The spare vectors are those of `nearest`. Returns the hits, and a bit for each row left.
    """
    width, best = lanes(tile.spare), tile.spare
    winners, favourites = advanced(best, 2 * width), advanced(best, 3 * width)
    store(best, 0, upper_bounds(job, tile, lowest, favourites, advanced(best, 4 * width)))
    store(winners, 0, load(favourites, 0))
    for lane in range(width):
        tile.values[int(favourites[lane]) * width + lane] = math.inf
    hits, contested = (
        list_hits(job, tile, count, reach_of(load(best, 0), tile, job.source.d), live),
        0,
    )
    for hit in range(hits):
        contested |= tile.hits[hit] & 0xFFFFFFFF
    for lane in range(width):
        if contested >> lane & 1:
            best[lane], winners[lane] = math.inf, 0
    if len(job.kept.terms):
        read_some_lanes(job, tile, contested)
    return hits, contested


@kernel
def nearest(
    job: Job,
    first: int,
    stop: int,
    scratch: HostArray,
    start: HostArray,
    limits: HostArray,
    only_labels: bool,
    distances: HostArray,
    labels: HostArray,
) -> int:
    """With `only_labels`, a task's centers must fit one run."""
    tile, width, d = open_tile(job, scratch), lanes(distances), job.source.d
    best, seen = tile.spare, advanced(tile.spare, width)
    winners, favourites = advanced(tile.spare, 2 * width), advanced(tile.spare, 3 * width)
    task = refined = pairs = 0
    while first < stop and not filter_fails(job, refined, pairs):
        task, rows, offset, listed = next_tile(job, first, stop, task)
        live = load_tile(job, tile, first, rows)
        listed = _load_limits(tile, limits, listed, seen)
        store(best, 0, splat(math.inf, best))
        store(winners, 0, splat(-1 if len(start) else 0, best))  # Places in the task's list.
        if len(start):
            for lane in range(rows):
                best[lane] = pointer(start)[tile.rows[lane]]

        for done in range(0, listed if live else 0, job.chunk):
            count = min(job.chunk, listed - done)
            compute_tile(job, tile, offset + done, count, first + rows if done == 0 else 1 << 40)
            visible = load(seen, 0) - done
            for j in range(max(0, int(-simd.lane_max(0 - visible))), count):
                store(
                    tile.values,
                    j * width,
                    where(visible > j, load(tile.values, j * width), math.inf),
                )
            lowest, place, here = splat(math.inf, best), splat(0, best), splat(0, best)
            for j in range(count):
                before, lowest = lowest, simd.minimum(load(tile.values, j * width), lowest)
                place, here = where(lowest < before, here, place), here + 1
            if job.packed.mode == DIFFERENCES:
                lower = lowest < load(best, 0)
                store(best, 0, where(lower, lowest, load(best, 0)))
                store(winners, 0, where(lower, place + done, load(winners, 0)))
                continue

            # Each row's lowest estimate is measured first, since it rules out most of the others.
            store(favourites, 0, place)
            pending, hits = live & bits(lowest < load(best, 0)), 0
            if only_labels:
                hits, pending = _label_uncontested(job, tile, count, lowest, live)
                refined += CONTESTED_COST * simd.count_bits(pending)
            while pending:
                lane, pending = lowest_bit(pending), pending & (pending - 1)
                j = int(favourites[lane])
                measured = measure(job.centers, tile.addresses[lane], tile.centers[j])
                tile.values[j * width + lane] = math.inf
                if measured < best[lane]:
                    best[lane], winners[lane] = measured, done + j
            reach = reach_of(load(best, 0), tile, d)
            for hit in range(hits if only_labels else list_hits(job, tile, count, reach, live)):
                j = tile.hits[hit] >> 32
                pending = tile.hits[hit] & bits(visible > j) & within_reach(job, tile, j, reach)
                while pending:
                    lane, pending = lowest_bit(pending), pending & (pending - 1)
                    measured = measure(job.centers, tile.addresses[lane], tile.centers[j])
                    wins_tie = (measured == best[lane]) & (done + j < winners[lane])
                    if (measured < best[lane]) | wins_tie:
                        best[lane], winners[lane] = measured, done + j
                    refined += 1
            pairs += count * width

        zero_rows = ~live & ((1 << rows) - 1)
        while zero_rows:
            lane, zero_rows = lowest_bit(zero_rows), zero_rows & (zero_rows - 1)
            best[lane], winners[lane] = ZERO_ROW_DISTANCE, 0
            if len(start) and not start[tile.rows[lane]] > ZERO_ROW_DISTANCE:
                best[lane], winners[lane] = start[tile.rows[lane]], -1
        if not len(job.rows) and not len(job.listed) and not (offset and len(start)):
            simd.store_first(pointer(distances), first, load(best, 0), rows)
            for lane in range(rows if len(labels) else 0):
                pointer(labels)[first + lane] = offset + np.int32(winners[lane])
        else:
            for lane in range(rows):
                distances[tile.rows[lane]], label = best[lane], offset + int(winners[lane])
                if len(labels):
                    label = job.listed[label] if len(job.listed) else label
                    labels[tile.rows[lane]] = label if winners[lane] >= 0 else -1
        first += rows
    return first


@kernel
def pairs_within(
    job: Job,
    first: int,
    stop: int,
    scratch: HostArray,
    radii: HostArray,
    limits: HostArray,
    found: tuple[HostArray, HostArray, HostArray],
) -> tuple[int, int, bool]:
    """`found` gets centers, rows and distances. Also returns their count, and if it is full."""
    tile, width = open_tile(job, scratch), lanes(radii)
    radius, seen = tile.spare, advanced(tile.spare, width)
    task = refined = pairs = size = 0
    while first < stop and not filter_fails(job, refined - size, pairs):
        task, rows, offset, listed = next_tile(job, first, stop, task)
        if size + width * listed > len(found[0]):
            return first, size, True
        live = load_tile(job, tile, first, rows) if listed else 0
        listed = _load_limits(tile, limits, listed, seen) if live else 0
        for lane in range(rows if live else 0):
            radius[lane] = radii[tile.rows[lane]]
        reach = reach_of(load(radius, 0), tile, job.source.d)
        live &= bits(load(radius, 0) > 0)
        for done in range(0, listed, job.chunk):
            count = min(job.chunk, listed - done)
            compute_tile(job, tile, offset + done, count, first + rows if done == 0 else 1 << 40)
            for hit in range(list_hits(job, tile, count, reach, live)):
                j = tile.hits[hit] >> 32
                pending = tile.hits[hit] & bits(load(seen, 0) > done + j)
                while pending:
                    lane, pending = lowest_bit(pending), pending & (pending - 1)
                    measured = measure(job.centers, tile.addresses[lane], tile.centers[j])
                    pointer(found[0])[size], pointer(found[1])[size] = (
                        tile.centers[j],
                        tile.rows[lane],
                    )
                    pointer(found[2])[size] = measured
                    size += measured < radius[lane]
                    refined += 1
            pairs += count * width
        first += rows
    return first, size, False
