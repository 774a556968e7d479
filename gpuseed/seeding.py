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
    """Picks k rows of X as k-means centers by AFK-MC², in one pass over X on most data.

    Args:
        X: An (n, d) array of any kind, or a list of them as row shards. A (B, n, d) array is
            B problems: then centers are (B, k, d) and weights (B, n), and with an integer seed s,
            problem b gets the result of a single call with s + b.
        k: The number of centers, `initial_centers` included.
        chain_length: Steps per Markov chain. None is endless: an exact k-means++ draw.
        sample_weight: n weights, none negative.
        initial_centers: Centers that come first.
        offsets: B + 1 row numbers that cut a 2-D X into B problems of any sizes.
        metric: "euclidean", or "cosine" to work on rows scaled to length 1.
        random_state: None, an integer, a RandomState, or a NumPy or torch Generator.
        return_indices: Whether to return the rows' indices too.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. None computes where
            X lives.
        group: A torch.distributed group whose ranks each pass their own rows.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Returns:
        A new (k, d) array of X's kind on X's device, or with `return_indices` a pair of that and
        the int64 indices of the centers after the initial ones.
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
    """Picks k rows of X as k-means centers by greedy or classical k-means++.

    `n_local_trials` is the number of candidates per center, of which the best is kept. 1 is exactly
    classical k-means++, and the fastest seeder here. None matches or beats the cost of
    scikit-learn's seeding. The other arguments and the result are those of `afkmc2`.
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
    """A drop-in for `kmc2.kmc2`, the function of the papers' authors.

    With `afkmc2=True` this is `gpuseed.afkmc2`. With False it is K-MC², which makes no pass over X,
    and `chain_length=None` means 200.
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
