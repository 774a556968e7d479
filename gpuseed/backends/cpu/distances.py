"""Distances on the CPU: which tile runs, and how its work is shared out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..interface import Report
from ..records import Array, HostArray, Pairs, StridedView, Tasks
from . import endings, matrix, packing, passes, reading, selection, simd, tile
from .memory import VALUE_WORK, CpuMemory
from .packing import Packed
from .registers import (
    BYTE_PRODUCTS,
    DIFFERENCES,
    HAS_BYTE_PRODUCTS,
    HAS_FREE_DIFFERENCES,
    PRODUCTS,
    TERMS,
)
from .tile import Job

CHUNK = 2048  # The centers whose values a tile holds at once: a quarter of a megabyte.
MATRIX_CHUNK = 128
PAIRS_AT_ONCE = 1 << 16
MAX_BYTE_COLUMNS = 1 << 16  # With more, a sum of 8-bit products could overflow 32 bits.
NO_NUMBERS = np.empty(0, np.int32)


class CpuDistances(CpuMemory):
    def _mode(self, n: int, listed: int, d: int, is_packed: bool) -> int:
        """For n rows that each meet `listed` centers. A few do not repay packing the rows."""
        if d <= tile.MAX_DIRECT_COLUMNS:
            return DIFFERENCES
        tuning = self.tuning
        pays = is_packed or listed >= tuning.min_filter_centers
        pays = pays and n * listed * d >= tuning.min_filter_work
        return BYTE_PRODUCTS if pays and HAS_BYTE_PRODUCTS and d <= MAX_BYTE_COLUMNS else PRODUCTS

    def _origin(self, centers: HostArray) -> HostArray:
        origin = self.empty(centers.shape[1])
        packing.find_origin(centers, origin)
        return origin

    def _packed(
        self, rows: StridedView, mode: int, origin: HostArray, alone: bool = False
    ) -> Packed:
        (n, d), size = rows.values.shape, self.compute_dtype.itemsize
        if mode == DIFFERENCES:
            return Packed(mode, origin, rows.values.view(np.uint8), self.empty((0, TERMS)))
        width = simd.VECTOR_BYTES // size
        row_bytes = -(-d // width) * width if mode == BYTE_PRODUCTS else d * size
        values = np.empty(n * row_bytes + 64, np.uint8)
        values = values[-values.ctypes.data % 64 :][: n * row_bytes].reshape(n, row_bytes)
        packed = Packed(mode, origin, values, self.empty((n, TERMS)))
        source = reading.source_of(rows, self.compute_dtype)

        def work(first: int, stop: int) -> None:
            packing.pack_rows(source, first, stop, packed, *reading.batch_scratch(source, origin))

        if alone:
            work(0, n)
        else:
            self.in_pieces(work, n, 2 * VALUE_WORK * d)
        return packed

    def pack(self, rows: StridedView, centers: Array) -> StridedView:
        n, d = rows.values.shape
        pays = self._mode(n, len(centers), d, True) == BYTE_PRODUCTS and self.can_copy(n * (d + 64))
        # Even a copy of no rows fixes the origin, so that estimates do not depend on free memory.
        kept = rows if pays else rows.cut(slice(0, 0))
        return rows._replace(packed=self._packed(kept, BYTE_PRODUCTS, self._origin(centers)))

    def _job(
        self, rows: StridedView, centers: HostArray, packed: Packed, tasks: Tasks | None, chunk: int
    ) -> Job:
        if tasks is None:
            ends = np.array([0, len(rows.values)], np.int32), np.array([0, len(centers)])
            tasks = Tasks(None, ends[0], None, ends[1], len(centers))
        kept = rows.packed if packed.mode == BYTE_PRODUCTS else None
        return Job(
            reading.source_of(rows, self.compute_dtype),
            kept or Packed(packed.mode, packed.origin, packed.values[:0], packed.terms[:0]),
            *(NO_NUMBERS if tasks.rows is None else tasks.rows, tasks.row_starts, centers, packed),
            *(NO_NUMBERS if tasks.centers is None else tasks.centers, tasks.center_starts),
            min(chunk, tasks.max_centers),
        )

    def _scan(
        self,
        run: Callable[[Job, int, int, HostArray], int],
        rows: StridedView,
        centers: HostArray,
        tasks: Tasks | None,
        report: Report = None,
        *,
        exact: bool = True,
        reads_rows: bool = True,
        chunk: int = CHUNK,
        extra_work: int = 0,
    ) -> None:
        """Runs an ending over all rows. Where the 8-bit filter fails, products take over."""
        n, d = rows.values.shape
        listed = (
            len(centers)
            if tasks is None
            else int(tasks.center_starts[-1]) // (len(tasks.center_starts) - 1)
        )
        if reads_rows:
            rows = rows._replace(packed=None)
        mode = self._mode(n, listed, d, bool(rows.packed and len(rows.packed.terms)))
        origin = centers[0]  # Differences need none.
        if mode != DIFFERENCES:
            origin = rows.packed.origin if rows.packed else self._origin(centers)
        jobs: dict[int, Job] = {}

        def job_for(mode: int, alone: bool) -> Job:
            if mode not in jobs:
                packed = self._packed(self.dense(centers), mode, origin, alone)
                jobs[mode] = self._job(rows, centers, packed, tasks, chunk)
            return jobs[mode]

        preferred = job_for(mode, alone=False)

        def work(first: int, stop: int) -> None:
            # Estimates differ between the tiles, so there each piece must find out for itself.
            job = jobs[PRODUCTS] if exact and PRODUCTS in jobs else preferred
            scratch = tile.new_scratch(job)
            first = run(job, first, stop, scratch)
            if first < stop:
                run(job_for(PRODUCTS, alone=True), first, stop, scratch)

        row_work = (listed + VALUE_WORK) * (d + 16) + extra_work
        self.in_pieces(work, n, row_work, report, tile.scratch_bytes(d, preferred.chunk))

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
        inputs = distances[:0] if start is None else start, NO_NUMBERS if limits is None else limits
        only_labels &= (len(centers) if tasks is None else tasks.max_centers) <= CHUNK
        outputs = only_labels, distances, NO_NUMBERS if labels is None else labels
        self._scan(
            lambda *piece: endings.nearest(*piece, *inputs, *outputs),
            rows,
            centers,
            tasks,
            report,
            reads_rows=not only_labels,
        )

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
        shape = len(rows.values), count
        out, in_registers = (
            (self.empty(shape, np.int32), self.empty(shape)),
            count <= 2 and not exact,
        )

        def run(*piece: Any) -> int:
            if in_registers:
                return selection.nearest_two(*piece, *out)
            shortlists = self.empty(selection.shortlists_shape(count))
            return selection.nearest_several(*piece, shortlists, exact, *out)

        chunk = 256 if in_registers else max(CHUNK, min(32 * count, 16 * CHUNK), count)
        self._scan(
            run,
            rows,
            centers,
            tasks,
            report,
            exact=exact,
            reads_rows=exact,
            chunk=chunk,
            extra_work=1000 * count,
        )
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
        parts: dict[int, list[HostArray]] = {}
        room = PAIRS_AT_ONCE + 32 * (len(centers) if tasks is None else tasks.max_centers)
        sizes = [0]

        def run(job: Job, first: int, stop: int, scratch: HostArray) -> int:
            found = self.empty(room, np.int32), self.empty(room, np.int32), self.empty(room)
            full = True
            while full and sum(sizes) <= max_pairs:
                reached, size, full = endings.pairs_within(
                    job, first, stop, scratch, radii, limits, found
                )
                parts[first], first = [column[:size].copy() for column in found], reached
                sizes.append(size)
            return stop if full else first

        self._scan(run, rows, centers, tasks)
        if sum(sizes) > max_pairs:
            return None
        return self._sorted_pairs([parts[first] for first in sorted(parts)], len(centers))

    def _sorted_pairs(self, parts: list[list[HostArray]], k: int) -> Pairs:
        """Each part holds centers, rows and distances."""
        owners, partners, distances = map(np.concatenate, zip(*parts, strict=True))
        order, starts = self.sort_by_label(owners, k)
        return Pairs(starts, self.take(partners, order), self.take(distances, order))

    def suppress(self, rows: Array, radii: Array) -> HostArray:
        earlier, kept = np.arange(len(rows), dtype=np.int32), np.ones(len(rows), bool)
        pairs = self.pairs_within(self.dense(rows), radii, rows, len(rows) ** 2, limits=earlier)
        assert pairs is not None
        passes.suppress(pairs.starts, pairs.rows, kept)
        return kept

    def paired_distances(
        self,
        rows: StridedView,
        centers: Array,
        labels: Array | None,
        out: Array,
        report: Report = None,
    ) -> None:
        source, chosen = (
            reading.source_of(rows, out.dtype),
            NO_NUMBERS if labels is None else labels,
        )

        def work(first: int, stop: int) -> None:
            scratch = reading.batch_scratch(source, out)
            passes.paired_distances(source, first, stop, centers, chosen, out, *scratch)

        self.in_pieces(work, len(out), VALUE_WORK * (source.d + 4), report, 256 * source.d)

    def distance_matrix(
        self, rows: StridedView, centers: Array, out: Array, report: Report = None
    ) -> float:
        k, d = centers.shape
        usual = np.inf if HAS_FREE_DIFFERENCES else tile.MAX_DIRECT_COLUMNS + 1
        mode = PRODUCTS if d >= (self.tuning.min_product_columns or usual) else DIFFERENCES
        packed = self._packed(self.dense(centers), mode, self._origin(centers))
        job = self._job(rows, centers, packed, None, MATRIX_CHUNK)

        def work(first: int, stop: int) -> float:
            transposed = self.empty(32 * (job.chunk + 32))
            return matrix.store_all(job, first, stop, tile.new_scratch(job), transposed, out)

        row_work, size = (k + VALUE_WORK) * (d + 64), tile.scratch_bytes(d, job.chunk)
        return max(self.in_pieces(work, len(out), row_work, report, size))
