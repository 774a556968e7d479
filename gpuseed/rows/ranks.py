"""The ranks of a torch.distributed group as shards.

The first rank runs the algorithm and the others answer its requests. If every rank ran it, one
rounding difference between two machines could leave them waiting for different messages.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch.distributed as distributed

from ..backends.interface import Backend, Result
from .sharded import Crew, Request, answer, on_host
from .source import Rows, Summary


class Outcome(NamedTuple):
    """A value, or the error that took its place. Errors travel so that every rank raises."""

    value: Any = None
    error: BaseException | None = None

    @classmethod
    def of(cls, work: Callable[[], Any], prefix: str = "") -> Outcome:
        try:
            return cls(work())
        except Exception as error:
            return cls(error=_portable(error, prefix))

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def _portable(error: Exception, prefix: str) -> BaseException:
    """An error that every rank can unpickle."""
    kinds = TypeError, ValueError, MemoryError, OSError
    kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
    label = "" if isinstance(error, kind) else f"{type(error).__name__}: "
    portable = kind(f"{prefix}{label}{error}")
    portable.__cause__ = error
    return portable


class RankCrew(Crew):
    def __init__(self, group: Any) -> None:
        self._group, self.size = group, distributed.get_world_size(group)
        rank = distributed.get_rank(group)
        self.leading, self._prefix = rank == 0, f"On rank {rank}: "
        self._leader = distributed.get_global_rank(group, 0)

    def gather(self, mine: Any) -> list[Any]:
        everyone = [None] * self.size
        distributed.all_gather_object(everyone, mine, self._group)
        return everyone

    @contextmanager
    def together(self, terms: Callable[[], dict[str, Any]]) -> Iterator[None]:
        """Raises on all ranks if the block fails on any, or if their `terms()` then differ."""
        try:
            yield
            mine = Outcome(terms())
        except Exception as error:
            mine = Outcome(error=_portable(error, self._prefix))
        outcomes = self.gather(mine)
        mine.unwrap()
        everyone = [outcome.unwrap() for outcome in outcomes]
        for name in everyone[0]:
            values = [theirs.get(name) for theirs in everyone]
            if any(value != values[0] for value in values):
                raise ValueError(f"The ranks must agree on {name}, but have {values}")

    def enlist(self, local: Rows) -> list[Summary]:
        """Takes this rank's rows, and returns every rank's summary."""
        self._local = local
        return self.gather(local.summary)

    def _receive(self, messages: list[Any] | None) -> Any:
        mine: list[Any] = [None]
        distributed.scatter_object_list(mine, messages, self._leader, self._group)
        return mine[0]

    def _reply(self, request: Request | None) -> Any:
        outcome = Outcome()
        if request is not None:
            outcome = Outcome.of(lambda: answer(self._local, request), self._prefix)
        outcomes = [None] * self.size if self.leading else None
        distributed.gather_object(outcome, outcomes, self._leader, self._group)
        return outcomes

    def ask(self, requests: dict[int, Request]) -> list[Any]:
        outcomes = self._reply(self._receive([requests.get(rank) for rank in range(self.size)]))
        return [outcomes[rank].unwrap() for rank in requests]

    def run(self, task: Callable[[], Result]) -> Result:
        """Runs `task` on the first rank while the others serve it. All get its result."""
        if self.leading:
            outcome = Outcome.of(lambda: on_host(task(), self._local.backend))
            self._receive([outcome] * self.size)
            return outcome.unwrap()
        while not isinstance(message := self._receive(None), Outcome):
            self._reply(message)
        return message.unwrap()

    def output(self, name: str, members: list[int], backend: Backend) -> Any:
        return self._local.output(name)
