"""The compute operations, compiled by Numba and run on threads."""

from .problems import CpuProblems
from .sparse import CpuSparse


class CpuBackend(CpuSparse, CpuProblems):
    pass
