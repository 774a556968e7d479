"""Batched and ragged input, and the short path of a small single problem."""

import warnings
from functools import partial
from itertools import pairwise
from unittest import mock

import dask.array
import numpy as np
import pytest
import scipy.sparse

import gpuseed
from gpuseed.algorithms.kmeans import local, training
from gpuseed.algorithms.seeding import seed
from gpuseed.backends import open_backend
from gpuseed.inputs import compute_context
from gpuseed.tuning import tuned
from tests import references
from tests.devices import needs_emulator, to_gpu, to_host
from tests.emulator import counters

rng = np.random.default_rng(0)
# A transposed view of whole numbers, whose distances are exact.
BATCH = rng.integers(0, 30, (70, 3, 5)).astype(np.float32).swapaxes(0, 1)
WEIGHTS = rng.integers(0, 4, (3, 70))
OFFSETS = [0, 25, 130, 210]
FLAT, FLAT_WEIGHTS = BATCH.reshape(-1, 5), WEIGHTS.reshape(-1)
SPANS = [slice(*ends) for ends in pairwise(OFFSETS)]
exact = partial(gpuseed.kmeanspp, n_local_trials=1)
SEEDERS = {
    "exact": (exact, references.rejection),
    "greedy": (gpuseed.kmeanspp, references.greedy),
    "endless chains": (gpuseed.afkmc2, partial(references.afkmc2, m=None)),
    "short chains": (partial(gpuseed.afkmc2, chain_length=2), partial(references.afkmc2, m=2)),
}


def alone(function, *arguments, **options):
    """A single call, on the path of large problems."""
    with tuned(max_short_work=0):
        return function(*arguments, **options)


def assert_equal(got, want):
    np.testing.assert_array_equal(to_host(got), want)


@pytest.mark.parametrize(("weighted", "max_rejections"), [(False, None), (True, 2)])
@pytest.mark.parametrize("name", SEEDERS)
def test_each_problem_gets_the_references_rows(on, tune, name, weighted, max_rejections):
    (seeder, reference), weights = SEEDERS[name], FLAT_WEIGHTS if weighted else None
    tune(max_rejections=max_rejections)
    centers, indices = seeder(
        *(on.put(FLAT), 12),
        offsets=on.put(np.array(OFFSETS)),
        sample_weight=weights,
        random_state=7,
        return_indices=True,
    )
    for b, span in enumerate(SPANS):
        own = weights[span] if weighted else None
        expected = reference(references.Seeding(FLAT[span], 12, 7 + b, own, max_rejections))
        assert_equal(indices[b], expected)
        assert_equal(centers[b], FLAT[span][expected])


@pytest.mark.parametrize("cells", [64, 1], ids=["in one launch", "one by one"])
@pytest.mark.parametrize("given", [0, 2])
def test_seeds_are_a_single_calls_under_cosine_and_after_initial_centers(on, tune, given, cells):
    tune(greedy_cells=cells)
    X = BATCH * (np.arange(70) % 3 == 0)[:, None]
    initial = BATCH[:, 1 : 1 + given] if given else [None] * 3
    for seeder in (gpuseed.afkmc2, gpuseed.kmeanspp)[cells == 1 :]:
        seeder = partial(seeder, k=5, metric="cosine", return_indices=True)
        found = seeder(on.put(X), initial_centers=initial if given else None, random_state=1)
        for b in range(3):
            centers, indices = alone(seeder, X[b], initial_centers=initial[b], random_state=1 + b)
            assert_equal(found[1][b], indices)
            np.testing.assert_allclose(to_host(found[0][b]), centers, rtol=1e-6)


@pytest.mark.parametrize("turn_work", [0, 1e9])
@pytest.mark.parametrize("name", ["exact", "greedy"])
def test_only_the_large_problems_are_seeded_in_rounds(on, tune, name, turn_work):
    tune(max_batch_seeding_work=2e4 if name == "greedy" else 1.6e4, turn_work=turn_work)
    seeder, reference = SEEDERS[name]
    with mock.patch.object(seed, "_in_rounds", wraps=seed._in_rounds) as in_rounds:
        centers = seeder(on.put(FLAT), 4, offsets=OFFSETS, random_state=0)
    assert [call.args[0].rows.summary.n for call in in_rounds.mock_calls] == [105] * (not turn_work)
    for b, span in enumerate(SPANS):
        assert_equal(centers[b], FLAT[span][reference(references.Seeding(FLAT[span], 4, b))])


