"""Runs the unchanged kernels and CuPy backend on a CPU, for tests. Needs Linux and g++.

`install()` puts a strict stand-in in place of CuPy. Its RawModule compiles CUDA source with g++
and runs each CUDA thread as a fiber.

| Mistake                                      | How it shows                                   |
|----------------------------------------------|------------------------------------------------|
| Missing barrier, or reliance on block order  | A wrong result, because the order is shuffled  |
| Unset memory, or a missing cp.async wait     | NaN, because every such byte is 0xff           |
| Overrun, misaligned access, divergent warp   | KernelFault                                    |
| Wrong argument type, device or launch shape  | TypeError or ValueError                        |

Everything runs at once and blocks run one at a time, so the emulator cannot see races between
streams, between blocks, or between the host and an asynchronous copy. It says nothing of speed.
"""

import sys

from .controls import counters, settings
from .errors import KernelFault
from .namespace import MODULES, cupy, cupyx

__all__ = ["KernelFault", "counters", "cupy", "cupyx", "install", "settings"]


def install():
    """Make `import cupy` and `import cupyx` give the stand-in in this process."""
    sys.modules.update(MODULES)
