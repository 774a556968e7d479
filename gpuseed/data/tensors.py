"""A torch tensor as a matrix, read in place and on torch's current stream."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..backends.cuda.devices import cupy, find_context
from .matrices import DeviceMatrix, HostMatrix, Matrix, element_of


def from_torch(tensor: Any, name: str) -> Matrix:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(
            f"{name} must be a dense tensor on the CPU or a CUDA device, "
            f"not {tensor.layout} on {tensor.device}"
        )
    type_name = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.detach().resolve_neg()
    if type_name == "bfloat16":
        element, tensor = type_name, tensor.view(torch.int16)
    elif type_name in np.sctypeDict and "float8" not in type_name:
        element = element_of(type_name, name)
    else:
        raise TypeError(f"{name} has the dtype {tensor.dtype}: convert it to float16 or float32")
    if tensor.device.type == "cpu":
        # Asking whether a tensor is pinned must not start CUDA.
        pinned = torch.cuda.is_initialized() and tensor.is_pinned()
        return HostMatrix(tensor.numpy(), element, pinned)
    device = tensor.device.index
    context = find_context(device, torch.cuda.current_stream(device).cuda_stream)
    with torch.cuda.device(device), cupy().cuda.Device(device), context.stream:
        return DeviceMatrix(cupy().from_dlpack(tensor), element, context)
