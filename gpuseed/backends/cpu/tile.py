"""The tile that all distances share: one vector of a task's rows, against a run of its centers.

Each row has a lane, so endings compare whole vectors and centers need no gathering. With few
columns the tile holds exact distances. Otherwise it holds the estimates of packing.py, and the
endings measure directly each pair that those cannot rule out.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..records import HostArray
from . import registers, simd
from .compiler import inline
from .packing import Packed, bias_of, quantize, rounding_share
from .reading import CACHE_LINE, Source, prefetch_bytes, read_rows
from .registers import (
    BIAS,
    BYTE_PRODUCTS,
    BYTE_SUM,
    ERROR,
    GROUP,
    PRODUCTS,
    SCALE,
    TERMS,
)
from .simd import (
    address_of,
    advanced,
    lanes,
    load,
    load_first,
    multiply_add,
    pointer,
    pointer_at,
    store,
)

MAX_DIRECT_COLUMNS = 16  # Up to here, products would save less than refining them costs.
MAX_COPIED_COLUMNS = 4  # So few go into a panel faster one by one than as a transposed block.
MAX_PREFETCHED_BYTES = 4096
# Measuring a pair costs about eight times what 8-bit products save on one.
MAX_REFINED_SHARE = 1 / 8


class Job(NamedTuple):
    """The operands of one call. An empty array stands for None."""

    source: Source
    kept: Packed  # The rows' compact copy.
    rows: HostArray
    row_starts: HostArray
    centers: HostArray
    packed: Packed  # The centers. Its mode is the tile's.
    listed: HostArray
    center_starts: HostArray
    chunk: int  # The centers in a run.


class Tile(NamedTuple):
    """Pointers into one thread's scratch memory."""

    values: Any  # (chunk, lanes)
    scales: Any  # This and the next two hold the rows' terms, one vector each.
    biases: Any
    errors: Any
    spare: Any  # Eight vectors for the ending.
    panel: Any
    buffer: Any  # The rows, if they had to be converted.
    quantized: Any
    terms: Any
    rows: Any  # int64, like all below: each lane's row number.
    addresses: Any  # Of each lane's dense row.
    packed_addresses: Any
    centers: Any  # The run's center numbers.
    hits: Any  # One for each of those, for the ending.


