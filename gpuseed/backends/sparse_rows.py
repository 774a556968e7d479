"""Sparse rows, which the CPU backend takes wherever it takes rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .records import HostArray


@dataclass(frozen=True)
class SparseRows:
    """Row i has values[a:b] in the increasing columns[a:b], where a, b = extents[i].

    Rows that are cut or gathered from these share `values` and `columns`, so they cost 16 bytes
    each. Under cosine, the values are already scaled to length 1.
    """

    values: HostArray  # In the compute dtype.
    columns: HostArray  # int32
    extents: HostArray  # int64 (n, 2)
    d: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.extents), self.d

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def arrays(self) -> tuple[HostArray, HostArray, HostArray]:
        return self.values, self.columns, self.extents

    def __len__(self) -> int:
        return len(self.extents)

    def __getitem__(self, which: slice | HostArray) -> SparseRows:
        return replace(self, extents=self.extents[which])

    def empty(self, count: int) -> SparseRows:
        """Room for `count` of these rows."""
        return replace(self, extents=np.zeros((count, 2), np.int64))

    def count_values(self) -> int:
        return int((self.extents[:, 1] - self.extents[:, 0]).sum())

    def positions(self) -> tuple[HostArray, HostArray]:
        """For each value of these rows, its row and its place in `values`."""
        starts, stops = self.extents.T
        rows = np.repeat(np.arange(len(self)), stops - starts)
        return rows, np.arange(len(rows)) + (stops - (stops - starts).cumsum())[rows]
