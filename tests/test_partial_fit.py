import pickle
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn.cluster import MiniBatchKMeans
from sklearn.exceptions import NotFittedError

import gpuseed
from gpuseed import KMeans
from tests.devices import needs_gpu, to_gpu, to_host
from tests.test_estimator import KINDS, START, WEIGHTS, X, host

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

K, D, EACH = 12, 6, 60
RNG = np.random.default_rng(0)
CLASSES = np.arange(K).repeat(EACH)
ORDERED = (RNG.normal(0, 30, (K, D))[CLASSES] + RNG.normal(size=(K * EACH, D))).astype("f4")
SHUFFLED = RNG.permutation(ORDERED)
MEANS = ORDERED.reshape(K, EACH, D).mean(axis=1, dtype="f8")


def feed(model, rows, size, put=np.asarray, weights=None):
    for start in range(0, len(rows), size):
        span = slice(start, start + size)
        model.partial_fit(put(rows[span]), sample_weight=None if weights is None else weights[span])
    return model


def assert_centers(model, expected, atol=1e-3):
    """In any order."""
    errors = np.linalg.norm(expected[:, None] - to_host(model.cluster_centers_), axis=2)
    assert errors.min(axis=1).max() < atol


@pytest.mark.parametrize("rows", [ORDERED, SHUFFLED], ids=["ordered", "shuffled"])
def test_centers_end_at_the_means_of_the_classes(on, rows):
    model = feed(KMeans(K, random_state=0), rows, 180, on.put)
    assert_centers(model, MEANS)
    assert type(model.cluster_centers_) is type(on.put(rows))
    labels, squares = gpuseed.assign(rows[-180:], model.cluster_centers_)
    np.testing.assert_array_equal(to_host(model.labels_), labels)
    assert model.inertia_ == pytest.approx(squares.sum(), rel=1e-5)
    assert model.n_steps_ == 4


@pytest.mark.parametrize("size", [1, 5, 50])
def test_batches_may_be_smaller_than_k(size):
    assert_centers(feed(KMeans(K, random_state=0), ORDERED, size), MEANS, atol=0.01)


@pytest.mark.parametrize("algorithm", ["local", "lloyd"])
def test_spare_centers_go_to_later_rows(on, algorithm):
    rows = ORDERED[::EACH][:6]
    model = KMeans(6, algorithm=algorithm, random_state=0).partial_fit(on.put(rows[:2]))
    assert model.cluster_centers_.shape == (6, D) and model.inertia_ == 0
    assert_centers(feed(model, rows[2:], 2, on.put), rows)


def test_small_batches_of_a_late_class_add_up_to_a_swap():
    line = np.random.default_rng(1).uniform(0, 1, (8000, 1)).astype("f4")
    rows = np.concatenate([line[:4000], line[4000:] + 1])
    centers = feed(KMeans(16, random_state=0), rows, 100).cluster_centers_
    assert 7 <= (centers > 1).sum() <= 9


@pytest.mark.parametrize("ordered", [False, True])
def test_inertia_is_no_more_than_sklearns(ordered):
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(8000, 8)).astype("f4")
    rows = rows[np.argsort(rows[:, 0])] if ordered else rows
    ours, theirs = (
        sum(feed(kind(100, random_state=seed), rows, 500).score(rows) for seed in range(4))
        for kind in (KMeans, MiniBatchKMeans)
    )
    assert ours > theirs


def test_lloyd_takes_sklearns_steps_and_keeps_given_centers():
    start = np.concatenate([SHUFFLED[: K - 1], np.full((1, D), 1e3, "f4")])
    ours = feed(KMeans(K, init=start), SHUFFLED, 45)
    theirs = feed(MiniBatchKMeans(K, init=start, reassignment_ratio=0), SHUFFLED, 45)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-3)
    np.testing.assert_array_equal(ours.cluster_centers_[-1], start[-1])


def test_weights_count_as_repeats_and_weight_0_as_nothing(on):
    weights = np.random.default_rng(3).integers(0, 4, len(ORDERED)).astype("f4")
    weights[240:480] = np.arange(240) % 2
    rows = np.where(weights[:, None] > 0, ORDERED, 1e4)
    sums = (rows * weights[:, None]).reshape(K, EACH, D).sum(axis=1, dtype="f8")
    model = feed(KMeans(K, random_state=0), rows, 240, on.put, weights)
    assert_centers(model, sums / weights.reshape(K, EACH).sum(axis=1, keepdims=True))