def scratch_bytes(d: int, chunk: int) -> int:
    vectors = chunk + GROUP + 12 + (d + 32) + d + (d // 4 + 16) + TERMS
    return (vectors + 1) * simd.VECTOR_BYTES + 8 * (3 * 32 + GROUP + 2 * chunk + 16)


@inline
def open_tile(job: Job, scratch: HostArray) -> Tile:
    width, d = lanes(job.centers), job.source.d
    values = pointer_at((address_of(pointer(scratch)) + 63) & -64, job.centers)
    scales = advanced(values, (job.chunk + GROUP) * width)
    panel = advanced(scales, 12 * width)  # After one column for the sums' start.
    buffer = advanced(panel, (d + 32) * width)
    quantized = advanced(buffer, d * width)
    terms = advanced(quantized, (d // 4 + 16) * width)
    rows = pointer_at(address_of(advanced(terms, TERMS * width)), job.center_starts)
    return Tile(
        *(values, scales, advanced(scales, width), advanced(scales, 2 * width)),
        *(advanced(scales, 3 * width), panel, buffer, pointer_at(address_of(quantized), scratch)),
        *(terms, rows, advanced(rows, 32), advanced(rows, 64), advanced(rows, 96)),
        advanced(rows, 96 + job.chunk + GROUP),
    )


@inline
def distance(x: Any, center: Any, d: int) -> Any:
    """The exact distance. With few columns it has the bits of a tile's."""
    if d <= MAX_DIRECT_COLUMNS:
        total = simd.cast(0, x)
        for column in range(d):
            difference = x[column] - center[column]
            total = multiply_add(difference, difference, total)
        return total
    sums = simd.splat(0, x)
    for column in range(0, d, lanes(x)):
        differences = load_first(x, column, d - column) - load_first(center, column, d - column)
        sums = multiply_add(differences, differences, sums)
    return simd.lane_sum(sums)


@inline
def measure(centers: HostArray, address: int, center: int) -> Any:
    """The exact distance from the dense row at `address`."""
    d = centers.shape[1]
    return distance(pointer_at(address, centers), advanced(pointer(centers), center * d), d)


@inline
def find_task(row_starts: HostArray, position: int, task: int) -> int:
    """The task that holds a position. It is `task` or a later one."""
    high = len(row_starts) - 1 if row_starts[task + 1] <= position else task + 1
    while high - task > 1:
        middle = (task + high) >> 1
        if row_starts[middle] <= position:
            task = middle
        else:
            high = middle
    return task


@inline
def next_tile(job: Job, first: int, stop: int, task: int) -> tuple[int, int, int, int]:
    """For the tile at the position `first`: its task, its number of rows, and the start and the
    length of the task's list of centers."""
    task = find_task(job.row_starts, first, task)
    rows = min(lanes(job.centers), min(stop, job.row_starts[task + 1]) - first)
    offset = job.center_starts[task]
    return task, rows, offset, job.center_starts[task + 1] - offset


@inline
def read_lanes(source: Source, tile: Tile, count: int) -> int:
    """Makes the rows dense. Returns a bit for each zero row. Spare lanes repeat the first."""
    for lane in range(lanes(tile.values)):
        tile.addresses[lane] = source.address + tile.rows[lane] * source.row_stride
    zero_rows = read_rows(source, tile.addresses, count, tile.buffer)
    for lane in range(count, lanes(tile.values)):
        tile.addresses[lane] = tile.addresses[0]
    return zero_rows


@inline
def read_some_lanes(job: Job, tile: Tile, wanted: int) -> None:
    """Makes the rows dense that have a bit in `wanted`, where the tile came from a compact copy."""
    source = job.source
    size = min(source.d * source.column_stride, MAX_PREFETCHED_BYTES) * (source.column_stride <= 8)
    while wanted:
        lane, wanted = simd.lowest_bit(wanted), wanted & (wanted - 1)
        tile.addresses[lane] = source.address + tile.rows[lane] * source.row_stride
        prefetch_bytes(tile.addresses[lane], size)
        read_rows(source, advanced(tile.addresses, lane), 1, advanced(tile.buffer, lane * source.d))


@inline
def load_tile(job: Job, tile: Tile, position: int, count: int) -> int:
    """Takes the `count` rows from a position on. Returns a bit for each that is not a zero row.

    With a compact copy, the rows themselves are not read.
    """
    width, d, origin = lanes(tile.values), job.source.d, pointer(job.packed.origin)
    for lane in range(width):
        tile.rows[lane] = position + lane * (lane < count)
    if len(job.rows):
        for lane in range(width):
            tile.rows[lane] = pointer(job.rows)[tile.rows[lane]]
    is_kept = len(job.kept.terms) > 0
    zero_rows = 0 if is_kept else read_lanes(job.source, tile, count)

    if job.packed.mode == BYTE_PRODUCTS:
        words, size = pointer_at(address_of(tile.panel), job.rows), job.packed.values.shape[1]
        for lane in range(width):
            if is_kept:
                values = advanced(pointer(job.kept.values), tile.rows[lane] * size)
                terms = advanced(pointer(job.kept.terms), tile.rows[lane] * TERMS)
                zero_rows |= (terms[SCALE] == 0) << lane
            else:
                values, terms = advanced(tile.quantized, lane * (lane < count) * size), tile.terms
                if lane < count:
                    quantize(pointer_at(tile.addresses[lane], origin), origin, d, values, terms)
            tile.packed_addresses[lane] = address_of(values)
            tile.scales[lane], tile.biases[lane] = terms[SCALE], terms[BIAS]
            tile.errors[lane] = terms[ERROR]
            words[lane - width] = -128 * int(terms[BYTE_SUM])  # Undoes the centers' 128.
        registers.fill_panel(words, width, width, tile.packed_addresses, (d + 3) >> 2)
    elif d <= MAX_COPIED_COLUMNS:
        for column in range(d):
            for lane in range(width):
                tile.panel[column * width + lane] = pointer_at(tile.addresses[lane], origin)[column]
    else:
        registers.fill_panel(tile.panel, width, width, tile.addresses, d)
    if job.packed.mode != BYTE_PRODUCTS:
        store(tile.errors, 0, simd.splat(0, origin))
    if job.packed.mode == PRODUCTS:
        squares = others = simd.splat(0, origin)  # They take turns, so that neither waits.
        for column in range(d):
            shifted = load(tile.panel, column * width) - origin[column]
            store(tile.panel, column * width, shifted)
            squares, others = others, multiply_add(shifted, shifted, squares)
        squares = squares + others
        store(tile.scales, 0, simd.splat(1, origin))
        store(tile.biases, 0, bias_of(squares, d, origin))
    return ((1 << count) - 1) & ~zero_rows


@inline
def compute_tile(job: Job, tile: Tile, first: int, count: int, upcoming: int) -> None:
    """Fills the values for `count` centers, from a position in the list of centers on.

    Meanwhile it prefetches the rows from the position `upcoming` on.
    """
    width, d, packed, source = lanes(tile.values), job.source.d, job.packed, job.source
    for j in range(count):
        tile.centers[j] = pointer(job.listed)[first + j] if len(job.listed) else first + j
    for j in range(count, count + GROUP):
        tile.centers[j] = tile.centers[0]
    last = min(upcoming + width, job.row_starts[len(job.row_starts) - 1])
    per_group = -(-width * GROUP // count)
    depth = (d + 3) >> 2 if packed.mode == BYTE_PRODUCTS else d
    ahead, step = address_of(tile.panel), 0
    if not (len(job.rows) or len(job.kept.terms)) and source.row_stride == d * source.column_stride:
        # Rows in one block are fetched between the multiplications. In bursts they would stall.
        if upcoming < last:
            ahead = source.address + upcoming * source.row_stride
            prefetches = 2 * depth * -(-count // GROUP)
            step = min(-(-width * source.row_stride // prefetches), CACHE_LINE)
        last = 0
    elif d <= MAX_DIRECT_COLUMNS and not len(job.rows):
        last = 0  # The CPU's own prefetching keeps up.
    words = pointer_at(address_of(tile.panel), job.rows)
    rows = load(tile.scales, 0) * -2, load(tile.biases, 0)
    centers = pointer(packed.values), packed.values.shape[1], pointer(packed.terms)
    for start in range(0, count, GROUP):
        for position in range(upcoming, min(upcoming + per_group, last)):
            row = pointer(job.rows)[position] if len(job.rows) else position
            if len(job.kept.terms):
                size = job.kept.values.shape[1]
                address = address_of(pointer(job.kept.values)) + row * size
                simd.prefetch(address_of(advanced(pointer(job.kept.terms), row * TERMS)))
            else:
                size = d * source.column_stride if source.column_stride <= 8 else 0
                address = source.address + row * source.row_stride
            prefetch_bytes(address, min(size, MAX_PREFETCHED_BYTES))
        upcoming += per_group

        group, out = advanced(tile.centers, start), advanced(tile.values, start * width)
        if packed.mode == BYTE_PRODUCTS:
            registers.sum_byte_products(words, depth, group, centers, rows, (ahead, step), out)
        elif packed.mode == PRODUCTS:
            registers.sum_products(tile.panel, d, group, centers, rows, (ahead, step), out)
        else:
            registers.sum_differences(tile.panel, d, group, centers, rows, (ahead, step), out)
        ahead += 2 * depth * step


@inline
def reach_of(distances: Any, tile: Tile, d: int) -> tuple[Any, Any]:
    """(a, b) such that a center with an estimate above a + b·e_c is farther than `distances`."""
    errors, margin = load(tile.errors, 0), 1 + rounding_share(d, tile.values)
    lengths = simd.square_root(distances) * margin
    # An infinite b times an error of 0 is NaN, which rules nothing out either.
    return lengths * (lengths + errors * 2), (lengths + errors) * 2


@inline
def upper_bounds(job: Job, tile: Tile, estimates: Any, places: Any, out: Any) -> Any:
    """Of each lane's distance to the run's center at its place. `out` has room for two vectors."""
    width, d = lanes(out), job.source.d
    for lane in range(width):
        terms = advanced(pointer(job.packed.terms), tile.centers[int(places[lane])] * TERMS)
        out[lane], out[width + lane] = terms[ERROR], terms[BIAS]
    own, theirs, share = load(tile.errors, 0), load(out, 0), rounding_share(d, out)
    lost = own * own + theirs * theirs
    sizes = simd.magnitude(load(tile.biases, 0)) + simd.magnitude(load(out, width)) + lost
    # The biases took off `lost` and one allowance for rounding, and rounding may take another.
    rounded = (
        simd.magnitude(estimates) + lost + sizes * (4 * share) + 32 * d * simd.finfo(share).tiny
    )
    lengths = (simd.square_root(rounded) + own + theirs) * (1 + share)
    return lengths * lengths


@inline
def within_reach(job: Job, tile: Tile, j: int, reach: tuple[Any, Any]) -> int:
    """A bit for each lane in which the run's center j is not ruled out."""
    limit = reach[0]
    if job.packed.mode == BYTE_PRODUCTS:
        error = pointer(job.packed.terms)[tile.centers[j] * TERMS + ERROR]
        limit = multiply_add(reach[1], error, limit)
    return simd.bits(~(load(tile.values, j * lanes(tile.values)) > limit))


@inline
def list_hits(job: Job, tile: Tile, count: int, reach: tuple[Any, Any], live: int) -> int:
    """Lists j·2³² + the lanes `within_reach`, where there are any, with no branch to mispredict."""
    size = 0
    for j in range(count):
        found = within_reach(job, tile, j, reach) & live
        tile.hits[size] = j << 32 | found
        size += found != 0
    return size


@inline
def refine_doubtful(
    job: Job, tile: Tile, rows: int, count: int, error_factor: float, length_factor: float
) -> int:
    """Measures the pairs whose estimate is below error_factor·e² + length_factor·‖x̂‖², summed over
    both vectors. NaN becomes infinity. Returns how many there were."""
    width, refined, is_read = lanes(tile.values), 0, len(job.kept.terms) == 0
    per_error, per_length = (
        simd.cast(error_factor, tile.values),
        simd.cast(length_factor, tile.values),
    )
    errors = load(tile.errors, 0)
    doubts = errors * errors * per_error + simd.magnitude(load(tile.biases, 0)) * per_length
    for j in range(count):
        terms = advanced(pointer(job.packed.terms), tile.centers[j] * TERMS)
        doubt = terms[ERROR] * terms[ERROR] * per_error + abs(terms[BIAS]) * per_length
        doubtful = simd.bits(~(load(tile.values, j * width) > doubts + doubt)) & ((1 << rows) - 1)
        if doubtful and not is_read:
            read_lanes(job.source, tile, rows)
            is_read = True
        while doubtful:
            lane, doubtful = simd.lowest_bit(doubtful), doubtful & (doubtful - 1)
            measured = measure(job.centers, tile.addresses[lane], tile.centers[j])
            tile.values[j * width + lane] = measured if measured < math.inf else math.inf
            refined += 1
    return refined


@inline
def filter_fails(job: Job, refined: int, pairs: int) -> bool:
    """Whether so much has been refined that products in the compute dtype would be faster."""
    return job.packed.mode == BYTE_PRODUCTS and refined > MAX_REFINED_SHARE * pairs + 256


def new_scratch(job: Job) -> HostArray:
    return np.empty(scratch_bytes(job.source.d, job.chunk), np.uint8)
