"""Under torch.distributed, the ranks' rows are one array, and they succeed or fail together."""

import importlib.util
import itertools
import os
import signal
import time
import warnings

import numpy as np
import pytest

import gpuseed
from gpuseed.progress import Progress
from tests.calls import (
    FITS,
    WITH_ALL_OPTIONS,
    assert_same,
    call,
    for_each,
    host,
    whole_numbers,
)
from tests.devices import to_gpu
from tests.ranks import Ranks

# Only the ranks import torch, which is slow.
pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

NAMES = [*WITH_ALL_OPTIONS, *FITS]
X = whole_numbers(200, 6)
WEIGHTS = np.arange(200) % 3
COLLECTIVES = ["all_gather_object", "gather_object"] + [
    f"{verb}_object_list" for verb in ("broadcast", "scatter", "send", "recv")
]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    ranks = Ranks(tmp_path_factory.mktemp("ranks") / "store")
    yield ranks
    ranks.close()


def on_rank(group, name, rows, options):
    """`call`, with results on the host. `put` converts the rows first."""
    options = {"group": group, **options}
    rows, k = options.pop("put", np.asarray)(rows), options.pop("k", 7)
    results = call(name, rows, range(k), **options)
    kind = type(rows[0] if isinstance(rows, list) else rows)
    assert {type(array) for array in results} == {kind}
    return [host(array) for array in results]


def run(ranks, name, rows=X, cut=77, first=(), second=(), function=on_rank, **both):
    parts = np.split(rows, [cut])
    return ranks.run(
        function, (name, parts[0], both | dict(first)), (name, parts[1], both | dict(second))
    )


def assert_one_answer(name, results, expected, cut=77):
    for result in results:
        if isinstance(result, Exception):
            raise result
    np.testing.assert_array_equal(results[0][0], results[1][0], strict=True)
    seconds = np.split(expected[1], [cut]) if name in FITS else [expected[1]] * 2
    for result, second in zip(results, seconds, strict=True):
        assert_same(result, (expected[0], second))


def assert_all_raise(results, kind, message):
    for result in results:
        assert isinstance(result, kind), result
        assert message in str(result)


def as_tensor(rows):
    import torch

    return torch.tensor(rows).bfloat16()


def as_shards(rows):
    return np.split(rows, [0, 30])


def as_doubles(rows):
    return rows.astype(np.float64)


@for_each(NAMES)
@pytest.mark.parametrize("cut", [77, 0, 200], ids=["both", "first empty", "second empty"])
def test_indices_are_into_the_rows_in_rank_order(name, cut, ranks, on):
    results = run(ranks, name, cut=cut, put=on.put)
    assert_one_answer(name, results, call(name, X, X[:7]), cut)


@for_each(NAMES)
def test_each_rank_is_answered_in_its_own_kind(name, ranks):
    for first, second in (as_tensor, to_gpu), (to_gpu, as_shards), (as_shards, as_tensor):
        results = run(ranks, name, first={"put": first}, second={"put": second})
        assert_one_answer(name, results, call(name, X, X[:7]))


def test_a_batch_of_problems_is_refused(ranks):
    results = run(ranks, "kmeans", second={"offsets": [0, 123]})
    assert_all_raise(results, TypeError, "not a batch of problems")


@for_each(NAMES)
def test_ranks_work_in_the_widest_type(name, ranks):
    results = run(ranks, name, second={"put": as_doubles})
    assert_one_answer(name, results, call(name, as_doubles(X), X[:7]))
    assert results[0][0].dtype == np.float64


@for_each(NAMES)
@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS * (np.arange(200) >= 77)])
def test_weights(name, weights, ranks):
    results = run(ranks, name, first={"weights": weights[:77]}, second={"weights": weights[77:]})
    assert_one_answer(name, results, call(name, X, X[:7], weights))


@for_each(NAMES)
def test_the_first_rank_decides_the_random_state_and_the_start(name, ranks):
    start = "init" if name in FITS else "initial_centers"
    count = 7 if name in FITS else 3
    for first, second in [
        ({"random_state": 5}, {"random_state": None}),
        ({start: X[:count]}, {start: X[-count:]}),
    ]:
        results = run(ranks, name, first=first, second=second)
        assert_one_answer(name, results, call(name, X, X[:7], **first))


