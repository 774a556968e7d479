"""Local search: what every run promises, each of its parts, and inputs that could mislead it."""

import functools

import numpy as np
import pytest
from sklearn.cluster import KMeans

import gpuseed
from gpuseed.algorithms import neighbours
from gpuseed.algorithms.kmeans import lists, local, passes
from gpuseed.backends import open_backend
from gpuseed.backends.cpu import CpuBackend
from gpuseed.backends.cuda.devices import find_context
from gpuseed.data.shard import Shard
from tests import references
from tests.calls import blobs, host, same_partition
from tests.devices import CPU
from tests.tuning import filter_fields

# So that a few thousand rows meet lists, a descent of several levels, pivots and samples.
SMALL = {"neighbours": 12, "descent_centers": 12, "max_exact_lists": 30, "min_sample_work": 0}


def normal(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d)).astype(np.float32)


def clumps(n, d, count=40):
    rng = np.random.default_rng(1)
    return 3 * normal(count, d, 2)[rng.integers(0, count, n)] + normal(n, d)


def inertia_of(X, centers, weights=None):
    return np.average(references.distances(X, host(centers)).min(axis=1), weights=weights)


def assert_exact(result, X, weights=None):
    distances = references.distances(X, host(result.centers))
    own = distances[np.arange(len(X)), host(result.labels)]
    np.testing.assert_allclose(own, distances.min(axis=1), rtol=1e-5, atol=1e-9)
    assert result.inertia == pytest.approx(own.sum() if weights is None else own @ weights, 1e-5)


@pytest.mark.parametrize("case", ["plain", "weights", "cosine", "float64", "float16"])
@pytest.mark.parametrize("filtered", [False, True])
def test_labels_are_exact_and_a_seed_gives_the_same_bits(on, tune, case, filtered):
    tune(**SMALL, **filter_fields(filtered))
    X = clumps(1200, 20).astype(case if case.startswith("float") else "f4")
    weights = np.arange(len(X)) % 4 if case == "weights" else None
    options = {"sample_weight": weights, "metric": "cosine" if case == "cosine" else "euclidean"}
    first, second = (
        gpuseed.kmeans(on.put(X), 50, init="exact", max_iter=7, random_state=0, **options)
        for _ in range(2)
    )
    assert host(first.centers).tobytes() == host(second.centers).tobytes()
    unit = X / np.linalg.norm(X.astype(float), axis=1, keepdims=True)
    assert_exact(first, unit if case == "cosine" else X, weights)
    plain = gpuseed.kmeans(X, 50, init="exact", algorithm="lloyd", random_state=0, **options)
    assert first.inertia < plain.inertia


