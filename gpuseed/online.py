"""One batch of a stream, for `KMeans.partial_fit`: checks it, absorbs it and labels it."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import arguments
from .algorithms import distances
from .algorithms.kmeans.fit import best_fit
from .algorithms.kmeans.means import Options
from .algorithms.kmeans.online import Past, absorb
from .algorithms.seeding.seed import RANDOM_ROWS, seed
from .backends.records import Array
from .backends.sparse_rows import SparseRows
from .call import Call
from .clustering import KMeansResult, check_init, check_options
from .data.matrices import as_rows
from .data.rows import Rows
from .data.sparse import to_csr
from .inputs import precision_to_compare

MAX_FIRST_ITERATIONS = 5  # On the first batch alone. Later batches undo what more would gain.
TOKEN_WEIGHT = 1e-20  # Of the first batch's. A given center that no row has reached is not spare.


def fit_batch(
    X: Any,
    k: int,
    centers: Any,
    past: Past | None,
    *,
    init: Any,
    algorithm: str,
    n_init: int,
    max_iter: int,
    tol: float,
    random_state: Any,
    **about_X: Any,
) -> tuple[KMeansResult, Past]:
    """The new centers with this batch's labels, and the new past. The first batch has no `past`."""
    with Call() as call:
        with call.checking(X, **about_X) as data:
            max_iter = arguments.whole_number("max_iter", max_iter, arguments.MAX_STEPS)
            tol = arguments.tolerance(tol)
            check_options(algorithm, True, None)
            if past is None:
                keys = arguments.random_keys(random_state, 1)
                given = check_init(init, X, k, n_init, int(keys[0]), data)
            else:
                given = [data.check_centers(centers, "cluster_centers_")]
                data.compute_dtype = precision_to_compare(given[0], data)
            kept = [as_rows(points.values, "X") for points in past.points] if past else []
            data.drop_unused_columns(given + kept)
        if past and (used := data.used_columns):
            past = past.with_values(lambda values: used.narrow(as_rows(values, "X")).values)
        name = "init" if past is None else "cluster_centers_"
        starts = [call.load_centers(matrix, name) for matrix in given]
        is_local = algorithm == "local" or (algorithm == "auto" and isinstance(init, str))

        def task(rows: Rows) -> tuple[Array, float, Past]:
            if past is None:
                iterations = min(max_iter, MAX_FIRST_ITERATIONS)
                options = Options(iterations, tol, keys, call.progress, None, False)
                start = _first_centers(rows, k, starts or [init] * n_init, is_local, options)
                before = Past.at_centers(
                    np.full(k, TOKEN_WEIGHT * rows.summary.weight if given else 0.0)
                )
            else:
                start, before = starts[0], past
            moved, after = absorb(rows, start, before, is_local)
            call.progress.start("Assigning", rows.summary.n, "row")
            return moved, distances.assign(rows, moved).potential, after

        moved, inertia, after = call.run(task)
        result = KMeansResult(call.export(moved), call.per_row(distances.LABELS), inertia, 1)
        return result, after.with_values(
            data.used_columns.widen_sparse if data.used_columns else _detached
        )


def _detached(values: Array) -> Array:
    return to_csr(values) if isinstance(values, SparseRows) else values


def _first_centers(
    rows: Rows, k: int, starts: list[str | Array], is_local: bool, options: Options
) -> Array:
    """With fewer than k rows, the spare centers are copies, which later batches put to use."""
    if not isinstance(starts[0], str):
        return starts[0] if len(starts) == 1 else best_fit(rows, k, starts, False, options).centers
    count, backend = min(k, rows.summary.positive), rows.backend
    if count == rows.summary.positive:  # Each row is a center, so there is nothing to choose.
        centers = seed(
            rows, count, RANDOM_ROWS, options.keys, options.progress, repeat=True
        ).centers
    else:
        centers = best_fit(rows, count, starts, is_local, options).centers
    return backend.take(centers, backend.upload(np.arange(k) % count))
