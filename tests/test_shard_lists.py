"""A long list of small batches is one shard."""

import tracemalloc

import numpy as np
import pytest

import gpuseed
from gpuseed.data import shard_lists
from gpuseed.inputs import describe
from gpuseed.progress import Progress
from tests.calls import FUNCTIONS, WEIGHTED, assert_same, call, for_each, whole_numbers
from tests.devices import to_gpu

X = whole_numbers(200, 6)
CUTS = [0, *range(5, 200, 7), 194, 200]  # With empty batches first, in the middle and last.
WEIGHTS = np.arange(200) % 3


@pytest.fixture(autouse=True)
def joins_on_gpu(monkeypatch):
    """The number of arrays in each of CuPy's joins, whose kernel the emulator cannot run."""
    import cupy

    def concatenate(arrays):
        counts.append(len(arrays))
        return to_gpu(np.concatenate([array.get() for array in arrays]))

    counts = []
    monkeypatch.setattr(cupy, "concatenate", concatenate)
    return counts


@pytest.fixture(params=["copied", "in slabs"])
def total_size(request, tune):
    if request.param == "in slabs":
        tune(max_joined_bytes=0, joined_slab_bytes=1500)


def tensor(rows):
    return pytest.importorskip("torch").tensor(rows).bfloat16().requires_grad_()


KINDS = {
    "numpy": np.asarray,
    "big-endian": lambda rows: rows.astype(">i2"),
    "torch": tensor,
    "cupy": lambda rows: to_gpu(rows.astype("f2")),
    "sparse": lambda rows: pytest.importorskip("scipy.sparse").csr_array(rows),
}


def open_rows(arrays):
    return describe(arrays, None, "sample_weight", "euclidean", None).open(Progress())


@for_each(FUNCTIONS)
def test_batches_give_the_answer_of_one_array(name, on, total_size):
    parts = [on.put(part) for part in np.split(X, CUTS)]
    results = call(name, parts, X[:7])
    assert {type(array) for array in results} == {type(parts[0])}
    assert_same(results, call(name, X, X[:7]))


@pytest.mark.parametrize("kind", KINDS)
def test_batches_of_any_kind_are_one_shard(kind, total_size):
    parts = [KINDS[kind](part) for part in np.split(X, CUTS)]
    assert len(open_rows(parts).shards) == 1
    for name in "exact", "assign":
        assert_same(call(name, parts, X[:7]), call(name, X, X[:7]))


def test_every_read_of_joined_matrices():
    joined = shard_lists.JoinedMatrix(
        [shard_lists.as_rows(part, "X") for part in np.split(X, CUTS)]
    )
    for start in range(20):
        for which in slice(start, 19), slice(start, 200), np.arange(start, 200, start + 1):
            np.testing.assert_array_equal(joined.read(which), X[which], strict=True)


def test_only_runs_of_small_batches_of_one_type_are_joined(tune):
    tune(max_batch_values=60)
    large, doubles = X[40:100], X[100:].astype("f8")
    shards = shard_lists.as_shards([*np.split(X[:40], 20), large, *np.split(doubles, 20)], "X")
    assert [shard.shape[0] for shard in shards] == [40, 60, 100]
    assert shards[1].values is large and shards[2].element == "float64"


@pytest.mark.parametrize("kind", ["numpy", "torch", "cupy"])
def test_the_checks_are_not_repeated_for_each_batch(kind, monkeypatch):
    checked, as_rows = [], shard_lists.as_rows
    monkeypatch.setattr(shard_lists, "as_rows", lambda *a: checked.append(a) or as_rows(*a))
    shard_lists.as_shards([KINDS[kind](part) for part in np.split(X, 100)], "X")
    assert len(checked) == 2


def test_a_pass_joins_gpu_batches_once_a_slab(joins_on_gpu, tune):
    tune(max_joined_bytes=0, joined_slab_bytes=X.nbytes // 2 + 1)
    (joined,) = shard_lists.as_shards([to_gpu(part) for part in np.split(X, 100)], "X")
    joins_on_gpu.clear()
    np.testing.assert_array_equal(joined.read(slice(0, 200)), X)
    assert joins_on_gpu == [50, 50]


def test_batches_that_are_large_in_total_are_not_copied(tune):
    tune(max_joined_bytes=5 << 20)
    floats = [np.zeros((256, 1024), "f4")] * 16
    small = [np.zeros((64, 1024), dtype) for dtype in ("f4", "i4", "u4") for _ in range(16)]
    tracemalloc.start()
    try:
        shards = shard_lists.as_shards(small + floats, "X")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [shard.in_memory for shard in shards] == [True, False, False, False]
    assert peak < 5 << 20


@for_each(WEIGHTED)
def test_weights_whole_or_by_batch(name, total_size):
    expected, parts = call(name, X, X[:7], WEIGHTS), np.split(WEIGHTS, CUTS)
    for weights in WEIGHTS, parts, list(map(tensor, parts)), [part.tolist() for part in parts]:
        assert_same(call(name, np.split(X, CUTS), X[:7], weights), expected)


def test_errors_name_the_batch_or_the_row(total_size):
    def changed(whole, part):
        parts = np.split(whole, 40)
        parts[30] = part
        return parts

    for part, message in [
        (X[:5] * np.nan, "NaN or infinity in row 150$"),
        (X[:5, :4], "one width"),
        (X[0], r"X\[30\] must have the shape"),
        (np.ma.masked_greater(X[:5], 3), r"X\[30\] has masked values"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpuseed.afkmc2(changed(X, part), 3)
    for part, message in [(-WEIGHTS[:5], "must be finite.* at 1"), (WEIGHTS[:4], "must have")]:
        with pytest.raises(ValueError, match=rf"sample_weight\[30\] {message}"):
            gpuseed.afkmc2(np.split(X, 40), 3, sample_weight=changed(WEIGHTS, part))
