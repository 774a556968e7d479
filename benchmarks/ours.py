"""gpuseed behind the signatures of `benchmarks.peers`, for any kind of X.

The clock covers the whole public call, and stops once the device is idle.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gpuseed
from benchmarks.peers import Result
from benchmarks.timing import LLOYD_ITERATIONS, best_of, job


def to_numpy(array: Any) -> np.ndarray:
    if hasattr(array, "cpu"):
        return array.cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def timed_call(function: Callable[..., Any], X: Any, *arguments: Any, **options: Any) -> Any:
    """The seconds that the call takes, and its value."""
    on_gpu = options.get("device") == "cuda" or "cuda" in str(getattr(X, "device", "")).lower()

    def now() -> float:
        if on_gpu:
            import cupy

            cupy.cuda.Device().synchronize()
        return time.perf_counter()

    start = now()
    value = function(X, *arguments, **options)
    return now() - start, value


def _seed(seeder: Callable[..., Any], X: Any, k: int, seed: int = 0, **options: Any) -> Result:
    seconds, centers = timed_call(seeder, X, k, random_state=seed, **options)
    return Result(seconds, to_numpy(centers))


def _assign(X: Any, centers: Any, **options: Any) -> Result:
    seconds, (labels, _) = timed_call(gpuseed.assign, X, centers, **options)
    return Result(seconds, labels=to_numpy(labels))


def _distances(X: Any, centers: Any, **options: Any) -> Result:
    return Result(timed_call(gpuseed.squared_distances, X, centers, **options)[0])


def _fit(X: Any, k: int, seed: int = 0, max_iter: int = 300, **options: Any) -> Result:
    seconds, fit = timed_call(gpuseed.kmeans, X, k, max_iter=max_iter, random_state=seed, **options)
    return Result(seconds, to_numpy(fit.centers), n_iter=fit.n_iter)


def _lloyd(X: Any, centers: Any, iterations: int, **options: Any) -> Result:
    return _fit(X, len(centers), max_iter=iterations, init=centers, tol=0, **options)


def fit_estimator(X: Any, k: int, seed: int = 0, max_iter: int = 300) -> Result:
    model = gpuseed.KMeans(k, max_iter=max_iter, random_state=seed)
    seconds, _ = timed_call(model.fit, X)
    return Result(seconds, to_numpy(model.cluster_centers_), n_iter=model.n_iter_)


SEEDERS: dict[str, Callable[..., Any]] = {
    "afkmc2": gpuseed.afkmc2,
    "kmeanspp": partial(gpuseed.kmeanspp, n_local_trials=1),
    "greedy": gpuseed.kmeanspp,
}
OURS: dict[str, Callable[..., Result]] = {
    **{task: partial(_seed, seeder) for task, seeder in SEEDERS.items()},
    "assign": _assign,
    "lloyd": _lloyd,
    "fit": _fit,
    "distances": _distances,
}


def time_ours(
    task: str, X: Any, k: int, iterations: int = LLOYD_ITERATIONS, **options: Any
) -> Result:
    """The best of a few runs, since the first may compile kernels. One over 10 s runs once."""
    run = partial(job(task, X, iterations), partial(OURS[task], **options), k)
    first = run()
    return first if first.seconds > 10 else min(first, best_of(run, 1.5), key=lambda r: r.seconds)
