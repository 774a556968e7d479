"""SciPy's sparse matrices. They stay sparse on the CPU, and reach a GPU as dense slabs."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ..backends.interface import Backend
from ..backends.records import Array, HostArray, spans
from ..backends.sparse_rows import SparseRows
from ..tuning import host_tuning
from .matrices import HostMatrix, Matrix, SparseMatrix, as_rows


class SparseBlock(Matrix):
    """Sparse rows that the CPU backend reads in place."""

    in_memory = True
    remote = False
    values: SparseRows

    def __init__(self, rows: SparseRows, element: str, csr: Any = None) -> None:
        super().__init__(rows, element)
        self._stored = rows.values if csr is None else csr.data  # Neither rounded nor scaled.

    def first_not_finite(self) -> int | None:
        counts = np.concatenate([[0], np.cumsum(~np.isfinite(self._stored))])
        bad = np.flatnonzero(np.diff(counts[self.values.extents]))
        return int(bad[0]) if len(bad) else None


def join_sparse(matrices: Sequence[Matrix]) -> Iterator[Matrix]:
    """Makes one of each run of sparse shards, since only one shard's rows are gathered sparse."""

    def kind(matrix: Matrix) -> Any:
        return isinstance(matrix, SparseMatrix) and (matrix.shape[1], matrix.values.dtype)

    for is_sparse, group in groupby(matrices, kind):
        run = list(group)
        if is_sparse and len(run) > 1:
            stacked = sys.modules["scipy.sparse"].vstack([matrix.values for matrix in run])
            yield SparseMatrix(stacked, run[0].element)
        else:
            yield from run


def to_csr(rows: Any) -> Any:
    """From rows of any kind. `SparseRows` are copied, since they share the caller's arrays."""
    csr_array = sys.modules["scipy.sparse"].csr_array
    if isinstance(rows, SparseRows):
        owners, places = rows.positions()
        starts = owners.searchsorted(np.arange(len(rows) + 1))
        return csr_array((rows.values[places], rows.columns[places], starts), rows.shape)
    matrix = as_rows(rows, "X")
    if isinstance(matrix, SparseMatrix):
        return matrix.csr()
    # SciPy's own conversion takes several times as long.
    (n, d), dense = matrix.shape, matrix.read(slice(0, matrix.shape[0])).reshape(-1)
    places = np.flatnonzero(dense != 0)
    starts = places.searchsorted(np.arange(n + 1) * d)
    columns = places - np.repeat(np.arange(n) * d, np.diff(starts))
    return csr_array((dense[places], columns, starts), (n, d))


def stack_sparse(arrays: Sequence[Any], backend: Backend) -> Array:
    """Rows of any kinds as one block of the CPU backend's sparse rows."""
    stacked = sys.modules["scipy.sparse"].vstack(list(map(to_csr, arrays)), "csr")
    return backend.load_sparse(stacked, normalize=False)


class UsedColumns:
    """The columns in which X or a given center has a value. In all others, every center is 0."""

    def __init__(self, X: SparseMatrix, centers: Sequence[Matrix]) -> None:
        self._is_used = np.zeros(X.shape[1], bool)
        for matrix in X, *centers:
            if isinstance(matrix, SparseMatrix):
                self._is_used[matrix.csr().indices] = True
            else:
                for slab in _slabs(matrix):
                    self._is_used |= slab.any(axis=0)
        self._is_used[0] = True  # Even rows of zeros need a column.
        self._used = np.flatnonzero(self._is_used)
        self.dropped = len(self._is_used) - len(self._used)

    def narrow(self, matrix: Matrix) -> Matrix:
        if not isinstance(matrix, SparseMatrix):
            slabs = [slab.take(self._used, axis=1) for slab in _slabs(matrix)]
            return HostMatrix(np.concatenate(slabs), matrix.host_element)
        csr, numbers = matrix.csr(), np.cumsum(self._is_used, dtype=np.int32) - 1
        arrays = csr.data, numbers[csr.indices], csr.indptr
        return SparseMatrix(type(csr)(arrays, (csr.shape[0], len(self._used))), matrix.element)

    def widen_sparse(self, rows: Any) -> Any:
        csr = to_csr(rows)
        arrays = csr.data, self._used[csr.indices], csr.indptr
        return type(csr)(arrays, (csr.shape[0], len(self._is_used)))

    def widen(self, centers: HostArray) -> HostArray:
        wide = np.zeros((len(centers), len(self._is_used)), centers.dtype)
        for center, row in zip(centers, wide, strict=True):
            row[self._used] = center
        return wide


def _slabs(matrix: Matrix) -> Iterator[HostArray]:
    n, d = matrix.shape
    return map(matrix.read, spans(n, max(1, host_tuning().slab_bytes // (8 * d))))
