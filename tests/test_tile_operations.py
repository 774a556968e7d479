"""Each distance operation of the backends, on every path, against float64 NumPy."""

import itertools
import pickle

import numpy as np
import pytest

from gpuseed.backends import open_backend
from gpuseed.backends.cuda.devices import find_context
from gpuseed.backends.records import ZERO_ROW_DISTANCE, StridedView, Tasks
from gpuseed.tuning import tuned
from tests.devices import to_host

FILTER = {"min_filter_centers": 1, "min_filter_work": 0, "min_filter_columns": 1}
FILTER |= {"min_product_columns": 17}
NO_FILTER = {"min_filter_work": np.inf, "min_product_columns": np.inf}
IN_BATCHES = {"scratch_bytes": 1 << 14, "max_copy_bytes": 0, "pause_work": 1e5, "piece_work": 1}
PATHS = {
    "direct": NO_FILTER,
    "direct in batches": NO_FILTER | IN_BATCHES,
    "filter": FILTER,
    "filter in batches": FILTER | IN_BATCHES,
    "packed": FILTER,
    "packed in batches": FILTER | {"pause_work": 1e5, "piece_work": 1},
    "filter in float64": FILTER,
}


class Path:
    """A backend that is tuned for one code path."""

    def __init__(self, on, name):
        self.name, self.dtype = name, np.dtype(np.float64 if "float64" in name else np.float32)
        with tuned(**PATHS[name]):
            self.backend = open_backend(None if on.name == "cpu" else find_context(0), self.dtype)

    def put(self, array, dtype=None):
        if array is None:
            return None
        return self.backend.upload(np.ascontiguousarray(array, dtype or self.dtype))

    def rows(self, X, normalize=False):
        """X keeps its dtype, and is read through strides unless its width is a multiple of 8."""
        values = self.put(X, X.dtype) if X.shape[1] % 8 == 0 else self.put(X.T, X.dtype).T
        rows = StridedView(values, X.dtype.name, normalize)
        if "packed" not in self.name:
            return rows
        packed = self.backend.pack(rows, self.put(X[-5:] * (0.01 if normalize else 1))).packed
        return rows._replace(packed=pickle.loads(pickle.dumps(packed)))

    def tasks(self, tasks):
        if tasks is None:
            return None
        kinds = np.int32, np.int32, np.int32, np.int64
        return Tasks(*map(self.put, tasks[:4], kinds), tasks.max_centers)

    def nearest(self, X, centers, tasks=None, start=None, normalize=False):
        distances, labels = self.backend.empty(len(X)), self.backend.empty(len(X), np.int32)
        operands = self.rows(X, normalize), self.put(centers), distances, labels
        self.backend.nearest(*operands, tasks=self.tasks(tasks), start=self.put(start))
        if start is None:
            others = self.backend.empty(len(X)), self.backend.empty(len(X), np.int32)
            self.backend.nearest(*operands[:2], *others, tasks=self.tasks(tasks), only_labels=True)
            np.testing.assert_array_equal(to_host(others[1]), to_host(labels))
        return to_host(labels), to_host(distances)

    def several(self, X, centers, count, tasks=None, exact=True, normalize=False):
        operands = self.rows(X, normalize), self.put(centers), count
        found = self.backend.nearest_several(*operands, tasks=self.tasks(tasks), exact=exact)
        return tuple(map(to_host, found))

    def pairs(self, X, radii, centers, max_pairs, tasks=None, normalize=False):
        operands = self.rows(X, normalize), self.put(radii), self.put(centers), max_pairs
        pairs = self.backend.pairs_within(*operands, tasks=self.tasks(tasks))
        return pairs and tuple(map(to_host, pairs))


@pytest.fixture(params=PATHS)
def path(request, on):
    path = Path(on, request.param)
    with path.backend.active():
        yield path


def integers(seed, n, d, high=4):
    """Every distance between these is exact, and many are equal."""
    return np.random.default_rng(seed).integers(0, high, (n, d)).astype(np.float32)


def normal(seed, n, d):
    return np.random.default_rng(seed).standard_normal((n, d)).astype(np.float32)


