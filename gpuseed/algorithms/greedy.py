"""Greedy k-means++: of several candidates ∝ w·D², keep the one that lowers the potential most.

Gains are estimated on a sample drawn from D² at the start of a phase, each row weighted 1/D², so
the work does not grow with n. Where the sample would be as large as the data, it is the data.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..backends.interface import Array, GreedyParams, Mixture, Points, RngKey, spans
from .proposal import SAMPLE, TRIALS, Exhausted, Proposal
from .rejection import Survivors

ROWS_PER_CENTER = 32
MIN_SAMPLE_CENTERS = 128
MIN_PHASE_END = 16
PHASE_BITS = 40  # An address is a phase's number followed by a position.


class Sample(NamedTuple):
    indices: Array
    rows: Points
    weights: Array | None
    distances: Array  # D², kept current as centers are picked.
    whole: bool


def extend_greedily(proposal: Proposal, trials: int | None) -> None:
    k, n = len(proposal.centers), proposal.rows.summary.n
    usual_trials = 2 + int(math.log(k))
    sample, phase = None, 0
    while proposal.missing:
        phase += 1
        end = min(k, max(2 * proposal.done, MIN_PHASE_END))
        size = ROWS_PER_CENTER * max(end, MIN_SAMPLE_CENTERS)
        if size < n:
            sample = None  # Freed before the next is drawn.
            sample = _draw_sample(proposal, phase, size)
            # Twice the trials more than make up for the noise in the gains.
            _run_phase(proposal, sample, phase, end, trials or 2 * usual_trials)
        else:
            if sample is None or not sample.whole:
                sample = _whole_data(proposal)
            _run_phase(proposal, sample, phase, k, trials or usual_trials)


def _whole_data(proposal: Proposal) -> Sample:
    backend, centers = proposal.backend, proposal.uncovered()
    rows, weights, bounds = proposal.rows.everything()
    distances = backend.copy(bounds)
    backend.nearest(Points(rows, centers.anchors), centers, distances)
    return Sample(backend.upload(np.arange(len(rows))), Points(rows), weights, distances, True)


def _draw_sample(proposal: Proposal, phase: int, size: int) -> Sample:
    """The first `size` candidates of the phase's stream that no center rejects."""
    backend, d = proposal.backend, proposal.rows.d
    indices, rows, distances = (
        backend.empty(size, np.int64),
        backend.empty((size, d)),
        backend.empty(size),
    )
    # A pass is cheaper than reading more positions than this.
    affordable = max(8 * size, proposal.rows.summary.n // 4)
    position = found = 0
    while found < size:
        expected = (
            size - position
            if position < size
            else math.ceil(1.1 * (size - found) * position / found)
        )
        count = min(expected, proposal.capacity)
        block = Survivors(proposal, SAMPLE, (phase << PHASE_BITS) + position, count, 4 * expected)
        places = backend.upload(block.places[: size - found])
        target = slice(found, found + len(places))
        for source, out in zip(block.drawn, (indices, rows, distances), strict=False):
            backend.take(source, places, out[target])
        position, found = position + count, target.stop
        if position == size and found * affordable < size * size:
            proposal.rebuild()
            position = found = 0

    centers = proposal.uncovered()
    for span in spans(size, proposal.capacity):
        backend.nearest(Points(rows[span], centers.anchors), centers, distances[span])
    return Sample(indices, Points(rows), backend.reciprocals(distances), distances, False)


def _run_phase(proposal: Proposal, sample: Sample, phase: int, end: int, trials: int) -> None:
    """Picks centers until there are `end`, or the sample's potential has halved.

    Candidates come from D² as it was at the start, and are thinned by rejection to what it is
    now. They are scored a pool at a time.
    """
    backend, size = proposal.backend, len(sample.rows)
    table = backend.mass_table(sample.weights, backend.copy(sample.distances))
    totals = proposal.rows.check(backend.totals(table))
    if totals.potential == 0:
        proposal.rebuild()  # Tells duplicates from underflow, and raises for either.
        raise Exhausted
    stream, mixture = RngKey(proposal.key, TRIALS, 0), Mixture(1, totals.potential, 0)
    potential, stop_at = totals.potential, totals.potential / 2
    position, least = 0, 2 * trials
    while proposal.done < end and potential > stop_at:
        # Early candidates beat much of the sample, and their pairs go stale within a few picks.
        affordable = int(backend.round_work / (size * proposal.pair_work * trials))
        steps = min(end - proposal.done, max(proposal.done // 2, min(affordable, 16), 1))
        count = max(
            least,
            min(int(1.2 * trials * steps), 8 * backend.scratch_bytes // size, proposal.capacity),
        )
        members, stale, tests = (
            backend.empty(count, np.int64),
            backend.empty(count),
            backend.empty(count, np.float64),
        )
        addresses = (phase << PHASE_BITS) + position + np.arange(count)
        points = backend.random_points(stream, addresses, mixture, tests)
        backend.locate(points, size, None, table, members, stale)
        pool = Points(backend.take(sample.rows.values, members), sample.rows.anchors)
        pairs = backend.close_pairs(pool, sample.rows, sample.distances, least)

        scored = slice(len(pairs.offsets) - 1)
        params = GreedyParams(trials, sample.whole, end - proposal.done, potential, stop_at)
        picks, used, potential = backend.pick_greedily(
            members[scored],
            backend.radii(stale, tests)[scored],
            pairs,
            sample.weights,
            sample.distances,
            params,
        )
        proposal.append(sample.indices, sample.rows.values, picks)
        position, least = position + used, 2 * (trials if used else least)
