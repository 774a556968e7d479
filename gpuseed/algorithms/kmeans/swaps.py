"""Swaps: a center that its rows would hardly miss moves into a cluster that gains from a split."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...backends.records import Array, HostArray, spans
from ...data.rows import Rows
from ...data.shard import Shard
from .training import Training

ROWS_PER_SPLIT = 64
MIN_CANDIDATES = 16
CANDIDATE_STEP = 3  # A round tries to split one cluster in this many.
AGING = 1.15  # Clusters change, so each round raises the prospects of those not tried.
GOLDEN_RATIO = 0.618034

ByLabel = tuple[Array, HostArray]  # Rows sorted by label, and where each label's start.


class Costs(NamedTuple):
    """Of each cluster."""

    inertias: HostArray
    losses: HostArray  # What its rows would lose without its center.
    weights: HostArray
    counts: HostArray
    gaps: HostArray  # The distance to its heir,
    heirs: HostArray  # the center nearest to its own.

    def of_removal(self, discount: HostArray) -> HostArray:
        """The lower of merging the cluster with its heir, and of its discounted loss: centers move
        toward the rows that they inherit, so a removal costs less than it seems."""
        return np.minimum(discount * self.losses, merge_costs(self.weights, self.heirs, self.gaps))


def merge_costs(weights: HostArray, heirs: HostArray, gaps: HostArray) -> HostArray:
    """The inertia that merging each cluster with its heir would add."""
    return np.fmax(gaps * weights / (1 + weights / weights[heirs]), 0)


class Swaps(NamedTuple):
    removed: HostArray
    split: HostArray
    halves: Array  # The new centers of the split clusters, and then those of the removed ones.


def find_swaps(
    rows: Rows,
    reads: tuple[str, ...],
    costs: Costs,
    discounts: HostArray,
    prospects: HostArray,
    generator: np.random.Generator,
) -> Swaps | None:
    """`reads` names the training rows and their labels. A problem with a discount of 0 makes none.

    `prospects`, which this updates, is the share of each cluster's inertia that a split may save.
    It starts at 1, and says which clusters are worth another try.
    """
    backend, k = rows.backend, len(costs.counts) // rows.count
    removals, firsts = (
        costs.of_removal(discounts.repeat(k)),
        np.arange(0, rows.count * k, k)[:, None],
    )
    donors = np.argsort(removals.reshape(-1, k), axis=1, kind="stable") + firsts
    cheapest = np.where(discounts > 0, removals[donors[:, 0]], np.inf)
    np.minimum(prospects * AGING + 1e-3, 1, out=prospects)
    promises = prospects * costs.inertias * (costs.counts > 1)
    crowded = np.argsort(-promises.reshape(-1, k), axis=1, kind="stable") + firsts
    crowded = crowded[:, : max(k // CANDIDATE_STEP, MIN_CANDIDATES)]
    crowded = crowded[(costs.inertias[crowded] > cheapest[:, None]) & (promises[crowded] > 0)]
    if not len(crowded):
        return None
    gains, halves = np.empty(len(crowded)), backend.empty((2 * len(crowded), rows.d))
    split_bytes = ROWS_PER_SPLIT * rows.d * backend.compute_dtype.itemsize
    # One sort serves all spans, if the rows are at hand.
    by_label = rows.each(_by_label, len(costs.counts), reads=reads)[0] if rows.shard else None
    for span in spans(len(crowded), max(1, backend.tuning.scratch_bytes // split_bytes)):
        found, gains[span] = _split(rows, reads, crowded[span], costs, generator, by_label)
        backend.copy(found, halves[2 * span.start : 2 * span.stop])

    prospects[crowded] = gains / costs.inertias[crowded]
    owners, pairs = crowded // k, []
    ends = owners.searchsorted(np.arange(rows.count + 1)).tolist()
    for b in sorted(set(owners[gains > cheapest[owners]].tolist())):
        own = slice(ends[b], ends[b + 1])
        made = pair_up(crowded[own], gains[own], donors[b], removals, costs.weights, costs.heirs)
        pairs += [(own.start + place, removed) for place, removed in made]
    if not pairs:
        return None
    places, removed = np.transpose(pairs)
    prospects[removed] = prospects[crowded[places]] = 1
    wanted = backend.upload(np.concatenate([2 * places, 2 * places + 1]))
    halves = backend.load(backend.dense(halves)._replace(normalize=rows.normalize), wanted)
    return Swaps(removed, crowded[places], halves)


def pair_up(
    crowded: HostArray,
    gains: HostArray,
    donors: HostArray,
    removals: HostArray,
    weights: HostArray,
    heirs: HostArray,
) -> list[tuple[int, int]]:
    """The best splits get the cheapest centers. No cluster takes part twice, heirs included."""
    pairs, taken, waiting = [], set[int](), donors[::-1].tolist()
    for place in np.argsort(-gains, kind="stable").tolist():
        cluster = int(crowded[place])
        if cluster in taken:
            continue
        taken.add(cluster)
        while waiting and waiting[-1] in taken:
            waiting.pop()
        if not waiting or not gains[place] > removals[waiting[-1]]:
            break
        pairs.append((place, waiting[-1]))
        taken.add(waiting[-1])
        if weights[waiting[-1]]:
            taken.add(int(heirs[waiting[-1]]))
    return pairs


def sample_clusters(
    rows: Rows,
    reads: tuple[str, ...],
    clusters: HostArray,
    counts: HostArray,
    phase: float,
    by_label: ByLabel | None = None,
) -> tuple[Array, Array, HostArray]:
    """About ROWS_PER_SPLIT rows of each cluster in turn, their weights, and how many each has."""
    backend, shares = rows.backend, np.minimum(1, ROWS_PER_SPLIT / counts[clusters])
    parts = rows.each(_rows_of, clusters, shares, phase, len(counts), by_label, reads=reads)
    values, weights = (rows.join([part[i] for part in parts]) for i in range(2))
    if len(parts) > 1:
        owners = np.concatenate([np.arange(len(clusters)).repeat(part[2]) for part in parts])
        order = backend.upload(np.argsort(owners, kind="stable"))
        values, weights = backend.take(values, order), backend.take(weights, order)
    return values, weights, np.sum([part[2] for part in parts], axis=0)


def _split(
    rows: Rows,
    reads: tuple[str, ...],
    clusters: HostArray,
    costs: Costs,
    generator: np.random.Generator,
    by_label: ByLabel | None,
) -> tuple[Array, HostArray]:
    """The clusters' halves, and how much inertia each cut would save."""
    backend, counts = rows.backend, costs.counts[clusters]
    values, weights, sizes = sample_clusters(
        rows, reads, clusters, costs.counts, generator.random(), by_label
    )
    starts = backend.upload(np.concatenate([[0], sizes.cumsum()]).astype(np.int32))
    uniforms = backend.upload(generator.random(len(clusters)))
    halves, distances = backend.split_clusters(values, weights, starts, uniforms)
    spreads, saved = backend.download(distances).T
    # Any cut of a sample saves about one row's worth by chance.
    chance = spreads * np.maximum(1 / np.maximum(sizes, 1) - 1 / counts, 0)
    return halves, np.maximum(saved - chance, 0) * costs.weights[clusters]


def _by_label(shard: Shard, training: Training, labels: Array, k: int) -> ByLabel:
    order, starts = training.members_by_label(shard.backend, shard.backend.upload(labels), k)
    return order, shard.backend.download(starts).astype(np.int64)


def _rows_of(
    shard: Shard,
    training: Training,
    labels: Array,
    clusters: HostArray,
    shares: HostArray,
    phase: float,
    k: int,
    by_label: ByLabel | None,
) -> tuple[Array, Array, HostArray]:
    """An evenly spaced share of each cluster's rows, their weights, and how many each has."""
    backend, (order, starts) = shard.backend, by_label or _by_label(shard, training, labels, k)
    counts = starts[clusters + 1] - starts[clusters]
    # Shards round differently, so that many small shares do not all come to nothing.
    rounding = (phase + GOLDEN_RATIO * starts[clusters]) % 1
    sizes = np.minimum(counts, counts * shares + rounding).astype(np.int64)
    runs = backend.upload(np.stack([starts[clusters], counts, sizes, sizes.cumsum() - sizes], 1))
    indices, weights = backend.spaced_rows(order, training.weights, runs, int(sizes.sum()), phase)
    return training.rows_of(shard).select(indices), weights, sizes
