"""With fewer usable rows than centers, k-means warns once and repeats rows."""

import numpy as np
import pytest

import gpuseed
from tests.calls import host

pytestmark = pytest.mark.parametrize("algorithm", ["local", "lloyd"])
INITS = ["auto", "exact", "afkmc2", "random", "array"]


def check(usable, X, k, init, **options):
    """The centers are the usable rows, each at least once."""
    if isinstance(init, str) and init == "array":
        init = 40 + np.random.default_rng(0).normal(size=(k, usable.shape[1]))
    with pytest.warns(UserWarning, match=f"only {len(usable)} distinct rows.*k={k}") as caught:
        result = gpuseed.kmeans(X, k, init=init, random_state=0, **options)
    assert len(caught) == 1
    found = np.unique(host(result.centers), axis=0)
    np.testing.assert_allclose(found, np.unique(usable, axis=0), rtol=1e-6)
    return result


@pytest.mark.parametrize("start", [[2, 5, 40], [40, 2, 5], [3, 40, 50], [40, 40, 40]])
def test_no_center_stays_away_from_the_rows(start, algorithm, on):
    X = np.float32([2, 2, 2, 5, 5, 5])[:, None]
    result = check(X[2:4], on.put(X), 3, np.float32(start)[:, None], algorithm=algorithm)
    assert result.inertia == 0
    assert host(gpuseed.assign([[30]], result.centers)[0])[0] in host(result.labels)


@pytest.mark.parametrize("init", INITS)
def test_too_few_rows_of_positive_weight(init, algorithm, on):
    X, weights = np.random.default_rng(0).random((100, 3), np.float32), np.arange(100) % 20 == 7
    result = check(X[weights], on.put(X), 8, init, algorithm=algorithm, sample_weight=weights)
    assert result.inertia == 0


@pytest.mark.parametrize("init", INITS)
def test_too_few_rows_that_are_not_zero_under_cosine(init, algorithm, on):
    X = np.eye(20, 3, -9, np.float32)
    result = check(X[9:12], on.put(3 * X), 5, init, algorithm=algorithm, metric="cosine")
    assert result.inertia == 2 * 17


@pytest.mark.parametrize("options", [{"n_init": 3}, {"compute_labels": False}, {"max_iter": 1}])
def test_other_options_change_none_of_that(options, algorithm, on):
    X = np.eye(3, dtype=np.float32).repeat(4, axis=0)
    check(X[::4], on.put(X), 5, "auto", algorithm=algorithm, **options)


def test_the_estimator(algorithm, on):
    exceptions = pytest.importorskip("sklearn.exceptions")
    X, weights = np.arange(20, dtype=np.float32)[:, None], np.arange(20) < 2
    with pytest.warns(exceptions.ConvergenceWarning, match="only 2 distinct") as caught:
        model = gpuseed.KMeans(4, algorithm=algorithm).fit(on.put(X), sample_weight=weights)
    assert len(caught) == 1
    assert set(host(model.cluster_centers_).ravel()) == {0, 1}
