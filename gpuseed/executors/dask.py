"""The chunks of a Dask array as shards, on whichever scheduler is active.

A request that changes a shard's state makes a new state from the old one, so Dask can rebuild
any of them from its graph when a worker is lost.
"""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import dask.threaded
import numpy as np

from ..backends.cpu.threads import single_threaded
from ..backends.cuda.allocator import trim_private_pools
from ..backends.interface import Backend
from ..data.matrices import as_matrix, as_weights, check_weights_shape, is_a
from ..data.shard import Shard
from ..data.sharded import Executor, Request, answer
from ..data.source import Summary
from ..data.state import RowState
from ..progress import Progress

OpenShard = Callable[[Any, Any, RowState | None], Shard]
Key = tuple[Any, ...]

INLINE_BYTES = 1 << 16  # A larger request for all chunks is sent once a worker, not once a chunk.
SUMMED_AT_ONCE = 4

_WRITING = {"update_min_distances", "relabel", "usable"}  # These write to the state's arrays.
_KEPT = {*_WRITING, "forget_labels", "measure", "totals"}


# Neither is a tuple, which Dask would search for tasks and keys.
@dataclass(eq=False, repr=False)
class _Task:
    open_shard: OpenShard
    request: Request
    progress: Progress | None


@dataclass(eq=False, repr=False)
class _Served:
    state: RowState
    reply: Any

    def __sizeof__(self) -> int:
        return self.state.__sizeof__()

    def __del__(self) -> None:
        vars(self).clear()  # A worker never hears that a call has ended, but drops its states.
        trim_private_pools()


def _serve(
    task: _Task, height: int, width: int, chunk: Any, weights: Any, before: _Served | None
) -> _Served:
    if chunk.shape != (height, width):
        raise ValueError(
            f"A chunk of X has the shape {chunk.shape}, but X.chunks says {(height, width)}: "
            "pass chunks= to the function that made X"
        )
    shard = task.open_shard(chunk, weights, before.state if before else None)
    shard.progress = task.progress or shard.progress
    with single_threaded():
        with shard.backend.active():
            shard.state = shard.state.copy(shard.backend, task.request.method in _WRITING)
        reply = answer(shard, task.request)
    return _Served(shard.state, reply)


def _reply(served: _Served) -> Any:
    return served.reply


def _reply_only(*arguments: Any) -> Any:
    return _serve(*arguments).reply


def _output(task: _Task, chunk: Any, before: _Served | None) -> Any:
    shard = task.open_shard(chunk, None, before.state if before else None)
    name, nothing, export = task.request.arguments
    values = shard.output(name) if shard.n else nothing
    return export(values, shard.backend, chunk, shard.matrix.context)


def _new_name(purpose: str) -> str:
    return f"gpuseed_{purpose}-{uuid.uuid4().hex}"


def _add_up(graph: dict[Any, Any], keys: list[Key]) -> Key:
    """Extends `graph` by a tree of sums, and returns its root."""
    while len(keys) > 1:
        name = _new_name("sum")
        level = {
            (name, i): (sum, keys[i : i + SUMMED_AT_ONCE])
            for i in range(0, len(keys), SUMMED_AT_ONCE)
        }
        graph.update(level.items())
        keys = list(level)
    return keys[0]


def with_known_shape(array: Any) -> Any:
    """Counting the rows of a filtered array means computing it, so then it is kept."""
    return array.persist().copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def checked_weights(weights: Any, n: int, name: str) -> Any:
    """None, a host array, or a Dask array whose values are checked later, on the workers."""
    if not isinstance(weights, dask.array.Array):
        return None if weights is None else as_weights(weights, n, name)
    weights = with_known_shape(weights)
    check_weights_shape(weights.shape, n, name)
    return weights


def _pieces(array: Any) -> list[Any]:
    return list(array.to_delayed(optimize_graph=False).ravel())


def _cut_weights(weights: Any, heights: tuple[int, ...], name: str) -> list[Any]:
    """Each chunk's weights as a checked host array, not yet computed."""
    if isinstance(weights, np.ndarray):
        weights = dask.array.from_array(weights, (heights,), name=False)
    pieces, starts = _pieces(weights.rechunk((heights,))), np.cumsum((0, *heights)).tolist()
    return [
        dask.delayed(as_weights)(piece, height, name, start)
        for piece, height, start in zip(pieces, heights, starts, strict=False)
    ]


def sum_by_chunk(array: Any, weights: Any, weights_name: str, total: Callable[..., float]) -> float:
    """The sum of `total(chunk, its weights or None)`, each computed where the chunk is."""
    heights, weights = array.chunks[0], checked_weights(weights, len(array), weights_name)
    cut = [None] * len(heights) if weights is None else _cut_weights(weights, heights, weights_name)
    return sum(dask.compute(*map(dask.delayed(total), _pieces(array), cut)))


