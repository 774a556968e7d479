"""Shards of this process. Those on different devices work at the same time."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..backends.cuda.devices import bind_thread
from ..data.shard import Shard
from ..progress import Progress
from .base import Executor, Output, Request, add_replies, run_step, run_step_apart


class ThreadExecutor(Executor):
    def __init__(self, shards: list[Shard], progress: Progress) -> None:
        self.shards, self._progress = shards, progress
        self.summaries = [shard.summary for shard in shards]
        self.direct = len(shards) == 1
        self.remote = not self.direct and any(shard.backend.context for shard in shards)
        self._states: list[dict[str, Any]] = [{} for _ in shards]

    def _answer(self, member: int, request: Request) -> Any:
        states, run = self._states[member], run_step if self.direct else run_step_apart
        if request.writes and request.writes not in request.reads:
            states.pop(request.writes, None)  # Freed first, to keep the peak down.
        state, reply = run(
            self.shards[member], [states.get(name) for name in request.reads], request
        )
        if request.writes:
            states[request.writes] = state
        return reply

    def ask(self, requests: dict[int, Request]) -> list[Any]:
        if self.direct:
            return [self._answer(0, request) for request in requests.values()]
        queues: dict[int | None, list[int]] = {}
        for member in requests:
            context = self.shards[member].backend.context
            queues.setdefault(None if context is None else context.device, []).append(member)
        answers: dict[int, Any] = {}

        def work_through(queue: list[int]) -> None:
            for member in queue:
                reply = self._answer(member, requests[member])
                if requests[member].summed and member != queue[0]:
                    answers[queue[0]] = add_replies([answers[queue[0]], reply])
                else:
                    answers[member] = reply

        def on_own_thread(device: int | None, queue: list[int]) -> None:
            bind_thread(device)
            work_through(queue)

        if len(queues) < 2:
            work_through(list(requests))
        else:
            with ThreadPoolExecutor(len(queues), "gpuseed") as pool:
                try:
                    list(pool.map(on_own_thread, queues, queues.values()))
                except BaseException:
                    self._progress.cancelled = True
                    raise
        replies = [answers[member] for member in requests if member in answers]
        return [add_replies(replies)] if next(iter(requests.values())).summed else replies

    def output(self, output: Output) -> Any:
        request = Request(_item_of, (output.item,), (output.state,))
        members = [member for member, summary in enumerate(self.summaries) if summary.n]
        if not members:  # A rank without rows.
            return np.empty((0, *output.tail), output.dtype)
        if len(self.shards) == 1:
            return self._states[0][output.state][output.item]
        return np.concatenate(self.ask(dict.fromkeys(members, request)))


def _item_of(_: Shard, state: Any, item: int) -> Any:
    return state[item]
