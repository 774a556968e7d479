"""Turns what the caller passed as X into a source of rows, and results back into its kind."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from .arguments import is_cosine, parse_device
from .backends import open_backend
from .backends.cuda.devices import find_place
from .backends.interface import Array, Backend, HostArray, Place
from .progress import Progress
from .rows.matrices import Matrix, as_rows, as_weights, element_of, is_a, precision_for
from .rows.shard import RowState, Shard
from .rows.sharded import LocalCrew, Request, ShardedRows
from .rows.source import Rows

Device = tuple[str | None, int | None]


def compute_place(matrix: Matrix, device: Device) -> Place | None:
    kind, number = device
    if kind == "cpu":
        return None
    if kind is None or (matrix.place is not None and number in (None, matrix.place.device)):
        return matrix.place
    return find_place(number)


def export(like: Any, array: Array, backend: Backend, home: Place | None) -> Any:
    """`array`, from the host or `backend`, in the kind of `like`, which is at `home`."""
    if home is not backend.place and not isinstance(array, np.ndarray):
        with backend.active():
            array = backend.download(array)
    if home is None:
        return _as_kind(like, array)
    destination = open_backend(home, backend.real)
    with destination.active():
        return _as_kind(like, destination.upload(array))


def _as_kind(like: Any, array: Array) -> Any:
    on_host = isinstance(array, np.ndarray)
    if is_a(like, "torch", "Tensor"):
        torch = sys.modules["torch"]
        return torch.from_numpy(array) if on_host else torch.from_dlpack(array)
    if isinstance(like, np.ndarray) or is_a(like, "cupy", "ndarray"):
        return array
    if hasattr(like, "__dlpack__") and hasattr(like, "__array_namespace__"):
        namespace = like.__array_namespace__()
        return (
            namespace.asarray(array, device=like.device)
            if on_host
            else namespace.from_dlpack(array)
        )
    return array


def _is_shard_list(value: Any) -> bool:
    return (
        isinstance(value, list | tuple) and bool(value) and len(getattr(value[0], "shape", ())) == 2
    )


class Input:
    """One array, or a list of arrays that are row shards."""

    def __init__(self, X: Any, weights: Any, weights_name: str, metric: Any, device: Any) -> None:
        self.unit, self._device = is_cosine(metric), parse_device(device)
        self._weights_name = weights_name
        self._describe(X, weights)

    def _describe(self, X: Any, weights: Any) -> None:
        if _is_shard_list(X):
            self._like = X[0]
            self._matrices = [as_rows(shard, f"X[{i}]") for i, shard in enumerate(X)]
        else:
            self._like, self._matrices = X, [as_rows(X, "X")]
        heights, widths = zip(*(matrix.shape for matrix in self._matrices), strict=True)
        if len(set(widths)) > 1:
            raise ValueError(f"The shards of X must have one width, not {sorted(set(widths))}")
        self.n, self.d = sum(heights), widths[0]
        self.real: np.dtype[Any] = max(precision_for(matrix.element) for matrix in self._matrices)
        self._home = self._matrices[0].place
        self._places = [compute_place(matrix, self._device) for matrix in self._matrices]
        self.weighted = weights is not None
        self._weights = self._split_weights(weights, heights)

    def _split_weights(self, weights: Any, heights: tuple[int, ...]) -> list[Any]:
        name = self._weights_name
        if weights is None:
            return [None] * len(heights)
        per_shard = isinstance(weights, list | tuple) and len(weights) == len(heights)
        if per_shard and (isinstance(weights[0], list) or getattr(weights[0], "ndim", 0)):
            return [as_weights(weights[i], n, f"{name}[{i}]") for i, n in enumerate(heights)]
        whole = as_weights(weights, self.n, name)
        return [whole] if len(heights) == 1 else np.split(whole, np.cumsum(heights)[:-1])

    def open(self, progress: Progress) -> Rows:
        self.backends = [open_backend(place, self.real) for place in self._places]
        shards: list[Rows] = [
            Shard(matrix, weights, self.unit, backend, progress)
            for matrix, weights, backend in zip(
                self._matrices, self._weights, self.backends, strict=True
            )
        ]
        if len(shards) == 1:
            return shards[0]
        summaries = [shard.summary for shard in shards]
        return ShardedRows(
            LocalCrew(shards, progress), summaries, self.d, self.unit, self.backends[0]
        )

    def export(self, array: Array) -> Any:
        return export(self._like, array, self.backends[0], self._home)

    def export_per_row(self, array: Any) -> Any:
        return self.export(array)


def _open_chunk(
    unit: bool,
    device: Device,
    real: np.dtype[Any],
    chunk: Any,
    weights: Any,
    state: RowState | None,
) -> Shard:
    matrix = as_rows(chunk, "X")
    checked = None if weights is None else as_weights(weights, matrix.shape[0], "sample_weight")
    return Shard(
        matrix, checked, unit, open_backend(compute_place(matrix, device), real), state=state
    )


def _export_like_chunk(chunk: Any, array: Array, backend: Backend) -> Any:
    return export(chunk, array, backend, as_rows(chunk, "X").place)


class DaskInput(Input):
    def _describe(self, X: Any, weights: Any) -> None:
        from .rows.dask_crew import whole_rows

        if X.ndim != 2 or X.shape[1] == 0:
            raise ValueError(f"X must have the shape (rows, columns), not {X.shape}")
        self.real = precision_for(element_of(X.dtype, "X"))
        self._array, self._like = whole_rows(X), X._meta
        self.n, self.d = self._array.shape
        self.weighted = weights is not None
        if is_a(weights, "dask.array", "Array"):
            weights = whole_rows(weights)
            if weights.shape != (self.n,):
                raise ValueError(
                    f"{self._weights_name} must have the shape ({self.n},), not {weights.shape}"
                )
        elif self.weighted:
            weights = as_weights(weights, self.n, self._weights_name)
        self._all_weights = weights

    def open(self, progress: Progress) -> Rows:
        from .rows.dask_crew import DaskCrew

        sample = as_rows(np.empty_like(self._like, shape=(0, self.d)), "X")
        self._home = sample.place
        self.backends = [open_backend(compute_place(sample, self._device), self.real)]
        open_chunk = functools.partial(_open_chunk, self.unit, self._device, self.real)
        crew = DaskCrew(self._array, self._all_weights, open_chunk, _export_like_chunk)
        summaries = crew.ask(dict.fromkeys(range(crew.size), Request("summary")))
        return ShardedRows(crew, summaries, self.d, self.unit, self.backends[0])

    def export_per_row(self, array: Any) -> Any:
        return array


def describe(X: Any, weights: Any, weights_name: str, metric: Any, device: Any) -> Input:
    kind = DaskInput if is_a(X, "dask.array", "Array") else Input
    return kind(X, weights, weights_name, metric, device)


def check_centers(value: Any, name: str, data: Input) -> Matrix:
    matrix = as_rows(value, name)
    if matrix.shape[1] != data.d:
        raise ValueError(f"{name} has {matrix.shape[1]} columns, but X has {data.d}")
    return matrix


def load_centers(matrix: Matrix, name: str, rows: Rows) -> Array:
    """Centers in the working precision on the rows' backend, which must not be written to."""
    backend = rows.backend
    shard = Shard(matrix, None, rows.unit, backend)
    centers = shard.dense()
    lengths: HostArray = backend.empty(len(centers))
    backend.paired(backend.dense(centers), backend.zeros((1, rows.d)), None, lengths)
    lengths = backend.download(lengths)
    if not np.isfinite(lengths).all():
        shard.refuse_if_not_finite(name)
        if not np.isfinite(backend.download(centers)).all():
            raise ValueError(f"{name} does not fit {backend.real}: rescale it and X")
    if rows.unit and not lengths.all():
        raise ValueError(f"metric='cosine' cannot use the zero row {lengths.argmin()} of {name}")
    return centers
