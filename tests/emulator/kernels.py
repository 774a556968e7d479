"""Modules and launches. A module is its source, which g++ builds when a kernel is launched."""

import ctypes
import dataclasses
import itertools
import json

from . import elementwise, library
from .arguments import check_arguments
from .bindings import ILLEGAL_ADDRESS, INVALID_HANDLE, INVALID_VALUE, DriverError, entry, store_word
from .controls import counters, settings
from .devices import current_device, shared_memory_limit
from .memory import find_allocation
from .streams import find_stream

_SLOT_BYTES = 8
_DEFAULT_SHARED_LIMIT = 48 << 10
_MAX_GRID_YZ = 65535
_MAX_DYNAMIC_SHARED = 8  # A value of CUfunction_attribute.

_handles = itertools.count(0x1000, 0x10)
_modules = {}
_functions = {}


@dataclasses.dataclass
class _Function:
    device: int
    source: str
    defines: tuple
    name: str
    dynamic_shared_limit: int | None = None

    def build(self):
        variant = settings.compute_capability, settings.checks, settings.interleave
        return library.find_kernel(self.name, self.source, self.defines, *variant)

    def room_for_static_shared(self, dynamic_bytes):
        """Static and dynamic memory share 48 KB, or the device's limit once that is asked for."""
        if dynamic_bytes > (self.dynamic_shared_limit or _DEFAULT_SHARED_LIMIT):
            raise DriverError(INVALID_VALUE, "shared_mem is over max_dynamic_shared_size_bytes")
        if self.dynamic_shared_limit is None:
            return _DEFAULT_SHARED_LIMIT - dynamic_bytes
        return min(_DEFAULT_SHARED_LIMIT, shared_memory_limit() - self.dynamic_shared_limit)


def replace_nvrtc():
    """Make CuPy load source text in place of a cubin. test_compile.py covers NVRTC."""
    from cupy.cuda import compiler, function

    class CheckedFunction(function.Function):
        # The driver gets untyped bytes, so types can only be checked here.
        def __call__(self, grid, block, args, *rest, **options):
            called = _functions[self.ptr]
            if 0 in grid:
                raise ValueError(f"{called.name}: CuPy would run a block for the grid {grid}")
            check_arguments(called.name, called.build(), args)
            super().__call__(grid, block, args, *rest, **options)

    class SourceModule(function.Module):
        def get_function(self, name):
            return CheckedFunction(self, name)

    def load_source(source, options=(), **_):
        module = SourceModule()
        defines = [option for option in options if option.startswith("-D")]
        module.load(json.dumps([source, defines]).encode())
        return module

    compiler._compile_module_with_cache = load_source


@entry
def cuModuleLoadData(out, image):
    source, defines = json.loads(ctypes.string_at(image))
    module = next(_handles)
    _modules[module] = current_device(), source, tuple(defines)
    store_word(out, module)


@entry
def cuModuleUnload(module):
    del _modules[module]


@entry
def cuModuleGetFunction(out, module, name):
    handle = next(_handles)
    _functions[handle] = _Function(*_modules[module], ctypes.string_at(name).decode())
    store_word(out, handle)


@entry
def cuFuncSetAttribute(handle, attribute, value):
    assert attribute == _MAX_DYNAMIC_SHARED
    if not 0 <= value <= shared_memory_limit():
        raise DriverError(INVALID_VALUE, f"a block has at most {shared_memory_limit()} bytes")
    _functions[handle].dynamic_shared_limit = value


@entry
def cuLaunchKernel(handle, *launch):
    grid, block, (shared_bytes, stream_handle, parameters, _) = launch[:3], launch[3:6], launch[6:]
    function, stream = _functions[handle], find_stream(stream_handle)
    if not function.device == stream.device == current_device():
        raise DriverError(INVALID_HANDLE, "the kernel or its stream is not of the current device")
    addresses = ctypes.cast(parameters, ctypes.POINTER(ctypes.c_size_t))
    if function.name.startswith("cupy_"):
        stream.submit(elementwise.prepare(function.name, function.source, addresses))
    else:
        stream.submit(_prepare(function, grid, block, shared_bytes, addresses))
    counters.launches_by_name[function.name] += 1


def _prepare(function, grid, block, shared_bytes, addresses):
    name, kernel = function.name, function.build()
    if min(grid) < 1 or max(grid[1:]) > _MAX_GRID_YZ:
        raise DriverError(INVALID_VALUE, f"{name}: the grid {grid} is too large")
    if block[0] > kernel.max_threads or block[1:] != (1, 1):
        raise DriverError(INVALID_VALUE, f"{name}: a block has 1 to {kernel.max_threads} threads")
    slots, arrays = [], {}
    for position, parameter in enumerate(kernel.parameters[: kernel.parameter_count]):
        size = _SLOT_BYTES if parameter.is_pointer else parameter.size
        slots.append(ctypes.string_at(addresses[position], size).ljust(_SLOT_BYTES, b"\0"))
        if parameter.is_pointer and any(slots[-1]):
            arrays[position] = array = find_allocation(int.from_bytes(slots[-1], "little"))
            if array is None or array.device != function.device:
                message = f"{name}: argument {position} is not on the current device"
                raise DriverError(ILLEGAL_ADDRESS, message)
    shared = shared_bytes, function.room_for_static_shared(shared_bytes)
    run_grid = library.prepare_launch(kernel, b"".join(slots), grid, block[0], *shared)

    def run():
        if fault := run_grid():
            raise DriverError(ILLEGAL_ADDRESS, f"{name}: {fault.decode()}")
        for position, array in arrays.items():
            if array.was_overrun():
                message = f"{name}: write past the end of argument {position}"
                raise DriverError(ILLEGAL_ADDRESS, message)

    return run
