"""Holds BLAS to one thread during calls, which may overlap and end in any order."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_lock = threading.Lock()
_holders: set[object] = set()
_limits: dict[Any, int] = {}  # As the first of the holders found them.


@functools.cache
def libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _per_thread(library: Any) -> bool:
    """Whether threadpoolctl limits it for the calling thread, and not for the process."""
    api = library.internal_api
    return api == "mkl" or (api == "openblas" and library.threading_layer == "openmp")


def _set(limits: dict[Any, int]) -> None:
    for library, limit in limits.items():
        library.set_num_threads(limit)
        # Otherwise, threadpoolctl would ignore every other thread's limits from now on.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


def hold_this_thread() -> None:
    """For a thread that starts and ends within `held`."""
    _set(dict.fromkeys(filter(_per_thread, libraries()), 1))


@contextmanager
def held() -> Iterator[int]:
    """Yields the number of threads that BLAS was allowed."""
    token = object()
    mine = {library: library.num_threads for library in filter(_per_thread, libraries())}
    try:
        with _lock:
            if not _holders:
                _limits.update({library: library.num_threads for library in libraries()})
            _holders.add(token)
            _set(dict.fromkeys(_limits if len(_holders) == 1 else mine, 1))
            # Another thread's threadpool_limits overrules ours, and BLAS then does the threading.
            overruled = any(library.num_threads > 1 for library in _limits)
        yield 1 if overruled else min(_limits.values(), default=sys.maxsize)
    finally:
        with _lock:
            _holders.discard(token)
            _set(mine if _holders else _limits | mine)
