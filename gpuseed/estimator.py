"""`gpuseed.kmeans` as a scikit-learn estimator."""

from __future__ import annotations

import contextvars
import functools
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import arguments
from .algorithms.kmeans.online import Past
from .clustering import assign, inertia_of, kmeans, squared_distances
from .data.columns import column_names, first_with_names, with_columns
from .data.lists import prepare_list
from .data.matrices import as_matrix, as_weights, is_a
from .data.shard_lists import as_weights_by_shard
from .data.vectors import unpack_vectors
from .inputs import is_dask, is_list_of_arrays
from .online import fit_batch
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
    """K-means with the interface of `sklearn.cluster.KMeans`.

    X can be any 2-D input of `gpuseed.kmeans`. Results are arrays of the same kind as X, on its
    device. A model fitted on one kind predicts on any other. Parameters are checked by `fit`, which
    raises the errors of `gpuseed.kmeans`.

    Args:
        n_clusters: The number of centers.
        init: "auto", "k-means++", "exact", "afkmc2", "random", an (n_clusters, d) array, or a
            callable. See `gpuseed.kmeans`.
        algorithm: "local" for local search, or "lloyd" or "elkan" for Lloyd's algorithm. "auto" is
            "lloyd" if `init` is an array or a callable, and else "local".
        n_init: The number of runs, of which the lowest inertia wins. "auto" is 10 for "random" or
            a callable, and else 1.
        max_iter: The maximum number of iterations in a run.
        tol: When a run stops. See `gpuseed.kmeans`.
        verbose: If not 0, prints the inertia after each iteration or batch.
        copy_x: Has no effect, since X is never changed.
        metric: "euclidean", or "cosine" for spherical k-means.
        random_state: An integer or a generator. None draws from NumPy's global generator.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one. None computes where X
            is.
        progress: Whether to show a bar. None shows one on a terminal after two seconds.

    Attributes:
        cluster_centers_: The (n_clusters, d) centers.
        labels_: Each row's nearest center, as int64.
        inertia_: The weighted sum of squared distances to those.
        n_iter_: The number of iterations of the best run.
        n_steps_: The number of `partial_fit` calls since the last `fit`.
        n_features_in_: d.
        feature_names_in_: The column names, if X had them.

    Example:
        >>> import gpuseed
        >>> model = gpuseed.KMeans(2, init=[[1.0], [9.0]]).fit([[0.0], [2.0], [10.0], [12.0]])
        >>> model.cluster_centers_.tolist(), model.inertia_
        ([[1.0], [11.0]], 4.0)
        >>> model.predict([[3.0], [8.0]]).tolist()
        [0, 1]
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
        verbose: int = 0,
        copy_x: bool = True,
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
        self.verbose = verbose
        self.copy_x = copy_x
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("_past") is not None:
            state["_past"] = state["_past"].without_points()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model from before there was a choice of algorithm refits as it was fitted.
        super().__setstate__({"algorithm": "lloyd", "verbose": 0, "copy_x": True, **state})

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> KMeans:
        """Clusters the rows of X. A fit that fails leaves the model as it was.

        Args:
            X: The (n, d) rows.
            y: Ignored, here and in the other methods.
            sample_weight: n weights, none negative.

        Returns:
            The model.

        Raises:
            ValueError: X has NaN or infinity, or fewer than `n_clusters` rows, or a parameter has a
                wrong value.
            TypeError: X does not hold real numbers, or a parameter has a wrong type.
        """
        return self._all_or_nothing(KMeans._fit, X, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> KMeans:
        """Updates the centers with one batch, so that they fit all rows seen so far.

        It continues from `fit` or from earlier batches, and a batch may have fewer rows than
        `n_clusters`. `labels_` and `inertia_` are then those of this batch. Under local search,
        swaps move centers to where new rows arrive; with `algorithm="lloyd"`, each center stays
        with its cluster. A call that fails leaves the model as it was.

        Args:
            X: The (n, d) rows of this batch. The caller may overwrite them afterwards.
            y: Ignored.
            sample_weight: n weights, none negative.

        Returns:
            The model.

        Raises:
            ValueError: As in `fit`, or the number of columns or `n_clusters` has changed.

        Example:
            >>> import gpuseed
            >>> model = gpuseed.KMeans(2, random_state=0)
            >>> for batch in [[0.0], [2.0]], [[10.0], [12.0]]:
            ...     model = model.partial_fit(batch)
            >>> sorted(model.cluster_centers_.ravel().tolist())
            [1.0, 11.0]
        """
        return self._all_or_nothing(KMeans._partial_fit, X, sample_weight)

    def _all_or_nothing(self, method: Callable[..., None], X: Any, sample_weight: Any) -> KMeans:
        if not isinstance(self.verbose, int | np.integer | np.bool_) or self.verbose < 0:
            raise ValueError(f"verbose must be an integer of at least 0, not {self.verbose!r}")
        if not isinstance(self.copy_x, bool | np.bool_):
            raise TypeError(f"copy_x must be True or False, not {self.copy_x!r}")
        k = arguments.whole_number("n_clusters", self.n_clusters, arguments.MAX_CENTERS)
        fitted = object.__new__(type(self))
        fitted.__dict__ = dict(vars(self))
        contextvars.copy_context().run(method, fitted, X, k, sample_weight)
        self.__dict__ = fitted.__dict__
        return self

    def _fit(self, X: Any, k: int, sample_weight: Any) -> None:
        few_distinct_category.set(ConvergenceWarning)
        X = self._checked(X, fitting=True)
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_ = kmeans(
            X,
            k,
            n_init=self._runs(),
            sample_weight=sample_weight,
            callback=_print_iteration if self.verbose else None,
            **self._fit_options(),
        )
        self.n_steps_, self._past = 0, None
        if sample_weight is not None:  # Otherwise the labels tell `partial_fit` as much.
            self._past = Past.at_centers(_cluster_weights(k, self.labels_, sample_weight, X))

    def _partial_fit(self, X: Any, k: int, sample_weight: Any) -> None:
        centers, past = getattr(self, "cluster_centers_", None), getattr(self, "_past", None)
        if centers is not None:
            if centers.shape[0] != k:
                raise ValueError(
                    f"n_clusters={k}, but the model has {centers.shape[0]} centers: "
                    "partial_fit cannot change their number"
                )
            if past is None:
                past = Past.at_centers(_cluster_weights(k, self.labels_))
        result, self._past = fit_batch(
            self._checked(X, fitting=centers is None),
            k,
            centers,
            past,
            n_init=self._runs() if centers is None else 1,
            weights=sample_weight,
            **self._fit_options(),
        )
        self.cluster_centers_, self.labels_, self.inertia_, self.n_iter_ = result
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        if self.verbose:
            print(f"Batch {self.n_steps_}, inertia {self.inertia_}.")

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Calls `fit` with these arguments, and returns `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Calls `fit` with these arguments, and returns `transform(X)`."""
        X = X.persist() if is_dask(X) else X  # Or each of the two would compute it.
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Any:
        """Returns the (n,) int64 number of the nearest center to each of the (n, d) rows X.

        Raises:
            NotFittedError: There are no centers yet.
            ValueError: X has NaN or infinity, or other columns than in `fit`.
        """
        return assign(self._checked(X), self.cluster_centers_, **self._options())[0]

    def transform(self, X: Any) -> Any:
        """Returns the (n, n_clusters) Euclidean distances from the rows X to the centers.

        They are not squared. Under cosine they are √(2 − 2·cos). It raises what `predict` raises.
        """
        distances = squared_distances(self._checked(X), self.cluster_centers_, **self._options())
        if is_dask(distances):
            return distances.map_blocks(_root, in_place=False, meta=distances._meta)
        return _root(distances, in_place=True)  # This matrix may take most of the memory.

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Returns minus the inertia of the rows X with these weights, so higher is better.

        It raises what `predict` raises.
        """
        X = self._checked(X)
        return -inertia_of(X, self.cluster_centers_, weights=sample_weight, **self._options())

    def _options(self) -> dict[str, Any]:
        return {"metric": self.metric, "device": self.device, "progress": self.progress}

    def _fit_options(self) -> dict[str, Any]:
        state = check_random_state(None) if self.random_state is None else self.random_state
        names = "init", "algorithm", "max_iter", "tol"
        return (
            {name: getattr(self, name) for name in names}
            | self._options()
            | {"random_state": state}
        )

    def _runs(self) -> int:
        if not isinstance(self.n_init, str):
            runs = arguments.whole_number("n_init", self.n_init, arguments.MAX_RUNS)
            if runs > 1 and not (isinstance(self.init, str | None) or callable(self.init)):
                warnings.warn(
                    "Explicit initial center position passed: performing only one init in "
                    f"KMeans instead of n_init={runs}.",
                    RuntimeWarning,
                    stacklevel=5,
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
        first = X = unpack_vectors(X, "X")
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


def _print_iteration(iteration: int, _: Any, inertia: float) -> None:
    if iteration == 1:
        print("Initialization complete")
    print(f"Iteration {iteration - 1}, inertia {inertia}.")


def _cluster_weights(k: int, labels: Any, weights: Any = None, X: Any = None) -> Any:
    """For the weights of the rows X, in any form that `fit` takes."""
    if is_dask(labels):
        from .executors.dask import sum_by_chunk

        total = functools.partial(_cluster_weights, k)
        return sum_by_chunk(labels, weights, "sample_weight", total)
    if is_list_of_arrays(X, ndim=2) and is_list_of_arrays(weights, ndim=1):
        weights = np.concatenate(as_weights_by_shard(weights, X, "sample_weight"))
    n = labels.shape[0]
    weights = None if weights is None else as_weights(weights, n, "sample_weight").astype(float)
    return np.bincount(as_weights(labels, n, "labels_").astype(np.int64, copy=False), weights, k)
