"""A source of rows made of sources of rows. An executor carries each request to its shard.

Only centers, totals and sampled rows cross between them, as host arrays.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ..backends.cuda.devices import bind_thread
from ..backends.interface import Array, Backend, HostArray, Totals
from ..progress import Progress
from .source import Groups, Rows, Spread, Summary


class Request(NamedTuple):
    method: str
    arguments: tuple[Any, ...] = ()
    # Whether only the answers' sum matters. Each is as large as the centers, so they are added up
    # on the way, in a fixed order.
    summed: bool = False


def on_host(value: Any, backend: Backend) -> Any:
    """An array, or a tuple that may hold some, with every array on the host."""
    if isinstance(value, tuple):
        items = [on_host(item, backend) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return backend.download(value) if hasattr(value, "shape") and value.shape else value


def answer(rows: Rows, request: Request) -> Any:
    with rows.backend.active(), np.errstate(all="ignore"):
        attribute = getattr(rows, request.method)
        result = attribute(*request.arguments) if callable(attribute) else attribute
        return on_host(result, rows.backend)


class Executor(ABC):
    size: int
    remote = True

    @abstractmethod
    def ask(self, requests: dict[int, Request]) -> list[Any]:
        """One round of communication: each numbered shard's answer, in the same order."""

    @abstractmethod
    def output(self, name: str, members: list[int], backend: Backend) -> Any: ...


class ThreadExecutor(Executor):
    """Shards of this process. Those on different devices work at the same time."""

    def __init__(self, shards: list[Rows], progress: Progress) -> None:
        self.shards, self.size, self.progress = shards, len(shards), progress
        self.remote = any(shard.backend.context is not None for shard in shards)

    def ask(self, requests: dict[int, Request]) -> list[Any]:
        queues: dict[int | None, list[int]] = {}
        for member in requests:
            context = self.shards[member].backend.context
            queues.setdefault(None if context is None else context.device, []).append(member)
        answers: dict[int, Any] = {}

        def work_through(queue: list[int]) -> None:
            for member in queue:
                reply = answer(self.shards[member], requests[member])
                if requests[member].summed and member != queue[0]:
                    answers[queue[0]] += reply
                else:
                    answers[member] = reply

        def on_own_thread(device: int | None, queue: list[int]) -> None:
            bind_thread(device)
            work_through(queue)

        if len(queues) < 2:
            work_through(list(requests))
        else:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(len(queues), "gpuseed") as pool:
                try:
                    list(pool.map(on_own_thread, queues, queues.values()))
                except BaseException:
                    self.progress.cancelled = True
                    raise
        replies = [answers[member] for member in requests if member in answers]
        return [sum(replies)] if next(iter(requests.values())).summed else replies

    def output(self, name: str, members: list[int], backend: Backend) -> HostArray:
        return np.concatenate(self.ask(dict.fromkeys(members, Request("output", (name,)))))


def _ends(masses: list[float]) -> HostArray:
    """Python's floats overflow without a warning, which leaves the message to later checks."""
    return np.array(list(accumulate(masses, initial=0.0)))


