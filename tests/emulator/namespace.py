"""The whole of CuPy that the backend may use, arranged under CuPy's names."""

import importlib.machinery
import importlib.util

from . import arrays, devices, errors, kernels, memory, streams

MODULES = {}


def _module(name, **members):
    # An empty package, so that importing any other submodule fails instead of finding the real one.
    spec = importlib.machinery.ModuleSpec(name, loader=None, is_package=True)
    MODULES[name] = module = importlib.util.module_from_spec(spec)
    vars(module).update(members)
    return module


cupy = _module(
    "cupy",
    __version__="14.0.0+emulated",
    ndarray=arrays.ndarray,
    empty=arrays.empty,
    zeros=arrays.zeros,
    asarray=arrays.asarray,
    asnumpy=arrays.asnumpy,
    argsort=arrays.argsort,
    sqrt=arrays.sqrt,
    from_dlpack=arrays.from_dlpack,
    RawModule=kernels.RawModule,
    cuda=_module(
        "cupy.cuda",
        Device=devices.Device,
        Event=streams.Event,
        Stream=streams.Stream,
        get_current_stream=streams.get_current_stream,
        MemoryPool=memory.MemoryPool,
        using_allocator=memory.using_allocator,
        memory=_module("cupy.cuda.memory", OutOfMemoryError=errors.OutOfMemoryError),
        runtime=_module(
            "cupy.cuda.runtime",
            CUDARuntimeError=errors.CUDARuntimeError,
            getDevice=devices.current_device_id,
            getDeviceCount=devices.get_device_count,
        ),
    ),
)
cupyx = _module("cupyx", empty_pinned=memory.empty_pinned)
