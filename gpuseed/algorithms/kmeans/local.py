"""k-means by local search. docs/algorithms.md explains the method.

A cluster's rows meet only the centers near its own, rows move by Hartigan's rule, and wasted
centers are swapped into crowded places. With many rows for each center, it starts on samples.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from ...backends.records import ZERO_ROW_DISTANCE, Array, HostArray, Totals
from ...data.problems import clusters_of, select
from ...data.rows import Rows
from ..distances import assign
from . import passes
from .lists import NeighbourLists, missed_share
from .lloyd import recount, relabel
from .means import Fit, Means, Options, Record
from .phases import BOLD_SWAPS, FULL_SEARCH, SHORT_SEARCH, SWAPS, Phase, Schedule
from .samples import all_rows, density_for, draw_sample, sample_sizes
from .swaps import Costs, Swaps, find_swaps, sample_clusters
from .training import drop_finished

EVERYONE, COVERAGE, SAMPLE, LABELS = "training rows", "coverage", "sample", "local labels"

MIN_STAGE_ITERATIONS = 4
SAMPLE_TOL = 1 / 16  # As a share of a sample's own excess inertia, which a larger one removes.
# In clusters of more rows than both of these, Hartigan's rule gains less than it costs.
HARTIGAN_ROWS, HARTIGAN_ROWS_PER_COLUMN = 200, 8
MAX_PLAIN_COLUMNS = 16  # Up to here, exact distances cost no more than estimates.
# A problem this small needs few swaps, and each round of them costs several iterations.
SMALL_K, SMALL_N = 32, 10_000
CLEAR_GAIN = 0.95  # A run that ends below this share of its seeds' estimated inertia has won.


def local_search(rows: Rows, seeds: Array, options: Options) -> Fit:
    search = _Search(rows, seeds, options)
    search.run()
    centers, inertia, target = search.centers, None, CLEAR_GAIN * search.seeds_inertia
    if options.wants_labels or not (search.inertia < target).all():
        inertia = np.atleast_1d(assign(rows, centers).potential)
    if inertia is not None and not (inertia < target).all():
        seeds_inertia = assign(rows, seeds).potential
        lost, inertia = seeds_inertia < inertia, np.minimum(seeds_inertia, inertia)
        centers = select(rows.backend, lost, seeds, centers)
        if not lost.all():
            assign(rows, centers)
    return Fit(centers, inertia, search.iterations, search.distinct)


class _Search:
    """The problems of a batch iterate in step. Inertias here are estimates, one for each."""

    def __init__(self, rows: Rows, seeds: Array, options: Options) -> None:
        self.rows, self.backend, self.options = rows, rows.backend, options
        self.centers, self.k, count = seeds, len(seeds) // rows.count, rows.count
        self.iterations, self.distinct = np.zeros(count, int), np.full(count, self.k)
        self.inertia = self.seeds_inertia = np.full(count, math.nan)
        self._iteration, self._stopped = 0, False
        self._is_small = self.k <= SMALL_K and rows.positive.max() <= SMALL_N
        max_size = max(HARTIGAN_ROWS, HARTIGAN_ROWS_PER_COLUMN * rows.d)
        self._wants_hartigan = rows.positive < max_size * self.k
        self._lists = NeighbourLists(self.backend, self.k, count)
        self._tree = passes.Descent(self.backend, seeds, options.keys)
        self._prospects = np.ones(len(seeds))
        self._generator = np.random.default_rng(options.keys[0])

    def run(self) -> None:
        rows, options = self.rows, self.options
        n, self._zero_weight = rows.total(all_rows, writes=EVERYONE)
        sizes = (
            [None] if self._is_small else sample_sizes(rows, n / rows.count, self.k, options.tol)
        )
        sizes = sizes[-max(1, options.max_iter // MIN_STAGE_ITERATIONS) :]
        if sizes[0] is not None:
            how = self._descent(n)
            sums, probed = rows.total(passes.cover, *how, reads=(EVERYONE,), writes=COVERAGE)
            inertias, weights = self.backend.download(sums).T[:2].reshape(2, -1, self.k)
            self._note_first_labels(inertias.sum(axis=1), probed)
        for stage, size in enumerate(sizes):
            if size is None:
                rows.forget(COVERAGE)
                rows.forget(SAMPLE)
                rows.keep_packed(self.centers)
            else:
                key = int(options.keys[0]) + stage
                drawn = density_for(size, inertias, weights), self.centers, key
                rows.each(draw_sample, *drawn, reads=(EVERYONE, COVERAGE), writes=SAMPLE)
            stages_left = len(sizes) - stage
            last = self._iteration + (options.max_iter - self._iteration) // stages_left
            self._reads = EVERYONE if size is None else SAMPLE, LABELS
            # A sample needs no finish: a larger one follows, or its clusters are so large that
            # Hartigan's rule is the plain one.
            phases = [BOLD_SWAPS, SWAPS][min(stage, 1) :]
            if size is None:
                phases = SHORT_SEARCH if self._is_small else FULL_SEARCH
            self._run_stage(size * rows.count if size else n, last, phases, stages_left == 1)
            if self._stopped:
                break
        for state in EVERYONE, COVERAGE, SAMPLE, LABELS:
            rows.forget(state)

    def _descent(self, size: int) -> tuple[tuple[passes.Level, ...], float]:
        """Its levels, and the share of rows to probe, so that the seeds' inertia is known."""
        levels = self._tree.levels(self.centers)
        probes = len(levels) > 1 and math.isnan(self.seeds_inertia[0])
        return levels, probes * passes.PROBED_ROWS / size

    def _note_first_labels(self, inertia: HostArray | float, probed: HostArray) -> None:
        self.inertia = self.rows.check(Totals(np.atleast_1d(inertia), 0)).potential
        if math.isnan(self.seeds_inertia[0]):
            self.seeds_inertia = self.inertia * (1 - missed_share(probed))

    def _run_stage(self, size: int, last: int, phases: list[Phase], is_last: bool) -> None:
        """Iterates on about `size` training rows, up to the iteration `last`."""
        rows, backend, lists, tol = self.rows, self.backend, self._lists, self.options.tol
        tol = tol if is_last else max(tol, SAMPLE_TOL * len(self.centers) / size)
        means = Means(rows, self.centers, functools.partial(rows.total, recount, reads=self._reads))
        change, *reply = rows.total(
            passes.first_labels, *self._descent(size), reads=self._reads[:1], writes=LABELS
        )
        self._note_first_labels(*reply)
        self._sums: HostArray | None = None  # The last of `Backend.reassign`.
        record = means.confirm(backend.download(means.move(change)))
        del change  # It is at least as large as the centers.
        self._end_iteration(means)

        schedule = Schedule(phases, tol, self.inertia, self._wants_hartigan)
        best, lowest = means.centers, np.full(rows.count, math.inf)
        turn, next_swaps, swaps, refilled = 0, 2, None, np.zeros(rows.count, bool)
        while self._iteration < last and not self._stopped and np.count_nonzero(schedule.running):
            if means.running is not schedule.running:
                refilled |= self._finish(means, record, means.running & ~schedule.running)
                means.run_only(schedule.running)
                drop_finished(rows, self._reads, schedule.running, means.centers)
            turn, left = turn + 1, last - self._iteration
            schedule.fit_into(left)
            lists.prepare(means.centers, turn, swaps)
            measured = means.centers = self._swapped(means.centers, swaps)
            hartigan = schedule.uses_hartigan if left > 1 or not is_last else None
            will_swap = schedule.makes_swaps and turn >= next_swaps and left > 2
            record, costs = self._iterate(means, size, hartigan, will_swap)
            self._end_iteration(means)
            best = select(backend, self.inertia < lowest, measured, best)
            lowest = np.minimum(self.inertia, lowest)
            schedule.note(self.inertia, None if swaps is None else self._problems_of(swaps))
            swaps = None
            if costs is not None and schedule.makes_swaps and not self._stopped:
                how = schedule.discounts, self._prospects, self._generator
                swaps = find_swaps(rows, self._reads, costs, *how)
                next_swaps = turn + 2
                if self._is_small:
                    next_swaps = 2 * turn
                    schedule.end_swaps(~self._problems_of(swaps))
            if swaps is None and np.count_nonzero(record.shift) < rows.count:
                schedule.finish((record.shift == 0) & (schedule.discounts == 0))

        if is_last or self._stopped:
            refilled |= self._finish(means, record, means.running)
            harmed = (lowest < self.inertia * (1 - tol)) & ~refilled  # By swaps.
            means.centers = select(backend, harmed, best, means.centers)
            self.inertia = np.where(harmed, lowest, self.inertia)
        self.centers = means.centers

    def _problems_of(self, swaps: Swaps | None) -> HostArray:
        has_swaps = np.zeros(self.rows.count, bool)
        if swaps is not None:
            has_swaps[swaps.split // self.k] = True
        return has_swaps

    def _finish(self, means: Means, record: Record, ended: HostArray) -> HostArray:
        """Leaves no cluster of these problems empty. Returns which of them had any."""
        wanted = ended & (record.empty > 0)
        if np.count_nonzero(wanted):
            self.distinct = np.where(wanted, self._refill(means, wanted, record), self.distinct)
        return wanted

    def _refill(self, means: Means, wanted: HostArray, record: Record) -> HostArray:
        """Draws the missing centers from the worst clusters if it can, to spare an exact pass."""
        rows, keys = self.rows, self.options.keys
        if rows.count == 1 and self._sums is not None:
            inertias, _, _, counts = self._sums.T
            worst = np.argsort(-inertias, kind="stable")[: 2 * int(record.empty[0])]
            pool = sample_clusters(rows, self._reads, worst[counts[worst] > 0], counts, 0.5)[0]
            if len(pool):
                distinct = means.refill(keys, wanted, Rows.of(pool, self.backend))[0]
                if distinct == self.k:
                    return distinct
        return means.refill(keys, wanted)[0]

    def _swapped(self, centers: Array, swaps: Swaps | None) -> Array:
        if swaps is None:
            return centers
        centers, moved = self.backend.copy(centers), np.concatenate([swaps.split, swaps.removed])
        self.backend.put(centers, self.backend.upload(moved), swaps.halves)
        return centers

    def _iterate(
        self, means: Means, size: int, hartigan: HostArray | None, wants_costs: bool
    ) -> tuple[Record, Costs | None]:
        """`hartigan` says which problems follow Hartigan's rule."""
        rows, backend, lists, costs = self.rows, self.backend, self._lists, None
        operands, states = (means.centers, means.sums.references), self._reads
        weights = None if hartigan is None else self._hartigan_weights(means, hartigan)
        is_plain = weights is None and not wants_costs and lists.for_tasks() is None
        if is_plain and rows.d <= MAX_PLAIN_COLUMNS:
            change, inertia, _ = rows.total(relabel, *operands, True, reads=states, writes=LABELS)
            record = backend.download(means.move(change))
        else:
            probe_share = lists.wants_probe * passes.PROBED_ROWS / size
            # Beside sparse rows the sums are most of the memory, and their one shard is at hand.
            totals = means.sums.totals if rows.is_sparse else None
            how = (*operands, lists.for_tasks(), weights), probe_share, totals
            change, sums, probed = rows.total(passes.relabel, *how, reads=states, writes=LABELS)
            lists.note_probe(probed)
            wanted = [means.move(change), sums]
            if wants_costs:
                heirs, gaps = lists.nearest_others(means.centers), backend.empty(len(means.centers))
                backend.paired_distances(backend.dense(means.centers), means.centers, heirs, gaps)
                wanted += gaps, heirs
            record, sums, *others = backend.download_all(wanted)
            self._sums, inertia = sums, np.add.reduce(sums[:, 0].reshape(-1, self.k), axis=1)
            if wants_costs:
                costs = Costs(*sums.T, *others)
        self.inertia = np.where(means.running, inertia, self.inertia)
        if not np.add.reduce(self.inertia) < math.inf:
            rows.check(Totals(self.inertia, 0))
        return means.confirm(record), costs

    def _hartigan_weights(self, means: Means, wanted: HostArray) -> Array | None:
        """In an endless cluster, the rule is the plain one."""
        count, backend = np.count_nonzero(wanted), self.backend
        weights = means.cluster_weights() if count else None
        if 0 < count < len(wanted):
            plain = clusters_of(np.flatnonzero(~wanted), self.k)
            backend.put(weights, *map(backend.upload, (plain, np.full(len(plain), 1e300))))
        return weights

    def _end_iteration(self, means: Means) -> None:
        self._iteration += 1
        self.iterations += means.running
        self.options.progress.reach(self._iteration)
        if self.options.callback:
            inertia = self.inertia + ZERO_ROW_DISTANCE * self._zero_weight
            self._stopped = self.options.callback(self._iteration, means.centers, inertia)
