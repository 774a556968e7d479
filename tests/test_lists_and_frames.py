"""Names of columns, masks and tensors keep their meaning in a list."""

import numpy as np
import pytest

import gpuseed
from tests.calls import FUNCTIONS, WEIGHTED, assert_same, call, for_each, whole_numbers
from tests.devices import needs_emulator, to_gpu

pandas, torch = pytest.importorskip("pandas"), pytest.importorskip("torch")
pytest.importorskip("sklearn")

X = whole_numbers(60, 4)
WEIGHTS = np.arange(60) % 3
FRAME = pandas.DataFrame(X, columns=list("abcd"))
SHUFFLED = FRAME[list("cadb")]


def with_centers(rows, centers):
    return (
        *gpuseed.assign(rows, centers),
        gpuseed.squared_distances(rows, centers),
        gpuseed.afkmc2(rows, 6, initial_centers=centers, random_state=0),
        *gpuseed.kmeans(rows, 4, init=centers, max_iter=2)[:2],
        gpuseed.kmeans(rows, 4, init=lambda *_, **__: centers, max_iter=2).centers,
        gpuseed.KMeans(4, init=centers, max_iter=2).fit(rows).cluster_centers_,
    )


@for_each(FUNCTIONS)
def test_frames_are_matched_by_name(name, on):
    numbered = pandas.DataFrame(X)
    for rows in (
        [FRAME[:20], SHUFFLED[20:]],
        [X[:5], numbered[5:9], FRAME[9:20], SHUFFLED[20:]],
        [numbered[:20], numbered[[2, 0, 3, 1]][20:]],
        [FRAME.iloc[0], *(row for _, row in SHUFFLED[1:].iterrows())],
    ):
        assert_same(call(name, rows, X[:4], device=on.name), call(name, X, X[:4]))


def test_centers_are_matched_by_name_if_both_sides_have_names():
    expected = with_centers(X, X[:4])
    for rows, centers in [
        (FRAME, SHUFFLED[:4]),
        ([FRAME[:9], SHUFFLED[9:]], SHUFFLED[:4]),
        (FRAME, [SHUFFLED.iloc[i] for i in range(4)]),
        (FRAME, pandas.DataFrame(X[:4])),
        (pandas.DataFrame(X), FRAME[:4]),
        (X, FRAME[:4]),
    ]:
        assert_same(with_centers(rows, centers), expected)


def test_other_names_are_an_error():
    other = FRAME.rename(columns={"d": "e"})
    with pytest.raises(ValueError, match=r"X\[1\] .* lacks \['d'\] and adds \['e'\]"):
        gpuseed.afkmc2([FRAME, other], 2)
    with pytest.raises(ValueError, match=r"columns of centers .* lacks \['d'\]"):
        gpuseed.assign(FRAME, other)
    with pytest.raises(ValueError, match="names repeat"):
        gpuseed.afkmc2([FRAME.set_axis(list(names), axis=1) for names in ("aabc", "abac")], 2)


def test_windows_of_a_series_are_rows():
    series = pandas.Series(X.ravel())
    windows = [series[i : i + 4] for i in range(4, X.size, 4)]
    assert_same(call("assign", windows, X[:4]), call("assign", X[1:], X[:4]))


def test_the_estimator_has_the_names_of_the_first_frame():
    model = gpuseed.KMeans(4, init=X[:4]).fit([X[:5], FRAME[5:20], SHUFFLED[20:]])
    assert list(model.feature_names_in_) == list("abcd")
    np.testing.assert_array_equal(model.predict([FRAME[:9], SHUFFLED[9:]]), model.labels_)
    for rows in SHUFFLED, [SHUFFLED[:9], FRAME[9:]], [X[:9], SHUFFLED[9:]]:
        with pytest.raises(ValueError, match="same order"):
            model.predict(rows)


