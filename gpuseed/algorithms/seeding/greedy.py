"""Greedy k-means++: of several candidates ∝ w·D², keep the one that lowers the potential most.

Gains are estimated on a sample drawn from D² at the start of a phase, each row weighted 1/D², so
the work does not grow with n. Where the sample would be about as large as the data, it is the data.
Once there are many centers, a candidate meets only the sample's rows in the cells near its own.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...backends.interface import Backend
from ...backends.records import (
    PHASE_BITS,
    SAMPLE,
    TRIALS,
    Array,
    GreedyParams,
    Mixture,
    RngKey,
    StridedView,
    Tasks,
)
from ...data.rows import Rows
from ..neighbours import neighbour_lists
from .proposal import Exhausted, Proposal
from .rejection import Survivors

ROWS_PER_CENTER = 32
MAX_PADDED_SAMPLE_VALUES = 1 << 23  # Wide rows get no larger sample than their centers need.
MAX_UNSAMPLED_VALUES = 1 << 21  # They are copied.
MIN_PHASE_END = 16
PAIR_BYTES = 32


class Cells(NamedTuple):
    """The sample by its nearest center at the start of a phase."""

    labels: Array
    by_label: tuple[Array, Array]
    lists: Array  # Each cell's nearest cells.


class Sample(NamedTuple):
    indices: Array
    rows: StridedView
    weights: Array | None
    distances: Array  # D², lowered as centers are picked.
    cells: Cells | None
    whole: bool


def usual_trials(k: int) -> int:
    return 2 + int(math.log(k))


def _sample_size(rows: Rows, centers: int) -> int:
    """For a phase that ends with this many centers."""
    affordable = MAX_PADDED_SAMPLE_VALUES // (ROWS_PER_CENTER * rows.d)
    return ROWS_PER_CENTER * max(centers, min(rows.backend.tuning.min_sample_centers, affordable))


def scoring_work(rows: Rows, k: int, n: Any, trials: int | None = None) -> Any:
    """Of scoring every trial on all n rows."""
    return n * float(k * (trials or usual_trials(k)) * (rows.d + 4))


def _is_cheap(rows: Rows, k: int, n: Any) -> Any:
    is_small = n * rows.d <= MAX_UNSAMPLED_VALUES
    return is_small & (scoring_work(rows, k, n) <= rows.backend.tuning.max_unsampled_work)


def scores_all_rows(rows: Rows, k: int) -> Any:
    """Whether each problem needs neither samples nor cells."""
    n = rows.summary.positive if rows.count == 1 else rows.positive
    is_whole = (n <= _sample_size(rows, min(k, MIN_PHASE_END))) | _is_cheap(rows, k, n)
    return is_whole & (k <= 2 * rows.backend.tuning.greedy_cells)


def extend_greedily(proposal: Proposal, trials: int | None) -> None:
    k, n, tuning = len(proposal.centers), proposal.rows.summary.positive, proposal.backend.tuning
    everything, phase = None, 0
    while proposal.missing:
        phase += 1
        end = min(k, max(2 * proposal.done, MIN_PHASE_END))
        size = _sample_size(proposal.rows, end)
        sample = None  # Freed before the next is drawn.
        is_local = proposal.done >= 2 * tuning.greedy_cells
        if size * (1 + is_local) < n and not _is_cheap(proposal.rows, k, n):
            sample = _measured(proposal, *_draw_sample(proposal, phase, size), None, whole=False)
        else:
            everything = everything or proposal.bounds.all_with_mass()
            sample = _measured(proposal, *everything, whole=True)
            end = min(k, 2 * max(proposal.done, tuning.greedy_cells))
        # A sample and cells each make gains noisy, which twice the trials make up for.
        enough = usual_trials(k) * (1 + is_local) * (1 if sample.whole else 2)
        _run_phase(proposal, sample, phase, end, trials or enough)


def _draw_sample(proposal: Proposal, phase: int, size: int) -> tuple[Array, Array]:
    """The indices and rows of the first `size` candidates that no center rejects."""
    backend = proposal.backend
    indices, rows = backend.empty(size, np.int64), proposal.rows.empty(size)
    # A pass is cheaper than reading more positions than this.
    affordable = max(8 * size, proposal.rows.summary.positive // 4)
    position = found = 0
    while found < size:
        expected = size - position
        if position >= size:
            expected = math.ceil(1.1 * (size - found) * position / found)
        count = min(expected, proposal.capacity)
        block = Survivors(proposal, SAMPLE, (phase << PHASE_BITS) + position, count, 4 * expected)
        places = backend.upload(block.places[: size - found])
        target = slice(found, found + len(places))
        backend.take(block.drawn.indices, places, indices[target])
        backend.take(block.drawn.rows, places, rows[target])
        position, found = position + count, target.stop
        if position == size and found * affordable < size * size:
            proposal.rebuild()
            position = found = 0
    return indices, rows


def _measured(
    proposal: Proposal, indices: Array, rows: Array, weights: Array | None, whole: bool
) -> Sample:
    backend, centers = proposal.backend, proposal.centers[: proposal.done]
    view, cells, nearby = backend.dense(rows), None, backend.tuning.greedy_cells
    distances, labels = backend.empty(len(rows)), backend.empty(len(rows), np.int32)
    backend.nearest(view, centers, distances, labels)
    if len(centers) >= 2 * nearby:
        lists = neighbour_lists(backend, centers, nearby, exact=True)
        cells = Cells(labels, backend.sort_by_label(labels, len(centers)), lists)
    weights = weights if whole else backend.reciprocals(distances)
    return Sample(indices, view, weights, distances, cells, whole)


def _tasks(backend: Backend, cells: Cells, members: Array) -> Tasks:
    """Each cell's rows meet the candidates that have it in their own cell's list."""
    count, (cell_count, nearby) = len(members), cells.lists.shape
    wanted = backend.take(cells.lists, backend.take(cells.labels, members))
    order, starts = backend.sort_by_label(wanted.reshape(-1), cell_count)
    candidates = backend.upload(np.arange(count, dtype=np.int32).repeat(nearby))
    starts = backend.download(starts).astype(np.int64)
    longest = int(np.diff(starts).max())
    return Tasks(*cells.by_label, backend.take(candidates, order), backend.upload(starts), longest)


def _run_phase(proposal: Proposal, sample: Sample, phase: int, end: int, trials: int) -> None:
    """Picks centers until there are `end`, or the sample's potential has halved.

    Candidates come from D² as it was at the start, and are thinned by rejection to what it is
    now. They are scored a pool at a time.
    """
    backend, size, tuning = proposal.backend, len(sample.distances), proposal.backend.tuning
    table = backend.mass_table(sample.weights, backend.copy(sample.distances))
    totals = proposal.rows.check(backend.totals(table))
    if proposal.is_exhausted(totals):
        if sample.whole:
            raise Exhausted
        proposal.rebuild()
        return
    rng, mixture = RngKey(proposal.key, TRIALS, 0), Mixture(1, totals.potential, 0)
    potential, stop_at = totals.potential, totals.potential / 2
    position, least = 0, 2 * trials
    most = min(proposal.capacity, tuning.scratch_bytes // (16 * tuning.greedy_cells))
    while proposal.done < end and potential > stop_at:
        # Early candidates beat much of the sample, and their pairs go stale within a few picks.
        affordable = int(tuning.round_work / (size * proposal.pair_work * trials))
        steps = min(end - proposal.done, max(proposal.done // 2, min(affordable, 16), 1))
        count = max(least, min(int(1.2 * trials * steps), most))
        members, stale = backend.empty(count, np.int64), backend.empty(count)
        tests, addresses = backend.empty(count, np.float64), position + np.arange(count)
        points = backend.random_points(rng, (phase << PHASE_BITS) + addresses, mixture, tests)
        backend.locate(points, size, None, table, members, stale)

        pool = backend.take(sample.rows.values, members)
        tasks = None if sample.cells is None else _tasks(backend, sample.cells, members)
        max_pairs = tuning.scratch_bytes // PAIR_BYTES if count > least else count * size
        pairs = backend.pairs_within(sample.rows, sample.distances, pool, max_pairs, tasks=tasks)
        if pairs is None:
            most = count // 2
            continue
        params = GreedyParams(trials, sample.whole, end - proposal.done, potential, stop_at)
        picks, used, potential = backend.pick_greedily(
            members, backend.radii(stale, tests), pairs, sample.weights, sample.distances, params
        )
        proposal.append(sample.indices, sample.rows.values, picks)
        position, least = position + used, 2 * (trials if used else least)
