"""The compute operations as CUDA kernels. CuPy is imported when a GPU is first asked for."""

from .clusters import CudaClusters
from .distances import CudaDistances
from .sampling import CudaSampling


class CudaBackend(CudaSampling, CudaClusters, CudaDistances):
    pass
