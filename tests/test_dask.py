"""A Dask array is one array whose chunks stay where they are."""

import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest

import gpuseed
from tests.calls import FITS, FUNCTIONS, WEIGHTED, assert_same, call, for_each, host, whole_numbers

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")

from gpuseed.executors import dask as dask_executor  # noqa: E402

X = whole_numbers(200, 6)
CUTS = [0, 1, 77, 77, 190, 200]  # Empty chunks come first, in the middle and last.
WEIGHTS = np.arange(200) % 3 * (np.arange(200) < 190)
NEGATIVE = np.where(np.arange(200) == 150, -1, 1)
MANY = whole_numbers(20_000, 16)  # Enough for greedy seeding to take a sample.
HANG_SECONDS = 20


def chunked(array, cuts=CUTS, put=np.asarray):
    """A lazy array with the chunk `put(part)` for each part."""
    parts = np.split(array, cuts)
    name, tail = f"chunked-{os.urandom(8).hex()}", array.shape[1:]
    graph = {(name, i) + (0,) * len(tail): (put, part) for i, part in enumerate(parts)}
    chunks = tuple(map(len, parts)), *((size,) for size in tail)
    return da.Array(graph, name, chunks, meta=put(array[:0]))


@pytest.fixture
def rounds(monkeypatch):
    """The request and the replies of each round."""
    seen, ask = [], dask_executor.DaskExecutor.ask

    def record(self, requests):
        seen.append((next(iter(requests.values())), ask(self, requests)))
        return seen[-1][1]

    monkeypatch.setattr(dask_executor.DaskExecutor, "ask", record)
    return seen


@for_each(FITS)
def test_cluster_sums_come_back_added_up(name, rounds):
    assert_same(call(name, chunked(X, 20), X[:7]), call(name, X, X[:7]))
    sums = [replies for request, replies in rounds if "relabel" in request.step.__name__]
    assert {len(replies) for replies in sums} == {1}


@for_each(FUNCTIONS)
@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_uneven_and_empty_chunks(name, scheduler, on):
    rows = chunked(X, put=on.put)
    with dask.config.set(scheduler=scheduler):
        results = call(name, rows, X[:7])
    assert_same(results, call(name, X, X[:7]))
    for array in results:
        per_row = len(array) == len(X)
        assert isinstance(array, da.Array) == per_row
        if per_row:
            assert array.chunks[0] == rows.chunks[0]
            parts = dask.compute(*array.to_delayed().ravel())
            assert tuple(map(len, parts)) == rows.chunks[0]
        kinds = {(type(a), a.dtype) for a in ([array._meta, *parts] if per_row else [array])}
        assert kinds == {(type(rows._meta), array.dtype)}


@for_each(FUNCTIONS)
def test_column_chunks(name):
    rows = da.from_array(X, (chunked(X).chunks[0], (1, 5)))
    assert_same(call(name, rows, X[:7]), call(name, X, X[:7]))


@for_each(FUNCTIONS)
def test_chunks_of_unknown_size(name):
    keep = (X[:, 0] > 3) & (np.arange(200) >= 50)
    mask = da.from_array(keep, 50)
    rows, weights = da.from_array(X, (50, 6))[mask], da.from_array(WEIGHTS, 50)[mask]
    assert_same(call(name, rows, X[:7], weights), call(name, X[keep], X[:7], WEIGHTS[keep]))
    assert np.isnan(rows.shape[0])  # The caller's array is as it was.


@for_each(WEIGHTED)
def test_weights(name, on):
    rows, expected = chunked(X, put=on.put), call(name, X, X[:7], WEIGHTS)
    for weights in WEIGHTS, chunked(WEIGHTS, put=on.put), da.from_array(WEIGHTS, 33):
        assert_same(call(name, rows, X[:7], weights), expected)


@for_each(["afkmc2", "kmeans", "assign", "squared_distances"])
def test_cosine_on_another_device(name, on):
    rows, device = chunked(X, put=on.put), "cuda" if on.name == "cpu" else "cpu"
    options = {"metric": "cosine", "device": device}
    assert_same(call(name, rows, X[:7], **options), call(name, on.put(X), X[:7], **options))


