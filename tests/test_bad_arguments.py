"""A bad argument is refused with its name and its value."""

import numpy as np
import pytest

import gpuseed
from tests.calls import (
    FITS,
    FUNCTIONS,
    SEEDERS,
    WEIGHTED,
    WITH_METRIC,
    call,
    for_each,
    host,
)

X = np.arange(30, dtype=np.float32).reshape(10, 3)
REFUSED = (ValueError, TypeError)


def with_k(name, rows, k, weights=None):
    if name in FITS:
        return gpuseed.kmeans(rows, k, sample_weight=weights, **FITS[name])
    return SEEDERS[name](rows, k, weights)


@for_each(WEIGHTED)
@pytest.mark.parametrize("k", [0, -1, 11, 2.5, 2.0, "3", None, True, 2**24 + 1])
def test_bad_k(name, k, on):
    with pytest.raises(REFUSED, match=rf"^k\b.*{k}"):
        with_k(name, on.put(X), k)


@for_each(SEEDERS)
def test_k_above_the_rows_of_positive_weight(name, on):
    with pytest.raises(ValueError, match="k=4 is more than the 3 rows of positive weight"):
        with_k(name, on.put(X), 4, on.put(np.arange(10) < 3))


@for_each(WEIGHTED)
@pytest.mark.parametrize("k", [np.uint8(3), np.array(3)])
def test_k_may_be_any_integer(name, k):
    assert with_k(name, X, k)[0].shape == (3, 3)


@pytest.mark.parametrize(
    ("function", "argument", "value"),
    [
        (gpuseed.afkmc2, "chain_length", 0),
        (gpuseed.afkmc2, "chain_length", 1.5),
        (gpuseed.afkmc2, "chain_length", 2**31),
        (gpuseed.kmc2, "chain_length", 0),
        (lambda *rows, **given: gpuseed.kmc2(*rows, afkmc2=False, **given), "chain_length", 0),
        (gpuseed.kmeanspp, "n_local_trials", 0),
        (gpuseed.kmeanspp, "n_local_trials", 5000),
        (gpuseed.kmeans, "n_init", 0),
        (gpuseed.kmeans, "n_init", "auto"),
        (gpuseed.kmeans, "max_iter", 0),
        (gpuseed.kmeans, "tol", -1),
        (gpuseed.kmeans, "tol", np.nan),
        (gpuseed.kmeans, "tol", "small"),
        (gpuseed.kmeans, "init", "best"),
        (gpuseed.kmeans, "init", None),
        (gpuseed.kmeans, "algorithm", "hartigan"),
        (gpuseed.kmeans, "algorithm", None),
        (gpuseed.kmeans, "compute_labels", "no"),
        (gpuseed.kmeans, "compute_labels", None),
        (gpuseed.kmeans, "callback", "print"),
        (gpuseed.kmeans, "callback", False),
        *(
            (function, argument, value)
            for function in (gpuseed.afkmc2, gpuseed.kmeanspp, gpuseed.kmeans)
            for argument, value in [
                ("metric", "l1"),
                ("random_state", -1),
                ("random_state", 0.5),
                ("device", "gpu"),
                ("device", 0),
                ("progress", "yes"),
                ("group", "world"),
            ]
        ),
    ],
)
def test_bad_option(function, argument, value):
    with pytest.raises(REFUSED, match=f"^{argument} .*{value}"):
        function(X, 2, **{argument: value})


@for_each(WEIGHTED)
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1] * 9 + [-2], "-2.* at 9"),
        ([1, np.nan] * 5, "nan at 1"),
        ([np.inf] * 10, "inf at 0"),
        ([0] * 10, "all zero"),
        ([1e308] * 10, "rescale"),
        ([1e-320] * 10, "rescale"),
        ([1] * 9, r"\(10,\).*\(9,\)"),
        ([[1] * 10], r"\(1, 10\)"),
        ([[1]] * 10, r"\(10, 1\)"),
        ([1j] * 10, "complex"),
    ],
)
def test_bad_weights(name, weights, message, on):
    argument = "weights" if name in ("kmc2", "uniform-kmc2") else "sample_weight"
    for given in weights, on.put(np.array(weights)):
        with pytest.raises(REFUSED, match=f"^{argument} .*{message}"):
            with_k(name, on.put(X), 2, given)


