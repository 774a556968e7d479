"""The GPU's sort by label against NumPy's stable sort."""

import numpy as np
import pytest

from gpuseed.backends import open_backend
from gpuseed.backends.cuda.devices import find_context
from tests.devices import needs_emulator, to_gpu
from tests.emulator import counters, settings


@pytest.fixture
def backend():
    backend = open_backend(find_context(0), np.dtype(np.float32))
    with backend.active():
        yield backend


def assert_sorts(backend, labels, k):
    on_gpu = to_gpu(labels.astype(np.int32))
    order, starts = (array.get() for array in backend.sort_by_label(on_gpu, k))
    assert order.dtype == starts.dtype == np.int32
    np.testing.assert_array_equal(order, labels.argsort(kind="stable"))
    np.testing.assert_array_equal(starts, [0, *np.bincount(labels, minlength=k).cumsum()])
    np.testing.assert_array_equal(on_gpu.get(), labels)


@pytest.mark.parametrize("n", [0, 1, 33, 512, 5001])
@pytest.mark.parametrize("k", [1, 2, 37, 1024, 1025])
def test_random_labels(backend, n, k):
    assert_sorts(backend, np.random.default_rng(0).integers(0, k, n), k)


def test_three_digits(backend):
    assert_sorts(backend, np.random.default_rng(0).integers(0, 1_100_000, 3000), 1_100_000)


def test_many_segments_with_few_distinct_labels(backend):
    with settings.override(interleave=True):
        assert_sorts(backend, np.random.default_rng(0).choice([0, 63, 64, 1299], 40_001), 1300)


@needs_emulator
@pytest.mark.parametrize(("k", "launches"), [(1024, 3), (1025, 5), (1 << 20, 5)])
def test_launches_waits_and_memory(backend, k, launches):
    labels = to_gpu(np.zeros(20_000, np.int32))
    counters.reset()
    before = counters.live_bytes
    backend.sort_by_label(labels, k)
    assert (counters.launches, counters.host_waits) == (launches, 0)
    assert counters.peak_bytes - before <= 11 * len(labels) + 9 * k