def test_cosine_finds_the_mean_directions_past_zero_rows(on):
    unit = ORDERED / np.linalg.norm(ORDERED, axis=1, keepdims=True)
    rows = ORDERED * RNG.uniform(0.1, 10, (len(unit), 1)).astype("f4")
    rows[::7] = unit[::7] = 0
    sums = unit.reshape(K, EACH, D).sum(axis=1)
    model = feed(KMeans(K, metric="cosine", random_state=0), rows, 240, on.put)
    model.partial_fit(on.put(np.zeros((3, D), "f4")))
    assert_centers(model, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(
    "kind", [pytest.param(name, marks=needs_gpu if "cuda" in name else ()) for name in KINDS]
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_every_kind_continues_a_weighted_fit(kind, tmp_path):
    make, package = KINDS[kind]
    data = make(tmp_path)
    model = KMeans(4, init=START).fit(data, sample_weight=WEIGHTS).partial_fit(X + 1)
    model.partial_fit(data, sample_weight=2 * WEIGHTS)
    rows = np.concatenate([X, X + 1]).reshape(2, 4, 30, 5)
    weights = np.concatenate([3 * WEIGHTS, np.ones(120)]).reshape(2, 4, 30, 1)
    expected = (rows * weights).sum(axis=(0, 2)) / weights.sum(axis=(0, 2))
    np.testing.assert_allclose(host(model.cluster_centers_), expected, rtol=1e-5)
    assert type(model.labels_).__module__.split(".")[0] == package
    np.testing.assert_array_equal(host(model.labels_), np.arange(4).repeat(30))


def test_it_continues_a_fit_and_a_fit_starts_over():
    model = KMeans(K, random_state=0).fit(ORDERED[:400]).partial_fit(ORDERED[400:])
    assert_centers(model, MEANS)
    model.fit(ORDERED + 500).partial_fit(ORDERED + 500.5)
    assert_centers(model, MEANS + 500.25)
    assert model.n_steps_ == 1


def test_a_large_batch_is_read_in_slabs(tune):
    tune(slab_bytes=50 * D * 4)
    model = KMeans(K, random_state=0).partial_fit(ORDERED[:100])
    assert_centers(model.partial_fit([ORDERED[100:333], ORDERED[333:]]), MEANS)


@pytest.mark.parametrize("rows", [ORDERED, SHUFFLED], ids=["ordered", "shuffled"])
def test_a_stream_continues_from_a_pickle_after_every_batch(rows):
    model = KMeans(K, random_state=0)
    for batch in np.split(rows, 24):
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    assert_centers(model, MEANS, atol=0.01)


def test_a_pickle_holds_no_vectors_but_the_centers():
    rows, model = np.random.default_rng(4).normal(size=(200, 2000)).astype("f4"), KMeans(10)
    for batch in np.split(rows, 10):
        size = len(pickle.dumps(model.partial_fit(batch)))
        assert size < model.cluster_centers_.nbytes + rows[0].nbytes


def test_memory_does_not_grow_with_the_stream():
    model = feed(KMeans(40, random_state=0), np.tile(SHUFFLED, (5, 1)), 30)
    assert sum(len(points.values) for points in model._past.points) < 8 * 40


def test_a_stream_moves_between_devices_and_precisions():
    model = KMeans(K, random_state=0).partial_fit(to_gpu(SHUFFLED[:300]))
    model.cluster_centers_, model.labels_ = map(to_host, (model.cluster_centers_, model.labels_))
    assert b"cupy" not in pickle.dumps(model)
    model.partial_fit(SHUFFLED[300:310].astype("f8")).partial_fit(to_gpu(SHUFFLED[310:]))
    assert_centers(model, MEANS)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, [np.where(np.arange(20)[:, None] == 3, np.nan, SHUFFLED[:20])], "NaN.* row 3"),
        ({}, [SHUFFLED[:, :2]], "2 features"),
        ({}, [SHUFFLED[:0]], "empty"),
        ({}, [SHUFFLED[:2], None, [1, -1]], "sample_weight"),
        ({"n_clusters": 3}, [SHUFFLED], "n_clusters=3, but the model has 12"),
        ({"algorithm": "full"}, [SHUFFLED], "algorithm.*'full'"),
    ],
)
def test_a_failed_call_leaves_the_model_as_it_was(options, arguments, message):
    model = feed(KMeans(K, random_state=0), ORDERED[:200], 40).set_params(**options)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*arguments)
    assert pickle.dumps(model) == before


def test_an_interrupt_after_the_swaps_leaves_the_model_as_it_was(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    fresh, model = KMeans(K), feed(KMeans(K, random_state=0), ORDERED[:200], 40)
    before = pickle.dumps(model)
    monkeypatch.setattr("gpuseed.algorithms.distances.assign", interrupt)
    for each in fresh, model:
        with pytest.raises(KeyboardInterrupt):
            each.partial_fit(ORDERED[200:])
    assert pickle.dumps(model) == before
    with pytest.raises(NotFittedError):
        fresh.predict(ORDERED)


def test_the_caller_may_reuse_its_buffer():
    model, buffer = KMeans(K, random_state=0), np.empty((10, D), "f4")
    for batch in np.split(SHUFFLED, 72):
        buffer[:] = batch
        model.partial_fit(buffer)
    expected = feed(KMeans(K, random_state=0), SHUFFLED, 10)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_it_has_what_bertopics_online_mode_uses():
    frame, model = pytest.importorskip("pandas").DataFrame({"ID": range(8)}), KMeans(K)
    assert model.partial_fit(SHUFFLED[:8]) is model
    frame["Topic"] = model.labels_
    assert frame.Topic.to_list() == model.predict(SHUFFLED[:8]).tolist()
    assert not hasattr(model, "probabilities_")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickle_of_version_0_1_continues():
    model = pickle.loads((Path(__file__).parent / "pickles" / "KMeans-0.1.pickle").read_bytes())
    assert model.partial_fit(np.float32([[0, 4]])).cluster_centers_.tolist() == [[0, 2], [10, 1]]
