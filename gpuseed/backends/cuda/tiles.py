"""Which distance tile runs, and on what grid. Pure functions of the shape and the hardware."""

from __future__ import annotations

from typing import NamedTuple

from .devices import Hardware
from .memory import blocks

TENSOR_SIDE = 128
TENSOR_SHARED_BYTES = 64 << 10
TENSOR_SHARERS = 8  # Threads that share a row, each with a slot of its own.
# Below these, packing and settling cost more than the tensor cores save.
TENSOR_MIN_CENTERS = 256
TENSOR_MIN_COLUMNS = 16
TENSOR_MIN_WORK = 2e9
FILTER_MAX_SPLITS = 32
FILTER_TILES_PER_SPLIT = 32  # Enough to hide the start and the end of a block.
FILTER_MAX_SLOTS = 1 << 22


class Tiling(NamedTuple):
    """Only the device knows how many rows are selected, so it deals the work out to the blocks:
    see Share in kernels/common.cuh."""

    side: int
    blocks: int
    max_splits: int
    variant: str = ""

    @property
    def grid(self) -> tuple[int, int, int]:
        """What a later kernel needs to find this one's slots."""
        return self.side, self.blocks, self.max_splits

    def max_shares(self, m: int) -> int:
        """A bound on the splits times the selected rows."""
        return min(self.blocks * self.side, self.max_splits * m)


def uses_tensor_cores(m: int, k: int, d: int, itemsize: int, hardware: Hardware) -> bool:
    return (
        itemsize == 4
        and hardware.capability >= 80
        and k >= TENSOR_MIN_CENTERS
        and d >= TENSOR_MIN_COLUMNS
        and m * k * d >= TENSOR_MIN_WORK
    )


def _tiling(m: int, side: int, hardware: Hardware, min_splits: int, max_splits: int) -> Tiling:
    """Centers are split until there are a few waves of blocks."""
    row_tiles = blocks(m, side)
    splits = max(min_splits, blocks(6 * hardware.multiprocessors, max(row_tiles, 1)))
    return Tiling(side, row_tiles * min(splits, max_splits), max_splits)


def direct_tiling(m: int, k: int, itemsize: int, hardware: Hardware, selected: bool) -> Tiling:
    busy_rows = blocks(m, 32) if selected else m  # A guess, which only picks the tile's size.
    large = (
        itemsize == 4
        and k > 64
        and blocks(busy_rows, 128) * blocks(k, 128) >= hardware.multiprocessors
    )
    side = 128 if large else 64
    return _tiling(m, side, hardware, 1, blocks(k, side))._replace(variant=f"MICRO={side // 16}")


def tensor_tiling(m: int, k: int, hardware: Hardware) -> Tiling:
    return _tiling(m, TENSOR_SIDE, hardware, 1, blocks(k, TENSOR_SIDE))


def filter_tiling(m: int, k: int, hardware: Hardware) -> Tiling:
    """A row is left in doubt when its two nearest centers share a slot, and then costs ten times
    as much. So many centers are split even if the rows fill the GPU."""
    center_tiles = blocks(k, TENSOR_SIDE)
    wanted = min(center_tiles // FILTER_TILES_PER_SPLIT, FILTER_MAX_SLOTS // (m * TENSOR_SHARERS))
    return _tiling(m, TENSOR_SIDE, hardware, wanted, min(center_tiles, FILTER_MAX_SPLITS))
