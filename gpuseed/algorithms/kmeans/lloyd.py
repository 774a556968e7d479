"""Lloyd's algorithm. One step labels a shard's rows and adds up those that moved."""

from __future__ import annotations

import numpy as np

from ...backends.records import Array, HostArray, Totals
from ...data.rows import Rows
from ...data.shard import Shard, part_of
from ..distances import assign, distances_to_first, totals_of
from .means import Fit, Means, Options, new_totals

LABELS = "Lloyd's labels"


def lloyd(rows: Rows, centers: Array, options: Options, tolerance: float) -> Fit:
    """Stops when the centers' squared moves sum to at most `tolerance`."""
    backend, callback, distinct = rows.backend, options.callback, len(centers)
    if backend.tuning.lloyd_packs_rows and options.max_iter > 1:
        rows.keep_packed(centers)
    means = Means(
        rows, centers, lambda references: rows.total(_recount, references, reads=(LABELS,))
    )
    rows.forget(LABELS)
    iteration = 0
    while iteration < options.max_iter:
        wants_inertia = callback is not None or not iteration
        change, inertia, not_finite = rows.total(
            _relabel,
            means.centers,
            means.sums.references,
            wants_inertia,
            reads=(LABELS,),
            writes=LABELS,
        )
        rows.check(Totals(inertia, 0, not not_finite))
        # The inertia of an iteration's centers is known only once the next has labelled the rows.
        if callback and iteration and callback(iteration, means.centers, inertia):
            callback = None
            break
        iteration += 1
        record = means.confirm(backend.download(means.move(change)))
        del change  # It is at least as large as the centers.
        distinct, refilled = len(centers), False
        if record.empty:
            distinct, refilled = means.refill(options.key + (iteration << 32))
        options.progress.reach(iteration)
        if record.shift <= tolerance and not refilled:
            break
    rows.forget(LABELS)
    last_inertia = (
        assign(rows, means.centers).potential if options.wants_labels or callback else None
    )
    if callback and last_inertia is not None:
        callback(iteration, means.centers, last_inertia)
    return Fit(means.centers, last_inertia, iteration, distinct)


def _relabel(
    shard: Shard, previous: Array | None, centers: Array, references: Array, wants_inertia: bool
) -> tuple[Array, tuple[Array, float, int]]:
    backend = shard.backend
    previous, centers, references = map(backend.upload, (previous, centers, references))
    labels, distances = backend.empty(shard.n, np.int32), backend.empty(shard.n)
    change = new_totals(backend, references)
    for span, block in shard.blocks():
        backend.nearest(
            block, centers, distances[span], labels[span], report=shard.progress.scanned
        )
        moves = part_of(shard.weights, span), part_of(previous, span), labels[span]
        backend.add_moves(block, *moves, references, change)
    totals = totals_of(shard, distances) if wants_inertia else Totals(0, 0)
    return labels, (change, totals.potential, int(not totals.finite))


def _recount(shard: Shard, labels: Array, references: Array) -> Array:
    return add_up(shard, shard.weights, shard.backend.upload(labels), references)


def add_up(shard: Shard, weights: Array | None, labels: Array | None, references: Array) -> Array:
    backend = shard.backend
    references, totals = backend.upload(references), new_totals(backend, references)
    for span, block in shard.blocks():
        backend.add_moves(
            block, part_of(weights, span), None, part_of(labels, span), references, totals
        )
    return totals


def mean_variance(rows: Rows) -> float:
    """Of the columns, as in scikit-learn's tolerance: rows of any positive weight count once."""
    counts, means, squares = map(np.array, zip(*rows.each(_spread), strict=True))
    if not counts.any():
        return 0.0
    between = counts @ np.square(means - np.average(means, axis=0, weights=counts)).sum(axis=1)
    return float(squares.sum() + between) / (counts.sum() * (rows.d + rows.dropped_columns))


def _spread(shard: Shard) -> tuple[float, HostArray, float]:
    """How many rows count, their mean, and the sum of their squared distances to it."""
    backend, counted = shard.backend, None if shard.host_weights is None else shard.host_weights > 0
    weights = None if counted is None else backend.upload(counted.astype(np.float64))
    first = shard.gather(np.array([0 if counted is None else counted.argmax()]))
    *sums, count, _ = backend.download(add_up(shard, weights, None, first))[0]
    if not count:
        return 0.0, np.zeros(shard.d), 0.0
    mean = backend.download(first)[0] + np.divide(sums, count)
    distances = distances_to_first(shard, mean[None].astype(backend.compute_dtype))
    return count, mean, backend.totals(backend.mass_table(weights, distances)).potential
