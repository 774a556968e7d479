"""Inputs that other k-means libraries have got wrong."""

import itertools

import numpy as np
import pytest

import gpuseed
from gpuseed.algorithms.seeding.bounds import Bounds
from gpuseed.algorithms.seeding.proposal import empty_candidates
from gpuseed.call import Call
from tests.calls import (
    FITS,
    FUNCTIONS,
    SEEDERS,
    WEIGHTED,
    WITH_ALL_OPTIONS,
    WITH_METRIC,
    assert_same,
    blobs,
    call,
    direct_distances,
    for_each,
    host,
    on_gpu,
    same_partition,
    whole_numbers,
)
from tests.devices import CPU, HAS_GPU, needs_gpu

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("both_seeding_paths"),
]


def distinct(rows):
    return len(np.unique(host(rows), axis=0))


def finds_the_clusters(name, X, truth, on):
    """Whether the function's answer is one cluster for each true one."""
    firsts = np.unique(truth, return_index=True)[1]
    results = [host(array) for array in call(name, on.put(X), X[firsts])]
    if name in SEEDERS:
        return len(set(truth[results[1]])) == len(firsts) and (results[0] == X[results[1]]).all()
    if name in FITS:
        return same_partition(results[1], truth)
    if name == "assign":
        return (results[0] == truth).all() and not results[1][firsts].any()
    return (results[0].argmin(axis=1) == truth).all() and not results[0][firsts].diagonal().any()


@for_each(WEIGHTED)
def test_copies_of_8_points_give_all_8(name, on):
    points = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)
    centers, _ = call(name, on.put(np.tile(points, (50, 1))), points)
    np.testing.assert_array_equal(np.unique(host(centers), axis=0), np.unique(points, axis=0))


@pytest.mark.parametrize("assumption_free", [True, False])
@pytest.mark.parametrize("chain_length", [1, 2, 7])
def test_short_chains_pick_no_copy(chain_length, assumption_free, on):
    X = on.put(np.repeat(np.eye(8, dtype=np.float32), 50, axis=0))
    for seed in range(3):
        assert distinct(gpuseed.kmc2(X, 8, chain_length, assumption_free, seed)) == 8


@for_each(WEIGHTED)
def test_k_equal_to_n_takes_every_row_once(name, on):
    X = np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)
    centers, indices = call(name, on.put(X), X)
    assert sorted(host(indices)) == list(range(300))
    assert distinct(centers) == 300


@for_each(WEIGHTED)
@pytest.mark.parametrize("count", [1, 3])
def test_too_few_distinct_rows_warn_once(name, count, on):
    X = (np.arange(100) % count)[:, None] * np.ones(4, np.float32) + np.float32(0.1)
    with pytest.warns(UserWarning, match=f"only {count} distinct rows.*k=5") as caught:
        centers, indices = call(name, on.put(X), X[:5])
    assert len(caught) == 1
    assert caught[0].filename.endswith("calls.py")
    assert distinct(centers) == count
    if name in SEEDERS:
        assert distinct(host(centers)[:count]) == count
        assert len(set(host(indices))) == 5
        np.testing.assert_array_equal(host(centers), X[host(indices)])


@for_each(FITS)
@pytest.mark.parametrize("init", ["k-means++", "exact", "afkmc2", "random"])
def test_kmeans_stops_on_too_few_distinct_rows(name, init, on):
    X = np.tile(np.float32([[0.1, 1], [0.2, 5], [7, 0.3]]), (33, 1))
    with pytest.warns(UserWarning, match="only 3 distinct"):
        result = gpuseed.kmeans(on.put(X), 5, init=init, tol=0, random_state=0, **FITS[name])
    assert result.n_iter <= 4
    assert result.inertia == 0


@for_each([*WITH_ALL_OPTIONS, *FITS])
def test_tiny_clusters_beside_huge_ones_get_a_center(name, on):
    X, truth = blobs([3000, 3000, 2, 2, 2, 2, 2, 2], 4, spread=1e-3)
    assert finds_the_clusters(name, X.astype(np.float32), truth, on)


def test_kmc2_defaults_to_the_endless_chain(on):
    X = on.put(blobs([3000, 3000, 2, 2, 2, 2, 2, 2], 4, spread=1e-3)[0])
    assert_same([gpuseed.kmc2(X, 8, random_state=0)], [gpuseed.afkmc2(X, 8, random_state=0)])


