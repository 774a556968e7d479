"""Files that hold one array, mapped as rows."""

from __future__ import annotations

import contextlib
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .backends.records import HostArray
from .data.matrices import Matrix, ShapeAndType, check_rows_shape, plain

# Each record is a little-endian int32 width, then that many elements.
VECS_ELEMENTS = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
WIDTH_BYTES = 4
# The numbers of rows and of columns as little-endian uint32, then the rows.
BIN_ELEMENTS = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1"}
BIN_HEADER_BYTES = 8
MAX_OPEN_FILES = 64  # Each map holds a file descriptor, and a process may have as few as 256.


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


def map_bytes(path: str) -> mmap.mmap:
    with open(path, "rb", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class FileMatrix(Matrix):
    """Rows in a file that is mapped only when needed. Each record that is read is checked."""

    on_disk = True

    def __init__(
        self,
        path: str,
        rows: HostArray,
        offset: int,
        element: str,
        map_file: Callable[[str], mmap.mmap],
    ) -> None:
        super().__init__(ShapeAndType(rows.shape, rows.dtype), element)
        self._path, self._map_bytes, self._strides = path, map_file, rows.strides
        self._size, self._has_widths = os.path.getsize(path), extension(path) in VECS_ELEMENTS
        self._offset = offset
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


def check_has_content(path: str) -> None:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if not status.st_size:
        raise ValueError("it is empty")


def check_rows(shape: tuple[int, ...], dtype: np.dtype[Any], subject: str = "it") -> None:
    if dtype.kind not in "biuf":
        raise ValueError(f"{subject} must hold real numbers, not {dtype}")
    check_rows_shape(shape, subject)


def map_rows(path: str) -> HostArray:
    """A read-only (n, d) view of a file that holds one array."""
    rows = map_array(path, extension(path))
    check_rows(rows.shape, rows.dtype)
    return rows


def offset_of(path: str, rows: HostArray) -> int:
    """Where the result of `map_rows` starts in its file."""
    return WIDTH_BYTES if extension(path) in VECS_ELEMENTS else os.path.getsize(path) - rows.nbytes


def map_array(path: str, file_type: str) -> HostArray:
    """A read-only view of a file in the format of the extension `file_type`."""
    check_has_content(path)
    if file_type in VECS_ELEMENTS:
        return _map_vecs(path, VECS_ELEMENTS[file_type])
    if file_type in BIN_ELEMENTS:
        return _map_bin(path, np.dtype(BIN_ELEMENTS[file_type]))
    return _map_npy(path, os.path.getsize(path))


def _map_bin(path: str, dtype: np.dtype[Any]) -> HostArray:
    data = map_bytes(path)
    n, d = (int.from_bytes(data[start : start + 4], "little") for start in (0, 4))
    if len(data) != (size := BIN_HEADER_BYTES + n * d * dtype.itemsize):
        raise ValueError(
            f"it is truncated or of another format: its header says {n:,} x {d:,} {dtype.name}, "
            f"which takes {size:,} bytes, but it has {len(data):,}"
        )
    return np.ndarray((n, d), dtype, data, BIN_HEADER_BYTES)


def _map_npy(path: str, size: int) -> HostArray:
    with open(path, "rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start.startswith(b"PK\x03\x04"):
        raise ValueError(
            "it is a zip archive: name it .npz if it is NumPy's, and if it is torch's, save its "
            "tensor as .safetensors or .npy"
        )
    if start != np.lib.format.MAGIC_PREFIX:
        raise ValueError("it is not a .npy file, and its extension names no other format to read")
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
    data = map_bytes(path)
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
