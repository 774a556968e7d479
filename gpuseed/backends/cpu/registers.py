"""The two loops that must be unrolled to the CPU's registers, written in LLVM's IR.

A panel holds one vector of rows column by column, so that each row has a lane. A column is one
value, or a 32-bit word of four 8-bit values.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from . import simd
from .simd import I32, I64

GROUP = 8 if simd.REGISTERS == 32 else 6  # Centers at a time, with two registers of sums each.
HAS_BYTE_PRODUCTS = ("avx512vnni" if simd.REGISTER_BYTES == 64 else "avxvnni") in simd.FEATURES
# AMD's cores, which alone have SSE4a, subtract in pipes of their own beside those that multiply.
HAS_FREE_DIFFERENCES = "sse4a" in simd.FEATURES

# What a tile adds up.
DIFFERENCES, PRODUCTS, BYTE_PRODUCTS = range(3)
# What packing.py notes of each vector. A zero row that is read at length 1 has the scale 0.
SCALE, BIAS, ERROR, BYTE_SUM = range(4)
TERMS = 4


def _row(builder: Any, addresses: Any, number: Any, element: Any) -> Any:
    address = builder.load(builder.gep(addresses, [number]), typ=I64)
    return builder.inttoptr(address, element.as_pointer())


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    """Each round interleaves the first half of the lines with the second."""
    size = len(lines)
    picks = [i // 2 + i % 2 * size for i in range(2 * size)]
    for _ in range(size.bit_length() - 1):
        lines = [
            simd.shuffle(builder, lines[i], lines[i + size // 2], half)
            for i in range(size // 2)
            for half in (picks[:size], picks[size:])
        ]
    return lines


@intrinsic
def fill_panel(_: Any, panel: Any, stride: Any, width: Any, addresses: Any, depth: Any) -> Any:
    """From the `width` rows at `addresses`, with columns `stride` apart and padded to a register.

    Words hold bytes from 1 to 255, which become signed.
    """

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        out, stride, width, addresses, depth = values
        element, size = context.get_value_type(panel.dtype), simd.Vector(panel.dtype).count // 2
        kind = ir.VectorType(element, size)

        def move_block(first_row: Any, column: Any, read: Any) -> None:
            rows = [builder.add(first_row, I64(i)) for i in range(size)]
            starts = [_row(builder, addresses, row, element) for row in rows]
            lines = [read(simd.vector_at(builder, start, column, kind)) for start in starts]
            for i, line in enumerate(_transposed(builder, lines)):
                if panel.dtype == types.int32:
                    line = builder.xor(line, ir.Constant(kind, [-0x7F7F7F80] * size))
                offset = builder.add(builder.mul(builder.add(column, I64(i)), stride), first_row)
                builder.store(line, simd.vector_at(builder, out, offset, kind), align=1)

        left = builder.and_(depth, I64(size - 1))
        whole = builder.sub(depth, left)
        with cgutils.for_range_slice(builder, I64(0), width, I64(size)) as (row, _):
            with cgutils.for_range_slice(builder, I64(0), whole, I64(size)) as (column, _):
                move_block(row, column, lambda at: builder.load(at, align=1, typ=kind))
            with builder.if_then(builder.icmp_signed(">", left, I64(0))):
                move_block(row, whole, lambda at: simd.masked_load(builder, at, left, kind))

    return types.void(panel, types.intp, types.intp, addresses, types.intp), build


def _add_byte_products(builder: Any, total: Any, signed: Any, unsigned: Any) -> Any:
    if not HAS_BYTE_PRODUCTS:
        return total  # Never run.
    name = f"llvm.x86.avx512.vpdpbusd.{8 * simd.REGISTER_BYTES}"
    return simd.call(builder, name, total.type, total, unsigned, signed)


def _add_products(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    return simd.fused(builder, rows, center, total)


def _add_differences(builder: Any, total: Any, rows: Any, center: Any) -> Any:
    difference = builder.fsub(rows, center)
    return simd.fused(builder, difference, difference, total)


def _register_tile(name: str, add: Any) -> Any:
    def define(
        _: Any, panel: Any, depth: Any, numbers: Any, centers: Any, rows: Any, ahead: Any, out: Any
    ) -> Any:
        """Fills GROUP vectors of `out`, for the centers at `numbers`.

        `centers` is their values, the bytes in each, and their terms. `rows` is the rows' scales
        times −2, and their biases. Sums of words start from the column before the panel.
        `ahead` is an address and a step: each column prefetches two places, a step apart.
        """

        def build(context: Any, builder: Any, _: Any, values: Any) -> None:
            columns, depth, numbers, centers, rows, upcoming, target = values
            address, step = cgutils.unpack_tuple(builder, upcoming)
            base, stride, terms = cgutils.unpack_tuple(builder, centers)
            element, real = map(context.get_value_type, (panel.dtype, out.dtype))
            width, size = simd.Vector(out.dtype).count, simd.Vector(panel.dtype).count // 2
            kind, parts = ir.VectorType(element, size), range(0, width, size)

            def column(number: Any) -> list[Any]:
                offsets = (builder.add(builder.mul(number, I64(width)), I64(p)) for p in parts)
                spots = (simd.vector_at(builder, columns, offset, kind) for offset in offsets)
                return [builder.load(spot, align=1, typ=kind) for spot in spots]

            def scalar(start: Any, offset: Any, kind: Any) -> Any:
                return builder.load(builder.gep(start, [offset]), typ=kind)

            chosen = [scalar(numbers, I64(g), I64) for g in range(GROUP)]
            spots = (builder.gep(base, [builder.mul(number, stride)]) for number in chosen)
            lines = [builder.bitcast(spot, element.as_pointer()) for spot in spots]
            starts = column(I64(-1)) if element == I32 else [ir.Constant(kind, None)] * len(parts)
            sums = [[cgutils.alloca_once_value(builder, s) for s in starts] for _ in lines]
            with cgutils.for_range(builder, depth) as loop:
                loaded = column(loop.index)
                spot = builder.add(address, builder.mul(loop.index, builder.add(step, step)))
                simd.prefetch_at(builder, spot)
                simd.prefetch_at(builder, builder.add(spot, step))
                for line, totals in zip(lines, sums, strict=True):
                    value = simd.broadcast(builder, scalar(line, loop.index, element), size)
                    for total, part in zip(totals, loaded, strict=True):
                        builder.store(add(builder, builder.load(total), part, value), total)

            for g, totals in enumerate(sums):
                if add is not _add_differences:
                    first = builder.mul(scalar(numbers, I64(g), I64), I64(TERMS))
                    spots = (builder.add(first, I64(term)) for term in (SCALE, BIAS))
                    scale, bias = (
                        simd.broadcast(builder, scalar(terms, at, real), size) for at in spots
                    )
                for total, part in zip(totals, parts, strict=True):
                    value = builder.load(total)
                    if element == I32:
                        value = builder.fmul(builder.sitofp(value, scale.type), scale)
                    if add is not _add_differences:
                        scales, biases = (
                            simd.shuffle(builder, vector, vector, range(part, part + size))
                            for vector in cgutils.unpack_tuple(builder, rows)
                        )
                        value = simd.fused(builder, value, scales, builder.fadd(biases, bias))
                    spot = simd.vector_at(builder, target, I64(g * width + part), value.type)
                    builder.store(value, spot, align=1)

        return types.void(panel, types.intp, numbers, centers, rows, ahead, out), build

    define.__name__ = name
    return intrinsic(define)


sum_differences = _register_tile("sum_differences", _add_differences)
sum_products = _register_tile("sum_products", _add_products)
sum_byte_products = _register_tile("sum_byte_products", _add_byte_products)
