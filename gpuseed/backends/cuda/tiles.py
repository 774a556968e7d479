"""Which distance tile runs, and on what grid. Pure functions of the shape and the hardware."""

from __future__ import annotations

from typing import NamedTuple

from ...tuning import Tuning
from .devices import Hardware
from .memory import blocks

TENSOR_SIDE = 128
TENSOR_DEPTH = 32
TENSOR_THREADS = 128
TENSOR_MAX_SPLITS = 32  # One thread of refine.cu reads all the splits of its row.
CENTERS_PER_SHORTLIST = 2048
BLOCKS_PER_MULTIPROCESSOR = 6  # Centers are split until there are a few waves of blocks.


class Tiling(NamedTuple):
    """How blocks share out the work, by the rules of kernels/tasks.cuh."""

    side: int
    row_tiles: int
    wanted_blocks: int
    max_splits: int

    @property
    def splits(self) -> int:
        return max(1, min(self.wanted_blocks // self.row_tiles, self.max_splits))

    @property
    def blocks(self) -> int:
        return self.row_tiles * self.splits

    @property
    def max_blocks(self) -> int:
        """Enough for any number of row tiles up to `row_tiles`, if blocks take shares in turn."""
        return min(self.wanted_blocks, self.row_tiles * self.max_splits)


class Rings(NamedTuple):
    """The slabs that the tensor tile holds in shared memory. See kernels/tensor_tile.cuh."""

    stages: int
    row_stages: int

    @property
    def variant(self) -> str:
        return f"STAGES={self.stages} ROW_STAGES={self.row_stages}"

    @property
    def shared_bytes(self) -> int:
        return (self.stages + self.row_stages) * TENSOR_SIDE * TENSOR_DEPTH * 2


def tensor_rings(capability: int) -> Rings:
    """Two blocks share 64 KB on sm_75, over 160 KB on data-center GPUs, and 100 KB on the rest."""
    if capability < 80:
        return Rings(1, 2)
    return Rings(3 if capability in (80, 90, 100) else 2, 4)


def shortlist_width(d: int) -> int:
    """The bound's margins grow with d, and so do the centers that it cannot tell apart."""
    return 8 if d <= 128 else 16 if d <= 256 else 32


def uses_tensor_cores(n: int, listed: int, d: int, hardware: Hardware, tuning: Tuning) -> bool:
    """For n rows that each meet `listed` centers."""
    return (
        hardware.capability >= 75
        and listed >= tuning.min_filter_centers
        and d >= tuning.min_filter_columns
        and n * listed * d >= tuning.min_filter_work
    )


def direct_cost(itemsize: int) -> int:
    """The time of a multiply-add in the direct tile, where the tensor tile's is 1. An estimate."""
    return 8 if itemsize == 4 else 64


def _tiling(n: int, tasks: int, side: int, hardware: Hardware, max_splits: int) -> Tiling:
    """`tasks` is 0 if all rows meet all centers."""
    row_tiles = n // side + tasks if tasks else blocks(n, side)
    wanted_blocks = BLOCKS_PER_MULTIPROCESSOR * hardware.multiprocessors
    return Tiling(side, row_tiles, wanted_blocks, max_splits)


def direct_tiling(
    n: int, tasks: int, listed: int, itemsize: int, hardware: Hardware, ambiguous: bool = False
) -> Tiling:
    busy_rows = blocks(n, 256) if ambiguous else n  # A guess, which only picks the tile's size.
    large = (
        itemsize == 4
        and listed > 64
        and busy_rows >= 128 * tasks
        and blocks(busy_rows, 128) * blocks(listed, 128) >= hardware.multiprocessors
    )
    side = 128 if large else 64
    return _tiling(n, tasks, side, hardware, blocks(listed, side))


def shortlists_per_row(listed: int, d: int) -> int:
    """The fewest splits. Wide rows can have so many near ties that one shortlist would overflow."""
    return min(blocks(listed, CENTERS_PER_SHORTLIST), TENSOR_MAX_SPLITS) if d > 256 else 1


def tensor_tiling(n: int, tasks: int, listed: int, hardware: Hardware, splits: int = 1) -> Tiling:
    """With at least so many `splits`."""
    max_splits = min(blocks(listed, TENSOR_SIDE), TENSOR_MAX_SPLITS)
    tiling = _tiling(n, tasks, TENSOR_SIDE, hardware, max_splits)
    return tiling._replace(wanted_blocks=max(tiling.wanted_blocks, splits * tiling.row_tiles))


def block_for_each_row(n: int, tasks: int) -> Tiling:
    return Tiling(1, n + tasks, 0, 1)
