"""Results handed back in the kind of array that the caller passed, on its device."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..backends import open_backend
from ..backends.interface import Backend
from ..backends.records import Array, DeviceContext
from .matrices import is_a
from .tensors import to_torch


def export(array: Array, backend: Backend, like: Any, home: DeviceContext | None) -> Any:
    """`array`, from the host or `backend`, in the kind of `like`, which is at `home`."""
    if home != backend.context and not isinstance(array, np.ndarray):
        with backend.active():
            array = backend.download(array)
    if home is None:
        return _as_kind(array, like)
    destination = open_backend(home, backend.compute_dtype)
    with destination.active():
        array = destination.upload(array)
        on_torch = is_a(like, "torch", "Tensor")
        return to_torch(array, destination) if on_torch else _as_kind(array, like)


def _as_kind(array: Array, like: Any) -> Any:
    on_host = isinstance(array, np.ndarray)
    if is_a(like, "torch", "Tensor"):
        return sys.modules["torch"].from_numpy(array)
    native = isinstance(like, np.ndarray) or is_a(like, "cupy", "ndarray")
    if native or not (hasattr(like, "__dlpack__") and hasattr(like, "__array_namespace__")):
        return array
    namespace = like.__array_namespace__()
    return namespace.asarray(array, device=like.device) if on_host else namespace.from_dlpack(array)
