"""The same few primitive operations on the CPU and on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from .cpu import CpuBackend
from .interface import Backend, DeviceContext


def open_backend(context: DeviceContext | None, compute_dtype: np.dtype[Any]) -> Backend:
    """The backend that computes at `place` (None is the host) in precision `real`."""
    if context is None:
        return CpuBackend(compute_dtype)
    from .cuda import CudaBackend

    return CudaBackend(compute_dtype, context)
