"""Exact k-means++ by rejection from a stale bound U ≥ D².

One stream of candidates y ∝ w·U, each with a radius u·U(y), is read in order. A candidate becomes
a center if no earlier center lies within its radius, which happens with probability D²(y) / U(y).
"""

from __future__ import annotations

import math

import numpy as np

from ...backends.records import REJECTION, Array, HostArray
from .proposal import Proposal

FIRST_SLICE, SLICE_GROWTH = 32, 4


class Survivors:
    """The candidates at some positions of a stream that no committed center rejects."""

    def __init__(
        self, proposal: Proposal, purpose: int, start: int, count: int, later: int
    ) -> None:
        """`later` is a guess at how many positions will be read in all, from `start` on."""
        backend = proposal.backend
        positions = np.arange(start, start + count)
        proposal.read_ahead(
            purpose,
            positions[[0, -1]],
            lambda: np.arange(start, start + min(max(count, later), proposal.capacity)),
        )
        self.drawn = proposal.draw(purpose, positions)
        self.places: HostArray = np.arange(count)  # In `drawn`.
        self.rows: Array = self.drawn.rows
        self.radii: Array = backend.radii(self.drawn.bounds, self.drawn.tests)

        # Most rejections come from the first few centers, so the rest see fewer candidates.
        first, size = proposal.covered, FIRST_SLICE
        while first < proposal.done and len(self.places):
            size = max(
                size, int(backend.tuning.round_work / (len(self.places) * proposal.pair_work))
            )
            stop = proposal.done if first + 2 * size > proposal.done else first + size
            left, centers = len(self.places), proposal.centers[first:stop]
            out = backend.empty(left), backend.empty(left, np.int32)
            backend.nearest(backend.dense(self.rows), centers, *out, start=self.radii)
            alive = np.flatnonzero(backend.download(out[1]) < 0)
            on_backend = backend.upload(alive)
            self.places = self.places[alive]
            self.rows = backend.take(self.rows, on_backend)
            self.radii = backend.take(self.radii, on_backend)
            first, size = stop, SLICE_GROWTH * size


def extend_by_rejection(proposal: Proposal) -> None:
    backend = proposal.backend
    smallest_block = int(math.sqrt(backend.tuning.round_work / proposal.pair_work) / 4) + 8
    position, last_accepted, survival, accepted = 0, -1, 1.0, 0
    while proposal.missing:
        # Conflicts within a block cost its size squared, and grow as it outnumbers the centers.
        wanted = min(
            max(smallest_block, 3 * accepted),
            3 * proposal.missing + 8,
            backend.tuning.max_suppressed,
        )
        count = min(math.ceil(wanted / max(survival, 1 / 32)), proposal.capacity)
        later = min(8 * proposal.missing, 64 * (proposal.done - proposal.covered + 64))
        block = Survivors(proposal, REJECTION, position, count, later)
        survival = (len(block.places) + 1) / (count + 1)
        places = block.places[: backend.tuning.max_suppressed]
        if len(places) < len(block.places):
            count = int(block.places[len(places)])
        if len(places):
            kept = backend.suppress(block.rows[: len(places)], block.radii[: len(places)])
            places = places[kept][: proposal.missing]

        # The end of the block counts as one more acceptance, to measure the last run of rejections.
        marks = np.concatenate([[last_accepted - position], places, [count]])
        rejections = np.diff(marks)[: proposal.missing] - 1
        too_long = rejections >= proposal.max_rejections(
            proposal.missing - np.arange(len(rejections))
        )
        accepted = int(too_long.argmax()) if too_long.any() else len(places)
        proposal.append(block.drawn.indices, block.drawn.rows, places[:accepted])
        if too_long.any():
            proposal.rebuild()
            position, last_accepted, survival = 0, -1, 1.0
        else:
            last_accepted = position + int(marks[-2])
            position += count
