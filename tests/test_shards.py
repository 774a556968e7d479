"""A list of arrays is one array, cut into row shards."""

import threading

import numpy as np
import pytest

import gpuseed
from gpuseed.algorithms.seeding import bounds
from gpuseed.executors.threads import ThreadExecutor
from tests.calls import (
    FUNCTIONS,
    SEEDERS,
    WEIGHTED,
    assert_same,
    call,
    for_each,
    host,
    on_gpu,
    peak_bytes,
    whole_numbers,
)
from tests.devices import to_gpu

X = whole_numbers(200, 6)
CUTS = [0, 1, 77, 77, 190, 200]  # Empty shards come first, in the middle and last.
WEIGHTS = np.arange(200) % 3 * (np.arange(200) < 190)


@for_each(FUNCTIONS)
def test_uneven_and_empty_shards(name, on):
    shards = [on.put(part) for part in np.split(X, CUTS)]
    results = call(name, shards, X[:7])
    assert {type(array) for array in results} == {type(shards[0])}
    assert_same(results, call(name, X, X[:7]))


@for_each(WEIGHTED)
def test_weights_whole_or_by_shard(name, on):
    shards, expected = tuple(map(on.put, np.split(X, CUTS))), call(name, X, X[:7], WEIGHTS)
    parts = np.split(WEIGHTS, CUTS)
    for weights in WEIGHTS.tolist(), list(map(on.put, parts)), [part.tolist() for part in parts]:
        assert_same(call(name, shards, X[:7], weights), expected)


@for_each(FUNCTIONS)
@pytest.mark.parametrize("device", [None, "cpu", "cuda"])
def test_mixed_kinds_are_answered_in_the_first_kind_and_widest_type(name, device):
    torch, sparse = pytest.importorskip("torch"), pytest.importorskip("scipy.sparse")
    a, b, c, d = np.split(X, 4)
    shards = [
        torch.tensor(a).bfloat16(),
        to_gpu(b.astype("u1")),
        sparse.coo_array(c),
        d.astype("f8"),
    ]
    results = call(name, shards, X[:7], device=device)
    assert {array.dtype for array in results} <= {torch.float64, torch.int64}
    assert_same(results, call(name, X.astype(np.float64), X[:7]))


def test_greedy_on_a_sample_of_shards(on):
    rows = whole_numbers(4500, 4)
    shards = [on.put(part) for part in np.split(rows, [1000, 1003])]
    assert_same(call("greedy", shards, rows[:5]), call("greedy", rows, rows[:5]))


@for_each(WEIGHTED)
def test_running_out_of_distinct_rows(name, on):
    rows = X[np.arange(200) // 70]
    with pytest.warns(UserWarning, match="only 3 distinct"):
        expected = call(name, rows, X[:6], WEIGHTS)
    with pytest.warns(UserWarning, match="only 3 distinct"):
        results = call(name, list(map(on.put, np.split(rows, CUTS))), X[:6], WEIGHTS)
    assert_same(results, expected)


@for_each(FUNCTIONS)
def test_a_bad_row_is_named_by_its_place_in_the_whole(name, on):
    rows = X.copy()
    rows[[150, 195], 0] = np.inf, -np.inf
    with pytest.raises(ValueError, match=r"row 150$"):
        call(name, list(map(on.put, np.split(rows, CUTS))), X[:7])


def test_bad_weights_by_shard():
    shards = np.split(X, 2)
    for weights, message in [
        ([np.ones(100)] * 3, "has 3 shards, but X has 2"),
        ([np.ones(100), np.ones(99)], r"sample_weight\[1\] must have the shape \(100,\)"),
        ([np.full(100, 1e306)] * 2, "rescale"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpuseed.afkmc2(shards, 2, sample_weight=weights)


@for_each(FUNCTIONS)
def test_shards_on_two_gpus(name):
    shards = [on_gpu(1 - i % 2, part) for i, part in enumerate(np.split(X, CUTS))]
    results = call(name, shards, X[:7], WEIGHTS)
    assert {array.device.id for array in results} == {1}
    assert_same(results, call(name, X, X[:7], WEIGHTS))


def test_two_gpus_work_at_the_same_time(monkeypatch):
    import cupy

    both, measure, devices = threading.Barrier(2, timeout=20), bounds.distances_to_first, set()

    def meet(shard, centers):
        devices.add((shard.matrix.values.device.id, cupy.cuda.runtime.getDevice()))
        both.wait()
        return measure(shard, centers)

    monkeypatch.setattr(bounds, "distances_to_first", meet)
    gpuseed.afkmc2([on_gpu(0, X[:90]), on_gpu(1, X[90:])], 4)
    assert devices == {(0, 0), (1, 1)}


@for_each(["afkmc2", "exact"])
def test_distant_shards_take_few_rounds_and_rows(name, monkeypatch):
    k, rounds, ask = 1024, [], ThreadExecutor.ask

    def count(self, requests):
        rounds.append(list(requests.values()))
        return ask(self, requests)

    class Remote:
        chunks = None

        def __init__(self, rows):
            self.rows, self.shape, self.dtype = rows, rows.shape, rows.dtype

        def __getitem__(self, which):
            return self.rows[which]

    rows = whole_numbers(60_000, 16)
    expected = SEEDERS[name](rows, k)[1]
    monkeypatch.setattr(ThreadExecutor, "ask", count)
    indices = SEEDERS[name](list(map(Remote, np.split(rows, 4))), k)[1]
    np.testing.assert_array_equal(host(indices), expected)
    assert len(rounds) <= 20
    assert [requests[0].writes for requests in rounds].count(bounds.BOUNDS) == 1
    drawn = [len(r.arguments[0]) for requests in rounds for r in requests if not r.writes]
    assert k <= sum(drawn) < 200 * k


def test_sums_of_many_shards_are_not_all_held(tune):
    tune(max_batch_values=0)
    rows, k = whole_numbers(3000, 400), 200
    shards, one_sum = np.split(rows, 150), k * rows.shape[1] * 8
    peak = peak_bytes(lambda: gpuseed.kmeans(shards, k, init=rows[:k], max_iter=1, tol=0))
    assert peak < 30 * one_sum
