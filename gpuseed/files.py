"""Feature files, mapped as rows."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import stat
from collections.abc import Callable, Iterator

import numpy as np

from .backends.records import HostArray
from .data.matrices import Matrix, ShapeAndType, as_rows, element_of, plain

# Each record is a little-endian int32 width, then that many elements.
VECS_ELEMENTS = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
WIDTH_BYTES = 4
MAX_MAPPED_FILES = 64  # Each map holds a file descriptor, and a process may have as few as 256.


@contextlib.contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"{subject}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from error


def extension(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _map_bytes(path: str) -> mmap.mmap:
    with open(path, "rb", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class FileMatrix(Matrix):
    """Rows in a file that is mapped only when needed. Each record that is read is checked."""

    on_disk = True

    def __init__(self, path: str, rows: HostArray, map_bytes: Callable[[str], mmap.mmap]) -> None:
        super().__init__(ShapeAndType(rows.shape, rows.dtype), element_of(rows.dtype, path))
        self._path, self._map_bytes, self._strides = path, map_bytes, rows.strides
        self._size, self._has_widths = os.path.getsize(path), extension(path) in VECS_ELEMENTS
        self._offset = WIDTH_BYTES if self._has_widths else self._size - rows.nbytes
        self._checked = 0  # Records before this one need no second check.

    def read(self, which: slice | HostArray) -> HostArray:
        with blaming(f"cannot read {self._path}"):
            data = self._map_bytes(self._path)
            if len(data) != self._size:
                raise ValueError("its size changed during the run")
            if self._has_widths and self._checked < self.shape[0]:
                self._check(data, which)
        rows = np.ndarray(self.shape, self.values.dtype, data, self._offset, self._strides)
        return plain(rows[which])

    def _check(self, data: mmap.mmap, which: slice | HostArray) -> None:
        _check_widths(data, self.shape, which)
        if isinstance(which, slice) and which.start <= self._checked:
            self._checked = max(self._checked, which.stop)


def open_shards(paths: list[str]) -> list[Matrix]:
    """The rows of the files, which must have one width."""
    map_bytes = functools.lru_cache(MAX_MAPPED_FILES)(_map_bytes)
    shards: list[Matrix] = []
    for path in paths:
        rows = map_rows(path)
        if shards and rows.shape[1] != shards[0].shape[1]:
            raise ValueError(
                f"{path} has {rows.shape[1]} columns, but {paths[0]} has {shards[0].shape[1]}"
            )
        in_place = len(paths) <= MAX_MAPPED_FILES and extension(path) not in VECS_ELEMENTS
        shards.append(as_rows(rows, path) if in_place else FileMatrix(path, rows, map_bytes))
    return shards


def map_rows(path: str) -> HostArray:
    """A read-only (n, d) view of the file."""
    with blaming(f"cannot read {path}"):
        rows = map_array(path, extension(path))
        if rows.dtype.kind not in "biuf":
            raise ValueError(f"it must hold real numbers, not {rows.dtype}")
        if rows.ndim != 2 or not rows.shape[1]:
            raise ValueError(f"it must have the shape (rows, columns), not {rows.shape}")
        return rows


def map_array(path: str, file_type: str) -> HostArray:
    """A read-only view of a file in the format of the extension `file_type`."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if not status.st_size:
        raise ValueError("it is empty")
    element = VECS_ELEMENTS.get(file_type)
    return _map_vecs(path, element) if element else _map_npy(path, status.st_size)


def _map_npy(path: str, size: int) -> HostArray:
    with open(path, "rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start.startswith(b"PK\x03\x04"):
        raise ValueError("it is a zip archive (.npz or .pt): save one array with numpy.save")
    if start != np.lib.format.MAGIC_PREFIX:
        raise ValueError("it is not a .npy, .fvecs, .bvecs or .ivecs file")
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # Unlike np.load, it cannot unpickle.
    except OSError:
        raise
    except Exception as error:  # A damaged header can raise whatever Python's parser does.
        if "Python objects" in str(error):
            raise ValueError("it holds pickled Python objects, not numbers") from error
        raise ValueError(f"it is truncated or damaged ({error})") from error
    if extra := size - array.offset - array.nbytes:
        raise ValueError(f"{extra:,} bytes follow its {array.shape} array: save one array per file")
    return array


def _map_vecs(path: str, element: str) -> HostArray:
    data = _map_bytes(path)
    d, size = int.from_bytes(data[:WIDTH_BYTES], "little", signed=True), np.dtype(element).itemsize
    record_bytes = WIDTH_BYTES + d * size
    if d < 1 or len(data) % record_bytes:
        raise ValueError(
            f"it is truncated or of another format: {len(data):,} bytes are not whole records "
            f"of width {d:,}"
        )
    shape = len(data) // record_bytes, d
    # A change of width shifts every later record, so the last one shows it before any work.
    if data[-record_bytes:][:WIDTH_BYTES] != data[:WIDTH_BYTES]:
        _check_widths(data, shape, slice(0, shape[0]))
    return np.ndarray(shape, element, data, WIDTH_BYTES, (record_bytes, size))


def _check_widths(data: mmap.mmap, shape: tuple[int, ...], which: slice | HostArray) -> None:
    n, d = shape
    widths = np.ndarray(n, "<i4", data, strides=(len(data) // n,))
    wrong = widths[which] != d
    if wrong.any():
        place = int(wrong.argmax())
        record = which.start + place if isinstance(which, slice) else which[place]
        raise ValueError(f"record {record} has the width {widths[record]}, but record 0 has {d}")
