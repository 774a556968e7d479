"""`gpuseed.kmeans` as a scikit-learn estimator."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from . import arguments
from .clustering import assign, kmeans, squared_distances
from .data.matrices import as_matrix, as_weights, is_a
from .inputs import is_dask, is_list_of_arrays

try:
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        ClusterMixin,
        TransformerMixin,
    )
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "gpuseed.KMeans needs scikit-learn: pip install 'scikit-learn>=1.6'. "
        "The function gpuseed.kmeans works without it."
    ) from error

if TYPE_CHECKING:
    from .arguments import RandomState

AUTO_RANDOM_RUNS = 10


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """K-means with scikit-learn's interface, for every kind of X that `gpuseed.kmeans` takes.

    X is neither copied nor converted, and arrays come back in its kind, on its device. A model
    fitted on one kind predicts on any other.

    Args:
        n_clusters: The number of centers.
        n_init: As in scikit-learn, "auto" is 10 runs for "random" or a callable, and else 1.

    The other arguments are those of `gpuseed.kmeans`.

    Attributes:
        cluster_centers_: The (n_clusters, d) centers.
        labels_: Each row's nearest center, as int64.
        inertia_: The weighted sum of squared distances to those.
        n_iter_: The iterations of the best run.
        n_features_in_: d.
        feature_names_in_: The column names, if X had them.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        random_state: RandomState = None,
        device: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> KMeans:
        """Clusters the rows of X. `y` is ignored, here and in the other methods."""
        k = arguments.whole_number("n_clusters", self.n_clusters, arguments.MAX_CENTERS)
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_ = kmeans(
            self._checked(X, fitting=True),
            k,
            init=self.init,
            n_init=self._runs(),
            max_iter=self.max_iter,
            tol=self.tol,
            sample_weight=sample_weight,
            metric=self.metric,
            random_state=self.random_state,
            device=self.device,
            progress=self.progress,
        )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fits, and returns `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fits, and returns `transform(X)`."""
        X = X.persist() if is_dask(X) else X  # Or each of the two would compute it.
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Any:
        """Each row's nearest center."""
        return self._assign(X)[0]

    def transform(self, X: Any) -> Any:
        """The (n, n_clusters) Euclidean distances, not squared; under cosine, of unit rows."""
        distances = squared_distances(
            self._checked(X), self.cluster_centers_, metric=self.metric, device=self.device
        )
        if is_dask(distances):
            return distances.map_blocks(_root, in_place=False, meta=distances._meta)
        return _root(distances, in_place=True)  # This matrix may take most of the memory.

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centers."""
        distances = self._assign(X)[1]
        if is_dask(distances):
            from .executors.dask import sum_by_chunk

            return -sum_by_chunk(distances, sample_weight, "sample_weight", _weighted_sum)
        if is_list_of_arrays(X, ndim=2) and is_list_of_arrays(sample_weight, ndim=1):
            if len(sample_weight) != len(X):
                raise ValueError(
                    f"sample_weight has {len(sample_weight)} shards, but X has {len(X)}"
                )
            sample_weight = np.concatenate(
                [
                    as_weights(part, shard.shape[0], f"sample_weight[{i}]")
                    for i, (part, shard) in enumerate(zip(sample_weight, X, strict=True))
                ]
            )
        return -_weighted_sum(distances, sample_weight)

    def _assign(self, X: Any) -> tuple[Any, Any]:
        return assign(
            self._checked(X),
            self.cluster_centers_,
            metric=self.metric,
            device=self.device,
            progress=self.progress,
        )

    def _runs(self) -> int:
        if not isinstance(self.n_init, str):
            return self.n_init
        if self.n_init != "auto":
            raise ValueError(f"n_init must be 'auto' or an integer, not {self.n_init!r}")
        random = self.init == "random" if isinstance(self.init, str) else callable(self.init)
        return AUTO_RANDOM_RUNS if random else 1

    def _checked(self, X: Any, fitting: bool = False) -> Any:
        """Records or compares the columns without reading a row, in scikit-learn's wording."""
        if not fitting:
            check_is_fitted(self)
        sharded = is_list_of_arrays(X, ndim=2)
        if isinstance(X, list | tuple) and not sharded:
            X = np.asarray(X)
        first = X[0] if sharded else X
        if not hasattr(first, "shape"):
            first = as_matrix(first, "X") if hasattr(first, "__dlpack__") else np.asarray(first)
        shape = tuple(first.shape)
        if len(shape) != 2:
            raise ValueError(f"Reshape your data: X must be (rows, columns), not {shape}")
        if not shape[1]:
            raise ValueError(
                f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
        if "complex" in str(getattr(first, "dtype", "")):
            raise ValueError(f"Complex data not supported: X has the dtype {first.dtype}")
        validate_data(self, first, reset=fitting, skip_check_array=True)
        return X

    @property
    def _n_features_out(self) -> int:
        return self.cluster_centers_.shape[0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _root(squares: Any, in_place: bool) -> Any:
    if is_a(squares, "cupy", "ndarray"):
        cupy = sys.modules["cupy"]
        with squares.device:
            out = squares if in_place else cupy.empty(squares.shape, squares.dtype)
            return cupy.sqrt(squares, out)
    if not in_place:
        return squares**0.5
    squares **= 0.5
    return squares


def _weighted_sum(distances: Any, weights: Any) -> float:
    n = distances.shape[0]
    squares = as_weights(distances, n, "The distances")
    if weights is not None:
        squares = np.multiply(squares, as_weights(weights, n, "sample_weight"), dtype=np.float64)
    return float(squares.sum(dtype=np.float64))
