"""Draws, chains and greedy picks on the CPU."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..interface import (
    AT_ZERO,
    NOT_FINITE,
    UNMOVED,
    Array,
    Candidates,
    Density,
    GreedyParams,
    HostArray,
    Mixture,
    Pairs,
    RngKey,
    Totals,
)
from .memory import CpuMemory
from .philox import uniforms


class MassTable:
    def __init__(self, weights: HostArray | None, bounds: Any) -> None:
        self._weights, self.bounds = weights, bounds

    def masses(self) -> HostArray:
        if self._weights is None or self.bounds is None:
            return self.bounds if self._weights is None else self._weights
        return np.multiply(self._weights, self.bounds, dtype=np.float64)

    @functools.cached_property
    def totals(self) -> Totals:
        counted = True if self._weights is None else self._weights > 0
        largest = self.bounds.max(where=counted, initial=0)
        return Totals(float(self.masses().sum(dtype=np.float64)), float(largest))

    @functools.cached_property
    def _ends(self) -> HostArray:
        ends = self.masses().astype(np.float64, copy=self._weights is None or self.bounds is None)
        return ends.cumsum(out=ends)

    def rows_at(self, points: HostArray) -> HostArray:
        points = np.minimum(points, np.nextafter(self._ends[-1], 0))
        order, rows = points.argsort(), np.empty(len(points), np.int64)
        rows[order] = self._ends.searchsorted(points[order], side="right")  # Fewer cache misses.
        return rows


def _first_in_each(hits: HostArray, starts: HostArray) -> HostArray:
    """The first true position at or after each start, or len(hits)."""
    positions = np.append(np.flatnonzero(hits), len(hits))
    return positions[positions.searchsorted(starts)]


class CpuSampling(CpuMemory):
    def mass_table(self, weights: Array | None, bounds: Array | None) -> MassTable:
        return MassTable(weights, bounds)

    def totals(self, table: MassTable) -> Totals:
        return table.totals

    def random_points(
        self, stream: RngKey, addresses: HostArray, mixture: Mixture, tests: Array
    ) -> Array:
        picks, tests[:] = uniforms(stream, addresses)
        share = mixture.share
        if share == 1:
            return picks * mixture.potential
        by_weight = -((picks - share) / (1 - share) * mixture.weight)
        if share == 0:
            return by_weight
        return np.where(picks < share, picks / share * mixture.potential, by_weight)

    def locate(
        self,
        points: Array,
        n: int,
        by_weight: Any,
        by_potential: Any,
        indices: Array,
        bounds: Array,
    ) -> None:
        plain = np.signbit(points)
        if plain.any():
            sizes = -points[plain]
            indices[plain] = by_weight.rows_at(sizes) if by_weight else np.minimum(sizes, n - 1)
        if by_potential is None:
            bounds.fill(np.inf)
            return
        indices[~plain] = by_potential.rows_at(points[~plain])
        self.take(by_potential.bounds, indices, bounds)

    def radii(self, bounds: Array, tests: Array) -> Array:
        exact = tests * bounds
        radii = exact.astype(self.compute_dtype)
        np.nextafter(radii, np.inf, out=radii, where=radii <= exact)
        return np.maximum(radii, np.finfo(self.compute_dtype).tiny)

    def reciprocals(self, values: Array) -> Array:
        return np.divide(1, values, out=np.zeros(len(values)), where=values > 0, dtype=np.float64)

    def run_chains(
        self,
        candidates: Candidates,
        distances: Array,
        order: Array,
        offsets: Array,
        full_length: int,
        density: Density,
        placeholder: Array,
        centers: Array,
        indices: Array,
    ) -> HostArray:
        measured, tests = distances[order].astype(np.float64), candidates.tests[order]
        if not measured.max() < np.inf:
            return np.full(len(centers), NOT_FINITE)
        bounds = candidates.bounds[order].astype(np.float64) if density.slope else 0
        ratios = measured / (density.slope * bounds + density.base)
        starts, ends = offsets[:-1], offsets[1:]
        lengths = ends - starts

        # Nothing matters before the last step that any state accepts.
        states = _first_in_each(ratios > tests * density.ceiling, starts)
        moved = (states < ends) | (lengths == full_length)
        states = np.minimum(states, ends - 1)
        # From there on no state is above the highest ratio in sight, which allows another leap.
        in_sight = np.arange(len(order)) <= np.repeat(states, lengths)
        highest = np.repeat(np.maximum.reduceat(ratios * in_sight, starts), lengths)
        states = np.minimum(states, _first_in_each(ratios > tests * highest, starts))

        walking = np.flatnonzero(moved & (states > starts))
        ratio, test, finals = ratios.data, tests.data, []
        for state, start in zip(states[walking].tolist(), starts[walking].tolist(), strict=True):
            for step in range(state - 1, start - 1, -1):
                if ratio[step] > test[step] * ratio[state]:
                    state = step
            finals.append(state)
        states[walking] = finals

        places = order[states]
        winners = np.where(moved, np.where(ratios[states] > 0, places, AT_ZERO), UNMOVED)
        self.take(candidates.rows, places, centers)
        self.take(candidates.indices, places, indices)
        centers[winners < 0] = placeholder
        return winners

    def pick_greedily(
        self,
        members: Array,
        radii: Array,
        pairs: Pairs,
        weights: Array | None,
        distances: Array,
        params: GreedyParams,
    ) -> tuple[HostArray, int, float]:
        offsets, columns, measured = pairs
        picks: list[int] = []
        used, potential = 0, params.potential
        while len(picks) < params.most and potential > params.stop_at:
            ahead = slice(used, used + 4 * params.trials + 32)
            tried = np.flatnonzero(distances[members[ahead]] >= radii[ahead])
            if len(tried) < params.trials:
                tried = np.flatnonzero(distances[members[used:]] >= radii[used:])
                if len(tried) < params.trials:
                    break
            tried = tried[: params.trials]
            stop = used + int(tried[-1]) + 1

            # A live candidate is paired with its own row at least, so its run is never empty.
            run = slice(offsets[used], offsets[stop])
            saved = distances[columns[run]].astype(np.float64)
            saved -= measured[run]
            np.maximum(saved, 0, out=saved)
            if weights is not None:
                saved *= weights[columns[run]]
            gains = np.add.reduceat(saved, offsets[used:stop] - run.start)[tried]
            tried += used
            scores = gains
            if weights is not None and not params.own_term:
                scores = gains - weights[members[tried]] * distances[members[tried]]
            best = int(scores.argmax())

            run = slice(offsets[tried[best]], offsets[tried[best] + 1])
            distances[columns[run]] = np.minimum(distances[columns[run]], measured[run])
            picks.append(members[tried[best]])
            used, potential = stop, potential - float(gains[best])
        return np.array(picks, np.int64), used, potential
