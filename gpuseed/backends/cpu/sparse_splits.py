"""`split_clusters` for one run of sparse rows, in the columns that the run uses."""

from __future__ import annotations

import numpy as np

from ..records import SPLIT_STEPS, HostArray
from ..sparse_rows import SparseRows


def split_run(
    rows: SparseRows, weights: HostArray, uniform: float, halves: HostArray
) -> tuple[float, float]:
    """Fills the two `halves`, which are zero. Returns the spread, and what the cut saves of it."""
    if not weights.sum() > 0:
        return 0.0, 0.0
    n, shares, (owners, places) = len(rows), weights / weights.sum(), rows.positions()
    used, columns = np.unique(rows.columns[places], return_inverse=True)
    values = rows.values[places].astype(np.float64)
    # Only a column that every row has can be an offset, which would cancel in the products.
    origin = np.zeros(len(used))
    origin[columns] = values
    origin[np.bincount(columns) < n] = 0
    values -= origin[columns]
    squares = np.bincount(owners, values * values, n)

    def mean_by(factors: HostArray) -> HostArray:
        return np.bincount(columns, values * (factors / factors.sum())[owners], len(used))

    def distances_to(center: HostArray) -> HostArray:
        products = np.bincount(owners, values * center[columns], n)
        return np.maximum(squares + np.square(center).sum() - 2 * products, 0)

    first = mean_by(shares)
    ends = np.cumsum(shares * distances_to(first))
    drawn = np.arange(n) == min(ends.searchsorted(uniform * ends[-1], side="right"), n - 1)
    second, share = first + (mean_by(drawn) - first) / 5, 0.0
    for _ in range(SPLIT_STEPS):
        in_second = distances_to(second) < distances_to(first)
        share = shares[in_second].sum()
        if not 0 < share < 1 - 1e-9:
            return ends[-1], 0.0
        first, second = mean_by(shares * ~in_second), mean_by(shares * in_second)
    halves[:, used] = origin + first, origin + second
    return ends[-1], share * (1 - share) * np.square(first - second).sum()