@pytest.mark.parametrize("name", ["exact", "endless chains"])
def test_a_block_measures_many_centers_at_once(on, name):
    X = np.random.default_rng(0).integers(0, 30, (2, 60, 70)).astype(np.float32)
    seeder = partial(SEEDERS[name][0], k=45, return_indices=True)
    found = seeder(on.put(X), initial_centers=X[:, :11], random_state=0)[1]
    for b in range(2):
        assert_equal(found[b], alone(seeder, X[b], initial_centers=X[b, :11], random_state=b)[1])


@pytest.mark.parametrize("name", SEEDERS)
def test_a_potential_too_small_to_divide_by_is_refused(on, name):
    tiny = np.full(WEIGHTS.shape, 1e-288)
    lopsided = np.where(np.arange(70) == 0, 1, 1e-313) * np.ones((3, 1))
    for X, weights in (BATCH * np.float32(1e-15), tiny), (BATCH * 10, lopsided):
        with pytest.raises(ValueError, match=r"Problem 0: .* rescale X or the weights"):
            SEEDERS[name][0](on.put(X), 4, sample_weight=weights, random_state=0)


def test_long_chains_go_in_rounds_where_ctrl_c_is_heard():
    with mock.patch.object(seed, "_in_rounds", wraps=seed._in_rounds) as in_rounds:
        found = gpuseed.afkmc2(BATCH, 4, chain_length=10**9, random_state=0)
    assert in_rounds.call_count == 3
    assert_equal(found, gpuseed.afkmc2(BATCH, 4, random_state=0))


@pytest.mark.parametrize("top", [None, 3])
def test_assign(on, top):
    centers = BATCH[:, :6]
    stacked = gpuseed.assign(on.put(BATCH.swapaxes(0, 1)).swapaxes(0, 1), centers, top=top)
    ragged = gpuseed.assign(on.put(FLAT), on.put(centers), top=top, offsets=[0, 0, 90, 210])
    for item in range(2):
        for b, span in enumerate([slice(0, 1), slice(0, 90), slice(90, 210)]):
            assert_equal(stacked[item][b], gpuseed.assign(BATCH[b], centers[b], top=top)[item])
            if b:
                want = gpuseed.assign(FLAT[span], centers[b], top=top)[item]
                assert_equal(ragged[item][span], want)
    assert stacked[0].dtype == np.int64


@pytest.mark.parametrize(
    "options",
    [{"init": "random", "n_init": 2}, {"init": "exact", "metric": "cosine"}, {"tol": 0.03}],
    ids=str,
)
def test_lloyd_stops_each_problem_where_a_single_call_does(on, tune, options):
    tune(round_work=0.1)  # Stopped problems are dropped.
    fit = partial(gpuseed.kmeans, k=4, algorithm="lloyd", **options)
    found = fit(on.put(FLAT), offsets=OFFSETS, sample_weight=FLAT_WEIGHTS, random_state=3)
    assert len(set(found.n_iter)) > 1
    for b, span in enumerate(SPANS):
        want = alone(fit, FLAT[span], sample_weight=FLAT_WEIGHTS[span], random_state=3 + b)
        assert_equal(found.labels[span], want.labels)
        np.testing.assert_allclose(to_host(found.centers[b]), want.centers, rtol=1e-5)
        assert (found.n_iter[b], found.inertia[b]) == pytest.approx(want[:1:-1], rel=1e-4)


def test_nested_lists_are_a_batch():
    found = gpuseed.afkmc2(BATCH.tolist(), 4, random_state=0)
    assert_equal(found, gpuseed.afkmc2(BATCH, 4, random_state=0))


