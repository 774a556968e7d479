"""Under cosine, a zero row has similarity 0 to every center: distance 2 and label 0."""

import numpy as np
import pytest

import gpuseed
from tests.calls import FITS, assert_same, for_each, host
from tests.tuning import filter_fields

IS_ZERO = np.arange(300) % 3 == 0

pytestmark = pytest.mark.usefixtures("both_seeding_paths")


def rows(d, dtype=np.float32):
    return (np.random.default_rng(0).normal(size=(300, d)) * ~IS_ZERO[:, None]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("d", "filtered"), [(3, False), (40, False), (40, True)])
def test_distances(d, filtered, dtype, on, tune):
    tune(**filter_fields(filtered))
    X = rows(d, dtype)
    centers = X[~IS_ZERO][:70]
    for function in (
        gpuseed.assign,
        lambda *given, **more: [gpuseed.squared_distances(*given, **more)],
    ):
        *labels, distances = results = list(
            map(host, function(on.put(X), centers, metric="cosine"))
        )
        assert (distances[IS_ZERO] == 2).all() and not any(part[IS_ZERO].any() for part in labels)
        expected = function(on.put(X[~IS_ZERO]), centers, metric="cosine")
        assert_same([array[~IS_ZERO] for array in results], expected)


@for_each(FITS)
@pytest.mark.parametrize("d", [3, 40])
def test_kmeans(name, d, on):
    X = rows(d)
    options = {"init": X[~IS_ZERO][:6], "algorithm": "local", "metric": "cosine"} | FITS[name]
    expected = gpuseed.kmeans(on.put(X[~IS_ZERO]), 6, random_state=0, **options)
    result = gpuseed.kmeans(on.put(X), 6, random_state=0, **options)
    assert not host(result.labels)[IS_ZERO].any()
    assert result.inertia - 2 * IS_ZERO.sum() == pytest.approx(expected.inertia, rel=1e-5)
    assert_same((result.centers, host(result.labels)[~IS_ZERO]), expected[:2])


def test_the_estimator(on):
    pytest.importorskip("sklearn")
    model = gpuseed.KMeans(6, metric="cosine", random_state=0).fit(on.put(rows(5)))
    zeros = on.put(np.zeros((4, 5), np.float32))
    assert not host(model.labels_)[IS_ZERO].any() and not host(model.predict(zeros)).any()
    np.testing.assert_allclose(host(model.transform(zeros)), np.sqrt(2), rtol=1e-6)
    assert model.score(zeros) == -8
