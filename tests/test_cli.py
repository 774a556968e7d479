import contextlib
import errno
import io
import mmap
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuseed
from gpuseed import cli, files, formats

X = np.random.default_rng(0).integers(0, 256, (300, 6)).astype(np.float32)
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


@pytest.fixture
def run(capsys):
    """Later options override the defaults. Returns the status and the lines on stderr."""

    def run(line):
        try:
            status = cli.main(f"-k 5 -o c.npy --seed 1 --device cpu {line}".split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert not out
        return status, err.splitlines()

    return run


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"gpuseed {gpuseed.__version__}\n"


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def refused(run):
    """The one line of a run that fails and changes no file, after `started` lines of status."""

    def refused(line, started=0):
        before = contents()
        status, lines = run(line)
        assert status and contents() == before
        assert len(lines) == started + 1 and lines[-1].startswith("gpuseed: error: ")
        return lines[-1]

    return refused


def npy(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


def vecs(rows):
    return b"".join(len(row).to_bytes(4, "little") + row.tobytes() for row in rows)


@pytest.mark.parametrize(
    ("option", "seeder"),
    [
        ("", gpuseed.kmeanspp),
        ("--method exact", lambda X, k, **more: gpuseed.kmeanspp(X, k, n_local_trials=1, **more)),
        ("--method afkmc2", gpuseed.afkmc2),
        ("--method kmc2", lambda X, k, **more: gpuseed.kmc2(X, k, afkmc2=False, **more)),
    ],
)
def test_seeds_and_labels_are_the_librarys(run, option, seeder):
    assert run(f"x.npy --labels l.npy {option}") == (0, ["gpuseed: 300 x 6 rows, k = 5, on cpu"])
    centers = seeder(X, 5, random_state=1)
    np.testing.assert_array_equal(np.load("c.npy"), centers, strict=True)
    np.testing.assert_array_equal(np.load("l.npy"), gpuseed.assign(X, centers)[0], strict=True)


def uniform_kmc2():
    return gpuseed.kmc2(X, 5, afkmc2=False, random_state=1)


@pytest.mark.parametrize(
    ("option", "arguments"),
    [
        ("", {}),
        ("--algorithm local --method exact", {"init": "exact"}),
        ("--algorithm lloyd", {"algorithm": "lloyd"}),
        ("--algorithm lloyd --method afkmc2", {"algorithm": "lloyd", "init": "afkmc2"}),
        ("--method greedy", {"init": "k-means++"}),
        ("--method kmc2", {"algorithm": "local", "init": lambda *_, **__: uniform_kmc2()}),
    ],
)
def test_kmeans_is_the_librarys(run, on, option, arguments):
    status, lines = run(f"x.npy --labels l.npy {option} --iterations 3 --device {on.name}")
    fit = gpuseed.kmeans(X, 5, max_iter=3, random_state=1, device=on.name, **arguments)
    assert status == 0 and f"on {on.name}" in lines[0]
    assert lines[1] == f"gpuseed: inertia {fit.inertia:.7g} after iteration 3"
    np.testing.assert_array_equal(np.load("c.npy"), fit.centers)
    np.testing.assert_array_equal(np.load("l.npy"), fit.labels)


@pytest.mark.parametrize("method", ["greedy", "exact", "afkmc2"])
def test_cosine_gives_unit_centers_despite_zero_rows(run, method):
    np.save("x.npy", X * (np.arange(len(X)) % 2)[:, None])
    assert run(f"x.npy -k 40 --metric cosine --method {method}")[0] == 0
    np.testing.assert_allclose(np.linalg.norm(np.load("c.npy"), axis=1), 1, rtol=1e-6)


def test_files_of_every_format_are_row_shards(run, on):
    Path("a.fvecs").write_bytes(vecs(X[:100]))
    Path("b.BVECS").write_bytes(vecs(X[100:199].astype("u1")))
    np.save("none.npy", X[:0])
    np.save("d.npy", np.asfortranarray(X[199:].astype(">f2")))
    options = f"--method exact --labels l.npy --device {on.name}"
    assert run(f"a.fvecs b.BVECS none.npy d.npy {options}")[0] == 0
    centers = gpuseed.kmeanspp(X, 5, n_local_trials=1, random_state=1)
    np.testing.assert_array_equal(np.load("c.npy"), centers)
    np.testing.assert_array_equal(np.load("l.npy"), gpuseed.assign(X, centers)[0])


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.npy", npy(X)), ("a.fvecs", vecs(X)), ("a.bvecs", vecs(X.astype("u1")))],
    ids=["npy", "fvecs", "bvecs"],
)
def test_files_are_mapped_read_only(name, data):
    Path(name).write_bytes(data)
    rows = files.map_rows(name)
    assert isinstance(rows.base, mmap.mmap) and not rows.flags.writeable
    np.testing.assert_array_equal(rows, X)


class Tripwire:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


BAD_FILES = {
    "empty.npy": (b"", "is empty"),
    "empty.fvecs": (b"", "is empty"),
    "cut.npy": (npy(X)[:-1], "truncated"),
    "cut-header.npy": (npy(X)[:40], "truncated"),
    "bad-header.npy": (npy(X).replace(b"}", b"("), "damaged"),
    "appended.npy": (npy(X) * 2, "one array per file"),
    "archive.pt": (npy(X, np.savez), "zip archive"),
    "text.npy": (npy(X, np.savetxt), "not a .npy"),
    "pickle.npy": (pickle.dumps(Tripwire()), "not a .npy"),
    "objects.npy": (npy(np.array([[Tripwire()]])), "pickled"),
    "flat.npy": (npy(X[0]), "not (6,)"),
    "cube.npy": (npy(X[None]), "not (1, 300, 6)"),
    "no-columns.npy": (npy(X[:, :0]), "not (300, 0)"),
    "complex.npy": (npy(X.astype("c8")), "not complex64"),
    "words.npy": (npy(np.array([["a"]])), "real numbers"),
    "narrow.npy": (npy(X[:, :4]), "4 columns, but x.npy has 6"),
    "cut.fvecs": (vecs(X)[:-4], "truncated"),
    "stub.bvecs": (b"\x06", "truncated"),
    "zeros.fvecs": (bytes(64), "width 0"),
    "negative.bvecs": (b"\xfc\xff\xff\xff" * 4, "width -4"),
    "npy.fvecs": (npy(X), "another format"),
    "floats.bvecs": (vecs(X), "record 1 has the width"),
    "mixed.fvecs": (vecs(X) + vecs(np.ones((1, 13), "f4")), "record 300 has the width 13"),
    "long.bvecs": (b"\x01\0\0\0a" * 100_000 + b"\x06\0\0\0abcdef", "record 100000 has"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(refused, name):
    data, cause = BAD_FILES[name]
    Path(name).write_bytes(data)
    line = refused(f"x.npy {name}")
    assert name in line and cause in line


@pytest.mark.parametrize("method", ["greedy", "kmc2 --labels l.npy", "kmc2 --iterations 1"])
def test_nan_is_found_by_file_and_row(refused, method):
    bad = X.copy()
    bad[17, 2] = np.nan
    np.save("bad.npy", bad)
    line = refused(f"x.npy bad.npy x.npy --method {method}", started=1)
    assert line.endswith(": bad.npy has NaN or infinity in row 17")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.npy", "missing.npy: No such file"),
        (".", "not a regular file"),
        ("x.npy -k 0", "-k: must be between 1"),
        ("x.npy -k 2.5", "-k: invalid integer value: '2.5'"),
        ("x.npy -k 301", "-k 301 is more than the 300 rows"),
        ("x.npy --iterations -1", "--iterations"),
        ("x.npy --iterations 1 --algorithm best", "--algorithm"),
        ("x.npy --method kmc2 --metric cosine", "use --method afkmc2"),
        ("x.npy --seed -1", "--seed"),
        ("x.npy --device gpu", "cuda:N, not 'gpu'"),
        ("x.npy --device cuda:99", "cuda:99"),
        ("x.npy -o missing/c.npy", "missing/c.npy: No such file"),
        ("x.npy --labels missing/l.npy", "missing/l.npy: No such file"),
        ("x.npy -o x.npy/c.npy", "Not a directory"),
        ("x.npy -o .", "directory"),
        ("x.npy -o new/", "directory"),
        ("x.npy --labels=", "directory"),
        ("x.npy -o " + "c" * 300, "too long"),
        ("x.npy -o ./x.npy", "same file as the input"),
        ("x.npy -o missing/../x.npy", "same file as the input"),
        ("x.npy --labels x.npy", "same file as the input"),
        ("x.npy --labels ./c.npy", "same file as the output"),
    ],
)
def test_bad_arguments_are_refused_before_the_work(refused, line, cause):
    assert cause in refused(line)


@posix
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_safe_behind_a_link(refused, link):
    link("x.npy", "alias.npy")
    assert "same file as the input" in refused("x.npy -o alias.npy")
    assert "same file as the input" in refused("alias.npy -o x.npy")


@posix
def test_a_pipe_is_neither_read_nor_replaced(refused):
    os.mkfifo("pipe")
    assert "not a regular file" in refused("pipe")
    assert "not a regular file" in refused("x.npy -o pipe")


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="root may write anywhere")
def test_protected_outputs_are_refused(refused):
    os.mkdir("locked", 0o555)
    Path("kept.npy").touch(0o444)
    assert "Permission denied" in refused("x.npy -o locked/c.npy")
    assert "read-only" in refused("x.npy -o kept.npy")


