import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sklearn")

import sklearn.cluster
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import gpuseed
from gpuseed import KMeans
from tests.calls import peak_bytes
from tests.devices import needs_gpu, to_gpu, to_host

RNG = np.random.default_rng(0)
# Small integers, which every dtype below holds exactly.
X = (RNG.integers(0, 100, (4, 5)).repeat(30, axis=0) + RNG.integers(0, 9, (120, 5))).astype("f4")
WEIGHTS = RNG.integers(0, 4, len(X)).astype("f4")
START = X[::30]

# scikit-learn's KMeans fails these too: they shuffle the rows, which changes the seeds.
SHUFFLING_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "seeding depends on the order of rows"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore:X has only")
@estimator_checks.parametrize_with_checks(
    [KMeans(2, max_iter=5)], expected_failed_checks=lambda _: SHUFFLING_CHECKS
)
def test_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
    ],
)
def test_sklearn_checks_of_column_names(name):
    pytest.importorskip("pandas")
    getattr(estimator_checks, name)("KMeans", KMeans(2))


def tensor(array, dtype="float32", device="cpu"):
    torch = pytest.importorskip("torch")
    return torch.tensor(array, dtype=getattr(torch, dtype), device=device, requires_grad=True)


def memmap(path):
    np.save(path / "x.npy", X)
    return np.load(path / "x.npy", mmap_mode="r")


def hdf5(path):
    return pytest.importorskip("h5py").File(path / "x.h5", "w").create_dataset("x", data=X)


def chunked(array):
    return pytest.importorskip("dask.array").from_array(array, chunks=50)


class OnlyDLPack:
    __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__


# How to make X, and the package of the arrays that come back for its rows.
KINDS = {
    "lists": (lambda _: X.tolist(), "numpy"),
    "dlpack": (lambda _: OnlyDLPack(), "numpy"),
    "memmap": (memmap, "numpy"),
    "hdf5": (hdf5, "numpy"),
    "zarr": (lambda _: pytest.importorskip("zarr").array(X, chunks=(50, 5)), "numpy"),
    "sparse": (lambda _: pytest.importorskip("scipy.sparse").coo_array(X), "numpy"),
    "dataframe": (lambda _: pytest.importorskip("pandas").DataFrame(X), "numpy"),
    "shards": (lambda _: [X[:7], X[7:].astype("u1")], "numpy"),
    "torch": (lambda _: tensor(X, "bfloat16"), "torch"),
    "torch-shards": (lambda _: [tensor(X[:7]), tensor(X[7:])], "torch"),
    "torch-cuda": (lambda _: tensor(X, "float16", "cuda"), "torch"),
    "dask": (lambda _: chunked(X), "dask"),
    "cupy": (lambda _: to_gpu(X), type(to_gpu(X)).__module__.split(".")[0]),
}


def host(array):
    return to_host(array.cpu() if hasattr(array, "cpu") else array)


@pytest.fixture(scope="module")
def reference():
    return sklearn.cluster.KMeans(4, init=START).fit(X.astype("f8"), sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    "kind", [pytest.param(name, marks=needs_gpu if "cuda" in name else ()) for name in KINDS]
)
def test_every_kind_gets_sklearns_answers_in_its_own_kind(kind, tmp_path, reference):
    make, package = KINDS[kind]
    data, plain = make(tmp_path), X.astype("f8")
    own = KMeans(4, init=START).fit(data, sample_weight=WEIGHTS)
    assert own.n_features_in_ == 5
    assert own.inertia_ == pytest.approx(reference.inertia_, rel=1e-5)
    np.testing.assert_allclose(host(own.cluster_centers_), reference.cluster_centers_, rtol=1e-6)
    np.testing.assert_array_equal(own.predict(X), host(own.labels_))
    assert type(own.predict(X)) is np.ndarray

    foreign = KMeans(4, init=START).fit(X, sample_weight=WEIGHTS)
    for model in pickle.loads(pickle.dumps(own)), foreign:
        labels, distances = model.predict(data), model.transform(data)
        assert {type(array).__module__.split(".")[0] for array in (labels, distances)} == {package}
        np.testing.assert_array_equal(host(labels), reference.labels_)
        np.testing.assert_allclose(host(distances), reference.transform(plain), rtol=1e-4)
        assert model.score(data) == pytest.approx(reference.score(plain), rel=1e-5)
        assert model.score(data, sample_weight=WEIGHTS) == pytest.approx(-own.inertia_, rel=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ([X[:7], X[7:]], [WEIGHTS[:7], WEIGHTS[7:]]),
        lambda: ([X[:7], X[7:]], [WEIGHTS[:7].tolist(), WEIGHTS[7:].tolist()]),
        lambda: (chunked(X), chunked(WEIGHTS)),
        lambda: (X, tensor(WEIGHTS, "bfloat16")),
        lambda: (to_gpu(X), to_gpu(WEIGHTS)),
    ],
    ids=["shards", "shard-lists", "dask", "torch", "cupy"],
)
def test_score_takes_the_weights_that_fit_takes(make, reference):
    data, weights = make()
    model = KMeans(4, init=START).fit(data, sample_weight=weights)
    assert model.score(data, sample_weight=weights) == pytest.approx(-reference.inertia_, rel=1e-5)


