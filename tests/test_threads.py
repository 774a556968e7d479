"""The CPU backend's threads obey the process's limits, change none, and change no result."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpuseed.backends import threads
from gpuseed.progress import Progress
from gpuseed.tuning import tuned
from tests.calls import FUNCTIONS, assert_same, call, for_each, host
from tests.programs import HANG_SECONDS, printed_by, python
from tests.tuning import filter_fields

X = np.random.default_rng(0).normal(size=(6000, 24)).astype(np.float32)
SMALL_PIECES = {"piece_work": 1e3, "max_short_work": 0}


@pytest.fixture(autouse=True)
def many_cores(monkeypatch, tune):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    tune(**SMALL_PIECES)


@pytest.fixture
def during_passes(monkeypatch):
    """`during_passes(measure)` is a list that gets its value in each of the next few pieces."""

    def watch(measure):
        seen = []
        monkeypatch.setattr(Progress, "scanned", lambda *_: len(seen) > 9 or seen.append(measure()))
        return seen

    return watch


def helpers():
    return sum(thread.name.startswith("gpuseed") for thread in threading.enumerate())


def limits():
    """Those of the whole process. OpenMP keeps one for each thread."""
    return {
        pool["filepath"]: pool["num_threads"]
        for pool in threadpool_info()
        if "openmp" not in (pool["user_api"], pool.get("threading_layer"))
    }


def test_calls_from_several_threads(on):
    rows, together = on.put(X[:200]), threading.Barrier(len(FUNCTIONS), timeout=HANG_SECONDS)

    def work(name, wait=together.wait):
        wait()
        with tuned(**SMALL_PIECES):
            return [host(array).tolist() for k in (3, 20) for array in call(name, rows, X[:k])]

    with ThreadPoolExecutor(len(FUNCTIONS)) as pool:
        results = list(pool.map(work, FUNCTIONS))
    assert results == [work(name, wait=lambda: None) for name in FUNCTIONS]


@for_each(["afkmc2", "assign", "kmeans"])
@pytest.mark.parametrize("limit", [1, 3])
def test_threadpoolctl_sets_the_count_and_no_thread_outlives_a_call(name, limit, during_passes):
    counts = during_passes(helpers)
    with threadpool_limits(limit, "blas"):
        call(name, X, X[:7])
        with pytest.raises(ValueError, match="NaN"):
            call(name, X * np.nan, X[:7])
    assert (limit > 1) <= max(counts) < limit
    assert not helpers()


def test_omp_num_threads_sets_the_count(monkeypatch):
    script = "from gpuseed.backends.threads import allowed_threads; print(allowed_threads())"
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    for count in range(1, min(2, os.cpu_count()) + 1):
        assert int(printed_by(python(script, env={"OMP_NUM_THREADS": str(count)}))) == count


@for_each(["afkmc2", "assign", "kmeans"])
def test_no_limit_changes_during_a_call(name, during_passes):
    call(name, X, X[:7])  # It may load libraries.
    with threadpool_limits(3, "blas"):
        before, seen = limits(), during_passes(limits)
        call(name, X, X[:7])
        assert before and seen and all(each == before for each in [*seen, limits()])


def test_a_call_that_starts_within_scikit_learns_and_outlasts_it(monkeypatch):
    sklearn_kmeans = pytest.importorskip("sklearn.cluster._kmeans")
    started, ended, step = (
        threading.Event(),
        threading.Event(),
        sklearn_kmeans.lloyd_iter_chunked_dense,
    )

    def start_ours(*arguments, **options):
        if not ours:
            ours.append(pool.submit(call, "lloyd", X, X[:7]))
            assert started.wait(HANG_SECONDS)
        return step(*arguments, **options)

    expected, ours = call("lloyd", X, X[:7]), []
    monkeypatch.setattr(sklearn_kmeans, "lloyd_iter_chunked_dense", start_ours)
    monkeypatch.setattr(Progress, "scanned", lambda *_: started.set() or ended.wait(HANG_SECONDS))
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        before = limits()
        sklearn_kmeans.KMeans(3, init=X[:3], max_iter=2).fit(X[:300])
        ended.set()
        assert_same(ours[0].result(), expected)
        assert limits() == before


def test_a_limit_that_another_thread_keeps_changing(monkeypatch):
    expected = call("kmeans", X, X[:7])
    monkeypatch.setattr(threads, "allowed_threads", itertools.cycle([3, 1]).__next__)
    assert_same(call("kmeans", X, X[:7]), expected)


@for_each(FUNCTIONS)
@pytest.mark.parametrize("filtered", [False, True])
def test_the_count_changes_no_bit(name, filtered, tune):
    tune(
        neighbours=8,
        descent_centers=8,
        greedy_cells=4,
        min_sample_work=0,
        **filter_fields(filtered),
    )
    results = set()
    for limit in 1, 2, 5:
        with threadpool_limits(limit, "blas"):
            options = {"max_iter": 12} if name == "kmeans" else {}
            arrays = call(name, X, X[:20], np.arange(len(X)) % 7 / 3, **options)
            results.add(tuple(array.tobytes() for array in arrays))
    assert len(results) == 1
