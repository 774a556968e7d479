"""The tile's ending that keeps every distance. See endings.py."""

from __future__ import annotations

import math

from ..records import ZERO_ROW_DISTANCE, HostArray
from . import simd
from .compiler import kernel
from .packing import rounding_share
from .reading import copy_values
from .registers import BIAS, DIFFERENCES, fill_panel
from .simd import advanced, lanes, load, pointer, splat, store, where
from .tile import (
    Job,
    compute_tile,
    load_tile,
    open_tile,
    refine_doubtful,
)

TRUSTED_SHARE = 1 / 32  # A product that lost over five bits to cancellation is measured directly.


@kernel
def store_all(
    job: Job, first: int, stop: int, scratch: HostArray, transposed: HostArray, out: HostArray
) -> float:
    """Fills rows of the matrix, for one task. Returns the largest entry."""
    tile, width, k = open_tile(job, scratch), lanes(out), out.shape[1]
    excess = rounding_share(job.source.d, out)
    largest, infinite, half = splat(0, out), splat(math.inf, out), width // 2
    for j in range(job.chunk + half):  # The lines to transpose.
        tile.hits[j] = simd.address_of(advanced(tile.values, min(j, job.chunk - 1) * width))
    for position in range(first, stop, width):
        rows = min(width, stop - position)
        live = load_tile(job, tile, position, rows)
        for done in range(0, k, job.chunk):
            count = min(job.chunk, k - done)
            compute_tile(job, tile, done, count, position + rows if done == 0 else 1 << 40)
            if job.packed.mode != DIFFERENCES:
                for j in range(count):  # Gives back what the biases allow for rounding.
                    lengths = load(tile.biases, 0) + job.packed.terms[done + j, BIAS]
                    restored = load(tile.values, j * width) + lengths * (excess / (1 - excess))
                    store(tile.values, j * width, restored)
                refine_doubtful(job, tile, rows, count, 0.0, TRUSTED_SHARE)
            for lane in range(rows if live != (1 << rows) - 1 else 0):
                for j in range(0 if live >> lane & 1 else count):
                    tile.values[j * width + lane] = ZERO_ROW_DISTANCE
            padded = -(-count // half) * half
            for j in range(count):
                values = simd.minimum(simd.load_first(tile.values, j * width, rows), infinite)
                largest = where(values > largest, values, largest)
            # Whole registers go straight to `out`. What one spills, the next row's overwrites.
            target = advanced(pointer(out), position * k + done)
            is_direct = position + width + half <= stop and (padded == count or k < half)
            stride = k if is_direct else padded
            fill_panel(
                target if is_direct else pointer(transposed), stride, padded, tile.hits, rows
            )
            for lane in range(0 if is_direct else rows):
                copy_values(
                    advanced(pointer(transposed), lane * padded), count, advanced(target, lane * k)
                )
    return simd.lane_max(largest)
