"""faiss's `Kmeans` class on top of `gpuseed.kmeans`. It does not need faiss."""

from __future__ import annotations

import dataclasses
import time
import warnings
from typing import Any

import numpy as np

from . import arguments
from .backends.records import HostArray
from .clustering import assign, kmeans
from .data.matrices import as_matrix, as_weights, host_values
from .seeding import kmeanspp

__all__ = ["Kmeans"]

ClusteringInitMethod_RANDOM = 0
ClusteringInitMethod_KMEANS_PLUS_PLUS = 1
ClusteringInitMethod_AFK_MC2 = 2
_INITS = {
    None: "auto",
    ClusteringInitMethod_RANDOM: "random",
    ClusteringInitMethod_KMEANS_PLUS_PLUS: "exact",
    ClusteringInitMethod_AFK_MC2: "afkmc2",
}
_ONLY_FALSE = "int_centroids", "frozen_centroids", "use_super_kmeans"


@dataclasses.dataclass(slots=True)
class ClusteringParameters:
    """The options of `Kmeans`, with faiss's names and, but for `init_method`, its defaults."""

    niter: int = 25
    nredo: int = 1
    seed: int = 1234
    spherical: bool = False
    verbose: bool = False
    min_points_per_centroid: int = 39
    max_points_per_centroid: int = 256
    init_method: int | None = None
    early_stop_threshold: float = 0.0
    int_centroids: bool = False
    frozen_centroids: bool = False
    use_super_kmeans: bool = False
    # These four choose how faiss works, and not what it finds.
    update_index: bool = False
    decode_block_size: int = 32768
    use_faster_subsampling: bool = False
    check_input_data_for_NaNs: bool = True

    def check(self) -> None:
        """Raises an error that names an option which cannot be honoured."""
        for name in _ONLY_FALSE:
            if getattr(self, name):
                raise ValueError(f"gpuseed.faiss.Kmeans does not support {name}=True")
        if self.niter != 0:
            arguments.whole_number("niter", self.niter, arguments.MAX_STEPS)
        arguments.whole_number("nredo", self.nredo, arguments.MAX_RUNS)
        arguments.whole_number("max_points_per_centroid", self.max_points_per_centroid, 1 << 63)
        if not isinstance(self.seed, int | np.integer):
            raise TypeError(f"seed must be an integer, not {self.seed!r}")
        if self.init_method not in _INITS:
            raise ValueError(f"init_method must be one of {list(_INITS)}, not {self.init_method!r}")


class CentroidIndex:
    """`Kmeans.index`: exact search among the centroids, as in a flat index of faiss."""

    def __init__(self, d: int, spherical: bool, device: str) -> None:
        self.d, self._spherical, self._device = d, spherical, device
        self.reset()

    @property
    def ntotal(self) -> int:
        """How many vectors it holds."""
        return len(self._vectors)

    def reset(self) -> None:
        """Removes all vectors."""
        self._vectors = np.empty((0, self.d), np.float32)

    def add(self, x: Any) -> None:
        """Appends vectors. With `spherical`, they must have length 1."""
        x = _rows(x, self.d, "x").astype(np.float32, copy=False)
        if self._spherical and not np.allclose(_lengths(x), 1, rtol=0, atol=1e-3):
            raise ValueError("With spherical=True, the centroids must have length 1")
        self._vectors = np.concatenate([self._vectors, x])

    def reconstruct_n(self, n0: int = 0, ni: int = -1) -> HostArray:
        """A copy of `ni` vectors from number `n0` on, or of all the rest."""
        return self._vectors[n0 : None if ni == -1 else n0 + ni].copy()

    def search(self, x: Any, k: int) -> tuple[HostArray, HostArray]:
        """The (n, k) float32 scores and int64 labels of each row's best centroids, best first.

        Scores are squared distances, or with `spherical` inner products. Places beyond `ntotal`
        hold the label −1.
        """
        x, k = _rows(x, self.d, "x"), arguments.whole_number("k", k, arguments.MAX_CENTERS)
        limits, top = np.finfo(np.float32), min(k, self.ntotal)
        scores = np.full((len(x), k), limits.min if self._spherical else limits.max, np.float32)
        labels = np.full((len(x), k), -1, np.int64)
        if top and len(x):
            x, metric = _single(x), "cosine" if self._spherical else "euclidean"
            labels[:, :top], squares = assign(
                x, self._vectors, top=top, metric=metric, device=self._device
            )
            scores[:, :top] = (
                _lengths(x)[:, None] * (1 - squares / 2) if self._spherical else squares
            )
        return scores, labels


