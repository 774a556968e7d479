"""When Numba is imported, what it compiles, and where that is kept."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gpuseed.backends.cpu.compiler import NOTICE
from tests.programs import ROOT, printed_by, python

# Two small kernels, the first of which has a signature for each dtype.
LITTLE = """
import sys, numpy as np
from gpuseed.backends import open_backend

values = np.arange(5, dtype=sys.argv[1])
backend = open_backend(None, values.dtype)
total = backend.totals(backend.mass_table(None, values)).potential
print(total, *backend.load(backend.dense(values[:, None]), np.array([3]))[0])
"""
ANSWER = "10.0 3.0\n"
EVERYTHING = """
import numpy as np
from tests.calls import FUNCTIONS, call, whole_numbers

X = whole_numbers(600, 20, np.uint8)
for name in FUNCTIONS:
    call(name, X, X[:9], progress=False)
"""


def on_a_terminal(script, *arguments, **options):
    """What it prints, and the lines of its standard error."""
    ours, theirs = pytest.importorskip("pty").openpty()
    with open(ours) as terminal:
        child, lines = python(script, *arguments, stderr=theirs, **options), []
        os.close(theirs)
        printed = printed_by(child)
        with contextlib.suppress(OSError):  # Linux's end of file.
            for line in terminal:
                lines.append(line.strip())
    return printed, lines


def test_a_terminal_gets_one_line_and_only_at_first(tmp_path):
    env = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert on_a_terminal(LITTLE, "f4", env=env) == (ANSWER, [NOTICE])
    assert on_a_terminal(LITTLE, "f4", env=env) == (ANSWER, [])


def test_a_later_process_compiles_nothing_for_any_function():
    exec(EVERYTHING, {})
    slow_import = "import sys; print('numba.np.arraymath' in sys.modules)"  # It loads scipy.linalg.
    assert on_a_terminal(EVERYTHING + slow_import) == ("False\n", [])


def test_an_install_with_nowhere_to_write(tmp_path):
    """Files stand where the folders would go, since permissions do not stop root."""
    package, blocked = tmp_path / "gpuseed", str(tmp_path / "file" / "folder")
    shutil.copytree(ROOT / "gpuseed", package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    shutil.copytree(ROOT / "kernels", package / "kernels")
    (tmp_path / "file").touch()
    env = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    script = f"{LITTLE}print(sys.modules['gpuseed'].__path__[0])"
    printed, lines = on_a_terminal(script, "f4", env=env, cwd=tmp_path)
    assert (printed, lines) == (f"{ANSWER}{package}\n", [NOTICE])
    assert not list(tmp_path.rglob("*.nb?"))


# Each has read the cache's index before either writes to it.
IN_STEP = """
from numba.core.caching import IndexDataCacheFile

def save_index(*arguments, save=IndexDataCacheFile._save_index):
    IndexDataCacheFile._save_index = save
    print("ready", flush=True)
    input()
    save(*arguments)

IndexDataCacheFile._save_index = save_index
"""


def test_processes_that_compile_at_the_same_moment(tmp_path):
    env, dtypes = {"NUMBA_CACHE_DIR": str(tmp_path)}, ["f4", "f8"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT}
    children = [python(IN_STEP + LITTLE, dtype, env=env, **pipes) for dtype in dtypes]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 2
    for child in children:
        child.stdin.write("\n")
    assert list(map(printed_by, children)) == [ANSWER] * 2  # A pipe gets no notice.
    for dtype in dtypes:
        assert on_a_terminal(LITTLE, dtype, env=env) == (ANSWER, [])


def test_a_damaged_cache_is_compiled_again(tmp_path):
    env = {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed_by(python(LITTLE, "f4", env=env))
    for pattern in "*sum_blocks*.nbi", "*gather*.nbc":
        next(Path(tmp_path).rglob(pattern)).write_bytes(b"")
    assert on_a_terminal(LITTLE, "f4", env=env) == (ANSWER, [NOTICE])
    assert on_a_terminal(LITTLE, "f4", env=env) == (ANSWER, [])


ON_A_GPU = """
import sys, gpuseed
from tests.calls import FUNCTIONS, call, whole_numbers
from tests.devices import prepare_cuda, to_gpu

prepare_cuda()
X = whole_numbers(60, 4)
for name in FUNCTIONS:
    call(name, to_gpu(X), X[:4], X[:, 0])
    call(name, [to_gpu(X), to_gpu(X)], X[:4])
    call(name, X, X[:4], device="cuda")
print(*{"numba", "llvmlite"} & set(sys.modules))
"""


def test_neither_the_import_nor_a_call_on_a_gpu_imports_numba():
    assert printed_by(python(ON_A_GPU)).split() == []
