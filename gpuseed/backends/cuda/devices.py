"""Finding CuPy, a GPU and the caller's stream."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..records import DeviceContext

# CuPy may take the handle 0 for the per-thread default stream, which torch refuses.
_LEGACY_DEFAULT_STREAM = 1
_INSTALL = (
    "Run `pip install 'cupy-cuda13x[ctk]'`, or `pip install 'cupy-cuda12x[ctk]'` if nvidia-smi "
    "shows CUDA 12. Or pass device='cpu'."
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
    if stream is None:
        return DeviceContext(device, cuda.get_current_stream(device), cupy_caller)
    foreign = cuda.Stream.from_external(_ForeignStream(stream or _LEGACY_DEFAULT_STREAM))
    return DeviceContext(device, foreign, cupy_caller)


@contextmanager
def using(context: DeviceContext) -> Iterator[None]:
    """Makes the context's device and stream current."""
    cuda = cupy().cuda
    with cuda.Device(context.device):
        # Before CuPy 14.3, leaving `with stream:` forgets a stream that was chosen by `use()`.
        previous = cuda.get_current_stream()
        context.stream.use()
        try:
            yield
        finally:
            previous.use()


def bind_thread(device: int | None) -> None:
    """For a thread of our own. It starts on GPU 0, where switching back would create a context."""
    if device is not None:
        cupy().cuda.runtime.setDevice(device)


class Hardware(NamedTuple):
    capability: int
    multiprocessors: int


@functools.cache
def hardware(device: int) -> Hardware:
    runtime = cupy().cuda.runtime
    multiprocessors = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, device)
    return Hardware(int(cupy().cuda.Device(device).compute_capability), multiprocessors)
