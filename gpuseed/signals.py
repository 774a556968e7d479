"""Signals held back while stopping would leave things half done."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

STOP_SIGNALS = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"


@contextmanager
def _handling(number: int, handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Leaves an ignored signal ignored, as under nohup. Only the main thread gets signals."""
    previous = signal.getsignal(number)
    if previous in (signal.SIG_IGN, None) or threading.current_thread() != threading.main_thread():
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextmanager
def stops_deferred() -> Iterator[Callable[[], None]]:
    """Signals that stop the process take effect after the block.

    Yields a function that raises if one has come, so that the block can end early and clean up.
    """
    received: list[int] = []

    def check() -> None:
        if received:
            raise InterruptedError(f"stopped by {signal.Signals(received[0]).name}")

    try:
        with ExitStack() as stack:
            for name in STOP_SIGNALS:
                if hasattr(signal, name):  # Windows has only some.
                    number = getattr(signal, name)
                    stack.enter_context(_handling(number, lambda n, _: received.append(n)))
            yield check
    finally:
        if received:
            signal.raise_signal(received[0])


class InterruptGuard(ExitStack):
    """While entered, Ctrl-C raises only under `allowed(True)`. Elsewhere it waits in `caught`."""

    caught: BaseException | None = None  # What the program's own handler raised.
    _allowed = False

    def __enter__(self) -> InterruptGuard:
        self._previous: Any = signal.getsignal(signal.SIGINT)
        if callable(self._previous):
            self.enter_context(_handling(signal.SIGINT, self._handle))
        return self

    def _handle(self, number: int, frame: FrameType | None) -> None:
        try:
            self._previous(number, frame)
        except BaseException as error:
            self.caught = error
            if self._allowed:
                self._allowed = False  # A second Ctrl-C must not break the report of the first.
                raise

    @contextmanager
    def allowed(self, allowed: bool) -> Iterator[None]:
        before = self._allowed
        try:
            self._allow(allowed)
            yield
        finally:
            self._allowed = False
        self._allow(before)

    def _allow(self, allowed: bool) -> None:
        self._allowed = allowed
        if allowed and self.caught is not None:
            self._allowed = False
            raise self.caught