def test_an_empty_cluster_is_refilled_as_in_a_single_call(on):
    init = BATCH[:, :4].copy()
    init[1, 1] = 1000
    found = gpuseed.kmeans(on.put(BATCH), 4, init=init, max_iter=3, random_state=0)
    for b in range(3):
        want = alone(gpuseed.kmeans, BATCH[b], 4, init=init[b], max_iter=3, random_state=b)
        assert_equal(found.labels[b], want.labels)


def test_local_search_swaps_within_each_problem_and_stops_each_on_its_own(on, tune):
    tune(round_work=0.1)
    X = BATCH + 1000 * np.eye(5, dtype=np.float32)[np.arange(70) % 5]
    init = X[:, ::5][:, :5].copy()  # All in one of the five groups.
    init[0] = X[0, :5]
    found = gpuseed.kmeans(on.put(X), 5, init=init, algorithm="local", random_state=0)
    for labels in to_host(found.labels):
        assert sorted(labels[:5]) == list(range(5))
        assert_equal(labels, np.tile(labels[:5], 14))
    assert found.n_iter[0] < found.n_iter[1:].min()


def test_groups_of_problems_change_nothing_under_lloyd(tune):
    options = {"offsets": OFFSETS, "sample_weight": FLAT_WEIGHTS, "random_state": 0}
    whole = gpuseed.kmeans(FLAT, 4, algorithm="lloyd", **options)
    tune(max_group_rows=150)
    for got, want in zip(gpuseed.kmeans(FLAT, 4, algorithm="lloyd", **options), whole, strict=True):
        assert_equal(got, want)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_local_search_on_lists_goes_on_without_the_finished_problems(on, tune, metric):
    tune(round_work=0.1, neighbours=4)
    generator = np.random.default_rng(0)
    X = generator.standard_normal((3, 300, 3), np.float32)
    X[::2] = X[::2, np.arange(300) % 20]  # Their seeds are all that they need.
    X[:, 7], weights = 0, generator.integers(0, 3, (3, 300))
    fit = partial(gpuseed.kmeans, k=20, metric=metric, random_state=0)
    with mock.patch.object(training, "_kept_rows", wraps=training._kept_rows) as dropping:
        found = fit(on.put(X), sample_weight=weights)
    assert dropping.called
    for b in range(3):
        labels, distances = gpuseed.assign(X[b], to_host(found.centers[b]), metric=metric)
        assert_equal(found.labels[b], labels)
        assert found.inertia[b] == pytest.approx(distances @ weights[b], rel=1e-4, abs=1e-6)
        assert found.inertia[b] <= 1.1 * fit(X[b], sample_weight=weights[b]).inertia + 1e-6


@pytest.mark.parametrize("algorithm", ["lloyd", "local"])
def test_sparse_rows_with_offsets(algorithm):
    rows = FLAT * (FLAT > 12)
    fit = partial(gpuseed.kmeans, k=4, offsets=OFFSETS, algorithm=algorithm, random_state=0)
    found, want = fit(scipy.sparse.csr_array(rows)), fit(rows)
    assert found.inertia == pytest.approx(want.inertia, rel=0.05 if algorithm == "local" else 1e-5)
    assert_equal(found.labels, gpuseed.assign(rows, found.centers, offsets=OFFSETS)[0])


def test_greedy_seeding_scores_all_rows_while_that_is_cheap(on, tune):
    tune(min_sample_centers=1)
    X = np.random.default_rng(0).integers(0, 200, (700, 3)).astype(np.float32)
    want = references.greedy(references.Seeding(X, 9, 0))
    for max_short_work in 0, 1e9:
        tune(max_short_work=max_short_work)
        assert_equal(gpuseed.kmeanspp(on.put(X), 9, random_state=0), X[want])


