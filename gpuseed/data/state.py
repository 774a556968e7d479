"""A shard's per-row state, apart from its rows so that Dask can keep and rebuild it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ..backends.interface import Array, Backend


@dataclass
class RowState:
    """All that a shard remembers between requests. The arrays are on its backend."""

    weights: Array | None = None
    weight_table: Any = None
    bounds: Array | None = None
    potential_table: Any = None
    labels: Array | None = None
    group_bounds: dict[int, Array] = field(default_factory=dict)  # By the block's first row.
    matrix: Array | None = None

    def copy(self, backend: Backend, arrays: bool) -> RowState:
        """A state that can change while this one stays as it is; with `arrays`, in place too."""
        if not arrays:
            return replace(self)
        return replace(
            self,
            bounds=None if self.bounds is None else backend.copy(self.bounds),
            labels=None if self.labels is None else backend.copy(self.labels),
            group_bounds={row: backend.copy(block) for row, block in self.group_bounds.items()},
        )

    def __sizeof__(self) -> int:
        """Tells Dask what moving this to another worker would cost."""
        arrays = self.weights, self.bounds, self.labels, self.matrix, *self.group_bounds.values()
        return sum(array.nbytes for array in arrays if array is not None)
