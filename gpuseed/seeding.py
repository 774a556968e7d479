"""The public seeders."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import arguments
from .algorithms import seed as seeders
from .call import Call
from .inputs import Input, check_centers, load_centers
from .rows.matrices import Matrix
from .rows.source import Rows

if TYPE_CHECKING:
    from .arguments import RandomState

KMC2_CHAIN_LENGTH = 200


def afkmc2(
    X: Any,
    k: int,
    *,
    chain_length: int | None = None,
    sample_weight: Any = None,
    initial_centers: Any = None,
    metric: str = "euclidean",
    random_state: RandomState = None,
    return_indices: bool = False,
    device: Any = None,
    group: Any = None,
    progress: bool | None = None,
) -> Any:
    """Picks k rows of X as k-means centers by AFK-MC², in one pass over X on most data.

    Args:
        X: An (n, d) array of any kind, or a list of them as row shards.
        k: The number of centers, `initial_centers` included.
        chain_length: Steps per Markov chain. None is endless: an exact k-means++ draw.
        sample_weight: n weights, none negative.
        initial_centers: Centers that come first.
        metric: "euclidean", or "cosine" to work on rows scaled to length 1.
        random_state: None, an integer, a RandomState or a Generator.
        return_indices: Whether to return the rows' indices too.
        device: "cpu", "cuda" or "cuda:N". None computes where X lives.
        group: A torch.distributed group whose ranks each pass their own rows.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Returns:
        A new (k, d) array of X's kind on X's device, or with `return_indices` a pair of that and
        the int64 indices of the centers after the initial ones.
    """
    return _seed(
        X,
        k,
        lambda: seeders.afkmc2(_chain_length(chain_length)),
        initial_centers,
        random_state,
        return_indices,
        weights=sample_weight,
        metric=metric,
        device=device,
        group=group,
        progress=progress,
        shared={"k": k, "the seeder": "afkmc2", "chain_length": chain_length},
    )


def kmeanspp(
    X: Any,
    k: int,
    *,
    n_local_trials: int | None = None,
    sample_weight: Any = None,
    initial_centers: Any = None,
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
        X,
        k,
        lambda: seeders.kmeanspp(
            arguments.optional_whole_number("n_local_trials", n_local_trials, arguments.MOST_TRIALS)
        ),
        initial_centers,
        random_state,
        return_indices,
        weights=sample_weight,
        metric=metric,
        device=device,
        group=group,
        progress=progress,
        shared={"k": k, "the seeder": "kmeanspp", "n_local_trials": n_local_trials},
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
) -> Any:
    """A drop-in for `kmc2.kmc2`, the function of the papers' authors.

    With `afkmc2=True` this is `gpuseed.afkmc2`. With False it is K-MC², which makes no pass over X,
    and `chain_length=None` means 200.
    """

    def method() -> seeders.Method:
        length = _chain_length(chain_length)
        return seeders.afkmc2(length) if afkmc2 else seeders.kmc2(length or KMC2_CHAIN_LENGTH)

    return _seed(
        *(X, k, method, None, random_state, return_indices),
        weights=weights,
        weights_name="weights",
        device=device,
    )


def _chain_length(value: Any) -> int | None:
    return arguments.optional_whole_number("chain_length", value, arguments.MOST_STEPS)


def warn_if_few_distinct(distinct: int, k: int, given: int, stacklevel: int) -> None:
    if distinct < k:
        beside = " beside the initial centers" if given else ""
        warnings.warn(
            f"X has only {distinct - given} distinct rows{beside}, too few for k={k}",
            UserWarning,
            stacklevel + 1,
        )


class _Settings(NamedTuple):
    k: int
    method: seeders.Method
    initial: Matrix | None
    key: int


def _seed(
    X: Any,
    k: Any,
    method: Callable[[], seeders.Method],
    initial_centers: Any,
    random_state: Any,
    return_indices: bool,
    **options: Any,
) -> Any:
    def check(data: Input) -> _Settings:
        count, initial = arguments.whole_number("k", k, arguments.MOST_CENTERS), None
        if initial_centers is not None:
            initial = check_centers(initial_centers, "initial_centers", data)
            if initial.shape[0] > count:
                raise ValueError(f"k={k} is fewer than the {initial.shape[0]} initial_centers")
        return _Settings(count, method(), initial, arguments.random_key(random_state))

    with Call(X, check, **options) as call:
        k, extend, initial, key = call.settings
        given = 0 if initial is None else initial.shape[0]
        call.require_rows(k, given)

        def task(rows: Rows) -> seeders.Seeds:
            call.progress.start("Seeding", k, "center")
            start = load_centers(initial, "initial_centers", rows) if initial and given else None
            return seeders.seed(rows, k, extend, key, call.progress, start)

        seeds = call.run(task)
        warn_if_few_distinct(seeds.distinct, k, given, stacklevel=3)
        centers = call.export(seeds.centers)
        return (centers, call.export(seeds.indices)) if return_indices else centers
