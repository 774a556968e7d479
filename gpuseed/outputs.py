"""Result files: checked before the work, and written whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .backends.records import HostArray, spans
from .files import BIN_ELEMENTS, VECS_ELEMENTS, blaming, extension, map_array
from .formats import CONTAINERS
from .signals import stops_deferred

WRITE_BYTES = 16 << 20
# Names that promise a format which is not written here. Any other name gets .npy.
OTHER_FORMATS = {
    *VECS_ELEMENTS,
    *BIN_ELEMENTS,
    *CONTAINERS,
    *(".csv", ".tsv", ".txt", ".json", ".gz", ".zip", ".pkl", ".pickle", ".mat"),
    *(".pt", ".pth", ".zarr", ".ibin"),
}


class Output(NamedTuple):
    path: str
    content: str  # What an earlier result would hold, as messages say it.
    could_be_result: Callable[[HostArray], bool]


def centers_output(path: str, k: int, d: int, dtype: np.dtype[Any]) -> Output:
    with blaming(f"cannot write {path}"):
        _check_format(path, "centers", ".fvecs")
        if extension(path) == ".fvecs" and dtype != np.float32:
            raise ValueError(f".fvecs would round these {dtype} centers to float32: use .npy")
    return Output(
        path,
        f"{k:,} x {d:,} centers",
        lambda old: old.shape == (k, d) and old.dtype.name in ("float32", "float64"),
    )


def labels_output(path: str) -> Output:
    with blaming(f"cannot write {path}"):
        _check_format(path, "labels", ".ivecs")
    if extension(path) == ".ivecs":
        return Output(path, "labels", lambda old: old.shape[1] == 1)
    return Output(path, "labels", lambda old: old.ndim == 1 and old.dtype.name == "int64")


def _check_format(path: str, content: str, vecs: str) -> None:
    if extension(path) in OTHER_FORMATS - {vecs}:
        raise ValueError(f"{content} are written as .npy or {vecs}, not {extension(path)}")


def _same_file(one: str, other: str) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


def check_outputs(outputs: list[Output], inputs: list[str], force: bool) -> None:
    """Refuses, before any work is done, paths that `write_arrays` cannot or must not write."""
    paths = [output.path for output in outputs]
    for turn, output in enumerate(outputs):
        path = output.path
        with blaming(f"cannot write {path}"):
            target = os.path.realpath(path)
            if os.path.isdir(target) or not os.path.basename(path):
                raise ValueError("it names a directory")
            for role, others in ("input", inputs), ("output", paths[:turn]):
                for other in others:
                    if _same_file(target, other):
                        raise ValueError(f"it is the same file as the {role} {other}")
            # Not `path`, which may reach an existing file through a folder that does not exist.
            with contextlib.suppress(FileNotFoundError):
                _check_existing(output, target, force)
            tempfile.TemporaryFile(dir=os.path.dirname(target)).close()


def _check_existing(output: Output, target: str, force: bool) -> None:
    # A rename would replace a device, a pipe or a protected file without a word.
    status = os.stat(output.path if os.path.exists(output.path) else target)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if not os.access(target, os.W_OK):
        raise ValueError("it is read-only")
    if force or not status.st_size:
        return
    try:
        old = map_array(target, extension(output.path))
    except (ValueError, PermissionError):
        found = "other data"
    else:
        if output.could_be_result(old):
            return
        found = f"a {old.shape} {old.dtype.name} array"
    raise ValueError(f"it holds {found}, not {output.content}: pass --force to replace it")


def write_arrays(arrays: dict[str, HostArray]) -> None:
    """Saves each array in the format of its name. No path changes until all are on the disk."""
    drafts: dict[str, str] = {}
    with stops_deferred() as check_signals:
        try:
            for path, array in arrays.items():
                target = os.path.realpath(path)
                draft = os.path.join(os.path.dirname(target), f".gpuseed-{os.urandom(8).hex()}.tmp")
                # Not mkstemp, whose files only their owner can read.
                with blaming(f"cannot write {path}"), open(draft, "xb") as file:
                    drafts[path] = draft
                    if os.path.exists(target):
                        shutil.copymode(target, draft)
                    _write(file, array, VECS_ELEMENTS.get(extension(path)), check_signals)
            check_signals()
            for path, draft in drafts.items():
                with blaming(f"cannot write {path}"):
                    os.replace(draft, os.path.realpath(path))
        finally:
            for draft in drafts.values():
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)


def _write(
    file: BinaryIO, array: HostArray, vecs_element: str | None, check_signals: Callable[[], None]
) -> None:
    """Not np.save, whose error for a full disk does not give the cause."""
    rows = np.ascontiguousarray(array).reshape(len(array), -1)
    if vecs_element is None:
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(file, header)
    for span in spans(len(rows), max(1, WRITE_BYTES // rows[0].nbytes)):
        check_signals()
        block = rows[span]
        if vecs_element is not None:
            block = np.insert(block.astype(vecs_element).view("<i4"), 0, rows.shape[1], axis=1)
        file.write(block.tobytes())
    file.flush()
    os.fsync(file.fileno())
