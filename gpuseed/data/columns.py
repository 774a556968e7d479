"""Data frames, and rows cut from them, matched by the names of their columns."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

from .lists import loaded_class
from .matrices import is_a

Names = list[Any]
FRAME_LIBRARIES = "pandas", "polars"


def _own_names(value: Any) -> Names | None:
    if any(is_a(value, library, "DataFrame") for library in FRAME_LIBRARIES):
        return list(value.columns)
    return list(value.index) if is_a(value, "pandas", "Series") else None


def _may_hold_names(value: Any) -> bool:
    """Whether this is a list with frames or series in it. Quick for a long list of arrays."""
    if not isinstance(value, list | tuple):
        return False
    kinds = [loaded_class(library, "DataFrame") for library in FRAME_LIBRARIES]
    kinds.append(loaded_class("pandas", "Series"))
    return any(issubclass(kind, tuple(kinds)) for kind in set(map(type, value)))


def are_positions(names: Names) -> bool:
    """pandas numbers the columns that were given no names."""
    return names == list(range(len(names)))


def first_with_names(items: Sequence[Any]) -> Any:
    """The item that sets the order of the columns: the first with names, or else the first."""
    if not _may_hold_names(items):
        return items[0]
    labelled = [(item, names) for item in items if (names := _own_names(item)) is not None]
    first, labels = labelled[0]
    if not are_positions(labels):
        return first
    return next((item for item, names in labelled if not set(names) <= set(labels)), first)


def column_names(value: Any) -> Names | None:
    """Those of a frame, or of a list of frames or rows."""
    return _own_names(first_with_names(value) if _may_hold_names(value) else value)


def with_columns(value: Any, names: Names | None, name: str) -> Any:
    """`value`, or each item of it, with its columns in the order of `names`."""
    if names is None:
        return value
    if _may_hold_names(value):
        return [_reordered(item, names, f"{name}[{i}]") for i, item in enumerate(value)]
    return _reordered(value, names, name)


def _reordered(value: Any, names: Names, name: str) -> Any:
    own = _own_names(value)
    if own is None or own == names:
        return value
    is_row = is_a(value, "pandas", "Series")
    if set(own) == set(names) and len(own) == len(names) == len(set(names)):
        return value.loc[names] if is_row else value[names]
    # Windows of a time series are rows too, and their labels are not names of columns.
    if is_row or are_positions(own) or are_positions(names):
        return value
    lacks, adds = [n for n in names if n not in own], [n for n in own if n not in names]
    cause = f"it lacks {reprlib.repr(lacks)} and adds {reprlib.repr(adds)}"
    raise ValueError(
        f"The columns of {name} cannot be matched by name with those of X: "
        f"{cause if lacks or adds else 'some names repeat'}"
    )
