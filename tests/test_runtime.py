"""How a call behaves in a program: its bar, Ctrl-C, and a lack of memory or of a GPU."""

import gc
import io
import pickle
import random
import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import gpuseed
from gpuseed import progress
from gpuseed.algorithms.seeding.bounds import Bounds
from gpuseed.backends.cpu import CpuBackend
from tests.calls import FUNCTIONS, WEIGHTED, assert_same, call, for_each, host, whole_numbers
from tests.devices import needs_emulator, to_gpu
from tests.emulator import counters, settings
from tests.programs import HANG_SECONDS, printed_by, python

X = whole_numbers(200, 6)
BARS = {
    "afkmc2": ["Seeding", "7/7"],
    "exact": ["Seeding", "7/7"],
    "greedy": ["Seeding", "7/7"],
    "assign": ["Assigning", "200/200"],
    "kmeans": ["Seeding", "7/7", "Clustering", "3/3"],
    "lloyd": ["Seeding", "7/7", "Clustering", "3/3"],
}


# The progress bar


def shown(monkeypatch, name, rows=X, *, terminal, delay, **options):
    """What a call writes to standard error."""
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    call(name, rows, X[:7], **options)
    return stream.getvalue()


@for_each(BARS)
@pytest.mark.parametrize("cut", [False, True], ids=["whole", "shards"])
def test_a_forced_bar_shows_anywhere_and_runs_to_its_end(name, cut, on, monkeypatch, capsys):
    rows = list(map(on.put, np.split(X, 2))) if cut else on.put(X)
    text = shown(monkeypatch, name, rows, terminal=False, delay=np.inf, progress=True)
    assert [part for part in BARS[name] if part not in text] == []
    assert text.endswith("\n")
    assert not capsys.readouterr().out


@for_each(BARS)
def test_a_bar_that_is_forced_off(name, monkeypatch):
    assert not shown(monkeypatch, name, terminal=True, delay=0, progress=False)


@for_each(FUNCTIONS)
def test_by_default_only_a_long_call_on_a_terminal_has_a_bar(name, monkeypatch):
    assert "100%" in shown(monkeypatch, name, terminal=True, delay=0)
    assert not shown(monkeypatch, name, terminal=True, delay=np.inf)
    assert not shown(monkeypatch, name, terminal=False, delay=0)


def test_a_bar_appears_in_the_middle_of_a_call(in_rounds, monkeypatch):
    update = Bounds.update

    def pass_the_delay(*arguments, **options):
        progress.DELAY_SECONDS = 0
        return update(*arguments, **options)

    monkeypatch.setattr(Bounds, "update", pass_the_delay)
    text = shown(monkeypatch, "afkmc2", terminal=True, delay=np.inf)
    assert ("0/7" in text, "1/7" in text, "7/7" in text) == (False, True, True)


@pytest.mark.parametrize("forced", [None, True])
@pytest.mark.parametrize("closed", [False, True], ids=["missing", "closed"])
def test_a_program_without_standard_error(closed, forced, monkeypatch):
    expected, stream = call("afkmc2", X, X[:7]), io.StringIO()
    stream.close()
    monkeypatch.setattr(sys, "stderr", stream if closed else None)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    assert_same(call("afkmc2", X, X[:7], progress=forced), expected)


def test_an_error_ends_the_line_of_the_bar(capsys):
    with pytest.raises(ValueError, match="NaN"):
        gpuseed.afkmc2(X * np.nan, 7, progress=True)
    assert capsys.readouterr().err.endswith("\n")


# Ctrl-C

