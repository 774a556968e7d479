"""The public seeders."""

from __future__ import annotations

import warnings
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from . import arguments
from .algorithms.seeding import seed as seeders
from .backends.records import HostArray
from .call import Call
from .data.rows import Rows

if TYPE_CHECKING:
    from .arguments import RandomState

KMC2_CHAIN_LENGTH = 200

# The estimator sets scikit-learn's class here. Catching the warning would not be thread-safe.
few_distinct_category = ContextVar[type[Warning]]("few_distinct_category", default=UserWarning)

# Each seeder with the name and limit of its own argument.
_SEEDERS: dict[str, tuple[Any, str, int]] = {
    "afkmc2": (seeders.afkmc2, "chain_length", arguments.MAX_STEPS),
    "kmc2": (seeders.kmc2, "chain_length", arguments.MAX_STEPS),
    "kmeanspp": (seeders.kmeanspp, "n_local_trials", arguments.MAX_TRIALS),
}


def afkmc2(
    X: Any,
    k: int,
    *,
    chain_length: int | None = None,
    sample_weight: Any = None,
    initial_centers: Any = None,
    offsets: Any = None,
    metric: str = "euclidean",
    random_state: RandomState = None,
    return_indices: bool = False,
    device: Any = None,
    group: Any = None,
    progress: bool | None = None,
) -> Any:
    """Picks k rows of X as initial centers by AFK-MC². On most data it makes one pass over X.

    Args:
        X: The (n, d) rows, in any form that `kmeans` takes, or (B, n, d) for B problems.
        k: The number of centers, including `initial_centers`.
        chain_length: The number of steps in each Markov chain. With None, each chain runs until its
            result is an exact k-means++ sample.
        sample_weight: A weight for each row, none negative: (n,), or (B, n) for a 3-D X.
        initial_centers: m centers that come first: (m, d), or (B, m, d) for B problems.
        offsets: B + 1 row numbers, from 0 to n, that cut a 2-D X into B problems.
        metric: "euclidean", or "cosine" to work on rows scaled to length 1, and return those.
        random_state: An integer, a RandomState, a NumPy or torch Generator, or None for a new seed.
            With an integer s, problem b gets the centers of a single call with s + b.
        return_indices: Whether to return the indices of the chosen rows too.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. None computes where X
            is.
        group: A torch.distributed group whose ranks each pass their own rows.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Returns:
        The (k, d) or (B, k, d) centers, as a new array of the same kind as X, on its device. With
        `return_indices`, a pair of that and the int64 indices of the centers after the initial
        ones. Indices count within their own problem.

    Raises:
        ValueError: X has NaN, infinity, a wrong shape or too few rows of positive weight, or an
            argument has a wrong value.
        TypeError: An array does not hold real numbers, or an argument has a wrong type.
        RuntimeError: A GPU is needed, but CuPy or the GPU cannot be used.

    Warns:
        UserWarning: X has fewer than k distinct rows, so some centers are equal.

    Example:
        >>> import numpy as np, gpuseed
        >>> X = np.array([[0.0], [0.0], [5.0], [5.0]])
        >>> sorted(gpuseed.afkmc2(X, 2, random_state=0).tolist())
        [[0.0], [5.0]]
        >>> gpuseed.afkmc2(X, 1, offsets=[0, 2, 4]).tolist()
        [[[0.0]], [[5.0]]]
    """
    return _seed(
        "afkmc2",
        chain_length,
        X,
        k,
        random_state=random_state,
        return_indices=return_indices,
        initial_centers=initial_centers,
        group=group,
        takes_batch=True,
        offsets=offsets,
        weights=sample_weight,
        metric=metric,
        device=device,
        progress=progress,
    )


def kmeanspp(
    X: Any,
    k: int,
    *,
    n_local_trials: int | None = None,
    sample_weight: Any = None,
    initial_centers: Any = None,
    offsets: Any = None,
    metric: str = "euclidean",
    random_state: RandomState = None,
    return_indices: bool = False,
    device: Any = None,
    group: Any = None,
    progress: bool | None = None,
) -> Any:
    """Picks k rows of X as initial centers by greedy or classical k-means++.

    Args:
        X: The (n, d) rows, in any form that `kmeans` takes, or (B, n, d) for B problems.
        k: The number of centers, including `initial_centers`.
        n_local_trials: The number of candidates for each center, of which the best is kept. 1 is
            classical k-means++, the fastest seeder. None picks a number that gives seeds at least
            as good as scikit-learn's on average.
        sample_weight: A weight for each row, none negative: (n,), or (B, n) for a 3-D X.
        initial_centers: m centers that come first: (m, d), or (B, m, d) for B problems.
        offsets: B + 1 row numbers, from 0 to n, that cut a 2-D X into B problems.
        metric: "euclidean", or "cosine" to work on rows scaled to length 1, and return those.
        random_state: An integer, a RandomState, a NumPy or torch Generator, or None for a new seed.
            With an integer s, problem b gets the centers of a single call with s + b.
        return_indices: Whether to return the indices of the chosen rows too.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. None computes where X
            is.
        group: A torch.distributed group whose ranks each pass their own rows.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Returns:
        The (k, d) or (B, k, d) centers, as a new array of the same kind as X, on its device. With
        `return_indices`, a pair of that and the int64 indices of the centers after the initial
        ones. Indices count within their own problem.

    Raises:
        ValueError: X has NaN, infinity, a wrong shape or too few rows of positive weight, or an
            argument has a wrong value.
        TypeError: An array does not hold real numbers, or an argument has a wrong type.
        RuntimeError: A GPU is needed, but CuPy or the GPU cannot be used.

    Warns:
        UserWarning: X has fewer than k distinct rows, so some centers are equal.

    Example:
        >>> import numpy as np, gpuseed
        >>> X = np.array([[0.0], [0.0], [5.0], [5.0]])
        >>> gpuseed.kmeanspp(X, 2, initial_centers=[[0.0]]).tolist()
        [[0.0], [5.0]]
        >>> gpuseed.kmeanspp(X.reshape(2, 2, 1), 1).tolist()
        [[[0.0]], [[5.0]]]
    """
    return _seed(
        "kmeanspp",
        n_local_trials,
        X,
        k,
        random_state=random_state,
        return_indices=return_indices,
        initial_centers=initial_centers,
        group=group,
        takes_batch=True,
        offsets=offsets,
        weights=sample_weight,
        metric=metric,
        device=device,
        progress=progress,
    )