def matrix_of(X, centers):
    with np.errstate(invalid="ignore"):
        matrix = np.square(X[:, None].astype(float) - centers.astype(float)).sum(axis=2)
    return np.where(np.isnan(matrix), np.inf, matrix)


def unit(X):
    X = X.astype(float)
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)


N, K = 270, 300


def ragged_tasks(kind, fewest_centers):
    """Of N rows and K centers. Some have no rows, and some more than a tile of rows or centers."""
    if kind == "one":
        return None
    rng = np.random.default_rng(5)
    row_starts = np.cumsum([0, 0, 1, 131, 0, 0, 64, 74, 0])
    sizes = [0, 9, 140, 0, 3, fewest_centers, 64, 2]
    center_starts = np.cumsum([0, *sizes])
    if kind == "ranges":
        return Tasks(None, row_starts, None, center_starts, max(sizes))
    lists = np.concatenate([rng.permutation(K)[:size] for size in sizes])
    return Tasks(rng.permutation(N), row_starts, lists, center_starts, max(sizes))


def lists_by_row(tasks, n, k):
    if tasks is None:
        return [np.arange(k)] * n
    rows = np.arange(n) if tasks.rows is None else tasks.rows
    centers, lists = np.arange(k) if tasks.centers is None else tasks.centers, [None] * n
    for task, (first, stop) in enumerate(itertools.pairwise(tasks.row_starts)):
        for row in rows[first:stop]:
            lists[row] = centers[tasks.center_starts[task] : tasks.center_starts[task + 1]]
    return lists


def ranked(matrix, count, tasks=None):
    lists = lists_by_row(tasks, *matrix.shape)
    labels = np.array(
        [
            listed[np.argsort(line[listed], kind="stable")[:count]]
            for line, listed in zip(matrix, lists, strict=True)
        ]
    )
    return labels, np.take_along_axis(matrix, labels, axis=1)


def assert_all_equal(got, want):
    for array, wanted in zip(got, want, strict=True):
        np.testing.assert_array_equal(array, np.reshape(wanted, array.shape))


TASK_KINDS = ["one", "ranges", "lists"]


@pytest.mark.parametrize("kind", TASK_KINDS)
def test_nearest_breaks_ties_by_the_tasks_order(path, kind):
    X, centers, tasks = integers(0, N, 21), integers(1, K, 21), ragged_tasks(kind, 1)
    assert_all_equal(path.nearest(X, centers, tasks), ranked(matrix_of(X, centers), 1, tasks))


def test_many_small_tasks(path):
    rng = np.random.default_rng(0)
    sizes = rng.multinomial(40, np.full(1100, 1 / 1100))
    lists = np.concatenate([rng.permutation(20)[:3] for _ in sizes])
    tasks = Tasks(None, np.cumsum([0, *sizes]), lists, 3 * np.arange(len(sizes) + 1), 3)
    X, centers = integers(0, 40, 24), integers(1, 20, 24)
    assert_all_equal(path.nearest(X, centers, tasks), ranked(matrix_of(X, centers), 1, tasks))


def test_nearest_keeps_a_start_that_no_center_beats(path):
    X, centers = integers(0, 150, 24), integers(1, 140, 24)
    labels, nearest = (array[:, 0] for array in ranked(matrix_of(X, centers), 1))
    start = nearest + np.resize([-1, 0, 1, np.inf], len(X))
    want = np.where(nearest < start, labels, -1), np.minimum(nearest, start)
    assert_all_equal(path.nearest(X, centers, start=start), want)

    in_place = path.put(start.copy())
    path.backend.nearest(path.rows(X), path.put(centers), in_place, start=in_place)
    np.testing.assert_array_equal(to_host(in_place), want[1])


def test_limits_hide_later_centers(path):
    X, centers = integers(0, 150, 24), integers(1, 200, 24)
    limits = np.concatenate([np.zeros(70, int), np.random.default_rng(2).integers(0, 201, 80)])
    matrix = np.where(np.arange(200) < limits[:, None], matrix_of(X, centers), np.inf)
    distances, limits = path.put(np.full(len(X), 45)), path.put(limits, np.int32)
    out = distances, path.backend.empty(len(X), np.int32)
    path.backend.nearest(path.rows(X), path.put(centers), *out, start=distances, limits=limits)
    lowest = matrix.min(axis=1, initial=45)
    assert_all_equal(map(to_host, out), (lowest, np.where(lowest < 45, matrix.argmin(axis=1), -1)))


