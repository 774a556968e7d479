"""A progress bar for one call, and the flag that stops its other threads."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .backends.threads import no_fork

DELAY_SECONDS = 2.0


class Progress:
    """`show=None` shows a bar on a terminal once the call has taken two seconds."""

    def __init__(self, show: bool | None = False) -> None:
        self.cancelled = False
        self.on_step: Callable[[], None] = lambda: None  # May raise, to stop the algorithm.
        self._started = time.monotonic()
        self._forced = show is True
        self._wanted = show is not False
        self._bar: Any = None
        self._lock = threading.Lock()  # Shards on several devices report from their own threads.
        self._stage = "", 0, ""
        self._done = self._scanned = 0

    def start(self, label: str, total: int, unit: str) -> None:
        self.close()
        self._stage, self._done, self._scanned = (label, total, unit), 0, 0
        self._draw()

    def reach(self, done: int) -> None:
        self.on_step()
        self._done, self._scanned = done, 0
        self._draw()

    def scanned(self, rows: int) -> None:
        """Counts the rows of a pass, which may be the whole stage or one step of it."""
        if self.cancelled:
            raise KeyboardInterrupt
        with self._lock:
            if self._stage[2] == "row":
                self._done += rows
            else:
                self._scanned += rows
            self._draw()

    def close(self) -> None:
        if self._bar is not None:
            with no_fork:
                self._bar.close()
            self._bar = None

    def _can_show(self) -> bool:
        stream = sys.stderr  # A daemon's may be missing or closed, and a logger's only writes.
        if stream is None or getattr(stream, "closed", False):
            return False
        return self._forced or (hasattr(stream, "isatty") and stream.isatty())

    def _draw(self) -> None:
        if not self._wanted or not self._stage[0]:
            return
        if self._bar is None:
            if not self._forced and time.monotonic() - self._started < DELAY_SECONDS:
                return
            if not self._can_show():
                self._wanted = False
                return
        with no_fork:  # All bars share a lock.
            self._update_bar()

    def _update_bar(self) -> None:
        if self._bar is None:
            from tqdm import tqdm

            label, total, unit = self._stage
            self._bar = tqdm(desc=label, total=total, unit=unit, initial=self._done, miniters=0)
        note = f"{self._scanned:,} rows read" if self._scanned else ""
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(self._done - self._bar.n)
