"""The distance tiles, and the filters in front of them, against float64 differences."""

import numpy as np
import pytest

import gpuseed
from gpuseed.backends.cuda import CudaBackend, tiles
from gpuseed.backends.cuda.devices import Hardware, hardware
from tests import references
from tests.devices import to_gpu, to_host
from tests.tuning import set_backends, use_tensor_cores

H100, T4 = Hardware(90, 132), Hardware(75, 40)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)


def near_ties():
    centers = normal(0, 300, 40)
    pairs = np.random.default_rng(1).integers(0, 300, (2, 200))
    return (centers[pairs[0]] + centers[pairs[1]]) / 2 + 1e-5 * normal(2, 200, 40), centers


def crowded_centers():
    centers = np.repeat(normal(0, 6, 33), 50, axis=0) + 1e-4 * normal(1, 300, 33)
    return centers[::2] + 1e-4 * normal(2, 150, 33), centers


def far_groups():
    return (
        normal(s, n, 128) + 1e4 * np.sign(normal(s + 2, n, 1)) for s, n in enumerate((150, 270))
    )


def mixed_scales():
    return (
        normal(s, n, 20) * 10.0 ** np.linspace(-12, 12, n)[:, None]
        for s, n in enumerate((200, 290))
    )


def mixed_columns():
    return (normal(s, n, 70) * 10.0 ** np.linspace(-6, 3, 70) for s, n in enumerate((140, 260)))


def past_half_precision():
    X, centers = normal(0, 130, 16), normal(1, 260, 16)
    X[5], X[6], centers[7], centers[130] = 3e15, -1e17, 3.001e15, 1e8
    return X, centers


def repeated_centers():
    centers = np.tile(np.round(normal(0, 30, 5)), (10, 1))
    return np.round(normal(1, 200, 5)), centers


HARD = {
    "near ties": near_ties,
    "crowded centers": crowded_centers,
    "offset": lambda: (normal(0, 140, 64) + 1e4, normal(1, 400, 64) + 1e4),
    "far groups": far_groups,
    "mixed scales": mixed_scales,
    "mixed columns": mixed_columns,
    "past half precision": past_half_precision,
    "repeated centers": repeated_centers,
    "tiny": lambda: (1e-13 * normal(0, 100, 24), 1e-13 * normal(1, 200, 24)),
    "wide": lambda: (normal(0, 20, 1000), normal(1, 140, 1000)),
}


def hard(name):
    return (array.astype(np.float32) for array in HARD[name]())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "k", "d"), [(1, 1, 1), (3, 1500, 17), (700, 3, 3), (300, 300, 16), (65, 129, 130)]
)
def test_matrix_and_labels(on, dtype, n, k, d):
    X, centers = normal(0, n, d).astype(dtype), normal(1, k, d).astype(dtype)
    want, rtol = references.distances(X, centers), 300 * np.finfo(dtype).eps
    matrix = to_host(gpuseed.squared_distances(on.put(X), on.put(centers)))
    labels, nearest = map(to_host, gpuseed.assign(on.put(X), on.put(centers)))
    assert matrix.dtype == nearest.dtype == dtype
    np.testing.assert_allclose(matrix, want, rtol=rtol)
    np.testing.assert_array_equal(labels, want.argmin(axis=1))
    np.testing.assert_allclose(nearest, want.min(axis=1), rtol=rtol)


@pytest.mark.parametrize("name", HARD)
def test_hard_input_gets_its_nearest_center(on, name):
    X, centers = hard(name)
    want = references.distances(X, centers)
    labels, nearest = map(to_host, gpuseed.assign(on.put(X), on.put(centers)))
    np.testing.assert_allclose(want[np.arange(len(X)), labels], want.min(axis=1), rtol=2e-6)
    np.testing.assert_allclose(nearest, want.min(axis=1), rtol=1e-5)
    matrix = to_host(gpuseed.squared_distances(on.put(X), on.put(centers)))
    np.testing.assert_allclose(matrix, want, rtol=5e-5)


@pytest.mark.parametrize("scratch_bytes", [1 << 26, 1 << 15], ids=["whole", "in parts"])
@pytest.mark.parametrize("name", HARD)
def test_tensor_filter_gives_the_direct_kernels_answer(monkeypatch, name, scratch_bytes):
    set_backends(monkeypatch, scratch_bytes=scratch_bytes)
    X, centers = map(to_gpu, hard(name))
    answers = []
    for wanted in False, True:
        use_tensor_cores(monkeypatch, wanted)
        answers.append([to_host(array) for array in gpuseed.assign(X, centers)])
    np.testing.assert_array_equal(answers[0][0], answers[1][0])
    np.testing.assert_array_equal(answers[0][1], answers[1][1])


@pytest.mark.parametrize("d", [24, 64, 96, 128, 200])
def test_tensor_filter_settles_most_rows_itself(monkeypatch, d):
    """A filter that passed every row on would be right, and useless."""
    if hardware(0).capability < 80:
        pytest.skip("needs tensor cores")
    use_tensor_cores(monkeypatch, True)
    monkeypatch.setattr(tiles, "tensor_tiling", lambda m, *_: tiles.Tiling((-(-m // 128), 2)))
    close_calls, run_filter = [], CudaBackend._filter

    def watched(*arguments):
        close_calls.append(run_filter(*arguments))
        return close_calls[-1]

    monkeypatch.setattr(CudaBackend, "_filter", watched)
    X, centers = normal(0, 200, d).astype(np.float32) + 5, normal(1, 700, d).astype(np.float32) + 5
    labels, _ = gpuseed.assign(to_gpu(X), to_gpu(centers))
    np.testing.assert_array_equal(to_host(labels), references.distances(X, centers).argmin(axis=1))
    assert to_host(close_calls[0])[0] <= 6


def test_ties_go_to_the_lowest_center(on):
    X, centers = hard("repeated centers")
    centers = np.tile(centers, (5, 1))
    labels, _ = gpuseed.assign(on.put(X), on.put(centers))
    np.testing.assert_array_equal(to_host(labels), references.distances(X, centers).argmin(axis=1))


def test_few_rows_and_many_centers_still_fill_the_gpu():
    x, y = tiles.direct_tiling(100, 100_000, 4, H100, busy_rows=100).grid
    assert x * y >= 2 * H100.multiprocessors
    assert tiles.direct_tiling(1_000_000, 1024, 4, H100, busy_rows=1_000_000).grid[1] == 1


def test_tensor_cores_need_float32_and_sm_80():
    shape = 100_000, 4096, 128
    assert tiles.uses_tensor_cores(*shape, 4, H100)
    assert not tiles.uses_tensor_cores(*shape, 8, H100)
    assert not tiles.uses_tensor_cores(*shape, 4, T4)
