"""The tensor tile against the direct one, the launches around both, and their grids."""

import numpy as np
import pytest

import gpuseed
from gpuseed.arguments import MAX_COLUMNS
from gpuseed.backends import open_backend
from gpuseed.backends.cuda import memory, tiles
from gpuseed.backends.cuda.batches import CudaBatches
from gpuseed.backends.cuda.devices import Hardware, find_context, hardware
from gpuseed.backends.records import StridedView, Tasks
from gpuseed.tuning import CUDA_TUNING, tuned
from tests import references
from tests.devices import needs_emulator, to_gpu, to_host
from tests.emulator import counters, settings
from tests.test_distances import HARD, normal
from tests.tuning import filter_fields

H100, T4, V100 = Hardware(90, 132), Hardware(75, 40), Hardware(70, 80)


@pytest.fixture
def pair_counts(monkeypatch):
    """Returns the pairs that the direct tile and the tensor tile took since it was last called."""
    if hardware(0).capability < 75:
        pytest.skip("needs tensor cores")
    counts = to_gpu(np.zeros(2, np.uint64))
    monkeypatch.setattr(CudaBatches, "direct_pair_count", counts[:1])
    monkeypatch.setattr(CudaBatches, "tensor_pair_count", counts[1:])

    def read():
        found = to_host(counts).tolist()
        counts.set(np.zeros(2, np.uint64))
        return found

    return read


def cuda(dtype=np.float32, tensor=True, **fields):
    with tuned(**filter_fields(tensor), **fields):
        return open_backend(find_context(0), np.dtype(dtype))


def several(backend, X, centers, count, **options):
    with backend.active():
        found = backend.nearest_several(backend.dense(to_gpu(X)), to_gpu(centers), count, **options)
        return tuple(map(to_host, found))


def hard(name, dtype):
    return (array.astype(dtype) for array in HARD[name]())


def cluster_tasks(n, k, listed):
    rng = np.random.default_rng(0)
    lists = np.concatenate([rng.permutation(k)[:listed] for _ in range(4)]).astype(np.int32)
    order, row_starts = rng.permutation(n).astype(np.int32), np.int32([0, 5, 5, n // 2, n])
    return Tasks(*map(to_gpu, (order, row_starts, lists, listed * np.arange(5))), listed)


@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 1), (np.float32, 2), (np.float64, 1)])
@pytest.mark.parametrize("name", HARD)
def test_filter_gives_the_direct_tiles_bits(pair_counts, name, dtype, count):
    X, centers = hard(name, dtype)
    want = several(cuda(dtype, tensor=False), X, centers, count)
    assert pair_counts() == [len(X) * len(centers), 0]
    got = several(cuda(dtype), X, centers, count)
    assert pair_counts()[1] == len(X) * len(centers)
    np.testing.assert_array_equal(got[0], want[0])
    np.testing.assert_array_equal(got[1], want[1])


@pytest.mark.parametrize("name", HARD)
def test_estimates_of_hard_input_are_within_a_sixth(pair_counts, name):
    X, centers = hard(name, np.float32)
    labels, estimates = several(cuda(), X, centers, 2, exact=False)
    assert pair_counts()[1] == len(X) * len(centers)
    matrix = references.distances(X, centers)
    np.testing.assert_allclose(estimates, np.take_along_axis(matrix, labels, 1), rtol=1 / 6)
    np.testing.assert_allclose(estimates, np.sort(matrix)[:, :2], rtol=1 / 6)


def test_estimates_of_the_widest_rows_are_within_a_sixth(pair_counts):
    """Values of one sign about the origin, whose sums are all cut the same way."""
    rng = np.random.default_rng(0)
    centers = rng.uniform(1, 2, (1, MAX_COLUMNS)).astype(np.float32)
    X = np.float32([[1], [1.01], [1.1], [1.5], [0.45], [0.3], [-1], [9]]) * centers
    backend = cuda()
    with backend.active():
        rows = backend.pack(backend.dense(to_gpu(X)), to_gpu(0 * centers))
        estimates = to_host(backend.nearest_several(rows, to_gpu(centers), 1, exact=False)[1])
    assert pair_counts() == [0, len(X)]
    np.testing.assert_allclose(estimates, references.distances(X, centers), rtol=1 / 6)
    assert (estimates != several(cuda(tensor=False), X, centers, 1)[1]).any()