def test_greedy_on_a_sample_and_the_best_of_several_runs(ranks):
    rows, options = whole_numbers(4500, 4), {"n_init": 4, "max_iter": 2}
    assert_one_answer(
        "kmeans", run(ranks, "kmeans", rows, **options), call("kmeans", rows, X[:7], **options)
    )


def count_warnings(*arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        on_rank(*arguments)
    return sum("only 3 distinct" in str(warning.message) for warning in caught)


@for_each(NAMES)
def test_every_rank_warns_of_too_few_distinct_rows(name, ranks):
    assert run(ranks, name, X[np.arange(200) // 70], function=count_warnings) == [1, 1]


def in_a_group_of_the_second(_, name, rows, options):
    import torch.distributed

    return on_rank(torch.distributed.new_group([1]), name, rows, options)


def test_a_subgroup(ranks):
    outsider, member = run(ranks, "kmeans", function=in_a_group_of_the_second)
    assert_all_raise([outsider], TypeError, "with this rank in it")
    assert_same(member, call("kmeans", X[77:], X[:7]))


@for_each(NAMES)
@pytest.mark.parametrize("row", [3, 150])
def test_a_bad_row_raises_on_every_rank(name, row, ranks):
    rows = X.copy()
    rows[row, 0] = np.nan
    assert_all_raise(run(ranks, name, rows), ValueError, f"NaN or infinity in row {row}")


def broken_init(X, k, random_state):
    raise KeyError("no centers")


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("name", "bad", "good", "kind", "message"),
    [
        ("afkmc2", {"k": 0}, {}, ValueError, "k must be between"),
        ("afkmc2", {"put": np.ravel}, {}, ValueError, "X must have the shape"),
        ("afkmc2", {"random_state": "a"}, {}, TypeError, "random_state must be"),
        ("greedy", {"progress": 1}, {}, TypeError, "progress must be"),
        ("greedy", {"device": "cuda:99"}, {}, ValueError, "device='cuda:99' does not"),
        ("exact", {"weights": [1]}, {}, ValueError, "sample_weight must have"),
        ("kmeans", {"init": X[:7] * np.nan}, {"init": X[:7]}, ValueError, "init has NaN"),
        ("kmeans", {"init": broken_init}, {}, RuntimeError, "KeyError: 'no centers'"),
    ],
)
def test_a_bad_argument_raises_on_every_rank(name, bad, good, kind, message, rank, ranks):
    first, second = (good, bad) if rank else (bad, good)
    results = run(ranks, name, first=first, second=second)
    assert_all_raise(results, kind, f"On rank {rank}: {message}")


def narrower(rows):
    return rows[:, :5]


@pytest.mark.parametrize(
    ("name", "second", "message"),
    [
        ("afkmc2", {"k": 8}, "k, but have [7, 8]"),
        ("kmeans", {"k": 8}, "k, but have [7, 8]"),
        ("greedy", {"put": narrower}, "the width of X, but have [6, 5]"),
        ("afkmc2", {"chain_length": 9}, "chain_length"),
        ("exact", {"metric": "cosine"}, "metric"),
        ("exact", {"weights": WEIGHTS[77:]}, "having weights"),
        ("exact", {"initial_centers": X[:2]}, "the number of initial_centers"),
        ("kmeans", {"init": X[:7]}, "init"),
        ("kmeans", {"algorithm": "lloyd"}, "algorithm"),
        ("kmeans", {"compute_labels": False}, "compute_labels"),
    ],
)
def test_ranks_that_disagree(name, second, message, ranks):
    assert_all_raise(run(ranks, name, second=second), ValueError, f"must agree on {message}")


def test_ranks_that_call_different_functions(ranks):
    results = ranks.run(on_rank, ("afkmc2", X, {}), ("kmeans", X, {}))
    assert_all_raise(results, ValueError, "must agree on the function")


def test_too_few_rows_in_all(ranks):
    assert_all_raise(run(ranks, "afkmc2", X[:6], 3), ValueError, "more than the 6 rows")
    assert_all_raise(run(ranks, "kmeans", X[:0], 0), ValueError, "X is empty")


def with_a_failing_pass(group, name, rows, options):
    from gpuseed.backends.cpu import CpuBackend

    def fail(*_):
        raise MemoryError("Unable to allocate 3 TiB")

    with pytest.MonkeyPatch.context() as patch:
        if options.pop("fails", False):
            patch.setattr(CpuBackend, "add_moves", fail)
        return on_rank(group, name, rows, options)


@pytest.mark.parametrize(("rank", "which"), [(0, "first"), (1, "second")])
def test_a_failure_in_the_middle_raises_on_every_rank(rank, which, ranks):
    results = run(ranks, "kmeans", function=with_a_failing_pass, **{which: {"fails": True}})
    assert_all_raise(results, MemoryError, f"On rank {rank}: Unable to allocate 3 TiB")
    assert_one_answer("kmeans", run(ranks, "kmeans"), call("kmeans", X, X[:7]))


def test_sums_and_errors_climb_a_tree_of_five_ranks(tmp_path):
    parts = np.split(X, [40, 90, 90, 150])  # The third has no rows, but passes on the fourth's.
    five = Ranks(tmp_path / "store", len(parts))
    try:
        jobs = [("kmeans", part, {"fails": rank == 3}) for rank, part in enumerate(parts)]
        assert_all_raise(five.run(with_a_failing_pass, *jobs), MemoryError, "On rank 3")
        results = five.run(on_rank, *(("kmeans", part, {}) for part in parts))
    finally:
        five.close()
    labels = np.concatenate([result[1] for result in results])
    for result in results:
        assert_same((result[0], labels), call("kmeans", X, X[:7]))


def with_ctrl_c(group, name, rows, options):
    """Sends this rank SIGINT at the start of its nth call of a collective or of a method."""
    import torch.distributed as distributed

    from gpuseed.inputs import LocalInput

    places = {
        "collective": [(distributed, function) for function in COLLECTIVES],
        "opening": [(LocalInput, "open")],
        "export": [(LocalInput, "export")],
        "pass": [(Progress, "scanned")],
    }
    place, turn = options.pop("ctrl_c", ("collective", -1))
    calls = itertools.count()

    def signalling(original):
        def function(*arguments, **keywords):
            if next(calls) == turn:
                signal.raise_signal(signal.SIGINT)
            return original(*arguments, **keywords)

        return function

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with pytest.MonkeyPatch.context() as patch:
            for owner, attribute in places[place]:
                patch.setattr(owner, attribute, signalling(getattr(owner, attribute)))
            on_rank(group, name, rows, options)
    finally:
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return next(calls)


@pytest.mark.parametrize(("rank", "which"), [(0, "first"), (1, "second")])
@pytest.mark.parametrize("cut", [77, 200], ids=["both", "second empty"])
def test_ctrl_c_on_one_rank_raises_on_all_and_the_group_lives_on(rank, which, cut, ranks):
    common = {"function": with_ctrl_c, "cut": cut, "k": 3, "max_iter": 1}
    collectives = run(ranks, "kmeans", **common)[rank]
    # In the very last, the others have already been told that all is well.
    moments = [("collective", turn) for turn in range(collectives - 1)]
    moments += [("opening", 0), ("export", 0)] + [("pass", 0)] * (cut == 77)
    for moment in moments:
        results = run(ranks, "kmeans", **common, **{which: {"ctrl_c": moment}})
        assert [type(result) for result in results] == [KeyboardInterrupt] * 2, moment
        assert f"On rank {rank}" in str(results[1 - rank])
    assert_one_answer("kmeans", run(ranks, "kmeans"), call("kmeans", X, X[:7]))


def waiting_for_an_endless_task(group):
    from gpuseed.call import Call

    def task(_):
        os.kill(second, signal.SIGINT)
        while True:
            this_call.progress.reach(0)
            time.sleep(0.01)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Call(group) as this_call:
        second = this_call._executor.gather(os.getpid())[1]
        with this_call.checking(X):
            pass
        this_call.run(task)


def test_ctrl_c_reaches_the_first_rank_while_it_works_alone(ranks):
    results = ranks.run(waiting_for_an_endless_task, (), ())
    assert [type(result) for result in results] == [KeyboardInterrupt] * 2


def as_frames(group, columns):
    import pandas

    return gpuseed.afkmc2(pandas.DataFrame(X, columns=columns), 3, group=group).shape


def test_ranks_whose_columns_differ(ranks):
    pytest.importorskip("pandas")
    results = ranks.run(as_frames, (list("abcdef"),), (list("bacdef"),))
    assert_all_raise(results, ValueError, "must agree on the columns of X")
    assert ranks.run(as_frames, (None,), (list("bacdef"),)) == [(3, 6)] * 2
