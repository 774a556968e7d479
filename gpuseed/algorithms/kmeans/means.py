"""The centers as the means of their clusters, kept current by the rows that move."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backends.interface import Backend
from ...backends.records import Array, ClusterSums, HostArray, Update
from ...data.rows import Rows
from ...progress import Progress
from ..seeding.bounds import BOUNDS
from ..seeding.seed import kmeanspp, seed

MAX_RECOUNTS = 24  # Each gains about 16 digits.


class Options(NamedTuple):
    max_iter: int
    tol: float
    key: int
    progress: Progress
    # Takes the iteration, the centers and their inertia. True stops the run.
    callback: Callable[[int, Array, float], bool] | None
    wants_labels: bool


class Fit(NamedTuple):
    centers: Array
    inertia: float | None  # None if the rows were not labelled.
    iterations: int
    distinct: int  # Clusters that the distinct rows could fill.


class Record(NamedTuple):
    shift: float  # The sum of the centers' squared moves.
    empty: float
    imprecise: float


def new_totals(backend: Backend, references: Array) -> Array:
    return backend.zeros((len(references), references.shape[1] + 2), np.float64)


def weight_places(backend: Backend, totals: Array) -> Array:
    """Where each cluster's weight is in the flattened totals."""
    k, width = totals.shape
    return backend.upload(np.arange(width - 2, k * width, width))


def empty_sums(backend: Backend, references: Array) -> ClusterSums:
    peaks = backend.zeros((len(references), 2), np.float64)
    return ClusterSums(references, new_totals(backend, references), peaks)


class Means:
    """`recount(references)` adds up all rows again by their present labels."""

    def __init__(self, rows: Rows, centers: Array, recount: Callable[[Array], Array]) -> None:
        self._rows, self._backend, self._recount = rows, rows.backend, recount
        self.centers = self._before = centers
        self.sums = empty_sums(self._backend, centers)

    def _updated(self, change: Array) -> Update:
        backend, normalize = self._backend, self._rows.normalize
        update = backend.update_centers(self.sums, backend.upload(change), self._before, normalize)
        self.centers, self._filled = update.centers, update.filled
        return update

    def cluster_weights(self) -> Array:
        totals = self.sums.totals
        return self._backend.take(totals.reshape(-1), weight_places(self._backend, totals))

    def move(self, change: Array) -> Array:
        """Updates the centers. Returns their record, still on the backend, for `confirm`."""
        self._before = self.centers
        return self._updated(change).record

    def confirm(self, record: HostArray) -> Record:
        """Adds the rows up again while subtraction has left too few digits of some sum."""
        for _ in range(MAX_RECOUNTS):
            if not Record(*record).imprecise:
                break
            self.sums = empty_sums(self._backend, self.centers)
            record = self._backend.download(self._updated(self._recount(self.centers)).record)
        return Record(*record.tolist())

    def refill(self, key: int, pool: Rows | None = None) -> tuple[int, bool]:
        """Moves empty clusters' centers to rows drawn by k-means++, or else onto other centers.

        The rows come from `pool`, or else from X. Returns how many distinct centers there are now,
        and whether any row was drawn.
        """
        backend, k = self._backend, len(self.centers)
        filled = backend.download(self._filled)
        if not filled.any():  # Under cosine, the rows of every cluster cancel.
            return k, False
        kept = backend.take(self.centers, backend.upload(np.flatnonzero(filled)))
        seeds = seed(
            pool or self._rows, k, kmeanspp(1), key % (1 << 64), Progress(), kept, repeat=True
        )
        self._rows.forget(BOUNDS)
        self.centers = backend.copy(self.centers)
        backend.put(
            self.centers, backend.upload(np.flatnonzero(~filled)), seeds.centers[len(kept) :]
        )
        return seeds.distinct, seeds.distinct > len(kept)
