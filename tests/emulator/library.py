"""The ctypes side of native/runtime.h and native/internal.h."""

import ctypes
import functools

from .compiler import build_kernels, build_runtime
from .controls import settings
from .translate import EXPORT_PREFIX

_ORDERS = {"shuffled": 0, "forward": 1, "reversed": 2}


class Parameter(ctypes.Structure):
    _fields_ = (("is_pointer", ctypes.c_int), ("kind", ctypes.c_int), ("size", ctypes.c_int))


class Kernel(ctypes.Structure):
    _fields_ = (
        ("call", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(Parameter)),
        ("parameter_count", ctypes.c_int),
        ("max_threads", ctypes.c_int),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.POINTER(Kernel)),
        ("arguments", ctypes.c_char_p),
        ("grid", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint),
        ("dynamic_shared_bytes", ctypes.c_uint),
        ("static_shared_limit", ctypes.c_uint),
        ("order", ctypes.c_int),
        ("seed", ctypes.c_uint),
        ("poison", ctypes.c_int),
    )


@functools.cache
def _launcher():
    function = ctypes.CDLL(str(build_runtime())).launch_kernel
    function.argtypes = [ctypes.POINTER(_Launch)]
    function.restype = ctypes.c_char_p
    return function


@functools.cache
def _load(source, defines, compute_capability, checks, interleave):
    return ctypes.CDLL(str(build_kernels(source, defines, compute_capability, checks, interleave)))


@functools.cache
def find_kernel(name, source, defines, compute_capability, checks, interleave):
    library = _load(source, defines, compute_capability, checks, interleave)
    try:
        return Kernel.in_dll(library, EXPORT_PREFIX + name)
    except ValueError:
        raise LookupError(f'the module has no extern "C" kernel named {name}') from None


def prepare_launch(kernel, arguments, grid, threads, dynamic_shared_bytes, static_shared_limit):
    """Return a function that runs the grid as now set, and returns its first fault or None."""
    settings.order_seed += 1
    launch = _Launch(
        kernel=ctypes.pointer(kernel),
        arguments=arguments,
        grid=grid,
        threads=threads,
        dynamic_shared_bytes=dynamic_shared_bytes,
        static_shared_limit=static_shared_limit,
        order=_ORDERS[settings.order],
        seed=settings.order_seed,
        poison=settings.checks,
    )
    return functools.partial(_launcher(), launch)
