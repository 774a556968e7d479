"""Emulated devices, and each thread's current one."""

import operator
import threading

from .controls import counters, settings
from .errors import ERROR_INVALID_DEVICE, ERROR_NO_DEVICE, CUDARuntimeError

_DEFAULT_MEMORY = 16 << 30
_SHARED_KIB_PER_BLOCK = {"70": 96, "75": 64, "80": 163, "87": 163, "90": 227, "100": 227}


class _ThreadState(threading.local):
    def __init__(self):
        self.device_ids = [0]


_state = _ThreadState()


def get_device_count():
    if settings.device_count == 0:
        raise CUDARuntimeError(ERROR_NO_DEVICE)
    return settings.device_count


def current_device_id():
    get_device_count()
    return _state.device_ids[-1]


def shared_memory_limit():
    """Return the most shared memory, in bytes, that a block can ask for."""
    return _SHARED_KIB_PER_BLOCK.get(settings.compute_capability, 99) << 10


class Device:
    __slots__ = ("id",)

    def __init__(self, device=None):
        if isinstance(device, Device):
            device = device.id
        # As in CuPy, an id that does not exist is refused only when it is used.
        self.id = current_device_id() if device is None else operator.index(device)

    def _require(self):
        if not 0 <= self.id < get_device_count():
            raise CUDARuntimeError(ERROR_INVALID_DEVICE)

    def __enter__(self):
        self._require()
        _state.device_ids.append(self.id)
        return self

    def __exit__(self, *exception):
        _state.device_ids.pop()

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    @property
    def compute_capability(self):
        self._require()
        return settings.compute_capability

    @property
    def attributes(self):
        self._require()
        return {
            "MultiProcessorCount": settings.multiprocessors,
            "MaxSharedMemoryPerBlockOptin": shared_memory_limit(),
        }

    @property
    def mem_info(self):
        self._require()
        total = _DEFAULT_MEMORY if settings.memory_limit is None else settings.memory_limit
        return max(total - counters.live_bytes_by_device[self.id], 0), total

    def synchronize(self):
        self._require()
        counters.add(host_waits=1)
