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
from ..seeding.seed import complete, kmeanspp

MAX_RECOUNTS = 24  # Each gains about 16 digits.


class Options(NamedTuple):
    max_iter: int
    tol: float
    keys: HostArray  # uint64, for each problem.
    progress: Progress
    # Takes the iteration, the centers and each problem's inertia. True stops the run.
    callback: Callable[[int, Array, HostArray], bool] | None
    wants_labels: bool


class Fit(NamedTuple):
    """All but the centers have a value for each problem."""

    centers: Array
    inertia: HostArray | None  # None if the rows were not labelled.
    iterations: HostArray
    distinct: HostArray  # Clusters that the distinct rows could fill.


class Record(NamedTuple):
    """Of each problem."""

    shift: HostArray  # The sum of the centers' squared moves.
    empty: HostArray
    imprecise: HostArray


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
        self.running, self._running = np.ones(rows.count, bool), None
        self.run_only(self.running)

    def run_only(self, running: HostArray) -> None:
        """The centers of the other problems stay as they are from now on."""
        if len(running) > 1 and (self._running is None or (running != self.running).any()):
            self._running = self._backend.upload(running)
        self.running = running

    def _updated(self, change: Array) -> Update:
        how = self._before, self._rows.normalize, self._running
        update = self._backend.update_centers(self.sums, self._backend.upload(change), *how)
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
            if not np.count_nonzero(record[2]):
                break
            self.sums = empty_sums(self._backend, self.centers)
            record = self._backend.download(self._updated(self._recount(self.centers)).record)
        self._before = self.centers  # Frees the old ones.
        return Record(record[0], record[1], record[2])

    def refill(
        self, keys: HostArray, wanted: HostArray, pool: Rows | None = None
    ) -> tuple[HostArray, HostArray]:
        """In the problems of a mask, moves empty clusters' centers to rows drawn by k-means++, or
        else onto other centers.

        The rows come from `pool`, or else from X. Returns how many distinct centers each of those
        problems has now, and whether it drew any row.
        """
        backend, filled = self._backend, self._backend.download(self._filled).reshape(len(keys), -1)
        k, given = filled.shape[1], filled.sum(axis=1)
        given[~wanted | (given == 0)] = k  # Under cosine, the rows of every cluster may cancel.
        if given.min() == k:
            return given, given < k
        order = np.argsort(~filled, axis=1, kind="stable") + np.arange(0, filled.size, k)[:, None]
        order = backend.upload(order.reshape(-1))
        kept = backend.take(self.centers, order)
        seeds = complete(pool or self._rows, kept, given, kmeanspp(1), keys, Progress(), True)
        self._rows.forget(BOUNDS)
        self.centers = backend.empty(kept.shape)
        backend.put(self.centers, order, kept)
        return seeds.distinct, seeds.distinct > given
