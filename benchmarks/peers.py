"""The CPU libraries that gpuseed is compared with, behind one signature for each task.

    task                             arguments of `run`
    afkmc2, kmc2, kmeanspp, greedy   X, k, seed=0
    fit                              X, k, seed=0, and max_iter in place of the library's default
    partial_fit                      X, k, seed=0, batch_size=BATCH_SIZE
    assign, top, distances           X, centers
    lloyd                            X, centers, max_iter=LLOYD_ITERATIONS

A time leaves out imports and any conversion of X to the type that a library needs. `lloyd` and
`fit` include labelling all rows, except with SuperKMeans and faiss's ProductQuantizer.
"""

from __future__ import annotations

import functools
import importlib
import math
import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import Result, best_of, timed, timed_only

LLOYD_ITERATIONS, TOP, BATCH_SIZE = 10, 5, 5000


class Peer(NamedTuple):
    """One library's way to do one task."""

    name: str
    module: str
    run: Callable[..., Result]
    usual: bool = True  # If not, only the cases that name it run it.
    power: int = 1  # Of k, that its time grows with.
    takes_ours: bool = False  # X as gpuseed gets it, and not one plain problem at a time.
    compiles: bool = False  # For each k.


def named(task: str, name: str) -> Peer:
    return next(peer for peer in PEERS[task] if peer.name == name)


def greedy_trials(k: int) -> int:
    """Return scikit-learn's number of candidates for each center, which every greedy peer uses."""
    return 2 + int(math.log(k))