def test_centers_that_are_a_dask_array():
    rows = chunked(X)
    centers = rows[rows[:, 0] == 15]
    assert_same(gpuseed.assign(rows, centers), gpuseed.assign(X, X[X[:, 0] == 15]))


def test_labels_are_those_of_the_best_run():
    options = {"init": "random", "n_init": 4, "max_iter": 2}
    assert_same(call("kmeans", chunked(X), X[:7], **options), call("kmeans", X, X[:7], **options))


@for_each(WEIGHTED)
def test_running_out_of_distinct_rows(name):
    rows = X[np.arange(200) // 70]
    with pytest.warns(UserWarning, match="only 3 distinct"):
        assert_same(call(name, chunked(rows), X[:6], WEIGHTS), call(name, rows, X[:6], WEIGHTS))


def test_estimator(on):
    pytest.importorskip("sklearn")
    rows = chunked(X, put=on.put)
    ours, plain = (
        gpuseed.KMeans(5, max_iter=3, random_state=0).fit(data, sample_weight=WEIGHTS)
        for data in (rows, X)
    )
    results = ours.labels_, ours.predict(rows), ours.transform(rows)
    assert all(isinstance(array, da.Array) for array in results)
    for _ in range(2):  # Computing a result must not change it.
        assert_same(results, (plain.labels_, plain.predict(X), plain.transform(X)))
    assert ours.score(rows) == pytest.approx(plain.score(X))
    for weights in WEIGHTS, chunked(WEIGHTS, put=on.put):
        assert ours.score(rows, sample_weight=weights) == pytest.approx(-plain.inertia_)


@for_each([*FUNCTIONS, "fit_transform"])
@pytest.mark.parametrize("filtered", [False, True])
def test_a_lazy_array_is_computed_once(name, filtered):
    made = []

    def make(part):
        made.extend([len(part)] if len(part) else [])
        return part

    rows = chunked(X, [60], make)
    rows = rows[rows[:, 0] > 3] if filtered else rows
    if name == "fit_transform":
        pytest.importorskip("sklearn")
        results = [gpuseed.KMeans(7, max_iter=2).fit_transform(rows)]
    else:
        results = call(name, rows, X[:7])
    for array in results:
        host(array)
    assert sorted(made) == [60, 140]


@for_each(FUNCTIONS)
def test_a_bad_row_is_named_by_its_place_in_the_whole(name, on):
    rows = X.copy()
    rows[[150, 195], 0] = np.nan
    with pytest.raises(ValueError, match=r"row 150$"):
        call(name, chunked(rows, put=on.put), X[:7])


def test_bad_input():
    rows = chunked(X)
    for data, weights, message in [
        (rows, chunked(NEGATIVE), "has -1 at 150"),
        (rows, da.ones(199), r"must have the shape \(200,\)"),
        (rows, da.zeros(200), "is all zero"),
        (rows[:0], None, "X is empty"),
        (rows[:, 0], None, r"shape \(rows, columns\)"),
        (rows.map_blocks(lambda part: part[:, :3]), None, r"3\), but X.chunks says \(\d+, 6\)"),
        (rows.map_blocks(lambda part: part[::2]), None, "X.chunks says"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpuseed.afkmc2(data, 2, sample_weight=weights)


@for_each(["afkmc2", "exact"])
def test_seeding_takes_three_rounds(name, rounds):
    call(name, chunked(MANY, 4), MANY[:256])
    assert [request.writes for request, _ in rounds] == [None, "bounds", None]


class TestOnACluster:
    """Two worker processes. A class, so that no other test finds the client active."""

    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        distributed = pytest.importorskip("distributed")
        cluster = distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=100,
        )
        with cluster, distributed.Client(cluster) as client:
            yield client

    @for_each(FUNCTIONS)
    def test_every_function(self, name, client):
        assert_same(call(name, chunked(X), X[:7], WEIGHTS), call(name, X, X[:7], WEIGHTS))

    def test_a_request_too_large_to_send_with_each_task(self, client):
        centers = MANY[: 2 * dask_executor.INLINE_BYTES // MANY[0].nbytes]
        assert_same(gpuseed.assign(chunked(MANY, 4), centers), gpuseed.assign(MANY, centers))

    def test_errors_come_back_from_the_workers(self, client):
        with pytest.raises(ValueError, match="has -1 at 150"):
            gpuseed.afkmc2(chunked(X), 2, sample_weight=chunked(NEGATIVE))

    def test_another_scheduler_can_be_chosen_beside_the_client(self, client):
        lock = threading.Lock()  # It cannot be pickled for a worker.
        with dask.config.set(scheduler="sync"):
            results = call("kmeans", chunked(X, put=lambda part: lock and part), X[:7])
        assert_same(results, call("kmeans", X, X[:7]))

    def test_rows_and_their_state_stay_on_the_workers(self, client, monkeypatch):
        from distributed import Client, futures_of, wait

        rows = da.random.default_rng(0).random((200_000, 8), chunks=(50_000, 8)).persist()
        wait(rows)
        before, fetched, gather = held(client), [], Client.gather

        def weigh(self, *arguments, **options):
            values = gather(self, *arguments, **options)
            fetched.append(len(pickle.dumps(values)))
            return values

        monkeypatch.setattr(Client, "gather", weigh)
        labels = gpuseed.kmeans(rows, 4, init="afkmc2", max_iter=3, random_state=0).labels
        assert 0 < sum(fetched) < len(rows)  # Under a byte a row.
        wait(labels)
        assert set(labels.compute()) == {0, 1, 2, 3}

        # Once the labels are made, the workers drop every state.
        until(lambda: held(client) - before == {future.key for future in futures_of(labels)})

    @for_each(FITS)
    def test_the_scheduler_does_not_grow_with_the_iterations(self, name, client):
        def weigh(iteration, *_):
            tasks = client.run_on_scheduler(task_sizes)
            sizes.append(sum(tasks[key] for key in tasks.keys() - older))

        rows, sizes = np.random.default_rng(0).random((8000, 32), np.float32), []
        options = {"init": rows[:256], "tol": 0, "max_iter": 24, "callback": weigh}
        algorithm = FITS[name].get("algorithm", "local")
        older = client.run_on_scheduler(task_sizes).keys()
        gpuseed.kmeans(chunked(rows, 2), 256, algorithm=algorithm, **options)
        assert len(sizes) >= 20
        # Lloyd drops its state before its last callback.
        assert min(sizes[-6:-1]) - min(sizes[1:6]) < 4 * rows[:256].nbytes

    @pytest.mark.parametrize(
        ("name", "state", "maker"),
        [
            ("greedy", "bounds", "first_bounds"),
            ("lloyd", "Lloyd's labels", "relabel"),
            ("lloyd", "Lloyd's labels", "checkpoint"),
            ("kmeans", "local labels", "relabel"),
            ("kmeans", "local labels", "checkpoint"),
        ],
    )
    def test_killing_a_worker_changes_nothing(self, name, state, maker, client, monkeypatch):
        client.wait_for_workers(2, HANG_SECONDS)
        killed, ask = [], dask_executor.DaskExecutor.ask

        def kill_between_rounds(self, requests):
            key = self._states.get(state, {}).get(0)
            is_read = state in next(iter(requests.values())).reads
            if key and is_read and maker in key[0] and not killed:
                # The only copy of a chunk's state dies with this worker.
                wait(self._held[key])
                (victim,) = client.who_has([self._held[key]])[key]
                os.kill(client.run(os.getpid, workers=[victim])[victim], signal.SIGKILL)
                killed.append(victim)
            return ask(self, requests)

        wait = pytest.importorskip("distributed").wait
        rows, weights = chunked(MANY, 4), np.arange(len(MANY)) % 3
        options = {"max_iter": 9, "tol": 0} if name in FITS else {}
        with dask.config.set(scheduler="sync"):
            expected = [host(array) for array in call(name, rows, MANY[:20], weights, **options)]
        monkeypatch.setattr(dask_executor.DaskExecutor, "ask", kill_between_rounds)
        assert_same(call(name, rows, MANY[:20], weights, **options), expected)
        assert len(killed) == 1
        assert killed[0] not in client.nthreads()


def task_sizes(dask_scheduler):
    return {key: len(pickle.dumps(task.run_spec)) for key, task in dask_scheduler.tasks.items()}


def held(client):
    return {key for keys in client.has_what().values() for key in keys}


def until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
