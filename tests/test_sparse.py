"""Sparse rows stay sparse on the CPU, and give what their dense copy gives."""

import pickle
import tracemalloc

import numpy as np
import pytest

import gpuseed
from gpuseed.tuning import tuned

sparse = pytest.importorskip("scipy.sparse")
METRICS = "euclidean", "cosine"


def documents(n=400, d=120, topics=6, dtype=np.float32):
    """Each topic has 12 columns of its own. The last columns are unused, and row 7 is empty."""
    rng = np.random.default_rng(0)
    X = rng.random((n, d)) * (rng.random((n, d)) < 0.03)
    for row in range(n):
        X[row, 12 * (row % topics) + rng.choice(12, 8, replace=False)] = 1 + rng.random(8)
    X[:, 100:] = X[7] = 0
    return X.astype(dtype)


DENSE = documents()
X = sparse.csr_array(DENSE)
WEIGHTS = np.arange(len(DENSE)) % 3


def true_distances(rows, centers):
    return np.square(rows.astype(np.longdouble)[:, None] - centers).sum(axis=2).astype(float)


def spread_out(rows, d):
    """The same rows with their columns scattered among d."""
    columns = np.sort(np.random.default_rng(1).choice(d, rows.shape[1], replace=False))
    arrays = rows.data, columns[rows.indices], rows.indptr
    return sparse.csr_array(arrays, (rows.shape[0], d)), columns


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [8, 400])  # Few rows meet the centers without a panel.
def test_distances_and_labels(metric, n):
    centers = DENSE[10:47] + np.float32(0.01)
    expected = gpuseed.squared_distances(DENSE[:n], centers, metric=metric)
    found = gpuseed.squared_distances(X[:n], centers, metric=metric)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    labels, distances = gpuseed.assign(X[:n], centers, metric=metric)
    np.testing.assert_array_equal(labels, found.argmin(axis=1))
    np.testing.assert_array_equal(distances, found.min(axis=1))
    labels, _ = gpuseed.assign(X[:n], centers, metric=metric, top=20)
    np.testing.assert_array_equal(labels, found.argsort(axis=1, kind="stable")[:, :20])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("centers", [X[8:48], DENSE[8:48]], ids=["sparse", "dense"])
def test_a_row_is_at_distance_0_from_itself(metric, centers):
    labels, distances = gpuseed.assign(X[8:48], centers, metric=metric)
    assert labels.tolist() == list(range(40))
    assert not distances.any()


@pytest.mark.parametrize(
    ("dtype", "offset"), [(np.float32, 1e6), (np.float64, 1e4), (np.float64, 1e13)]
)
def test_a_column_with_a_large_offset(dtype, offset):
    dense = documents(dtype=dtype)
    dense[:, 110] = offset
    rows, expected = sparse.csr_array(dense), true_distances(dense, dense[:20])
    found = gpuseed.squared_distances(rows, dense[:20])
    np.testing.assert_allclose(found, expected, rtol=200 * np.finfo(dtype).eps)


def test_a_large_offset_leaves_the_fit_as_it_is():
    shifted = DENSE.copy()
    shifted[:, 110] = 1e7
    plain, fit = (
        gpuseed.kmeans(rows, 6, random_state=0) for rows in (X, sparse.csr_array(shifted))
    )
    np.testing.assert_array_equal(fit.labels, plain.labels)
    assert (fit.centers[:, 110] == 1e7).all()
    assert fit.inertia == pytest.approx(plain.inertia, rel=1e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("seeder", "options"),
    [
        (gpuseed.afkmc2, {}),
        (gpuseed.afkmc2, {"chain_length": 5, "initial_centers": np.ones((1, 120))}),
        (gpuseed.kmeanspp, {"n_local_trials": 1}),
        (gpuseed.kmeanspp, {"initial_centers": X[:2]}),
    ],
)
def test_seeders_pick_the_rows_that_they_pick_from_dense_rows(seeder, options, metric):
    options = options | {"sample_weight": WEIGHTS, "metric": metric, "return_indices": True}
    expected = seeder(DENSE, 9, random_state=0, **options)
    with tuned(min_dropped_columns=1):
        found = seeder(X, 9, random_state=0, **options)
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-6)


