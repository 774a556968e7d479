"""Streams host rows to a GPU through two pinned buffers, so that copies overlap compute."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..records import Array, HostArray, spans
from ..threads import Threads
from .devices import cupy

PIECE_BYTES = 2 << 20  # One thread cannot copy as fast as the bus.


def stream_slabs(
    read: Callable[[slice], HostArray], slabs: Sequence[slice], pinned: bool, compute: Any
) -> Iterator[Array]:
    """Yields each slab on the GPU. With `pinned`, what `read` returns needs no staging."""
    import cupyx

    cuda = cupy().cuda
    copier, threads = cuda.Stream(non_blocking=True), Threads()
    on_device: dict[int, Array] = {}
    staging: dict[int, HostArray] = {}
    copied: dict[int, Any] = {}
    free: dict[int, Any] = {}
    try:
        with threads.active():
            for turn, slab in enumerate(slabs):
                slot, rows = turn % 2, read(slab)
                dtype = rows.dtype.newbyteorder("=")
                if slot not in on_device:
                    on_device[slot] = cupy().empty(rows.shape, dtype)
                    free[slot] = compute.record()  # Queued work may still use pooled memory.
                else:
                    copied[slot].synchronize()
                if not (pinned and rows.flags.c_contiguous):
                    if slot not in staging:
                        staging[slot] = cupyx.empty_pinned(rows.shape, dtype)
                    rows = _stage(rows, staging[slot][: len(rows)], threads)
                target = on_device[slot][: len(rows)]
                copier.wait_event(free[slot])
                target.set(rows, stream=copier)
                copied[slot] = copier.record()
                compute.wait_event(copied[slot])
                yield target
                free[slot] = compute.record()
    finally:
        copier.synchronize()


def _stage(rows: HostArray, out: HostArray, threads: Threads) -> HostArray:
    pieces = spans(len(rows), max(1, PIECE_BYTES // out[:1].nbytes))
    threads.map(lambda piece: np.copyto(out[piece], rows[piece]), pieces)
    return out
