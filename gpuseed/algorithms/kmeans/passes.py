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
from ..distances import totals_of
from ..neighbours import nearby_centers, tasks_for
from ..seeding.seed import kmeanspp, seed
from .lloyd import add_up
from .means import new_totals
from .samples import Coverage
from .training import Training

LEVEL_RATIO = 8
PROBED_ROWS = 1024


class Level(NamedTuple):
    centers: Array
    lists: Array | None  # For each center of the level before, those of this one to look at.


class Descent:
    """Its levels are ever finer k-means++ seedings of the centers themselves, and then all."""

    def __init__(self, backend: Backend, seeds: Array, keys: HostArray) -> None:
        """A batch has only the last level."""
        self._backend, self._sizes = backend, list[int]()
        k, length = len(seeds), backend.tuning.descent_centers
        if k > 2 * length and len(keys) == 1:
            steps = math.ceil(math.log(k / length, LEVEL_RATIO) - 1e-9)
            self._sizes = [round(length * (k / length) ** (step / steps)) for step in range(steps)]
            how = self._sizes[-1], kmeanspp(1), keys, Progress()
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


def _descend(shard: Shard, block: StridedView, levels: tuple[Level, ...]) -> Any:
    backend, report, labels, distances = shard.backend, shard.progress.scanned, None, None
    for centers, lists in levels:
        tasks = shard.tasks(centers)
        if lists is not None:
            tasks = tasks_for(backend, backend.sort_by_label(labels, len(lists)), lists)
        found = backend.nearest_several(block, centers, 1, tasks=tasks, exact=False, report=report)
        labels, distances = (array.reshape(-1) for array in found)
    return labels, distances


def _label(
    shard: Shard, training: Training, levels: tuple[Level, ...], change: Array | None = None
) -> Coverage:
    shard, backend, weights = training.rows_of(shard), shard.backend, training.weights
    coverage = Coverage(backend.empty(shard.n, np.int32), backend.empty(shard.n))
    for span, block in shard.blocks():
        found = _descend(shard, block, levels)
        for part, out in zip(found, coverage, strict=True):
            backend.copy(part, out[span])
        if change is not None:
            centers = levels[-1].centers
            backend.add_moves(block, part_of(weights, span), None, found[0], centers, change)
    return coverage


def cover(shard: Shard, everyone: Training, levels: tuple[Level, ...], probe_share: float) -> Any:
    """Labels all rows, for samples to be drawn from. Replies with sums that start with each
    cluster's inertia and weight, and with the probe's."""
    backend, levels = shard.backend, map_arrays(shard.backend.upload, levels)
    coverage, centers = _label(shard, everyone, levels), levels[-1].centers
    column = Shard.of(backend.dense(coverage.distances.reshape(-1, 1)), backend)
    sums = add_up(column, everyone.weights, coverage.labels, backend.zeros((len(centers), 1)))
    return coverage, (sums, _probe(shard, everyone, centers, coverage.labels, probe_share))


def first_labels(
    shard: Shard, training: Training, levels: tuple[Level, ...], probe_share: float
) -> Any:
    """Replies with the clusters' sums, the inertia and the probe's sums."""
    levels = map_arrays(shard.backend.upload, levels)
    rows, centers = training.rows_of(shard), levels[-1].centers
    change = new_totals(shard.backend, centers)
    labels, distances = _label(shard, training, levels, change)
    inertia = totals_of(rows, distances, training.weights).potential
    return labels, (change, inertia, _probe(rows, training, centers, labels, probe_share))


def relabel(
    shard: Shard,
    training: Training,
    previous: Array,
    operands: tuple[Array, Array, Array | None, Array | None],
    probe_share: float,
    totals: Array | None,
) -> Any:
    """Replies with the change of the sums, the costs of `reassign`, and the probe's sums.

    Given the sums' own `totals`, it changes those, and its change is None.
    """
    shard, backend, report = training.rows_of(shard), shard.backend, shard.progress.scanned
    previous, centers, references, lists, sizes = map(backend.upload, (previous, *operands))
    labels = backend.empty(shard.n, np.int32)
    change = new_totals(backend, references) if totals is None else totals
    firsts, costs = backend.empty(shard.n if probe_share else 0, np.int32), None
    by_label, tasks, k = None, shard.tasks(centers), len(centers)
    for span, block in shard.blocks():
        if lists is not None:
            by_label = backend.sort_by_label(previous[span], k)
            tasks = tasks_for(backend, by_label, lists)
        nearest = backend.nearest_several(
            block, centers, 2, tasks=tasks, exact=False, report=report
        )
        moves = part_of(training.weights, span), previous[span]
        part = backend.reassign(nearest, *moves, k, by_label, sizes, labels[span])
        backend.add_moves(block, *moves, labels[span], references, change)
        costs = part if costs is None else add_replies(on_host((costs, part), backend))
        if probe_share:  # Hartigan's rule does not always take the nearest.
            backend.reassign(nearest, *moves, k, by_label, None, firsts[span])
    probed = _probe(shard, training, centers, firsts, probe_share)
    return labels, (change if totals is None else None, costs, probed)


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
    places = places if members is None else members[places]
    indices = backend.upload(places)
    rows, both = backend.dense(shard.select(indices)), backend.empty((2, count))
    backend.paired_distances(rows, centers, backend.take(labels, indices), both[0])
    tasks = None if shard.problems is None else shard.problems.among(places).tasks(centers)
    backend.nearest(rows, centers, both[1], tasks=tasks, start=both[0])
    weights = (
        np.ones(count) if training.weights is None else backend.take(training.weights, indices)
    )
    weights, (found, exact) = backend.download_all([weights, both])
    return np.array([(weights * found).sum(), (weights * (found - exact)).sum()])
