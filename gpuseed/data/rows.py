"""All rows of X as algorithms see them: shards that run steps, wherever those are."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from ..backends.interface import Backend
from ..backends.records import Array, HostArray, Totals
from ..executors.base import Executor, Request, on_host
from ..executors.threads import ThreadExecutor
from ..progress import Progress
from .shard import Shard, Summary

Step = Callable[..., Any]


class Rows:
    """Arguments and replies may be on the host or on `backend`, so their users upload them."""

    def __init__(self, executor: Executor, d: int, normalize: bool, backend: Backend) -> None:
        self.executor, self.d, self.normalize, self.backend = executor, d, normalize, backend
        self._members = [member for member, part in enumerate(executor.summaries) if part.n]
        self.parts = [executor.summaries[member] for member in self._members]
        self.first_rows = np.cumsum([0] + [part.n for part in self.parts])
        self.summary = Summary(
            int(self.first_rows[-1]),
            float(running_sums([part.weight for part in self.parts])[-1]),
            sum(part.positive for part in self.parts),
            executor.remote or any(part.remote for part in self.parts),
        )
        self._known_finite = False
        self.dropped_columns = 0  # Of sparse X, beside the d that hold values.
        self._sparse = None
        if isinstance(executor, ThreadExecutor) and executor.direct:
            self._sparse = executor.shards[0].sparse
        # The values in an average row of `empty`.
        self.stored_width = self._sparse.count_values() // self.summary.n if self._sparse else d

    @classmethod
    def of(cls, points: Array, backend: Backend) -> Rows:
        """Rows that are on the backend."""
        executor = ThreadExecutor([Shard.of(backend.dense(points), backend)], Progress())
        return cls(executor, points.shape[1], False, backend)

    @property
    def is_sparse(self) -> bool:
        return self._sparse is not None

    def empty(self, count: int) -> Array:
        """Room for rows that are drawn from X. Those of one sparse shard stay sparse."""
        sparse = self._sparse
        return self.backend.empty((count, self.d)) if sparse is None else sparse.empty(count)

    def each(self, step: Step, *arguments: Any, **states: Any) -> list[Any]:
        """Every shard's reply. `states` holds a Request's `reads` and `writes`."""
        if not self.executor.direct:
            arguments = on_host(arguments, self.backend)
        return self.executor.ask(dict.fromkeys(self._members, Request(step, arguments, **states)))

    def total(self, step: Step, *arguments: Any, **states: Any) -> Any:
        return self.each(step, *arguments, summed=True, **states)[0]

    def each_owner(
        self, step: Step, owners: HostArray, items: HostArray, **states: Any
    ) -> Iterator[tuple[int, HostArray, Any]]:
        """Sends each item to its shard. Yields the shard, its items' places and its reply."""
        order = np.argsort(owners, kind="stable")
        shards, starts = np.unique(owners[order], return_index=True)
        places = np.split(order, starts[1:])
        requests = {
            self._members[shard]: Request(step, (items[place],), **states)
            for shard, place in zip(shards, places, strict=True)
        }
        return zip(shards.tolist(), places, self.executor.ask(requests), strict=True)

    def forget(self, state: str) -> None:
        self.each(_nothing, writes=state)

    def join(self, parts: list[Array]) -> Array:
        """The shards' replies as one array on the backend."""
        return self.backend.upload(parts[0] if len(parts) == 1 else np.concatenate(parts))

    def take(self, indices: HostArray) -> Array:
        owners = self.first_rows.searchsorted(indices, side="right") - 1
        rows, local = (
            np.empty((len(indices), self.d), self.backend.compute_dtype),
            indices - self.first_rows[owners],
        )
        for _, places, taken in self.each_owner(Shard.gather, owners, local):
            rows[places] = self.backend.download(taken)
        return self.backend.upload(rows)

    def keep_close(self) -> None:
        if self.executor.keeps_shards:
            remote = any(self.each(_keep_close))
            self.summary = self.summary._replace(remote=remote or self.executor.remote)

    def keep_packed(self, centers: Array) -> None:
        if self.executor.keeps_shards:
            self.each(Shard.keep_packed, centers)

    def check(self, totals: Totals) -> Totals:
        """Refuses rows that are not finite, and distances too large for the compute dtype."""
        if not (totals.finite and totals.potential < np.inf) and not self._known_finite:
            for row, first in zip(self.each(Shard.first_not_finite), self.first_rows, strict=False):
                if row is not None:
                    raise ValueError(f"X has NaN or infinity in row {first + row}")
            self._known_finite = True
        if not totals.potential < np.inf:
            raise ValueError(too_large(self.backend.compute_dtype))
        return totals


def too_large(dtype: np.dtype[Any]) -> str:
    return (
        f"Squared lengths or distances in X, or their weighted sum, do not fit {dtype}: "
        "rescale X or the weights"
    )


def running_sums(masses: list[float]) -> HostArray:
    """Python's floats overflow without a warning, which leaves the message to later checks."""
    return np.array(list(accumulate(masses, initial=0.0)))


def combined(parts: list[Totals]) -> Totals:
    potentials, largest, finite = zip(*parts, strict=True)
    return Totals(float(running_sums(list(potentials))[-1]), max(largest), all(finite))


def _nothing(_: Shard) -> tuple[None, None]:
    return None, None


def _keep_close(shard: Shard) -> bool:
    shard.keep_close()
    return shard.matrix.remote
