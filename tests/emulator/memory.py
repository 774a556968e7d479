"""Device allocations, pointers into them, memory pools and pinned host memory."""

import collections
import contextlib
import math
import operator
import threading

import numpy as np

from .controls import counters, settings
from .devices import current_device_id
from .errors import ERROR_INVALID_VALUE, CUDARuntimeError, OutOfMemoryError
from .pages import take_pages

POISON = 0xFF
# CuPy aligns to 512 bytes. The least that vector loads need keeps the guard page close.
_ALIGNMENT = 16


class Allocation:
    """Poisoned bytes on the current device that end, but for padding, at a guard page."""

    _pages = None

    def __init__(self, size, pool=None):
        self.size = size
        self.device_id = current_device_id()
        live = counters.live_bytes_by_device[self.device_id]
        if settings.memory_limit is not None and size and live + size > settings.memory_limit:
            raise OutOfMemoryError(size, live)

        pages = take_pages(size)
        start = len(pages.bytes) - (size + -size % _ALIGNMENT)
        self.address = pages.address + start if size else 0
        self.bytes = pages.bytes[start : start + size]
        self._padding = pages.bytes[start + size :]
        (pages.bytes if settings.checks else self._padding).fill(POISON)
        self._intact_padding = self._padding.tobytes()

        # Bound here because module globals may be gone when __del__ runs at exit.
        self._ledgers = [counters.add_live_bytes] + ([pool._add_used_bytes] if pool else [])
        self._pages = pages
        for ledger in self._ledgers:
            ledger(self.device_id, size)

    def __del__(self):
        if self._pages is not None:
            self._pages.release()
            for ledger in self._ledgers:
                ledger(self.device_id, -self.size)

    def was_overrun(self):
        """Tell whether something wrote past the end but short of the guard page."""
        return self._padding.tobytes() != self._intact_padding


class MemoryPointer:
    __slots__ = ("_allocation", "ptr")

    def __init__(self, allocation, address):
        self._allocation = allocation
        self.ptr = address

    def _bytes(self, size):
        start = self.ptr - self._allocation.address
        if not 0 <= operator.index(size) <= self._allocation.size - start:
            raise CUDARuntimeError(ERROR_INVALID_VALUE)
        return self._allocation.bytes[start : start + size]

    def copy_from_device_async(self, src, size):
        if not isinstance(src, MemoryPointer):
            raise TypeError(f"expected a MemoryPointer, got {type(src).__name__}")
        if size == 0:
            return
        destination, source = self._bytes(size), src._bytes(size)
        if np.may_share_memory(destination, source):
            raise ValueError("a device copy between overlapping ranges is undefined")
        destination[:] = source
        counters.add_launch("<copy>")

    def memset_async(self, value, size):
        if size == 0:
            return
        self._bytes(size).fill(operator.index(value) & 0xFF)
        counters.add_launch("<memset>")


class MemoryPool:
    """Reports, as CuPy's does, that it keeps freed memory until `free_all_blocks`."""

    def __init__(self):
        self._lock = threading.RLock()
        self._used = collections.Counter()
        self._held = collections.Counter()

    def _add_used_bytes(self, device_id, change):
        with self._lock:
            self._used[device_id] += change
            self._held[device_id] = max(self._held[device_id], self._used[device_id])

    def malloc(self, size):
        allocation = Allocation(operator.index(size), self)
        return MemoryPointer(allocation, allocation.address)

    def total_bytes(self):
        return self._held[current_device_id()]

    def free_all_blocks(self):
        with self._lock:
            self._held[current_device_id()] = self._used[current_device_id()]


class _ThreadState(threading.local):
    allocator = None


_state = _ThreadState()


@contextlib.contextmanager
def using_allocator(allocator=None):
    previous, _state.allocator = _state.allocator, allocator
    try:
        yield
    finally:
        _state.allocator = previous


def allocate(size):
    return Allocation(size) if _state.allocator is None else _state.allocator(size)._allocation


class _PinnedBuffer(bytearray):
    """Marks the arrays built on it as pinned."""


def empty_pinned(shape, dtype=float):
    # Like CuPy's, this refuses a bare NumPy integer as the shape.
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    buffer = _PinnedBuffer(math.prod(shape) * np.dtype(dtype).itemsize)
    np.frombuffer(buffer, np.uint8).fill(POISON)
    return np.ndarray(shape, dtype, buffer)


def is_pinned(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, _PinnedBuffer)
