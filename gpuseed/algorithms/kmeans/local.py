"""k-means by local search. docs/algorithms.md explains the method.

A cluster's rows meet only the centers near its own, rows move by Hartigan's rule, and wasted
centers are swapped into crowded places. With many rows for each center, it starts on samples.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from ...backends.records import ZERO_ROW_DISTANCE, Array, HostArray, Totals
from ...data.rows import Rows
from ..distances import assign
from . import passes
from .lists import NeighbourLists, missed_share
from .means import Fit, Means, Options, Record
from .phases import BOLD_SWAPS, HARTIGAN, PLAIN, SWAPS, Phase, Schedule
from .samples import all_rows, density_for, draw_sample, sample_sizes
from .swaps import Costs, Swaps, find_swaps, sample_clusters

EVERYONE, COVERAGE, SAMPLE, LABELS = "training rows", "coverage", "sample", "local labels"

MIN_STAGE_ITERATIONS = 4
SAMPLE_TOL = 1 / 16  # As a share of a sample's own excess inertia, which a larger one removes.
CLEAR_GAIN = 0.95  # A run that ends below this share of its seeds' estimated inertia has won.


def local_search(rows: Rows, seeds: Array, options: Options) -> Fit:
    search = _Search(rows, seeds, options)
    search.run()
    centers, inertia, target = search.centers, None, CLEAR_GAIN * search.seeds_inertia
    is_clear = search.inertia < target
    if options.wants_labels or not is_clear:
        inertia = assign(rows, centers).potential
    if inertia is not None and not inertia < target:
        if (seeds_inertia := assign(rows, seeds).potential) < inertia:
            centers, inertia = seeds, seeds_inertia
        else:
            assign(rows, centers)
    return Fit(centers, inertia, search.iteration, search.distinct)


class _Search:
    def __init__(self, rows: Rows, seeds: Array, options: Options) -> None:
        self.rows, self.backend, self.options = rows, rows.backend, options
        self.centers, self.k = seeds, len(seeds)
        self.iteration, self.distinct, self.stopped = 0, self.k, False
        self.inertia = self.seeds_inertia = math.nan  # Estimates.
        self._lists = NeighbourLists(self.backend, self.k)
        self._tree = passes.Descent(self.backend, seeds, options.key)
        self._prospects = np.ones(self.k)
        self._generator = np.random.default_rng(options.key)

    def run(self) -> None:
        rows, options = self.rows, self.options
        n, self._zero_weight = rows.total(all_rows, writes=EVERYONE)
        sizes = sample_sizes(rows, n, self.k, options.tol)
        sizes = sizes[-max(1, options.max_iter // MIN_STAGE_ITERATIONS) :]
        if sizes[0] is not None:
            reply = rows.total(passes.cover, *self._descent(n), reads=(EVERYONE,), writes=COVERAGE)
            inertias, weights = self._note_first_labels(*reply)
        for stage, size in enumerate(sizes):
            if size is None:
                rows.forget(COVERAGE)
                rows.forget(SAMPLE)
                rows.keep_packed(self.centers)
            else:
                drawn = density_for(size, inertias, weights), self.centers, options.key + stage
                rows.each(draw_sample, *drawn, reads=(EVERYONE, COVERAGE), writes=SAMPLE)
            stages_left = len(sizes) - stage
            last = self.iteration + (options.max_iter - self.iteration) // stages_left
            self._reads = EVERYONE if size is None else SAMPLE, LABELS
            # A sample needs no finish: a larger one follows, or its clusters are so large that
            # Hartigan's rule is the plain one.
            phases = (
                [BOLD_SWAPS, SWAPS, HARTIGAN, PLAIN]
                if size is None
                else [BOLD_SWAPS, SWAPS][min(stage, 1) :]
            )
            self._run_stage(size or n, last, phases, stages_left == 1)
            if self.stopped:
                break
        for state in EVERYONE, COVERAGE, SAMPLE, LABELS:
            rows.forget(state)

    def _descent(self, size: int) -> tuple[tuple[passes.Level, ...], float]:
        """Its levels, and the share of rows to probe, so that the seeds' inertia is known."""
        levels = self._tree.levels(self.centers)
        probes = len(levels) > 1 and math.isnan(self.seeds_inertia)
        return levels, probes * passes.PROBED_ROWS / size

    def _note_first_labels(self, sums: Array, probed: HostArray) -> tuple[HostArray, HostArray]:
        """Returns each cluster's inertia and weight."""
        inertias, weights = self.backend.download(sums).T[:2]
        self.inertia = self.rows.check(Totals(float(inertias.sum()), 0)).potential
        self._inertias = inertias
        if math.isnan(self.seeds_inertia):
            self.seeds_inertia = self.inertia * (1 - missed_share(probed))
        return inertias, weights

    def _run_stage(self, size: int, last: int, phases: list[Phase], is_last: bool) -> None:
        """Iterates on about `size` training rows, up to the iteration `last`."""
        rows, lists = self.rows, self._lists
        tol = self.options.tol if is_last else max(self.options.tol, SAMPLE_TOL * self.k / size)
        means = Means(
            rows, self.centers, functools.partial(rows.total, passes.recount, reads=self._reads)
        )
        change, *reply = rows.total(
            passes.first_labels, *self._descent(size), reads=self._reads[:1], writes=LABELS
        )
        self._note_first_labels(*reply)
        record = means.confirm(self.backend.download(means.move(change)))
        del change  # It is at least as large as the centers.
        self._end_iteration(means)

        schedule, best = Schedule(phases, tol, self.inertia), (math.inf, means.centers)
        turn, swaps = 0, None
        while self.iteration < last and not (self.stopped or schedule.is_over):
            turn, left = turn + 1, last - self.iteration
            phase = schedule.phase(left)
            lists.prepare(means.centers, turn, swaps)
            measured = means.centers = self._swapped(means.centers, swaps)
            uses_hartigan = phase.uses_hartigan and (left > 1 or not is_last)
            will_swap = phase.discount is not None and turn % 2 == 0 and left > 2
            record, costs = self._iterate(means, size, uses_hartigan, will_swap)
            self._end_iteration(means)
            best = min(best, (self.inertia, measured), key=lambda pair: pair[0])
            schedule.note(self.inertia, after_swaps=swaps is not None)
            swaps = None
            if costs is not None and not (self.stopped or schedule.is_over):
                discount = schedule.phase(left).discount
                if discount is not None:
                    how = discount, self._prospects, self._generator
                    swaps = find_swaps(rows, self._reads, costs, *how)

        if is_last or self.stopped:
            if record.empty:
                self.distinct = self._refill(means, int(record.empty))
            elif best[0] < self.inertia * (1 - tol):  # Swaps can do harm.
                self.inertia, means.centers = best
        self.centers = means.centers

    def _refill(self, means: Means, empty: int) -> int:
        """Draws the missing centers from the worst clusters if it can, to spare an exact pass."""
        counts = np.diff(
            self.backend.download(self.rows.total(passes.label_starts, self.k, reads=self._reads))
        )
        worst = np.argsort(-self._inertias, kind="stable")[: 2 * empty]
        pool = sample_clusters(self.rows, self._reads, worst[counts[worst] > 0], counts, 0.5)[0]
        if len(pool) and means.refill(self.options.key, Rows.of(pool, self.backend))[0] == self.k:
            return self.k
        return means.refill(self.options.key)[0]

    def _swapped(self, centers: Array, swaps: Swaps | None) -> Array:
        if swaps is None:
            return centers
        centers, moved = self.backend.copy(centers), np.concatenate([swaps.split, swaps.removed])
        self.backend.put(centers, self.backend.upload(moved), swaps.halves)
        return centers

    def _iterate(
        self, means: Means, size: int, uses_hartigan: bool, wants_costs: bool
    ) -> tuple[Record, Costs | None]:
        backend, lists = self.backend, self._lists
        weights = means.cluster_weights() if uses_hartigan else None
        operands = means.centers, means.sums.references, lists.for_tasks(), weights
        probe_share = lists.wants_probe * passes.PROBED_ROWS / size
        change, sums, starts, probed = self.rows.total(
            passes.relabel, operands, probe_share, reads=self._reads, writes=LABELS
        )
        lists.note_probe(probed)
        wanted = [means.move(change), sums]
        if wants_costs:
            heirs, gaps = lists.nearest_others(), backend.empty(self.k)
            backend.paired_distances(backend.dense(means.centers), means.centers, heirs, gaps)
            wanted += gaps, starts, heirs
        record, sums, *others = backend.download_all(wanted)
        self.inertia = self.rows.check(Totals(float(sums[:, 0].sum()), 0)).potential
        self._inertias = sums[:, 0]
        costs = None
        if wants_costs:
            (inertias, losses, weights), (gaps, starts, heirs) = sums.T, others
            costs = Costs(inertias, losses, weights, np.diff(starts), heirs, gaps)
        return means.confirm(record), costs

    def _end_iteration(self, means: Means) -> None:
        self.iteration += 1
        self.options.progress.reach(self.iteration)
        if self.options.callback:
            self.stopped = self.options.callback(
                self.iteration, means.centers, self.inertia + ZERO_ROW_DISTANCE * self._zero_weight
            )