@for_each(WITH_METRIC)
def test_an_outlier_is_a_center_and_spoils_nothing(name, on):
    X, truth = blobs([60] * 6 + [1], 8)
    X[truth == 6] = 1e8
    assert finds_the_clusters(name, X.astype(np.float32), truth, on)


@for_each(FUNCTIONS)
@pytest.mark.parametrize("case", ["offset", "two offsets", "float64"])
def test_an_offset_changes_no_partition(name, case, on):
    X, truth = blobs([40] * 4, 128)
    shift = {"offset": 1e4, "two offsets": np.where(truth < 2, 1e4, -1e4)[:, None], "float64": 1e9}
    X = (X + shift[case]).astype(np.float64 if case == "float64" else np.float32)
    if name == "kmc2" and case == "two offsets":  # A short chain follows the stale proposal.
        assert distinct(call(name, on.put(X), X[:4])[0]) == 4
    else:
        assert finds_the_clusters(name, X, truth, on)


@for_each(FUNCTIONS)
@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e20), ("f4", 1e-25), ("f8", 1e160), ("f8", 1e-170)]
)
def test_extreme_scales_work_or_say_to_rescale(name, dtype, scale, on):
    X, truth = blobs([30] * 4, 6)
    try:
        assert finds_the_clusters(name, (X * scale).astype(dtype), truth, on)
    except ValueError as error:
        assert "rescale" in str(error)


@for_each(FUNCTIONS)
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("float16", -300, 300),
        ("uint8", 0, 255),
        ("int8", -128, 127),
        ("int32", -(2**31), 2**31 - 1),
        ("int64", -(2**62), 2**62),
        ("uint64", 0, 2**64 - 2048),
        ("bool", 0, 1),
    ],
)
def test_narrow_types_neither_overflow_nor_wrap(name, dtype, low, high, on):
    X = np.array([low, high], dtype)[np.random.default_rng(0).integers(0, 2, (60, 9))]
    real = np.float64 if dtype.endswith(("32", "64")) else np.float32
    results = call(name, on.put(X), X[:4])
    assert_same(results, call(name, on.put(X.astype(real)), X[:4].astype(real)))
    assert {host(array).dtype for array in results} <= {np.dtype(real), np.dtype(np.int64)}
    if name == "squared_distances":
        np.testing.assert_allclose(host(results[0]), direct_distances(X, X[:4]), rtol=1e-6)


def draw_at(X, weights, of_potential, of_weight=()):
    """The rows at these fractions of the total of weight x squared length, and of weight."""

    def task(rows):
        backend, bounds = rows.backend, Bounds(rows)
        potential = bounds.update(backend.zeros((1, rows.d)), afresh=True).potential
        points = np.multiply(of_potential, potential), np.multiply(of_weight, -rows.summary.weight)
        points = backend.upload(np.concatenate(points))
        drawn = empty_candidates(rows, len(points))
        bounds.draw(points, *drawn[:3])
        return potential, backend.download(drawn.indices)

    with Call() as this_call:
        with this_call.checking(X, weights=weights):
            pass
        return this_call.run(task)


def test_small_distances_keep_their_share_after_a_huge_one(on):
    X = np.full((2**21 + 1, 1), np.sqrt(0.9), np.float32)
    X[0] = 2**12
    potential, drawn = draw_at(on.put(X), None, (np.arange(1000) + 0.5) / 1000)
    assert potential == pytest.approx(2**24 + 0.9 * 2**21, rel=1e-6)
    assert np.count_nonzero(drawn) == len(set(drawn)) - 1 == 101


@pytest.mark.parametrize("sharded", [False, True])
def test_the_extreme_draws_land_on_rows_of_positive_mass(sharded, on):
    X, weights = np.random.default_rng(0).random((3000, 2), np.float32), np.ones(3000)
    X[:700] = X[-300:] = weights[700:1100] = weights[-1100:-300] = 0
    rows = [on.put(part) for part in np.split(X, 6)] if sharded else on.put(X)
    ends = [0, 1 - 2**-53, 1]
    _, drawn = draw_at(rows, weights, ends, ends)
    assert drawn.tolist() == [1100, 1899, 1899, 0, 2999, 2999]


