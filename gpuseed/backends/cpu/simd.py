"""Vectors and raw pointers for Numba.

A vector is two of the CPU's registers of one floating-point type. It has + − * and comparisons,
in which a scalar stands for itself in every lane. Masks have & and ~.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# What Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can narrow.
_TRIPLE, _, _FLAGS = cpu_target.target_context.codegen().magic_tuple()
FEATURES = {flag[1:] for flag in _FLAGS.split(",") if flag.startswith("+")}
REGISTER_BYTES = 64 if "avx512f" in FEATURES else 32 if "avx" in FEATURES else 16
REGISTERS = 32 if REGISTER_BYTES == 64 or _TRIPLE.startswith(("aarch64", "arm64")) else 16
VECTOR_BYTES = 2 * REGISTER_BYTES

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, count: int | None = None) -> None:
        self.element, self.count = element, count or 8 * VECTOR_BYTES // element.bitwidth
        super().__init__(f"Vector({element}, {self.count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


# Building blocks in LLVM's IR


def suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def broadcast(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * count)


def vector_at(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


def _first_lanes(builder: Any, wanted: Any, count: int) -> Any:
    numbers = ir.Constant(ir.VectorType(I32, count), list(range(count)))
    return builder.icmp_signed("<", numbers, broadcast(builder, builder.trunc(wanted, I32), count))


def masked_load(builder: Any, address: Any, wanted: Any, kind: Any) -> Any:
    mask, zeros = _first_lanes(builder, wanted, kind.count), ir.Constant(kind, None)
    return call(builder, f"llvm.masked.load.{suffix(kind)}.p0", kind, address, I32(1), mask, zeros)


def prefetch_at(builder: Any, address: Any) -> None:
    target = builder.inttoptr(address, I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), target, I32(0), I32(2), I32(1))


def fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{suffix(a.type)}", a.type, a, b, c)


def _widened(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The values, with scalars broadcast to the first vector's type."""
    like = _like(*kinds)
    if not isinstance(like, Vector):
        return list(values)
    return [
        value
        if isinstance(kind, Vector)
        else broadcast(builder, context.cast(builder, value, kind, like.element), like.count)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _like(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), kinds[0])


def _define_operator(symbol: Any, emit: Any, operands: int = 2, compares: bool = False) -> None:
    def result(*kinds: Any) -> Any:
        like = _like(*kinds)
        if isinstance(like, Vector):
            return Vector(types.boolean, like.count) if compares else like
        return None

    typer = (lambda a, b: result(a, b)) if operands == 2 else (lambda a: result(a))
    type_callable(symbol)(lambda _: typer)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_widened(context, builder, signature.args, values))

    scalars = [(Vector, types.Number), (types.Number, Vector)] if operands == 2 else []
    for kinds in (Vector,) * operands, *scalars:
        lower_builtin(symbol, *kinds)(lower)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.invert, ir.IRBuilder.not_, operands=1)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)


# Pointers


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """To the first element of a contiguous array."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), build


@intrinsic
def advanced(_: Any, start: Any, count: Any) -> Any:
    return start(start, types.intp), lambda _, builder, __, values: builder.gep(
        values[0], values[1:]
    )


@intrinsic
def address_of(_: Any, start: Any) -> Any:
    return types.int64(start), lambda _, builder, __, values: builder.ptrtoint(values[0], I64)


@intrinsic
def pointer_at(_: Any, address: Any, like: Any) -> Any:
    """To elements of the type that `like` has or points to."""
    kind = types.CPointer(like.dtype)

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(types.int64, like), build


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    return types.void(types.int64), lambda _, builder, __, values: prefetch_at(builder, values[0])


@intrinsic
def lanes(_: Any, like: Any) -> Any:
    """The lanes of a vector of the elements that `like` has or points to."""
    return types.int64(like), lambda *_: I64(Vector(like.dtype).count)


@intrinsic
def cast(_: Any, value: Any, like: Any) -> Any:
    """To the type of `like`'s elements. Python's own numbers would turn float32 into float64."""
    return like.dtype(like.dtype, like), lambda _, __, ___, values: values[0]


class Limits(NamedTuple):
    eps: Any
    tiny: Any
    max: Any


@intrinsic
def finfo(_: Any, number: Any) -> Any:
    """As `np.finfo`. Loading a kernel that used that one would import scipy.linalg."""
    kind, limits = types.NamedUniTuple(number, 3, Limits), np.finfo(number.name)

    def build(context: Any, builder: Any, _: Any, __: Any) -> Any:
        values = [context.get_constant(number, float(getattr(limits, f))) for f in Limits._fields]
        return context.make_tuple(builder, kind, values)

    return kind(number), build


# Vectors in memory


@intrinsic
def load(_: Any, start: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return builder.load(vector_at(builder, values[0], values[1], kind), align=1, typ=kind)

    return Vector(start.dtype)(start, types.intp), build


@intrinsic
def load_first(_: Any, start: Any, offset: Any, count: Any) -> Any:
    """The lanes from `count` on are 0, and their memory is not touched."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        address = vector_at(builder, values[0], values[1], kind)
        result = cgutils.alloca_once(builder, kind)
        is_whole = builder.icmp_signed(">=", values[2], I64(kind.count))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(builder.load(address, align=1, typ=kind), result)
            with partial:
                builder.store(masked_load(builder, address, values[2], kind), result)
        return builder.load(result)

    return Vector(start.dtype)(start, types.intp, types.intp), build


