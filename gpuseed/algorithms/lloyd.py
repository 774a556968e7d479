"""Lloyd's algorithm. Rows are labelled where they live; the centers are updated on the host."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backends import open_backend
from ..backends.interface import HostArray
from ..data.shard import shard_of
from ..data.source import Groups, Rows
from ..progress import Progress
from .seed import kmeanspp, seed

BOUND_BYTES = 64  # Per row: 16 groups in float32.
MIN_GROUP_SIZE = 32
MIN_SKIPPING_ITERATIONS = 4


class Fit(NamedTuple):
    centers: HostArray
    inertia: float
    iterations: int
    distinct: int  # Clusters that the distinct rows could fill.


class ClusterSums:
    """Running sums of w (x - anchor) per cluster, which only the rows that move update.

    Anchors near the centers keep the sums small, and make the mean of equal rows exact.
    """

    def __init__(self, anchors: HostArray) -> None:
        self.anchors = anchors
        self._sums = np.zeros((len(anchors), anchors.shape[1] + 2))
        self._peaks = np.zeros((len(anchors), 2))

    def add(self, change: HostArray) -> None:
        self._sums += change
        np.maximum(self._peaks, self._sums[:, -2:], out=self._peaks)

    @property
    def filled(self) -> HostArray:
        return self._sums[:, -2] > 1e-6 * self._peaks[:, 0]

    def means(self) -> HostArray:
        """In float64. An empty cluster keeps its anchor."""
        weights = np.where(self.filled, self._sums[:, -2], np.inf)
        return self.anchors + self._sums[:, :-2] / weights[:, None]

    def lost_digits(self, means: HostArray) -> bool:
        """Whether subtraction has left too little of some sum, or an anchor is far too large."""
        return bool(
            (self._sums[:, -2:] < 1e-6 * self._peaks).any()
            or (np.abs(self.anchors).max(axis=1) > 1e4 * np.abs(means).max(axis=1)).any()
        )


def scaled_tolerance(rows: Rows, tol: float) -> float:
    """`tol` times the mean variance of the columns, as in scikit-learn."""
    return tol * rows.spread().squares / (rows.summary.n * rows.d) if tol else 0.0


def lloyd(
    rows: Rows, centers: HostArray, max_iter: int, tolerance: float, key: int, progress: Progress
) -> Fit:
    """Leaves the rows labelled by the centers that it returns."""
    k, compute_dtype = len(centers), rows.backend.compute_dtype
    group_of = _group(rows, centers) if max_iter >= MIN_SKIPPING_ITERATIONS else None
    groups = None if group_of is None else Groups(group_of, np.zeros(group_of.max() + 1))
    sums, distinct, iteration = ClusterSums(centers), k, 0
    rows.forget_labels()
    while iteration < max_iter:
        iteration += 1
        change = rows.relabel(centers, groups, sums.anchors)
        assert change is not None
        if iteration == 1:
            rows.check(rows.totals())
        elif not change.any():  # No row moved, so the labels already match these centers.
            return Fit(centers, rows.check(rows.totals()).potential, iteration, distinct)

        sums.add(change)
        means = sums.means()
        while sums.lost_digits(means):
            sums = ClusterSums(means.astype(compute_dtype))
            sums.add(rows.sums(sums.anchors))
            means = sums.means()
        filled = sums.filled
        if rows.normalize:
            lengths = np.linalg.norm(means, axis=1)
            filled &= lengths > 1e-6  # Rows that cancel give no direction.
            means /= np.where(filled, lengths, 1)[:, None]
        moved = np.where(filled[:, None], means.astype(compute_dtype), centers)
        distinct = k
        if filled.any() and not filled.all():
            distinct = _refill(rows, moved, filled, key + (iteration << 32))
            sums.anchors = np.where(sums.filled[:, None], sums.anchors, moved)

        shifts = np.square(np.subtract(moved, centers, dtype=np.float64)).sum(axis=1)
        centers = moved
        if group_of is not None and groups is not None:
            longest = np.zeros(len(groups.drifts))
            np.maximum.at(longest, group_of, shifts)
            groups = Groups(group_of, np.sqrt(longest) * (1 + 1e-6))
        progress.reach(iteration)
        if shifts.sum() <= tolerance:
            break
    rows.relabel(centers, groups, None)
    return Fit(centers, rows.check(rows.totals()).potential, iteration, distinct)


def _refill(rows: Rows, centers: HostArray, filled: HostArray, key: int) -> int:
    """Moves empty clusters' centers to rows drawn by k-means++. Returns how many are now in use."""
    kept = centers[filled]
    seeds = seed(rows, len(centers), kmeanspp(1), key % (1 << 64), Progress(), kept, fill=False)
    new = rows.backend.download(seeds.centers[: seeds.distinct])[len(kept) :]
    centers[np.flatnonzero(~filled)[: len(new)]] = new
    return seeds.distinct


def _group(rows: Rows, centers: HostArray) -> HostArray | None:
    """Groups of neighbouring centers, or None if keeping bounds on them would not pay."""
    k, d = centers.shape
    count = min(BOUND_BYTES // centers.itemsize, k // MIN_GROUP_SIZE)
    if count < 2 or k * (d + 16) < rows.backend.skipping_work or rows.summary.n < 4 * k:
        return None
    backend = open_backend(None, rows.backend.compute_dtype)
    points = shard_of(centers, backend)
    with backend.active():
        # The fewest iterations that would use groups is also about enough to find them.
        lloyd(points, centers[:: k // count][:count], MIN_SKIPPING_ITERATIONS - 1, 0, 0, Progress())
    return np.unique(points.output("labels"), return_inverse=True)[1].astype(np.int32)
