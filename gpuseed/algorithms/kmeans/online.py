"""k-means on a stream, in memory that does not grow with it.

Each batch moves the centers to the running means of their clusters. Every few batches, the recent
rows are folded into two weighted points for each cluster: the means of its halves. Those show what
a split would gain over the whole stream, so swaps can move centers to where new rows arrive.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...backends.interface import Backend
from ...backends.records import Array, HostArray, Totals, spans
from ...data.matrices import as_rows
from ...data.rows import Rows
from ...data.shard import Shard
from ...data.sparse import stack_sparse
from ..distances import distances_to_first
from .means import empty_sums, new_totals, weight_places
from .swaps import merge_costs, pair_up

# Recent rows are folded in once there are this many for each center, or this many batches,
MAX_RECENT_PER_CENTER = 6
MAX_RECENT_BATCHES = 64
MAX_RECENT_INERTIA = 5  # or their inertia is this many times what all splits would gain.
MAX_ROUNDS = 32  # Of swaps at a time. Each can double the centers of a region.
MIN_PROFIT = 0.04  # A round must promise this share of what all splits would gain.
SPARE_DONORS = 32  # It measures the removal of this many centers, and of two for each likely swap.
# The quantile of a cluster's inertia whose point a cut starts toward. That is the first half, so
# the cut goes on from the one before, unless far rows have made it insignificant.
FIRST_CUT = 0.02


class Points(NamedTuple):
    values: Array  # On the backend of the batch that left them. A sparse batch leaves CSR.
    weights: HostArray
    labels: HostArray


class Past(NamedTuple):
    """What a stream has left."""

    sizes: HostArray  # The weight of each cluster.
    removals: HostArray  # What removing each center cost when that was last measured.
    # The halves, and then the recent batches. If there are none, the centers stand for the past.
    points: tuple[Points, ...] = ()
    allowance: float = 0  # The inertia that batches may add before they are folded in.

    @classmethod
    def at_centers(cls, sizes: HostArray) -> Past:
        return cls(sizes, np.zeros(len(sizes)))

    def without_points(self) -> Past:
        """What may be saved. Recent rows are the user's data, and so is a half of one row."""
        return self._replace(points=())

    def with_values(self, change: Callable[[Array], Array]) -> Past:
        return self._replace(points=tuple(p._replace(values=change(p.values)) for p in self.points))


def absorb(rows: Rows, centers: Array, past: Past, swaps: bool) -> tuple[Array, Past]:
    """The centers and the past after these rows. It may overwrite `centers`.

    Without `swaps`, only the centers of empty clusters are moved elsewhere.
    """
    k = len(centers)
    for values, weights in _slabs(rows, k):
        labels, inertia = _nearest(rows, values, weights, centers)
        points = past.points or (
            Points(rows.backend.copy(centers), past.sizes, np.arange(k, dtype=np.int32)),
        )
        points = *points, Points(values, weights, labels)
        if (
            inertia < past.allowance
            and len(points) <= MAX_RECENT_BATCHES
            and sum(len(batch.labels) for batch in points[1:]) < MAX_RECENT_PER_CENTER * k
        ):
            _move_to_means(rows, points[-1], centers, past.sizes)
            sizes = past.sizes + np.bincount(labels, weights, k)
            past = Past(sizes, past.removals, points, past.allowance - inertia)
            continue
        clusters = _Clusters(rows, centers, _joined(rows, points), past.removals)
        for _ in range(MAX_ROUNDS):
            if not clusters.swap(swaps):
                break
        centers, past = clusters.centers, clusters.folded()
    return centers, past


