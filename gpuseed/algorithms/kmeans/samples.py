"""The rows that local search trains on: all of them, or a weighted sample that stays with them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...backends.interface import Backend
from ...backends.records import Array, HostArray, StridedView
from ...data.rows import Rows
from ...data.shard import MAX_BLOCK_ROWS, Shard
from ..distances import distances_to_first

FIRST_ROWS_PER_CENTER = 64
GROWTH = 4
# A sample of s rows a center leaves about 1/s of excess inertia, and stopping leaves about 10·tol.
EXCESS_PER_TOL = 10


class Training(NamedTuple):
    """What a shard trains on."""

    copy: StridedView | None  # Of the sampled rows. None stands for the shard's own.
    weights: Array | None
    members: HostArray | None = None  # The rows of positive weight, if any have weight 0.

    def rows_of(self, shard: Shard) -> Shard:
        return shard if self.copy is None else Shard.of(self.copy, shard.backend, shard.progress)

    def members_by_label(self, backend: Backend, labels: Array, k: int) -> tuple[Array, Array]:
        """As `sort_by_label`, without the rows of weight 0."""
        if self.members is None:
            return backend.sort_by_label(labels[:MAX_BLOCK_ROWS], k)
        members = backend.upload(self.members[self.members < MAX_BLOCK_ROWS].astype(np.int32))
        order, starts = backend.sort_by_label(backend.take(labels, members), k)
        return backend.take(members, order), starts


class Coverage(NamedTuple):
    """Every row's center among the seeds, and its distance."""

    labels: Array
    distances: Array


class Density(NamedTuple):
    """A row of weight w is drawn w·(base + slope·D² + by_cluster[label]) times on average."""

    base: float
    slope: float
    by_cluster: HostArray


def sample_sizes(rows: Rows, n: int, k: int, tol: float) -> list[int | None]:
    """The growing samples of n rows to train on. None is all rows."""
    tuning, sizes = rows.backend.tuning, list[int | None]()
    row_work = min(k, tuning.descent_centers) * (rows.stored_width + 16)
    size = max(FIRST_ROWS_PER_CENTER * k, int(tuning.min_sample_work / row_work))
    while GROWTH * size <= n:
        sizes.append(size)
        if size * EXCESS_PER_TOL * tol >= k:
            return sizes
        size *= GROWTH
    return [*sizes, None]


def density_for(size: int, inertias: HostArray, weights: HostArray) -> Density:
    """A third each by weight, by D² and by cluster, so that neither outliers nor the small clusters
    that already have a seed go without rows."""
    shares = np.divide(
        1, weights * np.count_nonzero(weights), np.zeros(len(weights)), where=weights > 0
    )
    inertia = inertias.sum()
    return Density(
        size / 3 / weights.sum(), size / 3 / inertia if inertia else 0.0, size / 3 * shares
    )


def all_rows(shard: Shard) -> tuple[Training, tuple[int, float]]:
    """Zero rows under cosine get weight 0. Replies with the rows left, and those rows' weight."""
    backend, weights, on_backend, dropped = shard.backend, shard.host_weights, shard.weights, 0.0
    if shard.normalize:
        is_zero = backend.download(distances_to_first(shard, backend.zeros((1, shard.d)))) == 0
        if is_zero.any():
            weights = np.ones(shard.n) if weights is None else weights.astype(np.float64)
            dropped, weights[is_zero] = float(weights[is_zero].sum()), 0
            on_backend = backend.upload(weights)
    if weights is None or weights.all():
        return Training(None, on_backend), (shard.n, dropped)
    members = np.flatnonzero(weights)
    return Training(None, on_backend, members), (len(members), dropped)


def draw_sample(
    shard: Shard, everyone: Training, coverage: Coverage, density: Density, centers: Array, key: int
) -> tuple[Training, None]:
    backend, (labels, distances) = shard.backend, coverage
    count = shard.n if everyone.members is None else len(everyone.members)
    generator, top = np.random.default_rng([key, count]), density.by_cluster.max()
    # Divided by the largest, so that any weights fit the compute dtype.
    shares = backend.upload((density.by_cluster / top).astype(backend.compute_dtype))
    parts = (None, density.base), (distances, density.slope), (backend.take(shares, labels), top)
    drawn = [
        _stratified(shard, everyone.weights, values, rate, generator) for values, rate in parts
    ]
    indices, counts = np.unique(np.concatenate(backend.download_all(drawn)), return_counts=True)

    chosen = backend.upload(indices)
    distances, labels = backend.download_all([backend.take(a, chosen) for a in (distances, labels)])
    rates = density.base + density.slope * distances.astype(float) + density.by_cluster[labels]
    if len(indices) and backend.can_copy(len(indices) * shard.d * backend.compute_dtype.itemsize):
        copy = backend.pack(backend.dense(shard.select(indices)), backend.upload(centers))
        return Training(copy, backend.upload(counts / rates)), None
    weights = np.zeros(shard.n)
    weights[indices] = counts / rates
    return Training(None, backend.upload(weights), indices), None


def _stratified(
    shard: Shard,
    weights: Array | None,
    values: Array | None,
    rate: float,
    generator: np.random.Generator,
) -> Array:
    """One row from each stretch of 1 / rate in the distribution of weight x value."""
    backend = shard.backend
    table = None if weights is None and values is None else backend.mass_table(weights, values)
    mass = shard.n if table is None else backend.totals(table).potential
    count = int(mass * rate + generator.random())
    points = (np.arange(count) + generator.random(count)) * (mass / max(count, 1))
    by_weight, by_value = (table, None) if values is None else (None, table)
    indices, signed = (
        backend.empty(count, np.int64),
        backend.upload(-points if values is None else points),
    )
    backend.locate(signed, shard.n, by_weight, by_value, indices, backend.empty(count))
    return indices
