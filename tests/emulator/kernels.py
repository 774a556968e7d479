"""RawModule and RawKernel. They refuse the launches that CuPy would silently get wrong."""

import operator
import sys

import numpy as np

from . import library
from .arrays import ndarray
from .controls import counters, settings
from .devices import current_device_id, shared_memory_limit
from .errors import KernelFault

_SLOT_BYTES = 8
_DEFAULT_SHARED_LIMIT = 48 << 10
_MAX_GRID = (2**31 - 1, 65535, 65535)


class RawModule:
    def __init__(self, *, code, options=()):
        if not isinstance(code, str) or not isinstance(options, tuple):
            raise TypeError("code must be a str and options a tuple")
        self._source = code
        self._defines = tuple(option for option in options if option.startswith("-D"))

    def _find(self, name):
        return library.find_kernel(
            name, self._source, self._defines, settings.compute_capability, settings.checks
        )

    def get_function(self, name):
        self._find(name)
        return RawKernel(self, name)


class RawKernel:
    __slots__ = ("_dynamic_limits", "_module", "name")

    def __init__(self, module, name):
        self._module = module
        self.name = name
        self._dynamic_limits = {}  # By device, because CuPy loads a module once for each.

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._dynamic_limits.get(current_device_id(), _DEFAULT_SHARED_LIMIT)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if not 0 <= operator.index(size) <= shared_memory_limit():
            raise ValueError(f"a block has at most {shared_memory_limit()} bytes of shared memory")
        self._dynamic_limits[current_device_id()] = size

    def __call__(self, grid, block, args, *, shared_mem=0):
        if not all(isinstance(value, tuple) for value in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        kernel = self._module._find(self.name)
        fault = library.run(
            kernel,
            self._pack_arguments(args, kernel),
            self._checked_grid(grid),
            self._checked_threads(block, kernel),
            shared_mem,
            self._room_for_static_shared(shared_mem),
        )
        counters.add_launch(self.name)
        if fault:
            raise KernelFault(f"{self.name}: {fault}")
        for position, argument in enumerate(args):
            if isinstance(argument, ndarray) and argument._allocation.was_overrun():
                raise KernelFault(f"{self.name}: write past the end of argument {position}")

    def _checked_grid(self, grid):
        padded = tuple(map(operator.index, grid)) + (1,) * (3 - len(grid))
        if not 1 <= len(grid) <= 3 or min(padded) < 1 or any(map(operator.gt, padded, _MAX_GRID)):
            raise ValueError(f"{self.name}: the grid {grid} is empty or too large")
        return padded

    def _checked_threads(self, block, kernel):
        if not 1 <= len(block) <= 3 or any(size != 1 for size in block[1:]):
            raise ValueError(f"{self.name}: only one-dimensional blocks are emulated")
        if not 1 <= operator.index(block[0]) <= kernel.max_threads:
            raise ValueError(f"{self.name}: a block must have 1 to {kernel.max_threads} threads")
        return block[0]

    def _room_for_static_shared(self, dynamic_bytes):
        if not 0 <= operator.index(dynamic_bytes) <= self.max_dynamic_shared_size_bytes:
            raise ValueError(f"{self.name}: shared_mem is over max_dynamic_shared_size_bytes")
        # Static and dynamic memory share 48 KB, or the device's limit once the attribute is set.
        reserved = self._dynamic_limits.get(current_device_id())
        if reserved is None:
            return _DEFAULT_SHARED_LIMIT - dynamic_bytes
        return min(_DEFAULT_SHARED_LIMIT, max(shared_memory_limit() - reserved, 0))

    def _pack_arguments(self, arguments, kernel):
        if len(arguments) != kernel.parameter_count:
            raise TypeError(
                f"{self.name} takes {kernel.parameter_count} arguments, got {len(arguments)}"
            )
        slots = []
        for position, argument in enumerate(arguments):
            parameter = kernel.parameters[position]
            try:
                pack = _pack_pointer if parameter.is_pointer else _pack_scalar
                slots.append(pack(argument, parameter))
            except (TypeError, ValueError) as error:
                raise type(error)(f"{self.name}, argument {position}: {error}") from None
        return b"".join(slots)


def _pack_pointer(argument, parameter):
    # CuPy 13 passes garbage for None. A 64-bit zero is a null pointer in every version.
    if argument is None or (isinstance(argument, np.int64 | np.uint64) and argument == 0):
        return bytes(_SLOT_BYTES)
    if not isinstance(argument, ndarray):
        raise TypeError(f"expected a device array, got {type(argument).__name__}")
    argument._require_current_device()
    # A pointer to void takes any array, and a pointer to a vector takes an array of its parts.
    is_vector = chr(parameter.kind) == "V" and parameter.size % 8 == 0
    if parameter.size not in (0, argument.itemsize) and not is_vector:
        raise TypeError(f"expected elements of {parameter.size} bytes, got {argument.dtype}")
    return argument.data.ptr.to_bytes(_SLOT_BYTES, sys.byteorder)


def _pack_scalar(argument, parameter):
    kind, size = chr(parameter.kind), parameter.size
    if kind == "V":
        raise TypeError("parameters of struct or char type are not emulated")
    if not isinstance(argument, np.generic) or (
        (argument.dtype.kind, argument.itemsize) != (kind, size)
    ):
        raise TypeError(f"expected a NumPy {np.dtype(f'{kind}{size}')}, got {argument!r}")
    return argument.tobytes().ljust(_SLOT_BYTES, b"\0")
