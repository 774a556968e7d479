"""The distance tiles, and the filters in front of them, against float64 differences."""

import numpy as np
import pytest

import gpuseed
from gpuseed.backends.cuda import CudaBackend, tiles
from gpuseed.backends.cuda.devices import Hardware, find_context
from gpuseed.backends.interface import Points
from tests import references
from tests.devices import to_gpu, to_host
from tests.tuning import set_backends, tensor_path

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


@pytest.fixture
def backend():
    backend = CudaBackend(np.dtype(np.float32), find_context(0))
    with backend.active():
        yield backend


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
        with tensor_path(monkeypatch, wanted):
            answers.append([to_host(array) for array in gpuseed.assign(X, centers)])
    np.testing.assert_array_equal(answers[0][0], answers[1][0])
    np.testing.assert_array_equal(answers[0][1], answers[1][1])


@pytest.mark.parametrize("d", [24, 64, 96, 128, 200])
def test_tensor_filter_settles_most_rows_itself(monkeypatch, tensor_cores, d):
    """A filter that passed every row on would be right, and useless."""
    monkeypatch.setattr(tiles, "FILTER_MAX_SPLITS", 2)
    close_calls, run_filter = [], CudaBackend._filter

    def watched(*arguments):
        close_calls.append(run_filter(*arguments))
        return close_calls[-1]

    monkeypatch.setattr(CudaBackend, "_filter", watched)
    X, centers = normal(0, 200, d).astype(np.float32) + 5, normal(1, 700, d).astype(np.float32) + 5
    labels, _ = gpuseed.assign(to_gpu(X), to_gpu(centers))
    np.testing.assert_array_equal(to_host(labels), references.distances(X, centers).argmin(axis=1))
    assert to_host(close_calls[0])[0] <= 6


def assert_no_pair_is_ruled_out(backend, X, centers, anchors):
    """Gives each center the smallest radius that holds one of the rows."""
    matrix = to_host(gpuseed.squared_distances(to_gpu(X), to_gpu(centers)))
    partners = np.arange(len(centers)) % len(X)
    radii = np.nextafter(matrix[partners, np.arange(len(centers))], np.float32(np.inf))
    radii = np.maximum(radii, np.finfo(np.float32).tiny)
    rows, others = (Points(to_gpu(array), to_gpu(anchors)) for array in (X, centers))
    offsets, columns, _ = map(to_host, backend.close_pairs(rows, others, to_gpu(radii), len(X)))
    assert all(j in columns[offsets[i] : offsets[i + 1]] for j, i in enumerate(partners))


@pytest.mark.parametrize("name", HARD)
def test_tensor_bound_is_a_lower_bound(backend, tensor_cores, name):
    X, centers = hard(name)
    assert_no_pair_is_ruled_out(backend, X, centers, centers)


def test_tensor_bound_allows_for_truncated_sums(backend, tensor_cores):
    """Exact halves of one sign: packing loses nothing, and every sum is cut the same way."""
    X = np.random.default_rng(0).integers(1024, 2048, (8, 8192)).astype(np.float32)
    assert_no_pair_is_ruled_out(backend, X, X, np.zeros_like(X[:1]))


def test_tensor_bound_of_exactly_zero_keeps_its_center(backend, tensor_cores):
    rows, centers = Points(to_gpu(np.float32([[0]]))), Points(to_gpu(np.float32([[3], [0], [1]])))
    for points, bounds in (rows, [0]), (centers, [8, 0, 0.5]):
        terms = np.full((128, 2), 100, np.float32)
        terms[: len(bounds), 0] = bounds
        points.derived["packed"] = backend.zeros((128, 32), np.uint16), to_gpu(terms)
    distances, labels = to_gpu(np.float32([np.inf])), backend.zeros(1, np.int64)
    backend.nearest(rows, centers, distances, labels)
    assert (to_host(labels)[0], to_host(distances)[0]) == (1, 0)


@pytest.mark.parametrize("tensor", [False, True])
@pytest.mark.parametrize("count", [0, 1, 129, 1000])
def test_any_number_of_selected_rows_meets_every_center(backend, monkeypatch, tensor, count):
    X, centers = normal(0, 1000, 8).astype(np.float32), normal(1, 1100, 8).astype(np.float32)
    order = np.random.default_rng(2).permutation(len(X))
    selection = to_gpu(np.concatenate([[count], order]).astype(np.int32))
    distances, labels = to_gpu(np.full(len(X), np.inf, np.float32)), to_gpu(np.full(len(X), -1))
    points = Points(to_gpu(centers))
    rows = Points(to_gpu(X), points.anchors)
    with tensor_path(monkeypatch, tensor):
        backend.nearest(rows, points, distances, labels, selection=selection)
    want = references.distances(X, centers).argmin(axis=1)
    want[order[count:]] = -1
    np.testing.assert_array_equal(to_host(labels), want)


def test_sums_of_a_few_large_clusters(backend):
    X, anchors = np.float32(np.round(9 * normal(0, 9000, 3))), np.float32([[1, 2, 3], [0, 0, 0]])
    labels, previous = np.random.default_rng(1).integers(0, 2, (2, len(X)))
    sums = backend.empty_sums(2, 3)
    for before, after in (None, previous), (to_gpu(previous), labels):
        backend.moves(to_gpu(X), None, before, to_gpu(after), to_gpu(anchors))(sums)
    offsets = [X[labels == cluster] - anchors[cluster] for cluster in range(2)]
    want = [[*rows.sum(axis=0), len(rows), np.abs(rows).sum()] for rows in offsets]
    np.testing.assert_array_equal(to_host(sums), want)


def test_centers_keep_their_subnormal_values(on):
    X = normal(0, 40, 8).astype(np.float32)
    X[:, 3] = 1e-41
    centers, indices = map(to_host, gpuseed.afkmc2(on.put(X), 5, return_indices=True))
    np.testing.assert_array_equal(centers, X[indices])


def test_foreign_default_stream_is_the_legacy_stream():
    assert find_context(0, stream=0).stream.ptr == 1


def test_ties_go_to_the_lowest_center(on):
    X, centers = hard("repeated centers")
    centers = np.tile(centers, (5, 1))
    labels, _ = gpuseed.assign(on.put(X), on.put(centers))
    np.testing.assert_array_equal(to_host(labels), references.distances(X, centers).argmin(axis=1))


def test_few_rows_and_many_centers_still_fill_the_gpu():
    assert tiles.direct_tiling(100, 100_000, 4, H100, False).blocks >= 2 * H100.multiprocessors


@pytest.mark.parametrize("selected", [False, True])
def test_many_rows_get_one_block_a_tile(selected):
    assert tiles.direct_tiling(1 << 20, 1024, 4, H100, selected).blocks == (1 << 20) // 128


@pytest.mark.parametrize("m", [1, 5000, 1 << 17, 1 << 19])
def test_filter_slots_fit_in_scratch_memory(m):
    slots = tiles.filter_tiling(m, 1 << 20, H100).max_shares(m) * tiles.TENSOR_SHARERS
    assert 12 * slots <= CudaBackend.scratch_bytes


def test_tensor_cores_need_float32_and_sm_80():
    shape = 100_000, 4096, 128
    assert tiles.uses_tensor_cores(*shape, 4, H100)
    assert not tiles.uses_tensor_cores(*shape, 8, H100)
    assert not tiles.uses_tensor_cores(*shape, 4, T4)
