"""Points CuPy's CUDA calls at Python functions.

CuPy 14.3 takes each CUDA function from the Cython tables of `cuda.bindings` when it is imported.
A function marked `@entry` fills the slot of its name. It gets integers, and raises on failure.
"""

import atexit
import ctypes
import re
import sys
import threading
import traceback

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_DEVICE = 1, 2, 100, 101
INVALID_HANDLE, NOT_READY, ILLEGAL_ADDRESS, NOT_SUPPORTED, UNKNOWN = 400, 600, 700, 801, 999

# Reentrant, because the garbage collector can free an array in the middle of a call.
lock = threading.RLock()
_entries = {}
_last_error = threading.local()
_32_BITS = re.compile(r"(unsigned )?int|enum \w+|cudaError_t|CUresult|CUfunction_attribute")

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class DriverError(Exception):
    """CuPy raises this status as its own error, with this message."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def entry(function):
    _entries[function.__name__] = function
    return function


def store_int(address, value):
    ctypes.c_int.from_address(address).value = value


def store_word(address, value):
    ctypes.c_size_t.from_address(address).value = value


def _callback(name, signature, exiting):
    def call(*arguments):
        if exiting:  # Arrays are still freed while Python clears this module.
            return 0
        try:
            if name not in _entries:
                raise DriverError(NOT_SUPPORTED, f"the emulator has no {name}")
            with lock:
                return _entries[name](*arguments) or 0
        except BaseException as error:  # ctypes would drop it and return garbage.
            known = isinstance(error, DriverError)
            message = str(error) if known else traceback.format_exc()
            _last_error.text = ctypes.create_string_buffer(message.encode())
            return error.status if known else UNKNOWN

    parameters = re.search(r"\((.*)\)", signature)[1].split(", ") if name in _entries else []
    types = [ctypes.c_int if _32_BITS.fullmatch(p) else ctypes.c_size_t for p in parameters]
    return ctypes.CFUNCTYPE(ctypes.c_size_t, *([] if parameters == ["void"] else types))(call)


def fill_tables():
    from cuda.bindings import cydriver, cyruntime

    if "cupy" in sys.modules:
        raise RuntimeError("the emulator must be installed before CuPy is imported")
    exiting = []
    atexit.register(exiting.append, True)
    for table in cyruntime.__pyx_capi__, cydriver.__pyx_capi__:
        for name, capsule in table.items():
            signature = _capsule_name(capsule)
            callback = _callback(name, signature.decode(), exiting)
            table[name] = _new_capsule(ctypes.cast(callback, ctypes.c_void_p), signature, None)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((callback, signature)))  # Never freed.


_ERROR_NAME = ctypes.create_string_buffer(b"emulated CUDA error")


@entry
def cudaGetErrorName(status):
    return ctypes.addressof(_ERROR_NAME)


@entry
def cudaGetErrorString(status):
    return ctypes.addressof(getattr(_last_error, "text", _ERROR_NAME))


@entry
def cuGetErrorName(status, out):
    store_word(out, cudaGetErrorName(status))


@entry
def cuGetErrorString(status, out):
    store_word(out, cudaGetErrorString(status))


@entry
def cudaGetLastError():
    """No error is sticky, so that one faulty kernel fails one test."""
