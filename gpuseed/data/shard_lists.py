"""A list of arrays as row shards, with each run of small batches made into one shard.

A shard costs some Python, and on a GPU some launches, in every pass and every draw. So small
batches are copied into one array if they are small in total too, and otherwise a slab at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from ..backends import open_backend
from ..backends.records import DeviceContext, HostArray
from ..tuning import Tuning, host_tuning
from .lists import combine, is_one_kind
from .matrices import (
    DeviceMatrix,
    HostMatrix,
    Matrix,
    ShapeAndType,
    as_rows,
    as_weights,
    is_a,
    precision_for,
)
from .sparse import join_sparse


class JoinedMatrix(Matrix):
    """Matrices of one width and dtype, read as one."""

    def __init__(self, parts: list[Matrix]) -> None:
        first = parts[0]
        self._parts = [part for part in parts if part.shape[0]]
        self._starts = np.cumsum([0] + [part.shape[0] for part in self._parts])
        shape = int(self._starts[-1]), first.shape[1]
        super().__init__(ShapeAndType(shape, first.values.dtype), first.element)
        self.context, self._host_element = first.context, first.host_element
        self.on_disk = any(part.on_disk for part in parts)
        self._host_dtype = (self._parts or parts)[0].read(slice(0, 1)).dtype

    @property
    def host_element(self) -> str:
        return self._host_element

    def read(self, which: slice | HostArray) -> HostArray:
        if isinstance(which, slice):
            start, stop, _ = which.indices(self.shape[0])
            count, pieces = stop - start, self._slices(start, stop)
        else:
            count, pieces = len(which), self._samples(which)
        # Filled piece by piece, since each piece may hold a file open.
        rows, done = np.empty((count, self.shape[1]), self._host_dtype), 0
        for piece in pieces:
            rows[done : done + len(piece)] = piece
            done += len(piece)
        return rows

    def _slices(self, start: int, stop: int) -> Iterator[HostArray]:
        first, end = self._starts.searchsorted([start + 1, stop]) - (1, 0)
        offsets = self._starts[first:end].tolist()
        for part, offset in zip(self._parts[first:end], offsets, strict=True):
            yield part.read(slice(max(start - offset, 0), min(stop - offset, part.shape[0])))

    def _samples(self, indices: HostArray) -> Iterator[HostArray]:
        owners = self._starts.searchsorted(indices, side="right") - 1
        local = indices - self._starts[owners]
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        spans = pairwise([*firsts.tolist(), len(indices)])
        for owner, (start, stop) in zip(owners[firsts].tolist(), spans, strict=True):
            yield self._parts[owner].read(local[start:stop])


class GpuBatches(Matrix):
    """A slab's worth of batches on one GPU, joined for each read so that it takes one launch."""

    context: DeviceContext

    def __init__(self, parts: list[Matrix], context: DeviceContext) -> None:
        shape = sum(part.shape[0] for part in parts), parts[0].shape[1]
        super().__init__(ShapeAndType(shape, parts[0].values.dtype), parts[0].element)
        self._arrays, self.context = [part.values for part in parts], context

    @property
    def host_element(self) -> str:
        return precision_for(self.element).name

    def joined(self) -> DeviceMatrix:
        with open_backend(self.context, precision_for(self.element)).active():
            return DeviceMatrix(combine("concatenate", self._arrays), self.element, self.context)

    def read(self, which: slice | HostArray) -> HostArray:
        return self.joined().read(which)


def as_shards(arrays: Sequence[Any], name: str) -> list[Matrix]:
    """The rows of `arrays`, in order, as few matrices."""
    shards: list[Matrix] = []
    tuning = host_tuning()
    start, spare_bytes = 0, tuning.max_joined_bytes
    for kind, group in groupby(arrays, lambda array: _array_kind(array, tuning)):
        run = list(group)
        joins = kind and len(run) >= tuning.min_batches
        size = _joined_bytes(run, f"{name}[{start}]") if joins else None
        if size is not None and size <= spare_bytes:
            shards.append(as_rows(combine("concatenate", run), name))
            spare_bytes -= size
        else:
            shards += [as_rows(array, f"{name}[{i}]") for i, array in enumerate(run, start)]
        start += len(run)
    return list(_join_matrices(list(join_sparse(shards)), spare_bytes, tuning))


