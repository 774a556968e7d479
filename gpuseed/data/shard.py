"""Rows that one backend computes on: read in place, or streamed to it in slabs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..backends.interface import (
    Array,
    Backend,
    HostArray,
    Points,
    Result,
    StridedView,
    Totals,
    spans,
)
from ..progress import Progress
from .labelling import GroupedCenters, relabel_block
from .matrices import DeviceMatrix, HostMatrix, Matrix
from .source import Groups, Rows, Spread, Summary
from .state import RowState

SLAB_BYTES = 32 << 20
LARGEST_CHUNK_BYTES = 128 << 20


class Shard(Rows):
    def __init__(
        self,
        matrix: Matrix,
        weights: HostArray | None,
        normalize: bool,
        backend: Backend,
        progress: Progress | None = None,
        state: RowState | None = None,
    ) -> None:
        self.matrix, self.normalize, self.backend = matrix, normalize, backend
        self.n, self.d = matrix.shape
        self.progress = progress or Progress()
        self.state = state or RowState()
        self._host_weights = weights
        if weights is None:
            self.summary = Summary(self.n, self.n, self.n, matrix.remote)
        else:
            with np.errstate(over="ignore"):
                total = float(weights.sum(dtype=np.float64))
            self.summary = Summary(self.n, total, int(np.count_nonzero(weights)), matrix.remote)

    # Reading

    @property
    def _in_place(self) -> bool:
        mine, its = self.backend.context, self.matrix.context
        if not self.matrix.in_memory or mine is None or its is None:
            return self.matrix.in_memory and mine is its
        return mine.device == its.device and mine.stream.ptr == its.stream.ptr

    @property
    def _weights(self) -> Array | None:
        if self.state.weights is None and self._host_weights is not None:
            if self.backend.context is None:
                return self._host_weights
            self.state.weights = self.backend.upload(self._host_weights.astype(np.float64))
        return self.state.weights

    def _slab_height(self) -> int:
        row_bytes = self.d * max(
            self.backend.compute_dtype.itemsize, self.matrix.values.dtype.itemsize
        )
        height, chunk = max(1, SLAB_BYTES // row_bytes), self.matrix.chunk_height
        return (
            max(chunk, height // chunk * chunk)
            if chunk * row_bytes <= LARGEST_CHUNK_BYTES
            else height
        )

    def _slabs(self) -> Iterator[tuple[int, StridedView]]:
        matrix = self.matrix
        if self._in_place:
            yield 0, StridedView(matrix.values, matrix.element, self.normalize)
            return
        slabs = spans(self.n, self._slab_height())
        for turn, values in enumerate(self.backend.stream(matrix.read, slabs, matrix.pinned)):
            yield slabs[turn].start, StridedView(values, matrix.host_element, self.normalize)

    def _scan(self, work: Callable[[slice, StridedView], Result], height: int) -> Iterator[Result]:
        """One pass: `work` on each block's span and rows, with results in order."""
        for start, slab in self._slabs():
            blocks = [
                (slice(start + span.start, start + span.stop), slab.cut(span))
                for span in spans(len(slab.values), height)
            ]
            for turn, result in enumerate(self.backend.map(lambda block: work(*block), blocks)):
                yield result
                self.progress.scanned(len(blocks[turn][1].values))

    def _each_block(self, work: Callable[[slice, StridedView], object], height: int) -> None:
        for _ in self._scan(work, height):
            pass

    def _gather(self, indices: Array, out: Array) -> Array:
        backend, matrix = self.backend, self.matrix
        if self._in_place and not matrix.on_disk:
            stored = StridedView(matrix.values, matrix.element, self.normalize)
            return backend.load(stored, backend.upload(indices), out)
        wanted = backend.download(indices)
        for span in spans(len(wanted), max(1, backend.scratch_bytes // (self.d * out.itemsize))):
            distinct, places = np.unique(wanted[span], return_inverse=True)
            stored = self._brought(matrix.read(distinct))
            backend.load(stored, backend.upload(places), out[span])
        return out

    def _brought(self, rows: HostArray) -> StridedView:
        native = rows.astype(rows.dtype.newbyteorder("="), copy=False)
        return StridedView(self.backend.upload(native), self.matrix.host_element, self.normalize)

    def keep_close(self) -> None:
        backend, matrix = self.backend, self.matrix
        if self._in_place or backend.context is None or not self.n:
            return
        dtype = matrix.read(slice(0, 1)).dtype.newbyteorder("=")
        if self.n * self.d * dtype.itemsize <= backend.spare_bytes():
            values = backend.empty(matrix.shape, dtype)
            for start, slab in self._slabs():
                backend.copy(slab.values, values[start : start + len(slab.values)])
            self.matrix = DeviceMatrix(values, matrix.host_element, backend.context)

    def take(self, indices: HostArray) -> Array:
        return self._gather(indices, self.backend.empty((len(indices), self.d)))

    def dense(self) -> Array:
        """All rows, which must not be written to."""
        backend = self.backend
        if self._in_place:
            return backend.load(
                StridedView(self.matrix.values, self.matrix.element, self.normalize)
            )
        rows = backend.empty((self.n, self.d))
        for start, slab in self._slabs():
            backend.load(slab, out=rows[start : start + len(slab.values)])
        return rows

    def everything(self) -> tuple[Array, Array | None, Array]:
        return self.dense(), self._weights, self.state.bounds

    def first_not_finite(self) -> int | None:
        matrix = self.matrix
        if "int" in matrix.element:
            return None
        for span in spans(self.n, self._slab_height()):
            rows = matrix.read(span)
            bad = (
                rows & 0x7F80 == 0x7F80 if matrix.host_element == "bfloat16" else ~np.isfinite(rows)
            )
            if bad.any():
                return span.start + int(bad.any(axis=1).argmax())
        return None

    # Seeding

    def _new_bounds(self) -> Array:
        self.state.potential_table = None  # Freed first, to keep the peak down.
        if self.state.bounds is None:
            self.state.bounds = self.backend.empty(self.n)
        return self.state.bounds

    def update_min_distances(self, centers: Array, afresh: bool) -> Totals:
        backend, bounds = self.backend, self._new_bounds()
        centers = backend.upload(centers)
        if afresh:
            self._each_block(
                lambda span, block: backend.paired(block, centers, None, bounds[span]),
                backend.pass_height(self.d),
            )
        rest = Points(centers[1:] if afresh else centers)

        def lower(span: slice, block: StridedView) -> None:
            rows = Points(backend.load(block), rest.anchors)
            backend.nearest(rows, rest, bounds[span], backend.zeros(len(rows), np.int64))

        if len(rest):
            self._each_block(lower, backend.block_height(len(rest), self.d))
        return self.totals()

    def totals(self) -> Totals:
        state = self.state
        if state.potential_table is None:
            state.potential_table = self.backend.mass_table(self._weights, state.bounds)
        return self.backend.totals(state.potential_table)

    def draw(self, points: Array, indices: Array, rows: Array, bounds: Array) -> None:
        state, backend = self.state, self.backend
        if state.weight_table is None and self._weights is not None:
            state.weight_table = backend.mass_table(self._weights, None)
        tables = state.weight_table, state.potential_table
        backend.locate(backend.upload(points), self.n, *tables, indices, bounds)
        self._gather(indices, rows)

    def usable(self, count: int) -> HostArray:
        usable = np.ones(self.n, bool) if self._host_weights is None else self._host_weights > 0
        if self.normalize:  # Only a zero row is at distance 0 from the origin.
            self.update_min_distances(self.backend.zeros((1, self.d)), afresh=True)
            usable &= self.backend.download(self.state.bounds) > 0
        return np.flatnonzero(usable)[:count].copy()

    # Labelling

    def forget_labels(self) -> None:
        self.state.labels, self.state.group_bounds = None, {}

    def relabel(self, centers: Array, groups: Groups | None, anchors: Array | None) -> Array | None:
        backend, state, weights = self.backend, self.state, self._weights
        everyone = Points(backend.upload(centers))
        anchors = None if anchors is None else backend.upload(anchors)
        distances, first_time = self._new_bounds(), state.labels is None
        labels: Array = backend.zeros(self.n, np.int64) if first_time else state.labels
        state.labels = labels
        grouped = None
        if groups is not None and not first_time:
            needed = self.n * len(groups.drifts) * backend.compute_dtype.itemsize
            if state.group_bounds or needed <= backend.spare_bytes():
                grouped = GroupedCenters(backend, everyone, groups, state.group_bounds)

        def work(span: slice, block: StridedView) -> Callable[[Array], None] | None:
            rows, mine = Points(backend.load(block), everyone.anchors), labels[span]
            previous = None if first_time or anchors is None else backend.copy(mine)
            relabel_block(backend, rows, everyone, distances[span], mine, grouped, span.start)
            if anchors is None:
                return None
            block_weights = None if weights is None else weights[span]
            return backend.moves(rows.values, block_weights, previous, mine, anchors)

        height = backend.block_height(len(everyone), self.d)
        if anchors is not None:
            return self._added_up(work, height, len(anchors))
        self._each_block(work, height)
        return None

    def _added_up(
        self, work: Callable[[slice, StridedView], Any], height: int, k: int
    ) -> HostArray:
        on_backend = self.backend.empty_sums(k, self.d)
        # If it had a name, the scan and its buffers would live on in an error's traceback.
        for add_to in self._scan(work, height):
            add_to(on_backend)
        sums = self.backend.download(on_backend)
        sums[:, self.d + 1] = sums[:, self.d + 1 :].sum(axis=1)
        return sums[:, : self.d + 2]

    def sums(self, anchors: Array) -> HostArray:
        backend, weights, labels = self.backend, self._weights, self.output("labels")
        anchors = backend.upload(anchors)

        def work(span: slice, block: StridedView) -> Callable[[Array], None]:
            block_weights = None if weights is None else weights[span]
            return backend.moves(backend.load(block), block_weights, None, labels[span], anchors)

        return self._added_up(work, backend.block_height(1, self.d), len(anchors))

    def spread(self) -> Spread:
        backend = self.backend
        plain = Shard(self.matrix, None, self.normalize, backend, self.progress)
        plain.state.labels = backend.zeros(self.n, np.int64)
        anchor = backend.download(self.take(np.zeros(1, np.int64)))
        mean = anchor[0] + plain.sums(anchor)[0, : self.d] / self.n
        return Spread(
            mean,
            plain.update_min_distances(
                mean[None].astype(backend.compute_dtype), afresh=True
            ).potential,
        )

    def measure(self, centers: Array) -> Totals:
        backend = self.backend
        everyone = Points(backend.upload(centers))
        shape = self.n, len(everyone)
        # A matrix for rows that live elsewhere is collected on the host, a block at a time.
        remote = backend.context is not None and not self._in_place
        matrix = self.state.matrix = (
            np.empty(shape, backend.compute_dtype) if remote else backend.empty(shape)
        )

        def work(span: slice, block: StridedView) -> Array:
            rows = Points(backend.load(block), everyone.anchors)
            out = backend.empty((len(rows), shape[1])) if remote else matrix[span]
            largest = backend.distance_matrix(rows, everyone, out)
            if remote:
                matrix[span] = backend.download(out)
            return largest

        height = backend.block_height(shape[1], self.d)
        if remote:
            height = min(height, max(1, backend.scratch_bytes // (shape[1] * matrix.itemsize)))
        largest = float(np.max([backend.download(top) for top in list(self._scan(work, height))]))
        return Totals(largest, largest)

    def output(self, name: str) -> Any:
        return getattr(self.state, name)


def shard_of(rows: HostArray, backend: Backend) -> Shard:
    return Shard(HostMatrix(rows, rows.dtype.name), None, False, backend)
