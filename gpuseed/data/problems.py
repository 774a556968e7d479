"""How a batch's rows divide into independent problems."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..backends.interface import Backend
from ..backends.records import Array, HostArray, Tasks


@contextmanager
def naming(problem: int) -> Iterator[None]:
    """Says which problem an error in this block is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Problem {problem}: {error}") from None


class Problems:
    """Problem b has the rows offsets[b]:offsets[b + 1], and of all centers the b-th k."""

    def __init__(self, backend: Backend, offsets: HostArray, first: int = 0) -> None:
        """`first` is the number of problem 0 in the caller's batch."""
        self._backend, self.offsets, self.first = backend, offsets, first
        self.sizes = offsets[1:] - offsets[:-1]
        self._row_starts: Array = None
        self._tasks: Tasks | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def row_starts(self) -> Array:
        if self._row_starts is None:
            self._row_starts = self._backend.upload(self.offsets.astype(np.int32))
        return self._row_starts

    def tasks(self, centers: Array) -> Tasks:
        k = len(centers) // len(self)
        if self._tasks is None or self._tasks.max_centers != k:
            center_starts = self._backend.upload(np.arange(0, len(centers) + 1, k))
            self._tasks = Tasks(None, self.row_starts, None, center_starts, k)
        return self._tasks

    def owners(self) -> Array:
        """Each row's problem, as a label."""
        return self._backend.upload(np.arange(len(self), dtype=np.int32).repeat(self.sizes))

    def sums(self, values: HostArray) -> HostArray:
        """In float64. No problem may be empty."""
        if self.sizes.min() == self.sizes.max():  # This widens a buffer at a time.
            return values.reshape(len(self), -1).sum(axis=1, dtype=np.float64)
        return np.add.reduceat(values, self.offsets[:-1], dtype=np.float64)

    def among(self, rows: HostArray) -> Problems:
        """The same problems with only some sorted rows."""
        return Problems(self._backend, rows.searchsorted(self.offsets), self.first)

    def part(self, span: slice) -> tuple[Problems, slice]:
        """Some consecutive problems, and their rows."""
        offsets = self.offsets[span.start : span.stop + 1]
        rows = slice(int(offsets[0]), int(offsets[-1]))
        return Problems(self._backend, offsets - rows.start, self.first + span.start), rows


def clusters_of(problems: HostArray, k: int) -> HostArray:
    """The numbers of their centers among all."""
    return (problems[:, None] * k + np.arange(k)).reshape(-1)


def select(backend: Backend, wanted: HostArray, centers: Array, others: Array) -> Array:
    """`centers` for the problems of a mask, and `others` for the rest. Neither is changed."""
    (chosen,) = wanted.nonzero()
    if len(chosen) in (0, len(wanted)):
        return centers if len(chosen) else others
    mixed = backend.copy(others)
    places = backend.upload(clusters_of(chosen, len(centers) // len(wanted)))
    backend.put(mixed, places, backend.take(centers, places))
    return mixed
