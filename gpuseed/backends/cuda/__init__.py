"""The primitive operations as CUDA kernels. CuPy is imported when a GPU is first asked for."""

from .clusters import CudaClusters
from .sampling import CudaSampling


class CudaBackend(CudaSampling, CudaClusters):
    # Estimates from an H100's data sheet and 10 µs a launch. They affect speed only.
    round_work = 2e9
    draw_work = 2e5
    skipping_work = 2e6
    max_suppressed = 8192
