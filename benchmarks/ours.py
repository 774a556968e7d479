"""gpuseed behind the signatures of `benchmarks.peers`, for any kind of X."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import gpuseed
from benchmarks.peers import LLOYD_ITERATIONS, TOP, stream
from benchmarks.timing import Result, timed, timed_only

SEEDERS: dict[str, Callable[..., Any]] = {
    "afkmc2": gpuseed.afkmc2,
    "kmeanspp": partial(gpuseed.kmeanspp, n_local_trials=1),
    "greedy": gpuseed.kmeanspp,
}


def _seed(seeder: Callable[..., Any], X: Any, k: int, seed: int = 0, **options: Any) -> Result:
    return timed(lambda: seeder(X, k, random_state=seed, **options))


def _fit(X: Any, k: int, seed: int = 0, **options: Any) -> Result:
    return timed(lambda: gpuseed.kmeans(X, k, random_state=seed, **options).centers)


def _lloyd(X: Any, centers: Any, max_iter: int = LLOYD_ITERATIONS, **options: Any) -> Result:
    return _fit(X, centers.shape[-2], init=centers, max_iter=max_iter, tol=0, **options)


def _partial_fit(X: Any, k: int, seed: int = 0, device: Any = None, **options: Any) -> Result:
    return stream(gpuseed.KMeans(k, random_state=seed, device=device), X, **options)


OURS: dict[str, Callable[..., Result]] = {
    **{task: partial(_seed, seeder) for task, seeder in SEEDERS.items()},
    "kmc2": partial(_seed, gpuseed.kmc2, afkmc2=False),
    "assign": partial(timed_only, gpuseed.assign),
    "top": partial(timed_only, gpuseed.assign, top=TOP),
    "distances": partial(timed_only, gpuseed.squared_distances),
    "lloyd": _lloyd,
    "fit": _fit,
    "partial_fit": _partial_fit,
}