def cost(X: np.ndarray, centers: np.ndarray) -> float:
    """Return the sum of squared distances from rows to their nearest center, in float64.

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

    return timed(pick)


def stream(model: Any, X: Any, batch_size: int = BATCH_SIZE) -> Result:
    batches = [X[start : start + batch_size] for start in range(0, X.shape[0], batch_size)]
    return timed(lambda: [model.partial_fit(batch) for batch in batches][-1].cluster_centers_)


def _squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def _float32(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def _floating(X: Any) -> Any:
    return X.astype(np.result_type(X.dtype, np.float32), copy=False)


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
    pointers = faiss.swig_ptr(X), faiss.swig_ptr(centers)
    return Result(timed_only(seeder.init_centroids, len(X), *pointers).seconds, centers)


def _faiss_search(X: np.ndarray, centers: np.ndarray, top: int = 1) -> Result:
    index = import_faiss().IndexFlatL2(X.shape[1])
    index.add(_float32(centers))
    return timed_only(index.search, _float32(X), top)


def _faiss_distances(X: np.ndarray, centers: np.ndarray) -> Result:
    return timed_only(import_faiss().pairwise_distances, _float32(X), _float32(centers))


def _faiss_fit(
    X: np.ndarray, k: int, seed: int = 0, max_iter: int = 25, init: Any = None, **options: Any
) -> Result:
    """By default it trains on a sample of 256 rows for each center."""
    X, options = _float32(X), {"niter": max_iter, "min_points_per_centroid": 1, **options}
    model = import_faiss().Kmeans(X.shape[1], k, seed=1234 + seed, **options)
    seconds = timed(lambda: (model.train(X, init_centroids=init), model.assign(X))).seconds
    return Result(seconds, model.centroids)


def _faiss_lloyd(X: np.ndarray, centers: np.ndarray, max_iter: int = LLOYD_ITERATIONS) -> Result:
    every_row = {"max_points_per_centroid": len(X) // len(centers) + 1}
    return _faiss_fit(X, len(centers), 0, max_iter, _float32(centers), **every_row)


def _faiss_quantizer(X: np.ndarray, k: int, seed: int, max_iter: int) -> Result:
    faiss, (B, n, d) = import_faiss(), X.shape
    model = faiss.ProductQuantizer(B * d, B, k.bit_length() - 1)
    model.cp.niter, model.cp.seed = max_iter, 1234 + seed
    seconds = timed_only(model.train, _float32(X.swapaxes(0, 1).reshape(n, -1))).seconds
    return Result(seconds, faiss.vector_to_array(model.centroids).reshape(B, k, d))


def _superkmeans(X: np.ndarray, k: int, seed: int = 0, max_iter: int | None = None) -> Result:
    from superkmeans import SuperKMeans

    options = {} if max_iter is None else {"hierarchical": False, "iters": max_iter}
    model, X = SuperKMeans(k, X.shape[1], seed=42 + seed, **options), _float32(X)
    return timed(lambda: model.train(X))


def _sklearn_seed(X: Any, k: int, seed: int = 0, trials: int | None = None) -> Result:
    from sklearn.cluster import kmeans_plusplus

    X = _floating(X)
    return timed(lambda: kmeans_plusplus(X, k, random_state=seed, n_local_trials=trials)[0])


def _sklearn_distances(X: Any, centers: np.ndarray) -> Result:
    from sklearn.metrics.pairwise import euclidean_distances

    return timed_only(euclidean_distances, _floating(X), _floating(centers), squared=True)


def _sklearn_stream(X: Any, k: int, seed: int = 0, **options: Any) -> Result:
    from sklearn.cluster import MiniBatchKMeans

    return stream(MiniBatchKMeans(k, random_state=seed), _floating(X), **options)


def _estimator(package: str, k: int, **options: Any) -> Any:
    """Return the KMeans of "sklearn" or "sklearnex". Importing the second patches nothing."""
    return importlib.import_module(f"{package}.cluster").KMeans(k, n_init=1, **options)


def _estimator_fit(
    package: str, X: Any, k: int, seed: int = 0, sample_weight: Any = None, **options: Any
) -> Result:
    model, X = _estimator(package, k, random_state=seed, **options), _floating(X)
    return timed(lambda: model.fit(X, sample_weight=sample_weight).cluster_centers_)


def _estimator_lloyd(
    package: str, X: Any, centers: Any, max_iter: int = LLOYD_ITERATIONS
) -> Result:
    return _estimator_fit(package, X, len(centers), init=centers, max_iter=max_iter, tol=0)


def _estimator_assign(package: str, X: Any, centers: np.ndarray) -> Result:
    X, centers = _floating(X), _floating(centers)
    # Only a fitted model predicts. Fitting to the centers leaves them in place, and they go in
    # twice because oneDAL hands the work back to scikit-learn unless n > k.
    model = _estimator(package, len(centers), init=centers, max_iter=1)
    model.fit(np.concatenate([centers, centers]))
    model.cluster_centers_ = centers
    return timed_only(model.predict, X)


def _onedal_seed(X: np.ndarray, k: int, seed: int = 0, trials: int | None = None) -> Result:
    from onedal.cluster import KMeansInit

    seeder, X = (
        KMeansInit(k, seed=seed, local_trials_count=trials or greedy_trials(k)),
        _floating(X),
    )
    return timed(lambda: seeder.compute(X))


def _fastkmeanspp_seed(X: np.ndarray, k: int, seed: int = 0, trials: int | None = None) -> Result:
    from fastkmeanspp import KMeans

    model, X = KMeans(k, n_local_trials=trials, random_state=seed), _float32(X)
    return timed(lambda: model._init_centroids(X))  # Its public `fit` always iterates too.


def _qkmeans_seed(X: np.ndarray, k: int, seed: int = 0, search: str = "lsh") -> Result:
    """It is approximate: after too many rejections it draws uniformly."""
    from qkmeans import QKMeansSeeding

    # It takes a seed of 0 to mean an unseeded run.
    model = QKMeansSeeding(k, anns=search, random_state=seed + 1).fit(X)
    # `fit` also converts X to float64 and computes the cost, so use the library's own clocks.
    milliseconds = model.preprocess_time_ + model.seeding_time_
    return Result(milliseconds / 1000, X[model.center_indices_])


def _dask_ml_seed(X: Any, k: int, seed: int = 0) -> Result:
    """Its defaults find about 50 centers by k-means||, and the rest are random rows."""
    from dask_ml.cluster.k_means import k_init

    return timed(lambda: k_init(X, k, "k-means||", random_state=seed))


def _blas(X: np.ndarray, k: int, seed: int = 0) -> Result:
    """The time of k²·d operations at the rate of a large matrix product."""
    left, right, out = X[:4096], X[:4096].T.copy(), np.empty((min(len(X), 4096),) * 2, X.dtype)
    product = best_of(lambda: timed_only(np.matmul, left, right, out=out), 0.3)
    return Result(product.seconds * k * k / (2 * out.size), mark="~")


def _estimators(run: Callable[..., Result], suffix: str = "", **options: Any) -> list[Peer]:
    names = {"oneDAL": "sklearnex", "scikit-learn": "sklearn"}
    return [
        Peer(name + suffix, package, partial(run, package, **options), usual=not suffix)
        for name, package in names.items()
    ]


def _by_name(*peers: Peer) -> list[Peer]:
    return [peer._replace(usual=False) for peer in peers]


_AFKMC2 = Peer("faiss AFK-MC²", "faiss", partial(_faiss_seed, chain_length=50), power=2)
_SKLEARN = Peer("scikit-learn", "sklearn", partial(_sklearn_seed, trials=1))
_LOOP = Peer("NumPy loop", "numpy", numpy_kmeanspp)
_DASK_ML = Peer("dask-ml", "dask_ml", _dask_ml_seed, usual=False, takes_ours=True)
# The one that is most often the fastest comes first, which cuts the others short.
PEERS: dict[str, list[Peer]] = {
    "afkmc2": [_AFKMC2, _DASK_ML, *_by_name(_SKLEARN, _LOOP)],
    # No peer has K-MC². This is the nearest, with the same length of chain.
    "kmc2": [_AFKMC2._replace(run=partial(_faiss_seed, chain_length=200))],
    "kmeanspp": [
        Peer("oneDAL", "onedal", partial(_onedal_seed, trials=1)),
        Peer("faiss", "faiss", _faiss_seed),
        Peer("qkmeans", "qkmeans", _qkmeans_seed),
        Peer(
            "qkmeans, no hashing", "qkmeans", partial(_qkmeans_seed, search="brute_force"), power=2
        ),
        Peer("fastkmeanspp", "fastkmeanspp", partial(_fastkmeanspp_seed, trials=1)),
        _SKLEARN,
        _LOOP,
        *_by_name(_AFKMC2, Peer("BLAS, k²·d", "numpy", _blas)),
    ],
    "greedy": [
        Peer("oneDAL", "onedal", _onedal_seed),
        Peer("fastkmeanspp", "fastkmeanspp", _fastkmeanspp_seed),
        _LOOP._replace(run=partial(numpy_kmeanspp, trials=None)),
        _SKLEARN._replace(run=_sklearn_seed),
        _DASK_ML,
    ],
    "assign": [Peer("faiss", "faiss", _faiss_search), *_estimators(_estimator_assign)],
    "top": [Peer("faiss", "faiss", partial(_faiss_search, top=TOP))],
    "distances": [
        Peer("faiss", "faiss", _faiss_distances),
        Peer("scikit-learn", "sklearn", _sklearn_distances),
    ],
    "lloyd": [Peer("faiss", "faiss", _faiss_lloyd), *_estimators(_estimator_lloyd)],
    "fit": [
        Peer("faiss", "faiss", _faiss_fit),
        *_estimators(_estimator_fit),
        *_estimators(_estimator_fit, ", random rows", init="random"),
        *_by_name(
            Peer("SuperKMeans", "superkmeans", _superkmeans),
            Peer("SuperKMeans, flat", "superkmeans", _superkmeans),
            Peer("faiss ProductQuantizer", "faiss", _faiss_quantizer, takes_ours=True),
        ),
    ],
    "partial_fit": [Peer("MiniBatchKMeans", "sklearn", _sklearn_stream)],
}
