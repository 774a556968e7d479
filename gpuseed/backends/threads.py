"""Threads over pieces of work, as many as the user's limits allow BLAS. No limit is changed."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Held while importing or compiling. Those take locks that a forked child could never get back.
# It must be taken before the lock of `logging`, which Numba uses. So that module, which
# `concurrent.futures` imports, has to register its hooks first.
no_fork = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
    )

_this_thread = threading.local()


@functools.cache
def finish_importing_numpy() -> None:
    """It would import these in the middle of a call, `numpy.ma` from within `np.unique`."""
    with no_fork:
        import numpy.ma
        import numpy.random  # noqa: F401


@functools.cache
def _blas_libraries() -> list[Any]:
    with no_fork:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas").lib_controllers


def allowed_threads() -> int:
    if getattr(_this_thread, "alone", False):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [library.num_threads for library in _blas_libraries()]
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    if not limits and requested.isdigit():  # Apple's BLAS reports no limit.
        limits = [int(requested)]
    return max(1, min([cores or 1, *limits]))


@contextmanager
def single_threaded() -> Iterator[None]:
    """For work that something else already runs side by side."""
    before = getattr(_this_thread, "alone", False)
    _this_thread.alone = True
    try:
        yield
    finally:
        _this_thread.alone = before


class Threads:
    """A pool that starts on first use and ends with the call, so no fork inherits it."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._pool is not None:
                self._pool.shutdown()
                self._pool = None

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], max_threads: int = 1 << 10
    ) -> list[Result]:
        """Results in order. Threads take the items in turn, and the calling thread is one."""
        if len(items) == 1:
            return [work(items[0])]
        count = min(len(items), max_threads)
        allowed = allowed_threads() if count > 1 else 1  # Read once: another thread may change it.
        if allowed == 1:
            return list(map(work, items))
        results: list[Any] = [None] * len(items)
        pending = list(range(len(items)))[::-1]

        def work_through() -> None:
            try:
                while True:
                    try:
                        turn = pending.pop()
                    except IndexError:
                        return
                    results[turn] = work(items[turn])
            finally:
                pending.clear()  # After an error or Ctrl-C, the others stop too.

        if self._pool is None:
            self._pool = ThreadPoolExecutor(allowed - 1, "gpuseed")
        helpers = []
        try:
            helpers += [self._pool.submit(work_through) for _ in range(min(count, allowed) - 1)]
            work_through()
            for helper in helpers:
                helper.cancel() or helper.result()
        except BaseException:
            pending.clear()
            self._pool.shutdown()  # Compiled code may still be reading the caller's arrays.
            self._pool = None
            raise
        return results
