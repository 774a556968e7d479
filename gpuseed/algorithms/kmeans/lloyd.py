"""Lloyd's algorithm. One step labels a shard's rows and adds up those that moved."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...backends.records import Array, HostArray, Totals
from ...data.rows import Rows
from ...data.shard import Shard, part_of
from ..distances import assign, distances_to_first, totals_of
from .means import Fit, Means, Options, new_totals
from .training import Training, drop_finished, or_all_rows

MIN_PACKED_ITERATIONS = 4  # Fewer do not repay a compact copy of the rows.
STATES = "Lloyd's rows", "Lloyd's labels"


def lloyd(rows: Rows, centers: Array, options: Options, tolerance: HostArray) -> Fit:
    """A problem stops when its centers' squared moves sum to at most its `tolerance`."""
    backend, callback, k = rows.backend, options.callback, len(centers) // rows.count
    if options.max_iter >= MIN_PACKED_ITERATIONS:
        rows.keep_packed(centers)
    means = Means(rows, centers, functools.partial(rows.total, recount, reads=STATES))
    iterations, distinct = np.zeros(rows.count, int), np.full(rows.count, k)
    inertia, iteration = np.zeros(rows.count), 0
    while iteration < options.max_iter and np.count_nonzero(means.running):
        wants_inertia = callback is not None or not iteration
        operands = means.centers, means.sums.references, wants_inertia
        change, found, not_finite = rows.total(relabel, *operands, reads=STATES, writes=STATES[1])
        if wants_inertia:
            rows.check(Totals(found, 0, np.logical_not(not_finite)))
            # The inertia of an iteration's centers is known once the next has labelled the rows.
            inertia = np.where(iterations == iteration, found, inertia)
        if callback and iteration and callback(iteration, means.centers, inertia):
            callback = None
            break
        drop_finished(rows, STATES, means.running, means.centers)
        iteration += 1
        iterations += means.running
        record = means.confirm(backend.download(means.move(change)))
        del change  # It is at least as large as the centers.
        goes_on = record.shift > tolerance
        distinct[means.running] = k
        if np.count_nonzero(record.empty):
            wanted = record.empty > 0
            counts, refilled = means.refill(options.keys + np.uint64(iteration << 32), wanted)
            distinct, goes_on = np.where(wanted, counts, distinct), goes_on | refilled
        means.run_only(means.running & goes_on)
        options.progress.reach(iteration)
    for state in STATES:
        rows.forget(state)
    if not (options.wants_labels or callback):
        return Fit(means.centers, None, iterations, distinct)
    inertia = np.atleast_1d(assign(rows, means.centers).potential)
    if callback:
        callback(iteration, means.centers, inertia)
    return Fit(means.centers, inertia, iterations, distinct)


def relabel(
    shard: Shard,
    training: Training | None,
    previous: Array | None,
    centers: Array,
    references: Array,
    wants_inertia: bool,
) -> tuple[Array, tuple[Array, Any, Any]]:
    """Replies with the change of the sums, the inertia, and whether any distance is not finite."""
    training = or_all_rows(training, shard)
    shard, backend = training.rows_of(shard), shard.backend
    previous, centers, references = map(backend.upload, (previous, centers, references))
    labels, distances = backend.empty(shard.n, np.int32), backend.empty(shard.n)
    change, tasks = new_totals(backend, references), shard.tasks(centers)
    for span, block in shard.blocks():
        out = distances[span], labels[span]
        backend.nearest(
            block,
            centers,
            *out,
            tasks=tasks,
            only_labels=not wants_inertia,
            report=shard.progress.scanned,
        )
        moves = part_of(training.weights, span), part_of(previous, span), out[1]
        backend.add_moves(block, *moves, references, change)
    totals = totals_of(shard, distances, training.weights) if wants_inertia else Totals(0, 0)
    return labels, (change, totals.potential, 1 - totals.finite)


def recount(shard: Shard, training: Training | None, labels: Array, references: Array) -> Array:
    training = or_all_rows(training, shard)
    labels = shard.backend.upload(labels)
    return add_up(training.rows_of(shard), training.weights, labels, references)


def add_up(shard: Shard, weights: Array | None, labels: Array | None, references: Array) -> Array:
    backend = shard.backend
    references, totals = backend.upload(references), new_totals(backend, references)
    for span, block in shard.blocks():
        backend.add_moves(
            block, part_of(weights, span), None, part_of(labels, span), references, totals
        )
    return totals


def mean_variance(rows: Rows) -> HostArray:
    """Of each problem's columns, as in scikit-learn: rows of any positive weight count once."""
    counts, means, squares = map(np.array, zip(*rows.each(_spread), strict=True))
    total = np.maximum(counts.sum(axis=0), 1)
    mean = ((counts / total)[..., None] * means).sum(axis=0)
    between = counts * np.square(means - mean).sum(axis=-1)
    return (squares + between).sum(axis=0) / (total * (rows.d + rows.dropped_columns))


def _spread(shard: Shard) -> tuple[HostArray, HostArray, HostArray]:
    """For each problem: the rows that count, their mean, and their squared distances to it."""
    backend, problems, weights = shard.backend, shard.problems, None
    firsts = np.zeros(1, int) if problems is None else problems.offsets[:-1]
    if shard.host_weights is not None:
        counted = shard.host_weights > 0
        weights = backend.upload(counted.astype(np.float64))
        firsts = firsts + [counted[first:].argmax() for first in firsts]
    references = shard.gather(firsts)
    totals = add_up(shard, weights, None if problems is None else problems.owners(), references)
    totals, references = backend.download_all([totals, references])
    counts = totals[:, -2]
    if not counts.any():
        return counts, np.zeros(references.shape), counts
    means = references + totals[:, :-2] / np.maximum(counts, 1)[:, None]
    distances = distances_to_first(shard, means.astype(backend.compute_dtype))
    return counts, means, np.atleast_1d(totals_of(shard, distances, weights).potential)
