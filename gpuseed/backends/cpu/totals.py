"""Each problem's own share of the per-row results, compiled."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..records import HostArray
from . import simd
from .compiler import kernel, summing
from .simd import advanced, pointer


@summing
def _totals(distances: Any, weights: Any, is_weighted: bool, n: int) -> tuple[float, float, bool]:
    potential, finite, largest = 0.0, True, 0.0
    for row in range(n):
        weight = weights[row] if is_weighted else 1.0
        potential += weight * distances[row] if weight > 0 else 0.0
        finite &= distances[row] < math.inf
    # Only a vector that holds a new maximum is looked into.
    for first in range(0, n, simd.lanes(distances)):
        above = simd.bits(simd.load_first(distances, first, n - first) > largest)
        while above:
            row, above = first + simd.lowest_bit(above), above & (above - 1)
            if not is_weighted or weights[row] > 0:
                largest = max(largest, np.float64(distances[row]))
    return potential, largest, finite


@kernel
def run_totals(
    distances: HostArray,
    width: int,
    weights: HostArray,
    starts: HostArray,
    first: int,
    stop: int,
    out: HostArray,
) -> None:
    for run in range(first, stop):
        begin, n = starts[run] * width, (starts[run + 1] - starts[run]) * width
        own = advanced(pointer(distances), begin), advanced(pointer(weights), begin)
        out[0, run], out[1, run], out[2, run] = _totals(*own, len(weights) > 0, n)


@kernel
def sampling_rates(
    labels: HostArray,
    distances: HostArray,
    weights: HostArray,
    density: HostArray,
    first: int,
    stop: int,
    out: HostArray,
) -> None:
    for row in range(first, stop):
        line = advanced(pointer(density), 2 * pointer(labels)[row])
        weight = pointer(weights)[row] if len(weights) else 1.0
        rate = weight * (line[0] + line[1] * pointer(distances)[row])
        pointer(out)[row] = rate if weight > 0 else 0.0


@kernel
def spaced_rows(
    order: HostArray,
    weights: HostArray,
    runs: HostArray,
    phase: float,
    rows: HostArray,
    their_weights: HostArray,
) -> None:
    for run in range(len(runs)):
        start, length, size, place = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        for i in range(size):
            row = order[start + min(int((i + phase) * length / size), length - 1)]
            rows[place + i], their_weights[place + i] = row, weights[row] if len(weights) else 1.0


@kernel
def remainders(labels: HostArray, k: int, first: int, stop: int, out: HostArray) -> None:
    base = 0
    for row in range(first, stop):
        if not 0 <= pointer(labels)[row] - base < k:  # Neighbours share a problem.
            base = pointer(labels)[row] // k * k
        pointer(out)[row] = pointer(labels)[row] - base
