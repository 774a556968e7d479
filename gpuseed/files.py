"""Feature files mapped as arrays, and results written whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator

import numpy as np

from .backends.interface import HostArray

# Each record is a little-endian int32 width, then that many elements.
VECS_ELEMENTS = {".fvecs": "<f4", ".bvecs": "u1"}
WIDTH_BYTES = 4
LEADING_RECORDS_CHECKED = 1 << 16
SPREAD_RECORDS_CHECKED = 1 << 10


@contextlib.contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"{subject}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from error


def map_shards(paths: list[str]) -> list[HostArray]:
    """Read-only (n, d) views of the files, which must have one width."""
    shards = [map_rows(path) for path in paths]
    for path, shard in zip(paths, shards, strict=True):
        if shard.shape[1] != shards[0].shape[1]:
            raise ValueError(
                f"{path} has {shard.shape[1]} columns, but {paths[0]} has {shards[0].shape[1]}"
            )
    return shards


def map_rows(path: str) -> HostArray:
    with _blaming(f"cannot read {path}"):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not a regular file")
        if not status.st_size:
            raise ValueError("it is empty")
        element = VECS_ELEMENTS.get(os.path.splitext(path)[1].lower())
        return _map_vecs(path, element) if element else _map_npy(path, status.st_size)


def _map_npy(path: str, size: int) -> HostArray:
    with open(path, "rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start.startswith(b"PK\x03\x04"):
        raise ValueError("it is a zip archive (.npz or .pt): save one array with numpy.save")
    if start != np.lib.format.MAGIC_PREFIX:
        raise ValueError("it is not a .npy, .fvecs or .bvecs file")
    try:
        rows = np.lib.format.open_memmap(path, mode="r")  # Unlike np.load, it cannot unpickle.
    except OSError:
        raise
    except Exception as error:  # A damaged header can raise whatever Python's parser does.
        if "Python objects" in str(error):
            raise ValueError("it holds pickled Python objects, not numbers") from error
        raise ValueError(f"it is truncated or damaged ({error})") from error
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"it must hold real numbers, not {rows.dtype}")
    if rows.ndim != 2 or not rows.shape[1]:
        raise ValueError(f"it must have the shape (rows, columns), not {rows.shape}")
    if extra := size - rows.offset - rows.nbytes:
        raise ValueError(f"{extra:,} bytes follow its {rows.shape} array: save one array per file")
    return rows


def _map_vecs(path: str, element: str) -> HostArray:
    data = np.memmap(path, np.uint8, mode="r")
    d = int.from_bytes(data[:WIDTH_BYTES].tobytes(), "little", signed=True)
    record_bytes = WIDTH_BYTES + d * np.dtype(element).itemsize
    if d < 1 or len(data) % record_bytes:
        raise ValueError(
            f"it is truncated or of another format: {len(data):,} bytes are not whole records "
            f"of width {d:,}"
        )
    records = data.reshape(-1, record_bytes)
    # Checking all would cost a pass over the file, and a slip shifts every later record anyway.
    checked = np.union1d(
        np.arange(min(len(records), LEADING_RECORDS_CHECKED)),
        np.linspace(0, len(records) - 1, SPREAD_RECORDS_CHECKED, dtype=np.int64),
    )
    widths = records[checked, :WIDTH_BYTES].view("<i4")[:, 0]
    if (widths != d).any():
        bad = np.argmax(widths != d)
        raise ValueError(f"record {checked[bad]} has the width {widths[bad]}, but record 0 has {d}")
    return records[:, WIDTH_BYTES:].view(element)


def _same_file(one: str, other: str) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


def check_outputs(outputs: list[str], inputs: list[str]) -> None:
    """Refuses, before any work is done, paths that `write_arrays` cannot or must not write."""
    for turn, path in enumerate(outputs):
        with _blaming(f"cannot write {path}"):
            target = os.path.realpath(path)
            if os.path.isdir(target) or not os.path.basename(path):
                raise ValueError("it names a directory")
            for role, others in ("input", inputs), ("output", outputs[:turn]):
                for other in others:
                    if _same_file(target, other):
                        raise ValueError(f"it is the same file as the {role} {other}")
            with contextlib.suppress(FileNotFoundError):
                # A rename would replace a device, a pipe or a protected file without a word.
                if not stat.S_ISREG(os.stat(path).st_mode):
                    raise ValueError("it is not a regular file")
                if not os.access(path, os.W_OK):
                    raise ValueError("it is read-only")
            tempfile.TemporaryFile(dir=os.path.dirname(target)).close()


def write_arrays(arrays: dict[str, HostArray]) -> None:
    """Saves each array as .npy. No path changes until all of them are on the disk."""
    drafts: dict[str, str] = {}
    try:
        for path, array in arrays.items():
            target = os.path.realpath(path)
            draft = os.path.join(os.path.dirname(target), f".gpuseed-{os.urandom(8).hex()}.tmp")
            drafts[path] = draft
            # Not mkstemp, whose files only their owner can read.
            with _blaming(f"cannot write {path}"), open(draft, "xb") as file:
                if os.path.exists(target):
                    shutil.copymode(target, draft)
                np.save(file, array, allow_pickle=False)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            with _blaming(f"cannot write {path}"):
                os.replace(draft, os.path.realpath(path))
    finally:
        for draft in drafts.values():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
