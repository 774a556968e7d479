"""At any width, a call stays within the memory that docs/api.md promises."""

import numpy as np
import pytest

from tests.calls import FITS, FUNCTIONS, call, for_each, peak_bytes
from tests.devices import needs_emulator, to_gpu
from tests.emulator import counters


def overlapping_rows(n, d, dtype):
    """They take no memory."""
    values = np.random.default_rng(0).integers(0, 16, n + d - 1).astype(dtype)
    return np.lib.stride_tricks.sliding_window_view(values, d)


@for_each(FUNCTIONS)
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"),
    [(4000, 20_000, 2, "f2"), (600, 65_536, 3, "i4"), (10**6, 1, 3, "f2")],
)
def test_on_the_host(name, n, d, k, dtype, tune):
    tune(max_copy_bytes=0)  # Copies that only save time are made if memory is free.
    X, itemsize = overlapping_rows(n, d, dtype), 8 if dtype == "i4" else 4
    sample, sums = 32 * k * d * itemsize, 5 * k * d * 8
    per_row = 100 if name in FITS else 24
    allowed = (256 << 20) + per_row * n + sample * (name in ["greedy", *FITS]) + sums
    assert peak_bytes(lambda: call(name, X, X[:k])) < allowed


@needs_emulator
@for_each([name for name in FUNCTIONS if name != "greedy"])
def test_on_a_gpu_blocks_shrink_with_the_width(name, tune):
    tune(scratch_bytes=1 << 17, max_copy_bytes=0)
    X = np.array(overlapping_rows(300, 2000, "f2"))
    rows, before = to_gpu(X), counters.live_bytes + X.nbytes
    counters.reset()
    call(name, rows, X[:2], **({"init": "exact"} if name in FITS else {}))
    assert counters.peak_bytes - before < X.nbytes
