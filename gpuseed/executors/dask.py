"""The chunks of a Dask array as shards, on whichever scheduler is active.

Every state is a Dask task, so Dask can rebuild it from its graph when a worker is lost.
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

from ..backends.cuda.allocator import trim_private_pools
from ..backends.interface import Backend
from ..backends.threads import single_threaded
from ..data.matrices import as_matrix, as_weights, check_weights_shape, is_a
from ..data.results import export
from ..data.shard import Shard, Summary
from ..progress import Progress
from .base import Executor, Output, Request, add_replies, map_arrays, run_step_apart

OpenShard = Callable[[Any, Any], Shard]
Key = tuple[Any, ...]

INLINE_BYTES = 1 << 16  # A larger request for all chunks is sent once a worker, not once a chunk.
TASK_BYTES = 1 << 11  # About what the scheduler keeps for a task.
SUMMED_AT_ONCE = 4


def _bytes_in(value: Any) -> int:
    sizes: list[int] = []
    map_arrays(lambda array: sizes.append(array.nbytes), value)
    return sum(sizes)


# Neither is a tuple, which Dask would search for tasks and keys.
@dataclass(eq=False, repr=False)
class _Task:
    open_shard: OpenShard
    request: Request
    progress: Progress | None


@dataclass(eq=False, repr=False)
class _Served:
    state: Any
    reply: Any = None

    def __sizeof__(self) -> int:
        """Tells Dask what moving this to another worker would cost."""
        return _bytes_in(self.state)

    def __del__(self) -> None:
        vars(self).clear()  # A worker never hears that a call has ended, but drops its states.
        trim_private_pools()


def _serve(
    task: _Task, height: int, width: int, chunk: Any, weights: Any, *before: _Served | None
) -> _Served:
    if chunk.shape != (height, width):
        raise ValueError(
            f"A chunk of X has the shape {chunk.shape}, but X.chunks says {(height, width)}: "
            "pass chunks= to the function that made X"
        )
    shard = task.open_shard(chunk, weights)
    shard.progress = task.progress or shard.progress
    with single_threaded():
        states = [served and served.state for served in before]
        return _Served(*run_step_apart(shard, states, task.request))


def _reply(served: _Served) -> Any:
    return served.reply


def _reply_only(*arguments: Any) -> Any:
    return _serve(*arguments).reply


def _output(task: _Task, chunk: Any, served: _Served | None) -> Any:
    shard, (output,) = task.open_shard(chunk, None), task.request.arguments
    values = served.state[output.item] if served else np.empty((0, *output.tail), output.dtype)
    return export(values, shard.backend, chunk, shard.matrix.context)


def _summary(shard: Shard) -> Summary:
    return shard.summary


def _if_one_array(_: Shard, state: Any) -> Any:
    return state if hasattr(state, "shape") else None


def _new_name(purpose: str) -> str:
    return f"gpuseed_{purpose}-{uuid.uuid4().hex}"


def _add_up(graph: dict[Any, Any], keys: list[Key]) -> Key:
    """Extends `graph` by a tree of sums, and returns its root."""
    while len(keys) > 1:
        name = _new_name("sum")
        level = {
            (name, i): (add_replies, keys[i : i + SUMMED_AT_ONCE])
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

    keeps_shards = False

    def __init__(
        self,
        array: Any,
        weights: Any,
        weights_name: str,
        open_shard: OpenShard,
        backend: Backend,
        progress: Progress,
    ) -> None:
        self._open_shard, self._backend = open_shard, backend
        # Computed once, in chunks of whole rows.
        self._array = (array.rechunk({1: -1}) if array.numblocks[1] > 1 else array).persist()
        self._get = dask.base.get_scheduler(collections=[self._array])
        client = getattr(self._get, "__self__", None)
        self._client: Any = client if is_a(client, "distributed", "Client") else None
        # Tasks in this process report to the bar, and learn from it that the call has ended.
        self._progress = progress if self._get in (dask.threaded.get, dask.get) else None
        self._heights: tuple[int, ...] = self._array.chunks[0]
        size = len(self._heights)
        self._chunks: list[Key] = [(self._array.name, i, 0) for i in range(size)]
        self._weights: list[Any] = [None] * size
        self._states: dict[str, dict[int, Key]] = {}
        self._history: dict[str, int] = {}  # What the scheduler keeps to rebuild each, in bytes.
        # What those keys stand for: futures on a cluster, and else the values.
        self._held: dict[Any, Any] = dict(self._array.dask)
        if weights is not None:
            pieces = _cut_weights(weights, self._heights, weights_name)
            for member, piece in enumerate(dask.persist(*pieces)):
                self._weights[member], self._held[piece.key] = piece.key, piece.dask[piece.key]
        if weights is None:
            self.summaries = [Summary(n, n, n, remote=True) for n in self._heights]
        else:
            self.summaries = self.ask(dict.fromkeys(range(size), Request(_summary)))

    def _graph_of(self, keys: list[Any]) -> dict[Any, Any]:
        return {key: self._held[key] for key in keys if key is not None}

    def _task(self, request: Request) -> _Task:
        # A copy, because Dask may run it again after the caller has reused its arrays.
        return _Task(self._open_shard, copy.deepcopy(request), self._progress)

    def _run(self, graph: dict[Any, Any], kept: list[Key], fetched: list[Key]) -> list[Any]:
        """Holds the results at `kept` where they were computed, and returns those at `fetched`."""
        on_cluster = kept and self._client
        try:
            results = self._get(graph, kept + fetched, **({"sync": False} if on_cluster else {}))
        except BaseException:
            if self._progress:
                self._progress.cancelled = True
            raise
        self._held.update(zip(kept, results, strict=False))
        replies = list(results[len(kept) :])
        return self._client.gather(replies) if on_cluster and replies else replies

    def _keep(self, state: str, keys: dict[int, Key]) -> None:
        for key in self._states.pop(state, {}).values():
            del self._held[key]
        self._states[state] = keys

    def forget(self, state: str) -> None:
        """It takes no round: Dask frees what nobody holds."""
        self._keep(state, {})
        self._history.pop(state, None)

    def ask(self, requests: dict[int, Request]) -> list[Any]:
        first = next(iter(requests.values()))
        name, reply_name = _new_name(first.step.__name__.strip("_")), _new_name("reply")
        graph: dict[Any, Any] = {}
        common: Any = self._task(first)
        size = _bytes_in(first.arguments)
        if size > INLINE_BYTES and sum(request is first for request in requests.values()) > 1:
            key = _new_name("request")
            graph[key], common = common, key
        for member, request in requests.items():
            states = [self._states.get(state, {}).get(member) for state in request.reads]
            inputs = [self._chunks[member], self._weights[member], *states]
            task = common if request is first else self._task(request)
            shape = self._heights[member], self._array.shape[1]
            graph |= self._graph_of(inputs)
            graph[name, member] = (_serve if first.writes else _reply_only, task, *shape, *inputs)
            if first.writes:
                graph[reply_name, member] = _reply, (name, member)
        served: dict[int, Key] = {member: (name, member) for member in requests}
        fetched: list[Key] = [(reply_name if first.writes else name, member) for member in requests]
        if first.summed:
            fetched = [_add_up(graph, fetched)]
        replies = self._run(graph, list(served.values()) if first.writes else [], fetched)
        if first.writes:
            self._keep(first.writes, served)
            earlier = self._history.get(first.writes, 0) if first.writes in first.reads else 0
            size = size if size > INLINE_BYTES else size * len(requests)
            self._history[first.writes] = earlier + size + TASK_BYTES * len(requests)
            if self._client and earlier > 4 * sum(self._heights):
                self._checkpoint(first.writes)
        return replies

    def _checkpoint(self, state: str) -> None:
        """Gives the scheduler the labels themselves, once they are smaller than their history."""
        members, name = list(self._states[state]), _new_name("checkpoint")
        arrays = self.ask(dict.fromkeys(members, Request(_if_one_array, reads=(state,))))
        self._history[state] = 0
        if arrays[0] is not None:
            graph = {(name, i): (_Served, array) for i, array in zip(members, arrays, strict=True)}
            self._run(graph, list(graph), [])
            self._keep(state, dict(zip(members, graph, strict=True)))

    def output(self, output: Output) -> Any:
        states, tail = self._states[output.state], output.tail
        task, label = self._task(Request(_output, (output,))), _new_name(output.state)
        graph = self._graph_of([*self._chunks, *states.values()])
        for member, chunk in enumerate(self._chunks):
            graph[(label, member) + (0,) * len(tail)] = (_output, task, chunk, states.get(member))
        like, nothing = self._array._meta, np.empty((0, *tail), output.dtype)
        return dask.array.Array(
            graph,
            label,
            (self._heights, *((width,) for width in tail)),
            meta=export(nothing, self._backend, like, as_matrix(like, "X").context),
        ).persist(optimize_graph=False)