class DaskExecutor(Executor):
    """A round is one plain graph: a task a chunk, and one more if it leaves a state behind."""

    def __init__(
        self,
        array: Any,
        weights: Any,
        weights_name: str,
        open_shard: OpenShard,
        export: Callable[..., Any],
        progress: Progress,
    ) -> None:
        self._open_shard, self._export = open_shard, export
        # Computed once, in chunks of whole rows.
        self._array = (array.rechunk({1: -1}) if array.numblocks[1] > 1 else array).persist()
        self._get = dask.base.get_scheduler(collections=[self._array])
        # Tasks in this process report to the bar, and learn from it that the call has ended.
        self._progress = progress if self._get in (dask.threaded.get, dask.get) else None
        self._heights: tuple[int, ...] = self._array.chunks[0]
        self.size = len(self._heights)
        self._chunks: list[Key] = [(self._array.name, i, 0) for i in range(self.size)]
        self._weights: list[Any] = [None] * self.size
        self._states: list[Key | None] = [None] * self.size
        # What those keys stand for: futures on a cluster, and else the values.
        self._held: dict[Any, Any] = dict(self._array.dask)
        if weights is not None:
            pieces = _cut_weights(weights, self._heights, weights_name)
            for member, piece in enumerate(dask.persist(*pieces)):
                self._weights[member], self._held[piece.key] = piece.key, piece.dask[piece.key]
        self._width = 0

    def summaries(self) -> list[Summary]:
        if self._weights[0] is None:
            return [Summary(n, n, n, remote=True) for n in self._heights]
        return self.ask(dict.fromkeys(range(self.size), Request("summary")))

    def _graph_of(self, keys: list[Any]) -> dict[Any, Any]:
        return {key: self._held[key] for key in keys if key is not None}

    def _task(self, request: Request) -> _Task:
        # A copy, because Dask may run it again after the caller has reused its arrays.
        return _Task(self._open_shard, copy.deepcopy(request), self._progress)

    def _run(self, graph: dict[Any, Any], kept: list[Key], fetched: list[Key]) -> list[Any]:
        """Holds the results at `kept` where they were computed, and returns those at `fetched`."""
        client = getattr(self._get, "__self__", None)
        on_cluster = kept and is_a(client, "distributed", "Client")
        try:
            results = self._get(graph, kept + fetched, **({"sync": False} if on_cluster else {}))
        except BaseException:
            if self._progress:
                self._progress.cancelled = True
            raise
        self._held.update(zip(kept, results, strict=False))
        replies = list(results[len(kept) :])
        return client.gather(replies) if client and on_cluster else replies

    def ask(self, requests: dict[int, Request]) -> list[Any]:
        first = next(iter(requests.values()))
        if first.method == "keep_close":  # Where chunks stay is for Dask to decide.
            return []
        if first.method == "measure":
            self._width = len(first.arguments[0])
        name, reply_name, keeps = _new_name(first.method), _new_name("reply"), first.method in _KEPT
        graph: dict[Any, Any] = {}
        common: Any = self._task(first)
        large = sum(getattr(value, "nbytes", 0) for value in first.arguments) > INLINE_BYTES
        if large and sum(request is first for request in requests.values()) > 1:
            key = _new_name("request")
            graph[key], common = common, key
        for member, request in requests.items():
            inputs = [self._chunks[member], self._weights[member], self._states[member]]
            task = common if request is first else self._task(request)
            shape = self._heights[member], self._array.shape[1]
            graph |= self._graph_of(inputs)
            graph[name, member] = (_serve if keeps else _reply_only, task, *shape, *inputs)
            if keeps:
                graph[reply_name, member] = _reply, (name, member)
        served: list[Key] = [(name, member) for member in requests]
        fetched: list[Key] = [(reply_name, member) for member in requests] if keeps else served
        if first.summed:
            fetched = [_add_up(graph, fetched)]
        replies = self._run(graph, served if keeps else [], fetched)
        for member in requests if keeps else ():
            self._held.pop(self._states[member], None)
            self._states[member] = name, member
        return replies

    def output(self, name: str, members: list[int], backend: Backend) -> Any:
        dtype = np.dtype(np.int64) if name == "labels" else backend.compute_dtype
        tail = (self._width,) if name == "matrix" else ()
        nothing = np.empty((0, *tail), dtype)
        task = self._task(Request("output", (name, nothing, self._export)))
        label, graph = _new_name(name), self._graph_of([*self._chunks, *self._states])
        for member, inputs in enumerate(zip(self._chunks, self._states, strict=True)):
            graph[(label, member) + (0,) * len(tail)] = (_output, task, *inputs)
        like = self._array._meta
        return dask.array.Array(
            graph,
            label,
            (self._heights, *((width,) for width in tail)),
            meta=self._export(nothing, backend, like, as_matrix(like, "X").context),
        ).persist(optimize_graph=False)
