"""X as several problems: a (B, n, d) array, or a 2-D one that `offsets` cuts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np

from .arguments import MAX_CENTERS
from .backends import open_backend
from .backends.records import Array, HostArray
from .data.columns import with_columns
from .data.matrices import (
    DeviceMatrix,
    HostMatrix,
    Matrix,
    SparseMatrix,
    as_matrix,
    as_weights,
    precision_for,
)
from .data.problems import Problems, naming
from .data.shard import MAX_BLOCK_ROWS
from .executors.threads import ThreadExecutor
from .inputs import LocalInput, is_dask, is_list_of_arrays
from .progress import Progress


def is_batch(X: Any, offsets: Any) -> bool:
    return offsets is not None or _depth(X) == 3


def _depth(X: Any) -> int:
    """The dimensions of an array, or of lists within lists. A list of arrays is shards."""
    if isinstance(X, list) and X and not hasattr(X[0], "shape"):
        return 1 + _depth(X[0])
    return len(getattr(X, "shape", ()))


class BatchInput(LocalInput):
    """Inside, all problems' rows are one array, and so are their centers."""

    def __init__(
        self, X: Any, offsets: Any, weights: Any, weights_name: str, metric: Any, device: Any
    ) -> None:
        if is_dask(X) or is_list_of_arrays(X, ndim=2):
            raise TypeError(
                "A batch of problems must be one array, not a Dask array or a list of shards"
            )
        self._is_stacked, rows = offsets is None, X
        if self._is_stacked:
            matrix = as_matrix(X, "X")
            if not all(matrix.shape):
                raise ValueError(f"X is empty: its shape is {matrix.shape}")
            _check_height(matrix.shape[0] * matrix.shape[1])
            rows = _flattened(matrix)
        elif _depth(X) == 3:
            raise ValueError("offsets cuts a 2-D X, but X has 3 dimensions")
        super().__init__(rows, None, weights_name, metric, device)
        n = _check_height(self._matrices[0].shape[0])
        if self._is_stacked:
            self._like, self.offsets = X, np.arange(0, n + 1, matrix.shape[1])
        else:
            self.offsets = _checked_offsets(offsets, n)
        self.count = len(self.offsets) - 1
        if weights is not None:
            self._weights = [self._checked_weights(as_matrix(weights, weights_name), weights_name)]

    def open(self, progress: Progress) -> ThreadExecutor:
        executor = super().open(progress)
        (shard,), backend = executor.shards, self.backends[0]
        assert self.offsets is not None
        with backend.active():
            shard.keep_close(always=True)
        shard.problems = Problems(backend, self.offsets)
        return executor

    def _checked_weights(self, weights: Matrix, name: str) -> HostArray:
        assert self.offsets is not None
        n = int(self.offsets[-1])
        shape = (self.count, n // self.count) if self._is_stacked else (n,)
        if weights.shape != shape:
            raise ValueError(f"{name} must have the shape {shape}, not {weights.shape}")
        flat = _flattened(weights) if self._is_stacked else weights
        with blaming(flat, self.offsets, lambda own: as_weights(own, own.shape[0], name)):
            return as_weights(flat, n, name)

    def check_centers(self, value: Any, name: str) -> Matrix:
        matrix = as_matrix(with_columns(value, self.columns, name), name)
        if len(matrix.shape) != 3 or matrix.shape[::2] != (self.count, self.d):
            raise ValueError(
                f"{name} must have the shape ({self.count}, centers, {self.d}), not {matrix.shape}"
            )
        return _flattened(matrix)

    def check_total(self, k: int) -> None:
        if self.count * k > MAX_CENTERS:
            raise ValueError(
                f"{self.count:,} problems of {k:,} centers are past the limit of {MAX_CENTERS:,} "
                "centers in all"
            )

    def drop_unused_columns(self, centers: list[Matrix]) -> None:
        """A batch keeps them."""

    def export(self, array: Array) -> Any:
        """With a line for each problem."""
        return super().export(array.reshape(self.count, len(array) // self.count, *array.shape[1:]))

    def export_per_row(self, array: Any) -> Any:
        return self.export(array) if self._is_stacked else super().export(array)

    def export_numbers(self, values: HostArray) -> Any:
        return values


@contextmanager
def blaming(matrix: Matrix, offsets: HostArray, check: Callable[[Matrix], Any]) -> Iterator[None]:
    """If the block refuses the matrix, raises the error of the first problem that fails `check`."""
    try:
        yield
    except ValueError:
        for problem in range(len(offsets) - 1):
            own = itemgetter(slice(*offsets[problem : problem + 2].tolist()))
            with naming(problem):
                check(_viewed(matrix, own))
        raise


def _viewed(matrix: Matrix, change: Callable[[Array], Array]) -> Matrix:
    if isinstance(matrix, DeviceMatrix):
        with open_backend(matrix.context, precision_for(matrix.element)).active():
            return DeviceMatrix(change(matrix.values), matrix.element, matrix.context)
    return HostMatrix(change(matrix.read(slice(0, matrix.shape[0]))), matrix.host_element)


def _flattened(matrix: Matrix) -> Matrix:
    """With its first two axes as one. That takes a copy, unless the strides allow a view."""
    if isinstance(matrix, SparseMatrix):
        raise TypeError("In a batch only X can be sparse, as 2-D rows that offsets cuts")
    count, height, *tail = matrix.shape
    return _viewed(matrix, lambda values: values.reshape(count * height, *tail))


def _check_height(n: int) -> int:
    if n > MAX_BLOCK_ROWS:
        raise ValueError(f"A batch can have {MAX_BLOCK_ROWS:,} rows in all, but X has {n:,}")
    return n


def _checked_offsets(value: Any, n: int) -> HostArray:
    matrix = as_matrix(value, "offsets")
    if len(matrix.shape) != 1 or matrix.shape[0] < 2:
        raise ValueError(f"offsets must be 2 or more row numbers, not of the shape {matrix.shape}")
    if "int" not in matrix.element:
        raise TypeError(f"offsets must be integers, not {matrix.element}")
    offsets = as_weights(matrix, matrix.shape[0], "offsets").astype(np.int64)
    if offsets[0] != 0 or offsets[-1] != n:
        raise ValueError(
            f"offsets must run from 0 to the {n} rows of X, not from {offsets[0]} to {offsets[-1]}"
        )
    if (falls := np.diff(offsets) < 0).any():
        raise ValueError(f"offsets must not decrease, but does after entry {falls.argmax()}")
    return offsets
