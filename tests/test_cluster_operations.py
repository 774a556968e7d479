"""Each backend's sums, means, moves, splits and draws against plain float64 NumPy."""

import numpy as np
import pytest

from gpuseed.backends import open_backend
from gpuseed.backends.cuda.devices import find_context
from gpuseed.backends.records import (
    MIN_HARTIGAN_SIZE,
    SPLIT_STEPS,
    ClusterSums,
    GreedyParams,
    Pairs,
    StridedView,
)
from gpuseed.tuning import tuned
from tests.devices import CUDA, needs_emulator, to_host
from tests.emulator import counters, settings


def open_on(on, dtype):
    return open_backend(find_context(0) if on is CUDA else None, np.dtype(dtype))


@pytest.fixture
def dtype():
    return np.float32


@pytest.fixture
def backend(on, dtype):
    with tuned(piece_work=2e4):  # Small inputs are cut into several pieces.
        backend = open_on(on, dtype)
    with backend.active():
        yield backend


@pytest.fixture
def rng():
    return np.random.default_rng(0)


both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def upload(backend, *arrays):
    return [None if array is None else backend.upload(array.copy()) for array in arrays]


def some_weights(rng, n):
    return rng.uniform(0.5, 2, n) * (rng.random(n) < 0.8)


def skewed_labels(rng, n, k):
    """Half of the rows share a cluster, and every third cluster is empty."""
    used = np.flatnonzero(np.arange(k) % 3 != 1)
    return np.where(rng.random(n) < 0.5, used[len(used) // 2], rng.choice(used, n)).astype(np.int32)


# Memory


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("shape", "stored"),
    [((), bool), ((3,), np.int16), ((), np.int32), ((), np.float64), ((8,), np.float32)],
)
def test_take_and_put(backend, rng, index_type, shape, stored):
    source = rng.integers(0, 3, (300, *shape)).astype(stored)
    indices = rng.permutation(300)[:77].astype(index_type)
    target, listed, values = upload(backend, source, indices, source[:77])
    np.testing.assert_array_equal(to_host(backend.take(target, listed)), source[indices])
    backend.put(target, listed, values)
    source[indices] = source[:77].copy()
    np.testing.assert_array_equal(to_host(target), source)


def test_convert(backend, rng):
    source, new = rng.uniform(-2e9, 2e9, (101, 3)), np.float32
    out = backend.convert(backend.upload(source), backend.empty(source.shape, new))
    np.testing.assert_array_equal(to_host(out), source.astype(new), strict=True)


# Sampling


@pytest.mark.parametrize(
    ("n", "dtype"), [(1, np.float32), (33, np.float64), (1025, np.float32), (40_000, np.float32)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_mass_table_totals_and_locates(backend, rng, n, dtype, weighted):
    bounds = rng.integers(0, 1000, n).astype(dtype)  # Integers, so that every sum is exact.
    weights = rng.integers(0, 3, n).astype(float) if weighted else np.ones(n)
    weights[0] = bounds[0] = 1
    bounds[weights == 0] = 5000
    table = backend.mass_table(*upload(backend, weights if weighted else None, bounds))
    ends = (weights * bounds).cumsum()
    assert backend.totals(table) == (ends[-1], bounds[weights > 0].max(), True)

    points = np.r_[0, rng.choice(ends, 20), rng.uniform(0, ends[-1], 20), ends[-1]]
    indices, found = backend.empty(len(points), np.int64), backend.empty(len(points))
    backend.locate(backend.upload(points), n, None, table, indices, found)
    expected = np.minimum(ends.searchsorted(points, "right"), ends.searchsorted(ends[-1]))
    np.testing.assert_array_equal(to_host(indices), expected)
    np.testing.assert_array_equal(to_host(found), bounds[expected])


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_row_of_weight_zero_counts_only_toward_finite(backend, bad):
    weights, bounds = np.ones(3000), np.full(3000, 2, np.float32)
    weights[2500], bounds[2500] = 0, bad
    table = backend.mass_table(*upload(backend, weights, bounds))
    assert backend.totals(table) == (5998, 2, False)
    indices = backend.empty(2, np.int64)
    backend.locate(
        backend.upload(np.array([4999.0, 5000])), 3000, None, table, indices, backend.empty(2)
    )
    assert to_host(indices).tolist() == [2499, 2501]


@pytest.mark.parametrize("own_term", [False, True])
@pytest.mark.parametrize(("trials", "weighted"), [(1, False), (3, True), (40, True)])
def test_pick_greedily(backend, rng, own_term, trials, weighted):
    X = rng.integers(0, 60, (200, 2))
    weights = rng.integers(0, 4, 200).astype(float) if weighted else np.ones(200)
    distances = ((X - X[0]) ** 2).sum(axis=1).astype(np.float32)
    members = rng.integers(0, 200, 150)
    radii = (distances[members] * rng.random(150) / 4 + 0.5).astype(np.float32)
    matrix = ((X[members, None] - X) ** 2).sum(axis=2).astype(np.float32)
    owners, rows = np.nonzero(matrix < distances)
    starts = owners.searchsorted(np.arange(151)).astype(np.int32)
    pairs = Pairs(*upload(backend, starts, rows.astype(np.int32), matrix[owners, rows]))
    *listed, given, lowered = upload(
        backend, members, radii, weights if weighted else None, distances
    )
    params = GreedyParams(trials, own_term, 8, weights @ distances, 0.0)
    picks, used, potential = backend.pick_greedily(*listed, pairs, given, lowered, params)

    expected, position = [], 0
    while len(expected) < params.most:
        live = position + np.flatnonzero((distances[members] >= radii)[position:])[:trials]
        if len(live) < trials:
            break
        gains = weights * np.maximum(distances - matrix[live], 0)
        gains[np.arange(trials), members[live]] *= own_term
        best = live[gains.sum(axis=1).argmax()]
        distances, position = np.minimum(distances, matrix[best]), live[-1] + 1
        expected.append(members[best])
    assert len(expected) >= 2
    assert (picks.tolist(), used, potential) == (expected, position, weights @ distances)
    np.testing.assert_array_equal(to_host(lowered), distances)


# Sums


def cluster_totals(X, weights, labels, references):
    offsets = X.astype(np.float64) - references[labels]
    lines = np.column_stack([offsets, np.ones(len(X)), np.abs(offsets).sum(axis=1)])
    totals = np.zeros((len(references), lines.shape[1]))
    np.add.at(totals, labels[weights > 0], (weights[:, None] * lines)[weights > 0])
    return totals


def added_moves(backend, rows, weights, previous, labels, references, start=0.0):
    totals = np.full((len(references), references.shape[1] + 2), start)
    *arguments, totals = upload(backend, weights, previous, labels, references, totals)
    backend.add_moves(rows, *arguments, totals)
    return to_host(totals)


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        (1, 1, 1),
        (5000, 3, 1),
        (5000, 3, 7),
        (700, 33, 40),
        (300, 290, 3),
        (150, 2100, 2),
        (3000, 2, 1500),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_rows_join_and_then_move(backend, rng, n, d, k, weighted):
    X, references = (rng.normal(size=(count, d)).astype(np.float32) for count in (n, k))
    weights = some_weights(rng, n) if weighted else np.ones(n)
    X[weights == 0] = np.nan
    previous = skewed_labels(rng, n, k)
    labels = np.where(rng.random(n) < 0.3, skewed_labels(rng, n, k), previous)
    rows, given = backend.dense(backend.upload(X)), weights if weighted else None
    before, after = (cluster_totals(X, weights, each, references) for each in (previous, labels))

    joined = added_moves(backend, rows, given, None, previous, references)
    np.testing.assert_allclose(joined, before, rtol=1e-12, atol=1e-10)
    moved = added_moves(backend, rows, given, previous, labels, references, start=1.0)
    np.testing.assert_allclose(moved, 1 + after - before, rtol=1e-12, atol=1e-10)
    assert not added_moves(backend, rows, given, labels, labels, references).any()


@pytest.mark.parametrize("scratch_bytes", [56, 500])
def test_moves_with_little_memory(on, rng, scratch_bytes):
    X, references = (rng.normal(size=(count, 5)).astype(np.float32) for count in (3000, 9))
    weights, labels = some_weights(rng, 3000), skewed_labels(rng, 3000, 9)
    with tuned(scratch_bytes=scratch_bytes, piece_work=2e4):
        backend = open_on(on, np.float32)
    with backend.active():
        got = added_moves(backend, backend.dense(on.put(X)), weights, None, labels, references)
    np.testing.assert_allclose(got, cluster_totals(X, weights, labels, references), atol=1e-10)


@pytest.mark.parametrize("has_previous", [False, True])
def test_without_labels_rows_join_the_first_cluster(backend, rng, has_previous):
    X, references = (rng.normal(size=(count, 5)).astype(np.float32) for count in (900, 4))
    previous = skewed_labels(rng, 900, 4) if has_previous else None
    expected = cluster_totals(X, np.ones(900), np.zeros(900, int), references)
    if has_previous:
        expected -= cluster_totals(X, np.ones(900), previous, references)
    got = added_moves(backend, backend.dense(backend.upload(X)), None, previous, None, references)
    np.testing.assert_allclose(got, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [(element, np.float32) for element in ("float32", "float16", "bfloat16", "uint8", "int16")]
    + [("float64", np.float64), ("int64", np.float64)],
)
def test_moves_of_stored_rows(backend, rng, element, dtype):
    X = rng.integers(0, 200, (400, 48)).astype(np.float32)
    X[::7] = 0
    stored = (
        (X.view(np.int32) >> 16).astype(np.int16) if element == "bfloat16" else X.astype(element)
    )
    previous, labels = skewed_labels(rng, 400, 6), skewed_labels(rng, 400, 6)
    references = rng.random((6, 48)).astype(dtype)
    layouts = backend.upload(stored), backend.upload(stored[::-1].T.copy()).T[::-1]
    for normalize in (False, True):
        weights = 1.0 * X.any(axis=1) if normalize else np.ones(400)
        for values in layouts:
            rows = StridedView(values, element, normalize)
            dense = to_host(backend.load(rows)) if normalize else X  # To the last bit.
            before, after = (
                cluster_totals(dense, weights, each, references) for each in (previous, labels)
            )
            got = added_moves(backend, rows, None, previous, labels, references)
            np.testing.assert_allclose(got, after - before, rtol=1e-12, atol=1e-9)


def test_sums_do_not_depend_on_the_order_of_threads(backend, rng):
    X, references = (rng.normal(size=(count, 5)).astype(np.float32) for count in (3000, 9))
    moves = some_weights(rng, 3000), skewed_labels(rng, 3000, 9), skewed_labels(rng, 3000, 9)
    rows = backend.dense(backend.upload(X))
    first = added_moves(backend, rows, *moves, references)
    with settings.override(interleave=True):
        np.testing.assert_array_equal(added_moves(backend, rows, *moves, references), first)


# Means


def updated(backend, references, totals, peaks, change, centers, normalize):
    *sums, change, centers = upload(backend, references, totals, peaks, change, centers)
    update = backend.update_centers(ClusterSums(*sums), change, centers, normalize)
    return [to_host(array) for array in (*update[:2], update.record.reshape(3), *sums[1:])]


@both_precisions
@pytest.mark.parametrize(("k", "d"), [(2, 1), (700, 3), (21, 150)])
@pytest.mark.parametrize("normalize", [False, True])
def test_update_centers_takes_means(backend, rng, dtype, k, d, normalize):
    references, centers = rng.normal(size=(2, k, d)).astype(dtype)
    totals, change = rng.uniform(1, 2, (2, k, d + 2))
    peaks, filled = rng.uniform(2, 4, (k, 2)), np.arange(k) % 3 != 1
    totals[~filled] = change[~filled] = peaks[~filled] = 0
    moved, flags, record, *sums = updated(
        backend, references, totals, peaks, change, centers, normalize
    )

    totals += change
    means = references[filled] + totals[filled, :d] / totals[filled, d : d + 1]
    expected = centers.copy()
    expected[filled] = means / np.linalg.norm(means, axis=1, keepdims=True) if normalize else means
    np.testing.assert_allclose(moved, expected, rtol=8 * np.finfo(dtype).eps, strict=True)
    np.testing.assert_array_equal(flags, filled, strict=True)
    shift = ((moved.astype(np.float64) - centers) ** 2).sum()
    np.testing.assert_allclose(record, [shift, (~filled).sum(), 0], rtol=1e-12)
    np.testing.assert_array_equal(sums[0], totals)
    np.testing.assert_array_equal(sums[1], np.maximum(peaks, totals[:, d:]))


def test_update_centers_reaches_more_clusters_than_a_grid_has_lanes(backend):
    k, d = 8300, 65
    references, change = np.ones((k, d), np.float32), np.ones((k, d + 2))
    sums = references, np.zeros_like(change), np.zeros((k, 2))
    moved, _, record, *_ = updated(backend, *sums, change, references, False)
    assert (moved == 2).all()
    assert record.tolist() == [k * d, 0, 0]


JUST_OVER_1 = 1 + 2.0**-22


@pytest.mark.parametrize(
    ("reference", "line", "peaks", "normalize", "center", "imprecise"),
    [
        pytest.param(3, [0, 5, 0], [5, 0], False, 3, 0, id="equal rows"),
        pytest.param(3, [1e-9, 1e-9, 1], [1, 1], False, None, 1, id="weight cancelled"),
        pytest.param(3, [0, 1, 1e-9], [1, 1], False, 3, 1, id="size cancelled"),
        pytest.param(1e5, [1 - 1e5, 1, 1e5], [0, 0], False, 1, 1, id="far reference"),
        pytest.param(1e5, [2 - 1e5, 1, 1e5], [0, 0], True, 1, 0, id="far reference, cosine"),
        pytest.param(1, [-2, 2, 2], [0, 0], True, None, 0, id="directions cancelled"),
        pytest.param(JUST_OVER_1, [0, 2, 0], [0, 0], True, JUST_OVER_1, 0, id="unit mean"),
    ],
)
def test_update_centers_at_the_limits(
    backend, reference, line, peaks, normalize, center, imprecise
):
    sums = np.float32([[reference]]), np.zeros((1, 3)), np.float64([peaks])
    moved, filled, record, *_ = updated(
        backend, *sums, np.float64([line]), np.float32([[7]]), normalize
    )
    assert (moved.item(), filled.item()) == (center or 7, center is not None)
    assert record[1:].tolist() == [center is None, imprecise]


# Local search


@pytest.mark.parametrize(("n", "k", "dtype"), [(4000, 3, np.float32), (4000, 150, np.float64)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("hartigan", [False, True])
def test_reassign(backend, rng, n, k, dtype, weighted, hartigan):
    previous = skewed_labels(rng, n, k)
    first = np.where(rng.random(n) < 0.6, previous, rng.integers(0, k, n))
    second = np.where((first != previous) & (rng.random(n) < 0.5), previous, (first + 1) % k)
    nearest = np.column_stack([first, second]).astype(np.int32)
    distances = np.sort(rng.uniform(1, 1.3, (n, 2)).astype(dtype))
    distances[::50] = 0
    weights = some_weights(rng, n) if weighted else np.ones(n)
    cluster_weights = rng.uniform(0, 60, k)
    given = previous, weights if weighted else None, cluster_weights if hartigan else None
    old, row_weights, sizes = upload(backend, *given)
    labels = backend.empty(n, np.int32)
    costs = backend.reassign(
        upload(backend, nearest, distances),
        row_weights,
        old,
        k,
        backend.sort_by_label(old, k) if hartigan else None,
        sizes,
        labels,
    )

    distances = distances.astype(np.float64)
    size = np.maximum(
        cluster_weights[nearest] / np.maximum(weights, 0.1)[:, None], MIN_HARTIGAN_SIZE
    )
    scaled = distances * size / (size + np.where(nearest == previous[:, None], -1, 1))
    takes_second = hartigan & (weights > 0) & (scaled[:, 1] < scaled[:, 0])
    assert takes_second.any() == hartigan
    np.testing.assert_array_equal(to_host(labels), np.where(takes_second, second, first))
    terms = distances[:, 0], np.diff(distances)[:, 0] * (first == previous), 1
    summed = *(weights * term for term in terms), weights > 0
    expected = np.column_stack([np.bincount(previous, term, k) for term in summed])
    np.testing.assert_allclose(to_host(costs), expected, rtol=1e-12)


def two_means(X, weights, uniform):
    """The halves, the spread and what the cut saves."""

    def spread_of(rows):
        mean = np.average(X[rows], axis=0, weights=weights[rows])
        return mean, weights[rows] * ((X[rows] - mean) ** 2).sum(axis=1)

    mean, masses = spread_of(slice(None))
    drawn = masses.cumsum().searchsorted(uniform * masses.sum(), "right")
    a, b = mean, mean + (X[drawn] - mean) / 5
    for _ in range(SPLIT_STEPS):
        second = ((X - b) ** 2).sum(axis=1) < ((X - a) ** 2).sum(axis=1)
        (a, left_in_a), (b, left_in_b) = spread_of(~second), spread_of(second)
    saved = masses.sum() - left_in_a.sum() - left_in_b.sum()
    return [a, b], np.array([masses.sum(), saved]) / weights.sum()


@both_precisions
@pytest.mark.parametrize("d", [1, 19, 200])
def test_split_clusters(backend, rng, dtype, d):
    starts = np.cumsum([0, 2, 7, 64, 33, 150]).astype(np.int32)
    X = (rng.normal(size=(starts[-1], d)) + 3).astype(dtype)
    weights, uniforms = np.r_[1, 3, some_weights(rng, len(X) - 2)], rng.random(5)
    halves, gains = map(
        to_host, backend.split_clusters(*upload(backend, X, weights, starts, uniforms))
    )
    tolerance = 200 * np.finfo(dtype).eps
    for run, span in enumerate(map(slice, starts[:-1], starts[1:])):
        expected = two_means(X[span].astype(np.float64), weights[span], uniforms[run])
        np.testing.assert_allclose(halves[2 * run : 2 * run + 2], expected[0], atol=tolerance)
        np.testing.assert_allclose(gains[run], expected[1], rtol=tolerance)


@pytest.mark.parametrize("offset", [0, 1e7])
def test_split_sparse_clusters(rng, offset):
    """The first three runs have no rows, one row of zeros and no weight."""
    starts = np.cumsum([0, 0, 1, 3, 7, 64, 150]).astype(np.int32)
    X = rng.normal(size=(starts[-1], 40)) * (rng.random((starts[-1], 40)) < 0.2)
    weights, uniforms = rng.uniform(1, 2, len(X)), rng.random(6)
    X[:, 5] += offset
    X[0], weights[1:4], backend = 0, 0, open_backend(None, X.dtype)
    rows = backend.load_sparse(pytest.importorskip("scipy.sparse").csr_array(X), False)
    halves, gains = backend.split_clusters(rows, weights, starts, uniforms)
    assert not gains[:3].any()
    for run, span in enumerate(map(slice, starts[3:-1], starts[4:]), 3):
        expected = two_means(X[span], weights[span], uniforms[run])
        np.testing.assert_allclose(halves[2 * run : 2 * run + 2], expected[0], atol=1e-7)
        np.testing.assert_allclose(gains[run], expected[1], rtol=1e-7)
        np.testing.assert_array_equal(halves[2 * run] == 0, expected[0][0] == 0)


def test_runs_that_cannot_be_split_save_nothing(backend, rng):
    """They have no rows, one row, equal rows, no weight, and one row with weight."""
    starts = np.int32([0, 0, 1, 6, 9, 12])
    X, weights = rng.normal(size=(12, 4)).astype(np.float32), rng.uniform(1, 2, 12)
    X[1:6], weights[6:9], weights[10:] = X[1], 0, 0
    halves, gains = backend.split_clusters(*upload(backend, X, weights, starts, rng.random(5)))
    np.testing.assert_array_equal(to_host(gains), np.zeros((5, 2)))
    assert np.isfinite(to_host(halves)).all()


# Launches


@needs_emulator
@pytest.mark.parametrize(("k", "sorting"), [(1, 3), (1024, 3), (1025, 5)])
def test_launches_and_waits(rng, k, sorting):
    backend, n = open_on(CUDA, np.float32), 500

    def launches(operation, *arguments):
        counters.reset()
        operation(*arguments)
        assert counters.host_waits == counters.bytes_to_host == 0
        return counters.launches

    with backend.active():
        X, centers, distances = (backend.zeros((count, 2)) for count in (n, k, n))
        previous, labels = upload(backend, skewed_labels(rng, n, k), skewed_labels(rng, n, k))
        sums = ClusterSums(centers, *upload(backend, np.zeros((k, 4)), np.zeros((k, 2))))
        rows, change = backend.dense(X), backend.zeros((k, 4), np.float64)
        moves = None, previous, labels, centers, change
        assert launches(backend.add_moves, rows, *moves) == sorting + 2
        assert launches(backend.add_moves, rows._replace(normalize=True), *moves) == sorting + 3
        assert launches(backend.update_centers, sums, change, centers, True) == 2
        nearest = backend.zeros((n, 2), np.int32), distances
        by_label = backend.sort_by_label(previous, k)
        assert launches(backend.reassign, nearest, None, previous, k, by_label, None, labels) == 2
        runs = upload(backend, np.ones(n), np.int32([0, 50]), np.zeros(1))
        assert launches(backend.split_clusters, X, *runs) == 1
        assert launches(backend.mass_table, None, backend.zeros(40 * k)) == 2