@pytest.mark.parametrize("algorithm", ["local", "lloyd"])
def test_parameters_reach_the_functions(on, algorithm):
    options = {"init": "random", "n_init": 2, "max_iter": 3, "tol": 0, "metric": "cosine"}
    options |= {"random_state": 5, "device": on.name, "algorithm": algorithm}
    expected = gpuseed.kmeans(X, 7, sample_weight=WEIGHTS, **options)
    model = clone(KMeans(7, **options))
    np.testing.assert_array_equal(model.fit_predict(X, sample_weight=WEIGHTS), expected.labels)
    assert (model.inertia_, model.n_iter_) == (expected.inertia, expected.n_iter)
    np.testing.assert_array_equal(model.predict(4 * X), expected.labels)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    distances = np.linalg.norm(unit[:, None] - expected.centers, axis=2)
    np.testing.assert_allclose(model.fit_transform(X, None, WEIGHTS), distances, atol=1e-5)


@pytest.mark.parametrize(
    ("init", "runs"), [("k-means++", 1), ("afkmc2", 1), ("random", 10), (gpuseed.afkmc2, 10)]
)
def test_auto_runs_are_sklearns(init, runs):
    model = KMeans(20, init=init, max_iter=1, random_state=0).fit(X)
    inertia = {
        n: gpuseed.kmeans(X, 20, init=init, n_init=n, max_iter=1, random_state=0).inertia
        for n in (1, 10)
    }
    assert model.inertia_ == inertia[runs]
    assert inertia[10] < inertia[1]


def test_no_row_is_read_beyond_what_the_functions_read():
    class Counted:
        shape, dtype, chunks, rows_read = X.shape, X.dtype, None, 0

        def __getitem__(self, which):
            self.rows_read += len(X[which])
            return X[which]

    ours, theirs = Counted(), Counted()
    KMeans(4, random_state=0).fit(ours).predict(ours)
    gpuseed.assign(theirs, gpuseed.kmeans(theirs, 4, random_state=0).centers)
    assert ours.rows_read == theirs.rows_read


def test_transform_holds_one_matrix():
    rows = np.random.default_rng(0).random((100_000, 2), np.float32)
    model = KMeans(200, max_iter=1).fit(rows[:1000])
    plain = peak_bytes(lambda: gpuseed.squared_distances(rows, model.cluster_centers_))
    assert peak_bytes(lambda: model.transform(rows)) < plain + len(rows) * 200 * 4 / 2


def test_pipeline_in_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 4]}, cv=2, error_score="raise")
    search.fit(np.random.default_rng(0).permutation(X))
    assert list(search.best_estimator_.get_feature_names_out()) == [f"kmeans{i}" for i in range(4)]
    assert np.bincount(search.predict(X)).tolist() == [30] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters.* 0"),
        ({"n_init": "all"}, "n_init.*'all'"),
        ({"algorithm": "full"}, "algorithm.*'full'"),
        ({}, "row 3"),
    ],
)
def test_a_failed_fit_names_the_cause_and_leaves_no_model(options, message):
    model, bad = KMeans(**options), X.copy()
    bad[3, 1] = np.nan
    with pytest.raises(ValueError, match=message):
        model.fit(bad)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_without_sklearn_the_error_says_what_to_install():
    script = "import sys; sys.modules['sklearn'] = None; from gpuseed import KMeans"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True
    )
    assert b"ImportError: gpuseed.KMeans needs scikit-learn: pip install" in result.stderr