def kmc2(
    X: Any,
    k: int,
    chain_length: int | None = None,
    afkmc2: bool = True,
    random_state: RandomState = None,
    weights: Any = None,
    *,
    return_indices: bool = False,
    device: Any = None,
    progress: bool | None = None,
) -> Any:
    """Picks k rows of X as initial centers. It replaces `kmc2.kmc2`, by the authors of AFK-MC².

    Args:
        X: The (n, d) rows, in any 2-D form that `kmeans` takes.
        k: The number of centers.
        chain_length: The number of steps in each Markov chain. None is 200 for K-MC², and for
            AFK-MC² as many as give an exact k-means++ sample.
        afkmc2: True runs `gpuseed.afkmc2`. False runs K-MC², which makes no pass over X, and so
            checks only the rows that it draws.
        random_state: An integer, a RandomState, a NumPy or torch Generator, or None for a new seed.
        weights: n weights, none negative.
        return_indices: Whether to return the indices of the chosen rows too.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. None computes where X
            is.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Returns:
        The (k, d) centers, as a new array of the same kind as X, on its device. With
        `return_indices`, a pair of that and the int64 indices.

    Raises:
        ValueError: X has NaN, infinity, a wrong shape or too few rows of positive weight, or an
            argument has a wrong value.
        TypeError: An array does not hold real numbers, or an argument has a wrong type.
        RuntimeError: A GPU is needed, but CuPy or the GPU cannot be used.

    Warns:
        UserWarning: X has fewer than k distinct rows, so some centers are equal.

    Example:
        >>> import gpuseed
        >>> sorted(gpuseed.kmc2([[0.0], [0.0], [5.0]], 2, afkmc2=False, random_state=0).tolist())
        [[0.0], [5.0]]
    """
    if not afkmc2 and chain_length is None:
        chain_length = KMC2_CHAIN_LENGTH
    return _seed(
        "afkmc2" if afkmc2 else "kmc2",
        chain_length,
        X,
        k,
        random_state=random_state,
        return_indices=return_indices,
        weights=weights,
        weights_name="weights",
        device=device,
        progress=progress,
    )


def warn_if_few_distinct(counts: HostArray, k: int, given: int, stacklevel: int) -> None:
    """`counts` are each problem's distinct centers."""
    if counts.min() < k:
        first, beside = int((counts < k).argmax()), " beside the initial centers" if given else ""
        which = "X" if len(counts) == 1 else f"Problem {first}"
        message = (
            f"{which} has only {counts[first] - given} distinct rows{beside}, too few for k={k}"
        )
        if others := np.count_nonzero(counts < k) - 1:
            message += f", like {others} more of the {len(counts)} problems"
        warnings.warn(message, few_distinct_category.get(), stacklevel + 1)


def _seed(
    seeder: str,
    option: Any,
    X: Any,
    k: Any,
    *,
    random_state: Any,
    return_indices: bool,
    initial_centers: Any = None,
    group: Any = None,
    **about_X: Any,
) -> Any:
    make_method, option_name, most = _SEEDERS[seeder]
    with Call(group) as call:
        with call.checking(X, **about_X) as data:
            k, given = arguments.whole_number("k", k, arguments.MAX_CENTERS), 0
            option = arguments.optional_whole_number(option_name, option, most)
            if initial_centers is not None:
                initial = data.check_centers(initial_centers, "initial_centers")
                given = initial.shape[0] // data.count
            if given > k:
                raise ValueError(f"k={k} is fewer than the {given} initial_centers")
            keys = arguments.random_keys(random_state, data.count)
            if group is None:
                data.drop_unused_columns([initial] if given else [])
            call.terms = {
                "the function": seeder,
                "k": k,
                option_name: option,
                "the number of initial_centers": given,
            }
        call.require_rows(k, given)
        start = call.load_centers(initial, "initial_centers") if given else None

        def task(rows: Rows) -> seeders.Seeds:
            call.progress.start("Seeding", k, "center")
            return seeders.seed(rows, k, make_method(option), keys, call.progress, start)

        seeds = call.run(task)
        warn_if_few_distinct(seeds.distinct, k, given, stacklevel=3)
        centers = call.export(seeds.centers)
        return (centers, call.export(seeds.indices)) if return_indices else centers
