"""Centers that are wider than the rows, and rows whose distances underflow."""

import warnings

import numpy as np
import pytest

import gpuseed
from tests.calls import FITS, SEEDERS, WEIGHTED, call, direct_distances, for_each, host

# Rounded to float32, the first center would be at least as near as the second.
WIDER = {
    "float64": (2**23 + 2, np.array([2**23 + 0.6, 2**23 + 3.3])),
    "int32": (2**26, np.int32([2**26 + 3, 2**26 - 2])),
    "int64": (2**40, np.int64([2**40 + 900, 2**40 - 800])),
    "list": (2**23 + 2, [2**23 + 0.6, 2**23 + 3.3]),
}
SOURCES = {
    "whole": lambda X, put: put(X),
    "shards": lambda X, put: [put(X[:1]), put(X[1:])],
    "dask": lambda X, put: pytest.importorskip("dask.array").from_array(X, 2),
}


@pytest.mark.parametrize("kind", WIDER)
@pytest.mark.parametrize("source", SOURCES)
def test_the_nearest_of_the_centers_as_given(kind, source, on):
    value, centers = WIDER[kind]
    X = np.full((3, 1), value, np.float32)
    centers = [[value] for value in centers] if kind == "list" else centers[:, None]
    rows, want = SOURCES[source](X, on.put), direct_distances(X, centers).astype(np.float32)
    labels, nearest = map(host, gpuseed.assign(rows, centers, device=on.name))
    assert labels.tolist() == [1, 1, 1]
    np.testing.assert_array_equal(nearest, want[:, 1], strict=True)
    matrix = host(gpuseed.squared_distances(rows, centers, device=on.name))
    np.testing.assert_array_equal(matrix, want, strict=True)


def test_a_model_fitted_in_float64_predicts_on_float32(on):
    pytest.importorskip("sklearn")
    value, centers = WIDER["float64"]
    model = gpuseed.KMeans(2, init=centers[:, None]).fit(centers[:, None])
    X = on.put(np.float32([[value]]))
    assert host(model.predict(X)).tolist() == [1]
    np.testing.assert_allclose(
        host(model.transform(X)), np.float32([[1.4, 1.3]]), 1e-6, strict=True
    )


@for_each(["assign", "squared_distances"])
@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_wider_centers_give_no_distance_that_float32_cannot_hold(name, scale, on):
    X = scale * np.random.default_rng(0).normal(size=(30, 4))
    with pytest.raises(ValueError, match="float32: rescale"):
        call(name, on.put(X.astype(np.float32)), X[:3])


def softmax(n, margin, classes=10):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(n, classes)) + margin * np.eye(classes)[np.arange(n) % classes]
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (powers / powers.sum(axis=1, keepdims=True)).astype(np.float32)


@for_each(WEIGHTED)
@pytest.mark.parametrize("margin", [30, 43, 45, 50, 60, 100])
def test_softmax_rows_whose_distances_underflow_are_duplicates(name, margin, on, tune):
    tune(min_sample_centers=16)  # Greedy seeding starts on samples, and ends on all rows.
    X = softmax(1200, margin)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        centers, second = map(host, call(name, on.put(X), X[:50]))
    assert all("distinct rows" in str(warning.message) for warning in caught)
    assert len(caught) in ([0] if margin == 30 else [1] if margin >= 60 else [0, 1])
    assert set(centers.argmax(axis=1)) == set(range(10))
    if name in SEEDERS:
        assert len(set(second)) == 50
    if name in FITS:
        np.testing.assert_array_equal(centers[second].argmax(axis=1), X.argmax(axis=1))


@pytest.mark.parametrize("margin", [45, 60, 100])
def test_softmax_rows_can_be_measured(margin, on):
    X = softmax(200, margin)
    labels, distances = map(host, gpuseed.assign(on.put(X), X[:10]))
    np.testing.assert_array_equal(labels, X.argmax(axis=1))
    matrix = host(gpuseed.squared_distances(on.put(X), X[:10]))
    np.testing.assert_allclose(matrix, direct_distances(X, X[:10]), rtol=1e-5, atol=1e-35)
    assert distances.max() < 1e-30