def masked(array):
    array = np.ma.array(array, copy=True)
    array[2] = np.ma.masked
    return list(array)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("X", lambda: gpuseed.afkmc2(masked(X), 2)),
        ("X", lambda: gpuseed.kmeans(tuple(masked(X)), 2)),
        ("X", lambda: gpuseed.assign([X[0], *masked(X)], X)),
        ("X", lambda: gpuseed.KMeans(2).fit(masked(X))),
        ("X", lambda: gpuseed.KMeans(2).fit(X).predict(masked(X))),
        ("centers", lambda: gpuseed.squared_distances(X, masked(X))),
        ("init", lambda: gpuseed.kmeans(X, 4, init=masked(X[:4]))),
        ("initial_centers", lambda: gpuseed.kmeanspp(X, 5, initial_centers=masked(X[:4]))),
        ("sample_weight", lambda: gpuseed.afkmc2(X, 2, sample_weight=masked(WEIGHTS))),
    ],
)
def test_masked_values_in_a_list_are_refused(name, function):
    with pytest.raises(ValueError, match=f"^{name} has masked values"):
        function()


def test_a_list_with_nothing_masked_works():
    assert_same(with_centers(list(np.ma.array(X, mask=False)), X[:4]), with_centers(X, X[:4]))


def lists_of_tensors(array, device="cpu"):
    tensor = torch.tensor(array, dtype=torch.float32, device=device)
    yield list(tensor.bfloat16())
    yield list(tensor.clone().requires_grad_())
    yield [array[0], tensor[1].bfloat16(), *tensor[2:].clone().requires_grad_()]


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_a_list_of_tensors_as_rows_and_as_centers(home, on):
    if home == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch and a GPU")
    expected = with_centers(X, X[:4])
    for rows, centers in zip(lists_of_tensors(X, home), lists_of_tensors(X[:4], home), strict=True):
        assert_same(with_centers(rows, X[:4]), expected)
        assert_same(with_centers(on.put(X), centers), expected)


@for_each(WEIGHTED)
def test_a_list_of_tensors_as_weights(name):
    for weights in lists_of_tensors(WEIGHTS):
        assert_same(call(name, X, X[:4], weights), call(name, X, X[:4], WEIGHTS))


def test_tensors_are_joined_under_autocast_too():
    rows = torch.tensor(X).half()
    with torch.autocast("cpu", torch.bfloat16):
        for parts in list(rows), rows.split(2):
            assert_same(call("assign", parts, X[:4]), call("assign", X, X[:4]))


def test_a_list_of_rows_on_a_gpu_is_answered_there(monkeypatch):
    import cupy

    def stack(rows):  # The emulator cannot run CuPy's kernel for this.
        return to_gpu(np.stack([row.get() for row in rows]))

    monkeypatch.setattr(cupy, "stack", stack)
    results = with_centers([to_gpu(row) for row in X], X[:4])
    assert {type(array) for array in results} == {cupy.ndarray}
    assert_same(results, with_centers(X, X[:4]))


@needs_emulator
@pytest.mark.parametrize("height", [None, 2], ids=["rows", "batches"])
def test_cuda_tensors_are_joined_once_and_answered_in_kind(height, monkeypatch, pools):
    from tests.fake_tensors import FakeCuda

    def join(tensors, out):
        joins.append(len(tensors))
        return cuda.put(torch.vstack([tensor.cpu() for tensor in tensors]), 1)

    cuda, joins = FakeCuda(monkeypatch), []
    whole = cuda.put(torch.tensor(X).bfloat16(), 1).detach().requires_grad_()
    monkeypatch.setattr(torch, "concatenate" if height else "stack", join)
    parts = whole.split(height) if height else list(whole)
    results = call("kmeans", parts, X[:4])
    assert joins == [len(parts)] and {str(result.device) for result in results} == {"cuda:1"}
    assert_same(results, call("kmeans", X, X[:4]))


def test_ragged_tensors_are_refused():
    with pytest.raises(ValueError, match="X must be a rectangular array"):
        gpuseed.afkmc2([torch.ones(3).bfloat16(), torch.ones(2).bfloat16()], 1)
