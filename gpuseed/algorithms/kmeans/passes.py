"""The steps of local search: first labels by descent, and one iteration."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...backends.interface import Backend
from ...backends.records import Array, HostArray, StridedView
from ...data.rows import Rows
from ...data.shard import Shard, part_of
from ...executors.base import add_replies, map_arrays, on_host
from ...progress import Progress
from ..neighbours import nearby_centers, tasks_for
from ..seeding.seed import kmeanspp, seed
from .lloyd import add_up
from .means import new_totals
from .samples import Coverage, Training

LEVEL_RATIO = 8
PROBED_ROWS = 1024


class Level(NamedTuple):
    centers: Array
    lists: Array | None  # For each center of the level before, those of this one to look at.


class Descent:
    """Its levels are ever finer k-means++ seedings of the centers themselves, and then all."""

    def __init__(self, backend: Backend, seeds: Array, key: int) -> None:
        self._backend, self._sizes = backend, list[int]()
        k, length = len(seeds), backend.tuning.descent_centers
        if k > 2 * length:
            steps = math.ceil(math.log(k / length, LEVEL_RATIO) - 1e-9)
            self._sizes = [round(length * (k / length) ** (step / steps)) for step in range(steps)]
            how = self._sizes[-1], kmeanspp(1), key, Progress()
            self._order = backend.upload(seed(Rows.of(seeds, backend), *how, repeat=True).indices)

    def levels(self, centers: Array) -> tuple[Level, ...]:
        if not self._sizes:
            return (Level(centers, None),)
        backend, length = self._backend, self._sizes[0]
        coarse = backend.take(centers, self._order)
        levels = [Level(coarse[:length], None)]
        for finer in *(coarse[:size] for size in self._sizes[1:]), centers:
            levels.append(Level(finer, nearby_centers(backend, levels[-1].centers, finer, length)))
        return tuple(levels)


def _descend(backend: Backend, block: StridedView, levels: tuple[Level, ...], report: Any) -> Any:
    labels = distances = None
    for centers, lists in levels:
        tasks = None
        if lists is not None:
            tasks = tasks_for(backend, backend.sort_by_label(labels, len(lists)), lists)
        found = backend.nearest_several(block, centers, 1, tasks=tasks, exact=False, report=report)
        labels, distances = (array.reshape(-1) for array in found)
    return labels, distances


def _label(
    shard: Shard,
    training: Training,
    levels: tuple[Level, ...],
    probe_share: float,
    change: Array | None = None,
) -> tuple[Coverage, tuple[Array, HostArray]]:
    """Also returns sums that start with each cluster's inertia and weight, and the probe's."""
    shard, backend, weights = training.rows_of(shard), shard.backend, training.weights
    levels = map_arrays(backend.upload, levels)
    centers = levels[-1].centers
    labels, distances = backend.empty(shard.n, np.int32), backend.empty(shard.n)
    for span, block in shard.blocks():
        found = _descend(backend, block, levels, shard.progress.scanned)
        backend.copy(found[0], labels[span])
        backend.copy(found[1], distances[span])
        if change is not None:
            backend.add_moves(block, part_of(weights, span), None, found[0], centers, change)
    column = Shard.of(backend.dense(distances.reshape(-1, 1)), backend)
    sums = add_up(column, weights, labels, backend.zeros((len(centers), 1)))
    return Coverage(labels, distances), (
        sums,
        _probe(shard, training, centers, labels, probe_share),
    )


def cover(shard: Shard, everyone: Training, levels: tuple[Level, ...], probe_share: float) -> Any:
    """Labels all rows, for samples to be drawn from."""
    return _label(shard, everyone, levels, probe_share)


def first_labels(
    shard: Shard, training: Training, levels: tuple[Level, ...], probe_share: float
) -> Any:
    change = new_totals(shard.backend, levels[-1].centers)
    coverage, reply = _label(shard, training, levels, probe_share, change)
    return coverage.labels, (change, *reply)


def relabel(
    shard: Shard,
    training: Training,
    previous: Array,
    operands: tuple[Array, Array, Array | None, Array | None],
    probe_share: float,
) -> Any:
    """Replies with the change of the sums, the costs of `reassign`, where each previous label
    starts in sorted order, and the probe's sums."""
    shard, backend, report = training.rows_of(shard), shard.backend, shard.progress.scanned
    previous, centers, references, lists, sizes = map(backend.upload, (previous, *operands))
    labels, change = backend.empty(shard.n, np.int32), new_totals(backend, references)
    firsts, sums = backend.empty(shard.n if probe_share else 0, np.int32), None
    for span, block in shard.blocks():
        by_label = backend.sort_by_label(previous[span], len(centers))
        tasks = None if lists is None else tasks_for(backend, by_label, lists)
        nearest = backend.nearest_several(
            block, centers, 2, tasks=tasks, exact=False, report=report
        )
        moves = part_of(training.weights, span), previous[span]
        part = backend.reassign(nearest, *moves, by_label, sizes, labels[span]), by_label[1]
        backend.add_moves(block, *moves, labels[span], references, change)
        sums = part if sums is None else add_replies(on_host((sums, part), backend))
        if probe_share:  # Hartigan's rule does not always take the nearest.
            backend.reassign(nearest, *moves, by_label, None, firsts[span])
    assert sums is not None
    costs, starts = sums
    if training.members is not None:
        starts = training.members_by_label(backend, previous, len(centers))[1]
    return labels, (change, costs, starts, _probe(shard, training, centers, firsts, probe_share))


def label_starts(shard: Shard, training: Training, labels: Array, k: int) -> Array:
    return training.members_by_label(shard.backend, shard.backend.upload(labels), k)[1]


def recount(shard: Shard, training: Training, labels: Array, references: Array) -> Array:
    return add_up(
        training.rows_of(shard), training.weights, shard.backend.upload(labels), references
    )


def _probe(
    shard: Shard, training: Training, centers: Array, labels: Array, share: float
) -> HostArray:
    """For a share of the rows: their inertia, and how much an exact search saves of it."""
    backend, members = shard.backend, training.members
    n = shard.n if members is None else len(members)
    count = min(n, math.ceil(n * share))
    if not count:
        return np.zeros(2)
    places = np.arange(count) * n // count
    indices = backend.upload(places if members is None else members[places])
    rows, both = backend.dense(shard.select(indices)), backend.empty((2, count))
    backend.paired_distances(rows, centers, backend.take(labels, indices), both[0])
    backend.nearest(rows, centers, both[1], start=both[0])
    weights = (
        np.ones(count) if training.weights is None else backend.take(training.weights, indices)
    )
    weights, (found, exact) = backend.download_all([weights, both])
    return np.array([(weights * found).sum(), (weights * (found - exact)).sum()])
