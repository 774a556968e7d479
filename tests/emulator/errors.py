"""CuPy's exceptions, and the emulator's own."""

ERROR_INVALID_VALUE = 1
ERROR_NO_DEVICE = 100
ERROR_INVALID_DEVICE = 101
ERROR_INVALID_HANDLE = 400

_MESSAGES = {
    ERROR_INVALID_VALUE: "cudaErrorInvalidValue: invalid argument",
    ERROR_NO_DEVICE: "cudaErrorNoDevice: no CUDA-capable device is detected",
    ERROR_INVALID_DEVICE: "cudaErrorInvalidDevice: invalid device ordinal",
    ERROR_INVALID_HANDLE: "cudaErrorInvalidResourceHandle: invalid resource handle",
}


class KernelFault(Exception):
    """A kernel did something undefined. Not a RuntimeError, so that no fallback swallows it."""


class CompileError(Exception):
    """g++ refused the source."""


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(status)
        self.status = status

    def __str__(self):
        return _MESSAGES.get(self.status, f"CUDA error {self.status}")


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(size, total, limit)

    def __str__(self):
        size, total, _ = self.args
        return f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes)."