def test_iterations_on_a_sample_keep_rare_clusters(on, tune, monkeypatch):
    monkeypatch.setattr(local, "SMALL_N", 0)
    X = np.random.default_rng(0).random((2, 1400, 2), np.float32)
    X[:, [3, 500]] += [[50], [-50]]
    fit, seen = partial(gpuseed.kmeans, on.put(X), 5, max_iter=20, random_state=0), []
    whole = fit()
    tune(min_sample_work=0)
    with mock.patch.object(local, "density_for", wraps=local.density_for) as for_sample:
        sampled = fit(callback=lambda iteration, *_: seen.append(iteration))
    assert seen == list(range(1, len(seen) + 1))
    assert for_sample.called
    assert sampled.inertia == pytest.approx(whole.inertia, rel=0.08)


def test_a_small_problem_has_one_result_from_any_source(on):
    fit = partial(gpuseed.kmeans, k=4, sample_weight=FLAT_WEIGHTS, random_state=0, device=on.name)
    want = fit(FLAT)
    for rows in [FLAT[:50], FLAT[50:]], dask.array.from_array(FLAT, (80, 5)):
        found = fit(rows)
        assert_equal(found.centers, want.centers)
        assert_equal(found.labels, want.labels)
        assert found[2:] == pytest.approx(want[2:])


def test_the_callback_sees_all_problems_and_stops_them(on):
    seen = []

    def callback(iteration, centers, inertia):
        seen.append((to_host(centers), inertia))
        return iteration == 2

    fit = gpuseed.kmeans(on.put(BATCH), 4, init=BATCH[:, :4], callback=callback)
    assert (len(seen), fit.n_iter.tolist(), fit.labels.shape) == (2, [2, 2, 2], (3, 70))
    assert_equal(fit.centers, seen[1][0])
    assert_equal(fit.inertia, seen[1][1])
    assert gpuseed.kmeans(on.put(BATCH), 4, max_iter=1, compute_labels=False)[1:3] == (None, None)


@pytest.mark.parametrize("function", [exact, gpuseed.kmeans])
def test_too_few_distinct_rows_give_one_warning(on, function):
    X = BATCH.copy()
    X[1:] = X[1:, np.arange(70) % 3]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(on.put(X), 5, random_state=0)
    assert [str(warning.message) for warning in caught] == [
        "Problem 1 has only 3 distinct rows, too few for k=5, like 1 more of the 3 problems"
    ]
    centers = to_host(getattr(result, "centers", result))
    assert [len(np.unique(own, axis=0)) for own in centers] == [5, 3, 3]


def changed(array, where, value):
    array = array.astype(np.float32)
    array[where] = value
    return array


