"""Device and pinned memory, and copies."""

import bisect
import ctypes
import struct

from .bindings import INVALID_VALUE, OUT_OF_MEMORY, DriverError, entry, store_word
from .controls import counters, settings
from .devices import current_device
from .pages import take_pages
from .streams import find_stream, keep_for_queued_work, wait_for

POISON = 0xFF
# CUDA aligns to 256 bytes. The least that vector loads need keeps the guard page close.
_ALIGNMENT = 16
_PAGEABLE, _PINNED, _ON_DEVICE = range(3)  # Values of cudaMemoryType.

_addresses = []  # Sorted.
_allocations = {}


class Allocation:
    """Poisoned bytes that end, but for padding, at a guard page. Pinned ones have no device."""

    def __init__(self, size, device):
        self.size, self.device = size, device
        self._pages = pages = take_pages(size)
        start = len(pages.bytes) - (size + -size % _ALIGNMENT)
        self.address = pages.address + start
        self._padding = pages.bytes[start + size :]
        (pages.bytes if settings.checks else self._padding).fill(POISON)
        self._intact_padding = self._padding.tobytes()

    def __del__(self):
        self._pages.release()

    def was_overrun(self):
        """Tell whether something wrote past the end but short of the guard page."""
        return self._padding.tobytes() != self._intact_padding


def find_allocation(address, size=0):
    """Return the allocation that holds this range, or None for pageable memory."""
    place = bisect.bisect(_addresses, address)
    found = _allocations[_addresses[place - 1]] if place else None
    if found is None or address > found.address + found.size:
        return None
    if address + size > found.address + found.size:
        raise DriverError(INVALID_VALUE, "the range goes past the end of its allocation")
    return found


def _kind(allocation):
    if allocation is None:
        return _PAGEABLE
    return _PINNED if allocation.device is None else _ON_DEVICE


def _allocate(out, size, device):
    allocation = Allocation(size, device)
    _allocations[allocation.address] = allocation
    bisect.insort(_addresses, allocation.address)
    store_word(out, allocation.address)


def _free(address):
    # CUDA would wait for the device here, which would hide a missing wait elsewhere.
    del _addresses[bisect.bisect_left(_addresses, address)]
    allocation = _allocations.pop(address)
    keep_for_queued_work(allocation)
    return allocation


def _free_bytes():
    return max(settings.memory_limit - counters.live_bytes_by_device[current_device()], 0)


@entry
def cudaMemGetInfo(free, total):
    store_word(free, _free_bytes())
    store_word(total, settings.memory_limit)


@entry
def cudaMalloc(out, size):
    if size > _free_bytes():
        raise DriverError(OUT_OF_MEMORY, "out of memory")
    _allocate(out, size, current_device())
    counters.live_bytes_by_device[current_device()] += size
    counters.peak_bytes = max(counters.peak_bytes, counters.live_bytes)


@entry
def cudaFree(address):
    if address:
        allocation = _free(address)
        counters.live_bytes_by_device[allocation.device] -= allocation.size


@entry
def cudaHostAlloc(out, size, flags):
    _allocate(out, size, None)


@entry
def cudaFreeHost(address):
    _free(address)


@entry
def cudaPointerGetAttributes(out, address):
    allocation = find_allocation(address)
    device = allocation.device if _kind(allocation) == _ON_DEVICE else 0
    attributes = struct.pack("iiQQ", _kind(allocation), device, address, address)
    ctypes.memmove(out, attributes, len(attributes))


@entry
def cudaMemsetAsync(address, value, size, handle):
    if _kind(find_allocation(address, size)) != _ON_DEVICE:
        raise DriverError(INVALID_VALUE, "a memset of host memory")
    counters.launches_by_name["<memset>"] += 1
    find_stream(handle).submit(lambda: ctypes.memset(address, value, size))


@entry
def cudaMemcpyAsync(target, source, size, direction, handle):
    stream = find_stream(handle)
    target_kind, source_kind = (_kind(find_allocation(end, size)) for end in (target, source))
    if abs(target - source) < size:
        raise DriverError(INVALID_VALUE, "a copy between overlapping ranges is undefined")
    if target_kind == source_kind == _ON_DEVICE:
        counters.launches_by_name["<copy>"] += 1
    elif target_kind == _ON_DEVICE:
        counters.bytes_to_device += size
    else:
        counters.bytes_to_host += size

    if source_kind == _PAGEABLE:  # It is staged before the call returns, which may block.
        source = ctypes.string_at(source, size)
        counters.host_waits += 1
    stream.submit(lambda: ctypes.memmove(target, source, size))
    if target_kind == _PAGEABLE:
        wait_for(stream.mark())
