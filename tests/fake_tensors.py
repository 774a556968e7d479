"""CUDA tensors for a CPU build of torch. The emulator's device memory is host memory, so a CPU
tensor over it can pose as a CUDA tensor, with the demands that torch makes of its consumers."""

import contextlib
import ctypes
import threading
from typing import NamedTuple

import cupy
import torch

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_real_empty = torch.empty


class Stream(NamedTuple):
    cuda_stream: int

    def __cuda_stream__(self):
        return 0, self.cuda_stream or _LEGACY_STREAM


class _Current(threading.local):
    stream = Stream(0)


_current = _Current()


@contextlib.contextmanager
def using_stream(stream):
    previous, _current.stream = _current.stream, stream
    try:
        yield
    finally:
        _current.stream = previous


class CudaTensor(torch.Tensor):
    @property
    def device(self):
        return torch.device("cuda", cupy.cuda.runtime.pointerGetAttributes(self.data_ptr()).device)

    def cpu(self):
        with cupy.cuda.Device(self.device.index):
            cupy.cuda.Stream.from_external(_current.stream).synchronize()
        return self.as_subclass(torch.Tensor).clone()

    def __dlpack_device__(self):
        return 2, self.device.index

    def __dlpack__(self, *, stream, **options):
        if self.requires_grad or stream == _PER_THREAD_STREAM:
            raise BufferError("torch would refuse this export")
        assert stream == _current.stream.__cuda_stream__()[1]
        view = self.as_subclass(torch.Tensor).numpy()
        memory = cupy.cuda.UnownedMemory(self.data_ptr(), 0, self, self.device.index)
        pointer = cupy.cuda.MemoryPointer(memory, 0)
        return cupy.ndarray(view.shape, view.dtype, pointer, view.strides).__dlpack__(stream=-1)


class FakeCuda:
    """Patches `torch.cuda`, with a pool of its own as torch's cache."""

    def __init__(self, patch):
        self.cache = cupy.cuda.MemoryPool()
        patch.setattr(torch, "empty", self.empty)
        patch.setattr(torch.Tensor, "is_pinned", lambda tensor: False)
        for name, value in {
            "is_initialized": lambda: True,
            "device": cupy.cuda.Device,
            "stream": using_stream,
            "current_stream": lambda device: _current.stream,
            "empty_cache": self.cache.free_all_blocks,
            "memory_stats": self.memory_stats,
        }.items():
            patch.setattr(torch.cuda, name, value)

    def empty(self, size, *, dtype=None, device="cpu"):
        device = torch.device(device)
        if device.type != "cuda":
            return _real_empty(size, dtype=dtype, device=device)
        with cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(_current.stream):
            try:
                pointer = self.cache.malloc(size * dtype.itemsize)
            except MemoryError:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory") from None
        buffer = (ctypes.c_char * (size * dtype.itemsize)).from_address(pointer.ptr)
        buffer.owner = pointer
        return torch.frombuffer(buffer, dtype=dtype).as_subclass(CudaTensor)

    def put(self, tensor, device):
        out = self.empty(tensor.numel(), dtype=tensor.dtype, device=f"cuda:{device}")
        return out.view(tensor.shape).copy_(tensor)

    def memory_stats(self, device):
        with cupy.cuda.Device(device):
            return {
                "reserved_bytes.all.current": self.cache.total_bytes(),
                "active_bytes.all.current": self.cache.used_bytes(),
            }
