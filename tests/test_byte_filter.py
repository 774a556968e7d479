"""The CPU's 8-bit filter against direct distances, on inputs that are built to fool it."""

import numpy as np
import pytest

import gpuseed
from gpuseed.backends import open_backend
from gpuseed.backends.cpu import CpuBackend
from gpuseed.backends.cpu.registers import BYTE_PRODUCTS, ERROR, HAS_BYTE_PRODUCTS
from tests import references
from tests.test_distances import HARD, normal
from tests.tuning import filter_fields

pytestmark = pytest.mark.skipif(not HAS_BYTE_PRODUCTS, reason="needs 8-bit dot products")


def aligned_errors(d=64, steps=3, n=64):
    """Rounding pulls each row and its nearest center straight apart, and a decoy straight in.

    The first column makes the grid's step 1, and the mirrored centers put its origin at 0.
    """
    rng = np.random.default_rng(0)
    grid, signs = rng.integers(-100, 100, (n, d)), rng.choice([-1, 1], (n, d))
    grid[:, 0], signs[:, 0] = 127, 0
    X, gap = grid + 0.49 * signs, steps - 0.98
    centers = np.concatenate([X - 1.002 * gap * signs, X + gap * signs])
    return X, np.concatenate([centers, -centers, 0 * centers])


def scaled(scale, offset=0):
    return lambda: (array * scale + offset for array in aligned_errors())


def outlier_column():
    X, centers = normal(0, 100, 48), normal(1, 200, 48)
    X[::2, 5] += 1e4
    centers[::2, 5] += 1e4
    return X, centers


def outlier_centers():
    X, centers = normal(0, 100, 48), normal(1, 200, 48)
    centers[::3] *= 1e8
    centers[1], X[1] = 1e19, 1e-30  # The first one's squared length overflows float32.
    return X, centers


def bright_patches():
    """Wide rows far from the origin and near many centers, so that most estimates are doubtful."""
    return (normal(seed, n, 1) * 40 + normal(seed + 2, n, 300) for seed, n in [(0, 70), (1, 200)])


def saturated(d=65_536):
    """The largest sums that 8-bit products can reach."""
    signs = np.where(np.arange(d) < d * np.linspace(0, 1, 9)[:, None], -1.0, 1.0)
    return signs + 1e-3 * normal(0, 9, d), np.concatenate([signs, -signs[1:-1], 0 * signs])


CASES = {
    "aligned errors": aligned_errors,
    "aligned errors, one step apart": lambda: aligned_errors(17, 1.1),
    "aligned errors, far apart": lambda: aligned_errors(130, 20),
    "aligned errors, wide": lambda: aligned_errors(5000, n=16),
    "aligned errors, offset": scaled(1, 4096),
    "aligned errors, huge": scaled(2.0**52),
    "aligned errors, tiny": scaled(2.0**-50),
    "outlier column": outlier_column,
    "outlier centers": outlier_centers,
    "bright patches": bright_patches,
    "saturated": saturated,
    **{
        name: HARD[name] for name in HARD if name not in ("past half precision", "repeated centers")
    },
}


@pytest.fixture(autouse=True)
def only_the_filter(monkeypatch, tune):
    """It would hand over to the float tile as soon as it stopped paying."""
    modes, scan = set(), CpuBackend._scan

    def scanning(backend, run, *arguments, **options):
        def to_the_end(job, first, stop, scratch):
            modes.add(job.packed.mode)
            while first < stop:
                first = run(job, first, stop, scratch)
            return stop

        scan(backend, to_the_end, *arguments, **options)

    monkeypatch.setattr(CpuBackend, "_scan", scanning)
    tune(**filter_fields(True))
    yield
    assert modes == {BYTE_PRODUCTS}


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture(params=CASES)
def case(request, dtype):
    X, centers = (array.astype(dtype) for array in CASES[request.param]())
    return X, centers, references.distances(X, centers)


def slack(X):
    return (X.shape[1] / 16 + 16) * np.finfo(X.dtype).eps


def test_the_nearest_center(case):
    X, centers, want = case
    labels, found = gpuseed.assign(X, centers)
    for distances in found, want[np.arange(len(X)), labels]:
        np.testing.assert_allclose(distances, want.min(axis=1), rtol=slack(X))


@pytest.mark.parametrize("order", ["C", "F"])
def test_only_the_labels_from_a_compact_copy(case, order):
    X, centers, _ = case
    backend = open_backend(None, X.dtype)
    labels, bounds = np.empty(len(X), np.int32), np.empty(len(X), X.dtype)
    with backend.active():
        rows = backend.pack(backend.dense(np.asarray(X, order=order)), centers)
        backend.nearest(rows, centers, bounds, labels, only_labels=True)
    assert len(rows.packed.terms) == len(X)
    want, distances = gpuseed.assign(X, centers)
    np.testing.assert_array_equal(labels, want)
    assert (bounds >= distances).all()


def test_the_nearest_several(case):
    X, centers, want = case
    backend = open_backend(None, X.dtype)
    with backend.active():
        found = backend.nearest_several(backend.dense(X), centers, 4)[1]
        labels, estimates = backend.nearest_several(backend.dense(X), centers, 2, exact=False)
    np.testing.assert_allclose(found, np.sort(want)[:, :4], rtol=slack(X))
    np.testing.assert_allclose(estimates, np.take_along_axis(want, labels, 1), rtol=0.2)
    np.testing.assert_allclose(estimates, np.sort(want)[:, :2], rtol=0.2)


@pytest.mark.parametrize("rank", [0, 5])
def test_pairs_barely_within_the_radius(case, rank):
    X, centers, want = case
    backend, limits = open_backend(None, X.dtype), np.sort(want)[:, rank]
    radii = (limits * (1 + slack(X))).astype(X.dtype)
    with backend.active():
        starts, rows, _ = backend.pairs_within(backend.dense(X), radii, centers, want.size)
    found = np.zeros(want.shape, bool)
    found[rows, np.repeat(np.arange(len(centers)), np.diff(starts))] = True
    assert found[(want <= limits[:, None]) & (radii[:, None] > 0)].all()


def test_a_slightly_smaller_bound_is_fooled(monkeypatch):
    def understated(*arguments, pack=CpuBackend._packed):
        packed = pack(*arguments)
        packed.terms[:, ERROR] *= 0.95
        return packed

    monkeypatch.setattr(CpuBackend, "_packed", understated)
    X, centers = (array.astype(np.float32) for array in aligned_errors())
    labels = gpuseed.assign(X, centers)[0]
    assert (labels != references.distances(X, centers).argmin(axis=1)).all()
