"""Which algorithm and seeder run, `compute_labels`, and Lloyd's `callback`."""

import functools

import numpy as np
import pytest

import gpuseed
from tests.calls import FITS, assert_same, for_each, host
from tests.references import distances

X = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
lloyd = functools.partial(gpuseed.kmeans, k=9, init=X[:9], tol=0, max_iter=5)


def bits(rows=X, k=9, **options):
    return host(gpuseed.kmeans(rows, k, max_iter=4, random_state=0, **options).centers).tobytes()


@pytest.mark.parametrize(
    ("init", "chosen", "other"),
    [("auto", "local", "lloyd"), (X[:9], "lloyd", "local"), (gpuseed.afkmc2, "lloyd", "local")],
)
def test_auto_is_lloyd_from_the_callers_centers(init, chosen, other):
    assert bits(init=init) == bits(init=init, algorithm=chosen) != bits(init=init, algorithm=other)


def test_elkan_is_lloyd():
    assert bits(algorithm="elkan") == bits(algorithm="lloyd")


@pytest.mark.parametrize("algorithm", ["local", "lloyd"])
@pytest.mark.parametrize(("init", "trials"), [("exact", 1), ("k-means++", None), ("auto", None)])
def test_a_named_init_is_the_public_seeder(init, trials, algorithm, on):
    rows = on.put(X)
    seeds = gpuseed.kmeanspp(rows, 9, n_local_trials=trials, random_state=0)
    assert bits(rows, init=init, algorithm=algorithm) == bits(rows, init=seeds, algorithm=algorithm)


@pytest.mark.parametrize(("algorithm", "init"), [("local", "exact"), ("lloyd", "k-means++")])
def test_auto_seeds_a_large_problem_greedily_only_for_lloyd(algorithm, init):
    rows = np.random.default_rng(0).normal(size=(1500, 400)).astype(np.float32)
    assert bits(rows, 700, algorithm=algorithm) == bits(rows, 700, algorithm=algorithm, init=init)


@for_each(FITS)
@pytest.mark.parametrize("runs", [1, 4])
def test_without_labels_the_centers_are_the_same(name, runs, on):
    options = {"n_init": runs, "max_iter": 4, "random_state": 0, **FITS[name]}
    expected = gpuseed.kmeans(on.put(X), 9, **options)
    result = gpuseed.kmeans(on.put(X), 9, compute_labels=False, **options)
    assert result[1:] == (None, None, expected.n_iter)
    np.testing.assert_array_equal(host(result.centers), host(expected.centers))


def test_without_labels_lloyd_makes_one_pass_less(monkeypatch):
    scanned = []
    monkeypatch.setattr("gpuseed.progress.Progress.scanned", lambda _, rows: scanned.append(rows))
    for compute_labels in True, False:
        scanned.clear()
        lloyd(X, compute_labels=compute_labels)
        assert scanned.count(len(X)) == 5 + compute_labels


@pytest.mark.parametrize("compute_labels", [True, False])
def test_the_callback_gets_each_iterations_centers_and_their_inertia(compute_labels, on):
    seen, rows = [], on.put(X)
    lloyd(rows, callback=lambda *given: seen.append(given), compute_labels=compute_labels)
    assert [iteration for iteration, *_ in seen] == [1, 2, 3, 4, 5]
    for iteration, centers, inertia in seen:
        assert type(centers) is type(rows) and type(inertia) is float
        assert_same([centers], [lloyd(X, max_iter=iteration).centers])
        assert inertia == pytest.approx(distances(X, host(centers)).min(axis=1).sum())


@pytest.mark.parametrize("last", [1, 3, 5])
def test_true_stops_the_run_with_exact_labels(last, on):
    seen = []
    result = lloyd(on.put(X), callback=lambda iteration, *_: seen.append(1) or iteration == last)
    expected = lloyd(X, max_iter=last)
    assert len(seen) == result.n_iter == last
    assert_same(result[:2], expected[:2])
    assert result.inertia == pytest.approx(expected.inertia)


@for_each(FITS)
def test_a_callback_can_change_its_copy_and_return_anything_else(name):
    def scribble(iteration, centers, inertia):
        centers.fill(np.nan)
        return centers

    assert bits(callback=scribble, **FITS[name]) == bits(**FITS[name])


@for_each(FITS)
def test_an_error_in_the_callback_is_the_callers(name, on):
    with pytest.raises(ZeroDivisionError):
        bits(on.put(X), callback=lambda *_: 1 / 0, **FITS[name])


@for_each(FITS)
def test_a_callback_that_is_falsy_is_still_called(name):
    class History(list):
        def __call__(self, iteration, *_):
            self.append(iteration)

    bits(callback=(history := History()), **FITS[name])
    assert history == [1, 2, 3, 4]
