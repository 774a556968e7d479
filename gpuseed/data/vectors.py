"""A pandas, polars or Arrow column that holds a vector in each row, as a matrix."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..backends.records import HostArray
from .lists import prepare_list
from .matrices import as_rows, is_a
from .shard_lists import JoinedMatrix


def unpack_vectors(value: Any, name: str) -> Any:
    """The rows of a column of vectors, or of a list of such shards. Anything else is unchanged."""
    if isinstance(value, list | tuple):
        if value and _is_column(_only_column(value[0], f"{name}[0]")):
            return [unpack_vectors(shard, f"{name}[{i}]") for i, shard in enumerate(value)]
        return value
    column = _only_column(value, name)
    if not _is_column(column):
        return value
    if not len(column):
        raise ValueError(f"{name} is empty")
    if is_a(column, "polars", "Series"):
        split, chunks = _split_polars, column.get_chunks()
    elif (arrow := _as_arrow(column)) is not None:
        split, chunks = _split_arrow, getattr(arrow, "chunks", [arrow])
    else:
        return _stack(list(column), name)
    checker = ChunkChecker(name)
    parts = [checker.rows(*split(chunk)) for chunk in chunks if len(chunk)]
    return parts[0] if len(parts) == 1 else JoinedMatrix([as_rows(part, name) for part in parts])


def is_arrow_vector(kind: Any) -> bool:
    """Whether an Arrow type is one of the lists, or an extension that is stored as one."""
    kind, types = getattr(kind, "storage_type", kind), sys.modules["pyarrow"].types
    lists = types.is_list, types.is_large_list, types.is_fixed_size_list
    return any(test(kind) for test in (*lists, types.is_list_view, types.is_large_list_view))


class ChunkChecker:
    """Takes a column's chunks in order, so that its errors count rows from the column's start."""

    def __init__(self, name: str) -> None:
        self._name, self._done, self._width = name, 0, -1

    def check_lengths(self, lengths: HostArray) -> None:
        """A null row has the length −1."""
        self._width = self._width if self._done else int(lengths[0])
        wrong = (lengths < 0) | (lengths != self._width)
        if wrong.any():
            length, row = lengths[wrong.argmax()], self._done + int(wrong.argmax())
            if length < 0:
                raise ValueError(f"{self._name} has a null in row {row}")
            raise ValueError(
                f"{self._name} has {length} values in row {row}, but {self._width} in row 0"
            )

    def rows(self, lengths: HostArray, values: HostArray, first_null: int | None) -> HostArray:
        """`values` are those of all rows, end to end, and `first_null` is a place among them."""
        self.check_lengths(lengths)
        if first_null is not None:
            row = self._done + first_null // self._width
            raise ValueError(f"{self._name} has a null in row {row}")
        if values.dtype.kind not in "biuf" or values.ndim != 1:
            raise TypeError(f"{self._name} must hold a flat vector of real numbers in each row")
        self._done += len(lengths)
        return values.reshape(len(lengths), self._width)

    def arrow_rows(self, chunk: Any) -> HostArray:
        return self.rows(*_split_arrow(chunk))


def _split_arrow(chunk: Any) -> tuple[HostArray, HostArray, int | None]:
    chunk = getattr(chunk, "storage", chunk)
    lengths = chunk.value_lengths().fill_null(-1).to_numpy()
    values = chunk.flatten()  # Unlike `values`, it follows a slice.
    first_null = values.is_null().index(True).as_py() if values.null_count else None
    return lengths, values.to_numpy(zero_copy_only=False), first_null


def _split_polars(chunk: Any) -> tuple[HostArray, HostArray, int | None]:
    """Without pyarrow, which polars does not require."""
    lists = chunk.arr if isinstance(chunk.dtype, sys.modules["polars"].Array) else chunk.list
    lengths, values = lists.len().cast(int).fill_null(-1).to_numpy(), lists.explode()
    has_nulls = values.null_count() and lengths[0] > 0
    first_null = values.is_null().arg_max() if has_nulls else None
    return lengths, values.to_numpy() if lengths[0] > 0 else np.empty(0), first_null


def _as_arrow(column: Any) -> Any:
    if is_a(column, "pyarrow", "Array") or is_a(column, "pyarrow", "ChunkedArray"):
        return column
    if is_a(getattr(column, "dtype", None), "pandas", "ArrowDtype"):
        return sys.modules["pyarrow"].array(column)
    return None


def _is_vector(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _is_column(value: Any) -> bool:
    if is_a(value, "polars", "Series"):
        return isinstance(value.dtype, sys.modules["polars"].Array | sys.modules["polars"].List)
    if (arrow := _as_arrow(value)) is not None:
        return is_arrow_vector(arrow.type)
    if isinstance(value, np.ndarray) or is_a(value, "pandas", "Series"):
        return value.dtype == object and value.ndim == 1 and any(map(_is_vector, value))
    return False


def _only_column(value: Any, name: str) -> Any:
    """A table of one column of vectors stands for that column."""
    if is_a(value, "pandas", "DataFrame"):
        kinds = enumerate(value.dtypes)
        columns = {value.columns[i]: value.iloc[:, i] for i, kind in kinds if kind.kind in "OV"}
    elif is_a(value, "polars", "DataFrame"):
        columns = {key: value[key] for key, kind in value.schema.items() if kind.is_nested()}
    elif is_a(value, "pyarrow", "Table") or is_a(value, "pyarrow", "RecordBatch"):
        columns = dict(zip(value.column_names, value.columns, strict=True))
    else:
        return value
    keys = [key for key, column in columns.items() if _is_column(column)]
    if keys and value.shape[1] > 1:
        choices = " or ".join(f"{name}[{key!r}]" for key in keys)
        raise TypeError(f"{name} has vectors beside other columns: pass {choices}")
    return columns[keys[0]] if keys else value


def _stack(items: list[Any], name: str) -> Any:
    lengths = np.fromiter((len(item) if _is_vector(item) else -1 for item in items), np.int64)
    for row in np.flatnonzero(lengths < 0)[:1]:
        item = items[row]
        is_nan = isinstance(item, float | np.floating) and np.isnan(item)
        if not (item is None or is_nan or item is getattr(sys.modules.get("pandas"), "NA", None)):
            raise TypeError(f"{name} has a {type(item).__name__} in row {row}, not a vector")
    ChunkChecker(name).check_lengths(lengths)
    for row, item in enumerate(items):
        if getattr(item, "ndim", 1) > 1 or (len(item) and _is_vector(item[0])):
            raise TypeError(f"{name} must hold a flat vector in each row, but row {row} is nested")
    rows = prepare_list(items, name)
    return np.asarray(rows) if isinstance(rows, list) else rows
