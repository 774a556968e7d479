"""A child that is forked while another thread is in a call can make calls of its own."""

import os
import subprocess

import pytest

from tests.programs import printed_by, python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# The other thread stops on entering the named function, until the fork is under way or done.
FORK = """
import faulthandler, os, sys, threading, warnings
import numpy as np
import gpuseed
from gpuseed.tuning import tuned

file, function, work = sys.argv[1:]
reached, resume = threading.Event(), threading.Event()
X = np.random.default_rng(0).random((3000, 4), np.float32)

def fit():
    with tuned(piece_work=1e3, max_short_work=0):
        weights = np.ones(len(X))
        return gpuseed.kmeans(X, 5, sample_weight=weights, random_state=0).inertia

def pick_a_row():
    return gpuseed.kmc2(X, 1, afkmc2=False, random_state=0).sum()

def stop_there(frame, event, _):
    if frame.f_code.co_name == function and frame.f_code.co_filename.endswith(file):
        sys.setprofile(None)
        reached.set()
        resume.wait()

def in_thread():
    sys.setprofile(stop_there)
    print(globals()[work](), flush=True)

warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
thread = threading.Thread(target=in_thread, daemon=True)
thread.start()
assert reached.wait(120)
if work == "pick_a_row":  # The fork has to wait for it. This is the first hook to run.
    os.register_at_fork(before=resume.set)
if not (child := os.fork()):
    faulthandler.dump_traceback_later(120, exit=True)
    print(globals()[work](), flush=True)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
resume.set()
thread.join()
"""


@pytest.mark.parametrize(
    ("file", "function", "work"),
    [
        ("progress.py", "scanned", "fit"),
        ("sampling.py", "mass_table", "fit"),
        ("shard.py", "weight_table", "fit"),
        ("numba/core/config.py", "<module>", "pick_a_row"),
        ("numba/core/compiler.py", "compile_extra", "pick_a_row"),
    ],
    ids=["in a pass", "in a table", "in a cached property", "importing", "compiling"],
)
def test_parent_and_child_both_finish(file, function, work, tmp_path):
    env = {"NUMBA_CACHE_DIR": str(tmp_path)} if function == "compile_extra" else {}
    child = python(FORK, file, function, work, env=env, stderr=subprocess.STDOUT)
    first, second = printed_by(child).splitlines()
    assert float(first) == float(second)


UNGUARDED_IMPORTS = """
import contextlib, io, sys
import numpy as np
import gpuseed
from gpuseed.backends.threads import no_fork
from gpuseed.tuning import tuned

class Finder:
    def find_spec(name, *_):
        if not no_fork._is_owned():
            print(name)

X = np.arange(6000, dtype=np.float32).reshape(-1, 2) % 97
sys.meta_path.insert(0, Finder)
with tuned(piece_work=1e3), contextlib.redirect_stderr(io.StringIO()):
    for init in "auto", "random", "afkmc2":
        gpuseed.kmeans([X, X], 5, init=init, random_state=0, progress=True)
    gpuseed.kmeans(X, 200, algorithm="lloyd")
    gpuseed.squared_distances(X, X[:5])
"""


def test_every_import_in_a_call_holds_off_a_fork():
    """A child would wait for ever on a module that another thread had half imported."""
    assert printed_by(python(UNGUARDED_IMPORTS)).split() == []