@pytest.mark.parametrize("normalize", [False, True])
def test_estimates_are_the_same_without_room_for_a_copy(pair_counts, monkeypatch, normalize):
    X, first, later = (to_gpu(np.float32(normal(seed, 300, 24) + 5)) for seed in range(3))
    results = []
    for has_room in True, False:
        backend = cuda(scratch_bytes=1 << 14)
        if not has_room:
            monkeypatch.setattr(backend, "free_bytes", lambda: 0)
        with backend.active():
            rows = backend.pack(StridedView(X, "float32", normalize), first)
            assert (rows.packed.vectors is not None) == has_room
            results.append([*map(to_host, backend.nearest_several(rows, later, 2, exact=False))])
        assert pair_counts()[1] == 300 * 300
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("scale", [1e-150, 1e-25, 1e20, 1e150])
def test_float64_outside_float32s_range(pair_counts, scale):
    X, centers = scale * normal(0, 40, 24), scale * normal(1, 70, 24)
    matrix = references.distances(X, centers)
    for exact in True, False:
        labels, distances = several(cuda(np.float64), X, centers, 1, exact=exact)
        assert pair_counts()[1] == matrix.size
        np.testing.assert_array_equal(labels[:, 0], matrix.argmin(axis=1))
        np.testing.assert_allclose(distances[:, 0], matrix.min(axis=1), rtol=1e-13)


@pytest.mark.parametrize("d", [24, 64, 96, 128, 200])
def test_few_rows_are_ambiguous(pair_counts, d):
    """A filter that passed every row on would be right, and useless."""
    X, centers = np.float32(normal(0, 200, d) + 5), np.float32(normal(1, 700, d) + 5)
    labels, _ = several(cuda(), X, centers, 1)
    np.testing.assert_array_equal(labels[:, 0], references.distances(X, centers).argmin(axis=1))
    direct, tensor = pair_counts()
    assert tensor == 200 * 700 and direct <= 0.01 * tensor


@pytest.fixture
def one_block_a_row_tile(monkeypatch):
    """As with millions of rows, where no blocks are added to fill the GPU."""
    monkeypatch.setattr(tiles, "BLOCKS_PER_MULTIPROCESSOR", 1)
    monkeypatch.setattr(memory, "hardware", lambda device: hardware(0)._replace(multiprocessors=1))


@pytest.mark.usefixtures("one_block_a_row_tile")
def test_float64_measures_about_one_distance_a_row(pair_counts, monkeypatch):
    X, centers = np.abs(normal(0, 128, 128)), np.abs(normal(1, 1000, 128))
    monkeypatch.setattr(CudaBatches, "refined_pair_count", to_gpu(np.zeros(1, np.uint64)))
    several(cuda(np.float64), X, centers, 1)
    assert pair_counts() == [0, 128 * 1000]
    assert 128 <= to_host(CudaBatches.refined_pair_count)[0] <= 1.2 * 128


@pytest.mark.usefixtures("one_block_a_row_tile")
@pytest.mark.parametrize(("copies", "redone"), [(1, 0), (40, 0), (80, 1)])
def test_wide_rows_have_room_for_many_ties(pair_counts, monkeypatch, copies, redone):
    """Like flat image patches: far from the origin, and with many centers almost as near."""
    monkeypatch.setattr(tiles, "CENTERS_PER_SHORTLIST", 512)
    X = np.float32(10 + normal(0, 1, 300))
    spreads = np.concatenate([np.zeros(copies), np.linspace(0.45, 0.9, 500)])
    centers = np.float32(normal(1, 1024, 300))
    near = np.random.default_rng(2).permutation(np.r_[1:512, 513:1023])[: len(spreads)]
    centers[near] = X + spreads[:, None] * normal(3, len(spreads), 300)
    labels, _ = several(cuda(), X, centers, 1)
    assert labels.item() == near[:copies].min()
    assert pair_counts() == [redone * 1024, 1024]


