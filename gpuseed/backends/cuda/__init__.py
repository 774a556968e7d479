"""The compute operations as CUDA kernels. CuPy is imported when a GPU is first asked for."""

from .clusters import CudaClusters
from .distances import CudaDistances
from .problems import CudaProblems
from .sampling import CudaSampling


class CudaBackend(CudaSampling, CudaClusters, CudaDistances, CudaProblems):
    pass
