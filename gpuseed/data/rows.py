"""All rows of X as algorithms see them: shards that run steps, wherever those are."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np

from ..backends.interface import Backend
from ..backends.records import Array, HostArray, Totals
from ..executors.base import Executor, Request, on_host
from ..executors.threads import ThreadExecutor
from ..progress import Progress
from .problems import Problems, naming
from .shard import Shard, Summary, part_of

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
        is_direct = isinstance(executor, ThreadExecutor) and executor.direct
        self.shard = executor.shards[0] if is_direct else None  # type: ignore[attr-defined]
        self._sparse = self.shard and self.shard.sparse
        self.problems = None if self.shard is None else self.shard.problems
        self.count = 1 if self.problems is None else len(self.problems)
        # The values in an average row of `empty`.
        self.stored_width = self._sparse.count_values() // self.summary.n if self._sparse else d

    @classmethod
    def of(cls, points: Array, backend: Backend) -> Rows:
        """Rows that are on the backend."""
        return cls._of_shard(Shard.of(backend.dense(points), backend))

    @classmethod
    def _of_shard(cls, shard: Shard) -> Rows:
        return cls(ThreadExecutor([shard], Progress()), shard.d, shard.normalize, shard.backend)

    def _cut(self, span: slice, problems: Problems | None) -> Rows:
        assert self.shard is not None
        shard = Shard.of(self.shard.view.cut(span), self.backend, self.shard.progress, problems)
        shard.host_weights = part_of(self.shard.host_weights, span)
        return self._of_shard(shard)

    def part(self, span: slice) -> Rows:
        """Some consecutive problems of a batch, in place."""
        assert self.problems is not None
        problems, rows = self.problems.part(span)
        return self._cut(rows, problems)

    @contextmanager
    def alone(self, problem: int) -> Iterator[Rows]:
        """One problem as a single call sees it. In a batch, errors in the block name it."""
        if self.problems is None:
            yield self
            return
        with naming(self.problems.first + problem):
            yield self._cut(self.problems.part(slice(problem, problem + 1))[1], None)

    @property
    def positive(self) -> HostArray:
        """Each problem's rows of positive weight."""
        if self.problems is None or self.shard is None:
            return np.array([self.summary.positive])
        if self.shard.host_weights is None or self.summary.positive == self.summary.n:
            return self.problems.sizes
        return self.problems.sums(self.shard.host_weights > 0).astype(np.int64)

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
        self.executor.forget(state)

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
        if self.problems is not None:
            for b in np.flatnonzero(
                ~np.logical_and(totals.finite, totals.potential < np.inf)
            ).tolist():
                with self.alone(b) as rows:
                    rows.check(totals.of(b))
            return totals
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
    if len(parts) == 1:
        return parts[0]
    potentials, largest, finite = zip(*parts, strict=True)
    return Totals(float(running_sums(list(potentials))[-1]), max(largest), all(finite))


def _keep_close(shard: Shard) -> bool:
    shard.keep_close()
    return shard.matrix.remote
