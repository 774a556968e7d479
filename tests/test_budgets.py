"""Host waits and launches on an H100, which bound how fast a small call can be.

The budgets of whole calls are about a third above the counts, and those of iterations are the
design's. benchmarks/counts.py holds larger shapes to theirs.
"""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import gpuseed
from benchmarks.counts import H100, counted, per_lloyd_iteration, per_local_iteration
from gpuseed.algorithms import neighbours
from gpuseed.algorithms.kmeans import local
from gpuseed.backends.cuda import sorting
from gpuseed.backends.cuda.devices import hardware
from gpuseed.tuning import tuned
from tests.calls import call, whole_numbers
from tests.devices import needs_emulator, to_gpu
from tests.emulator import counters, settings
from tests.tuning import filter_fields

pytestmark = needs_emulator

X = whole_numbers(30_000, 16)


@pytest.fixture(autouse=True)
def h100():
    hardware.cache_clear()
    with settings.override(**H100):
        yield
    hardware.cache_clear()


@pytest.mark.parametrize(
    ("name", "k", "waits", "launches", "kilobytes"),
    [
        ("afkmc2", 256, 14, 52, 5),
        ("afkmc2", 1024, 20, 90, 22),
        ("exact", 256, 3, 20, 2),
        ("exact", 4096, 11, 68, 140),
        ("greedy", 256, 47, 380, 400),
        ("assign", 256, 4, 11, 2),
        ("squared_distances", 16, 4, 7, 1),
    ],
)
def test_a_call_on_resident_rows(name, k, waits, launches, kilobytes):
    rows = to_gpu(X)
    counters.reset()
    call(name, rows, X[:k])
    assert counters.host_waits <= waits
    assert 0 < counters.launches <= launches, counters.launches_by_name
    assert counters.bytes_to_host <= 1000 * kilobytes


def test_a_call_on_a_gpu_does_not_import_numba():
    program = """
from tests import emulator
emulator.install()
import sys, cupy, numpy, gpuseed
X = cupy.asarray(numpy.random.default_rng(0).random((300, 4), numpy.float32))
for algorithm in "lloyd", "local":
    gpuseed.kmeans(X, 5, algorithm=algorithm, max_iter=4)
gpuseed.assign(X, gpuseed.afkmc2(X, 5))
print([name for name in ("numba", "gpuseed.backends.cpu") if name in sys.modules])
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], text=True
    )
    assert printed.strip() == "[]"


@pytest.mark.parametrize(("k", "filtered"), [(8, False), (64, True), (1100, True)])
def test_an_iteration_of_lloyd_whatever_the_rows(k, filtered):
    # So little scratch memory would show any pass that goes block by block.
    with tuned(**filter_fields(filtered), scratch_bytes=1 << 16):
        few, many = (per_lloyd_iteration(to_gpu(X[:n]), X[:k]) for n in (2 * k + 100, 2 * k + 6000))
    assert 0 < many.launches <= min(few.launches, 25)
    assert many.waits == 1
    assert many.bytes_to_host == few.bytes_to_host <= 4096


@pytest.mark.parametrize(
    ("n", "k", "pivots", "samples"),
    [
        pytest.param(3000, 20, False, False, id="all centers"),
        pytest.param(3000, 140, False, False, id="lists"),
        pytest.param(3000, 140, True, False, id="pivots"),
        pytest.param(36_000, 140, True, True, id="pivots and samples"),
    ],
)
def test_an_iteration_of_local_search(n, k, pivots, samples, monkeypatch):
    # These centers then take the paths of thousands: lists, a descent, and two passes of a sort.
    monkeypatch.setattr(sorting, "MAX_DIGIT_BITS", 5)
    fields = {"neighbours": 32, "descent_centers": 32, "max_exact_lists": 50 if pivots else k}
    with (
        tuned(**filter_fields(True), **fields, min_sample_work=1),
        mock.patch.object(neighbours, "tasks_for", wraps=neighbours.tasks_for) as by_pivot,
        mock.patch.object(local, "density_for", wraps=local.density_for) as for_sample,
    ):
        counts = per_local_iteration(to_gpu(whole_numbers(n, 16)), k, max_iter=20)
    assert (by_pivot.called, for_sample.called) == (pivots, samples)
    assert 0 < counts.launches <= 40
    assert counts.waits <= 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_assign_reads_bfloat16_in_place_whatever_the_rows(metric, monkeypatch):
    torch = pytest.importorskip("torch")
    from tests.fake_tensors import FakeCuda

    cuda, host = FakeCuda(monkeypatch), whole_numbers(8000, 128)
    tensor = cuda.put(torch.tensor(host, dtype=torch.bfloat16), 0)
    with tuned(**filter_fields(True), scratch_bytes=1 << 16):
        few, many = (
            counted(gpuseed.assign, tensor[:n], host[:64], metric=metric)[0] for n in (800, 8000)
        )
    assert 0 < many.launches <= min(few.launches, 30)
    assert many.waits == few.waits
    assert many.peak_bytes < 0.75 * host.nbytes  # A half-precision copy is allowed.
