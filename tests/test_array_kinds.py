"""Every kind of array is read as it is, and answered in its own kind."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuseed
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
    for_each,
    host,
    on_gpu,
    peak_bytes,
    same_partition,
    whole_numbers,
)
from tests.devices import needs_gpu, to_gpu

X = whole_numbers(70, 8)
CENTERS, WEIGHTS = X[:4], np.arange(70) % 4


def answers_like_numpy(name, rows, kind, **options):
    results = call(name, rows, CENTERS, **options)
    assert {type(array) for array in results} == {kind}
    assert_same(results, call(name, X, CENTERS))
    return results


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tensors(torch, device):
    for dtype in torch.float16, torch.bfloat16, torch.float32:
        yield torch.tensor(X, dtype=dtype, device=device, requires_grad=True)
        yield torch.tensor(X.T.repeat(2, 1).copy(), dtype=dtype, device=device).T[::2]


@for_each(FUNCTIONS)
@pytest.mark.parametrize("home", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_tensors(name, home, torch, on):
    if home == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch")
    for tensor in tensors(torch, home):
        for result in answers_like_numpy(name, tensor, torch.Tensor, device=torch.device(on.name)):
            assert result.dtype in (torch.float32, torch.int64)
            assert result.device == tensor.device
            assert not result.requires_grad


def test_tensors_that_cannot_be_read_say_why(torch):
    tensor = torch.tensor(X)
    for bad, message in [
        (tensor.to_sparse(), "dense tensor.*sparse_coo"),
        (tensor.to("meta"), "on meta"),
        (tensor.to(torch.float8_e4m3fn), "convert it"),
        (tensor.to(torch.complex64), "complex64"),
    ]:
        with pytest.raises(TypeError, match=f"^X .*{message}"):
            gpuseed.afkmc2(bad, 2)


@for_each(FUNCTIONS)
def test_numpy_and_cupy_keep_their_kind_wherever_the_work_is_done(name, on):
    for rows in X, to_gpu(X):
        answers_like_numpy(name, rows, type(rows), device=on.name)


@for_each(FUNCTIONS)
def test_bfloat16_in_numpy(name, on):
    rows = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    answers_like_numpy(name, rows, np.ndarray, device=on.name)
    rows[9, 1] = np.inf
    with pytest.raises(ValueError, match=r"row 9$"):
        call(name, rows, CENTERS, device=on.name)


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float8_e4m3fn"])
def test_float8_is_refused(dtype):
    with pytest.raises(TypeError, match=f"{dtype}: convert it"):
        gpuseed.afkmc2(X.astype(getattr(pytest.importorskip("ml_dtypes"), dtype)), 2)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@for_each(FUNCTIONS)
def test_a_bare_dlpack_array_is_answered_in_numpy_or_cupy(name, on):
    answers_like_numpy(name, OnlyDLPack(on.put(X)), type(on.put(X)))


@for_each(FUNCTIONS)
def test_an_array_api_library_is_answered_in_its_kind(name, on):
    rows = pytest.importorskip("array_api_strict").asarray(X)
    answers_like_numpy(name, rows, type(rows), device=on.name)


@for_each(FUNCTIONS)
def test_lists_and_data_frames(name, on):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X)
    for rows in (
        X.tolist(),
        list(X),
        tuple(map(tuple, X.astype(int))),
        X.astype(object),
        frame,
        frame.astype({0: "int8", 1: "float64", 2: "Int32"}),
        frame.astype({0: "category", 1: object}),
        frame.astype("Float32"),
    ):
        answers_like_numpy(name, rows, np.ndarray, device=on.name)


def test_a_data_frame_keeps_the_precision_of_its_columns():
    frame = pytest.importorskip("pandas").DataFrame(X)
    for rows in frame.astype("Float32"), frame.astype({0: bool, 1: "UInt8"}):
        assert gpuseed.afkmc2(rows, 2).dtype == np.float32


@pytest.mark.parametrize("dtype", ["Float32", "Int64", "boolean", object])
def test_a_missing_value_in_a_data_frame_names_its_row(dtype):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X % 2).astype(dtype)
    frame.iloc[5, 2] = pandas.NA
    with pytest.raises(ValueError, match=r"row 5$"):
        gpuseed.afkmc2(frame, 2)
    with pytest.raises(TypeError, match="text"):
        gpuseed.afkmc2(pandas.DataFrame(X).assign(label="7"), 2)


@for_each(FUNCTIONS)
@pytest.mark.filterwarnings("ignore:Constructing a DIA")
def test_sparse_matrices(name, on):
    sparse = pytest.importorskip("scipy.sparse")
    formats = "csr", "csc", "coo", "bsr", "lil", "dok", "dia"
    halves = sparse.coo_array(X / 2)
    repeated = sparse.coo_array((np.tile(halves.data, 2), np.tile(halves.coords, 2)), X.shape)
    for rows in *map(sparse.csr_array(X).asformat, formats), sparse.csc_matrix(X), repeated:
        answers_like_numpy(name, rows, np.ndarray, device=on.name)
    assert repeated.nnz == 2 * halves.nnz


def other_kinds(array):
    torch, pandas = pytest.importorskip("torch"), pytest.importorskip("pandas")
    yield from (array.tolist(), array.astype(">f8"), array.astype(np.uint8), to_gpu(array))
    yield to_gpu(array.astype(np.float16).repeat(2, axis=0))[::2]
    yield torch.tensor(array, dtype=torch.bfloat16, requires_grad=True)
    yield (pandas.Series if array.ndim == 1 else pandas.DataFrame)(array).astype("Int64")


@for_each(WEIGHTED)
def test_weights_of_another_kind_or_device(name, on):
    expected = call(name, X, CENTERS, WEIGHTS.astype(float))
    for weights in other_kinds(WEIGHTS):
        assert_same(call(name, on.put(X), CENTERS, weights), expected)


def test_centers_of_another_kind_or_device(on):
    def results(rows, centers):
        return (
            *gpuseed.assign(rows, centers),
            gpuseed.squared_distances(rows, centers),
            gpuseed.afkmc2(rows, 6, initial_centers=centers, random_state=0),
            *gpuseed.kmeans(rows, 4, init=centers, max_iter=2)[:2],
        )

    rows, expected = on.put(X), results(X, CENTERS)
    for centers in *other_kinds(CENTERS), on_gpu(0, CENTERS):
        found = results(rows, centers)
        assert {type(array) for array in found} == {type(rows)}
        assert_same(found, expected)


@for_each(WITH_METRIC)
def test_cosine_is_euclidean_on_unit_rows(name, on):
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    scaled = X * np.float32(2.0) ** np.arange(-35, 35)[:, None].astype(np.float32)
    results = call(name, on.put(scaled), 8 * CENTERS, metric="cosine")
    if name in FITS:  # Its centers are rescaled too, so the runs differ.
        centers, labels = map(host, results)
        np.testing.assert_allclose(np.linalg.norm(centers, axis=1), 1, rtol=1e-6)
        np.testing.assert_array_equal(labels, (unit @ centers.T).argmax(axis=1))
    else:
        assert_same(results, call(name, unit, unit[:4]))


@for_each(WITH_ALL_OPTIONS)
@pytest.mark.parametrize("given", [0, 3, 5])
def test_initial_centers_come_first_and_count_toward_k(name, given, on):
    rows, truth = blobs([20] * 5, 4)
    initial = rows[np.unique(truth, return_index=True)[1][:given]] + 0.01
    centers, indices = map(host, SEEDERS[name](on.put(rows), 5, initial_centers=initial))
    np.testing.assert_array_equal(centers, np.concatenate([initial, rows[indices]]))
    assert sorted(truth[indices]) == list(range(given, 5))


@for_each(WEIGHTED)
def test_random_states(name):
    def centers(state):
        return call(name, X, X[:9], random_state=state)[0].tobytes()

    before = pickle.dumps(np.random.get_state())
    assert centers(7) == centers(np.int64(7)) != centers(2**70)
    assert centers(None) != centers(None)
    for make in np.random.RandomState, np.random.default_rng:
        generator = make(7)
        assert centers(generator) == centers(make(7)) != centers(generator)
    assert pickle.dumps(np.random.get_state()) == before


@pytest.mark.parametrize("seeder", [gpuseed.afkmc2, gpuseed.kmeanspp])
def test_a_seeder_is_an_init(seeder):
    KMeans = pytest.importorskip("sklearn.cluster").KMeans
    rows, truth = blobs([30] * 6, 5)
    model = pickle.loads(pickle.dumps(KMeans(6, init=seeder, n_init=1, random_state=0)))
    for data in rows, rows.astype(np.float32), pytest.importorskip("scipy.sparse").csr_array(rows):
        assert same_partition(model.fit(data).labels_, truth)
    assert same_partition(gpuseed.kmeans(rows, 6, init=seeder, random_state=0).labels, truth)


@for_each(["afkmc2", "uniform-kmc2", "exact", "greedy", "kmeans", "assign"])
@pytest.mark.parametrize("kind", ["plain", "fortran", "big-endian", "bfloat16 tensor", "cosine"])
def test_X_is_not_copied(name, kind):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    rows = np.tile(whole_numbers(500, 256), (80, 1))
    if kind == "bfloat16 tensor":
        rows = pytest.importorskip("torch").from_numpy(rows).bfloat16()
    elif kind != "plain":
        rows = rows.astype(
            ">f4" if kind == "big-endian" else "f4", "F" if kind == "fortran" else "C"
        )
    options = {"metric": "cosine"} if kind == "cosine" and name != "uniform-kmc2" else {}
    with threadpoolctl.threadpool_limits(1):  # Each thread has its own scratch memory.
        peak = peak_bytes(lambda: call(name, rows, rows[:3], **options))
    assert peak < 40_000 * 256 * 4 * 0.6


def test_optional_libraries_are_not_imported():
    script = (
        "import sys; sys.modules['scipy'] = None;"  # Numba imports it if it can.
        "import gpuseed; gpuseed.kmeans([[0], [1], [5]], 2); gpuseed.assign([[0]], [[1]]);"
        "print(*{'torch', 'cupy', 'dask', 'pandas', 'sklearn', 'tqdm'} & set(sys.modules))"
    )
    root = Path(__file__).parents[1]
    assert not subprocess.check_output([sys.executable, "-c", script], cwd=root).split()
