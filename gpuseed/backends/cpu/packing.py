"""Prepares vectors for a tile of products, and bounds what that loses.

A vector x, less a common origin, becomes x̂: itself, or 8-bit integers times a scale. With e the
length of what was lost, ‖x − c‖ ≥ ‖x̂ − ĉ‖ − eₓ − e_c. A tile computes the estimate

    bias(x) + bias(c) − 2·x̂·ĉ, which is at most ‖x̂ − ĉ‖² − eₓ² − e_c²,

because a bias is ‖x̂‖² − e² less all that rounding could add. NaN rules nothing out.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..records import HostArray
from . import simd
from .compiler import inline, kernel
from .reading import BATCH, Source, read_rows
from .registers import BIAS, BYTE_PRODUCTS, BYTE_SUM, ERROR, SCALE, TERMS
from .simd import advanced, cast, lane_sum, lanes, load_first, multiply_add, pointer, where

ORIGIN_TRIPLES = 8


class Packed(NamedTuple):
    mode: int
    origin: HostArray
    values: HostArray  # uint8 (count, bytes): x̂ in the compute dtype, or as 128 + its integers.
    terms: HostArray  # (count, TERMS)


@kernel
def find_origin(centers: HostArray, origin: HostArray) -> None:
    """The mean of some medians of three centers: near their middle, and no outlier moves it."""
    k, d = centers.shape
    third, triples = k // 3, max(1, min(k // 3, ORIGIN_TRIPLES))
    for column in range(d):
        origin[column] = 0
    for triple in range(triples):
        first = triple * third // triples
        for column in range(d):
            a, b = centers[first, column], centers[first + third, column]
            c = centers[first + 2 * third, column]
            origin[column] += max(min(a, b), min(max(a, b), c)) * cast(1 / triples, origin)


@inline
def rounding_share(terms: int, like: Any) -> Any:
    """Bounds the rounding of an estimate whose sums have this many terms, over ‖x̂‖² + ‖ĉ‖²."""
    return cast((terms + 16) * simd.finfo(cast(0, like)).eps, like)


@inline
def bias_of(squares: Any, d: int, like: Any) -> Any:
    """For vectors of squared lengths. NaN where a product could overflow."""
    limits = simd.finfo(cast(0, like))
    bias = squares * (1 - rounding_share(d, like)) - 8 * d * limits.tiny
    return where(squares < limits.max / 8, bias, math.nan)


@inline
def quantize(row: Any, origin: Any, d: int, out: Any, terms: Any) -> None:
    largest = squares = lost = total = simd.splat(0, row)
    for column in range(0, d, lanes(row)):
        values = load_first(row, column, d - column) - load_first(origin, column, d - column)
        largest = where(simd.magnitude(values) > largest, simd.magnitude(values), largest)
    limits = simd.finfo(cast(0, row))
    scale = max(simd.lane_max(largest) * cast(1 / 127, row), math.sqrt(limits.tiny))
    inverse = cast(1, row) / scale
    for column in range(0, d, lanes(row)):
        values = load_first(row, column, d - column) - load_first(origin, column, d - column)
        integers = simd.rounded(values * inverse)
        simd.store(out, column, integers + 128)
        difference = multiply_add(values, inverse, 0 - integers)
        squares = multiply_add(integers, integers, squares)
        lost = multiply_add(difference, difference, lost)
        total = total + integers
    kept = lane_sum(squares)
    # The second part covers the rounding of x − origin, of the scaling, and of `lost` itself.
    error = math.sqrt(lane_sum(lost)) * cast(1 + rounding_share(d, row), row)
    error = (error + cast(4 * 127 * limits.eps * math.sqrt(d), row)) * scale
    terms[SCALE], terms[ERROR], terms[BYTE_SUM] = scale, error, lane_sum(total)
    bias = bias_of(simd.splat(kept * scale * scale, row), d, row)
    terms[BIAS] = simd.first_lane(bias) - error * error


@inline
def _shift(row: Any, origin: Any, d: int, out: Any, terms: Any) -> None:
    squares = simd.splat(0, row)
    for column in range(0, d, lanes(row)):
        values = load_first(row, column, d - column) - load_first(origin, column, d - column)
        simd.store_first(out, column, values, d - column)
        squares = multiply_add(values, values, squares)
    terms[SCALE], terms[ERROR], terms[BYTE_SUM] = 1, 0, 0
    terms[BIAS] = simd.first_lane(bias_of(simd.splat(lane_sum(squares), row), d, row))


@kernel
def pack_rows(
    source: Source, first: int, stop: int, packed: Packed, addresses: HostArray, buffer: HostArray
) -> None:
    origin = pointer(packed.origin)
    for start in range(first, stop, BATCH):
        count = min(BATCH, stop - start)
        for i in range(count):
            addresses[i] = source.address + (start + i) * source.row_stride
        zero_rows = read_rows(source, pointer(addresses), count, pointer(buffer))
        for i in range(count):
            row = simd.pointer_at(addresses[i], origin)
            out = advanced(pointer(packed.values), (start + i) * packed.values.shape[1])
            terms = advanced(pointer(packed.terms), (start + i) * TERMS)
            if packed.mode == BYTE_PRODUCTS:
                quantize(row, origin, source.d, out, terms)
            else:
                _shift(row, origin, source.d, simd.pointer_at(simd.address_of(out), origin), terms)
            if zero_rows >> i & 1:
                terms[SCALE] = 0
