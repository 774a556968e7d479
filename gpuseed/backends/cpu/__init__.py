"""The primitive operations on NumPy, BLAS and threads."""

from .clusters import CpuClusters
from .sampling import CpuSampling


class CpuBackend(CpuSampling, CpuClusters):
    round_work = 2e7
    draw_work = 6e4
    skipping_work = 2e4
    most_suppressed = 2048
