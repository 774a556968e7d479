"""Max-heaps that keep the lowest values. Of equal values, the one at the later place is higher."""

from __future__ import annotations

from typing import Any

import numpy as np

from .compiler import inline, outlined


@inline
def is_higher(value: Any, place: Any, other: Any, other_place: Any) -> bool:
    return (value > other) | ((value == other) & (place > other_place))


@outlined
def sink(values: Any, places: Any, size: int, at: int, value: Any, place: Any) -> None:
    """Replaces the entry `at`, below which the heap is in order."""
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + is_higher(values[right], places[right], values[left], places[left])
        if not is_higher(values[child], places[child], value, place):
            break
        values[at], places[at], at = values[child], places[child], child
    values[at], places[at] = value, place


@inline
def offer(values: Any, places: Any, size: int, value: Any, place: Any) -> None:
    if is_higher(values[0], places[0], value, place):
        sink(values, places, size, np.int64(0), value, place)


@inline
def sort(values: Any, places: Any, size: int) -> None:
    """Turns a heap into a list with the lowest first."""
    for last in range(size - 1, 0, -1):
        value, place = values[last], places[last]
        values[last], places[last] = values[0], places[0]
        sink(values, places, last, np.int64(0), value, place)
