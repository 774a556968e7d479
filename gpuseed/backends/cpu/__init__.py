"""The primitive operations on NumPy, BLAS and threads."""

from .clusters import CpuClusters
from .pairs import CpuPairs
from .sampling import CpuSampling


class CpuBackend(CpuSampling, CpuClusters, CpuPairs):
    round_work = 2e7
    draw_work = 3e4
    skipping_work = 2e4
    max_suppressed = 2048