@posix
def test_outputs_land_on_the_exact_paths_with_ordinary_permissions(run):
    Path("plain").touch()
    Path("private").touch(0o600)
    os.symlink("private", "link")
    assert run("x.npy -o centers --labels link")[0] == 0
    assert sorted(os.listdir()) == ["centers", "link", "plain", "private", "x.npy"]
    assert os.stat("centers").st_mode == os.stat("plain").st_mode
    assert os.path.islink("link") and os.stat("private").st_mode & 0o777 == 0o600
    assert np.load("centers").shape == (5, 6) and np.load("private").shape == (300,)


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (OSError(errno.ENOSPC, "Full"), (1, "gpuseed: error: cannot write l.npy: Full")),
        (KeyboardInterrupt(), (130, "gpuseed: interrupted")),
    ],
)
def test_a_failed_second_write_leaves_both_old_files(run, monkeypatch, failure, expected):
    def fsync(descriptor):
        if outcomes.pop(0):
            raise failure

    outcomes = [False, True]
    for name in "c.npy", "l.npy":
        Path(name).write_text("old")
    before = contents()
    monkeypatch.setattr(os, "fsync", fsync)
    status, lines = run("x.npy --labels l.npy --force")
    assert (status, lines[-1]) == expected and contents() == before


def test_a_warning_is_one_line_once(run):
    np.save("x.npy", X[:3].repeat(10, axis=0))
    status, lines = run("x.npy --iterations 2")
    assert status == 0 and len(lines) == 3
    assert lines[1] == "gpuseed: warning: X has only 3 distinct rows, too few for k=5"


