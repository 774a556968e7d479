"""The weighted samples that local search starts on. A sample stays where its rows live."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...backends.records import Array, HostArray
from ...data.rows import Rows
from ...data.shard import Shard
from ..distances import distances_to_first
from .training import Training

FIRST_ROWS_PER_CENTER = 64
GROWTH = 4
ROW_WORK = 700  # What an iteration spends on a row beside its distances.
# A sample of s rows a center leaves about 1/s of excess inertia, and stopping leaves about 10·tol.
EXCESS_PER_TOL = 10
WIDE_ROW = 128  # With more columns, clusters fit the noise of a sample more easily.


class Coverage(NamedTuple):
    """Every row's center among the seeds, and its distance."""

    labels: Array
    distances: Array


def sample_sizes(rows: Rows, n: float, k: int, tol: float) -> list[int | None]:
    """The growing samples of a problem of n rows to train on. None is all rows."""
    tuning, sizes = rows.backend.tuning, list[int | None]()
    row_work = min(k, tuning.descent_centers) * (rows.stored_width + 16) + ROW_WORK
    size = max(FIRST_ROWS_PER_CENTER * k, int(tuning.min_sample_work / row_work / rows.count))
    width = max(1, rows.stored_width / WIDE_ROW)
    enough = k * width / (EXCESS_PER_TOL * tol) if tol else math.inf
    while GROWTH * size <= n:
        if size < enough < min(2 * size, n / GROWTH):  # Then no further sample is needed.
            size = math.ceil(enough)
        sizes.append(size)
        if size >= enough and 2 * size <= rows.positive.min():
            return sizes
        size *= GROWTH
    return [*sizes, None]


def density_for(size: int, inertias: HostArray, weights: HostArray) -> HostArray:
    """From (problems, k) sums, each cluster's line for `Backend.sampling_rates`.

    A third each goes by weight, by D² and by cluster, so that neither outliers nor the small
    clusters that already have a seed go without rows.
    """

    def share(totals: HostArray) -> HostArray:
        return np.divide(size / 3, totals, np.zeros(totals.shape), where=totals > 0)

    density = np.empty((*weights.shape, 2))
    by_cluster = share(weights * np.count_nonzero(weights, axis=1, keepdims=True))
    density[..., 0] = share(weights.sum(axis=1, keepdims=True)) + by_cluster
    density[..., 1] = share(inertias.sum(axis=1, keepdims=True))
    return density.reshape(-1, 2)


def all_rows(shard: Shard) -> tuple[Training, tuple[int, Any]]:
    """Zero rows under cosine get weight 0. Replies with the rows left, and each problem's zero
    rows' weight."""
    backend, weights, on_backend = shard.backend, shard.host_weights, shard.weights
    dropped: Any = 0.0
    if shard.normalize:
        is_zero = backend.download(distances_to_first(shard, backend.zeros((1, shard.d)))) == 0
        if is_zero.any():
            weights = np.ones(shard.n) if weights is None else weights.astype(np.float64)
            add = np.sum if shard.problems is None else shard.problems.sums
            dropped, weights[is_zero] = add(weights * is_zero), 0
            on_backend = backend.upload(weights)
    if weights is None or weights.all():
        return Training(None, on_backend), (shard.n, dropped)
    members = np.flatnonzero(weights)
    return Training(None, on_backend, members), (len(members), dropped)


def draw_sample(
    shard: Shard, everyone: Training, coverage: Coverage, density: Array, centers: Array, key: int
) -> tuple[Training, None]:
    """One row from each stretch of length 1 in the cumulative rates."""
    backend, n = shard.backend, shard.n if everyone.members is None else len(everyone.members)
    generator = np.random.default_rng([key, n])
    rates = backend.sampling_rates(*coverage, everyone.weights, backend.upload(density))
    table = backend.mass_table(rates, None)
    mass = backend.totals(table).potential
    count = int(mass + generator.random())
    points = (np.arange(count) + generator.random(count)) * (-mass / max(count, 1))
    drawn = backend.empty(count, np.int64)
    backend.locate(backend.upload(points), shard.n, table, None, drawn, backend.empty(count))

    wanted = [drawn, backend.take(rates, drawn)]
    wanted += [] if everyone.weights is None else [backend.take(everyone.weights, drawn)]
    drawn, rates, *given = backend.download_all(wanted)
    firsts = np.flatnonzero(np.diff(drawn, prepend=-1))  # They are in order.
    indices, weights = drawn[firsts], ((given[0] if given else 1) / rates)[firsts]
    weights *= np.diff(firsts, append=count)
    if count and backend.can_copy(len(indices) * shard.d * backend.compute_dtype.itemsize):
        copy = backend.pack(backend.dense(shard.select(indices)), backend.upload(centers))
        problems = None if shard.problems is None else shard.problems.among(indices)
        return Training(copy, backend.upload(weights), None, problems), None
    spread = np.zeros(shard.n)
    spread[indices] = weights
    return Training(None, backend.upload(spread), indices), None
