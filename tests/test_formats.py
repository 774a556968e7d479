"""The command's formats beside .npy and .fvecs."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import gpuseed
from gpuseed import formats
from tests.test_cli import Tripwire, X, folder, refused, run  # noqa: F401

# ruff: noqa: F811

pa, pq, h5py, safetensors = map(
    pytest.importorskip, ("pyarrow", "pyarrow.parquet", "h5py", "safetensors.numpy")
)


def save_bin(path, rows):
    Path(path).write_bytes(np.array(rows.shape, "<u4").tobytes() + rows.tobytes())


def save_parquet(path, **arrays):
    columns = {name: pa.array(list(array)) for name, array in arrays.items()}
    pq.write_table(pa.table(columns), path, row_group_size=70)


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


SAVERS = {
    "stored.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "x.parquet": save_parquet,
    "x.h5": save_hdf5,
    "x.safetensors": lambda path, **arrays: safetensors.save_file(arrays, path),
}
IDS = np.arange(len(X))


def assert_clusters(run, line, rows):
    assert run(f"{line} --method exact --labels l.npy")[0] == 0
    centers = gpuseed.kmeanspp(rows, 5, n_local_trials=1, random_state=1)
    np.testing.assert_array_equal(np.load("c.npy"), centers, strict=True)
    np.testing.assert_array_equal(np.load("l.npy"), gpuseed.assign(rows, centers)[0])


@pytest.mark.parametrize(
    ("name", "dtype"), [("x.fbin", "f4"), ("x.u8bin", "u1"), ("X.I8BIN", "i1")]
)
def test_bin_files(run, refused, name, dtype):
    rows = X.astype(int).astype(dtype)
    save_bin(name, rows)
    assert_clusters(run, name, rows)
    os.truncate(name, 8 + rows[1:].nbytes)
    assert "its header says 300 x 6" in refused(name)


@pytest.mark.parametrize("name", SAVERS)
def test_the_only_matrix_needs_no_key(run, name, monkeypatch):
    monkeypatch.setattr(formats, "PIECE_BYTES", 1000)
    SAVERS[name](name, ids=IDS, rows=X)
    assert_clusters(run, name, X)


@pytest.mark.parametrize("name", SAVERS)
def test_a_key_picks_among_several(run, refused, name):
    SAVERS[name](name, a=X[:, :3].copy(), b=X, ids=IDS)
    assert "pick one of 'a', 'b' with --key" in refused(name)
    assert "it has no 'c', but it has 'a', 'b'" in refused(f"{name} --key c")
    assert "'ids' must" in refused(f"{name} --key ids")
    assert_clusters(run, f"{name} --key b", X)
    SAVERS[name](name, ids=IDS)
    assert refused(name).endswith("only 'ids'")


@pytest.mark.parametrize("name", SAVERS)
def test_damaged_files(refused, name):
    SAVERS[name](name, rows=X)
    os.truncate(name, os.path.getsize(name) // 2)
    assert f"cannot read {name}: it is truncated, damaged" in refused(name)


@pytest.mark.parametrize("open_files", [2, 64])
def test_shards_of_every_format(run, monkeypatch, open_files):
    monkeypatch.setattr(formats, "MAX_OPEN_FILES", open_files)
    parts = np.split(X, 6)
    for (name, save), part in zip(SAVERS.items(), parts, strict=False):
        save(name, rows=np.asfortranarray(part) if "npz" in name else part, z=part[:, :2].copy())
    save_bin("x.fbin", parts[5])
    pq.write_table(pa.table({"rows": pa.array([], pa.list_(pa.float64()))}), "empty.parquet")
    assert_clusters(run, f"empty.parquet {' '.join(SAVERS)} x.fbin --key rows", X)


def test_bfloat16_tensors(run):
    rows = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    safetensors.save_file({"rows": rows}, "x.safetensors", {"note": "metadata"})
    assert_clusters(run, "x.safetensors", rows)


def test_a_data_set_in_a_group(run):
    save_hdf5("x.h5", **{"train/rows": X, "test/rows": X[:9]})
    assert_clusters(run, "x.h5 --key /train/rows", X)


def test_a_sparse_matrix(run):
    sparse = pytest.importorskip("scipy.sparse")
    sparse.save_npz("x.npz", sparse.csr_array(X))
    assert_clusters(run, "x.npz", X)


@pytest.mark.parametrize(
    ("row", "message"),
    [(None, "a null in row 200"), ([1.0], "1 values in row 200"), ([np.nan] * 6, "in row 200")],
)
def test_the_bad_row_of_a_parquet_file_is_named(refused, row, message, monkeypatch):
    monkeypatch.setattr(formats, "PIECE_BYTES", 1000)
    rows = X.tolist()
    rows[200] = row
    pq.write_table(pa.table({"v": pa.array(rows, pa.list_(pa.float32()))}), "x.parquet")
    line = refused("x.npy x.parquet", started=1)
    assert "x.parquet" in line and message in line


def test_nothing_is_unpickled(run, refused):
    objects = np.array([[Tripwire()]])
    np.savez("x.npz", objects=objects, rows=X)
    assert "not object" in refused("x.npz --key objects")
    np.savez("sparse.npz", format="csr", shape=(1, 1), data=objects, indices=[0], indptr=[0, 1])
    assert "cannot read sparse.npz" in refused("sparse.npz")
    assert_clusters(run, "x.npz", X)


@pytest.mark.parametrize(
    ("name", "module"),
    [("x.parquet", "pyarrow.parquet"), ("x.h5", "h5py"), ("x.safetensors", "safetensors")],
)
def test_a_missing_library_is_named(refused, monkeypatch, name, module):
    SAVERS[name](name, rows=X)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {module.split('.')[0]}" in refused(name)


def test_a_key_needs_a_file_with_names(refused):
    assert "--key v picks nothing" in refused("x.npy --key v")


def test_a_temporary_folder_that_cannot_be_written(refused, monkeypatch):
    np.savez_compressed("x.npz", X)
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    assert "cannot decode x.npz into absent (TMPDIR" in refused("x.npz", started=1)


@pytest.mark.parametrize("name", [*SAVERS, "x.fbin", "x.u8bin", "x.i8bin", "x.pq", "x.hdf"])
def test_no_output_replaces_a_file_of_these_formats(refused, name):
    SAVERS.get(name, lambda path, rows: save_bin(path, rows))(name, rows=X[:5])
    assert "are written as .npy" in refused(f"x.npy -o {name} --force")
    os.symlink(name, "link.npy")
    assert "it holds other data" in refused("x.npy -o link.npy")
