"""Which distance tile runs, and on what grid. Pure functions of the shape and the hardware."""

from __future__ import annotations

from typing import NamedTuple

from .devices import Hardware
from .memory import blocks

TENSOR_SIDE = 128
TENSOR_SHARED_BYTES = 64 << 10
TENSOR_SHARERS = 8  # Threads that share a row, each with a slot of its own.
# Below these, packing and settling cost more than the tensor cores save.
TENSOR_LEAST_CENTERS = 256
TENSOR_LEAST_COLUMNS = 16
TENSOR_LEAST_WORK = 2e9


class Tiling(NamedTuple):
    grid: tuple[int, int]
    variant: str = ""


def uses_tensor_cores(m: int, k: int, d: int, itemsize: int, hardware: Hardware) -> bool:
    return (
        itemsize == 4
        and hardware.capability >= 80
        and k >= TENSOR_LEAST_CENTERS
        and d >= TENSOR_LEAST_COLUMNS
        and m * k * d >= TENSOR_LEAST_WORK
    )


def _grid(
    m: int, k: int, side: int, busy_rows: int, hardware: Hardware, most: int
) -> tuple[int, int]:
    """Centers are split over grid y until there are a few waves of blocks."""
    wanted = blocks(6 * hardware.multiprocessors, blocks(max(busy_rows, 1), side))
    return blocks(m, side), min(wanted, blocks(k, side), most)


def direct_tiling(
    m: int, k: int, itemsize: int, hardware: Hardware, busy_rows: int, most_splits: int = 65535
) -> Tiling:
    """`busy_rows` of the m rows are expected to be selected."""
    large = (
        itemsize == 4
        and k > 64
        and blocks(busy_rows, 128) * min(blocks(k, 128), most_splits) >= hardware.multiprocessors
    )
    micro = 8 if large else 4
    return Tiling(_grid(m, k, 16 * micro, busy_rows, hardware, most_splits), f"MICRO={micro}")


def tensor_tiling(
    m: int, k: int, hardware: Hardware, busy_rows: int, most_splits: int = 65535
) -> Tiling:
    return Tiling(_grid(m, k, TENSOR_SIDE, busy_rows, hardware, most_splits))
