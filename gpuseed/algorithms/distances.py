"""Each row's nearest center, or its distance to every center, left with the rows as a result."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.interface import Backend
from ..backends.records import Array, Totals, spans
from ..data.rows import Rows, combined, too_large
from ..data.shard import Shard
from ..executors.base import Output

MIN_POTENTIAL = 1e-300
SMALL_DISTANCE = 1e8  # Times the smallest normal number.

RESULT = "result"
LABELS = Output(RESULT, 0, np.dtype(np.int64))


def assign(rows: Rows, centers: Array, dtype: np.dtype[Any] | None = None) -> Totals:
    """Leaves LABELS, and with a `dtype` the distances as the result's second item."""
    totals = combined(rows.each(_assign, centers, dtype, writes=RESULT))
    return checked(rows, totals, centers, dtype)


def assign_several(rows: Rows, centers: Array, count: int, dtype: np.dtype[Any]) -> None:
    """Leaves the (n, count) labels and distances as the result's two items."""
    totals = combined(rows.each(_assign_several, centers, count, dtype, writes=RESULT))
    checked(rows, totals, centers, dtype)


def measure_all(rows: Rows, centers: Array, dtype: np.dtype[Any]) -> None:
    """Leaves the matrix as the result's only item."""
    largest = max(rows.each(_measure_all, centers, dtype, writes=RESULT))
    checked(rows, Totals(largest, largest), centers, dtype)


def distances_to_first(shard: Shard, centers: Array) -> Array:
    """Only an equal row, or a zero row under cosine, is at distance 0. A batch may have one center
    for each problem."""
    backend, distances = shard.backend, shard.backend.empty(shard.n)
    centers = backend.upload(centers)
    owners = shard.problems.owners() if shard.problems and len(centers) > 1 else None
    for span, block in shard.blocks():
        backend.paired_distances(block, centers, owners, distances[span], shard.progress.scanned)
    return distances


def totals_of(shard: Shard, distances: Array, weights: Array | None) -> Totals:
    """`distances` has one or several for each row, and then no weights."""
    backend = shard.backend
    if shard.problems is None:
        return backend.totals(backend.mass_table(weights, distances.reshape(-1)))
    return Totals(
        *backend.download(backend.run_totals(distances, weights, shard.problems.row_starts))
    )


def check_scale(
    rows: Rows, totals: Totals, centers: Array, dtype: np.dtype[Any] | None = None
) -> None:
    """Refuses data whose distances to `centers` underflow because all of it is that small.

    Where its spread is ordinary, what underflows is below the rounding of that spread. `dtype` is
    that of the results, if it is not the compute dtype.
    """
    backend, limits = rows.backend, np.finfo(rows.backend.compute_dtype if dtype is None else dtype)
    is_small = totals.potential < MIN_POTENTIAL
    if totals.largest < float(limits.tiny) * SMALL_DISTANCE:
        ordinary, centers = _ordinary(limits), backend.upload(centers)
        spread = spread_of(centers, backend).largest
        if spread < ordinary:
            spread = max(spread, combined(rows.each(_spread, centers[:1])).largest)
        is_small = 0 < spread < ordinary
    if is_small:
        raise ValueError(
            f"Squared distances in X are too small for {limits.dtype}: rescale X or the weights"
        )


def _ordinary(limits: np.finfo[Any]) -> float:
    return float(limits.tiny / limits.eps**2)


def spread_of(centers: Array, backend: Backend) -> Totals:
    """Of their distances to the first."""
    return _spread(Shard.of(backend.dense(centers), backend), centers)


def _spread(shard: Shard, centers: Array) -> Totals:
    return totals_of(shard, distances_to_first(shard, centers), shard.weights)


def checked(rows: Rows, totals: Totals, centers: Array, dtype: np.dtype[Any] | None) -> Totals:
    """Refuses rows that are not finite, and distances that are out of range."""
    k = len(centers) // rows.count
    for b in [0] if rows.problems is None else _doubtful(rows, totals, centers, dtype):
        with rows.alone(b) as one:
            own = one.check(totals.of(b))
            check_scale(one, own, centers[b * k : (b + 1) * k], dtype)
            if dtype is not None and own.largest > float(np.finfo(dtype).max):
                raise ValueError(too_large(dtype))
    return totals


def _doubtful(rows: Rows, totals: Totals, centers: Array, dtype: np.dtype[Any] | None) -> list[int]:
    """The problems of a batch that might not pass, so that the others cost nothing to check."""
    backend, (potential, largest, finite) = rows.backend, totals
    limits = np.finfo(backend.compute_dtype if dtype is None else dtype)
    is_small = largest < float(limits.tiny) * SMALL_DISTANCE
    is_usual = (potential < np.inf) & (largest <= float(limits.max)) & (finite > 0)
    doubtful = ~(is_usual & (is_small | (potential >= MIN_POTENTIAL)))
    if is_small.any():  # Most often, all rows are centers.
        firsts = backend.upload(np.arange(0, len(centers), len(centers) // rows.count))
        spread = rows.each(_spread, backend.take(centers, firsts))[0].largest
        doubtful |= is_small & (spread > 0) & (spread < _ordinary(limits))
    return np.flatnonzero(doubtful).tolist()


def _within(shard: Shard, labels: Array, centers: Array) -> Array:
    """As int64, and counted within each problem."""
    return shard.backend.remainders(labels, len(centers) // len(shard.problems or [0]))


def _assign(shard: Shard, centers: Array, dtype: np.dtype[Any] | None) -> tuple[Any, Totals]:
    backend, centers = shard.backend, shard.backend.upload(centers)
    labels, distances = backend.empty(shard.n, np.int32), backend.empty(shard.n)
    tasks, report = shard.tasks(centers), shard.progress.scanned
    for span, block in shard.blocks():
        backend.nearest(block, centers, distances[span], labels[span], tasks=tasks, report=report)
    totals, labels = totals_of(shard, distances, shard.weights), _within(shard, labels, centers)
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
    height = shard.n if shard.problems else max(1, backend.tuning.scratch_bytes // (8 * count))
    tasks, report = shard.tasks(centers), shard.progress.scanned
    for span, block in shard.blocks():
        for part in spans(span.stop - span.start, height):
            labels, distances = backend.nearest_several(
                block.cut(part), centers, count, tasks=tasks, report=report
            )
            totals.append(totals_of(shard, distances, None))
            _store(backend, _within(shard, labels, centers), result[0][span][part])
            _store(backend, distances, result[1][span][part])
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