@pytest.mark.usefixtures("one_block_a_row_tile")
@pytest.mark.parametrize("exact", [False, True])
def test_centers_that_come_ever_nearer_need_no_direct_tile(pair_counts, exact):
    X, centers = np.float32(0.01 * normal(0, 9, 8)), normal(1, 6000, 8)
    centers *= (np.geomspace(1e6, 1, 6000) / np.linalg.norm(centers, axis=1))[:, None]
    centers[[0, 3000]] = np.eye(8)[:2] * 1e6  # With the last, these put the origin near the rows.
    labels, _ = several(cuda(), X, np.float32(centers), 2, exact=exact)
    assert pair_counts() == [0, 9 * 6000]
    assert labels.min() > 5900


def test_rows_on_their_centers_need_no_direct_tile(pair_counts):
    X = np.float32(normal(0, 300, 32))
    labels, distances = several(cuda(), X, X, 2, exact=False)
    assert pair_counts() == [0, 300 * 300]
    np.testing.assert_array_equal(labels[:, 0], np.arange(300))
    np.testing.assert_array_equal(distances[:, 0], 0)


def assert_no_pair_is_ruled_out(X, centers, origin_centers):
    """Gives each row the smallest radius that holds one of the centers."""
    backend = cuda(X.dtype, min_product_columns=np.inf)
    partners = np.arange(len(X)) % len(centers)
    with backend.active():
        rows = backend.pack(backend.dense(to_gpu(X)), to_gpu(origin_centers))
        matrix = backend.empty((len(X), len(centers)))
        backend.distance_matrix(rows, to_gpu(centers), matrix)
        radii = np.nextafter(to_host(matrix)[np.arange(len(X)), partners], X.dtype.type(np.inf))
        radii = to_gpu(np.maximum(radii, np.finfo(X.dtype).tiny))
        starts, found, _ = map(
            to_host, backend.pairs_within(rows, radii, to_gpu(centers), matrix.size)
        )
    assert all(i in found[starts[j] : starts[j + 1]] for i, j in enumerate(partners))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", HARD)
def test_tensor_bound_is_a_lower_bound(pair_counts, name, dtype):
    X, centers = hard(name, dtype)
    assert_no_pair_is_ruled_out(X, centers, centers)
    assert pair_counts()[1] == len(X) * len(centers)


def test_tensor_bound_allows_for_truncated_sums(pair_counts):
    """Exact halves of one sign: packing loses nothing, and every sum is cut the same way."""
    X = np.random.default_rng(0).integers(1024, 2048, (8, 8192)).astype(np.float32)
    assert_no_pair_is_ruled_out(X, X, np.zeros_like(X[:1]))
    assert pair_counts()[1] == 64


@needs_emulator
@pytest.mark.usefixtures("one_block_a_row_tile")
@pytest.mark.parametrize("capability", [75, 89])
@pytest.mark.parametrize("d", [24, 64, 128, 200])
def test_other_rings_give_the_direct_tiles_bits(pair_counts, monkeypatch, capability, d):
    monkeypatch.setattr(memory, "hardware", lambda device: Hardware(capability, 1))
    X, centers = np.float32(normal(0, 140, d)), np.float32(normal(1, 300, d))
    with settings.override(compute_capability=str(capability)):
        got = several(cuda(), X, centers, 2)
        assert pair_counts() == [0, 140 * 300]
        assert_no_pair_is_ruled_out(X, centers, centers)
    np.testing.assert_array_equal(got, several(cuda(tensor=False), X, centers, 2))


@pytest.mark.parametrize("multiprocessors", [1, 132])
@pytest.mark.parametrize("count", [0, 1, 129, 900])
def test_any_number_of_ambiguous_rows_meets_every_center(
    pair_counts, monkeypatch, count, multiprocessors
):
    """On a small GPU blocks take several shares each, and on a large one they split the centers."""
    gpu = hardware(0)._replace(multiprocessors=multiprocessors)
    monkeypatch.setattr(memory, "hardware", lambda device: gpu)
    centers = np.float32(normal(1, 300, 8))
    X = centers[np.arange(1000) % 300] + np.float32(0.01)
    X[np.random.default_rng(2).permutation(1000)[:count], 0] = 1e16
    want = several(cuda(tensor=False), X, centers, 1)
    pair_counts()
    np.testing.assert_array_equal(several(cuda(), X, centers, 1), want)
    assert pair_counts() == [count * 300, 1000 * 300]


