"""gpuseed.faiss beside faiss itself."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuseed
from gpuseed.faiss import Kmeans
from tests.devices import to_gpu

faiss = pytest.importorskip("faiss")

D, K = 8, 6
RNG = np.random.default_rng(0)
X = (RNG.normal(0, 2, (K, D))[np.arange(600) % K] + RNG.normal(size=(600, D))).astype("f4")
X *= RNG.uniform(0.5, 2, (600, 1)).astype("f4")
WEIGHTS = RNG.uniform(0, 3, 600).astype("f4")
either_metric = pytest.mark.parametrize("spherical", [False, True])


def assert_alike(ours, theirs):
    assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@either_metric
@pytest.mark.parametrize(("weights", "gpu"), [(None, False), (WEIGHTS, False), (None, True)])
def test_from_the_same_centroids_all_results_are_faisss(spherical, weights, gpu):
    ours = Kmeans(D, K, niter=3, spherical=spherical, gpu=gpu)
    theirs = faiss.Kmeans(D, K, niter=3, spherical=spherical)
    longer = faiss.Kmeans(D, K, niter=4, spherical=spherical)
    start = X[: 6 * K : 6].copy()
    last, *_ = (model.train(X, weights, start) for model in (ours, theirs, longer))
    assert_alike(ours.centroids, theirs.centroids)
    assert_alike(ours.obj, longer.obj[1:])  # faiss measures before each step.
    assert last == ours.obj[-1] == ours.iteration_stats[-1]["obj"]

    queries = X[::9].astype("f8")
    for count in 1, 3, K + 2:
        for pair in zip(*(m.index.search(queries, count) for m in (ours, theirs)), strict=True):
            assert_alike(*pair)
    for rows in queries, queries[:0]:
        for pair in zip(ours.assign(rows), theirs.assign(rows), strict=True):
            assert_alike(*pair)
    assert_alike(ours.index.reconstruct_n(1, 2), theirs.index.reconstruct_n(1, 2))
    assert (ours.index.ntotal, ours.index.d) == (K, D)


@either_metric
def test_the_defaults_end_no_worse_than_faisss(spherical):
    ours, theirs = (kind(D, 15, spherical=spherical) for kind in (Kmeans, faiss.Kmeans))
    last, _ = ours.train(X), theirs.train(X)
    assert last == pytest.approx(ours.assign(X)[0].sum(), rel=1e-5)
    assert (last > theirs.assign(X)[0].sum()) == spherical
    assert 1 < len(ours.obj) <= 25


def trained(k=15, **options):
    model = Kmeans(D, k, **options)
    model.train(X)
    return model


def test_defaults_are_faisss():
    theirs = faiss.ClusteringParameters()
    for name in set(gpuseed.faiss.ClusteringParameters.__slots__) - {"init_method"}:
        assert getattr(Kmeans(D, K).cp, name) == getattr(theirs, name)
    for name in "RANDOM", "KMEANS_PLUS_PLUS", "AFK_MC2":
        method = getattr(gpuseed.faiss, f"ClusteringInitMethod_{name}")
        assert method == getattr(faiss, f"ClusteringInitMethod_{name}")
        assert trained(init_method=method, niter=1).obj[0] != trained(niter=1).obj[0]


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "cupy"])
def test_tensors_go_in_and_numpy_arrays_come_out(kind):
    torch = pytest.importorskip("torch")

    def put(array):
        if kind == "cupy":
            return to_gpu(array)
        return torch.tensor(array, dtype=getattr(torch, kind), requires_grad=True)

    rows, weights, results = X.round(), WEIGHTS.round(), []
    for convert in np.asarray, put:
        model = Kmeans(D, K, niter=2)
        model.train(convert(rows), convert(weights), convert(rows[:K]))
        found = model.index.search(convert(rows), 2), model.assign(convert(rows[:0]))
        results.append([model.centroids, *found[0], *found[1]])
    for pair in zip(*results, strict=True):
        assert_alike(*pair)


def test_seeds_repeat_and_a_negative_one_does_not():
    first, again, other, *free = (trained(seed=s, niter=1).obj[0] for s in (1, 1, 2, -1, -1))
    assert first == again != other and free[0] != free[1]


@either_metric
def test_nredo_keeps_the_best_run(spherical):
    one, many = (trained(nredo=n, niter=1, spherical=spherical, init_method=0) for n in (1, 12))
    assert one.obj[-1] != many.obj[-1] and (many.obj[-1] > one.obj[-1]) == spherical
    assert many.obj[-1] == pytest.approx(many.assign(X)[0].sum(), rel=1e-5)


def test_points_per_centroid_bound_the_sample_and_warn():
    model = Kmeans(D, K)
    model.cp.max_points_per_centroid = 50
    assert model.train(X) == pytest.approx(model.assign(X)[0].sum() / 2, rel=0.15)
    with pytest.warns(UserWarning, match="min_points_per_centroid.* 606"):
        trained(K, min_points_per_centroid=101)


def test_verbose_prints_each_iteration_and_a_threshold_stops_them(capsys):
    assert len(trained(verbose=True, niter=4).obj) == 4
    assert capsys.readouterr().out.count("objective=") == 4
    assert len(trained(early_stop_threshold=0.9).obj) == 2
    assert not capsys.readouterr().out


def test_fewer_initial_centroids_come_first():
    model = Kmeans(D, K, niter=0)
    assert model.train(X, init_centroids=X[:2] + 1) == 0 and model.obj.shape == (0,)
    assert model.centroids.shape == (K, D)
    np.testing.assert_array_equal(model.centroids[:2], X[:2] + 1)


@either_metric
def test_saved_centroids_and_pickles_assign(spherical):
    model, bare = trained(spherical=spherical), Kmeans(D, 15, spherical=spherical)
    bare.centroids = model.centroids
    for other in bare, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(other.assign(X), model.assign(X))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("int_centroids", True, ValueError),
        ("frozen_centroids", True, ValueError),
        ("progressive_dim_steps", 3, AttributeError),
        ("afkmc2_chain_length", 9, AttributeError),
        ("gpu", 2, ValueError),
        ("niter", -1, ValueError),
        ("nredo", 0, ValueError),
        ("seed", 0.5, TypeError),
        ("init_method", 7, ValueError),
    ],
)
def test_an_option_that_cannot_be_honoured_is_named(name, value, error):
    with pytest.raises(error, match=name):
        Kmeans(D, K, **{name: value})


@either_metric
@pytest.mark.parametrize("most", [5, 256])
def test_bad_input_is_named_and_changes_nothing(spherical, most):
    model, bad = trained(K, spherical=spherical, max_points_per_centroid=most), X.copy()
    before, bad[77, 1] = pickle.dumps(model), np.nan
    for arguments, message in [
        ([bad], "row 77"),
        ([X[:, :3]], r"x must have the shape \(n, 8\)"),
        ([X[:3]], "k=6"),
        ([X, WEIGHTS[:5]], "weights"),
        ([X, None, X[:7]], "init_centroids has 7"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.train(*arguments)
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="train first"):
        Kmeans(D, K).assign(X)


def test_it_imports_neither_faiss_nor_sklearn():
    script = "import sys, gpuseed; gpuseed.faiss.Kmeans(2, 2); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1])
    assert not {b"faiss", b"sklearn"} & set(modules.split())
