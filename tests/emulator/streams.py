"""Streams and events. Work runs at once, so they only count waits and check devices."""

import collections
import itertools
import threading

from .controls import counters
from .devices import current_device_id
from .errors import ERROR_INVALID_HANDLE, CUDARuntimeError

_ANY_DEVICE = -1
_handles = itertools.count(0x1000, 0x10)


class Event:
    __slots__ = ("_device_id",)

    def __init__(self, *, disable_timing=False):
        self._device_id = current_device_id()

    def record(self, stream=None):
        stream = get_current_stream() if stream is None else stream
        if stream._owner() != self._device_id:
            raise CUDARuntimeError(ERROR_INVALID_HANDLE)

    def synchronize(self):
        counters.add(host_waits=1)


class Stream:
    __slots__ = ("_device_id", "ptr")

    def __init__(self, *, non_blocking=False):
        self.ptr = next(_handles)
        self._device_id = current_device_id()

    @classmethod
    def _from_handle(cls, handle):
        stream = cls.__new__(cls)
        stream.ptr = handle
        stream._device_id = _ANY_DEVICE
        return stream

    @classmethod
    def from_external(cls, obj):
        description = obj.__cuda_stream__() if hasattr(obj, "__cuda_stream__") else None
        match description:
            case tuple((0, int(handle))):
                return cls._from_handle(handle)
        raise TypeError("expected an object whose __cuda_stream__() returns (0, handle)")

    def _owner(self):
        return current_device_id() if self._device_id == _ANY_DEVICE else self._device_id

    def __enter__(self):
        if self._owner() != current_device_id():
            raise RuntimeError("This stream was not created on the current device")
        _state.streams[current_device_id()].append(self)
        return self

    def __exit__(self, *exception):
        _state.streams[self._owner()].pop()

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def synchronize(self):
        counters.add(host_waits=1)

    def record(self, event=None):
        event = Event(disable_timing=True) if event is None else event
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, got {type(event).__name__}")


Stream.null = Stream._from_handle(0)


class _ThreadState(threading.local):
    def __init__(self):
        self.streams = collections.defaultdict(lambda: [Stream.null])  # A stack for each device.


_state = _ThreadState()


def get_current_stream():
    return _state.streams[current_device_id()][-1]
