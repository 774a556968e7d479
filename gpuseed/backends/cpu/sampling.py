"""Draws, chains and greedy picks on the CPU."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..records import (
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
from . import draws
from .memory import VALUE_WORK, CpuMemory

NO_VALUES = np.empty(0)
SEARCH_WORK = 200 * VALUE_WORK


class MassTable(NamedTuple):
    weights: HostArray
    bounds: HostArray
    ends: HostArray
    totals: Totals


class CpuSampling(CpuMemory):
    def mass_table(self, weights: Array | None, bounds: Array | None) -> MassTable:
        leaves = (
            NO_VALUES if weights is None else weights,
            self.empty(0) if bounds is None else bounds,
        )
        n = max(map(len, leaves))
        sums = np.empty(-(-n // draws.BLOCK))
        parts = self.in_pieces(
            lambda *span: draws.sum_blocks(*leaves, *span, sums), n, 8 * VALUE_WORK
        )
        largest, finite = zip(*parts, strict=True)
        ends = sums.cumsum(out=sums)
        return MassTable(*leaves, ends, Totals(float(ends[-1]), max(largest), all(finite)))

    def totals(self, table: MassTable) -> Totals:
        return table.totals

    def random_points(
        self, rng: RngKey, addresses: HostArray, mixture: Mixture, tests: Array
    ) -> Array:
        points, words = np.empty(len(addresses)), (rng.key & 0xFFFFFFFF, rng.key >> 32, *rng[1:])
        draws.random_points(words, addresses, tuple(map(float, mixture)), points, tests)
        return points

    def locate(
        self,
        points: Array,
        n: int,
        by_weight: Any,
        by_potential: Any,
        indices: Array,
        bounds: Array,
    ) -> None:
        absent = MassTable(NO_VALUES, bounds[:0], NO_VALUES, Totals(0, 0))
        plain, scaled = by_weight or absent, by_potential or absent
        tables = (by_potential or plain).weights, plain.ends, scaled.bounds, scaled.ends

        def work(first: int, stop: int) -> None:
            draws.locate(points[first:stop], n, *tables, indices[first:stop], bounds[first:stop])

        self.in_pieces(work, len(points), SEARCH_WORK)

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
        winners = np.empty(len(centers), np.int64)
        draws.run_chains(
            *(tuple(candidates), distances, order, offsets, full_length),
            *(tuple(map(float, density)), placeholder, (centers, indices, winners)),
        )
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
        picks, weights = np.empty(len(members), np.int64), NO_VALUES if weights is None else weights
        count, used, potential = draws.pick_greedily(
            members, radii, tuple(pairs), weights, distances, tuple(params), picks
        )
        return picks[:count], used, potential
