"""The chunks of a Dask array as shards, on whichever scheduler is active.

A request that changes a shard's state makes a new state from the old one, so Dask can rebuild
any of them from its graph when a worker is lost.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dask
import dask.array
import numpy as np

from ..backends.cpu.threads import single_threaded
from ..backends.interface import Backend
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
    shard = errand.open_shard(chunk, None, before[0])
    return export(chunk, shard.output(*errand.request.arguments), shard.backend)


def whole_rows(array: Any) -> Any:
    """The array, computed once and cut into chunks of whole rows."""
    array = array.persist()
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    return array.rechunk({1: -1}).persist() if array.ndim == 2 and array.numblocks[1] > 1 else array


class DaskCrew(Crew):
    def __init__(
        self, array: Any, weights: Any, open_shard: OpenShard, export: Callable[..., Any]
    ) -> None:
        self._array, self._open_shard, self._export = array, open_shard, export
        self._chunks = list(array.to_delayed(optimize_graph=False).ravel())
        self.size = len(self._chunks)
        self._weights: list[Any] = [None] * self.size
        if weights is not None:
            cut = dask.array.asarray(weights).rechunk((array.chunks[0],)).persist()
            self._weights = list(cut.to_delayed(optimize_graph=False))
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
        errand = self._errand(Request("output", (name,)))
        pieces = [
            dask.array.from_delayed(
                dask.delayed(_output)(errand, self._chunks[i], self._states[i], self._export)
                if i in members
                else dask.delayed(np.empty_like)(self._chunks[i], dtype, shape=(0, *tail)),
                (height, *tail),
                dtype,
                meta=self._array._meta,
            )
            for i, height in enumerate(self._array.chunks[0])
        ]
        return dask.array.concatenate(pieces).persist()
