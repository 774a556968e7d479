"""Each row's upper bound on D², kept with the rows, and draws in proportion to it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...backends.records import Array, HostArray, Totals
from ...data.rows import Rows, combined, running_sums
from ...data.shard import Shard
from ..distances import distances_to_first

BOUNDS = "bounds"


class _State(NamedTuple):
    distances: Array
    table: Any


class Bounds:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._weight_ends = self._potential_ends = running_sums([p.weight for p in rows.parts])
        self._reads: tuple[str, ...] = ()

    def update(self, centers: Array, afresh: bool) -> Totals:
        """One pass, which lowers each bound to the distance to the nearest of `centers`."""
        reads, step = ((), _first_bounds) if afresh else ((BOUNDS,), _lowered_bounds)
        parts = self._rows.each(step, centers, reads=reads, writes=BOUNDS)
        self._potential_ends, self._reads = running_sums([p.potential for p in parts]), (BOUNDS,)
        return self._rows.check(combined(parts))

    def draw(self, points: Array, indices: Array, rows: Array, bounds: Array) -> None:
        """Fills the last three with the rows at `points`; see `Backend.random_points`."""
        backend, outputs = self._rows.backend, (indices, rows, bounds)
        step = _draw if self._reads else _draw_by_weight
        if self._rows.executor.direct:
            self._rows.each(step, points, outputs, reads=self._reads)
            return
        points = backend.download(points)
        by_weight, local = np.signbit(points), np.abs(points)
        owners = np.empty(len(points), np.int64)
        for chosen, ends in (by_weight, self._weight_ends), (~by_weight, self._potential_ends):
            sizes = np.minimum(local[chosen], np.nextafter(ends[-1], 0))
            owners[chosen] = ends.searchsorted(sizes, side="right") - 1
            local[chosen] = sizes - ends[owners[chosen]]

        found = [np.empty(out.shape, out.dtype) if backend.context else out for out in outputs]
        signed = np.copysign(local, points)
        for shard, places, drawn in self._rows.each_owner(step, owners, signed, reads=self._reads):
            found[0][places] = drawn[0] + self._rows.first_rows[shard]
            found[1][places], found[2][places] = drawn[1:]
        for values, out in zip(found, outputs, strict=True):
            if values is not out:
                backend.copy(backend.upload(values), out)

    def all_with_mass(self) -> tuple[Array, Array, Array | None]:
        """The indices, rows and weights of all that can be drawn."""
        rows = self._rows
        indices, values, weights = zip(*rows.each(_with_mass, reads=self._reads), strict=True)
        indices = tuple(part + first for part, first in zip(indices, rows.first_rows, strict=False))
        joined = None if weights[0] is None else rows.join(list(weights))
        return rows.join(list(indices)), rows.join(list(values)), joined


def usable_rows(rows: Rows, count: int) -> HostArray:
    """The first `count` rows that can be centers."""
    parts = zip(rows.each(_usable, count), rows.first_rows, strict=False)
    return np.concatenate([indices + first for indices, first in parts])[:count]


def _first_bounds(shard: Shard, centers: Array) -> tuple[_State, Totals]:
    distances = distances_to_first(shard, centers[:1])
    return _lowered(shard, distances, centers[1:], distances)


def _lowered_bounds(shard: Shard, state: _State, centers: Array) -> tuple[_State, Totals]:
    return _lowered(shard, state.distances, centers, shard.backend.empty(shard.n))


def _lowered(shard: Shard, start: Array, centers: Array, out: Array) -> tuple[_State, Totals]:
    backend, report = shard.backend, shard.progress.scanned
    if len(centers):
        centers = backend.upload(centers)
        for span, block in shard.blocks():
            backend.nearest(block, centers, out[span], start=start[span], report=report)
    table = backend.mass_table(shard.weights, out)
    return _State(out, table), backend.totals(table)


def _draw(shard: Shard, state: _State | None, points: Array, out: Any = None) -> Any:
    backend, count = shard.backend, len(points)
    out = out or (
        backend.empty(count, np.int64),
        backend.empty((count, shard.d)),
        backend.empty(count),
    )
    tables = shard.weight_table, state and state.table
    backend.locate(backend.upload(points), shard.n, *tables, out[0], out[2])
    shard.gather(out[0], out[1])
    return out


def _draw_by_weight(shard: Shard, points: Array, out: Any = None) -> Any:
    return _draw(shard, None, points, out)


def _positive(shard: Shard, distances: Array | None) -> HostArray:
    chosen = np.ones(shard.n, bool) if shard.host_weights is None else shard.host_weights > 0
    return np.flatnonzero(
        chosen if distances is None else chosen & (shard.backend.download(distances) > 0)
    )


def _with_mass(shard: Shard, state: _State) -> tuple[HostArray, Array, HostArray | None]:
    indices, weights = _positive(shard, state.distances), shard.host_weights
    return (
        indices,
        shard.select(indices),
        None if weights is None else weights[indices].astype(float),
    )


def _usable(shard: Shard, count: int) -> HostArray:
    origin = shard.backend.zeros((1, shard.d))  # Only a zero row is at distance 0 from it.
    return _positive(shard, distances_to_first(shard, origin) if shard.normalize else None)[
        :count
    ].copy()
