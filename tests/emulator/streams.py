"""Streams and events. Work runs as late as CUDA allows: when the host waits for it."""

import collections
import itertools
import threading

from .bindings import INVALID_HANDLE, NOT_READY, DriverError, entry, lock, store_int, store_word
from .controls import counters
from .devices import current_device

_PER_THREAD_HANDLE = 2  # 0 and 1 are the legacy default stream.
_NON_BLOCKING = 1

_handles = itertools.count(0x1000, 0x10)
_streams = {}
_events = {}
_busy = {}  # The streams with queued work, as an ordered set.


class Stream:
    def __init__(self, *, legacy=False, blocking=True):
        self.device, self._legacy, self._blocking = current_device(), legacy, blocking
        self._queue = collections.deque()
        self._kept = collections.deque()
        self._done = 0

    def submit(self, work):
        self._follow_implicitly()
        self._append(work)

    def mark(self):
        """Return the point after everything that a new operation here would wait for."""
        self._follow_implicitly()
        return self._end()

    def follow(self, point):
        if point.stream is not self and not point.reached():
            self._append(point.reach)

    def _follow_implicitly(self):
        """A device's legacy stream and its blocking streams wait for each other."""
        for other in list(_busy):
            paired = self._blocking and other._blocking and (self._legacy or other._legacy)
            if paired and other.device == self.device:
                self.follow(other._end())

    def _end(self):
        return Point(self, self._done + len(self._queue))

    def _append(self, work):
        self._queue.append(work)
        _busy[self] = None

    def _run_next(self):
        try:
            self._queue[0]()
        finally:
            self._queue.popleft()
            self._done += 1
            if not self._queue:
                del _busy[self]
            while self._kept and self._kept[0][0].reached():
                self._kept.popleft()


class Point(collections.namedtuple("Point", ["stream", "position"])):
    def reached(self):
        return self.stream._done >= self.position

    def reach(self):
        while not self.reached():
            self.stream._run_next()


def find_stream(handle):
    if handle > _PER_THREAD_HANDLE:
        return _streams[handle]
    key = current_device(), threading.get_ident() if handle == _PER_THREAD_HANDLE else None
    if key not in _streams:
        _streams[key] = Stream(legacy=handle != _PER_THREAD_HANDLE)
    return _streams[key]


def wait_for(*points):
    counters.host_waits += not all(point.reached() for point in points)
    for point in points:
        point.reach()


def keep_for_queued_work(owner):
    """Hold a reference to `owner` until all that is queued now has run."""
    for stream in list(_busy):
        stream._kept.append((stream._end(), owner))


def finish_all_work():
    """Run what nothing has waited for, and raise its last fault."""
    fault = None
    with lock:
        while _busy:
            try:
                next(iter(_busy))._run_next()
            except DriverError as error:
                fault = error
    if fault:
        raise fault


@entry
def cudaStreamCreateWithPriority(out, flags, priority):
    handle = next(_handles)
    _streams[handle] = Stream(blocking=not flags & _NON_BLOCKING)
    store_word(out, handle)


@entry
def cudaStreamDestroy(handle):
    del _streams[handle]  # Its queued work still runs.


@entry
def cudaStreamIsCapturing(handle, out):
    store_int(out, 0)


@entry
def cudaStreamSynchronize(handle):
    wait_for(find_stream(handle).mark())


@entry
def cudaDeviceSynchronize():
    wait_for(*(stream.mark() for stream in list(_busy) if stream.device == current_device()))


@entry
def cudaStreamWaitEvent(handle, event, flags):
    find_stream(handle).follow(_events[event])


@entry
def cudaEventCreateWithFlags(out, flags):
    event = next(_handles)
    _events[event] = Point(find_stream(0), 0)
    store_word(out, event)


@entry
def cudaEventRecord(event, handle):
    stream = find_stream(handle)
    if stream.device != _events[event].stream.device:
        raise DriverError(INVALID_HANDLE, "the event and the stream are of different devices")
    _events[event] = stream.mark()


@entry
def cudaEventQuery(event):
    return 0 if _events[event].reached() else NOT_READY


@entry
def cudaEventSynchronize(event):
    wait_for(_events[event])


@entry
def cudaEventDestroy(event):
    del _events[event]