def _array_kind(array: Any, tuning: Tuning) -> tuple[Any, ...] | None:
    """Equal for small arrays that their own library can join, so one check serves for all."""
    kind = type(array)
    if kind is np.ndarray:
        place = None
    elif is_a(array, "torch", "Tensor") and not array.is_nested:
        place = array.device, array.layout
    elif is_a(array, "cupy", "ndarray"):
        place = array.device.id
    else:
        return None
    shape = array.shape
    small = len(shape) == 2 and shape[0] * shape[1] <= tuning.max_batch_values
    return (kind, place, array.dtype, shape[1]) if small else None


def _joined_bytes(arrays: list[Any], name: str) -> int:
    row_bytes = _row_bytes(as_rows(arrays[0], name))
    return sum(array.shape[0] for array in arrays) * row_bytes


def _row_bytes(matrix: Matrix) -> int:
    return matrix.shape[1] * matrix.values.dtype.itemsize


def _matrix_kind(matrix: Matrix, tuning: Tuning) -> tuple[Any, ...] | None:
    (n, d), context = matrix.shape, matrix.context
    place = context and (context.device, context.stream.ptr, context.cupy_caller)
    small = n * d <= tuning.max_batch_values
    return (place, matrix.values.dtype, matrix.element, d) if small else None


def _join_matrices(matrices: list[Matrix], spare_bytes: int, tuning: Tuning) -> Iterator[Matrix]:
    for kind, group in groupby(matrices, lambda matrix: _matrix_kind(matrix, tuning)):
        run = list(group)
        if kind is None or len(run) < tuning.min_batches:
            yield from run
            continue
        context, n = run[0].context, sum(part.shape[0] for part in run)
        size = n * _row_bytes(run[0])
        if size <= spare_bytes:
            spare_bytes -= size
            if context is None:
                yield HostMatrix(JoinedMatrix(run).read(slice(0, n)), run[0].element)
            else:
                yield GpuBatches(run, context).joined()
        else:
            yield JoinedMatrix(run if context is None else _gpu_slabs(run, context, tuning))


def _gpu_slabs(batches: list[Matrix], context: DeviceContext, tuning: Tuning) -> list[Matrix]:
    ends = np.cumsum([batch.shape[0] for batch in batches]) * _row_bytes(batches[0])
    cuts = np.flatnonzero(np.diff(ends // tuning.joined_slab_bytes, prepend=-1)).tolist()
    return [GpuBatches(batches[a:b], context) for a, b in pairwise([*cuts, len(batches)])]


def as_weights_by_shard(parts: Sequence[Any], X: Sequence[Any], name: str) -> list[HostArray]:
    """The checked weights of the arrays in the list X, in order. Those of batches come joined."""
    if len(parts) != len(X):
        raise ValueError(f"{name} has {len(parts)} shards, but X has {len(X)}")
    heights = [np.shape(array)[0] for array in X]
    if _are_batches(parts, heights):
        try:
            return [as_weights(combine("concatenate", parts), sum(heights), name)]
        except (TypeError, ValueError):
            pass  # The checks below name the shard at fault.
    return [as_weights(parts[i], n, f"{name}[{i}]") for i, n in enumerate(heights)]


def _are_batches(parts: Sequence[Any], heights: list[int]) -> bool:
    tuning = host_tuning()
    return (
        len(parts) >= tuning.min_batches
        and is_one_kind(parts)
        and [part.shape for part in parts] == [(n,) for n in heights]
        and max(heights) <= tuning.max_batch_values
    )
