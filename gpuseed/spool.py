"""Rows of compressed files, decoded once into a temporary file that is then mapped.

Seeding reads scattered rows and k-means makes many passes, and each would decode all of it again.
"""

from __future__ import annotations

import math
import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from .backends.records import HostArray
from .data.matrices import Matrix, ShapeAndType, element_of, plain
from .files import blaming

Decoder = Callable[[], Iterable[Any]]  # Yields an array's bytes, piece by piece.


class Spool:
    """One file without a name, for all inputs. Every `add` comes before the first read."""

    def __init__(self) -> None:
        self._size = 0
        self._opened: tuple[IO[bytes], mmap.mmap] | None = None

    def add(self, path: str, rows: ShapeAndType, order: str, decode: Decoder) -> Matrix:
        start, size = self._size, math.prod(rows.shape) * rows.dtype.itemsize
        self._size += size + 64 - size % 64

        def load() -> HostArray:
            data = self._fill(path, start, size, decode)
            return np.ndarray(*rows, data, start, order=order)  # type: ignore[arg-type]

        return _SpooledMatrix(rows, element_of(rows.dtype, path), load)

    def _fill(self, path: str, start: int, size: int, decode: Decoder) -> mmap.mmap:
        writing = f"cannot decode {path} into {tempfile.gettempdir()} (TMPDIR picks that folder)"
        with blaming(writing):
            if self._opened is None:
                created = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, created.close)
                created.truncate(self._size)
                self._opened = created, mmap.mmap(created.fileno(), 0, access=mmap.ACCESS_READ)
            file, data = self._opened
            file.seek(start)
        for piece in _checked(path, size, decode):
            with blaming(writing):
                file.write(piece)
                file.flush()
        return data


def _checked(path: str, size: int, decode: Decoder) -> Iterable[Any]:
    with blaming(f"cannot read {path}"):
        for piece in decode():
            size -= memoryview(piece).nbytes
            if size < 0:
                break
            yield piece
        if size:
            raise ValueError("it is damaged, or its size changed during the run")


class _SpooledMatrix(Matrix):
    """Decoded at the first read, so that the other arguments are checked before that work."""

    on_disk = True

    def __init__(self, rows: ShapeAndType, element: str, load: Callable[[], HostArray]) -> None:
        super().__init__(rows, element)
        self._load = load
        self._rows: HostArray | None = None

    def read(self, which: slice | HostArray) -> HostArray:
        if self._rows is None:
            self._rows = self._load()
        return plain(self._rows[which])
