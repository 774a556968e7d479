"""`gpuseed.kmeans` as a scikit-learn estimator."""

from __future__ import annotations

import contextvars
import copy
import sys
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from . import arguments
from .clustering import assign, kmeans, squared_distances
from .data.batches import as_weights_by_shard
from .data.columns import column_names, first_with_names, with_columns
from .data.lists import prepare_list
from .data.matrices import as_matrix, as_weights, is_a
from .inputs import is_dask, is_list_of_arrays
from .seeding import few_distinct_category

try:
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        ClusterMixin,
        TransformerMixin,
    )
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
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
        random_state: As in scikit-learn, None draws from NumPy's global generator.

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
        init: Any = "auto",
        algorithm: str = "auto",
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
        self.algorithm = algorithm
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model from before there was a choice of algorithm refits as it was fitted.
        super().__setstate__({"algorithm": "lloyd", **state})

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> KMeans:
        """Clusters the rows of X. A fit that fails leaves the model as it was.

        `y` is ignored, here and in the other methods.
        """
        fitted = copy.copy(self)
        contextvars.copy_context().run(fitted._fit, X, sample_weight)
        self.__dict__ = fitted.__dict__
        return self

    def _fit(self, X: Any, sample_weight: Any) -> None:
        k = arguments.whole_number("n_clusters", self.n_clusters, arguments.MAX_CENTERS)
        few_distinct_category.set(ConvergenceWarning)
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_ = kmeans(
            self._checked(X, fitting=True),
            k,
            init=self.init,
            algorithm=self.algorithm,
            n_init=self._runs(),
            max_iter=self.max_iter,
            tol=self.tol,
            sample_weight=sample_weight,
            random_state=check_random_state(None)
            if self.random_state is None
            else self.random_state,
            **self._options(),
        )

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
        distances = squared_distances(self._checked(X), self.cluster_centers_, **self._options())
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
            sample_weight = np.concatenate(as_weights_by_shard(sample_weight, X, "sample_weight"))
        return -_weighted_sum(distances, sample_weight)

    def _assign(self, X: Any) -> tuple[Any, Any]:
        return assign(self._checked(X), self.cluster_centers_, **self._options())

    def _options(self) -> dict[str, Any]:
        return {"metric": self.metric, "device": self.device, "progress": self.progress}

    def _runs(self) -> int:
        if not isinstance(self.n_init, str):
            runs = arguments.whole_number("n_init", self.n_init, arguments.MAX_RUNS)
            if runs > 1 and not (isinstance(self.init, str | None) or callable(self.init)):
                warnings.warn(
                    "Explicit initial center position passed: performing only one init in "
                    f"KMeans instead of n_init={runs}.",
                    RuntimeWarning,
                    stacklevel=4,
                )
            return runs
        if self.n_init != "auto":
            raise ValueError(f"n_init must be 'auto' or an integer, not {self.n_init!r}")
        random = self.init == "random" if isinstance(self.init, str) else callable(self.init)
        return AUTO_RANDOM_RUNS if random else 1

    def _checked(self, X: Any, fitting: bool = False) -> Any:
        """Records or compares the columns without reading a row, in scikit-learn's wording."""
        if not fitting:
            check_is_fitted(self)
        first = X
        if is_list_of_arrays(X, ndim=2):
            first = first_with_names(X)
        elif isinstance(X, list | tuple):
            first = prepare_list(with_columns(X, column_names(X), "X"), "X")
            if isinstance(first, list | tuple):
                X = first = np.asarray(first)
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