def test_numpys_global_seed_makes_a_fit_repeatable():
    def centers():
        return KMeans(20, max_iter=1).fit(X).cluster_centers_.tobytes()

    np.random.seed(0)
    first, second = centers(), centers()
    np.random.seed(0)
    assert centers() == first != second


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt, ConvergenceWarning])
@pytest.mark.filterwarnings("error")
def test_a_failed_refit_leaves_the_model_as_it_was(failure):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcde"))
    model = KMeans(4).fit(frame)
    if failure is KeyboardInterrupt:
        model.init = interrupt
    before = dict(vars(model))
    with pytest.raises(failure):
        model.fit(np.full((9, 3), np.nan if failure is ValueError else 1))
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    np.testing.assert_array_equal(model.predict(frame), model.labels_)


def test_a_refit_forgets_the_old_columns():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcde"))
    model = KMeans(4).fit(frame).fit(X[:, :3])
    assert model.n_features_in_ == 3 and not hasattr(model, "feature_names_in_")


def categories(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function()
    return [warning.category for warning in caught]


def test_warnings_have_sklearns_classes(on):
    few, rows = on.put(X[:3].repeat(5, axis=0)), on.put(X)
    assert categories(lambda: KMeans(4).fit(few)) == [ConvergenceWarning]
    assert categories(lambda: gpuseed.kmeans(few, 4)) == [UserWarning]
    assert categories(lambda: KMeans(4, init=START, n_init=3).fit(rows)) == [RuntimeWarning]
    for options in {"init": START}, {"init": START, "n_init": 1}, {"n_init": 2}:
        assert not categories(lambda options=options: KMeans(4, **options).fit(rows))


@pytest.mark.parametrize("method", ["fit", "predict", "transform", "fit_transform", "score"])
@pytest.mark.parametrize("progress", [False, None])
def test_progress_reaches_every_method(method, progress, monkeypatch, capsys):
    model = KMeans(4, progress=progress).fit(X)
    monkeypatch.setattr("gpuseed.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    getattr(model, method)(X)
    assert bool(capsys.readouterr().err) == (progress is None)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_of_version_0_1_still_predict():
    def load(name):
        return pickle.loads((Path(__file__).parent / "pickles" / name).read_bytes())

    rows, new = np.float32([[0, 0], [0, 2], [10, 0], [10, 2]]), np.float32([[7, 5], [0, 1]])
    model, result = load("KMeans-0.1.pickle"), load("KMeansResult-0.1.pickle")
    assert model.predict(new).tolist() == [1, 0] and model.score(rows) == -4
    assert model.transform(new)[0, 1] == 5
    assert clone(model).fit(rows).labels_.tolist() == model.labels_.tolist() == [0, 0, 1, 1]
    assert model.get_params().keys() == KMeans().get_params().keys()
    assert model.algorithm == "lloyd" and "n_clusters=2" in repr(model)
    assert model.set_params(init="k-means++").fit(rows).inertia_ == 4
    assert type(result) is gpuseed.KMeansResult and (result.inertia, result.n_iter) == (4, 2)
    assert result.centers.tolist() == [[0, 1], [10, 1]] and result.labels.tolist() == [0, 0, 1, 1]
    assert gpuseed.assign(new, result.centers)[0].tolist() == [1, 0]


def test_it_takes_every_parameter_of_sklearns():
    model = KMeans(**sklearn.cluster.KMeans(4, copy_x=False, algorithm="elkan").get_params())
    rows = X.copy()
    assert np.bincount(model.fit_predict(rows)).tolist() == [30] * 4
    np.testing.assert_array_equal(rows, X)
    for name, error in ("verbose", ValueError), ("copy_x", TypeError):
        with pytest.raises(error, match=f"{name} .*'no'"):
            KMeans(**{name: "no"}).fit(X)


@pytest.mark.parametrize("algorithm", ["local", "lloyd"])
def test_verbose_prints_each_iteration_and_changes_nothing(algorithm, capsys):
    quiet = KMeans(9, algorithm=algorithm, random_state=0).fit(X)
    assert not capsys.readouterr().out
    loud = clone(quiet).set_params(verbose=1).fit(X)
    np.testing.assert_array_equal(loud.cluster_centers_, quiet.cluster_centers_)
    assert capsys.readouterr().out.count(", inertia ") == loud.n_iter_
    assert f"inertia {loud.partial_fit(X).inertia_}" in capsys.readouterr().out
