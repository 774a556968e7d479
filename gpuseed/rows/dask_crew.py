"""The chunks of a Dask array as shards, on whichever scheduler is active.

A request that changes a shard's state makes a new state from the old one, so Dask can rebuild
any of them from its graph when a worker is lost.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

import dask
import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from ..backends.cpu.threads import single_threaded
from ..backends.interface import Backend
from .matrices import as_matrix, as_weights
from .shard import RowState, Shard
from .sharded import Crew, Request, answer

OpenShard = Callable[[Any, Any, RowState | None], Shard]

_WRITING = {"tighten", "relabel", "usable"}  # These write to the state's arrays.
_KEPT = {*_WRITING, "forget_labels", "measure", "totals"}


class _Errand:
    """Opaque to Dask, which would otherwise search the arguments for tasks."""

    def __init__(self, open_shard: OpenShard, request: Request) -> None:
        self.open_shard, self.request = open_shard, request


def _serve(errand: _Errand, chunk: Any, weights: Any, before: Any) -> tuple[RowState, Any]:
    shard = errand.open_shard(chunk, weights, before[0] if before else None)
    with single_threaded():
        with shard.backend.active():
            shard.state = shard.state.copy(shard.backend, errand.request.method in _WRITING)
        return shard.state, answer(shard, errand.request)


def _answer_only(errand: _Errand, chunk: Any, weights: Any, before: Any) -> Any:
    return _serve(errand, chunk, weights, before)[1]


def _output(errand: _Errand, chunk: Any, before: Any, export: Callable[..., Any]) -> Any:
    shard = errand.open_shard(chunk, None, before[0] if before else None)
    name, nothing = errand.request.arguments
    values = shard.output(name) if shard.n else nothing
    return export(values, shard.backend, chunk, shard.matrix.place)


def with_known_shape(array: Any) -> Any:
    """Counting the rows of a filtered array means computing it, so then it is kept."""
    return array.persist().copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _pieces(array: Any) -> list[Any]:
    return list(array.to_delayed(optimize_graph=False).ravel())


def _cut_weights(weights: Any, heights: tuple[int, ...], name: str) -> list[Any]:
    """Each chunk's weights as a host array, checked once."""
    if isinstance(weights, np.ndarray):
        weights = dask.array.from_array(weights, (heights,), name=False)
    pieces, starts = _pieces(weights.rechunk((heights,))), np.cumsum((0, *heights)).tolist()
    checked = [
        dask.delayed(as_weights)(piece, height, name, start)
        for piece, height, start in zip(pieces, heights, starts, strict=False)
    ]
    return list(dask.persist(*checked, optimize_graph=False))


class DaskCrew(Crew):
    def __init__(
        self,
        array: Any,
        weights: Any,
        weights_name: str,
        open_shard: OpenShard,
        export: Callable[..., Any],
    ) -> None:
        self._open_shard, self._export = open_shard, export
        # Computed once, in chunks of whole rows.
        self._array = (array.rechunk({1: -1}) if array.numblocks[1] > 1 else array).persist()
        self._chunks = _pieces(self._array)
        self.size = len(self._chunks)
        self._weights: list[Any] = [None] * self.size
        if weights is not None:
            self._weights = _cut_weights(weights, self._array.chunks[0], weights_name)
        self._states: list[Any] = [None] * self.size
        self._width = 0

    def _errand(self, request: Request) -> Any:
        return dask.delayed(_Errand(self._open_shard, request), traverse=False)

    def ask(self, requests: dict[int, Request]) -> list[Any]:
        request = next(iter(requests.values()))
        if request.method == "keep_close":  # Where chunks stay is for Dask to decide.
            return []
        if request.method == "measure":
            self._width = len(request.arguments[0])
        distinct = {id(request): request for request in requests.values()}
        errands = {key: self._errand(request) for key, request in distinct.items()}
        kept = request.method in _KEPT
        tasks = [
            dask.delayed(_serve if kept else _answer_only)(
                errands[id(request)], self._chunks[i], self._weights[i], self._states[i]
            )
            for i, request in requests.items()
        ]
        if kept:
            served = dask.persist(*tasks, optimize_graph=False)
            for member, state in zip(requests, served, strict=True):
                self._states[member] = state
            tasks = [pair[1] for pair in served]
        return list(dask.compute(*tasks, optimize_graph=False))

    def output(self, name: str, members: list[int], backend: Backend) -> Any:
        dtype = np.dtype(np.int64) if name == "labels" else backend.real
        tail = (self._width,) if name == "matrix" else ()
        nothing = np.empty((0, *tail), dtype)
        errand = self._errand(Request("output", (name, nothing)))
        pieces = [
            dask.delayed(_output)(errand, chunk, state, self._export)
            for chunk, state in zip(self._chunks, self._states, strict=True)
        ]
        label = f"gpuseed-{name}-{uuid.uuid4().hex}"
        layer = {(label, i) + (0,) * len(tail): piece.key for i, piece in enumerate(pieces)}
        like = self._array._meta
        return dask.array.Array(
            HighLevelGraph.from_collections(label, layer, pieces),
            label,
            (self._array.chunks[0], *((width,) for width in tail)),
            meta=self._export(nothing, backend, like, as_matrix(like, "X").place),
        ).persist()
