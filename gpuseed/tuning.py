"""Every block size and threshold that picks a code path, in one record."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Tuning(NamedTuple):
    """The defaults suit the CPU. Work is counted in multiply-adds."""

    # Memory
    scratch_bytes: int = 64 << 20  # The most that one temporary array should take.
    slab_bytes: int = 32 << 20  # Rows that are streamed arrive in slabs of this size.
    max_copy_bytes: float = float("inf")  # A cap on optional copies, beside the free memory.
    min_dropped_columns: int = 1024  # Sparse X sheds its unused columns if it has this many.

    # A list of small batches
    min_batches: int = 16  # Fewer are cheap enough to read in place.
    max_batch_values: int = 1 << 19
    max_joined_bytes: int = 128 << 20  # Beyond this, they are joined anew in each pass,
    joined_slab_bytes: int = 32 << 20  # and on a GPU this much at a time.

    # Seeding. The last four are part of the algorithms, so they change which rows are picked.
    round_work: float = 5e7  # The work that takes as long as one round of backend calls.
    draw_work: float = 5e4  # The work that takes as long as drawing one candidate.
    max_suppressed: int = 2048  # The most rows that `suppress` takes.
    max_rejections: int | None = None  # Failed draws before a pass. None follows n and k.
    min_sample_centers: int = 128  # Greedy's sample is sized for at least this many centers.
    max_unsampled_work: float = 2e8  # Up to this much work, greedy seeding draws no samples.
    greedy_cells: int = 64  # The cells that a greedy candidate is scored on.

    # Up to this much work, a problem is seeded a draw at a time, by one thread or block.
    max_short_work: float = 1e8
    max_batch_seeding_work: float = 2e9  # The same for a problem of a batch.
    turn_work: float = 0  # What a block does while rounds seed one problem. Many turns add up.

    # k-means. These are part of local search, so they change its result.
    neighbours: int = 64  # The length of a center's list, at first.
    descent_centers: int = 128  # The centers that a row meets at each level of the descent.
    max_exact_lists: int = 6000  # Past this many centers, lists are found through pivots.
    min_sample_work: float = 1e7  # Iterations on a sample cost at least this much.
    max_group_rows: int = 1 << 19  # A batch is fitted in groups of problems that stay in the cache.

    # Distances
    min_filter_centers: float = 48  # From here on, low-precision products go first.
    min_filter_work: float = 2e6
    min_product_columns: float = 0  # For a matrix of distances. 0 follows the CPU.
    piece_work: float = 2e7  # The least work that is worth another thread.

    # CUDA
    min_filter_columns: int = 8  # With fewer, the direct tile is as fast as the tensor tile.
    pause_work: float = 7e13  # About a second of the tensor tile. Ctrl-C is heard at each pause.


# Estimates from an H100's data sheet and 10 µs a launch.
CUDA_TUNING = Tuning(
    round_work=2e9,
    draw_work=2e5,
    max_suppressed=8192,
    max_short_work=2e6,
    turn_work=2e8,
    min_sample_work=2e9,
    max_group_rows=1 << 30,
    neighbours=128,  # The width of a tile.
    min_filter_centers=64,
    min_filter_work=2e9,
    min_product_columns=32,  # With fewer, writing a distance takes longer than summing it.
)

_changes: ContextVar[dict[str, Any]] = ContextVar("tuning")


def current_changes() -> dict[str, Any]:
    return _changes.get({})


def host_tuning() -> Tuning:
    return Tuning(**current_changes())


@contextmanager
def tuned(**changes: Any) -> Iterator[None]:
    """Calls in this block use these fields, so that a test's small input can reach every path."""
    token = _changes.set(current_changes() | changes)
    try:
        yield
    finally:
        _changes.reset(token)
