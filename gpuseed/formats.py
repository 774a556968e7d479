"""Opens the command's input files, each by the format that its extension names."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import math
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import files
from .backends.records import HostArray
from .data.matrices import HostMatrix, Matrix, ShapeAndType, as_rows, element_of, plain
from .data.vectors import ChunkChecker, is_arrow_vector
from .files import MAX_OPEN_FILES, FileMatrix, blaming, extension
from .spool import Spool

PIECE_BYTES = 16 << 20  # How much is decoded at a time.
ZIP_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of a name and of extra fields.
SAFETENSORS_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind in "fiu"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}


class _Shared(NamedTuple):
    """What the files of one run share, so that there can be more than may be open at once."""

    map_bytes: Callable[[str], Any]
    open_hdf5: Callable[[str, str], Any]
    spool: Spool
    maps_in_place: bool


def open_shards(paths: list[str], key: str | None = None) -> list[Matrix]:
    """The rows of the files, which must have one width. `key` names an array or a column."""
    if key is not None and not any(extension(path) in CONTAINERS for path in paths):
        raise ValueError(f"--key {key} picks nothing: {paths[0]} holds one array, without a name")
    cached = functools.lru_cache(MAX_OPEN_FILES)
    in_place = len(paths) <= MAX_OPEN_FILES
    shared = _Shared(cached(files.map_bytes), cached(_open_dataset), Spool(), in_place)
    shards: dict[int, Matrix] = {}
    for turn, path in enumerate(paths):
        with blaming(f"cannot read {path}"):
            files.check_has_content(path)
            shard = CONTAINERS.get(extension(path), _open_array)(path, key, shared)
        if shard is not None:
            shards[turn] = shard
            first = next(iter(shards))
            if shard.shape[1] != (d := shards[first].shape[1]):
                raise ValueError(f"{path} has {shard.shape[1]} columns, but {paths[first]} has {d}")
    if not shards:
        raise ValueError(f"{paths[0]} has no rows")
    nothing = HostMatrix(np.empty((0, d), np.uint8), "uint8")
    return [shards.get(turn, nothing) for turn in range(len(paths))]


def _library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ValueError(f"this format needs {package}: pip install {package}") from error


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    """Each library has exceptions of its own for a file that it cannot parse."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"it is truncated, damaged or of another format ({error})") from error


def _choose(key: str | None, is_usable: Mapping[str, bool], what: str) -> str:
    usable = [name for name, fits in is_usable.items() if fits]
    listed = ", ".join(map(repr, usable or is_usable)) or "nothing"
    if key is not None and key not in is_usable:
        raise ValueError(f"it has no {key!r}, but it has {listed}")
    if key is None and not usable:
        raise ValueError(f"it has no {what}, only {listed}")
    if key is None and len(usable) > 1:
        raise ValueError(f"it has more than one {what}: pick one of {listed} with --key")
    return usable[0] if key is None else key


def _choose_array(key: str | None, arrays: Mapping[str, ShapeAndType]) -> str:
    usable = {name: len(shape) == 2 and t.kind in "biuf" for name, (shape, t) in arrays.items()}
    key = _choose(key, usable, "2-D array of numbers")
    files.check_rows(*arrays[key], repr(key))
    return key


def _mapped(
    path: str, rows: HostArray, offset: int, shared: _Shared, element: str | None = None
) -> Matrix:
    """`rows` is a view of the file from `offset` on."""
    element = element or element_of(rows.dtype, path)
    if shared.maps_in_place and extension(path) not in files.VECS_ELEMENTS:
        return HostMatrix(rows, element)
    return FileMatrix(path, rows, offset, element, shared.map_bytes)


def _open_array(path: str, _: str | None, shared: _Shared) -> Matrix:
    rows = files.map_rows(path)
    return _mapped(path, rows, files.offset_of(path, rows), shared)


def _npy_header(member: Any) -> tuple[ShapeAndType, str]:
    """With the memory order. Only the header is read, so nothing is unpickled."""
    npy = np.lib.format
    is_first = npy.read_magic(member) == (1, 0)
    read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(member)
    return ShapeAndType(shape, dtype), "F" if is_fortran else "C"


def _open_npz(path: str, key: str | None, shared: _Shared) -> Matrix:
    arrays, layouts = {}, {}
    with _decoding(), zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            name = info.filename.removesuffix(".npy")
            if name != info.filename:
                with archive.open(info) as member:
                    arrays[name], order = _npy_header(member)
                    layouts[name] = info, order, member.tell()
    if key is None and {"format", "shape", "data"} <= arrays.keys():
        sparse = _library("scipy.sparse")
        with _decoding():
            matrix = sparse.load_npz(path)  # It refuses pickles.
        files.check_rows(matrix.shape, matrix.dtype)
        return as_rows(matrix, path)
    key = _choose_array(key, arrays)
    (shape, dtype), (info, order, header_bytes) = arrays[key], layouts[key]
    if info.file_size != header_bytes + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it is damaged: {key!r} has not the size of a {shape} {dtype} array")

    def pieces() -> Iterator[bytes]:
        with _decoding(), zipfile.ZipFile(path) as archive, archive.open(info) as member:
            member.read(header_bytes)
            yield from iter(lambda: member.read(PIECE_BYTES), b"")

    if info.compress_type != zipfile.ZIP_STORED:
        return shared.spool.add(path, arrays[key], order, pieces)
    with _decoding():
        data = files.map_bytes(path)
        offset = info.header_offset + ZIP_HEADER.size + header_bytes
        offset += sum(ZIP_HEADER.unpack_from(data, info.header_offset))
        rows = np.ndarray(shape, dtype, data, offset, order=order)  # type: ignore[arg-type]
    return _mapped(path, rows, offset, shared)


