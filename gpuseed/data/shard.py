"""Rows that one backend computes on: read in place, or streamed to it in slabs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..backends.interface import Backend
from ..backends.records import Array, HostArray, StridedView, Tasks, spans
from ..backends.sparse_rows import SparseRows
from ..progress import Progress
from .matrices import DeviceMatrix, HostMatrix, Matrix, SparseMatrix
from .problems import Problems
from .sparse import SparseBlock

MAX_BLOCK_ROWS = 1 << 30  # Backends number a block's rows in 32 bits.
MAX_CHUNK_BYTES = 128 << 20


class Summary(NamedTuple):
    n: int
    weight: float
    positive: int  # Rows of positive weight.
    remote: bool  # Whether each request for rows is slow enough to be worth batching.


class Shard:
    """Rows come out dense on the backend, and at length 1 if `normalize`."""

    def __init__(
        self,
        matrix: Matrix,
        weights: HostArray | None,
        normalize: bool,
        backend: Backend,
        progress: Progress | None = None,
        packed: Any = None,
    ) -> None:
        if isinstance(matrix, SparseMatrix):
            rows = backend.load_sparse(matrix.csr(), normalize)
            matrix = matrix if rows is None else SparseBlock(rows, matrix.element, matrix.csr())
        self.matrix, self.normalize, self.backend = matrix, normalize, backend
        self.n, self.d = matrix.shape
        self.progress = progress or Progress()
        self.host_weights = weights
        self._packed = packed
        self.problems: Problems | None = None  # If the rows are a batch. They are then one block.
        # Python 3.11's cached_property has one lock for all shards, which a fork could inherit.
        self._weights = self._weight_table = None

    @classmethod
    def of(
        cls,
        rows: StridedView,
        backend: Backend,
        progress: Progress | None = None,
        problems: Problems | None = None,
    ) -> Shard:
        """Rows that are on the backend."""
        (values, element), context = rows[:2], backend.context
        on_host = SparseBlock if isinstance(values, SparseRows) else HostMatrix
        matrix = DeviceMatrix(values, element, context) if context else on_host(values, element)
        shard = cls(matrix, None, rows.normalize, backend, progress, rows.packed)
        shard.problems = problems
        return shard

    def tasks(self, centers: Array) -> Tasks | None:
        """For each row to meet the centers of its own problem."""
        return None if self.problems is None else self.problems.tasks(centers)

    @property
    def summary(self) -> Summary:
        weights = self.host_weights
        if weights is None:
            return Summary(self.n, self.n, self.n, self.matrix.remote)
        with np.errstate(over="ignore"):
            total = float(weights.sum(dtype=np.float64))
        return Summary(self.n, total, int(np.count_nonzero(weights)), self.matrix.remote)

    @property
    def weights(self) -> Array | None:
        if self._weights is None and self.host_weights is not None:
            self._weights = self.backend.upload(
                np.require(self.host_weights, np.float64, ["C", "A", "W"])
            )
        return self._weights

    @property
    def weight_table(self) -> Any:
        if self._weight_table is None and self.weights is not None:
            self._weight_table = self.backend.mass_table(self.weights, None)
        return self._weight_table

    @property
    def in_place(self) -> bool:
        mine, its = self.backend.context, self.matrix.context
        if not self.matrix.in_memory or mine is None or its is None:
            return self.matrix.in_memory and mine is its
        return mine.device == its.device and mine.stream.ptr == its.stream.ptr

    @property
    def view(self) -> StridedView:
        """Of rows that are in place."""
        return StridedView(self.matrix.values, self.matrix.element, self.normalize, self._packed)

    def _slabs(self) -> list[slice]:
        itemsize = max(self.backend.compute_dtype.itemsize, self.matrix.values.dtype.itemsize)
        row_bytes, chunk = self.d * itemsize, self.matrix.chunk_height
        height = max(1, self.backend.tuning.slab_bytes // row_bytes)
        if chunk * row_bytes <= MAX_CHUNK_BYTES:
            height = max(chunk, height // chunk * chunk)
        return spans(self.n, height)

    def blocks(self) -> Iterator[tuple[slice, StridedView]]:
        """One pass. A block is valid until the next is asked for."""
        matrix = self.matrix
        if self.in_place and self.n <= MAX_BLOCK_ROWS:
            yield slice(0, self.n), self.view
        elif self.in_place:
            yield from ((span, self.view.cut(span)) for span in spans(self.n, MAX_BLOCK_ROWS))
        else:
            slabs = self._slabs()
            for turn, values in enumerate(self.backend.stream(matrix.read, slabs, matrix.pinned)):
                yield slabs[turn], StridedView(values, matrix.host_element, self.normalize)

    @property
    def sparse(self) -> SparseRows | None:
        return self.matrix.values if isinstance(self.matrix, SparseBlock) else None

    def select(self, indices: Array) -> Array:
        """As `gather`, but sparse rows stay sparse, so they cannot serve as centers."""
        sparse = self.sparse
        return self.gather(indices) if sparse is None else sparse[indices]

    def gather(self, indices: Array, out: Array | None = None) -> Array:
        backend, matrix = self.backend, self.matrix
        out = backend.empty((len(indices), self.d)) if out is None else out
        if self.in_place and not matrix.on_disk:
            return backend.load(self.view, backend.upload(indices), out)
        wanted = backend.download(indices)
        height = max(1, backend.tuning.scratch_bytes // (self.d * out.itemsize))
        for span in spans(len(wanted), height):
            distinct, places = np.unique(wanted[span], return_inverse=True)
            rows = matrix.read(distinct)
            native = backend.upload(rows.astype(rows.dtype.newbyteorder("="), copy=False))
            view = StridedView(native, matrix.host_element, self.normalize)
            backend.load(view, backend.upload(places), out[span])
        return out

    def dense(self) -> Array:
        """A copy of all rows."""
        rows = self.backend.empty((self.n, self.d))
        for span, block in self.blocks():
            self.backend.load(block, out=rows[span])
        return rows

    def keep_close(self, always: bool = False) -> None:
        """Before many passes, moves rows for good if there is room: from the host to a GPU, or
        from a format that must be decoded, such as HDF5, to memory. With `always`, they end up in
        place whatever it takes."""
        backend, matrix = self.backend, self.matrix
        is_cheap_to_read = not always and (matrix.on_disk or not matrix.remote)
        if self.in_place or not self.n or (backend.context is None and is_cheap_to_read):
            return
        dtype = matrix.read(slice(0, 1)).dtype.newbyteorder("=")
        if not (always or backend.can_copy(self.n * self.d * dtype.itemsize)):
            return
        values = backend.empty(matrix.shape, dtype)
        for span, block in self.blocks():
            backend.copy(block.values, values[span])
            self.progress.scanned(span.stop - span.start)
        if backend.context is None:
            self.matrix = HostMatrix(values, matrix.host_element)
        else:
            self.matrix = DeviceMatrix(values, matrix.host_element, backend.context)

    def keep_packed(self, centers: Array) -> None:
        """Keeps the backend's compact copy of resident rows, if it makes one."""
        if self.in_place and 0 < self.n <= MAX_BLOCK_ROWS and self._packed is None:
            self._packed = self.backend.pack(self.view, self.backend.upload(centers)).packed

    def first_not_finite(self) -> int | None:
        matrix = self.matrix
        if isinstance(matrix, SparseBlock):
            return matrix.first_not_finite()
        if "int" in matrix.element:
            return None
        for span in self._slabs():
            rows = matrix.read(span)
            is_bfloat16 = matrix.host_element == "bfloat16"
            bad = rows & 0x7F80 == 0x7F80 if is_bfloat16 else ~np.isfinite(rows)
            if bad.any():
                return span.start + int(bad.any(axis=1).argmax())
        return None


def part_of(array: Array | None, span: slice) -> Array | None:
    return None if array is None else array[span]
