"""The pairs of rows that are within reach of each other, on the CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..interface import Array, HostArray, Pairs, Points, spans
from .distances import TRUSTED_SHARE, CpuDistances
from .floors import TILE_VALUES, TILE_WIDTH, as_centers, as_rows, positions, slack

MAX_BAND_HEIGHT = 1024


class Found(NamedTuple):
    rows: HostArray
    columns: HostArray
    distances: HostArray


def _joined(parts: list[Found]) -> Found:
    return Found(*map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]


class CpuPairs(CpuDistances):
    def close_pairs(self, rows: Points, others: Points, radii: Array, least: int) -> Pairs:
        most, bands = self.scratch_bytes // 64, []
        start, found, height = 0, 0, max(least, most // len(others))
        while start < len(rows) and found < most:
            band = Points(rows.values[start : start + height], others.anchors)
            bands.append(self._band_pairs(band, others, radii))
            bands[-1].rows[:] += start
            start, found = start + len(band), found + len(bands[-1].rows)
            height = max(least, min(MAX_BAND_HEIGHT, (most - found) * start // (found + 1)))
        pairs = _joined(bands)
        return Pairs(pairs.rows.searchsorted(np.arange(start + 1)), *pairs[1:])

    def _band_pairs(self, band: Points, others: Points, radii: HostArray) -> Found:
        """In row order."""
        left, excess = as_rows(band), 1 / (1 - slack(band.values)) - 1
        keep = others.values.nbytes <= 4 * self.scratch_bytes

        def pairs_with(job: tuple[int, Points]) -> Found:
            first, part = job
            right = as_centers(part if keep else Points(part.values, part.anchors))
            reach, found = radii[first : first + len(right)], []
            for span in spans(len(left), TILE_VALUES // len(right)):
                floors = left[span] @ right.T
                flat = (~(floors >= reach)).reshape(-1).nonzero()[0]
                measured, i = floors.take(flat), flat // len(right)
                j = flat - i * len(right)
                i += span.start
                norms = left[:, -2][i] + right[:, -1][j]
                measured += norms * excess
                redo = (~(measured > np.abs(norms) * TRUSTED_SHARE)).nonzero()[0]
                measured[redo] = self.direct(band.values, i[redo], part.values, j[redo])
                found.append(Found(i, j + first, measured))
            return _joined(found)

        jobs = list(others.parts(2 * TILE_WIDTH, keep=True))
        small = len(band) * others.values.size < self.round_work
        pairs = _joined(list((map if small else self.threads.map)(pairs_with, jobs)))
        order = np.argsort(pairs.rows, kind="stable") if len(jobs) > 1 else slice(None)
        return Found(*(column[order] for column in pairs))

    def suppress(self, rows: Array, radii: Array) -> HostArray:
        points = Points(rows)
        left, right = as_rows(points), as_centers(points)

        def conflicts(span: slice) -> tuple[HostArray, HostArray]:
            later, earlier = positions(~(left[span] @ right[: span.stop].T >= radii[span, None]))
            later += span.start
            later, earlier = later[earlier < later], earlier[earlier < later]
            real = self.direct(rows, later, rows, earlier) < radii[later]
            return later[real], earlier[real]

        kept = [True] * len(rows)
        for later, earlier in self.threads.map(conflicts, spans(len(rows), 256)):
            for row, other in zip(later.tolist(), earlier.tolist(), strict=True):
                if kept[other]:
                    kept[row] = False
        return np.array(kept)