class ShardedRows(Rows):
    def __init__(
        self,
        executor: Executor,
        summaries: list[Summary],
        d: int,
        normalize: bool,
        backend: Backend,
    ) -> None:
        self.executor, self.d, self.normalize, self.backend = executor, d, normalize, backend
        self._members = [member for member, summary in enumerate(summaries) if summary.n]
        self._parts = [summaries[member] for member in self._members]
        self._first_rows = np.cumsum([0] + [part.n for part in self._parts])
        self._weight_ends = _ends([part.weight for part in self._parts])
        self._potential_ends = self._weight_ends
        self.summary = Summary(
            int(self._first_rows[-1]),
            float(self._weight_ends[-1]),
            sum(part.positive for part in self._parts),
            executor.remote or any(part.remote for part in self._parts),
        )

    def _ask_all(self, method: str, *arguments: Any, summed: bool = False) -> list[Any]:
        request = Request(method, on_host(arguments, self.backend), summed)
        return self.executor.ask(dict.fromkeys(self._members, request))

    def _ask_owners(self, method: str, owners: HostArray, items: HostArray) -> Any:
        """Sends each item to its shard. Yields the shard, its items' places and its answer."""
        order = np.argsort(owners, kind="stable")
        shards, starts = np.unique(owners[order], return_index=True)
        places = np.split(order, starts[1:])
        requests = {
            self._members[shard]: Request(method, (items[place],))
            for shard, place in zip(shards, places, strict=True)
        }
        return zip(shards, places, self.executor.ask(requests), strict=True)

    def _combined(self, parts: list[Totals]) -> Totals:
        self._potential_ends = _ends([part.potential for part in parts])
        return Totals(float(self._potential_ends[-1]), max(part.largest for part in parts))

    def update_min_distances(self, centers: Array, afresh: bool) -> Totals:
        return self._combined(self._ask_all("update_min_distances", centers, afresh))

    def totals(self) -> Totals:
        return self._combined(self._ask_all("totals"))

    def measure(self, centers: Array) -> Totals:
        return self._combined(self._ask_all("measure", centers))

    def draw(self, points: Array, indices: Array, rows: Array, bounds: Array) -> None:
        backend = self.backend
        points = backend.download(points)
        by_weight, local = np.signbit(points), np.abs(points)
        owners = np.empty(len(points), np.int64)
        for chosen, ends in (by_weight, self._weight_ends), (~by_weight, self._potential_ends):
            sizes = np.minimum(local[chosen], np.nextafter(ends[-1], 0))
            owners[chosen] = ends.searchsorted(sizes, side="right") - 1
            local[chosen] = sizes - ends[owners[chosen]]

        outputs = indices, rows, bounds
        found = [
            out if backend.context is None else np.empty(out.shape, out.dtype) for out in outputs
        ]
        for shard, place, drawn in self._ask_owners("drawn", owners, np.copysign(local, points)):
            found[0][place] = drawn[0] + self._first_rows[shard]
            found[1][place], found[2][place] = drawn[1:]
        for values, out in zip(found, outputs, strict=True):
            if values is not out:
                backend.copy(backend.upload(values), out)

    def take(self, indices: HostArray) -> Array:
        owners = self._first_rows.searchsorted(indices, side="right") - 1
        rows = np.empty((len(indices), self.d), self.backend.compute_dtype)
        for _, place, taken in self._ask_owners("take", owners, indices - self._first_rows[owners]):
            rows[place] = taken
        return self.backend.upload(rows)

    def everything(self) -> tuple[Array, Array | None, Array]:
        rows, weights, bounds = zip(*self._ask_all("everything"), strict=True)
        upload = self.backend.upload
        joined = None if weights[0] is None else upload(np.concatenate(weights, dtype=np.float64))
        return upload(np.concatenate(rows)), joined, upload(np.concatenate(bounds))

    def usable(self, count: int) -> HostArray:
        parts = zip(self._ask_all("usable", count), self._first_rows, strict=False)
        return np.concatenate([rows + first for rows, first in parts])[:count]

    def first_not_finite(self) -> int | None:
        parts = zip(self._ask_all("first_not_finite"), self._first_rows.tolist(), strict=False)
        return next((row + first for row, first in parts if row is not None), None)

    def keep_close(self) -> None:
        self._ask_all("keep_close")

    def forget_labels(self) -> None:
        self._ask_all("forget_labels")

    def relabel(self, centers: Array, groups: Groups | None, anchors: Array | None) -> Array | None:
        return self._ask_all("relabel", centers, groups, anchors, summed=anchors is not None)[0]

    def sums(self, anchors: Array) -> HostArray:
        return self._ask_all("sums", anchors, summed=True)[0]

    def spread(self) -> Spread:
        means, squares = zip(*self._ask_all("spread"), strict=True)
        counts = np.diff(self._first_rows)
        mean = np.average(means, axis=0, weights=counts)
        return Spread(mean, sum(squares) + float(counts @ np.square(means - mean).sum(axis=1)))

    def output(self, name: str) -> Any:
        return self.executor.output(name, self._members, self.backend)
