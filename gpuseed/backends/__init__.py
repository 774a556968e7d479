"""The same compute operations on the CPU and on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tuning import CUDA_TUNING, current_changes, host_tuning
from .interface import Backend
from .records import DeviceContext
from .threads import no_fork


def open_backend(context: DeviceContext | None, compute_dtype: np.dtype[Any]) -> Backend:
    """The backend for a GPU, or for the host if `context` is None. Each imports its own library."""
    if context is None:
        with no_fork:
            from .cpu import CpuBackend

        return CpuBackend(compute_dtype, host_tuning())
    from .cuda import CudaBackend

    return CudaBackend(compute_dtype, CUDA_TUNING._replace(**current_changes()), context)
