"""Runs real CuPy and the unchanged kernels on a CPU, for tests. Needs Linux and g++.

`install()` puts a fake CUDA driver with two devices under CuPy. Kernels are compiled with g++,
and each CUDA thread runs as a fiber.

| Mistake                                      | How it shows                                    |
|----------------------------------------------|-------------------------------------------------|
| Missing wait for a stream or an event        | A wrong result: work runs only when waited for  |
| Missing barrier, or reliance on block order  | A wrong result: the order is shuffled           |
| Race between blocks                          | A wrong result, with `settings.interleave`      |
| Unset memory, or a missing cp.async wait     | NaN: every such byte is 0xff                    |
| Overrun, misaligned access, divergent warp   | CUDARuntimeError, at the next wait              |
| Wrong device or launch shape                 | CUDADriverError                                 |
| Wrong argument type                          | TypeError                                       |

A memory pool hides overruns and unset memory, so tests/conftest.py turns the pools off unless a
test asks for them. The emulator says nothing of speed.
"""

import functools

from . import bindings, kernels
from .controls import counters, settings
from .streams import finish_all_work

__all__ = ["counters", "finish_all_work", "install", "settings"]


@functools.cache
def install():
    """Call this before anything imports CuPy."""
    bindings.fill_tables()
    kernels.replace_nvrtc()