def test_nan_counts_as_infinity(path):
    X, centers = integers(0, 40, 24), integers(1, 70, 24)
    X[3, 5], X[4, 0], centers[0, 1], centers[9, 2] = np.nan, np.inf, np.nan, -np.inf
    matrix = matrix_of(X, centers)
    assert_all_equal(path.nearest(X, centers), ranked(matrix, 1))
    for count in 2, 70:
        assert_all_equal(path.several(X, centers, count), ranked(matrix, count))
    np.testing.assert_allclose(
        path.several(X, centers, 2, exact=False)[1], ranked(matrix, 2)[1], rtol=1 / 6
    )


@pytest.mark.parametrize("kind", ["one", "lists"])
def test_rows_are_read_at_length_one(path, kind):
    X, centers = normal(0, N, 24).astype(np.float16), np.float32(unit(normal(1, K, 24)))
    X[[0, 200]], tasks = 0, ragged_tasks(kind, 3)
    matrix = matrix_of(unit(X), centers)
    matrix[[0, 200]] = ZERO_ROW_DISTANCE
    for count, got in [
        (1, path.nearest(X, centers, tasks, normalize=True)),
        (3, path.several(X, centers, 3, tasks, normalize=True)),
    ]:
        labels, distances = ranked(matrix, count, tasks)
        np.testing.assert_array_equal(got[0].reshape(N, -1), labels)
        np.testing.assert_allclose(got[1].reshape(N, -1), distances, rtol=1e-5)
    labels, distances = path.several(X, centers, 2, tasks, exact=False, normalize=True)
    np.testing.assert_array_equal(labels[[0, 200]], ranked(matrix, 2, tasks)[0][[0, 200]])
    np.testing.assert_array_equal(distances[[0, 200]], 0)


def test_unit_row_is_at_distance_zero_from_its_loaded_copy(path):
    X = normal(0, 50, 43)
    centers = to_host(path.backend.load(path.rows(X, normalize=True)))
    assert_all_equal(path.nearest(X, centers, normalize=True), (np.arange(50), np.zeros(50)))


@pytest.mark.parametrize("count", [2, 9])
@pytest.mark.parametrize("kind", TASK_KINDS)
def test_several_come_nearest_first(path, kind, count):
    X, centers, tasks = integers(0, N, 24), integers(1, K, 24), ragged_tasks(kind, count)
    want = ranked(matrix_of(X, centers), count, tasks)
    assert_all_equal(path.several(X, centers, count, tasks), want)


@pytest.mark.parametrize("count", [17, 64, 333, 700])
def test_long_lists_of_neighbours(path, count):
    X, centers = integers(0, 5, 8, high=2), integers(1, 700, 8, high=2)
    assert_all_equal(path.several(X, centers, count), ranked(matrix_of(X, centers), count))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", ["one", "lists"])
