"""The two backends as tests see them. Without a GPU, CuPy runs on the emulator."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest


def _has_gpu():
    # Asked in another process, so that this one can still put the emulator under CuPy.
    if "GPUSEED_TEST_GPU" not in os.environ:
        probe = [sys.executable, "-c", "import cupy; assert cupy.cuda.runtime.getDeviceCount()"]
        found = importlib.util.find_spec("cupy") is not None
        found = found and subprocess.run(probe, capture_output=True).returncode == 0
        os.environ["GPUSEED_TEST_GPU"] = str(int(found))
    return os.environ["GPUSEED_TEST_GPU"] == "1"


HAS_GPU = _has_gpu()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
needs_emulator = pytest.mark.skipif(HAS_GPU, reason="reads the emulator's counters or settings")


def prepare_cuda():
    if not HAS_GPU:
        from tests import emulator

        emulator.install()


def to_gpu(array):
    import cupy

    return cupy.asarray(array)


def to_host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


class Device(NamedTuple):
    name: str  # As `device=` takes it.
    put: Callable


CPU = Device("cpu", np.asarray)
CUDA = Device("cuda", to_gpu)
