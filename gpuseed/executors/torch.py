"""The ranks of a torch.distributed group as shards.

The first rank runs the algorithm and the others answer its requests. If every rank ran it, one
rounding difference between two machines could leave them waiting for different messages.

For the same reason, Ctrl-C never raises within a collective. It waits, and travels as an error in
the rank's next message. Outside `run`, every collective is a `gather`, so a rank that leaves the
call early meets the others with one last `gather`, wherever they are.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as distributed

from ..backends.threads import Result
from ..data.shard import Summary
from ..progress import Progress
from ..signals import InterruptGuard
from .base import Executor, Output, Request, add_replies, on_host
from .threads import ThreadExecutor

# One request for all of a rank's shards that have rows, or one for each of some, by its number.
Share = Request | dict[int, Request]

POLL_SECONDS = 0.5


class Outcome(NamedTuple):
    """A value, or the error that took its place. Errors travel so that every rank raises."""

    value: Any = None
    error: BaseException | None = None

    @classmethod
    def of(cls, work: Callable[[], Any], prefix: str = "") -> Outcome:
        try:
            return cls(work())
        except BaseException as error:
            return cls(error=_portable(error, prefix))

    def plus(self, other: Outcome) -> Outcome:
        """The first error, or else the sum of the values that there are."""
        if self.error is not None or (other.error is None and other.value is None):
            return self
        if other.error is not None or self.value is None:
            return other
        return Outcome.of(lambda: add_replies([self.value, other.value]))

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def _portable(error: BaseException, prefix: str) -> BaseException:
    """An error that every rank can unpickle."""
    if not isinstance(error, Exception):
        return KeyboardInterrupt(f"{prefix}{str(error) or 'interrupted'}")
    kinds = TypeError, ValueError, MemoryError, OSError
    kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
    label = "" if isinstance(error, kind) else f"{type(error).__name__}: "
    portable = kind(f"{prefix}{label}{error}")
    portable.__cause__ = error
    return portable


class RankExecutor(Executor):
    def __init__(self, group: Any) -> None:
        self._group, self.size = group, distributed.get_world_size(group)
        self._rank = distributed.get_rank(group)
        self._prefix, self._leader = f"On rank {self._rank}: ", self._global(0)
        # NCCL talks through the current GPU, which a backend changes to that of its rows.
        self._gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
        self._guard = InterruptGuard()
        self._others_wait = True  # Whether they will come to another gather.
        self._next_poll = math.inf

    def _global(self, rank: int) -> int:
        return distributed.get_global_rank(self._group, rank)

    def start(self) -> None:
        self._guard.__enter__()

    def finish(self, error: BaseException | None) -> BaseException | None:
        """Tells the others how the call ended here. Returns what to raise in its place, if any."""
        theirs = None
        try:
            if self._others_wait:
                self._exchange(Outcome(error=error and _portable(error, self._prefix)))
                self.gather(None)  # For Ctrl-C on a rank that waited there for a slower one.
        except BaseException as raised:
            theirs = raised if error is None else None
        finally:
            self._guard.close()
        return self._guard.caught or theirs

    def _interrupted(self, outcome: Outcome) -> Outcome:
        """`outcome`, unless this rank has had Ctrl-C."""
        if self._guard.caught is None:
            return outcome
        return Outcome(error=_portable(KeyboardInterrupt(), self._prefix))

    def _attempt(self, work: Callable[[], Any], prefix: str = "") -> Outcome:
        """Local work, which Ctrl-C stops at once."""

        def interruptible() -> Any:
            with self._guard.allowed(True):
                return work()

        return Outcome.of(interruptible, prefix)

    def _exchange(self, mine: Outcome) -> list[Any]:
        """Every rank's value. If any has an error, all raise."""
        mine = self._interrupted(mine)
        outcomes: list[Any] = [None] * self.size
        self._others_wait = False
        distributed.all_gather_object(outcomes, mine, self._group)
        mine.unwrap()
        values = [outcome.unwrap() for outcome in outcomes]
        self._others_wait = True
        return values

    def gather(self, mine: Any) -> list[Any]:
        return self._exchange(Outcome(mine))

    @contextmanager
    def together(self, terms: Callable[[], dict[str, Any]]) -> Iterator[None]:
        """Raises on all ranks if the block fails on any, or if their `terms()` then differ."""
        try:
            with self._guard.allowed(True):
                yield
            mine = Outcome(terms())
        except Exception as error:
            mine = Outcome(error=_portable(error, self._prefix))
        everyone = self._exchange(mine)
        for name in dict.fromkeys(name for theirs in everyone for name in theirs):
            values = [theirs[name] for theirs in everyone if name in theirs]
            if any(value != values[0] for value in values):
                raise ValueError(f"The ranks must agree on {name}, but have {values}")

    def enlist(self, local: ThreadExecutor) -> None:
        """Takes this rank's shards, and learns of all the others."""
        self._local, local.direct = local, False
        by_rank: list[list[Summary]] = self.gather(local.summaries)
        self.summaries = [summary for theirs in by_rank for summary in theirs]
        self._homes = [(rank, i) for rank, theirs in enumerate(by_rank) for i in range(len(theirs))]

    def _broadcast(self, message: Request | Outcome | None = None) -> Any:
        """The first rank's message. None says that a scatter follows."""
        box = [message]
        distributed.broadcast_object_list(box, self._leader, self._group)
        return box[0]

    def _scatter(self, requests: list[Share | None] | None = None) -> Any:
        box: list[Any] = [None]
        distributed.scatter_object_list(box, requests, self._leader, self._group)
        return box[0]

    def _reply(self, share: Share | None) -> Any:
        """On the first rank, returns every rank's outcome, or just their sum."""
        outcome, requests = Outcome(), share
        if isinstance(share, Request):
            requests = {i: share for i, part in enumerate(self._local.summaries) if part.n}
        if isinstance(requests, dict) and requests:
            outcome = self._attempt(lambda: tuple(self._local.ask(requests)), self._prefix)
        outcome = self._interrupted(outcome)
        if isinstance(share, Request) and share.summed:
            return self._add_up(outcome)
        outcomes = [None] * self.size if self._rank == 0 else None
        distributed.gather_object(outcome, outcomes, self._leader, self._group)
        return outcomes

    def _add_up(self, mine: Outcome) -> Outcome:
        """Along a binary tree. Unlike `distributed.reduce`, this carries errors too."""
        step = 1
        while step < self.size and not self._rank & step:
            if self._rank + step < self.size:
                theirs: list[Any] = [None]
                distributed.recv_object_list(theirs, self._global(self._rank + step), self._group)
                mine = mine.plus(theirs[0])
            step *= 2
        if self._rank:
            distributed.send_object_list([mine], self._global(self._rank - step), self._group)
        return mine

    def ask(self, requests: dict[int, Request]) -> list[Any]:
        first = next(iter(requests.values()))
        # A scatter would hold a copy of a common request for each rank.
        is_for_all = len(requests) == sum(part.n > 0 for part in self.summaries)
        common = is_for_all and all(request is first for request in requests.values())
        shares: dict[int, Any] = {}
        for member, request in requests.items():
            rank, number = self._homes[member]
            shares.setdefault(rank, {})[number] = request
        outcomes = self._round(first if common else None, shares)
        if first.summed:
            return list(outcomes.unwrap())
        values = [outcome.unwrap() for outcome in outcomes]  # Idle ranks report Ctrl-C too.
        return [reply for rank in shares for reply in values[rank]]

    def _round(self, common: Request | None, shares: dict[int, Share]) -> Any:
        self._next_poll = math.inf
        with self._guard.allowed(False), torch.cuda.device(self._gpu):
            self._broadcast(common)
            mine = common or self._scatter(list(map(shares.get, range(self.size))))
            outcomes = self._reply(mine)
        self._next_poll = time.monotonic() + POLL_SECONDS
        return outcomes

    def _poll(self) -> None:
        """While the first rank works alone, the others can report Ctrl-C only if it asks."""
        if time.monotonic() >= self._next_poll:
            for outcome in self._round(None, {}):
                outcome.unwrap()

    def run(self, task: Callable[[], Result], progress: Progress) -> Result:
        """Runs `task` on the first rank while the others serve it. All get its result."""
        outcome, self._others_wait = None, False
        if self._rank == 0:
            progress.on_step, self._next_poll = self._poll, time.monotonic() + POLL_SECONDS
            outcome = self._interrupted(
                self._attempt(lambda: on_host(task(), self._local.shards[0].backend))
            )
            progress.on_step = lambda: None  # Or a cycle would keep the rows' arrays.
        with torch.cuda.device(self._gpu):
            while not isinstance(message := self._broadcast(outcome), Outcome):
                self._reply(self._scatter() if message is None else message)
        self._others_wait = message.error is None
        return message.unwrap()

    def output(self, output: Output) -> Any:
        return self._local.output(output)