def _slabs(rows: Rows, k: int) -> Iterator[tuple[Array, HostArray]]:
    """The rows that count, and their weights."""
    backend, width = rows.backend, max(1, rows.stored_width)
    height = max(k, backend.tuning.slab_bytes // (width * backend.compute_dtype.itemsize))
    for span in spans(rows.summary.n, height):
        indices = np.arange(span.start, span.stop)
        owners = rows.first_rows.searchsorted(indices, side="right") - 1
        replies = rows.each_owner(_counted_rows, owners, indices - rows.first_rows[owners])
        values, weights = zip(*(reply for _, _, reply in replies), strict=True)
        if any(map(len, weights)):
            yield rows.join(list(values)), np.concatenate(weights)


def _counted_rows(shard: Shard, indices: HostArray) -> tuple[Array, HostArray]:
    """Leaves out rows of weight 0, and zero rows under cosine."""
    backend, values = shard.backend, shard.select(indices)
    weights = np.ones(len(indices))
    if shard.host_weights is not None:
        weights *= shard.host_weights[indices]
    if shard.normalize:
        unit_rows, origin = Shard.of(backend.dense(values), backend), backend.zeros((1, shard.d))
        weights *= backend.download(distances_to_first(unit_rows, origin)) != 0
    if weights.all():
        return values, weights
    kept = np.flatnonzero(weights)
    return backend.take(values, backend.upload(kept)), weights[kept]


def _nearest(
    rows: Rows, values: Array, weights: HostArray, centers: Array
) -> tuple[HostArray, float]:
    """The labels and their inertia."""
    backend = rows.backend
    distances, labels = backend.empty(len(values)), backend.empty(len(values), np.int32)
    backend.nearest(backend.dense(values), centers, distances, labels)
    distances, labels = backend.download_all([distances, labels])
    return labels, rows.check(Totals(float((distances * weights).sum()), 0)).potential


def _means(
    backend: Backend, points: Points, centers: Array, sizes: HostArray | None, normalize: bool
) -> Array:
    """Of the points, together with the centers if those have `sizes` as their weights."""
    change = new_totals(backend, centers)
    if sizes is not None:
        backend.put(change.reshape(-1), weight_places(backend, change), backend.upload(sizes))
    weights, labels = map(backend.upload, points[1:])
    backend.add_moves(backend.dense(points.values), weights, None, labels, centers, change)
    return backend.update_centers(empty_sums(backend, centers), change, centers, normalize).centers


def _move_to_means(rows: Rows, batch: Points, centers: Array, sizes: HostArray) -> None:
    """Only the clusters that the batch reaches take any time."""
    backend, (clusters, places) = rows.backend, np.unique(batch.labels, return_inverse=True)
    batch, chosen = batch._replace(labels=places.astype(np.int32)), backend.upload(clusters)
    moved = _means(backend, batch, backend.take(centers, chosen), sizes[clusters], rows.normalize)
    backend.put(centers, chosen, moved)


def _joined(rows: Rows, parts: tuple[Points, ...]) -> Points:
    """Earlier batches may have had another precision or device."""
    backend, (arrays, weights, labels) = rows.backend, zip(*parts, strict=True)
    if rows.is_sparse:
        return Points(stack_sparse(arrays, backend), *map(np.concatenate, (weights, labels)))
    values, start = backend.empty((sum(map(len, labels)), rows.d)), 0
    for array in arrays:
        out, start = values[start : start + array.shape[0]], start + array.shape[0]
        for span, block in Shard(as_rows(array, "X"), None, False, backend).blocks():
            backend.load(block, out=out[span])
    return Points(values, np.concatenate(weights), np.concatenate(labels))


class _Clusters:
    """Of the old halves and the recent rows together."""

    def __init__(self, rows: Rows, centers: Array, points: Points, removals: HostArray) -> None:
        self._rows, self._backend, self._points = rows, rows.backend, points
        self._removals, k = removals.copy(), len(centers)
        self.centers, self._means, self._halves, self._gains = self._measure(np.arange(k), centers)

    def _members(self, clusters: HostArray) -> tuple[HostArray, HostArray]:
        """The points of these clusters, and the place of each one's cluster among those."""
        places = np.full(len(self._removals), -1, np.int32)
        places[clusters] = np.arange(len(clusters))
        places = places[self._points.labels]
        members = np.flatnonzero(places >= 0)
        return members, places[members]

    def _measure(
        self, clusters: HostArray, centers: Array
    ) -> tuple[Array, Array, Array, HostArray]:
        """The new centers, the means that those stand for, the halves, and what a split gains."""
        backend, (values, weights, labels) = self._backend, self._points
        self._sizes = np.bincount(labels, weights, len(self._removals))
        members, places = self._members(clusters)
        order, starts = backend.sort_by_label(backend.upload(places), len(clusters))
        order = backend.download(order)
        members = members[order]
        points = Points(
            backend.take(values, backend.upload(members)), weights[members], places[order]
        )
        means = _means(backend, points, centers, None, False)
        centers = _means(backend, points, centers, None, True) if self._rows.normalize else means
        uniforms = backend.upload(np.full(len(clusters), FIRST_CUT))
        halves, saved = backend.split_clusters(
            points.values, backend.upload(points.weights), starts, uniforms
        )
        return centers, means, halves, backend.download(saved)[:, 1] * self._sizes[clusters]

    def _measure_again(self, clusters: HostArray) -> None:
        backend, chosen = self._backend, self._backend.upload(clusters)
        *found, self._gains[clusters] = self._measure(clusters, backend.take(self.centers, chosen))
        for array, part in zip((self.centers, self._means, self._halves), found, strict=True):
            backend.put(array.reshape(len(self._sizes), -1), chosen, part.reshape(len(chosen), -1))

    def _donors(self, anywhere: bool) -> HostArray:
        """The centers whose removal may pay, by what it cost when that was last measured."""
        costs = np.where(self._sizes > 0, self._removals if anywhere else np.inf, 0)
        cheapest = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
        profits = np.sort(self._gains)[::-1][: len(cheapest)] - costs[cheapest]
        profits = profits[profits > 0]
        is_promising = profits.sum() > MIN_PROFIT * self._gains.sum()
        return cheapest[: 2 * len(profits) + SPARE_DONORS if is_promising else 0]

    def _heirs(self, donors: HostArray) -> HostArray:
        """Each donor's nearest other center. Measures what merging the two would cost."""
        backend, heirs = self._backend, np.arange(len(self._sizes))
        theirs = backend.dense(backend.take(self._means, backend.upload(donors)))
        pairs = backend.download(backend.nearest_several(theirs, self._means, 2, exact=False)[0])
        others = np.where(pairs[:, 0] == donors, pairs[:, 1], pairs[:, 0])
        measured, gaps = backend.empty(len(donors)), np.zeros(len(heirs))
        backend.paired_distances(theirs, self._means, backend.upload(others), measured)
        heirs[donors], gaps[donors] = others, backend.download(measured)
        self._removals[donors] = merge_costs(self._sizes, heirs, gaps)[donors]
        return heirs

    def swap(self, anywhere: bool) -> bool:
        """One round, if it pays."""
        backend, k, donors = self._backend, len(self.centers), self._donors(anywhere)
        if k < 2 or not len(donors):
            return False
        heirs = self._heirs(donors)
        donors = donors[np.argsort(self._removals[donors], kind="stable")]
        pairs = pair_up(np.arange(k), self._gains, donors, self._removals, self._sizes, heirs)
        if not pairs:
            return False
        split, removed = np.transpose(pairs)
        changed, halves = np.concatenate([split, removed]), backend.dense(self._halves)
        wanted = backend.upload(np.concatenate([2 * split, 2 * split + 1]))
        backend.put(
            self.centers,
            backend.upload(changed),
            backend.load(halves._replace(normalize=self._rows.normalize), wanted),
        )
        (values, weights, labels), movers = self._points, self._members(changed)[0]
        values = backend.take(values, backend.upload(movers))
        targets = np.union1d(changed, heirs[removed])
        centers = backend.take(self.centers, backend.upload(targets))
        labels[movers] = targets[_nearest(self._rows, values, weights[movers], centers)[0]]
        self._removals[changed] = np.tile(self._gains[split], 2)
        self._measure_again(np.union1d(changed, labels[movers]))
        return True

    def folded(self) -> Past:
        backend, k = self._backend, len(self.centers)
        owners, places = np.arange(2 * k, dtype=np.int32) // 2, np.arange(2 * k)
        uncut = np.flatnonzero(self._gains[owners] == 0)
        if len(uncut):
            means = backend.take(self._means, backend.upload(owners[uncut]))
            backend.put(self._halves, backend.upload(uncut), means)
        squares = backend.empty(2 * k)
        backend.paired_distances(
            backend.dense(self._halves), self._means, backend.upload(owners), squares
        )
        # The halves balance at the mean, which gives their weights.
        arms = np.sqrt(backend.download(squares), dtype=np.float64).reshape(k, 2)
        arms[~arms.any(axis=1)] = 1
        weights = (self._sizes[:, None] * arms[:, ::-1] / arms.sum(axis=1, keepdims=True)).ravel()
        places ^= np.repeat(weights[::2] > weights[1::2], 2)  # The lighter one goes first.
        halves = backend.take(self._halves, backend.upload(places))
        # While a center is spare, every batch gets the chance to use it.
        allowance = MAX_RECENT_INERTIA * self._gains.sum() * self._sizes.all()
        return Past(
            self._sizes, self._removals, (Points(halves, weights[places], owners),), allowance
        )