def sources(X, on, tmp_path):
    import dask.array

    np.save(tmp_path / "X.npy", X)
    yield on.put(X), {}
    yield [on.put(part) for part in np.split(X[X[:, 0].argsort()], [10, 700, 700])], {}
    yield np.load(tmp_path / "X.npy", mmap_mode="r"), {"device": on.name}
    yield dask.array.from_array(X, (len(X) // 3, -1)), {"device": on.name}


@pytest.mark.parametrize("copies", [True, False], ids=["with copies", "without"])
def test_every_source_of_rows_reaches_the_same_inertia(on, tune, tmp_path, copies):
    X, truth = blobs([280] * 30, 3, spread=1)
    best = sum(len(X[truth == j]) * X[truth == j].var(axis=0).sum() for j in range(30))
    tune(**SMALL, slab_bytes=60_000, max_copy_bytes=np.inf if copies else 0)
    for rows, options in sources(X.astype(np.float32), on, tmp_path):
        result = gpuseed.kmeans(rows, 30, init="random", max_iter=22, random_state=0, **options)
        assert result.inertia == pytest.approx(best, rel=0.02)


def test_swaps_free_what_lloyd_cannot(on):
    X, truth = blobs([30] * 12, 4)
    start = X[truth < 4][:12]
    stuck, freed = (
        gpuseed.kmeans(on.put(X), 12, init=start, algorithm=name, random_state=0)
        for name in ("auto", "local")
    )
    assert same_partition(freed.labels, truth) and not same_partition(stuck.labels, truth)


def test_hartigans_rule_frees_rows_from_their_own_pull(on, monkeypatch):
    monkeypatch.setattr(local, "find_swaps", lambda *_: None)
    X = normal(600, 200)
    start = gpuseed.kmeans(X, 20, init=X[:20], tol=0)
    moved = gpuseed.kmeans(on.put(X), 20, init=start.centers, algorithm="local", max_iter=12)
    assert moved.inertia < 0.995 * start.inertia


@pytest.mark.parametrize("max_iter", [1, 2, 6])
@pytest.mark.parametrize("compute_labels", [True, False])
def test_a_run_never_ends_above_its_seeds(on, tune, max_iter, compute_labels):
    """Lists of two, in noise, lose far more than an iteration can gain on converged centers."""
    X = normal(900, 12)
    start = gpuseed.kmeans(X, 60, random_state=0)
    tune(neighbours=2, descent_centers=2)
    options = {"max_iter": max_iter, "compute_labels": compute_labels, "random_state": 0}
    result = gpuseed.kmeans(on.put(X), 60, init=start.centers, algorithm="local", **options)
    assert inertia_of(X, result.centers) <= inertia_of(X, start.centers)
    if compute_labels:
        assert_exact(result, X)


def test_lists_that_miss_too_much_are_widened(tune, monkeypatch):
    tune(neighbours=4, descent_centers=16)
    X = normal(6000, 24)
    guarded = gpuseed.kmeans(X, 200, random_state=0).inertia
    monkeypatch.setattr(lists, "MAX_MISSED", np.inf)
    assert guarded < 0.98 * gpuseed.kmeans(X, 200, random_state=0).inertia


def test_estimates_do_not_stand_where_clusters_are_tight(on, tune):
    """Rounding to 8 or 11 bits of the distance between the groups would drown those within."""
    X, truth = blobs([25] * 12, 20, spread=0.5)
    X = (X + 1e5 * normal(3, 20)[truth % 3]).astype(np.float32)
    tune(**filter_fields(True))
    assert same_partition(gpuseed.kmeans(on.put(X), 12, random_state=0).labels, truth)


def test_a_sample_keeps_rare_clusters(on, tune, monkeypatch):
    tune(min_sample_work=0)
    sizes, draw = [], local.density_for
    monkeypatch.setattr(local, "density_for", lambda *a: sizes.append(a[0]) or draw(*a))
    X, truth = blobs([10_000] * 3 + [2] * 5, 3)
    result = gpuseed.kmeans(on.put(X), 8, tol=5e-4, random_state=0)
    assert sizes == [512, 2048]
    assert same_partition(result.labels, truth)


@functools.cache
def hard(name):
    rng = np.random.default_rng(0)
    X, k = {
        "heavy tails": (rng.standard_cauchy((4000, 20)), 150),
        "offset": (clumps(4000, 24) + 1e4, 150),
        "duplicates": (clumps(400, 20)[rng.zipf(1.3, 4000) % 400], 150),
        "rare clusters": (blobs([1500] * 2 + [3] * 140, 20, spread=1)[0], 150),
        "noise": (normal(4000, 32), 150),
        "k near n": (clumps(400, 20), 360),
    }[name]
    X = X.astype(np.float32)
    fits = (KMeans(k, random_state=seed).fit(X.astype(float)) for seed in range(2))
    return X, k, np.mean([fit.inertia_ for fit in fits])


@pytest.mark.parametrize("init", ["auto", "exact"])
@pytest.mark.parametrize(
    "name", ["heavy tails", "offset", "duplicates", "rare clusters", "noise", "k near n"]
)
def test_hard_inputs_end_as_low_as_converged_scikit_learn(name, init):
    X, k, theirs = hard(name)
    ours = [gpuseed.kmeans(X, k, init=init, random_state=seed).inertia for seed in range(2)]
    assert np.mean(ours) <= 1.003 * theirs


def test_a_callback_sees_each_iteration_and_can_stop_the_run(on):
    X, seen = clumps(800, 5), []

    def callback(iteration, centers, inertia):
        seen.append((iteration, centers, inertia))
        return iteration == 4

    result = gpuseed.kmeans(on.put(X), 20, callback=callback, random_state=0)
    iterations, centers, inertias = zip(*seen, strict=True)
    assert iterations == (1, 2, 3, 4) and result.n_iter == 4
    assert {type(each) for each in centers} == {type(result.centers)}
    assert len({host(each).tobytes() for each in centers}) == 4
    assert inertias[-1] == pytest.approx(result.inertia, rel=0.1)
    assert_exact(result, X)


def test_without_labels_no_step_meets_every_center(tune, monkeypatch):
    """Counts the pairs that are asked for. Seeding is left out, which costs k²."""
    pairs = []
    for name in "nearest", "nearest_several":

        def counted(self, rows, centers, *given, operation=getattr(CpuBackend, name), **options):  # noqa: B008
            tasks = options.get("tasks")
            pairs.append(len(rows.values) * (tasks.max_centers if tasks else len(centers)))
            return operation(self, rows, centers, *given, **options)

        monkeypatch.setattr(CpuBackend, name, counted)
    X, k = normal(300_000, 3), 4096
    tune(neighbours=128)
    options = {"init": X[:k], "algorithm": "local", "max_iter": 20, "random_state": 0}
    result = gpuseed.kmeans(X, k, compute_labels=False, **options)
    assert (result.labels, result.inertia) == (None, None)
    assert max(pairs) < len(X) * k / 16 and sum(pairs) < len(X) * k
    np.testing.assert_array_equal(result.centers, gpuseed.kmeans(X, k, **options).centers)


def backend_for(on):
    return open_backend(None if on is CPU else find_context(0), np.dtype(np.float32))


def test_lists_through_pivots_hold_nearly_all_neighbours(on, tune):
    tune(max_exact_lists=30)
    centers, backend = normal(1500, 3), backend_for(on)
    with backend.active():
        found = host(neighbours.neighbour_lists(backend, on.put(centers), 8))
    wanted = references.distances(centers, centers).argsort(axis=1)[:, :8]
    np.testing.assert_array_equal(found[:, 0], np.arange(len(centers)))
    assert (found == wanted).mean() > 0.99


def test_descent_finds_the_nearest_of_centers_in_any_order(tune):
    tune(descent_centers=24)
    centers, backend = np.sort(normal(1500, 2), axis=0), backend_for(CPU)
    centers[-1] = 1000
    with backend.active():
        levels = passes.Descent(backend, centers, np.zeros(1, np.uint64)).levels(centers)
        labels, _ = passes._descend(Shard.of(view := backend.dense(centers), backend), view, levels)
    assert len(levels) == 3 and labels[-1] == 1499
    assert (labels == np.arange(1500)).mean() > 0.9
