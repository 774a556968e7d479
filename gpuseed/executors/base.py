"""Steps, and what an executor must do with them.

A step is a function `step(shard, *states, *arguments)` that runs where a shard lives. Algorithms
keep per-row states there, under names of their own. A step that writes one returns (the new state,
its reply), and any other just its reply. A step may be run again, so it must not change its
inputs unless the executor is `direct`.
A state that is one array may be moved to the host between steps.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends.interface import Backend
from ..data.shard import Shard, Summary


class Request(NamedTuple):
    step: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    reads: tuple[str, ...] = ()  # A state that was never written is None.
    writes: str | None = None
    # Whether only the replies' sum matters. Each is as large as the centers, so they are added up
    # on the way, in a fixed order.
    summed: bool = False


class Output(NamedTuple):
    """A per-row array that a step has left as one item of a state."""

    state: str
    item: int
    dtype: np.dtype[Any]
    tail: tuple[int, ...] = ()  # Its shape after the rows.


class Executor(ABC):
    summaries: list[Summary]  # Of each shard, in the order of their rows.
    remote = True  # Whether a round is slow enough to be worth batching.
    direct = False  # Whether there is one shard, on the algorithm's backend, and no copying.
    keeps_shards = True  # Whether a Shard lasts from one step to the next, with its copies.

    @abstractmethod
    def ask(self, requests: dict[int, Request]) -> list[Any]:
        """One round: each numbered shard's reply in the same order, or just their sum."""

    def forget(self, state: str) -> None:
        members = [member for member, summary in enumerate(self.summaries) if summary.n]
        self.ask(dict.fromkeys(members, Request(_nothing, writes=state)))

    @abstractmethod
    def output(self, output: Output) -> Any:
        """For the rows that this caller passed."""


def _nothing(_: Shard) -> tuple[None, None]:
    return None, None


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of an array, or of each array within tuples."""
    if isinstance(value, tuple):
        items = [map_arrays(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return function(value) if hasattr(value, "shape") and value.shape else value


def on_host(value: Any, backend: Backend) -> Any:
    return map_arrays(backend.download, value)


def add_replies(replies: Sequence[Any]) -> Any:
    """Tuples add up item by item."""
    if isinstance(replies[0], tuple):
        return tuple(map(add_replies, zip(*replies, strict=True)))
    with np.errstate(all="ignore"):
        return sum(replies[1:], replies[0])


def run_step(shard: Shard, states: Sequence[Any], request: Request) -> tuple[Any, Any]:
    """The new state, or None, and the reply."""
    result = request.step(shard, *states, *request.arguments)
    return result if request.writes else (None, result)


def run_step_apart(shard: Shard, states: Sequence[Any], request: Request) -> tuple[Any, Any]:
    """The same away from the algorithm's backend, with the reply on the host."""
    # Overflow and NaN are found in the results, where the row at fault can be named.
    with shard.backend.active(), np.errstate(all="ignore"):
        state, reply = run_step(shard, states, request)
        return state, on_host(reply, shard.backend)