INTERRUPTED = """
import atexit, signal, threading, numpy as np, gpuseed
from gpuseed.progress import Progress

def announce(self, rows, scanned=Progress.scanned, first=threading.Lock()):
    Progress.scanned = scanned
    if first.acquire(blocking=False):
        print("under way", flush=True)

def in_two_chunks(X):
    import dask.array
    return dask.array.from_array(X, (len(X) // 2, -1), name=False)

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
X = np.random.default_rng(0).integers(0, 256, (2_000_000, 64), np.uint8)
expected = gpuseed.afkmc2(X[:500], 9, random_state=0)
Progress.scanned = announce
try:
    gpuseed.{}
except KeyboardInterrupt:
    assert (gpuseed.afkmc2(X[:500], 9, random_state=0) == expected).all()
    # Exit waits for Dask's threads, so this is printed only once they have stopped too.
    atexit.register(print, "stopped")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(
    "long_call",
    [
        "afkmc2(X, 10**6, chain_length=200)",
        "kmeanspp(X, 10**6)",
        "assign(X, X[:200_000])",
        "assign(in_two_chunks(X), X[:200_000])",
        "kmeans(X, 200_000, init='random')",
        "kmeans(X, 200_000, init='random', algorithm='lloyd')",
    ],
)
def test_ctrl_c_stops_a_call_and_leaves_the_process_usable(long_call):
    if "chunks" in long_call:
        pytest.importorskip("dask.array")
    with python(INTERRUPTED.format(long_call)) as child:
        watchdog = threading.Timer(HANG_SECONDS, child.kill)
        watchdog.start()
        try:
            assert child.stdout.readline() == "under way\n"
            child.send_signal(signal.SIGINT)
            assert (child.stdout.read(), child.wait()) == ("stopped\n", 0)
        finally:
            watchdog.cancel()
            child.kill()


# Random numbers


@for_each(WEIGHTED)
@pytest.mark.parametrize("random_state", [None, 3])
def test_no_global_generator_is_touched(name, random_state, on):
    def states():
        torch = sys.modules.get("torch")
        in_torch = torch and torch.get_rng_state().tolist()
        return pickle.dumps((np.random.get_state(), random.getstate(), in_torch))

    before = states()
    call(name, on.put(X), X[:7], random_state=random_state)
    assert states() == before


# Memory


@pytest.fixture
def no_collector():
    """Memory must come back at once, not at the next collection of cycles."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@needs_emulator
@for_each(FUNCTIONS)
@pytest.mark.parametrize("put", [to_gpu, np.asarray], ids=["resident", "streamed"])
def test_out_of_gpu_memory(name, put, no_collector):
    rows = put(X)
    before, on_device = counters.live_bytes, counters.live_bytes_by_device[0]
    counters.reset()
    expected = [host(array) for array in call(name, rows, X[:7], device="cuda")]
    needed, failures = counters.peak_bytes - before, 0
    # The traceback keeps the public function's frame, and with it the centers that it was given.
    centers = 0 if name in WEIGHTED else X[:7].nbytes
    for share in 0, 0.2, 0.5, 0.8, 0.99:  # Each fails at another point of the call.
        with settings.override(memory_limit=on_device + int(share * needed)):
            try:
                assert_same(call(name, rows, X[:7], device="cuda"), expected)
            except MemoryError as error:
                failures += 1
                assert_explained(error, "Out of memory allocating")
                assert counters.live_bytes - before <= centers
        assert counters.live_bytes == before
    assert failures >= 3
    assert_same(call(name, rows, X[:7], device="cuda"), expected)


def assert_explained(error, amount):
    assert str(error).startswith(f"gpuseed ran out of memory. {amount}")
    assert "Free some memory, or keep X on the host or in a memmap" in str(error)


def test_a_result_too_large_for_any_host():
    rows = np.broadcast_to(np.float32(1), (1 << 38, 1))
    with pytest.raises(MemoryError) as caught:
        gpuseed.squared_distances(rows, np.ones((1 << 16, 1)))
    assert_explained(caught.value, "Unable to allocate 64.0 PiB")


def run_out(*_):
    raise MemoryError("Unable to allocate 1.00 EiB")  # tracemalloc would count a real attempt.


@for_each(["afkmc2", "greedy", "assign", "kmeans"])
def test_running_out_of_host_memory_frees_what_was_taken(
    name, in_rounds, no_collector, monkeypatch
):
    rows = whole_numbers(500_000, 2)
    call(name, X, X[:7])  # What is imported or compiled on first use stays.
    monkeypatch.setattr(CpuBackend, "totals", run_out)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError) as caught:
            call(name, rows, rows[:7])
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_explained(caught.value, "Unable to allocate 1.00 EiB")
    assert left < len(rows) < peak


# No GPU

WITHOUT_CUPY = """
import sys
sys.modules["cupy"] = None
import numpy as np, gpuseed

X = np.eye(4)
for name in "afkmc2", "kmc2", "kmeanspp", "kmeans", "assign", "squared_distances":
    function, second = getattr(gpuseed, name), X if name in ("assign", "squared_distances") else 2
    function(X, second)
    try:
        function(X, second, device="cuda")
    except RuntimeError as error:
        print(error)
"""


def test_cuda_without_cupy_says_what_to_install():
    errors = printed_by(python(WITHOUT_CUPY)).splitlines()
    assert len(errors) == 6
    assert all("needs CuPy" in error and "pip install" in error for error in errors)


@needs_emulator
@for_each(FUNCTIONS)
def test_cuda_without_a_gpu_is_an_error(name):
    with settings.override(device_count=0), pytest.raises(RuntimeError, match=r"No GPU.*'cpu'"):
        call(name, X, X[:7], device="cuda")
