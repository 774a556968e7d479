"""Host waits and launches on an H100, which bound how fast a small call can be.

The budgets are about a third above the counts. benchmarks/counts.py holds larger shapes to theirs.
"""

import pytest

from gpuseed.backends.cuda.devices import hardware
from tests.calls import call, whole_numbers
from tests.devices import needs_emulator, to_gpu
from tests.emulator import counters, settings

pytestmark = needs_emulator

X = whole_numbers(30_000, 16)


@pytest.fixture(autouse=True)
def h100():
    hardware.cache_clear()
    with settings.override(multiprocessors=132):
        yield
    hardware.cache_clear()


@pytest.mark.parametrize(
    ("name", "k", "waits", "launches"),
    [
        ("afkmc2", 256, 14, 60),
        ("afkmc2", 1024, 20, 96),
        ("exact", 256, 3, 23),
        ("exact", 4096, 11, 75),
        ("greedy", 256, 47, 380),
        ("assign", 256, 4, 15),
        ("squared_distances", 16, 4, 7),
    ],
)
def test_a_call_on_resident_rows(name, k, waits, launches):
    rows = to_gpu(X)
    counters.reset()
    call(name, rows, X[:k])
    assert counters.host_waits <= waits
    assert 0 < counters.launches <= launches, counters.launches_by_name
    assert counters.bytes_to_host < X.nbytes / 10


def test_an_iteration_of_lloyd():
    rows, counts = to_gpu(X), []
    for iterations in 2, 4:
        counters.reset()
        call("kmeans", rows, X[:64], init=X[:64], max_iter=iterations, tol=0)
        counts.append((counters.host_waits, counters.launches))
    waits, launches = ((more - fewer) / 2 for fewer, more in zip(*counts, strict=True))
    assert waits <= 2
    assert 0 < launches <= 25
