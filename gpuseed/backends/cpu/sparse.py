"""The operations that read rows, where those are `SparseRows`. Centers stay dense."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..interface import Report
from ..records import (
    SPLIT_STEPS,
    ZERO_ROW_DISTANCE,
    Array,
    Candidates,
    Density,
    HostArray,
    Pairs,
    StridedView,
    Tasks,
    spans,
)
from ..sparse_rows import SparseRows
from . import simd, sparse_distances, sparse_passes, sparse_splits
from .clusters import CpuClusters
from .distances import NO_NUMBERS, CpuDistances
from .matrix import TRUSTED_SHARE
from .memory import VALUE_WORK
from .sampling import CpuSampling
from .sparse_distances import PANEL_WIDTH, Centers

TRUSTED_SHARE_OF_FLOAT32 = 2.0**-20  # The sums are float64, so they have 29 bits to spare.
NO_PLACE = np.iinfo(np.int32).max  # After every center, so that it loses even a tie at infinity.

# Takes a tile of distances, its rows' and centers' numbers, and how many centers came before.
Ending = Callable[[HostArray, HostArray, HostArray, int], None]


def _is_sparse(rows: StridedView) -> bool:
    return isinstance(rows.values, SparseRows)


def _row_work(rows: SparseRows) -> float:
    return VALUE_WORK * (rows.count_values() / max(1, len(rows)) + 8)


class CpuSparse(CpuSampling, CpuClusters, CpuDistances):
    def load_sparse(self, csr: Any, normalize: bool) -> SparseRows:
        with np.errstate(over="ignore"):
            values = csr.data.astype(self.compute_dtype, order="C", copy=normalize)
        extents = np.stack([csr.indptr[:-1], csr.indptr[1:]], axis=1, dtype=np.int64)
        columns = np.ascontiguousarray(csr.indices, np.int32)
        rows = SparseRows(values, columns, extents, csr.shape[1])
        if normalize:
            sparse_passes.scale_to_unit_length(rows.arrays, self.empty(simd.VECTOR_BYTES))
        return rows

    def download(self, array: Array) -> HostArray:
        return self.copy(array, self.empty(array.shape)) if isinstance(array, SparseRows) else array

    def copy(self, source: Array, out: Array | None = None) -> Array:
        if not isinstance(source, SparseRows):
            return super().copy(source, out)
        out = source.empty(len(source)) if out is None else out
        if isinstance(out, SparseRows):
            out.extents[...] = source.extents
        else:
            out[...] = 0
            sparse_passes.scatter(source.arrays, out)
        return out

    def take(self, source: Array, indices: Array, out: Array | None = None) -> Array:
        if not isinstance(source, SparseRows):
            return super().take(source, indices, out)
        return source[indices] if out is None else self.copy(source[indices], out)

    def load(
        self, rows: StridedView, indices: Array | None = None, out: Array | None = None
    ) -> Array:
        if not _is_sparse(rows):
            return super().load(rows, indices, out)
        chosen = rows.values if indices is None else rows.values[indices]
        return self.download(chosen) if out is None else self.copy(chosen, out)

    def pack(self, rows: StridedView, centers: Array) -> StridedView:
        return rows if _is_sparse(rows) else super().pack(rows, centers)

    def _prepared(self, centers: Array, normalize: bool, zero_row_distance: float) -> Centers:
        """Each thread needs `details` of its own."""
        centers = self.download(centers)
        (k, d), squares = centers.shape, np.empty(len(centers))
        self.in_pieces(
            lambda *span: sparse_distances.squared_lengths(centers, *span, squares), k, 4 * d
        )
        share = TRUSTED_SHARE_OF_FLOAT32 if self.compute_dtype.itemsize == 4 else TRUSTED_SHARE
        return Centers(
            centers, squares, np.zeros((0, 3)), share, normalize, float(zero_row_distance)
        )

    def _measure(
        self, rows: SparseRows, centers: Centers, listed: HostArray, panel: HostArray | None = None
    ) -> HostArray:
        tile = self.empty((len(rows), listed.shape[1]))
        centers = centers._replace(details=np.zeros((len(centers.values), 3)))
        if panel is None:
            sparse_distances.measure_listed(rows.arrays, centers, listed, tile)
        else:
            products = np.empty(PANEL_WIDTH)
            sparse_distances.measure_by_panel(rows.arrays, centers, panel, products, tile)
        return tile

    def _scan_all(
        self,
        ending: Ending,
        view: StridedView,
        centers: Array,
        zero_row_distance: float,
        report: Report = None,
    ) -> None:
        """All rows meet the centers, a panel of those at a time. The centers may be sparse too."""
        rows, k, panel = view.values, len(centers), None
        row_work = _row_work(rows)
        if k > 2 and rows.count_values() > rows.d:  # Or transposing costs more than it saves.
            memory = np.zeros(rows.d * PANEL_WIDTH + 8)
            panel = memory[-memory.ctypes.data % 64 // 8 :]

        def work(span: slice, some: Centers, first: int, stop: int) -> None:
            listed = np.arange(len(some.values), dtype=np.int32)
            tile = self._measure(rows[first:stop], some, listed[None], panel)
            ending(tile, np.arange(first, stop, dtype=np.int32), listed + span.start, span.start)

        for span in spans(k, PANEL_WIDTH):
            some = self._prepared(centers[span], view.normalize, zero_row_distance)
            if panel is not None:
                fill = functools.partial(sparse_distances.fill_panel, some.values, panel=panel)
                self.in_pieces(fill, rows.d, VALUE_WORK * PANEL_WIDTH)
            self.in_pieces(
                functools.partial(work, span, some),
                len(rows),
                row_work * (len(some.values) if panel is None else 2),
                report if span.stop == k else None,
            )

    def _scan_tasks(
        self,
        ending: Ending,
        view: StridedView,
        centers: Array,
        zero_row_distance: float,
        report: Report,
        tasks: Tasks | None,
    ) -> None:
        if tasks is None:
            self._scan_all(ending, view, centers, zero_row_distance, report)
            return
        n, prepared = len(view.values), self._prepared(centers, view.normalize, zero_row_distance)
        order = np.arange(n, dtype=np.int32) if tasks.rows is None else tasks.rows
        numbers = (
            np.arange(len(centers), dtype=np.int32) if tasks.centers is None else tasks.centers
        )
        height = max(1, self.tuning.scratch_bytes // (128 * tasks.max_centers))

        def work(first: int, stop: int) -> None:
            while first < stop:
                task = int(tasks.row_starts.searchsorted(first, side="right")) - 1
                rows = order[first : min(stop, first + height, int(tasks.row_starts[task + 1]))]
                listed = numbers[tasks.center_starts[task] : tasks.center_starts[task + 1]]
                ending(self._measure(view.values[rows], prepared, listed[None]), rows, listed, 0)
                first += len(rows)

        self.in_pieces(work, n, _row_work(view.values) * tasks.max_centers, report)

    def nearest(
        self,
        rows: StridedView,
        centers: Array,
        distances: Array,
        labels: Array | None = None,
        *,
        tasks: Tasks | None = None,
        start: Array | None = None,
        limits: Array | None = None,
        only_labels: bool = False,
        report: Report = None,
    ) -> None:
        if not _is_sparse(rows):
            operands = rows, centers, distances, labels
            super().nearest(
                *operands,
                tasks=tasks,
                start=start,
                limits=limits,
                only_labels=only_labels,
                report=report,
            )
            return
        labels = self.empty(len(distances), np.int32) if labels is None else labels
        out = labels.reshape(-1, 1), distances.reshape(-1, 1)
        labels[:], distances[:] = (NO_PLACE, np.inf) if start is None else (-1, start)

        def ending(tile: HostArray, which: HostArray, listed: HostArray, seen: int) -> None:
            if limits is not None:
                tile[seen + np.arange(len(listed)) >= limits[which, None]] = np.inf
            sparse_distances.keep_nearest(tile, which, listed, seen, tasks is not None, *out)

        self._scan_tasks(ending, rows, centers, ZERO_ROW_DISTANCE, report, tasks)

    def nearest_several(
        self,
        rows: StridedView,
        centers: Array,
        count: int,
        *,
        tasks: Tasks | None = None,
        exact: bool = True,
        report: Report = None,
    ) -> tuple[Array, Array]:
        if not _is_sparse(rows):
            return super().nearest_several(
                rows, centers, count, tasks=tasks, exact=exact, report=report
            )
        shape = len(rows.values), count
        out = np.full(shape, NO_PLACE, np.int32), np.full(shape, np.inf, self.compute_dtype)

        def ending(tile: HostArray, which: HostArray, listed: HostArray, seen: int) -> None:
            is_last = tasks is not None or seen + len(listed) == len(centers)
            sparse_distances.keep_nearest(tile, which, listed, seen, is_last, *out)

        self._scan_tasks(ending, rows, centers, ZERO_ROW_DISTANCE * exact, report, tasks)
        return out

    def pairs_within(
        self,
        rows: StridedView,
        radii: Array,
        centers: Array,
        max_pairs: int,
        *,
        tasks: Tasks | None = None,
        limits: Array = NO_NUMBERS,
    ) -> Pairs | None:
        """Sparse rows meet all centers, since a panel is faster than the tasks' lists."""
        if not _is_sparse(rows):
            return super().pairs_within(rows, radii, centers, max_pairs, tasks=tasks, limits=limits)
        parts: dict[tuple[int, int], list[HostArray]] = {}
        sizes = [0]

        def ending(tile: HostArray, which: HostArray, listed: HostArray, seen: int) -> None:
            within = tile < radii[which, None]
            if len(limits):
                within &= listed < limits[which, None]
            i, j = np.divmod(np.flatnonzero(within), len(listed))
            sizes.append(len(i))
            if sum(sizes) <= max_pairs:
                parts[seen, which[0]] = [listed[j], which[i], tile[i, j]]

        self._scan_all(ending, rows, centers, np.inf)
        if sum(sizes) > max_pairs:
            return None
        return self._sorted_pairs([parts[key] for key in sorted(parts)], len(centers))

    def paired_distances(
        self,
        rows: StridedView,
        centers: Array,
        labels: Array | None,
        out: Array,
        report: Report = None,
    ) -> None:
        if not _is_sparse(rows):
            super().paired_distances(rows, centers, labels, out, report)
            return
        prepared = self._prepared(centers[:1] if labels is None else centers, rows.normalize, 0)

        def work(first: int, stop: int) -> None:
            listed = np.zeros(1, np.int32) if labels is None else labels[first:stop]
            tile = self._measure(rows.values[first:stop], prepared, listed.reshape(-1, 1))
            out[first:stop] = tile[:, 0]

        self.in_pieces(work, len(out), _row_work(rows.values), report)

    def distance_matrix(
        self, rows: StridedView, centers: Array, out: Array, report: Report = None
    ) -> float:
        if not _is_sparse(rows):
            return super().distance_matrix(rows, centers, out, report)
        largest = [0.0]

        def ending(tile: HostArray, which: HostArray, listed: HostArray, seen: int) -> None:
            out[which[0] : which[-1] + 1, seen : seen + len(listed)] = tile
            largest.append(float(tile.max()))

        self._scan_all(ending, rows, centers, ZERO_ROW_DISTANCE, report)
        return max(largest)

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
        rows, chains = candidates.rows, (distances, order, offsets, full_length, density)
        if not isinstance(rows, SparseRows):
            return super().run_chains(candidates, *chains, placeholder, centers, indices)
        # Chains read rows only to copy the winners, so they run on rows without columns.
        bare = candidates._replace(rows=self.empty((len(rows), 0)))
        nothing = self.empty(0), self.empty((len(centers), 0))
        winners = super().run_chains(bare, *chains, *nothing, indices)
        self.take(rows, np.maximum(winners, 0), centers)
        centers[winners < 0] = placeholder
        return winners

    def add_moves(
        self,
        rows: StridedView,
        weights: Array | None,
        previous: Array | None,
        labels: Array | None,
        references: Array,
        totals: Array,
    ) -> None:
        if not _is_sparse(rows):
            super().add_moves(rows, weights, previous, labels, references, totals)
            return
        n, (k, d) = len(rows.values), references.shape
        labels = np.zeros(n, np.int32) if labels is None else labels
        movers = np.arange(n) if previous is None else np.flatnonzero(labels != previous)
        clusters, signed = (
            labels[movers],
            np.ones(len(movers)) if weights is None else weights[movers],
        )
        if previous is not None:
            leaving = np.flatnonzero(previous[movers] >= 0)
            clusters = np.concatenate([clusters, previous[movers[leaving]]])
            signed = np.concatenate([signed, -signed[leaving]])
            movers = np.concatenate([movers, movers[leaving]])
        order, starts = self.sort_by_label(clusters, k)
        moved, signed = rows.values[movers[order]], signed[order]

        def work(span: slice) -> None:
            sparse_passes.add_rows(
                *(moved.arrays, signed, starts, (span.start, span.stop), rows.normalize),
                *(references, totals, np.zeros(d)),
            )

        pieces = (len(moved) * _row_work(moved) + k * d * VALUE_WORK) / self.tuning.piece_work
        self.threads.map(work, spans(k, -(-k // min(int(pieces) + 1, 64))))

    def split_clusters(
        self, rows: Array, weights: Array, starts: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        if not isinstance(rows, SparseRows):
            return super().split_clusters(rows, weights, starts, uniforms)
        runs = len(uniforms)
        out = self.zeros((2 * runs, rows.d)), np.zeros((runs, 2))

        def work(first: int, stop: int) -> None:
            own = rows[starts[first] : starts[stop]]
            scratch = sparse_splits.new_scratch(len(own), own.count_values(), rows.d)
            sparse_splits.split_clusters(
                rows.arrays, weights, starts, uniforms, first, stop, scratch, *out
            )

        run_work = SPLIT_STEPS * _row_work(rows) * (len(rows) / runs + 1)
        self.in_pieces(work, runs, run_work, thread_bytes=40 * rows.d, multiple=1)
        return out
