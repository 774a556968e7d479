"""Turns what the caller passed as X into shards, and results back into its kind."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .algorithms.distances import distances_to_first
from .arguments import MAX_COLUMNS, check_limits, is_cosine, parse_device
from .backends import open_backend
from .backends.cuda.devices import find_context
from .backends.interface import Backend
from .backends.records import Array, DeviceContext, HostArray
from .backends.threads import no_fork
from .data.columns import Names, column_names, with_columns
from .data.matrices import (
    Matrix,
    SparseMatrix,
    as_matrix,
    as_rows,
    as_weights,
    check_rows_shape,
    element_of,
    is_a,
    precision_for,
)
from .data.results import export
from .data.shard import Shard
from .data.shard_lists import as_shards, as_weights_by_shard
from .data.sparse import UsedColumns
from .data.vectors import unpack_vectors
from .executors.base import Executor
from .executors.threads import ThreadExecutor
from .progress import Progress
from .tuning import current_changes, host_tuning, tuned

Device = tuple[str | None, int | None]


def compute_context(home: DeviceContext | None, device: Device) -> DeviceContext | None:
    """Where rows that live at `home` are computed. None is the host."""
    kind, number = device
    if kind == "cpu":
        return None
    if kind is None or (home is not None and number in (None, home.device)):
        return home
    try:
        return find_context(number)
    except RuntimeError:
        if kind == "auto":
            return None
        raise


class Input(ABC):
    """X and its weights, checked but not yet read."""

    d: int
    columns: Names | None = None  # If X has names for them.
    used_columns: UsedColumns | None = None  # If the others were dropped.
    count = 1  # Of problems,
    offsets: HostArray | None = None  # and their first rows if X is a batch.
    compute_dtype: np.dtype[Any]  # The working precision.
    _like: Any  # Results take this array's kind,
    _home: DeviceContext | None  # and its place.

    def __init__(self, metric: Any, device: Any) -> None:
        self.normalize, self._device = is_cosine(metric), parse_device(device)
        self.backends: list[Backend] = []  # Once open. Algorithms run on the first.

    @abstractmethod
    def open(self, progress: Progress) -> Executor: ...

    def drop_unused_columns(self, centers: list[Matrix]) -> None:  # noqa: B027
        """Before `open`, with all centers that the caller gave. Results get the columns back."""

    def export(self, array: Array) -> Any:
        if self.used_columns is not None and array.ndim == 2:
            array = self.used_columns.widen(array)
        return export(array, self.backends[0], self._like, self._home)

    def export_per_row(self, array: Any) -> Any:
        return self.export(array)

    def export_numbers(self, values: HostArray) -> Any:
        """From one for each problem."""
        return values.item()

    def check_total(self, k: int) -> None:  # noqa: B027
        """Refuses more centers in all problems than a call can number."""

    def check_centers(self, value: Any, name: str) -> Matrix:
        value = with_columns(unpack_vectors(value, name), self.columns, name)
        matrix = as_rows(value.compute() if is_dask(value) else value, name)
        if matrix.shape[1] != self.d:
            raise ValueError(f"{name} has {matrix.shape[1]} columns, but X has {self.d}")
        return matrix


class LocalInput(Input):
    """One array, or a list of arrays that are row shards."""

    def __init__(self, X: Any, weights: Any, weights_name: str, metric: Any, device: Any) -> None:
        super().__init__(metric, device)
        sharded = is_list_of_arrays(X, ndim=2)
        self.columns = column_names(X)
        X = with_columns(X, self.columns, "X")
        self._matrices = as_shards(X, "X") if sharded else [as_rows(X, "X")]
        heights, widths = zip(*(matrix.shape for matrix in self._matrices), strict=True)
        if len(set(widths)) > 1:
            raise ValueError(f"The shards of X must have one width, not {sorted(set(widths))}")
        is_sparse = all(isinstance(matrix, SparseMatrix) for matrix in self._matrices)
        check_limits(sum(heights), widths[0], is_sparse, self._device[0] == "cuda")
        if widths[0] > MAX_COLUMNS:  # So "auto" is the CPU.
            self._device = "cpu", None
        self.d = widths[0]
        self.compute_dtype = max(precision_for(matrix.element) for matrix in self._matrices)
        self._home = self._matrices[0].context
        rows_on_gpu = self._home is not None and isinstance(X, list | tuple)
        self._like = X[0] if sharded or rows_on_gpu else X
        self._contexts = [
            compute_context(matrix.context, self._device) for matrix in self._matrices
        ]

        self._weights: list[Any] = [None] * len(heights)
        if sharded and is_list_of_arrays(weights, ndim=1):
            parts = as_weights_by_shard(weights, X, weights_name)
            as_given = tuple(map(len, parts)) == heights
            self._weights = parts if as_given else _split(np.concatenate(parts), heights)
        elif weights is not None:
            self._weights = _split(as_weights(weights, sum(heights), weights_name), heights)

    def drop_unused_columns(self, centers: list[Matrix]) -> None:
        X, *others = self._matrices
        if isinstance(X, SparseMatrix) and not others and self._contexts[0] is None:
            used = UsedColumns(X, centers)
            if used.dropped >= max(host_tuning().min_dropped_columns, self.d // 8):
                self.used_columns, self._matrices = used, [used.narrow(X)]

    def open(self, progress: Progress) -> ThreadExecutor:
        self.backends = [open_backend(context, self.compute_dtype) for context in self._contexts]
        shards = [
            Shard(matrix, weights, self.normalize, backend, progress)
            for matrix, weights, backend in zip(
                self._matrices, self._weights, self.backends, strict=True
            )
        ]
        return ThreadExecutor(shards, progress)


def _split(weights: HostArray, heights: tuple[int, ...]) -> list[HostArray]:
    return np.split(weights, np.cumsum(heights)[:-1])


def is_list_of_arrays(value: Any, ndim: int) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    if isinstance(value[0], list):  # Nested lists of three levels are a mistake, not shards.
        return ndim == 1
    return len(getattr(value[0], "shape", ())) == ndim


class DaskInput(Input):
    def __init__(self, X: Any, weights: Any, weights_name: str, metric: Any, device: Any) -> None:
        with no_fork:
            from .executors.dask import checked_weights, with_known_shape

        super().__init__(metric, device)
        self.compute_dtype = precision_for(element_of(X.dtype, "X"))
        check_rows_shape(X.shape, "X")
        self._array = with_known_shape(X)
        n, self.d = self._array.shape
        check_limits(n, self.d)
        self._like, self._home = X._meta, as_matrix(X._meta, "X").context
        self._context = compute_context(self._home, self._device)
        self._weights, self._weights_name = checked_weights(weights, n, weights_name), weights_name

    def open(self, progress: Progress) -> Executor:
        from .executors.dask import DaskExecutor

        self.backends = [open_backend(self._context, self.compute_dtype)]
        about = self.normalize, self._device, self.compute_dtype, current_changes()
        open_chunk = functools.partial(_open_chunk, *about)
        return DaskExecutor(
            self._array, self._weights, self._weights_name, open_chunk, self.backends[0], progress
        )

    def export_per_row(self, array: Any) -> Any:
        return array


def _open_chunk(
    normalize: bool,
    device: Device,
    compute_dtype: np.dtype[Any],
    tuning: dict[str, Any],
    chunk: Any,
    weights: HostArray | None,
) -> Shard:
    matrix = as_rows(chunk, "X")
    with tuned(**tuning):
        backend = open_backend(compute_context(matrix.context, device), compute_dtype)
    return Shard(matrix, weights, normalize, backend)


def is_dask(value: Any) -> bool:
    return is_a(value, "dask.array", "Array")


def describe(X: Any, weights: Any, weights_name: str, metric: Any, device: Any) -> Input:
    kind = DaskInput if is_dask(X) else LocalInput
    return kind(unpack_vectors(X, "X"), weights, weights_name, metric, device)


def precision_to_compare(centers: Matrix, data: Input) -> np.dtype[Any]:
    """float64 where rounding the centers to X's precision could change which is nearest."""
    if precision_for(centers.element) <= data.compute_dtype:
        return data.compute_dtype
    values = centers.read(slice(0, centers.shape[0]))
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    # Centers that do not fit at all are refused later.
    is_wider = np.isfinite(rounded).all() and (rounded.astype(np.float64) != values).any()
    return np.dtype(np.float64) if is_wider else data.compute_dtype


def load_centers(matrix: Matrix, name: str, normalize: bool, backend: Backend) -> Array:
    """A checked copy in the working precision, on the backend."""
    shard = Shard(matrix, None, normalize, backend)
    centers, origin = shard.dense(), backend.zeros((1, shard.d))
    lengths = backend.download(
        distances_to_first(Shard.of(backend.dense(centers), backend), origin)
    )
    if not np.isfinite(lengths).all():
        if (row := shard.first_not_finite()) is not None:
            raise ValueError(f"{name} has NaN or infinity in row {row}")
        if not np.isfinite(backend.download(centers)).all():
            raise ValueError(f"{name} does not fit {backend.compute_dtype}: rescale it and X")
    if normalize and not lengths.all():
        raise ValueError(f"metric='cosine' cannot use the zero row {lengths.argmin()} of {name}")
    return centers