@pytest.mark.parametrize(
    "function",
    [partial(exact, k=4), partial(gpuseed.kmeans, k=4, init="random"), gpuseed.assign],
    ids=["exact", "kmeans", "assign"],
)
def test_an_error_names_the_problem_and_the_row(on, function):
    for X, message in [
        (changed(BATCH, (2, 41, 1), np.nan), "Problem 2: X has NaN or infinity in row 41"),
        (changed(BATCH, 1, BATCH[1] * 1e20), "Problem 1: .* do not fit float32"),
        (changed(BATCH, 1, BATCH[1] * 1e-25), "Problem 1: .* too small for float32"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(on.put(X), *[X[:, :4]] * (function is gpuseed.assign))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (BATCH, {"sample_weight": changed(WEIGHTS, (1, 9), -1)}, "Problem 1: .* -1.0 at 9"),
        (BATCH, {"sample_weight": changed(WEIGHTS, 2, 0)}, "Problem 2: sample_weight is all zero"),
        (BATCH, {"sample_weight": FLAT_WEIGHTS}, r"the shape \(3, 70\)"),
        (BATCH, {"init": changed(BATCH[:, :4], (2, 3), np.inf)}, "Problem 2: init .* row 3"),
        (BATCH, {"init": BATCH[0, :4]}, r"the shape \(3, centers, 5\)"),
        (BATCH, {"init": BATCH[:, :3]}, "init has 3 rows, but k=4"),
        (changed(BATCH, 1, 0), {"metric": "cosine"}, "Problem 1: .* a row that is not zero"),
        (BATCH, {"offsets": OFFSETS}, "offsets cuts a 2-D X"),
        (scipy.sparse.coo_array(BATCH), {}, "as 2-D rows that offsets cuts"),
        (BATCH[:0], {}, "X is empty"),
        (FLAT, {"offsets": [0, 207, 210]}, "Problem 1: k=4 is more than the 3 rows"),
        (FLAT, {"offsets": [0, 210, 210]}, "Problem 1: X has no rows"),
        (FLAT, {"offsets": [0, 100]}, "from 0 to the 210 rows"),
        (FLAT, {"offsets": [0, 100, 50, 210]}, "must not decrease"),
        (FLAT, {"offsets": [0.0, 210.0]}, "must be integers"),
        ([FLAT, FLAT], {"offsets": [0, 420]}, "one array"),
        (dask.array.from_array(BATCH), {}, "not a Dask array"),
    ],
)
def test_bad_arguments(X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gpuseed.kmeans(X, 4, **options)


@needs_emulator
@pytest.mark.parametrize(
    "function",
    [
        partial(exact, k=4),
        lambda X: gpuseed.kmeans(X, 4, max_iter=6, init=X[:, :4], algorithm="local"),
        lambda X: gpuseed.kmeans(X, 4, max_iter=2, algorithm="lloyd", random_state=0),
        lambda X: gpuseed.assign(X, X[:, :4]),
    ],
    ids=["exact", "local", "lloyd", "assign"],
)
def test_launches_and_waits_do_not_grow_with_the_problems(function):
    def counts(count):
        X = to_gpu(np.tile(BATCH[:1], (count, 1, 1)))
        counters.reset()
        function(X)
        return counters.launches, counters.host_waits

    few, many = counts(2), counts(40)
    assert 0 < many[0] <= few[0]
    assert many[1] <= few[1]


@pytest.mark.parametrize("weights", [None, np.arange(200.0)], ids=["plain", "weighted"])
def test_spaced_rows(on, weights):
    backend = open_backend(compute_context(None, (on.name, None)), np.dtype(np.float32))
    order = np.arange(200, dtype=np.int32)[::-1].copy()
    runs = np.array([[190, 10, 2, 0], [0, 7, 0, 2], [50, 120, 40, 2]])
    want = order[[192, 197, *range(51, 170, 3)]]
    with backend.active():
        found = backend.spaced_rows(*map(backend.upload, (order, weights, runs)), 42, 0.5)
        assert_equal(found[0], want)
        assert_equal(found[1], 1 if weights is None else want)


@needs_emulator
def test_swaps_sort_once_and_upload_nothing_for_each_row(tune):
    X = to_gpu(np.random.default_rng(0).random((2, 600, 2), np.float32))
    tune(scratch_bytes=4096)  # Eight clusters at a time.
    find_swaps, rounds = local.find_swaps, []

    def counted(*arguments):
        counters.reset()
        swaps = find_swaps(*arguments)
        rounds.append((counters.launches_by_name.copy(), counters.bytes_to_device))
        return swaps

    with mock.patch.object(local, "find_swaps", counted):
        gpuseed.kmeans(X, 10, init="random", max_iter=6, random_state=0)
    launches, uploaded = rounds[0]
    assert launches["split_clusters"] > launches["scatter_digits"] == 1
    assert uploaded < 1200


def test_the_product_quantizer_recipe():
    from examples import product_quantizer as recipe

    X = np.random.default_rng(0).standard_normal((2000, 8), np.float32)
    codebooks = recipe.train(X, groups=4, k=64)
    codes = recipe.encode(X, codebooks)
    assert (codebooks.shape, codes.shape) == ((4, 64, 2), (2000, 4))
    assert np.square(X - recipe.decode(codes, codebooks)).mean() < 0.03


def test_the_multihead_recipe_does_better_from_random_rows():
    torch = pytest.importorskip("torch")
    from examples import multihead_vq as recipe

    values = np.random.default_rng(0).standard_normal((2, 4, 512, 16), np.float32)
    first, second = torch.from_numpy(values)
    errors = [
        recipe.residual_error(second, recipe.residual_codebooks(first, 128, 4, init))
        for init in ("random", "exact")
    ]
    assert errors[0] < errors[1] < 0.5