def test_estimates_are_within_a_sixth(path, kind, count):
    """Rows of one half lie in a far and tight group, where no estimate can be trusted."""
    X, centers, tasks = normal(0, N, 40), normal(1, K, 40), ragged_tasks(kind, count)
    X[: N // 2] += 3000
    centers[10:100] += 3000
    X[-20:] = centers[-20:]
    matrix = matrix_of(X, centers)
    labels, distances = path.several(X, centers, count, tasks, exact=False)
    np.testing.assert_allclose(distances, np.take_along_axis(matrix, labels, axis=1), rtol=1 / 6)
    np.testing.assert_allclose(distances, ranked(matrix, count, tasks)[1], rtol=1 / 6)
    assert (np.diff(distances) >= 0).all()
    for chosen, listed in zip(labels, lists_by_row(tasks, N, K), strict=True):
        assert len(set(chosen) & set(listed)) == count


@pytest.mark.parametrize("kind", TASK_KINDS)
def test_pairs_are_grouped_by_center(path, kind):
    X, centers, tasks = integers(0, N, 24), integers(1, K, 24), ragged_tasks(kind, 0)
    radii, matrix = np.resize([45, 0, 38, 52, 41], N), matrix_of(X, centers)
    listed = np.zeros((N, K), bool)
    for row, its_centers in enumerate(lists_by_row(tasks, N, K)):
        listed[row, its_centers] = True
    wanted = listed & (matrix < radii[:, None])

    starts, rows, distances = pairs = path.pairs(X, radii, centers, int(listed.sum()), tasks)
    owners, found = np.repeat(np.arange(K), np.diff(starts)), np.zeros((N, K), int)
    np.add.at(found, (rows, owners), 1)
    assert (wanted <= found).all() and (found <= listed).all()
    assert (distances <= 1.01 * radii[rows]).all()
    np.testing.assert_array_equal(distances, matrix[rows, owners])
    assert_all_equal(path.pairs(X, radii, centers, N * K, tasks), pairs)
    assert path.pairs(X, radii, centers, int(wanted.sum()) - 1, tasks) is None


def test_zero_rows_and_zero_radii_have_no_pairs(path):
    X, centers = normal(0, 4, 24), unit(normal(1, 3, 24))
    X[1] = 0
    starts, rows, _ = path.pairs(X, [np.inf, np.inf, 0, np.inf], centers, 12, normalize=True)
    assert_all_equal((starts, rows), ([0, 2, 4, 6], [0, 3] * 3))
    assert_all_equal(path.pairs(X, np.zeros(4), centers, 12), (np.zeros(4), [], []))


def test_matrix_and_its_largest_entry(path):
    X, centers = normal(0, 150, 21), np.float32(unit(normal(1, 67, 21)))
    X[7] = 0
    out, want = path.backend.empty((150, 67)), matrix_of(unit(X), centers)
    want[7] = ZERO_ROW_DISTANCE
    largest = path.backend.distance_matrix(path.rows(X, normalize=True), path.put(centers), out)
    np.testing.assert_allclose(to_host(out), want, rtol=5e-5)
    assert largest == to_host(out).max()
    X[9, 2] = np.nan
    assert path.backend.distance_matrix(path.rows(X), path.put(centers), out) == np.inf


def test_paired_distances_are_zero_only_for_equal_rows(path):
    X, centers = integers(0, 300, 24).astype(path.dtype), integers(1, 7, 24).astype(path.dtype)
    labels, tiny = np.arange(300) % 7, np.finfo(path.dtype).tiny
    centers[:, 0], X[:2] = 0, centers[:2]
    X[:2, 0] = 0, np.sqrt(tiny) / 1e3
    out, matrix = path.backend.empty(300), matrix_of(X, centers)
    path.backend.paired_distances(path.rows(X), path.put(centers), path.put(labels, np.int32), out)
    assert to_host(out)[0] == 0 and tiny <= to_host(out)[1] <= 32 * tiny
    np.testing.assert_array_equal(to_host(out)[2:], matrix[np.arange(300), labels][2:])
    path.backend.paired_distances(path.rows(X), path.put(centers), None, out)
    np.testing.assert_array_equal(to_host(out), matrix[:, 0])


@pytest.mark.parametrize("n", [1, 203])
def test_suppress_keeps_rows_clear_of_earlier_kept_ones(path, n):
    X, radii = integers(0, n, 24), np.resize([30, 1, 42], n)
    matrix, kept = matrix_of(X, X), np.zeros(n, bool)
    for row in range(n):
        kept[row] = not (matrix[row, kept] < radii[row]).any()
    np.testing.assert_array_equal(path.backend.suppress(path.put(X), path.put(radii)), kept)


def test_every_row_is_reported_once(path):
    backend, rows, centers = path.backend, path.rows(normal(0, N, 24)), path.put(normal(1, 9, 24))
    for operation in [
        lambda report: backend.nearest(rows, centers, backend.empty(N), report=report),
        lambda report: backend.nearest_several(rows, centers, 3, report=report),
        lambda report: backend.paired_distances(rows, centers, None, backend.empty(N), report),
        lambda report: backend.distance_matrix(rows, centers, backend.empty((N, 9)), report),
    ]:
        done = []
        operation(done.append)
        assert sum(done) == N
