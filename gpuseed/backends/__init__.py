"""The same few primitive operations on the CPU and on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from .cpu import CpuBackend
from .interface import Backend, Place


def open_backend(place: Place | None, real: np.dtype[Any]) -> Backend:
    """The backend that computes at `place` (None is the host) in precision `real`."""
    if place is None:
        return CpuBackend(real)
    from .cuda import CudaBackend

    return CudaBackend(real, place)