class Kmeans:
    """K-means with the interface of `faiss.Kmeans`.

    Its methods take NumPy arrays, CuPy arrays and torch tensors, and return NumPy arrays.

    Args:
        d: The number of columns.
        k: The number of centroids.
        gpu: True uses a GPU if there is one.
        **options: The fields of `ClusteringParameters`, which stay in `cp`.

    Attributes:
        centroids: The (k, d) float32 result of `train`.
        obj: After each iteration, the sum over the training rows of the squared distance to the
            nearest centroid, or with `spherical` of the inner product. The last is exact.
        iteration_stats: The "obj" and "time" of each iteration.
        index: Searches the centroids.

    Raises:
        AttributeError: For an unknown option, as in faiss.
        ValueError: For a value of an option that gpuseed cannot honour.

    Example:
        >>> import gpuseed.faiss as faiss
        >>> model = faiss.Kmeans(1, 2, min_points_per_centroid=1)
        >>> float(model.train([[0], [2], [10], [12]]))
        4.0
        >>> distances, labels = model.index.search([[4]], 2)
        >>> distances.tolist()
        [[9.0, 49.0]]
    """

    def __init__(self, d: int, k: int, *, gpu: bool | int = False, **options: Any) -> None:
        self.d = arguments.whole_number("d", d, arguments.MAX_COLUMNS)
        if unknown := sorted(options.keys() - ClusteringParameters.__slots__):
            raise AttributeError(f"gpuseed.faiss.Kmeans does not support {', '.join(unknown)}")
        if gpu not in (None, False, True, -1):
            raise ValueError(f"gpuseed.faiss.Kmeans uses one GPU: pass gpu=True, not gpu={gpu!r}")
        self.gpu, self.cp = gpu, ClusteringParameters(**options)
        self.cp.check()
        self.reset(k)
        self.set_index()

    def reset(self, k: int | None = None) -> None:
        """Forgets the results, and takes another `k` if one is given."""
        if k is not None:
            self.k = arguments.whole_number("k", int(k), arguments.MAX_CENTERS)
        self.centroids: HostArray | None = None
        self.obj: HostArray | None = None
        self.iteration_stats: list[dict[str, float]] | None = None

    def set_index(self) -> None:
        """Makes `index` a new, empty one."""
        self.index = CentroidIndex(self.d, self.cp.spherical, self._device)

    @property
    def _device(self) -> str:
        return "auto" if self.gpu else "cpu"

    def train(self, x: Any, weights: Any = None, init_centroids: Any = None) -> float:
        """Clusters the rows of `x`, or a sample of `max_points_per_centroid` rows per centroid.

        Args:
            x: The (n, d) rows.
            weights: n weights, none negative. As in faiss, `obj` does not count them.
            init_centroids: Up to k initial centroids. With these, it runs Lloyd's algorithm in
                place of local search.

        Returns:
            The last value of `obj`.

        Raises:
            ValueError: An array has a wrong shape, or `x` has NaN, infinity or fewer than k rows.
        """
        cp = self.cp
        cp.check()
        generator = np.random.default_rng(None if cp.seed < 0 else cp.seed)
        if init_centroids is not None:
            init_centroids = _rows(init_centroids, self.d, "init_centroids")
            if len(init_centroids) > self.k:
                raise ValueError(f"init_centroids has {len(init_centroids)} rows, but k={self.k}")
        x, weights = self._training_rows(_rows(x, self.d, "x"), weights, generator)
        runs = (self._run(x, weights, init_centroids, generator) for _ in range(cp.nredo))
        best = max if cp.spherical else min
        self.centroids, stats = best(runs, key=lambda run: [each["obj"] for each in run[1][-1:]])
        self.iteration_stats, self.obj = stats, np.array([each["obj"] for each in stats])
        self.set_index()
        self.index.add(self.centroids)
        return self.obj[-1] if stats else 0.0

    def assign(self, x: Any) -> tuple[HostArray, HostArray]:
        """Returns the (n,) scores and labels of the rows `x`, as `index.search(x, 1)` finds them.

        Raises:
            ValueError: There are no centroids yet, or `x` has a wrong shape, NaN or infinity.
        """
        if self.centroids is None:
            raise ValueError("There are no centroids yet: call train first")
        self.index.reset()
        self.index.add(self.centroids)
        scores, labels = self.index.search(x, 1)
        return scores.ravel(), labels.ravel()

    def _training_rows(
        self, x: HostArray, weights: Any, generator: np.random.Generator
    ) -> tuple[HostArray, HostArray | None]:
        n, most = len(x), self.k * self.cp.max_points_per_centroid
        weights = None if weights is None else as_weights(weights, n, "weights")
        if n > most:
            if self.cp.check_input_data_for_NaNs:  # Or a bad row could hide outside the sample.
                assign(x, np.zeros((1, self.d), np.float32), device="cpu")
            chosen = np.sort(generator.choice(n, most, replace=False))
            x, weights = x[chosen], None if weights is None else weights[chosen]
        elif self.k <= n < (wanted := self.k * self.cp.min_points_per_centroid):
            warnings.warn(
                f"Clustering {n} rows to {self.k} centroids: min_points_per_centroid asks for "
                f"at least {wanted}",
                stacklevel=3,
            )
        return _single(x), weights

    def _run(
        self, x: HostArray, weights: Any, given: HostArray | None, generator: np.random.Generator
    ) -> tuple[HostArray, list[dict[str, float]]]:
        cp, started, stats = self.cp, time.monotonic(), list[dict[str, float]]()
        common: dict[str, Any] = {"device": self._device, "random_state": generator}
        common["sample_weight"] = weights
        if cp.spherical:  # faiss averages the rows as they are, so a longer one counts for more.
            lengths = np.nan_to_num(_lengths(x), nan=1, posinf=1)  # `kmeans` names such a row.
            common["sample_weight"] = lengths if weights is None else lengths * weights
            common["metric"], total_length = "cosine", lengths.sum(dtype=np.float64)

        def objective(centroids: HostArray, inertia: float) -> float:
            if weights is None:
                return float(total_length - inertia / 2) if cp.spherical else inertia
            index = CentroidIndex(self.d, cp.spherical, self._device)
            index.add(centroids)
            return float(index.search(x, 1)[0].sum(dtype=np.float64))

        def record(iteration: int, centroids: HostArray, inertia: float) -> bool:
            value, seconds = objective(centroids, inertia), time.monotonic() - started
            before = stats[-1]["obj"] if stats else 0.0
            stats.append({"obj": value, "time": seconds})
            if cp.verbose:
                print(f"  Iteration {iteration - 1} ({seconds:.2f} s): objective={value:g}")
            return abs(value - before) < cp.early_stop_threshold * abs(before)

        init: Any = _INITS[cp.init_method]
        if given is not None or not cp.niter:
            init = kmeanspp(x, self.k, initial_centers=given, **common)
        if not cp.niter:
            return init, stats
        fit = kmeans(x, self.k, init=init, max_iter=cp.niter, tol=0, callback=record, **common)
        stats[-1]["obj"] = objective(fit.centers, fit.inertia)
        return fit.centers, stats


def _rows(value: Any, d: int, name: str) -> HostArray:
    matrix = as_matrix(value, name)
    if len(matrix.shape) != 2 or matrix.shape[1] != d:
        raise ValueError(f"{name} must have the shape (n, {d}), not {matrix.shape}")
    return host_values(matrix)


def _single(rows: HostArray) -> HostArray:
    """Rows that are computed on in float32. Narrower ones are, without a copy."""
    return rows if rows.itemsize <= 2 else rows.astype(np.float32, "K", "same_kind", copy=False)


def _lengths(rows: HostArray) -> HostArray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
