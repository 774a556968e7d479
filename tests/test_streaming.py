"""Rows on disk, or on the host for a GPU, are read a slab at a time."""

import gc

import numpy as np
import pytest

import gpuseed
from gpuseed.data.matrices import Matrix
from tests.calls import (
    FITS,
    FUNCTIONS,
    SEEDERS,
    assert_same,
    call,
    for_each,
    peak_bytes,
    whole_numbers,
)
from tests.devices import needs_emulator
from tests.emulator import counters, settings

STORES = ["memmap", "hdf5", "chunked hdf5", "zarr"]


@pytest.fixture(autouse=True)
def small_slabs(tune):
    tune(slab_bytes=4000)


@pytest.fixture
def store(tmp_path):
    files = []

    def write(kind, array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        chunks = (90, 5)[: array.ndim]
        if kind == "memmap":
            np.save(path, array)
            return np.load(path, mmap_mode="r")
        if kind == "zarr":
            return pytest.importorskip("zarr").create_array(str(path), data=array, chunks=chunks)
        files.append(pytest.importorskip("h5py").File(path, "w"))
        return files[-1].create_dataset("X", data=array, chunks=None if kind == "hdf5" else chunks)

    yield write
    for file in files:
        file.close()


@pytest.fixture
def reads(monkeypatch):
    """What was asked of any matrix that is not read in place: slices, and arrays of indices."""
    asked, read = [], Matrix.read
    monkeypatch.setattr(Matrix, "read", lambda self, rows: asked.append(rows) or read(self, rows))
    return asked


@for_each(FUNCTIONS)
@pytest.mark.parametrize("kind", STORES)
def test_a_file_gives_the_in_memory_answer(name, kind, store, on):
    X, weights = whole_numbers(333, 8, np.uint8), np.arange(333) % 3
    results = call(name, store(kind, X), X[:6], store(kind, weights), device=on.name)
    assert {type(array) for array in results} == {np.ndarray}
    assert_same(results, call(name, X, X[:6], weights))


@for_each(["afkmc2", "kmeans", "assign"])
@pytest.mark.parametrize("dtype", [">f4", ">i2", "float16", "float64", "bool"])
def test_stored_types_under_cosine(name, dtype, store, on):
    X = whole_numbers(333, 8).astype(dtype)
    results = call(name, store("hdf5", X), X[:3], metric="cosine", device=on.name)
    assert_same(results, call(name, on.put(X), X[:3], metric="cosine"))


@for_each(FUNCTIONS)
def test_a_list_of_files(name, store, on):
    X = whole_numbers(400, 8)
    files = [store(kind, part) for kind, part in zip(STORES, np.split(X, 4), strict=True)]
    assert_same(call(name, files, X[:6], device=on.name), call(name, X, X[:6]))


def test_greedy_on_a_sample_of_a_file(store, on):
    X = whole_numbers(4500, 4)
    assert_same(call("greedy", store("memmap", X), X[:5], device=on.name), call("greedy", X, X[:5]))


@pytest.mark.parametrize("kind", STORES)
def test_a_bad_row_in_a_late_slab_is_named(kind, store, on):
    X = whole_numbers(333, 8)
    X[[301, 330], 7] = np.nan
    with pytest.raises(ValueError, match=r"row 301$"):
        gpuseed.afkmc2(store(kind, X), 4, device=on.name)


@for_each(["afkmc2", "exact", "uniform-kmc2"])
@pytest.mark.parametrize("kind", ["memmap", "chunked hdf5"])
def test_one_pass_and_sampled_rows_in_order(in_rounds, name, kind, store, reads, on):
    n, k = 6000, 8
    SEEDERS[name](store(kind, whole_numbers(n, 8)), k, device=on.name)
    slabs = [rows for rows in reads if isinstance(rows, slice)]
    samples = [rows for rows in reads if not isinstance(rows, slice)]
    in_place = kind == "memmap" and on.name == "cpu"
    passes = 0 if in_place or name == "uniform-kmc2" else 1
    assert [row for slab in slabs for row in range(n)[slab]] == list(range(n)) * passes
    assert kind == "memmap" or all(slab.start % 90 == 0 for slab in slabs)
    assert all((np.diff(rows) > 0).all() for rows in samples)
    assert k <= sum(map(len, samples)) <= 200 * k


@for_each(["greedy", *FITS])
def test_many_passes_decode_a_file_once_if_there_is_room(name, store, tune, on):
    X = whole_numbers(4500, 5)
    file = store("chunked hdf5", X)

    class Counted:
        shape, dtype, chunks, rows_read = X.shape, X.dtype, file.chunks, 0

        def __getitem__(self, which):
            self.rows_read += len(X[which])
            return file[which]

    tune(slab_bytes=1 << 15)
    expected, roomy, tight = call(name, on.put(X), X[:8]), Counted(), Counted()
    assert_same(call(name, roomy, X[:8], device=on.name), expected)
    tune(max_copy_bytes=0)
    assert_same(call(name, tight, X[:8], device=on.name), expected)
    assert roomy.rows_read <= len(X) + 2 < tight.rows_read  # For the dtype and the first center.


@for_each(["afkmc2", *FITS, "assign"])
@pytest.mark.parametrize("kind", ["hdf5", "sparse"])
def test_without_room_streamed_rows_are_never_all_in_memory(name, kind, store, tune):
    tune(slab_bytes=1 << 18, max_copy_bytes=0)
    X = np.tile(whole_numbers(100, 512), (100, 1))
    X[X < 15] = 0
    rows = store(kind, X) if kind == "hdf5" else pytest.importorskip("scipy.sparse").csr_array(X)
    options = {"init": "afkmc2"} if name in FITS else {}
    peak = peak_bytes(lambda: call(name, rows, X[:3], **options))
    assert peak < X.nbytes / 3


@needs_emulator
@for_each(["afkmc2", "exact", "assign"])
def test_only_sampled_rows_stay_on_the_gpu(name, store, tune):
    tune(slab_bytes=1 << 16)
    X = whole_numbers(8000, 64)
    gc.collect()
    counters.reset()
    before = counters.live_bytes
    call(name, store("memmap", X), X[:4], device="cuda")
    assert counters.peak_bytes - before < X.nbytes / 3
    assert X.nbytes <= counters.bytes_to_device < 1.2 * X.nbytes
    assert counters.live_bytes == before


@needs_emulator
@pytest.mark.parametrize("fits", [True, False])
def test_kmeans_uploads_once_if_X_fits_and_streams_if_not(fits, tune):
    tune(slab_bytes=1 << 15)
    X = whole_numbers(3000, 64)
    gc.collect()
    counters.reset()
    with settings.override(memory_limit=counters.live_bytes + X.nbytes * (20 if fits else 1) // 2):
        results = call("kmeans", X, X[:3], init=X[:3], device="cuda")
    assert_same(results, call("kmeans", X, X[:3], init=X[:3]))
    assert (counters.bytes_to_device < 1.1 * X.nbytes) == fits
