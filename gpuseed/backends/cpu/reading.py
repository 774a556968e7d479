"""Reads rows as the user stores them. Only the reader, compiled for each dtype, knows that dtype.

Other kernels call it through its address, so they compile once for each compute dtype.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from ..records import HostArray, StridedView
from ..threads import no_fork
from . import simd
from .compiler import inline, kernel
from .simd import I32, I64, address_of, cast, lane_max, lane_sum, lanes, load_first, pointer_at

CACHE_LINE = 64
ROWS_AHEAD = 16


class Source(NamedTuple):
    """A StridedView as plain numbers. Strides are in bytes."""

    address: int
    row_stride: int
    column_stride: int
    d: int
    normalize: bool
    reader: int  # 0 if the rows can be used where they are.


def source_of(rows: StridedView, compute_dtype: np.dtype[Any]) -> Source:
    values = rows.values
    usable = values.dtype == compute_dtype and values.strides[1] == values.itemsize
    reader = 0
    if rows.normalize or not (usable and values.flags.aligned):
        reader = _reader(rows.element, values.dtype.isnative, compute_dtype)
    row_stride, column_stride = values.strides
    return Source(
        values.ctypes.data, row_stride, column_stride, values.shape[1], rows.normalize, reader
    )


class _Format(types.Dummy):  # type: ignore[misc]
    """Carries a stored element's name and byte order to compile time."""

    def __init__(self, element: str, native: bool) -> None:
        self.element, self.native = element, native
        self.size = 2 if element == "bfloat16" else np.dtype(element).itemsize
        super().__init__(f"Format({element}, {native})")


register_model(_Format)(models.OpaqueModel)


def _half_to_float(builder: Any, half: Any) -> Any:
    if "f16c" in simd.FEATURES:
        return builder.fpext(builder.bitcast(half, ir.HalfType()), ir.FloatType())
    word, single = builder.zext(half, I32), ir.FloatType()
    size = builder.shl(builder.and_(word, I32(0x7FFF)), I32(13))
    scaled = builder.bitcast(builder.fmul(builder.bitcast(size, single), single(2.0**112)), I32)
    is_finite = builder.icmp_unsigned("<", size, I32(0x7C00 << 13))
    size = builder.select(is_finite, scaled, builder.or_(size, I32(0x7F800000)))
    sign = builder.shl(builder.and_(word, I32(0x8000)), I32(16))
    return builder.bitcast(builder.or_(size, sign), single)


@intrinsic
def _element_size(_: Any, stored: Any) -> Any:
    return types.int64(stored), lambda *_: I64(stored.size)


