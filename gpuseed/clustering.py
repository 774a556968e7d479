"""Distances, labels and k-means."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import arguments
from .algorithms import seed as seeders
from .algorithms.lloyd import Fit, lloyd, scaled_tolerance
from .call import Call
from .inputs import Input, check_centers, load_centers
from .rows.matrices import Matrix
from .rows.source import Rows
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


def _check_targets(centers: Any) -> Callable[[Input], Matrix]:
    def check(data: Input) -> Matrix:
        matrix = check_centers(centers, "centers", data)
        arguments.whole_number("The number of centers", matrix.shape[0], arguments.MOST_CENTERS)
        return matrix

    return check


def squared_distances(
    X: Any, centers: Any, *, metric: str = "euclidean", device: Any = None
) -> Any:
    """The (n, k) squared distances from the rows of X to `centers`, as an array of X's kind.

    With `metric="cosine"` both are scaled to length 1, which gives 2 − 2·cos.
    """
    with Call(X, _check_targets(centers), metric=metric, device=device) as call:

        def task(rows: Rows) -> None:
            call.progress.start("Measuring", rows.summary.n, "row")
            rows.check(rows.measure(load_centers(call.settings, "centers", rows)))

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
    with Call(X, _check_targets(centers), metric=metric, device=device, progress=progress) as call:

        def task(rows: Rows) -> None:
            call.progress.start("Assigning", rows.summary.n, "row")
            rows.relabel(load_centers(call.settings, "centers", rows), None, None)
            rows.check(rows.totals())

        call.run(task)
        return call.per_row("labels"), call.per_row("bounds")


class _Settings(NamedTuple):
    k: int
    starts: list[seeders.Method | Matrix]
    max_iter: int
    tol: float
    key: int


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

    def check(data: Input) -> _Settings:
        count = arguments.whole_number("k", k, arguments.MOST_CENTERS)
        runs = arguments.whole_number("n_init", n_init, 1 << 16)
        iterations = arguments.whole_number("max_iter", max_iter, arguments.MOST_STEPS)
        tolerance, key = arguments.tolerance(tol), arguments.random_key(random_state)
        return _Settings(
            count, _starts(init, X, count, runs, key, data), iterations, tolerance, key
        )

    shared = {"k": k, "n_init": n_init, "max_iter": max_iter, "tol": tol}
    with Call(
        X,
        check,
        weights=sample_weight,
        metric=metric,
        device=device,
        group=group,
        progress=progress,
        shared={**shared, "init": init if isinstance(init, str) else "an array or a callable"},
    ) as call:
        call.require_rows(call.settings.k)
        fit = call.run(lambda rows: _best_fit(rows, call))
        warn_if_few_distinct(fit.distinct, call.settings.k, 0, stacklevel=2)
        return KMeansResult(
            call.export(fit.centers), call.per_row("labels"), fit.inertia, fit.iterations
        )


def _starts(init: Any, X: Any, k: int, runs: int, key: int, data: Input) -> list[Any]:
    if isinstance(init, str):
        if init not in INIT_METHODS:
            raise ValueError(
                f"init must be one of {list(INIT_METHODS)}, an array or a callable, not {init!r}"
            )
        return [INIT_METHODS[init]] * runs
    arrays = [init]
    if callable(init):
        generator = np.random.RandomState(divmod(key, 1 << 32))
        arrays = [init(X, k, random_state=generator) for _ in range(runs)]
    matrices = [check_centers(array, "init", data) for array in arrays]
    for matrix in matrices:
        if matrix.shape[0] != k:
            raise ValueError(f"init has {matrix.shape[0]} rows, but k={k}")
    return matrices


def _best_fit(rows: Rows, call: Call[_Settings]) -> Fit:
    k, starts, max_iter, tol, first_key = call.settings
    rows.keep_close()
    tolerance, best = scaled_tolerance(rows, tol), None
    for run, start in enumerate(starts):
        key = (first_key + run) % (1 << 64)
        if isinstance(start, Matrix):
            centers = load_centers(start, "init", rows)
        else:
            call.progress.start("Seeding", k, "center")
            centers = seeders.seed(rows, k, start, key, call.progress).centers
        call.progress.start("Lloyd", max_iter, "iteration")
        fit = lloyd(rows, rows.backend.download(centers), max_iter, tolerance, key, call.progress)
        if best is None or fit.inertia < best.inertia:
            best = fit
    assert best is not None
    if best is not fit:
        rows.relabel(best.centers, None, None)
    return best