def test_tiles_take_only_their_tasks_pairs(pair_counts):
    X, centers = np.float32(normal(0, 500, 32)), np.float32(normal(1, 900, 32))
    several(cuda(), X, centers, 2, tasks=cluster_tasks(500, 900, 64), exact=False)
    assert pair_counts() == [0, 500 * 64]


@needs_emulator
@pytest.mark.parametrize("normalize", [False, True])
def test_launches_on_packed_rows(normalize):
    X, centers = to_gpu(np.float16(normal(0, 500, 32))), to_gpu(np.float32(normal(1, 300, 32)))
    backend, tasks = cuda(), cluster_tasks(500, 300, 200)
    with backend.active():
        rows = backend.pack(StridedView(X, "float16", normalize), centers)
        results = backend.empty(500), backend.empty(500, np.int32)
        for launches, operation in [
            (6, lambda: backend.nearest(rows, centers, *results)),
            (6, lambda: backend.nearest_several(rows, centers, 2, tasks=tasks, exact=False)),
            (2, lambda: backend.nearest_several(rows, centers, 64, tasks=tasks)),
        ]:
            counters.reset()
            operation()
            assert (counters.launches, counters.host_waits) == (launches, 0)


@needs_emulator
def test_narrow_rows_are_never_copied_to_float32():
    X, centers = to_gpu(np.float16(normal(0, 4000, 128))), to_gpu(np.float32(normal(1, 64, 128)))
    for fields, share_of_a_copy in [({}, 0.85), ({"max_copy_bytes": 0}, 0.3)]:
        counters.reset()
        before = counters.live_bytes
        with tuned(**filter_fields(True), scratch_bytes=1 << 17, **fields):
            gpuseed.assign(X, centers)
        assert counters.launches_by_name["tensor_nearest"] >= 1
        assert counters.peak_bytes - before < share_of_a_copy * 4 * X.size


@needs_emulator
def test_scratch_memory_follows_the_rows_and_not_the_tasks():
    X, lists = np.float32(normal(0, 20, 32)), np.zeros(3000, np.int32)
    row_starts = np.minimum(np.arange(3001, dtype=np.int32), 20)
    tasks = Tasks(None, to_gpu(row_starts), to_gpu(lists), to_gpu(np.arange(3001)), 1)
    counters.reset()
    before = counters.live_bytes
    several(cuda(), X, X, 1, tasks=tasks)
    assert counters.launches_by_name["tensor_nearest"] == 1
    assert counters.peak_bytes - before < 32 * 3000


@needs_emulator
def test_long_passes_pause_and_report():
    X, centers = to_gpu(np.float32(normal(0, 1000, 16))), to_gpu(np.float32(normal(1, 64, 16)))
    backend, done = cuda(pause_work=400 * 64 * 16), []
    with backend.active():
        counters.reset()
        backend.nearest(backend.dense(X), centers, backend.empty(1000), report=done.append)
    assert (done, counters.host_waits) == ([400, 400, 200], 2)


def test_few_rows_and_many_centers_still_fill_the_gpu():
    assert tiles.direct_tiling(100, 0, 100_000, 4, H100).blocks >= 2 * H100.multiprocessors


def test_many_rows_get_one_block_a_tile():
    assert tiles.direct_tiling(1 << 20, 0, 1024, 4, H100).blocks == (1 << 20) // 128
    assert tiles.tensor_tiling(1 << 20, 0, 1 << 20, H100).blocks == (1 << 20) // 128


def test_tensor_cores_need_sm_75():
    shape = 100_000, 4096, 128
    assert tiles.uses_tensor_cores(*shape, T4, CUDA_TUNING)
    assert not tiles.uses_tensor_cores(*shape, V100, CUDA_TUNING)


def test_foreign_default_stream_is_the_legacy_stream():
    assert find_context(0, stream=0).stream.ptr == 1
