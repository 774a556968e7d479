"""The ranks of a torch.distributed group as shards.

The first rank runs the algorithm and the others answer its requests. If every rank ran it, one
rounding difference between two machines could leave them waiting for different messages.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as distributed

from ..backends.interface import Backend, Result
from .sharded import Crew, Request, answer, on_host
from .source import Rows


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
    portable = kind(f"{prefix}{error}")
    portable.__cause__ = error
    return portable


def _prefix(group: Any) -> str:
    return f"On rank {distributed.get_rank(group)}: "


def agree(group: Any, prepare: Callable[[], Result]) -> list[Result]:
    """Every rank's result of `prepare`. If any rank fails, all raise its error."""
    if not distributed.is_initialized() or not isinstance(group, distributed.ProcessGroup):
        raise TypeError(
            f"group must be a torch.distributed group with this rank in it, not {group!r}"
        )
    mine = Outcome.of(prepare, _prefix(group))
    outcomes: list[Any] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(outcomes, mine, group)
    mine.unwrap()
    return [outcome.unwrap() for outcome in outcomes]


class RankCrew(Crew):
    def __init__(self, group: Any, local: Rows) -> None:
        self._group, self._local = group, local
        self.size = distributed.get_world_size(group)
        self.leading = distributed.get_rank(group) == 0
        self._leader = distributed.get_global_rank(group, 0)

    def _receive(self, messages: list[Any] | None) -> Any:
        mine: list[Any] = [None]
        distributed.scatter_object_list(mine, messages, self._leader, self._group)
        return mine[0]

    def _reply(self, request: Request | None) -> Any:
        outcome = Outcome()
        if request is not None:
            outcome = Outcome.of(lambda: answer(self._local, request), _prefix(self._group))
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
