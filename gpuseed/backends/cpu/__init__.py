"""The compute operations, compiled by Numba and run on threads."""

from .clusters import CpuClusters
from .distances import CpuDistances
from .sampling import CpuSampling


class CpuBackend(CpuSampling, CpuClusters, CpuDistances):
    pass
