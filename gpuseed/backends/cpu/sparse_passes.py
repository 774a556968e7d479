"""Loops that visit each stored value of sparse rows once."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..records import HostArray
from . import simd
from .compiler import kernel, summing
from .reading import unit_scale
from .simd import advanced, pointer


@kernel
def scale_to_unit_length(rows: Any, sums: HostArray) -> None:
    """In place. Each column adds to the lane that it has in a dense row, for the same bits."""
    values, columns, extents = rows
    for row in range(len(extents)):
        simd.store(pointer(sums), 0, simd.splat(0, sums))
        is_zero = True
        for place in range(extents[row, 0], extents[row, 1]):
            value, lane = values[place], columns[place] & (simd.lanes(sums) - 1)
            sums[lane] = simd.multiply_add(value, value, sums[lane])
            is_zero &= value == 0
        scale = unit_scale(simd.lane_sum(simd.load(pointer(sums), 0)), sums)
        for place in range(extents[row, 0], extents[row, 0 if is_zero else 1]):
            values[place] *= scale


@kernel
def scatter(rows: Any, out: HostArray) -> None:
    values, columns, extents = rows
    for row in range(len(extents)):
        for place in range(extents[row, 0], extents[row, 1]):
            out[row, columns[place]] = values[place]


@summing
def _add_zeros(reference: Any, d: int, total: float, present: Any, line: Any) -> float:
    """In each column, the weight that is not `present` belongs to zeros. Clears `present`."""
    size = 0.0
    for column in range(d):
        absent = total - present[column]
        line[column] -= absent * reference[column]
        size += absent * abs(reference[column])
        present[column] = 0
    return size


@kernel
def add_rows(
    rows: Any,
    weights: HostArray,
    starts: HostArray,
    clusters: tuple[int, int],
    normalize: bool,
    references: HostArray,
    totals: HostArray,
    present: HostArray,
) -> None:
    """Adds the rows from starts[j] on to cluster j, or with a negative weight takes them out.

    A column that all of them have sums the same weights in the same order as the total does, so
    nothing of its reference is left over, however large that is.
    """
    (values, columns, extents), d = rows, references.shape[1]
    for j in range(clusters[0], clusters[1]):
        reference = advanced(pointer(references), j * d)
        line, total, size = advanced(pointer(totals), j * (d + 2)), 0.0, 0.0
        for row in range(starts[j], starts[j + 1]):
            weight, counts = weights[row], not normalize
            for place in range(extents[row, 0], extents[row, 1]):
                counts |= values[place] != 0
            if not counts or weight == 0:
                continue
            total += weight
            for place in range(extents[row, 0], extents[row, 1]):
                column = pointer(columns)[place]
                difference = np.float64(pointer(values)[place]) - reference[column]
                line[column] += weight * difference
                pointer(present)[column] += weight
                size += weight * abs(difference)
        if starts[j] < starts[j + 1]:
            line[d + 1] += size + _add_zeros(reference, d, total, pointer(present), line)
            line[d] += total
