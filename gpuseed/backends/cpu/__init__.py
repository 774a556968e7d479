"""The compute operations, compiled by Numba and run on threads."""

from .sparse import CpuSparse


class CpuBackend(CpuSparse):
    pass
