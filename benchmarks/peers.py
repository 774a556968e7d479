"""The CPU libraries that gpuseed is compared with, behind one signature for each task.

    for peer in installed("greedy"):
        result = peer.run(X, k, seed=0)
        print(peer.name, result.seconds, cost(X, result.centers))

    task         arguments of `run`                result, beside `seconds`
    afkmc2       X, k, seed=0, chain_length=50     centers
    kmeanspp     X, k, seed=0                      centers
    greedy       X, k, seed=0                      centers
    assign       X, centers                        labels
    lloyd        X, centers, iterations            centers, their labels, n_iter
    fit          X, k, seed=0, max_iter=300        centers, their labels, n_iter
    codebook     X, k, seed=0, iterations=None     centers, at the library's defaults
    distances    X, centers                        distances, (n, k) and squared
    dask         X (a Dask array), k, seed=0       centers

`seconds` leaves out imports and any conversion of X to the type that a library needs. A library's
first call also starts its threads, so warm each peer up on a few rows.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """The time of one run, and whichever outputs its task has."""

    seconds: float
    centers: np.ndarray | None = None
    labels: np.ndarray | None = None
    distances: np.ndarray | None = None
    n_iter: int | None = None


@dataclass(frozen=True)
class Peer:
    """One library's way to do one task. `note` is what a reader of its timings should know."""

    name: str
    module: str
    run: Callable[..., Result]
    note: str = ""


def installed(task: str, registry: Mapping[str, Sequence[Peer]] | None = None) -> list[Peer]:
    """Return the peers for `task` whose library is installed, without importing any."""
    peers = (PEERS if registry is None else registry)[task]
    return [peer for peer in peers if importable(peer.module)]


def named(task: str, name: str) -> Peer:
    return next(peer for peer in PEERS[task] if peer.name == name)


