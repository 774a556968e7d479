"""Distances, labels and k-means."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import arguments
from .algorithms import seed as seeders
from .algorithms.lloyd import Fit, lloyd, scaled_tolerance
from .backends.interface import Array
from .call import Call
from .data.matrices import Matrix
from .data.source import Rows
from .inputs import Input, check_centers
from .progress import Progress
from .seeding import warn_if_few_distinct

if TYPE_CHECKING:
    from .arguments import RandomState

INIT_METHODS = {
    "k-means++": seeders.kmeanspp(None),
    "afkmc2": seeders.afkmc2(None),
    "random": seeders.random_rows,
}


class KMeansResult(NamedTuple):
    centers: Any  # (k, d)
    labels: Any  # (n,) int64: each row's nearest of `centers`.
    inertia: float  # The weighted sum of squared distances to those.
    n_iter: int


def _open_with_centers(call: Call, X: Any, centers: Any, **about_X: Any) -> Array:
    with call.checking(X, **about_X) as data:
        matrix = check_centers(centers, "centers", data)
        arguments.whole_number("The number of centers", matrix.shape[0], arguments.MAX_CENTERS)
    return call.load_centers(matrix, "centers")


def squared_distances(
    X: Any,
    centers: Any,
    *,
    metric: str = "euclidean",
    device: Any = None,
    progress: bool | None = None,
) -> Any:
    """The (n, k) squared distances from the rows of X to `centers`, as an array of X's kind.

    With `metric="cosine"` both are scaled to length 1, which gives 2 − 2·cos.
    """
    with Call() as call:
        targets = _open_with_centers(
            call, X, centers, metric=metric, device=device, progress=progress
        )

        def task(rows: Rows) -> None:
            call.progress.start("Measuring", rows.summary.n, "row")
            rows.check(rows.measure(targets))

        call.run(task)
        return call.per_row("matrix")


def assign(
    X: Any,
    centers: Any,
    *,
    metric: str = "euclidean",
    device: Any = None,
    progress: bool | None = None,
) -> tuple[Any, Any]:
    """Each row's nearest center (int64, the lowest on a tie) and its squared distance to it."""
    with Call() as call:
        targets = _open_with_centers(
            call, X, centers, metric=metric, device=device, progress=progress
        )

        def task(rows: Rows) -> None:
            call.progress.start("Assigning", rows.summary.n, "row")
            rows.relabel(targets, None, None)
            rows.check(rows.totals())
            call.progress.reach(rows.summary.n)  # Dask's workers do not report to the bar.

        call.run(task)
        return call.per_row("labels"), call.per_row("bounds")


def kmeans(
    X: Any,
    k: int,
    *,
    init: Any = "k-means++",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_weight: Any = None,
    metric: str = "euclidean",
    random_state: RandomState = None,
    device: Any = None,
    group: Any = None,
    progress: bool | None = None,
) -> KMeansResult:
    """Clusters the rows of X by Lloyd's algorithm; with `metric="cosine"`, spherical k-means.

    Args:
        init: "k-means++" (greedy), "afkmc2", "random", a (k, d) array, or a callable
            `init(X, k, random_state=RandomState)` that returns one.
        n_init: Runs from different seeds, of which the lowest inertia wins. An array runs once.
        max_iter: The most iterations in a run.
        tol: A run stops when the centers' squared moves sum to at most `tol` times the mean
            variance of X's columns, as in scikit-learn, or when no label changes.

    The other arguments are those of `afkmc2`. With `group`, each rank gets its own rows' labels.
    """
    with Call(group) as call:
        with call.checking(
            X, weights=sample_weight, metric=metric, device=device, progress=progress
        ) as data:
            k = arguments.whole_number("k", k, arguments.MAX_CENTERS)
            n_init = arguments.whole_number("n_init", n_init, arguments.MAX_RUNS)
            max_iter = arguments.whole_number("max_iter", max_iter, arguments.MAX_STEPS)
            tol, key = arguments.tolerance(tol), arguments.random_key(random_state)
            given = _check_init(init, X, k, n_init, key, data)
            call.terms = {
                "the function": "kmeans",
                "k": k,
                "init": ("a callable" if callable(init) else "an array") if given else init,
                "n_init": n_init,
                "max_iter": max_iter,
                "tol": tol,
            }
        call.require_rows(k)
        starts = [call.load_centers(matrix, "init") for matrix in given]
        starts = starts or [INIT_METHODS[init]] * n_init
        fit = call.run(lambda rows: _best_fit(rows, k, starts, max_iter, tol, key, call.progress))
        warn_if_few_distinct(fit.distinct, k, 0, stacklevel=2)
        return KMeansResult(
            call.export(fit.centers), call.per_row("labels"), fit.inertia, fit.iterations
        )


def _check_init(init: Any, X: Any, k: int, runs: int, key: int, data: Input) -> list[Matrix]:
    """The initial centers of each run, or nothing if `init` names a method."""
    if isinstance(init, str) and init in INIT_METHODS:
        return []
    if init is None or isinstance(init, str):
        raise ValueError(
            f"init must be one of {list(INIT_METHODS)}, an array or a callable, not {init!r}"
        )
    arrays = [init]
    if callable(init):
        generator = np.random.RandomState(divmod(key, 1 << 32))
        arrays = [init(X, k, random_state=generator) for _ in range(runs)]
    matrices = [check_centers(array, "init", data) for array in arrays]
    for matrix in matrices:
        if matrix.shape[0] != k:
            raise ValueError(f"init has {matrix.shape[0]} rows, but k={k}")
    return matrices


def _best_fit(
    rows: Rows,
    k: int,
    starts: list[seeders.Method | Array],
    max_iter: int,
    tol: float,
    first_key: int,
    progress: Progress,
) -> Fit:
    rows.keep_close()
    best = None
    for run, centers in enumerate(starts):
        key = (first_key + run) % (1 << 64)
        if callable(centers):
            progress.start("Seeding", k, "center")
            centers = seeders.seed(rows, k, centers, key, progress).centers
        progress.start("Lloyd", max_iter, "iteration")
        if not run:  # Not before the loop, where its passes would have no bar.
            tolerance = scaled_tolerance(rows, tol)
        fit = lloyd(rows, rows.backend.download(centers), max_iter, tolerance, key, progress)
        if best is None or fit.inertia < best.inertia:
            best = fit
    assert best is not None
    if best is not fit:
        rows.relabel(best.centers, None, None)
    return best
