"""Threads over blocks of rows, as many as the user's limits allow BLAS.

BLAS is held to one thread meanwhile, so that the work between products runs in parallel too.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..interface import Item, Result
from . import blas

# Past this, the interpreter lock is the limit and each thread only costs scratch memory.
MAX_THREADS = 16

_this_thread = threading.local()


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def single_threaded() -> Iterator[None]:
    """For work that something else already runs side by side."""
    before = getattr(_this_thread, "alone", False)
    _this_thread.alone = True
    try:
        yield
    finally:
        _this_thread.alone = before


def _run_alone(work: Callable[[Item], Result], item: Item) -> Result:
    with single_threaded(), np.errstate(all="ignore"):
        return work(item)


class Threads:
    """A pool that starts on first use and ends with the call."""

    def __init__(self) -> None:
        self.count = 1
        self._pool: Any = None

    @contextmanager
    def active(self) -> Iterator[None]:
        # Overflow and NaN are found in the results, where the row at fault can be named.
        with blas.held() as allowed, np.errstate(all="ignore"):
            self.count = min(allowed, _usable_cores(), MAX_THREADS)
            try:
                yield
            finally:
                if self._pool is not None:
                    self._pool.shutdown(cancel_futures=True)
                    self._pool = None

    @property
    def alone(self) -> bool:
        return self.count < 2 or getattr(_this_thread, "alone", False)

    def _submit(self, work: Callable[[Item], Result], item: Item) -> Any:
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.count, "gpuseed", blas.hold_this_thread)
        return self._pool.submit(_run_alone, work, item)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        if len(items) < 2 or self.alone:
            yield from map(work, items)
            return
        pending: deque[Any] = deque()
        if len(items) <= self.count:  # Working is quicker than sleeping and being woken.
            pending.extend(self._submit(work, item) for item in items[1:])
            yield _run_alone(work, items[0])
        else:
            for item in items:
                pending.append(self._submit(work, item))
                if len(pending) > 3 * self.count:
                    yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def each(self, work: Callable[[Item], None], items: Sequence[Item]) -> None:
        deque(self.map(work, items), maxlen=0)
