"""What all seeders share: the centers so far, and random candidates from a stale bound on D².

A candidate is fixed by its stream and address alone, so block sizes never change an answer.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

import numpy as np

from ...backends.records import (
    CHAINS,
    FIRST,
    UNDERFLOW,
    Array,
    Candidates,
    Density,
    HostArray,
    Mixture,
    RngKey,
    Totals,
)
from ...data.rows import Rows
from ...progress import Progress
from ..distances import check_scale
from .bounds import Bounds

MIN_REJECTIONS = 256
SEARCH_WORK = 16_000  # What a draw costs beyond a row of a pass.
CROWD, CROWDED_REJECTIONS = 128, 32
MAX_WINDOW_VALUES = 1 << 23  # A chain's longest window must fit in memory.


class Exhausted(Exception):
    """Every row of positive weight equals a center, or is too near one for the compute dtype."""


def empty_candidates(rows: Rows, count: int) -> Candidates:
    backend = rows.backend
    return Candidates(
        backend.empty(count, np.int64),
        rows.empty(count),
        backend.empty(count),
        backend.empty(count, np.float64),
    )


def max_rejections(rows: Rows, n: int | HostArray, k: int, missing: HostArray) -> HostArray:
    """How many failed draws in a row cost as much as their share of a pass over n rows."""
    row_work = (k - missing + 32) * (rows.d + 16)
    pass_share = row_work / (row_work + SEARCH_WORK)
    affordable = np.minimum(n * pass_share // missing, MAX_WINDOW_VALUES // (rows.d + 8))
    affordable = affordable.astype(np.int64)
    if fixed := rows.backend.tuning.max_rejections:
        return np.full(affordable.shape, fixed)
    # Once many rows are centers, most draws are wasted, and passes cost no more than draws do.
    crowded = k - missing >= np.maximum(CROWD, n // 4)
    return np.maximum(np.where(crowded, CROWDED_REJECTIONS, MIN_REJECTIONS), affordable)


class Proposal:
    def __init__(
        self, rows: Rows, centers: Array, indices: Array, key: int, progress: Progress
    ) -> None:
        """`centers` and `indices` are to be filled."""
        self.rows, self.backend, self.key, self.progress = rows, rows.backend, key, progress
        self.bounds, self.centers, self.indices = Bounds(rows), centers, indices
        self.done = 0
        self.covered = 0  # The rows' bounds account for this many centers.
        self.generation = 0  # Passes so far.
        self.totals = Totals(math.inf, math.inf)
        # The most candidates to hold at once, and the work of comparing one with a center.
        self.capacity = max(
            4,
            self.backend.tuning.scratch_bytes
            // (rows.stored_width * self.backend.compute_dtype.itemsize + 64),
        )
        self.pair_work = rows.d + 16
        self._ahead: tuple[RngKey, HostArray, Candidates] | None = None

    @property
    def missing(self) -> int:
        return len(self.centers) - self.done

    def advance(self, count: int) -> None:
        """Commits the next `count` centers, which are already in place."""
        self.done += count
        self.progress.reach(self.done)

    def append(self, indices: Array, rows: Array, places: HostArray) -> None:
        if len(places):
            target, on_backend = (
                slice(self.done, self.done + len(places)),
                self.backend.upload(places),
            )
            self.backend.take(rows, on_backend, self.centers[target])
            self.backend.take(indices, on_backend, self.indices[target])
            self.advance(len(places))

    def rebuild(self) -> None:
        """Brings every row's bound down to its D², and moves on to fresh random numbers."""
        if self.done > self.covered:
            self.totals = self.bounds.update(self.uncovered(), afresh=not self.covered)
        self.covered, self._ahead = self.done, None
        self.generation += 1
        if self.is_exhausted(self.totals) and self.missing:
            raise Exhausted

    def is_exhausted(self, totals: Totals) -> bool:
        """Whether no row with these distances can be told from a center."""
        check_scale(self.rows, totals, self.centers[: self.done])
        limit = UNDERFLOW * float(np.finfo(self.backend.compute_dtype).tiny)
        # Densities divide 1 and the distances by the potential, which must not overflow.
        has_mass = totals.potential > sys.float_info.min * max(totals.largest, 1)
        return totals.largest <= limit or not has_mass

    def max_rejections(self, missing: HostArray) -> HostArray:
        return max_rejections(self.rows, self.rows.summary.positive, len(self.centers), missing)

    def uncovered(self) -> Array:
        """The centers that the bounds do not account for."""
        return self.centers[self.covered : self.done]

    def density(self) -> Density:
        """q(x) / w(x), for q = ½ w·bound / potential + ½ w / weight. Before any pass, q ∝ w."""
        if not self.covered:
            return Density(0, 1, math.inf)
        slope, base = 0.5 / self.totals.potential, 0.5 / self.rows.summary.weight
        # D² / density is at most bound / density, which grows with the bound.
        return Density(slope, base, self.totals.largest / (slope * self.totals.largest + base))

    def draw(self, purpose: int, addresses: HostArray, out: Candidates | None = None) -> Candidates:
        backend, rng = self.backend, RngKey(self.key, purpose, self.generation)
        if out is None:
            out = empty_candidates(self.rows, len(addresses))
        places = self._places_ahead(rng, addresses)
        if places is not None and self._ahead is not None:
            on_backend = backend.upload(places)
            for held, target in zip(self._ahead[2], out, strict=True):
                backend.take(held, on_backend, target)
            return out
        share = 0.0 if not self.covered or purpose == FIRST else 0.5 if purpose == CHAINS else 1.0
        mixture = Mixture(share, self.totals.potential, self.rows.summary.weight)
        points = backend.random_points(rng, addresses, mixture, out.tests)
        self.bounds.draw(points, out.indices, out.rows, out.bounds)
        return out

    def read_ahead(self, purpose: int, soon: HostArray, later: Callable[[], HostArray]) -> None:
        """If rows are distant and `soon` is not at hand, fetches all of `later()` in one request.

        Draws do not depend on the centers, so they can be made early. `later()` is increasing.
        """
        rng = RngKey(self.key, purpose, self.generation)
        if self.rows.summary.remote and self._places_ahead(rng, soon) is None:
            self._ahead, addresses = None, later()[: self.capacity]
            self._ahead = rng, addresses, self.draw(purpose, addresses)

    def _places_ahead(self, rng: RngKey, addresses: HostArray) -> HostArray | None:
        if self._ahead is None or self._ahead[0] != rng:
            return None
        held = self._ahead[1]
        places = np.minimum(held.searchsorted(addresses), len(held) - 1)
        return places if np.array_equal(held[places], addresses) else None
