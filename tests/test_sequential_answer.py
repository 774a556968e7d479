"""On data with exact distances, every seeder returns its sequential reference's indices.

test_problems.py holds the sequential operation to the same references.
"""

import functools

import numpy as np
import pytest

import gpuseed
from tests import references
from tests.devices import CUDA, to_host
from tests.tuning import BLOCK_SIZES

pytestmark = pytest.mark.usefixtures("in_rounds")

SEED = 7
rng = np.random.default_rng(0)
DATA = {
    "spread": rng.integers(0, 30, (700, 9)).astype(np.float32),
    # Few distinct rows, in tight clusters: chains collide, and the proposal goes stale.
    "clustered": (
        100 * rng.integers(0, 8, (12, 3))[rng.integers(0, 12, 400)] + rng.integers(0, 2, (400, 3))
    ).astype(np.float32),
}
K = 60


def weights_for(X, weighted):
    return np.random.default_rng(1).integers(0, 5, len(X)) if weighted else None


@functools.cache
def expected(algorithm, data, weighted, max_rejections, *arguments):
    X = DATA[data]
    seeding = references.Seeding(X, K, SEED, weights_for(X, weighted), max_rejections)
    return algorithm(seeding, *arguments), seeding.generation


def indices(seeder, on, X, k=K, **options):
    centers, found = seeder(on.put(X), k, random_state=SEED, return_indices=True, **options)
    np.testing.assert_array_equal(to_host(centers), X[to_host(found)])
    return to_host(found).tolist()


@pytest.fixture(params=BLOCK_SIZES)
def block_size(request, tune):
    tune(**BLOCK_SIZES[request.param])


def test_philox_gives_the_published_answers():
    # The known-answer vectors of Random123 (Salmon et al., SC 2011).
    assert references.philox((0, 0, 0, 0), (0, 0)) == (
        0x6627E8D5,
        0xE169C58D,
        0xBC57AC4C,
        0x9B00DBD8,
    )
    counter, key = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0)
    assert references.philox(counter, key) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("m", [1, 2, 20, 200, None])
@pytest.mark.parametrize("data", DATA)
def test_afkmc2(on, block_size, data, m, weighted):
    want, passes = expected(references.afkmc2, data, weighted, None, m)
    weights = weights_for(DATA[data], weighted)
    assert indices(gpuseed.afkmc2, on, DATA[data], chain_length=m, sample_weight=weights) == want
    if data == "clustered" and m in (1, 2, None):
        assert passes > 1


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("m", [1, 2, 20, 200])
@pytest.mark.parametrize("data", DATA)
def test_kmc2(on, data, m, weighted):
    want, _ = expected(references.afkmc2, data, weighted, None, m, False)
    weights = weights_for(DATA[data], weighted)
    assert (
        indices(gpuseed.kmc2, on, DATA[data], chain_length=m, afkmc2=False, weights=weights) == want
    )


@pytest.mark.parametrize("make_pass", [False, True])
def test_chains_too_long_to_hold(on, tune, make_pass):
    tune(scratch_bytes=3000)
    want, _ = expected(references.afkmc2, "clustered", True, None, 200, make_pass)
    X = DATA["clustered"]
    options = {"chain_length": 200, "afkmc2": make_pass, "weights": weights_for(X, True)}
    assert indices(gpuseed.kmc2, on, X, **options) == want


@pytest.mark.parametrize("max_rejections", [2, None])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("data", DATA)
def test_exact_kmeanspp(on, block_size, tune, data, weighted, max_rejections):
    tune(max_rejections=max_rejections)
    want, passes = expected(references.rejection, data, weighted, max_rejections)
    weights = weights_for(DATA[data], weighted)
    assert (
        indices(gpuseed.kmeanspp, on, DATA[data], n_local_trials=1, sample_weight=weights) == want
    )
    assert passes > 1 or data == "spread"


def test_endless_chains_with_little_patience(on, block_size, tune):
    tune(max_rejections=2)
    want, passes = expected(references.afkmc2, "spread", True, 2, None)
    X = DATA["spread"]
    assert indices(gpuseed.afkmc2, on, X, sample_weight=weights_for(X, True)) == want
    assert passes > 1


@pytest.mark.parametrize(
    ("reference", "seeder"),
    [
        (functools.partial(references.afkmc2, m=None), gpuseed.afkmc2),
        (references.rejection, functools.partial(gpuseed.kmeanspp, n_local_trials=1)),
    ],
)
def test_k_near_n_where_patience_is_short(on, reference, seeder):
    X, k = DATA["spread"][:220], 215
    want = reference(references.Seeding(X, k, SEED))
    assert want != reference(references.Seeding(X, k, SEED, max_rejections=256))
    assert indices(seeder, on, X, k) == want


@functools.cache
def greedy_case(n, weighted, trials, outlier, cells=64):
    generator = np.random.default_rng(2)
    X = generator.integers(0, 200, (n, 6)).astype(np.float32)
    X[0] += 1e6 * outlier  # The first bound goes stale at once, so the sample needs a second pass.
    weights = (generator.random(n) + 0.5) * (np.arange(n) % 9 < 8) if weighted else None
    seeding = references.Seeding(X, 40, SEED, weights)
    return (
        X,
        weights,
        references.greedy(seeding, trials, least_sample_centers=16, cells=cells),
        seeding.generation,
    )


@pytest.mark.parametrize(
    ("n", "weighted", "trials", "outlier"),
    [
        (400, True, None, False),  # The sample is the data.
        (400, False, 40, False),  # More trials than the kernel has warps.
        (1100, True, None, False),  # First sampled, then the data.
        (3000, False, None, False),
        (3000, True, 3, True),
    ],
)
def test_greedy(on, block_size, tune, n, weighted, trials, outlier):
    tune(min_sample_centers=16)
    X, weights, want, passes = greedy_case(n, weighted, trials, outlier)
    assert (
        indices(gpuseed.kmeanspp, on, X, 40, n_local_trials=trials, sample_weight=weights) == want
    )
    assert (passes > 1) == outlier


@pytest.mark.parametrize(("n", "weighted"), [(400, True), (1100, True), (3000, False)])
def test_greedy_on_nearby_cells(on, block_size, tune, n, weighted):
    tune(min_sample_centers=16, greedy_cells=3)
    X, weights, want, _ = greedy_case(n, weighted, None, False, cells=3)
    assert want != greedy_case(n, weighted, None, False)[2]
    assert indices(gpuseed.kmeanspp, on, X, 40, sample_weight=weights) == want


@pytest.mark.parametrize("data", DATA)
def test_seeders_through_the_tensor_tile(tensor_cores, data):
    X = DATA[data]
    assert (
        indices(gpuseed.afkmc2, CUDA, X) == expected(references.afkmc2, data, False, None, None)[0]
    )
    want, _ = expected(references.rejection, data, False, None)
    assert indices(gpuseed.kmeanspp, CUDA, X, n_local_trials=1) == want


def test_greedy_through_the_tensor_tile(tensor_cores, tune):
    tune(min_sample_centers=16)
    X, weights, want, _ = greedy_case(1100, True, None, False)
    assert indices(gpuseed.kmeanspp, CUDA, X, 40, sample_weight=weights) == want


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.uint8, np.int64])
def test_other_element_types(on, dtype):
    X = DATA["spread"].astype(dtype)
    assert (
        indices(gpuseed.afkmc2, on, X)
        == expected(references.afkmc2, "spread", False, None, None)[0]
    )
    want, _ = expected(references.rejection, "spread", False, None)
    assert indices(gpuseed.kmeanspp, on, X, n_local_trials=1) == want
