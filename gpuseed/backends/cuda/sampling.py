"""Draws, chains and greedy picks on a GPU."""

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
from .memory import THREADS, WARP, CudaMemory, blocks


class MassTree(NamedTuple):
    """See kernels/mass_tree.cu."""

    sums: Array = None
    weights: Array | None = None
    bounds: Array | None = None


class CudaSampling(CudaMemory):
    def mass_table(self, weights: Array | None, bounds: Array | None) -> MassTree:
        leaves: Array = weights if bounds is None else bounds
        n = len(leaves)
        sizes = [blocks(n, WARP), blocks(n, WARP * WARP)]
        while sizes[-1] > 1:
            sizes.append(blocks(sizes[-1], WARP))
        sums, notes = self.empty(sum(sizes) + 2, np.float64), self.empty((sizes[1], 2))
        self.launch("sum_leaves", sizes[1] * THREADS, weights, bounds, n, sums, notes)
        warps = min(blocks(sizes[1], WARP), WARP)
        self.kernel("sum_upper_levels")((1,), warps * WARP, n, notes, sums)
        return MassTree(sums, weights, bounds)

    def totals(self, table: MassTree) -> Totals:
        potential, largest, finite = self.download(table.sums[-3:]).tolist()
        return Totals(potential, largest, bool(finite))

    def random_points(
        self, rng: RngKey, addresses: HostArray, mixture: Mixture, tests: Array
    ) -> Array:
        count = len(addresses)
        points = self.empty(count, np.float64)
        self.launch(
            "random_points", count, *rng, self.upload(addresses), count, *mixture, points, tests
        )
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
        plain, scaled = by_weight or MassTree(), by_potential or MassTree()
        weights = (by_potential or plain).weights
        self.launch(
            "locate",
            len(points) * WARP,
            *(points, len(points), weights, scaled.bounds, n, plain.sums, scaled.sums),
            *(indices, bounds),
        )

    def radii(self, bounds: Array, tests: Array) -> Array:
        out = self.empty(len(bounds))
        self.launch("radii", len(out), bounds, tests, len(out), out)
        return out

    def reciprocals(self, values: Array) -> Array:
        out = self.empty(len(values), np.float64)
        self.launch("reciprocals", len(out), values, len(out), out)
        return out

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
        chains, d = centers.shape
        winners = self.empty(chains, np.int32)
        self.launch(
            "run_chains",
            chains * WARP,
            *(order, offsets, chains, full_length, distances, candidates.bounds, candidates.tests),
            *(*density, candidates.rows, candidates.indices, d, placeholder),
            *(centers, indices, winners),
        )
        return self.download(winners)

    def pick_greedily(
        self,
        members: Array,
        radii: Array,
        pairs: Pairs,
        weights: Array | None,
        distances: Array,
        params: GreedyParams,
    ) -> tuple[HostArray, int, float]:
        out = self.empty(3 + min(params.most, len(members) // params.trials), np.float64)
        self.kernel("pick_greedily")(
            (1,),
            WARP * WARP,
            members,
            radii,
            len(members),
            *pairs,
            weights,
            distances,
            *params,
            out,
        )
        report = self.download(out)
        picks, used, potential = report[:3].tolist()
        return report[3 : 3 + int(picks)].astype(np.int64), int(used), potential