@pytest.mark.parametrize("metric", METRICS)
def test_lloyd_takes_the_steps_that_it_takes_on_dense_rows(metric):
    init = DENSE[[0, 6, 12, 1, 2, 3]]
    init[0, 119] = 1  # A column that only a center uses.
    options = {"init": init, "sample_weight": WEIGHTS, "metric": metric, "random_state": 0}
    expected = gpuseed.kmeans(DENSE, 6, **options)
    with tuned(min_dropped_columns=1):
        found = gpuseed.kmeans(X, 6, **options)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.centers, expected.centers, atol=1e-6)
    assert found.n_iter == expected.n_iter
    assert found.inertia == pytest.approx(expected.inertia, rel=1e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shards", [X, [X[:100], X[100:].tocoo()], [X[:100], DENSE[100:]]])
def test_swaps_find_every_topic_from_a_bad_start(metric, shards):
    init = DENSE[[0, 6, 12, 18, 1, 2]]
    fit = gpuseed.kmeans(shards, 6, init=init, algorithm="local", metric=metric, random_state=0)
    assert len({(row % 6, label) for row, label in enumerate(fit.labels) if row != 7}) == 6
    assert len(set(fit.labels)) == 6


@pytest.mark.parametrize("metric", METRICS)
def test_lists_samples_and_cells(metric):
    dense = documents(n=6000)
    options = {"init": "k-means++", "metric": metric, "random_state": 0, "max_iter": 12}
    small = {"neighbours": 4, "descent_centers": 4, "greedy_cells": 2, "min_sample_centers": 1}
    with tuned(min_sample_work=1, piece_work=1e5, **small):
        fit, expected = (gpuseed.kmeans(x, 20, **options) for x in (sparse.csr_array(dense), dense))
    labels, distances = gpuseed.assign(dense, fit.centers, metric=metric)
    np.testing.assert_array_equal(fit.labels, labels)
    assert fit.inertia == pytest.approx(distances.sum(), rel=1e-5)
    assert fit.inertia == pytest.approx(expected.inertia, rel=0.02)


def test_duplicates():
    rows = X[np.arange(300) % 3]
    with pytest.warns(UserWarning, match="only 3 distinct rows"):
        assert gpuseed.kmeans(rows, 5, random_state=0).inertia == 0
    with pytest.warns(UserWarning, match="only 1 distinct rows"):
        assert not gpuseed.kmeans(sparse.csr_array((9, 5000), dtype="f4"), 2).centers.any()


def test_a_million_columns():
    wide, columns = spread_out(X, 1 << 20)
    seen = []
    fit = gpuseed.kmeans(wide, 6, random_state=0, callback=lambda _, c, __: seen.append(c.shape))
    expected = gpuseed.kmeans(X, 6, random_state=0)
    assert set(seen) == {fit.centers.shape} == {(6, 1 << 20)}
    assert fit.inertia == pytest.approx(expected.inertia, rel=1e-5)
    assert np.count_nonzero(fit.centers) == np.count_nonzero(fit.centers[:, columns])
    np.testing.assert_array_equal(gpuseed.assign(wide, fit.centers, device="auto")[0], fit.labels)
    with pytest.raises(ValueError, match=r"1,048,576 columns.*65,536.*device='cpu'"):
        gpuseed.kmeans(wide, 6, device="cuda")
    with pytest.raises(ValueError, match="16,777,216 columns"):
        gpuseed.kmeans(sparse.csr_array((9, 1 << 25)), 6)


@pytest.mark.parametrize("init", ["k-means++", "exact", "afkmc2", "random"])
def test_memory_follows_the_centers_and_not_the_rows(init):
    wide, _ = spread_out(X, 100_000)
    gpuseed.kmeans(X, 6, init=init, random_state=0, metric="cosine")  # Compiling takes memory too.
    tracemalloc.start()
    with tuned(min_dropped_columns=1 << 30):
        gpuseed.kmeans(wide, 6, init=init, random_state=0, metric="cosine")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 100_000 * 4 / 3


def test_local_search_holds_few_copies_of_the_centers():
    wide, k = spread_out(X, 20_000)[0], 100
    gpuseed.kmeans(X, k, random_state=0)
    tracemalloc.start()
    with tuned(min_dropped_columns=1 << 30):
        gpuseed.kmeans(wide, k, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9 * k * 20_000 * 4


def test_unsorted_repeated_and_stored_zero_entries_are_read_and_left_alone():
    arrays = np.float32([1, 2, 3, 0, 5]), np.int32([2, 0, 2, 1, 1]), np.int32([0, 3, 4, 5])
    rows = sparse.csr_array(tuple(array.copy() for array in arrays), (3, 3))
    centers = np.float32([[2, 0, 4], [0, 5, 0]])
    assert gpuseed.assign(rows, centers)[1].tolist() == [0, 20, 0]
    assert gpuseed.assign(rows, centers, metric="cosine")[1].tolist() == [0, 2, 0]
    for mine, before in zip((rows.data, rows.indices, rows.indptr), arrays, strict=True):
        np.testing.assert_array_equal(mine, before)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_row_that_is_not_finite_is_named(value, metric):
    rows = X.copy()
    rows.data[rows.indptr[8]] = value
    with pytest.raises(ValueError, match="NaN or infinity in row 8"):
        gpuseed.kmeans(rows, 3, metric=metric, random_state=0)
    with pytest.raises(ValueError, match="NaN or infinity in row 8"):
        gpuseed.assign(rows, DENSE[:3], metric=metric)


@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_values_out_of_range(scale):
    with pytest.raises(ValueError, match="rescale"):
        gpuseed.kmeans(X * np.float32(scale), 3, random_state=0)


def test_a_column_past_the_shape_is_refused():
    rows = X.copy()
    rows.indices[5] = 120
    with pytest.raises(ValueError, match="indices must be < 120"):
        gpuseed.assign(rows, DENSE[:3])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("d", [120, 200_000])
def test_a_stream_of_sparse_batches(metric, d):
    order = np.argsort(np.arange(400) % 6, kind="stable")  # New columns come with each topic.
    rows = spread_out(X[order], d)[0]
    model, expected = (gpuseed.KMeans(6, metric=metric, random_state=0) for _ in range(2))
    for start in range(0, 400, 25):
        batch = rows[start : start + 25]
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
        expected.partial_fit(DENSE[order[start : start + 25]])
    # Rounding decides some swaps, so the two differ as much as two seeds do.
    assert model.score(rows) == pytest.approx(expected.score(DENSE), rel=0.08)
    assert len(pickle.dumps(model)) < model.cluster_centers_.nbytes + 100_000


def test_a_stream_may_mix_sparse_and_dense_batches_and_reuse_them():
    model, expected = (gpuseed.KMeans(6, random_state=0) for _ in range(2))
    for turn, start in enumerate(range(0, 400, 10)):
        batch = X[start : start + 10]
        model.partial_fit(batch if turn % 3 else batch.toarray())
        batch.data[:] = np.nan
        expected.partial_fit(DENSE[start : start + 10])
    assert model.score(X) == pytest.approx(expected.score(X), rel=0.08)
