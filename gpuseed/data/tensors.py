"""torch tensors: read in place on torch's current stream, and results in torch's own memory."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backends.cuda.allocator import Allocator
from ..backends.cuda.devices import cupy, find_context, using
from ..backends.interface import Backend
from ..backends.records import Array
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
    stream = torch.cuda.current_stream(device)
    context = find_context(device, stream.cuda_stream)
    context = context._replace(result_allocator=_TorchAllocator(device, stream))
    with torch.cuda.device(device), using(context):
        return DeviceMatrix(cupy().from_dlpack(tensor), element, context)


@dataclass(frozen=True)
class _TorchAllocator:
    """Gives CuPy memory from torch's cache, where `Tensor.record_stream` can protect it."""

    device: int
    stream: Any

    def __call__(self, size: int) -> Any:
        torch = sys.modules["torch"]
        try:
            with torch.cuda.stream(self.stream):  # A worker thread has its own current stream.
                tensor = torch.empty(size, dtype=torch.uint8, device=f"cuda:{self.device}")
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        memory = _tensor_memory_type()(tensor.data_ptr(), size, tensor, self.device)
        memory.tensor = tensor
        return cupy().cuda.MemoryPointer(memory, 0)


@functools.cache
def _tensor_memory_type() -> Any:
    """An UnownedMemory that can hold attributes, since CuPy's hides its owner."""
    return type("TensorMemory", (cupy().cuda.UnownedMemory,), {})


def to_torch(array: Array, backend: Backend) -> Any:
    """A contiguous array of the active backend, as a tensor in memory that torch allocated."""
    torch, context = sys.modules["torch"], backend.context
    assert context and context.result_allocator
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device=f"cuda:{context.device}")
    if not hasattr(array.data.mem, "tensor"):  # Large arrays are there from the start.
        pointer = Allocator(context).allocate_from(context.result_allocator, array.nbytes)
        array = backend.copy(array, cupy().ndarray(array.shape, array.dtype, pointer))
    start = array.data.ptr - array.data.mem.ptr
    raw = array.data.mem.tensor[start : start + array.nbytes]
    return raw.view(dtype).view(array.shape).detach()