@for_each(FUNCTIONS)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[:0], r"empty.*\(0, 3\)"),
        (X[:, :0], r"\(10, 0\)"),
        (X[0], r"\(3,\)"),
        (X[None, None], r"\(1, 1, 10, 3\)"),
        (X.astype(np.complex64), "complex64"),
    ],
)
def test_bad_shape_or_type_of_X(name, rows, message, on):
    with pytest.raises(REFUSED, match=f"^X .*{message}"):
        call(name, on.put(rows), X[:2])


@for_each(FUNCTIONS)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X.astype(str), "real numbers"),
        (X.astype(str).astype(object), "text"),
        (X.astype("m8[s]"), "timedelta"),
        ([[1, 2, 3], [4, 5]], "rectangular"),
        ([], r"\(0,\)"),
        (None, "NoneType"),
        ("features.npy", "real numbers"),
        (iter(X), "iterator"),
        (np.ma.masked_equal(X, 4), "masked"),
        ([X, X[:, :2]], r"one width, not \[2, 3\]"),
        ([X, X[0]], r"X\[1\].*\(3,\)"),
    ],
)
def test_X_that_is_no_matrix_of_numbers(name, rows, message):
    with pytest.raises(REFUSED, match=message) as caught:
        call(name, rows, X[:2])
    assert "X" in str(caught.value)


@for_each(WITH_METRIC)
@pytest.mark.parametrize(
    ("centers", "metric", "message"),
    [
        (np.ones((2, 4)), "euclidean", "has 4 columns, but X has 3"),
        (np.ones(2), "euclidean", r"must have the shape .*\(2,\)"),
        (np.array([[0, 1, 2], [3, np.nan, 5]]), "euclidean", "has NaN or infinity in row 1"),
        (np.full((2, 3), 1e300), "euclidean", "does not fit float32: rescale"),
        (np.array([[0.0, 1, 2], [0, 0, 0]]), "cosine", "zero row 1"),
    ],
)
def test_bad_centers(name, centers, metric, message, on):
    argument = "initial_centers" if name in SEEDERS else "init" if name in FITS else "centers"
    options = {} if argument == "centers" else {argument: on.put(centers)}
    with pytest.raises(ValueError, match=message) as caught:
        call(name, on.put(X), on.put(centers), metric=metric, **options)
    assert argument in str(caught.value)


def test_the_wrong_number_of_centers():
    with pytest.raises(ValueError, match="k=2 is fewer than the 3 initial_centers"):
        gpuseed.afkmc2(X, 2, initial_centers=X[:3])
    with pytest.raises(ValueError, match="k=14 is more than the 10 rows of X and the 3 initial"):
        gpuseed.afkmc2(X, 14, initial_centers=X[:3])
    for init in X[:3], lambda rows, k, random_state: rows[:3]:
        with pytest.raises(ValueError, match="init has 3 rows, but k=2"):
            gpuseed.kmeans(X, 2, init=init)
    for function in gpuseed.assign, gpuseed.squared_distances:
        with pytest.raises(ValueError, match=r"number of centers.*not 0"):
            function(X, X[:0])


@for_each(FUNCTIONS)
@pytest.mark.parametrize("shape", [(2**40 + 1, 3), (10, 2**16 + 1)])
def test_limits_are_refused_before_anything_is_read(name, shape):
    sparse = pytest.importorskip("scipy.sparse")
    weights = np.broadcast_to(1.0, shape[0])
    wider = shape[0], shape[1] << 8  # Sparse rows may have that many times the columns.
    for rows in np.broadcast_to(np.uint8(0), shape), sparse.coo_array(wider):
        with pytest.raises(ValueError, match=f"{rows.shape[1]}.*past the limit"):
            call(name, rows, X[:2], weights)


def test_a_billion_rows_are_within_the_limits():
    rows = np.broadcast_to(np.ones(16_384, np.uint8), (10**9, 16_384))
    assert host(gpuseed.kmc2(rows, 1, afkmc2=False)).shape == (1, 16_384)
