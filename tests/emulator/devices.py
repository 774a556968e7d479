"""The devices, and each thread's current one."""

import threading

from .bindings import INVALID_DEVICE, NO_DEVICE, DriverError, entry, store_int
from .controls import counters, settings

_CUDA_VERSION = 13000
_MULTIPROCESSORS, _MAJOR, _MINOR = 16, 75, 76  # Values of cudaDeviceAttr.
_SHARED_KIB_PER_BLOCK = {"70": 96, "75": 64, "80": 163, "87": 163, "90": 227, "100": 227}


class _ThreadState(threading.local):
    device = 0


_thread = _ThreadState()


def current_device():
    """For calls that need a context on the device."""
    counters.contexts.add(_thread.device)
    return _thread.device


def shared_memory_limit():
    """Return the most shared memory, in bytes, that a block can ask for."""
    return _SHARED_KIB_PER_BLOCK.get(settings.compute_capability, 99) << 10


@entry
def cudaGetDeviceCount(out):
    if not settings.device_count:
        raise DriverError(NO_DEVICE, "no CUDA-capable device is detected")
    store_int(out, settings.device_count)


@entry
def cudaGetDevice(out):
    store_int(out, _thread.device)


@entry
def cudaSetDevice(device):
    if not 0 <= device < settings.device_count:
        raise DriverError(INVALID_DEVICE, "invalid device ordinal")
    _thread.device = device
    counters.contexts.add(device)  # Since CUDA 12, this creates one.


@entry
def cudaDeviceGetAttribute(out, attribute, device):
    major, minor = divmod(int(settings.compute_capability), 10)
    known = {_MULTIPROCESSORS: settings.multiprocessors, _MAJOR: major, _MINOR: minor}
    store_int(out, known.get(attribute, 0))


@entry
def cudaDriverGetVersion(out):
    store_int(out, _CUDA_VERSION)


@entry
def cudaRuntimeGetVersion(out):
    store_int(out, _CUDA_VERSION)