def _open_safetensors(path: str, key: str | None, shared: _Shared) -> Matrix:
    """The library checks the file. It hands out only copies, so the rows are mapped here."""
    safetensors = _library("safetensors")
    with _decoding(), safetensors.safe_open(path, "numpy") as file:
        tensors = {name: file.get_slice(name) for name in file.offset_keys()}
        found = {name: (tuple(t.get_shape()), t.get_dtype()) for name, t in tensors.items()}
    is_usable = {name: len(shape) == 2 for name, (shape, _) in found.items()}
    key = _choose(key, is_usable, "2-D tensor")
    shape, stored = found[key]
    if stored not in SAFETENSORS_DTYPES:
        raise ValueError(f"{key!r} has the dtype {stored}: convert it to float16 or float32")
    dtype = np.dtype(SAFETENSORS_DTYPES[stored])
    files.check_rows(shape, dtype, repr(key))
    data = files.map_bytes(path)
    header_end = 8 + int.from_bytes(data[:8], "little")
    offset = header_end + json.loads(data[8:header_end])[key]["data_offsets"][0]
    rows = np.ndarray(shape, dtype, data, offset)
    return _mapped(path, rows, offset, shared, "bfloat16" if stored == "BF16" else None)


def _open_dataset(path: str, key: str) -> Any:
    return _library("h5py").File(path, "r")[key]


class _Hdf5Matrix(Matrix):
    """A data set whose file is open only while there is room for it."""

    def __init__(self, path: str, key: str, open_dataset: Callable[[str, str], Any]) -> None:
        self._path, self._open = path, functools.partial(open_dataset, path, key)
        dataset = self._open()
        super().__init__(
            ShapeAndType(dataset.shape, dataset.dtype), element_of(dataset.dtype, path)
        )
        self._chunk_height = dataset.chunks[0] if dataset.chunks else 1

    @property
    def chunk_height(self) -> int:
        return self._chunk_height

    def read(self, which: slice | HostArray) -> HostArray:
        with blaming(f"cannot read {self._path}"), _decoding():
            return plain(self._open()[which])


def _open_hdf5(path: str, key: str | None, shared: _Shared) -> Matrix:
    h5py, arrays = _library("h5py"), {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = ShapeAndType(item.shape or (), item.dtype)

    with _decoding(), h5py.File(path, "r") as file:
        file.visititems(note)
        if key is not None:  # It may start with a slash, or be a link.
            note(key, file.get(key))
    return _Hdf5Matrix(path, _choose_array(key, arrays), shared.open_hdf5)


def _open_parquet(path: str, key: str | None, shared: _Shared) -> Matrix | None:
    """None if there are no rows, since then the width is unknown."""
    parquet = _library("pyarrow.parquet")
    with _decoding(), open(path, "rb") as raw:  # Given a name, pyarrow would follow a URI too.
        file = parquet.ParquetFile(raw)
        n, schema = file.metadata.num_rows, file.schema_arrow
    is_usable = {field.name: _holds_vectors(field.type) for field in schema}
    key = _choose(key, is_usable, "column of vectors")
    if not is_usable[key]:
        raise ValueError(f"{key!r} must hold lists of numbers, not {schema.field(key).type}")

    def batches(height: int) -> Iterator[Any]:
        with _decoding(), open(path, "rb") as raw:
            # By default it would fetch whole row groups.
            file = parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
            for batch in file.iter_batches(height, columns=[key], use_threads=False):
                yield batch.column(key)

    def pieces(height: int) -> Iterator[HostArray]:
        return map(ChunkChecker(repr(key)).arrow_rows, filter(len, batches(height)))

    if not n:
        return None
    first = next(pieces(1))
    files.check_rows(first.shape, first.dtype, repr(key))
    height = max(1, PIECE_BYTES // (8 * first.size))
    rows = ShapeAndType((n, first.size), first.dtype)
    return shared.spool.add(path, rows, "C", functools.partial(pieces, height))


def _holds_vectors(kind: Any) -> bool:
    if not is_arrow_vector(kind):
        return False
    types, element = _library("pyarrow").types, getattr(kind, "storage_type", kind)
    tests = types.is_floating, types.is_integer, types.is_boolean
    return any(test(element.value_type) for test in tests)


# The formats whose arrays or columns have names.
CONTAINERS: dict[str, Callable[[str, str | None, _Shared], Matrix | None]] = {
    ".npz": _open_npz,
    ".safetensors": _open_safetensors,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _open_hdf5),
    **dict.fromkeys((".parquet", ".pq"), _open_parquet),
}
