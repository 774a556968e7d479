"""Finding CuPy, a GPU and the caller's stream."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..interface import DeviceContext

_INSTALL = (
    "Install gpuseed with the extra for your driver, `pip install '.[cuda12]'` or "
    "`pip install '.[cuda13]'` in its checkout, or pass device='cpu'."
)


@functools.cache
def cupy() -> Any:
    try:
        import cupy
    except (ImportError, OSError) as error:
        raise RuntimeError(
            f"A GPU needs CuPy, which did not import ({error}). {_INSTALL}"
        ) from error
    return cupy


def count_devices() -> int:
    """At least 1, or an error that says what is missing."""
    runtime = cupy().cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"No GPU can be used ({error}). Install an NVIDIA driver that supports this CuPy's "
            "CUDA version, or pass device='cpu'."
        ) from error
    if not count:
        raise RuntimeError("No GPU is visible. Check CUDA_VISIBLE_DEVICES, or pass device='cpu'.")
    return count


class _ForeignStream:
    """Speaks the CUDA stream protocol for torch releases whose streams do not."""

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


def find_context(
    device: int | None, stream: int | None = None, cupy_caller: bool = False
) -> DeviceContext:
    """A GPU (None is the current one) with a foreign stream's handle, or CuPy's current stream."""
    cuda, count = cupy().cuda, count_devices()
    device = cuda.runtime.getDevice() if device is None else device
    if device >= count:
        raise ValueError(f"device='cuda:{device}' does not exist: {count} GPUs are visible")
    with cuda.Device(device):
        if stream is None:
            return DeviceContext(device, cuda.get_current_stream(), cupy_caller)
        foreign = cuda.Stream.from_external(_ForeignStream(stream)) if stream else cuda.Stream.null
        return DeviceContext(device, foreign, cupy_caller)


class Hardware(NamedTuple):
    capability: int
    multiprocessors: int


@functools.cache
def hardware(device: int) -> Hardware:
    gpu = cupy().cuda.Device(device)
    return Hardware(int(gpu.compute_capability), gpu.attributes["MultiProcessorCount"])