@for_each(["afkmc2", "exact"])
def test_offsets_past_2_to_the_31(name, on):
    if on is not CPU and not HAS_GPU:
        pytest.skip("too large for the emulator")
    n, d = 2**19 + 1, 2**12
    if on is CPU:  # Overlapping rows, of which only the last reaches the final byte.
        values = np.zeros(n + d - 1, np.uint8)
        values[-1] = 1
        X = np.lib.stride_tricks.sliding_window_view(values, d)
    else:
        import cupy

        X = cupy.zeros((n, d), np.uint8)
        X[-1, -1] = 1
    centers, indices = SEEDERS[name](X, 2)
    assert host(indices)[1] == n - 1
    assert host(centers)[1, -1] == 1


@for_each(FUNCTIONS)
@pytest.mark.parametrize(
    ("n", "d", "k"), [(50, 1, 3), (50, 3, 3), (50, 17, 3), (6, 13_000, 3), (50, 4, 1), (1, 4, 1)]
)
def test_odd_shapes(name, n, d, k, on):
    X, truth = blobs([n // k] * k, d, spread=0.01)
    assert finds_the_clusters(name, X.astype(np.float32), truth, on)


@for_each(SEEDERS)
def test_one_center_of_a_wide_matrix_is_uniform_over_rows(name, on):
    X = on.put(whole_numbers(5, 1000))
    picks = [host(SEEDERS[name](X, 1, random_state=seed)[1])[0] for seed in range(100)]
    counts = np.bincount(picks, minlength=5)
    assert len(counts) == 5
    assert np.square(counts - 20).sum() / 20 < 23.5  # Chi-square at p = 0.0001.


LAYOUTS = {
    "fortran": lambda X, put: put(np.asfortranarray(X)),
    "transposed": lambda X, put: put(X.T.copy()).T,
    "reversed": lambda X, put: put(X[::-1, ::-1].copy())[::-1, ::-1],
    "every other": lambda X, put: put(X.repeat(2, 0).repeat(2, 1))[::2, ::2],
    "sliced columns": lambda X, put: put(np.pad(X, ((0, 0), (1, 2))))[:, 1:-2],
    "big-endian": lambda X, put: X.astype(">f4"),
    "read-only": lambda X, put: np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    "misaligned": lambda X, put: np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(
        X.shape
    ),
    "long double": lambda X, put: X.astype(np.longdouble),
}


@for_each(FUNCTIONS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_changes_nothing(name, layout, on):
    X = whole_numbers(70, 8)
    odd, centers = (LAYOUTS[layout](rows, on.put) for rows in (X, X[:4]))
    assert_same(call(name, odd, centers, device=on.name), call(name, on.put(X), X[:4]))


@for_each(WEIGHTED)
def test_far_rows_of_weight_0_are_never_chosen(name, on):
    X, weights = whole_numbers(90, 3), np.arange(90) % 3 == 1
    X[~weights] += 1e6
    for seed in range(3):
        centers, _ = call(name, on.put(X), X[:25], weights, random_state=seed)
        assert host(centers).max() < 16


@for_each(["afkmc2", "kmc2", "uniform-kmc2", "exact"])
def test_integer_weights_equal_repeated_rows(name, on):
    X, weights = whole_numbers(80, 6), np.random.default_rng(1).integers(0, 4, 80)
    weighted = SEEDERS[name](on.put(X), 10, weights)[0]
    repeated = SEEDERS[name](on.put(X.repeat(weights, axis=0)), 10)[0]
    np.testing.assert_array_equal(host(weighted), host(repeated))


def test_inertia_is_weighted(on):
    result = gpuseed.kmeans(on.put(np.float32([[0], [2]])), 1, sample_weight=[3, 3])
    assert (host(result.centers).tolist(), result.inertia) == ([[1]], 6)


@pytest.mark.parametrize("init", ["k-means++", [[0.0]]])
def test_the_mean_of_equal_rows_is_exact(init, on):
    result = gpuseed.kmeans(on.put(np.full((128, 1), 1_000_001, np.float32)), 1, init=init)
    assert (host(result.centers).tolist(), result.inertia) == ([[1_000_001]], 0)


@pytest.mark.parametrize("max_iter", [1, 2, 50])
@pytest.mark.parametrize("far", [0, 1e6])
def test_equal_or_stranded_initial_centers(far, max_iter, on):
    X = whole_numbers(120, 3)
    init = X[[0, 0, 0, 1]] + np.float32([[0], [far], [far], [0]])
    result = gpuseed.kmeans(on.put(X), 4, init=init, max_iter=max_iter, random_state=0)
    distances = direct_distances(X, host(result.centers))
    chosen = distances[np.arange(120), host(result.labels)]
    np.testing.assert_allclose(chosen, distances.min(axis=1), rtol=1e-6, equal_nan=False)
    assert result.inertia == pytest.approx(chosen.sum(), rel=1e-6)
    assert len(set(host(result.labels))) == 4


@for_each(WITH_ALL_OPTIONS)
def test_equal_initial_centers_are_kept(name, on):
    X = whole_numbers(60, 3)
    centers, _ = SEEDERS[name](on.put(X), 6, initial_centers=X[[0, 0, 0]])
    np.testing.assert_array_equal(host(centers)[:3], X[[0, 0, 0]])
    assert distinct(centers) == 4


@for_each(WITH_METRIC)
def test_zero_rows_under_cosine(name, on):
    X = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    X[6:] = 0
    results = [host(array) for array in call(name, on.put(X), X[:5], metric="cosine")]
    assert all(np.isfinite(array).all() for array in results)
    if name in WEIGHTED:
        np.testing.assert_allclose(np.linalg.norm(results[0], axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "usable"),
    [*itertools.product(WITH_ALL_OPTIONS, [0, 2]), *((name, 0) for name in FITS)],
)
def test_too_few_rows_that_are_not_zero_under_cosine(name, usable, on):
    X = np.eye(20, 4, dtype=np.float32)
    X[usable:] = 0
    with pytest.raises(ValueError, match=r"cosine.*not zero"):
        call(name, on.put(X), X[:3], metric="cosine")


@for_each(FUNCTIONS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_first_row_that_is_not_finite_is_named(name, bad, dtype, on):
    X = whole_numbers(40, 5, dtype)
    X[[17, 31], [4, 0]] = bad
    with pytest.raises(ValueError, match=r"X has NaN or infinity in row 17$"):
        call(name, on.put(X), X[:6])


@for_each(WITH_METRIC)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("case", ["cosine", "k=1", "weight 0"])
def test_a_bad_row_is_found_in_every_pass(name, bad, case, on):
    X, weights = whole_numbers(40, 5) + 1, np.arange(40) != 17
    X[17, 2] = bad
    options = {"cosine": {"metric": "cosine"}, "k=1": {}, "weight 0": {"weights": weights}}[case]
    with pytest.raises(ValueError, match=r"row 17$"):
        call(name, on.put(X), X[: 1 if case == "k=1" else 4], **options)


@for_each(FUNCTIONS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_arguments_are_unchanged_and_results_are_no_views(name, metric, on):
    originals = np.eye(4, dtype=np.float32) + 1, np.eye(4, dtype=np.float32) + 1, np.ones(4)
    X, centers, weights = arguments = [on.put(array.copy()) for array in originals]
    options = {} if name in ("kmc2", "uniform-kmc2") else {"metric": metric}
    if name in WITH_ALL_OPTIONS or name in FITS:
        options["init" if name in FITS else "initial_centers"] = centers
    for result in call(name, X, centers, weights, **options):
        if on is CPU:
            result.fill(-1)
        else:
            result.data.memset_async(0xFF, result.nbytes)
    for argument, original in zip(arguments, originals, strict=True):
        np.testing.assert_array_equal(host(argument), original)


@for_each(FUNCTIONS)
def test_rows_on_gpu_1_and_a_side_stream_are_answered_there(name):
    import cupy

    X = whole_numbers(70, 8)
    there, expected = on_gpu(1, X), call(name, X, X[:4])
    results = call(name, there, on_gpu(0, X[:4]))
    assert cupy.cuda.runtime.getDevice() == 0
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True) as stream:
        on_side_stream = call(name, there, X[:4])
        assert cupy.cuda.get_current_stream() == stream
        stream.synchronize()
    for arrays in results, on_side_stream, call(name, there, X[:4], device="cuda:0"):
        assert {array.device.id for array in arrays} == {1}
        assert_same(arrays, expected)


@needs_gpu
@for_each(FUNCTIONS)
def test_rows_still_being_written_on_a_busy_stream(name):
    import cupy

    X = whole_numbers(70, 8)
    expected = call(name, cupy.asarray(X), X[:4])  # Compiling would give the stream time to drain.
    source, target, busy = cupy.asarray(X), cupy.zeros(X.shape, X.dtype), cupy.ones(1 << 26)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(200):
            busy += 1
        target[...] = source
        assert_same(call(name, target, X[:4]), expected)