@intrinsic
def _element_at(_: Any, stored: Any, address: Any, position: Any, like: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        word = ir.IntType(8 * stored.size)
        spot = builder.gep(builder.inttoptr(values[1], word.as_pointer()), [values[2]])
        value, name = builder.load(spot, align=1, typ=word), stored.element
        if not stored.native:
            value = builder.bswap(value)
        if name == "bfloat16":
            value, name = builder.shl(builder.zext(value, I32), I32(16)), "float32"
        elif name == "float16":
            value, name = _half_to_float(builder, value), "float32"
        kind = getattr(types, name)
        value = builder.bitcast(value, context.get_value_type(kind))
        return context.cast(builder, value, kind, like.dtype)

    return like.dtype(stored, types.int64, types.intp, like), build


@inline
def unit_scale(squares: Any, like: Any) -> Any:
    """1 / length, or NaN if the squared length is out of range."""
    in_range = simd.finfo(squares).tiny * 1e8 < squares < math.inf
    return cast(1, like) / math.sqrt(squares) if in_range else cast(math.nan, like)


@inline
def _scale_to_unit_length(row: Any, d: int) -> bool:
    """Returns whether the row is zero. One whose length is out of range becomes NaN."""
    squares = sizes = simd.splat(0, row)
    for column in range(0, d, lanes(row)):
        values = load_first(row, column, d - column)
        squares = simd.multiply_add(values, values, squares)
        sizes = sizes + simd.magnitude(values)
    total = lane_sum(squares)
    if total == 0 and lane_max(sizes) == 0:
        return True
    scale = unit_scale(total, row)
    for column in range(0, d, lanes(row)):
        simd.store_first(row, column, load_first(row, column, d - column) * scale, d - column)
    return False


@kernel
def _read(stored: Any, source: Any, addresses: Any, count: int, out: Any) -> int:
    d, stride = source.d, source.column_stride
    if stride == _element_size(stored):
        for i in range(count):
            address, row = addresses[i], simd.advanced(out, i * d)
            listed = min(i + ROWS_AHEAD, count - 1)  # After the last, the next rows usually follow.
            ahead = addresses[listed] + (i + ROWS_AHEAD - listed) * source.row_stride
            prefetch_bytes(ahead, min(d * stride, 16 * CACHE_LINE))
            for column in range(d):
                row[column] = _element_at(stored, address, column, out)
    else:  # In Fortran order, these rows are neighbours in each column.
        for column in range(d):
            for i in range(count):
                simd.prefetch(addresses[i] + (column + 8) * stride)
                out[i * d + column] = _element_at(stored, addresses[i] + column * stride, 0, out)
    zero_rows = 0
    if source.normalize:
        for i in range(count):
            zero_rows |= _scale_to_unit_length(simd.advanced(out, i * d), d) << i
    return zero_rows


def _signature(stored: Any, real: Any) -> tuple[Any, ...]:
    source = types.NamedTuple([types.int64] * 4 + [types.boolean, types.int64], Source)
    return stored, source, types.CPointer(types.int64), types.int64, types.CPointer(real)


@functools.cache
def _reader(element: str, native: bool, compute_dtype: np.dtype[Any]) -> int:
    signature = _signature(_Format(element, native), getattr(types, compute_dtype.name))
    with no_fork:
        _read.compile(signature)
        compiled = _read.overloads[signature]
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _call_reader(_: Any, source: Any, addresses: Any, count: Any, out: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kinds = _signature(_Format("uint8", True), out.dtype)
        function = context.call_conv.get_function_type(types.int64, kinds)
        address = builder.extract_value(values[0], Source._fields.index("reader"))
        reader = builder.inttoptr(address, function.as_pointer())
        arguments = context.get_dummy_value(), *values
        return context.call_conv.call_function(builder, reader, types.int64, kinds, arguments)[1]

    return types.int64(source, addresses, types.int64, out), build


@inline
def read_rows(source: Source, addresses: Any, count: int, buffer: Any) -> int:
    """Turns the addresses of up to 32 stored rows into those of dense rows, in `buffer` if need be.

    Returns a bit for each zero row that is read at length 1.
    """
    if not source.reader:
        return 0
    zero_rows = _call_reader(source, addresses, count, buffer)
    for i in range(count):
        addresses[i] = address_of(simd.advanced(buffer, i * source.d))
    return zero_rows


@inline
def prefetch_bytes(address: int, size: int) -> None:
    for offset in range(0, size, CACHE_LINE):
        simd.prefetch(address + offset)


BATCH = 32  # The rows that a pass reads at a time.


def batch_scratch(source: Source, like: HostArray) -> tuple[HostArray, HostArray]:
    """Room for a batch's addresses, and for its rows if they must be converted."""
    return np.empty(BATCH, np.int64), np.empty(BATCH * source.d if source.reader else 0, like.dtype)


@kernel
def gather(
    source: Source, indices: HostArray, first: int, stop: int, addresses: HostArray, out: HostArray
) -> None:
    """Rows indices[first:stop] as dense rows, or with no indices the rows first to stop."""
    d = source.d
    for start in range(first, stop, BATCH):
        count, target = min(BATCH, stop - start), simd.advanced(simd.pointer(out), start * d)
        for i in range(count):
            row = indices[start + i] if len(indices) else start + i
            addresses[i] = source.address + row * source.row_stride
            prefetch_bytes(addresses[i], min(d * source.column_stride, 8 * CACHE_LINE))
        if source.reader:
            read_rows(source, simd.pointer(addresses), count, target)
            continue
        for i in range(count):
            copy_values(pointer_at(addresses[i], out), d, simd.advanced(target, i * d))


@inline
def copy_values(values: Any, count: int, out: Any) -> None:
    for start in range(0, count, lanes(out)):
        simd.store_first(out, start, load_first(values, start, count - start), count - start)
