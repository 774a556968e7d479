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
    """What `kmeans` returns. For B problems, see `kmeans` for the shapes.

    Attributes:
        centers: The (k, d) centers.
        labels: Each row's nearest center, as int64. None with `compute_labels=False`.
        inertia: The weighted sum of squared distances to those centers. None without labels.
        n_iter: The number of iterations of the best run.

    Example:
        >>> import gpuseed
        >>> result = gpuseed.kmeans([[0.0], [2.0]], 1)
        >>> result.centers.tolist(), result.labels.tolist(), result.inertia
        ([[1.0]], [0, 0], 2.0)
    """

    centers: Any
    labels: Any
    inertia: Any
    n_iter: Any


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
    """Computes the squared distance from every row of X to every center.

    Args:
        X: The (n, d) rows, in any 2-D form that `kmeans` takes.
        centers: A (k, d) array.
        metric: "euclidean", or "cosine" to scale both to length 1, which gives 2 − 2·cos.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. None computes where X
            is.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Returns:
        An (n, k) array of the same kind as X, on its device.

    Raises:
        ValueError: An array has NaN, infinity or a wrong shape, or an argument has a wrong value.
        TypeError: An array does not hold real numbers, or an argument has a wrong type.
        RuntimeError: A GPU is needed, but CuPy or the GPU cannot be used.

    Example:
        >>> import gpuseed
        >>> gpuseed.squared_distances([[0, 0], [3, 4]], [[0, 0], [3, 0]]).tolist()
        [[0.0, 9.0], [25.0, 16.0]]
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
    """Finds the nearest center to each row of X. A tie goes to the center with the lower number.

    Args:
        X: The (n, d) rows, in any form that `kmeans` takes, or (B, n, d) for B problems.
        centers: A (k, d) array, or (B, k, d) for B problems.
        top: If given, finds this many nearest centers for each row, nearest first.
        offsets: B + 1 row numbers, from 0 to n, that cut a 2-D X into B problems.
        metric: "euclidean", or "cosine" to scale both to length 1, which gives 2 − 2·cos.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. None computes where X
            is.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Returns:
        The int64 labels and the squared distances, as arrays of the same kind as X, on its device.
        Each has the shape (n,), or (B, n) for a 3-D X. `top` adds a last axis of that length.

    Raises:
        ValueError: An array has NaN, infinity or a wrong shape, `top` is more than k, or another
            argument has a wrong value.
        TypeError: An array does not hold real numbers, or an argument has a wrong type.
        RuntimeError: A GPU is needed, but CuPy or the GPU cannot be used.

    Example:
        >>> import gpuseed
        >>> labels, distances = gpuseed.assign([[1], [8]], [[0], [10]])
        >>> labels.tolist(), distances.tolist()
        ([0, 1], [1.0, 4.0])
        >>> gpuseed.assign([[1], [8]], [[0], [10]], top=2)[0].tolist()
        [[0, 1], [1, 0]]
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


def inertia_of(X: Any, centers: Any, **about_X: Any) -> float:
    """Unlike `assign`, it takes weights, so the distance of a row of weight 0 may overflow."""
    with Call() as call:
        targets = _open_with_centers(call, X, centers, **about_X)[0]

        def task(rows: Rows) -> float:
            call.progress.start("Assigning", rows.summary.n, "row")
            return float(distances.assign(rows, targets).potential)

        return call.run(task)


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
    """Clusters the rows of X by k-means, or solves B independent k-means problems at once.

    Args:
        X: The (n, d) rows: a NumPy or CuPy array, a torch tensor, a memmap, a sparse matrix, a data
            frame, a Dask array, or a list of 2-D shards. A (B, n, d) array is B problems.
        k: The number of centers.
        init: "k-means++" (greedy), "exact" (classical k-means++), "afkmc2", "random", an array of
            the centers' shape, or a callable `init(X, k, random_state=RandomState)` that returns
            one. "auto" picks "k-means++" or "exact" by the size of the problem.
        algorithm: "local" for local search, or "lloyd" or "elkan" for Lloyd's algorithm. "auto" is
            "lloyd" if `init` is an array or a callable, and else "local".
        n_init: The number of runs, of which the lowest inertia wins. An array as `init` runs once.
        max_iter: The maximum number of iterations in a run.
        tol: Local search stops when an iteration lowers the inertia by less than this fraction.
            Lloyd stops, as in scikit-learn, when the centers' squared moves sum to at most `tol`
            times the mean variance of the columns.
        sample_weight: A weight for each row, none negative: (n,), or (B, n) for a 3-D X.
        offsets: B + 1 row numbers, from 0 to n, that cut a 2-D X into B problems.
        metric: "euclidean", or "cosine" for spherical k-means, whose centers have length 1.
        compute_labels: False skips the last exact pass. The labels and the inertia are then None.
        callback: Called as `callback(iteration, centers, inertia)` after each iteration, with a
            copy of the centers. Under local search the inertia is an estimate. If it returns
            True, the run stops. With `group`, only the first rank's is called.
        random_state: An integer, a RandomState, a NumPy or torch Generator, or None for a new seed.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. None computes where X
            is.
        group: A torch.distributed group whose ranks each pass their own rows.
            Each gets the same centers, and the labels of its own rows.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Returns:
        A `KMeansResult`: the (k, d) centers, each row's exact nearest center, the inertia, and the
        number of iterations. Centers and labels are arrays of the same kind as X, on its device.
        For B problems, the centers are (B, k, d), the labels have the shape of `sample_weight`, and
        the last two are NumPy arrays of the shape (B,).

    Raises:
        ValueError: X has NaN, infinity, a wrong shape or fewer than k rows, or an argument has a
            wrong value.
        TypeError: An array does not hold real numbers, or an argument has a wrong type.
        RuntimeError: A GPU is needed, but CuPy or the GPU cannot be used.

    Warns:
        UserWarning: X has fewer than k distinct rows, so some centers are equal.

    Example:
        >>> import numpy as np, gpuseed
        >>> X = np.array([[0.0], [2.0], [10.0], [12.0]])
        >>> centers, labels, inertia, n_iter = gpuseed.kmeans(X, 2, random_state=0)
        >>> centers[labels].tolist(), inertia
        ([[1.0], [1.0], [11.0], [11.0]], 4.0)

        Two problems of equal size, and two of unequal size:

        >>> gpuseed.kmeans(X.reshape(2, 2, 1), 1).centers.tolist()
        [[[1.0]], [[11.0]]]
        >>> gpuseed.kmeans(X, 1, offsets=[0, 3, 4]).centers.tolist()
        [[[4.0]], [[12.0]]]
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
