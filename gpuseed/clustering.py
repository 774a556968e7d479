"""Distances, labels and k-means."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import arguments
from .algorithms import distances
from .algorithms.kmeans.fit import ALGORITHMS, INIT_METHODS, best_fit
from .algorithms.kmeans.means import Options
from .backends.records import Array
from .call import Call
from .data.matrices import Matrix
from .data.rows import Rows
from .executors.base import Output
from .inputs import Input, precision_to_compare
from .seeding import warn_if_few_distinct

if TYPE_CHECKING:
    from .arguments import RandomState


class KMeansResult(NamedTuple):
    centers: Any  # (k, d)
    labels: Any  # (n,) int64: each row's nearest of `centers`. None if not computed.
    inertia: Any  # The weighted sum of squared distances to those.
    n_iter: Any  # For a batch, this and the inertia are NumPy arrays of the shape (B,).


def _open_with_centers(call: Call, X: Any, centers: Any, **about_X: Any) -> tuple[Array, int, Any]:
    """Returns the centers on the backend, how many each problem has, and the results' dtype."""
    with call.checking(X, **about_X) as data:
        matrix = data.check_centers(centers, "centers")
        k = matrix.shape[0] // data.count
        data.check_total(arguments.whole_number("The number of centers", k, arguments.MAX_CENTERS))
        dtype, data.compute_dtype = data.compute_dtype, precision_to_compare(matrix, data)
    return call.load_centers(matrix, "centers"), k, dtype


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
        targets, k, dtype = _open_with_centers(
            call, X, centers, metric=metric, device=device, progress=progress
        )

        def task(rows: Rows) -> None:
            call.progress.start("Measuring", rows.summary.n, "row")
            distances.measure_all(rows, targets, dtype)

        call.run(task)
        return call.per_row(Output(distances.RESULT, 0, dtype, (k,)))


def assign(
    X: Any,
    centers: Any,
    *,
    top: int | None = None,
    offsets: Any = None,
    metric: str = "euclidean",
    device: Any = None,
    progress: bool | None = None,
) -> tuple[Any, Any]:
    """Each row's nearest center (int64, the lowest on a tie) and its squared distance to it.

    With `top=m`, both results are (n, m): the m nearest centers, nearest first. A (B, n, d) X,
    or a 2-D one with `offsets`, is B problems, and takes (B, k, d) centers.
    """
    top = arguments.optional_whole_number("top", top, arguments.MAX_CENTERS)
    with Call() as call:
        about_X = {"metric": metric, "device": device, "progress": progress, "offsets": offsets}
        targets, k, dtype = _open_with_centers(call, X, centers, takes_batch=True, **about_X)
        if top is not None and top > k:
            raise ValueError(f"top={top} is more than the {k} centers")

        def task(rows: Rows) -> None:
            call.progress.start("Assigning", rows.summary.n, "row")
            if top is None:
                distances.assign(rows, targets, dtype)
            else:
                distances.assign_several(rows, targets, top, dtype)
            call.progress.reach(rows.summary.n)  # Dask's workers do not report to the bar.

        call.run(task)
        tail = () if top is None else (top,)
        labels = call.per_row(distances.LABELS._replace(tail=tail))
        return labels, call.per_row(Output(distances.RESULT, 1, dtype, tail))


def kmeans(
    X: Any,
    k: int,
    *,
    init: Any = "auto",
    algorithm: str = "auto",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_weight: Any = None,
    offsets: Any = None,
    metric: str = "euclidean",
    compute_labels: bool = True,
    callback: Callable[[int, Any, Any], Any] | None = None,
    random_state: RandomState = None,
    device: Any = None,
    group: Any = None,
    progress: bool | None = None,
) -> KMeansResult:
    """Clusters the rows of X by k-means; with `metric="cosine"`, by spherical k-means.

    Args:
        init: "k-means++" (greedy), "exact" (classical k-means++), "afkmc2", "random", a (k, d)
            array, or a callable `init(X, k, random_state=RandomState)` that returns one. "auto"
            picks "k-means++" or "exact" by the size of the problem.
        algorithm: "local" for local search, or "lloyd" for Lloyd's exact iterations ("elkan" is
            accepted for it). "auto" is "lloyd" if `init` is an array or a callable, else "local".
        n_init: Runs from different seeds, of which the lowest inertia wins. An array runs once.
        max_iter: The most iterations in a run.
        tol: Local search stops when an iteration lowers the inertia by less than this share of it.
            Lloyd stops, as in scikit-learn, when the centers' squared moves sum to at most `tol`
            times the mean variance of X's columns.
        compute_labels: With False, the last exact pass is left out, and so are labels and inertia.
        callback: Called as `callback(iteration, centers, inertia)` after each iteration, with a
            copy of the centers. Under local search the inertia is an estimate. If it returns
            True, the run stops. With `group`, only the first rank's is called.

    The other arguments are those of `afkmc2`. With `group`, each rank gets its own rows' labels.
    In a batch each problem stops on its own, arrays for `init` are (B, k, d), and the callback gets
    the centers and inertias of all.

    Returns:
        The centers, each row's exact nearest center, their inertia, and the iterations run.
    """
    with Call(group) as call:
        with call.checking(
            X,
            weights=sample_weight,
            metric=metric,
            device=device,
            progress=progress,
            takes_batch=True,
            offsets=offsets,
        ) as data:
            k = arguments.whole_number("k", k, arguments.MAX_CENTERS)
            n_init = arguments.whole_number("n_init", n_init, arguments.MAX_RUNS)
            max_iter = arguments.whole_number("max_iter", max_iter, arguments.MAX_STEPS)
            tol, keys = arguments.tolerance(tol), arguments.random_keys(random_state, data.count)
            check_options(algorithm, compute_labels, callback)
            given = check_init(init, X, k, n_init, int(keys[0]), data)
            if group is None:
                data.drop_unused_columns(given)
            call.terms = {
                "the function": "kmeans",
                "k": k,
                "init": ("a callable" if callable(init) else "an array") if given else init,
                "algorithm": algorithm,
                "n_init": n_init,
                "max_iter": max_iter,
                "tol": tol,
                "compute_labels": bool(compute_labels),
            }
        call.require_rows(k, of_any_weight=True)
        starts = [call.load_centers(matrix, "init") for matrix in given] or [init] * n_init
        is_local = algorithm == "local" or (algorithm == "auto" and not given)
        report = None if callback is None else call.exporting(callback)
        options = Options(max_iter, tol, keys, call.progress, report, compute_labels)
        fit = call.run(lambda rows: best_fit(rows, k, starts, is_local, options))
        warn_if_few_distinct(fit.distinct, k, 0, stacklevel=2)
        labels = inertia = None
        if compute_labels and fit.inertia is not None:
            labels, inertia = call.per_row(distances.LABELS), data.export_numbers(fit.inertia)
        n_iter = data.export_numbers(fit.iterations)
        return KMeansResult(call.export(fit.centers), labels, inertia, n_iter)


def check_options(algorithm: Any, compute_labels: Any, callback: Any) -> None:
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {list(ALGORITHMS)}, not {algorithm!r}")
    if not isinstance(compute_labels, bool | np.bool_):
        raise TypeError(f"compute_labels must be True or False, not {compute_labels!r}")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be None or a callable, not {callback!r}")


def check_init(init: Any, X: Any, k: int, runs: int, key: int, data: Input) -> list[Matrix]:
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
    matrices = [data.check_centers(array, "init") for array in arrays]
    for matrix in matrices:
        if matrix.shape[0] != k * data.count:
            raise ValueError(f"init has {matrix.shape[0] // data.count} rows, but k={k}")
    return matrices