@intrinsic
def store(_: Any, start: Any, offset: Any, vector: Any) -> Any:
    """To a pointer to bytes, whole numbers from 0 to 255 go as one byte each."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> None:
        value = values[2]
        if start.dtype == types.uint8:
            value = builder.fptosi(value, ir.VectorType(I32, vector.count))
            value = builder.trunc(value, ir.VectorType(I8, vector.count))
        builder.store(value, vector_at(builder, values[0], values[1], value.type), align=1)

    return types.void(start, types.intp, vector), build


@intrinsic
def store_first(_: Any, start: Any, offset: Any, vector: Any, count: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> None:
        value, name = values[2], f"llvm.masked.store.{suffix(values[2].type)}.p0"
        address = vector_at(builder, values[0], values[1], value.type)
        is_whole = builder.icmp_signed(">=", values[3], I64(vector.count))
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(value, address, align=1)
            with partial:
                mask = _first_lanes(builder, values[3], vector.count)
                call(builder, name, ir.VoidType(), value, address, I32(1), mask)

    return types.void(start, types.intp, vector, types.intp), build


# Arithmetic


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Any:
    kind = Vector(like.dtype)
    return kind(like.dtype, like), lambda _, builder, __, v: broadcast(builder, v[0], kind.count)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, which scalars and vectors round alike."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return fused(builder, *_widened(context, builder, signature.args, values))

    return _like(a, b, c)(a, b, c), build


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_widened(context, builder, (yes, no), values[1:]))

    return _like(yes, no)(mask, yes, no), build


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """b where a is NaN."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), *values)

    return a(a, b), build


def _elementwise(name: str) -> Any:
    def define(_: Any, vector: Any) -> Any:
        def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
            kind = values[0].type
            return call(builder, f"llvm.{name}.{suffix(kind)}", kind, values[0])

        return vector(vector), build

    define.__name__ = name
    return intrinsic(define)


magnitude, square_root, rounded = map(_elementwise, ("fabs", "sqrt", "rint"))


def _reduction(name: str, combine: Any) -> Any:
    def define(_: Any, vector: Any) -> Any:
        def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
            value = values[0]
            while (half := value.type.count // 2) > 0:
                low, high = (shuffle(builder, value, value, range(i, i + half)) for i in (0, half))
                value = combine(builder, low, high)
            return builder.extract_element(value, I32(0))

        return vector.element(vector), build

    define.__name__ = name
    return intrinsic(define)


lane_sum = _reduction("lane_sum", ir.IRBuilder.fadd)
lane_max = _reduction("lane_max", lambda ir_, a, b: ir_.select(ir_.fcmp_ordered(">", a, b), a, b))


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.count)), I64)

    return types.int64(mask), build


@intrinsic
def lowest_bit(_: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, v: builder.cttz(v[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def first_lane(_: Any, vector: Any) -> Any:
    return vector.element(vector), lambda _, builder, __, v: builder.extract_element(v[0], I32(0))


@intrinsic
def unequal_bits(_: Any, a: Any, b: Any, offset: Any, count: Any) -> Any:
    """Bit i says whether two int32 arrays differ at offset + i, for i below `count` and 32."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = ir.VectorType(I32, 32)
        spots = (vector_at(builder, start, values[2], kind) for start in values[:2])
        both = [masked_load(builder, spot, values[3], kind) for spot in spots]
        return builder.zext(builder.bitcast(builder.icmp_signed("!=", *both), I32), I64)

    return types.int64(a, b, types.intp, types.intp), build