def importable(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def greedy_trials(k: int) -> int:
    """Return scikit-learn's number of candidates for each center, which every greedy peer uses."""
    return 2 + int(math.log(k))


def cost(X: np.ndarray, centers: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the weighted sum of squared distances from rows to their nearest center, in float64.

    A matrix product picks each row's center, and a direct difference measures the distance, so a
    row that equals a center costs 0 however large its values.
    """
    centers = np.asarray(centers, np.float64)
    # The product cancels far from the origin. Outliers cannot drag the median away from the bulk.
    origin = np.median(centers, axis=0)
    shifted = centers - origin
    half_norms = 0.5 * _squared_norms(shifted)
    step = max(128, (1 << 19) // max(centers.shape))
    total = 0.0
    for start in range(0, len(X), step):
        rows = np.asarray(X[start : start + step], np.float64)
        scores = (rows - origin) @ shifted.T
        scores -= half_norms
        distances = _squared_norms(rows - centers[scores.argmax(axis=1)])
        if weights is not None:
            distances *= weights[start : start + step]
        total += float(distances.sum())
    return total


@functools.cache
def import_faiss() -> ModuleType:
    """Import faiss with the BLAS kernels that suit this CPU. Call it before any `import faiss`.

    The faiss-cpu wheel bundles an old OpenBLAS, which takes newer x86 CPUs for a Pentium 4
    ("Prescott") and then multiplies several times slower. OpenBLAS reads the override as it loads.
    """
    from numpy._core._multiarray_umath import __cpu_features__ as features

    core = "SkylakeX" if features.get("AVX512_SKX") else "Haswell" if features.get("AVX2") else None
    if core is None or "OPENBLAS_CORETYPE" in os.environ:
        return importlib.import_module("faiss")
    os.environ["OPENBLAS_CORETYPE"] = core
    try:
        return importlib.import_module("faiss")
    finally:
        del os.environ["OPENBLAS_CORETYPE"]


def numpy_kmeanspp(X: np.ndarray, k: int, seed: int = 0, trials: int | None = 1) -> Result:
    """Time textbook k-means++, one pass for each center. `trials=None` is `greedy_trials(k)`."""
    X = _floating(X)
    n_trials = greedy_trials(k) if trials is None else trials

    def pick() -> np.ndarray:
        rng = np.random.default_rng(seed)
        norms = _squared_norms(X)

        def distances_from(rows: np.ndarray) -> np.ndarray:
            distances = (-2 * X[rows]) @ X.T  # (len(rows), n)
            distances += norms
            distances += norms[rows, None]
            return np.maximum(distances, 0, out=distances)

        chosen = [rng.integers(len(X))]
        nearest = distances_from(np.array(chosen))[0]
        for _ in range(1, k):
            cumulative = np.cumsum(nearest, dtype=np.float64)
            candidates = np.searchsorted(cumulative, rng.random(n_trials) * cumulative[-1])
            outcomes = distances_from(candidates)
            np.minimum(outcomes, nearest, out=outcomes)
            best = outcomes.sum(axis=1).argmin() if n_trials > 1 else 0
            nearest = outcomes[best]
            chosen.append(candidates[best])
        return X[chosen]

    return Result(*timed(pick))


def timed(call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


def _squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def _float32(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def _floating(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.result_type(array.dtype, np.float32))


def _faiss_seed(X: np.ndarray, k: int, seed: int = 0, chain_length: int | None = None) -> Result:
    """Run AFK-MC² if given a chain length, and else classical k-means++."""
    faiss, X = import_faiss(), _float32(X)
    seeder = faiss.ClusteringInitialization(X.shape[1], k)
    seeder.seed = seed
    if chain_length is None:
        seeder.method = faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS
    else:
        seeder.method = faiss.ClusteringInitMethod_AFK_MC2
        seeder.afkmc2_chain_length = chain_length
    centers = np.empty((k, X.shape[1]), np.float32)
    seconds, _ = timed(
        lambda: seeder.init_centroids(len(X), faiss.swig_ptr(X), faiss.swig_ptr(centers))
    )
    return Result(seconds, centers)


def _faiss_assign(X: np.ndarray, centers: np.ndarray) -> Result:
    index, X = import_faiss().IndexFlatL2(X.shape[1]), _float32(X)
    index.add(_float32(centers))
    seconds, (_, labels) = timed(lambda: index.search(X, 1))
    return Result(seconds, labels=labels[:, 0])


def _faiss_lloyd(X: np.ndarray, centers: np.ndarray, iterations: int) -> Result:
    X, centers = _float32(X), _float32(centers)
    # By default faiss trains on a sample of 256 rows for each center, and warns below 39.
    model = import_faiss().Kmeans(
        X.shape[1],
        len(centers),
        niter=iterations,
        min_points_per_centroid=1,
        max_points_per_centroid=len(X) // len(centers) + 1,
    )

    def train_and_label() -> np.ndarray:
        model.train(X, init_centroids=centers)
        return model.assign(X)[1]

    seconds, labels = timed(train_and_label)
    return Result(seconds, model.centroids, labels, n_iter=len(model.obj))


def _faiss_codebook(X: np.ndarray, k: int, seed: int = 0, iterations: int | None = None) -> Result:
    options, X = {} if iterations is None else {"niter": iterations}, _float32(X)
    model = import_faiss().Kmeans(X.shape[1], k, seed=1234 + seed, **options)
    seconds, (_, (_, labels)) = timed(lambda: (model.train(X), model.assign(X)))
    return Result(seconds, model.centroids, labels, n_iter=len(model.obj))


def _superkmeans(X: np.ndarray, k: int, seed: int = 0, iterations: int | None = None) -> Result:
    """With `iterations`, its flat mode."""
    from superkmeans import SuperKMeans

    options = {} if iterations is None else {"hierarchical": False, "iters": iterations}
    model, X = SuperKMeans(k, X.shape[1], seed=42 + seed, **options), _float32(X)
    return Result(*timed(lambda: model.train(X)))


def _faiss_distances(X: np.ndarray, centers: np.ndarray) -> Result:
    faiss, X, centers = import_faiss(), _float32(X), _float32(centers)
    seconds, distances = timed(lambda: faiss.pairwise_distances(X, centers))
    return Result(seconds, distances=distances)


def _sklearn_seed(X: np.ndarray, k: int, seed: int = 0, trials: int | None = None) -> Result:
    from sklearn.cluster import kmeans_plusplus

    X = _floating(X)
    return Result(
        *timed(lambda: kmeans_plusplus(X, k, random_state=seed, n_local_trials=trials)[0])
    )


def _sklearn_distances(X: np.ndarray, centers: np.ndarray) -> Result:
    from sklearn.metrics.pairwise import euclidean_distances

    X, centers = _floating(X), _floating(centers)
    seconds, distances = timed(lambda: euclidean_distances(X, centers, squared=True))
    return Result(seconds, distances=distances)


def _estimator(package: str, k: int, **options: Any) -> Any:
    """Return the KMeans of "sklearn" or "sklearnex". Importing the second patches nothing."""
    return importlib.import_module(f"{package}.cluster").KMeans(k, n_init=1, **options)


def _timed_fit(model: Any, X: np.ndarray) -> Result:
    X = _floating(X)
    seconds, _ = timed(lambda: model.fit(X))
    return Result(seconds, model.cluster_centers_, model.labels_, n_iter=model.n_iter_)


def _estimator_assign(package: str, X: np.ndarray, centers: np.ndarray) -> Result:
    X = _floating(X)
    centers = np.asarray(centers, X.dtype)
    # Only a fitted model predicts. Fitting to the centers leaves them in place, and they go in
    # twice because oneDAL hands the work back to scikit-learn unless n > k.
    model = _estimator(package, len(centers), init=centers, max_iter=1)
    model.fit(np.concatenate([centers, centers]))
    model.cluster_centers_ = centers
    seconds, labels = timed(lambda: model.predict(X))
    return Result(seconds, labels=labels)


def _estimator_lloyd(package: str, X: np.ndarray, centers: np.ndarray, iterations: int) -> Result:
    model = _estimator(package, len(centers), init=centers, max_iter=iterations, tol=0)
    return _timed_fit(model, X)


def _estimator_fit(
    package: str, X: np.ndarray, k: int, seed: int = 0, max_iter: int = 300
) -> Result:
    return _timed_fit(_estimator(package, k, max_iter=max_iter, random_state=seed), X)


def _onedal_seed(X: np.ndarray, k: int, seed: int = 0, trials: int | None = None) -> Result:
    from onedal.cluster import KMeansInit

    X = _floating(X)
    seeder = KMeansInit(k, seed=seed, local_trials_count=trials or greedy_trials(k))
    return Result(*timed(lambda: seeder.compute(X)))


def _fastkmeanspp_seed(X: np.ndarray, k: int, seed: int = 0, trials: int | None = None) -> Result:
    from fastkmeanspp import KMeans

    X = _float32(X)
    model = KMeans(k, n_local_trials=trials, random_state=seed)
    # Its public `fit` always runs Lloyd iterations too.
    return Result(*timed(lambda: model._init_centroids(X)))


def _qkmeans_seed(X: np.ndarray, k: int, seed: int = 0, search: str = "lsh") -> Result:
    from qkmeans import QKMeansSeeding

    # It takes a seed of 0 to mean an unseeded run.
    model = QKMeansSeeding(k, anns=search, random_state=seed + 1).fit(X)
    # `fit` also converts X to float64 and computes the cost, so use the library's own clocks.
    milliseconds = model.preprocess_time_ + model.seeding_time_
    return Result(milliseconds / 1000, X[model.center_indices_])


def _dask_ml_seed(X: Any, k: int, seed: int = 0, as_published: bool = False) -> Result:
    from dask_ml.cluster.k_means import k_init

    # dask-ml's "factor" is the number of candidates in a round, not a multiple of k.
    options = {"oversampling_factor": 2 * k, "max_iter": 5} if as_published else {}
    return Result(*timed(lambda: k_init(X, k, "k-means||", random_state=seed, **options)))


def _estimators(run: Callable[..., Result]) -> tuple[Peer, Peer]:
    return (
        Peer("scikit-learn", "sklearn", partial(run, "sklearn")),
        Peer("oneDAL", "sklearnex", partial(run, "sklearnex")),
    )


PEERS: dict[str, tuple[Peer, ...]] = {
    "afkmc2": (Peer("faiss", "faiss", partial(_faiss_seed, chain_length=50)),),
    "kmeanspp": (
        Peer("faiss", "faiss", _faiss_seed),
        Peer("scikit-learn", "sklearn", partial(_sklearn_seed, trials=1)),
        Peer("oneDAL", "onedal", partial(_onedal_seed, trials=1)),
        Peer("fastkmeanspp", "fastkmeanspp", partial(_fastkmeanspp_seed, trials=1)),
        Peer(
            "qkmeans",
            "qkmeans",
            _qkmeans_seed,
            "approximate: hashed nearest centers, and a uniform draw after too many rejections",
        ),
        Peer(
            "qkmeans (brute force)",
            "qkmeans",
            partial(_qkmeans_seed, search="brute_force"),
            "approximate: a uniform draw after too many rejections",
        ),
        Peer("NumPy loop", "numpy", numpy_kmeanspp),
    ),
    "greedy": (
        Peer("scikit-learn", "sklearn", _sklearn_seed),
        Peer("oneDAL", "onedal", _onedal_seed),
        Peer("fastkmeanspp", "fastkmeanspp", _fastkmeanspp_seed),
        Peer("NumPy loop", "numpy", partial(numpy_kmeanspp, trials=None)),
    ),
    "assign": (Peer("faiss", "faiss", _faiss_assign), *_estimators(_estimator_assign)),
    "lloyd": (Peer("faiss", "faiss", _faiss_lloyd), *_estimators(_estimator_lloyd)),
    "fit": _estimators(_estimator_fit),
    "codebook": (
        Peer("faiss", "faiss", _faiss_codebook, "it trains on 256 rows a center, and labels all"),
        Peer("SuperKMeans", "superkmeans", _superkmeans, "it returns no labels"),
    ),
    "distances": (
        Peer("faiss", "faiss", _faiss_distances),
        Peer("scikit-learn", "sklearn", _sklearn_distances),
    ),
    "dask": (
        Peer(
            "dask-ml",
            "dask_ml",
            _dask_ml_seed,
            "its defaults find about 50 centers by k-means||, and the rest are random rows",
        ),
        Peer(
            "dask-ml (5 rounds of 2k)",
            "dask_ml",
            partial(_dask_ml_seed, as_published=True),
            "its centers are means of the candidates, not rows, which lowers their cost",
        ),
    ),
}
