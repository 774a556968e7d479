"""Loops that visit each row or pair once."""

from __future__ import annotations

from typing import Any

from ..records import HostArray
from . import simd
from .compiler import inline, kernel
from .reading import BATCH, Source, prefetch_bytes, read_rows
from .simd import advanced, pointer, pointer_at
from .tile import distance

PREFETCH_BYTES_AHEAD = 4096


@inline
def _differs(x: Any, center: Any, d: int) -> bool:
    different = False
    for column in range(d):
        different |= x[column] != center[column]
    return different


@kernel
def paired_distances(
    source: Source,
    first: int,
    stop: int,
    centers: HostArray,
    labels: HostArray,
    out: HostArray,
    addresses: HostArray,
    buffer: HostArray,
) -> None:
    d, tiny = source.d, simd.finfo(simd.cast(0, out)).tiny
    row_bytes = d * source.column_stride if d > 16 and not source.reader else 0
    for start in range(first, stop, BATCH):
        count = min(BATCH, stop - start)
        for i in range(count):
            pointer(addresses)[i] = source.address + (start + i) * source.row_stride
        zero_rows = read_rows(source, pointer(addresses), count, pointer(buffer))
        for i in range(count):
            x = pointer_at(pointer(addresses)[i], out)
            prefetch_bytes(simd.address_of(x) + PREFETCH_BYTES_AHEAD, row_bytes)
            center = advanced(pointer(centers), labels[start + i] * d if len(labels) else 0)
            value = distance(x, center, d)
            if value < tiny and _differs(x, center, d):
                value = tiny
            pointer(out)[start + i] = 0 if zero_rows >> i & 1 else value


@kernel
def suppress(starts: HostArray, later_rows: HostArray, kept: HostArray) -> None:
    for row in range(len(kept)):
        for pair in range(starts[row], starts[row + 1] if kept[row] else 0):
            kept[later_rows[pair]] = False


@kernel
def count_labels(labels: HostArray, first: int, stop: int, counts: HostArray) -> None:
    for i in range(first, stop):
        pointer(counts)[pointer(labels)[i]] += 1


@kernel
def counts_to_places(counts: HostArray, starts: HostArray) -> None:
    """Turns each range's count of each label into where its first such row goes."""
    place = 0
    for label in range(len(starts) - 1):
        for part in range(len(counts)):
            counts[part, label], place = place, place + counts[part, label]
        starts[label + 1] = place


@kernel
def place_labels(
    labels: HostArray, first: int, stop: int, places: HostArray, order: HostArray
) -> None:
    for i in range(first, stop):
        place = advanced(pointer(places), pointer(labels)[i])
        pointer(order)[place[0]] = i
        place[0] += 1
