"""Each row's nearest center, or its distance to every center, left with the rows as a result."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.interface import Backend
from ..backends.records import Array, Totals, spans
from ..data.rows import Rows, combined, too_large
from ..data.shard import Shard
from ..executors.base import Output

RESULT = "result"
LABELS = Output(RESULT, 0, np.dtype(np.int64))


def assign(rows: Rows, centers: Array, dtype: np.dtype[Any] | None = None) -> Totals:
    """Leaves LABELS, and with a `dtype` the distances as the result's second item."""
    totals = combined(rows.each(_assign, centers, dtype, writes=RESULT))
    return _checked(rows, totals, centers, dtype)


def assign_several(rows: Rows, centers: Array, count: int, dtype: np.dtype[Any]) -> None:
    """Leaves the (n, count) labels and distances as the result's two items."""
    totals = combined(rows.each(_assign_several, centers, count, dtype, writes=RESULT))
    _checked(rows, totals, centers, dtype)


def measure_all(rows: Rows, centers: Array, dtype: np.dtype[Any]) -> None:
    """Leaves the matrix as the result's only item."""
    largest = max(rows.each(_measure_all, centers, dtype, writes=RESULT))
    _checked(rows, Totals(largest, largest), centers, dtype)


def distances_to_first(shard: Shard, centers: Array) -> Array:
    """Only an equal row, or a zero row under cosine, is at distance 0."""
    backend, distances = shard.backend, shard.backend.empty(shard.n)
    centers = backend.upload(centers)
    for span, block in shard.blocks():
        backend.paired_distances(block, centers, None, distances[span], shard.progress.scanned)
    return distances


def totals_of(shard: Shard, distances: Array) -> Totals:
    return shard.backend.totals(shard.backend.mass_table(shard.weights, distances))


def check_scale(
    rows: Rows, totals: Totals, centers: Array, dtype: np.dtype[Any] | None = None
) -> None:
    """Refuses data whose distances to `centers` underflow because all of it is that small.

    Where its spread is ordinary, what underflows is below the rounding of that spread. `dtype` is
    that of the results, if it is not the compute dtype.
    """
    backend, limits = rows.backend, np.finfo(rows.backend.compute_dtype if dtype is None else dtype)
    is_small = totals.potential < 1e-300
    if totals.largest < float(limits.tiny) * 1e8:
        ordinary, centers = float(limits.tiny / limits.eps**2), backend.upload(centers)
        spread = spread_of(centers, backend).largest
        if spread < ordinary:
            spread = max(spread, combined(rows.each(_spread, centers[:1])).largest)
        is_small = 0 < spread < ordinary
    if is_small:
        raise ValueError(
            f"Squared distances in X are too small for {limits.dtype}: rescale X or the weights"
        )


def spread_of(centers: Array, backend: Backend) -> Totals:
    """Of their distances to the first."""
    return _spread(Shard.of(backend.dense(centers), backend), centers)


def _spread(shard: Shard, centers: Array) -> Totals:
    return totals_of(shard, distances_to_first(shard, centers))


def _checked(rows: Rows, totals: Totals, centers: Array, dtype: np.dtype[Any] | None) -> Totals:
    check_scale(rows, rows.check(totals), centers, dtype)
    if dtype is not None and totals.largest > float(np.finfo(dtype).max):
        raise ValueError(too_large(dtype))
    return totals


def _assign(shard: Shard, centers: Array, dtype: np.dtype[Any] | None) -> tuple[Any, Totals]:
    backend, centers = shard.backend, shard.backend.upload(centers)
    labels, distances = backend.empty(shard.n, np.int32), backend.empty(shard.n)
    for span, block in shard.blocks():
        backend.nearest(
            block, centers, distances[span], labels[span], report=shard.progress.scanned
        )
    totals, labels = (
        totals_of(shard, distances),
        backend.convert(labels, backend.empty(shard.n, np.int64)),
    )
    if dtype is None:
        return (labels,), totals
    if dtype != distances.dtype:
        distances = backend.convert(distances, backend.empty(shard.n, dtype))
    return (labels, distances), totals


def _wide_result(shard: Shard, width: int, dtype: Any) -> Array:
    """Room for `width` values a row: on the host, if the rows live away from their backend."""
    return (shard.backend if shard.in_place else np).empty((shard.n, width), dtype)


def _store(backend: Backend, values: Array, out: Array) -> None:
    if isinstance(out, np.ndarray):
        out[...] = backend.download(values)
    else:
        (backend.copy if values.dtype == out.dtype else backend.convert)(values, out)


def _assign_several(
    shard: Shard, centers: Array, count: int, dtype: np.dtype[Any]
) -> tuple[Any, Totals]:
    backend, centers, totals = shard.backend, shard.backend.upload(centers), []
    result = _wide_result(shard, count, np.int64), _wide_result(shard, count, dtype)
    height = max(1, backend.tuning.scratch_bytes // (8 * count))
    for span, block in shard.blocks():
        for part in spans(span.stop - span.start, height):
            found = backend.nearest_several(
                block.cut(part), centers, count, report=shard.progress.scanned
            )
            totals.append(backend.totals(backend.mass_table(None, found[1].reshape(-1))))
            for values, out in zip(found, result, strict=True):
                _store(backend, values, out[span][part])
    return result, combined(totals)


def _measure_all(shard: Shard, centers: Array, dtype: np.dtype[Any]) -> tuple[Any, float]:
    backend, centers = shard.backend, shard.backend.upload(centers)
    k, largest, report = len(centers), 0.0, shard.progress.scanned
    remote = backend.context is not None and not shard.in_place
    matrix = _wide_result(shard, k, dtype)
    for span, block in shard.blocks():
        if not remote and dtype == backend.compute_dtype:
            largest = max(largest, backend.distance_matrix(block, centers, matrix[span], report))
            continue
        for part in spans(span.stop - span.start, max(1, backend.tuning.scratch_bytes // (8 * k))):
            out = backend.empty((part.stop - part.start, k))
            largest = max(largest, backend.distance_matrix(block.cut(part), centers, out, report))
            _store(backend, out, matrix[span][part])
    return (matrix,), largest