def test_progress_can_be_forced(run):
    assert any("Seeding" in line for line in run("x.npy --progress")[1])


def test_auto_takes_the_gpu(run):
    assert run("x.npy --device auto") == (0, ["gpuseed: 300 x 6 rows, k = 5, on cuda:0"])


def without_gpu(*arguments):
    return subprocess.run(
        [sys.executable, *arguments],
        env={**ENVIRONMENT, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )


def test_without_a_gpu_the_default_is_the_cpu_and_nothing_heavy_is_imported():
    result = without_gpu("-X", "importtime", "-m", "gpuseed", "x.npy", "-k5", "-oc.npy")
    assert result.returncode == 0 and "k = 5, on cpu\n" in result.stderr
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"sklearn", "torch", "dask"}


def test_a_gpu_that_was_asked_for_is_not_replaced_by_the_cpu():
    result = without_gpu("-m", "gpuseed", "x.npy", "-k5", "-oc.npy", "--device=cuda")
    assert result.returncode == 1 and os.listdir() == ["x.npy"]
    assert result.stderr.endswith("--device cpu.\n") and result.stderr.count("\n") == 1


@posix
def test_ctrl_c_stops_the_work():
    np.save("x.npy", np.random.default_rng(0).random((100_000, 32), np.float32))
    line = "-m gpuseed x.npy -k 20000 -o c.npy --iterations 1000 --device cpu"
    with subprocess.Popen(
        [sys.executable, *line.split()],
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        text=True,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "on cpu" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "gpuseed: interrupted\n"
    assert process.returncode == 130 and os.listdir() == ["x.npy"]


@pytest.mark.parametrize(
    ("option", "name", "data"),
    [
        ("--labels", "part-0.npy", npy(X)),
        ("--labels", "l.npy", npy(np.zeros(300, "i4"))),
        ("--labels", "l.ivecs", vecs(X.astype("i4"))),
        ("-o", "part-0.npy", npy(X)),
        ("-o", "c.npy", npy(X[:6])),
        ("-o", "c.npy", npy(X[:5].astype("u1"))),
        ("-o", "c.npy", npy(X[:5]) + b"more"),
        ("-o", "c.npy", npy(np.array([[Tripwire()]]))),
        ("-o", "base.fvecs", vecs(X)),
        ("-o", "notes", b"text"),
    ],
    ids=range(10),
)
def test_other_data_is_replaced_only_by_force(run, refused, option, name, data):
    Path(name).write_bytes(data)
    for path in name, f"missing/../{name}":
        line = refused(f"{option} {path} x.npy")
        assert f"{name}: it holds" in line and "--force" in line
    assert run(f"{option} {name} x.npy --force")[0] == 0
    assert Path(name).read_bytes() != data


def test_force_does_not_replace_an_input(refused):
    assert "same file as the input" in refused("x.npy -o x.npy --force")


@pytest.mark.parametrize("names", ["-o c.npy --labels l.npy", "-o c.fvecs --labels l.ivecs"])
def test_an_earlier_result_is_replaced(run, names):
    assert run(f"x.npy {names}")[0] == 0
    first = contents()
    assert run(f"x.npy {names} --seed 2")[0] == 0 and contents() != first
    assert run(f"x.npy {names}")[0] == 0 and contents() == first


def test_outputs_have_the_format_of_their_names(run, monkeypatch):
    monkeypatch.setattr("gpuseed.outputs.WRITE_BYTES", 50)
    assert run("x.npy -o c.FVECS --labels l.ivecs")[0] == run("x.npy --labels l.npy")[0] == 0
    centers = gpuseed.kmeanspp(X, 5, random_state=1)
    labels = gpuseed.assign(X, centers)[0]
    assert Path("c.FVECS").read_bytes() == vecs(centers)
    assert Path("l.ivecs").read_bytes() == vecs(labels.astype("<i4")[:, None])
    assert Path("c.npy").read_bytes() == npy(centers) and Path("l.npy").read_bytes() == npy(labels)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x.npy -o c.bvecs", "centers are written as .npy or .fvecs, not .bvecs"),
        ("x.npy -o c.ivecs", "not .ivecs"),
        ("x.npy -o c.csv", "not .csv"),
        ("x.npy --labels l.fvecs", "labels are written as .npy or .ivecs, not .fvecs"),
        ("x.npy --labels l.npz --force", "not .npz"),
        ("x.npy doubles.npy -o c.fvecs", "would round these float64 centers"),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused(refused, line, cause):
    np.save("doubles.npy", X.astype("f8"))
    assert cause in refused(line)


@pytest.mark.parametrize(("name", "dtype"), [("a.fvecs", "f4"), ("a.bvecs", "u1")])
@pytest.mark.parametrize("copies", [1, 20])
def test_a_damaged_record_is_named(refused, on, name, dtype, copies):
    record = vecs(X[:1].astype(dtype))
    Path(name).write_bytes(record * 70_001 + bytes(2 * len(record)) + record * 9_000)
    Path(f"good-{name}").write_bytes(vecs(X.astype(dtype)))
    line = refused(f"good-{name} " * copies + f"{name} --device {on.name}", started=1)
    assert line.endswith(f"{name}: record 70001 has the width 0, but record 0 has 6")


def test_only_the_records_that_are_read_are_checked():
    Path("a.fvecs").write_bytes(vecs(X[:100]) + bytes(28) + vecs(X[101:]))
    (rows,) = formats.open_shards(["a.fvecs"])
    for good in slice(0, 100), slice(101, 300), np.array([99, 101]):
        np.testing.assert_array_equal(rows.read(good), X[good])
    for bad in slice(50, 150), np.array([3, 100]):
        with pytest.raises(ValueError, match=r"a\.fvecs: record 100 has the width 0"):
            rows.read(bad)


@contextlib.contextmanager
def limited(name, value):
    import resource

    limit = getattr(resource, name)
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(limit, before)


@posix
@pytest.mark.parametrize("setting", [None, "max_joined_bytes", "max_batch_values"])
def test_more_files_than_may_be_open(run, monkeypatch, tune, setting):
    if setting:  # As if the files were large in total, or each of them were.
        tune(**{setting: 0})
    monkeypatch.setattr(formats, "MAX_OPEN_FILES", 8)
    parts = [X[:0], *np.split(X, 100)]
    names = [f"{i}.npy" if i < 50 else f"{i}.fvecs" for i in range(len(parts))]
    for name, part in zip(names, parts, strict=True):
        Path(name).write_bytes(npy(np.asfortranarray(part)) if "npy" in name else vecs(part))
    with limited("RLIMIT_NOFILE", len(os.listdir("/dev/fd")) + 30):
        status, lines = run(" ".join(names) + " --method exact --labels l.npy")
    assert status == 0, lines
    centers = gpuseed.kmeanspp(X, 5, n_local_trials=1, random_state=1)
    np.testing.assert_array_equal(np.load("c.npy"), centers, strict=True)
    np.testing.assert_array_equal(np.load("l.npy"), gpuseed.assign(X, centers)[0])


@posix
def test_a_write_that_stops_part_of_the_way_gives_the_cause(run):
    np.save("x.npy", np.tile(X, (500, 1)))
    assert run("x.npy --labels l.npy --method exact")[0] == 0
    before = contents()
    with limited("RLIMIT_FSIZE", 1 << 20):
        status, lines = run("x.npy --labels l.npy --method exact --seed 2")
    assert (status, lines[-1]) == (1, "gpuseed: error: cannot write l.npy: File too large")
    assert contents() == before


def signalled_in(function, name, handler="SIG_DFL"):
    """The status of a run that gets the signal in each call of that function of `os`."""
    script = f"""if True:
        import os, signal, sys, gpuseed.cli
        signal.signal(signal.{name}, signal.{handler})
        original = os.{function}
        os.{function} = lambda *a: (signal.raise_signal(signal.{name}), original(*a))
        sys.exit(gpuseed.cli.main("x.npy -k5 -o c.npy --labels l.npy --device cpu".split()))
    """
    return without_gpu("-c", script).returncode


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_while_writing_leaves_no_file(name):
    assert signalled_in("fsync", name) == -getattr(signal, name)
    assert os.listdir() == ["x.npy"]


@posix
def test_a_signal_between_the_renames_leaves_both_results():
    assert signalled_in("replace", "SIGTERM") == -signal.SIGTERM
    assert sorted(os.listdir()) == ["c.npy", "l.npy", "x.npy"]


@posix
def test_nohup_is_honoured():
    assert signalled_in("fsync", "SIGHUP", "SIG_IGN") == 0
    assert sorted(os.listdir()) == ["c.npy", "l.npy", "x.npy"]
