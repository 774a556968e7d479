"""Tuning records under which small inputs reach every block size and code path."""

import contextlib
import math

import pytest

from gpuseed.backends.cuda import CudaBackend
from gpuseed.backends.cuda.devices import hardware
from gpuseed.tuning import tuned

# Small inputs are then seeded as large ones are.
IN_ROUNDS = {"max_short_work": 0, "max_unsampled_work": 0}

BLOCK_SIZES = {
    "default": {},
    "short windows": {"round_work": 1e4, "piece_work": 1e4},
    "long windows": {"round_work": 1e11},
    "little memory": {"scratch_bytes": 1 << 16, "max_suppressed": 40},
}


def filter_fields(wanted):
    """Low-precision products go first always or never, where the hardware has them."""
    fields = "min_filter_centers", "min_filter_columns", "min_filter_work"
    return dict.fromkeys(fields, 1 if wanted else math.inf) | IN_ROUNDS


@contextlib.contextmanager
def tensor_path(monkeypatch, wanted=True):
    """Forces the choice, and fails unless a tensor kernel then runs, or none does."""
    if wanted and hardware(0).capability < 75:
        pytest.skip("needs tensor cores")
    names, load = set(), CudaBackend.kernel

    def noting(backend, name, *variant, **options):
        names.add(name)
        return load(backend, name, *variant, **options)

    monkeypatch.setattr(CudaBackend, "kernel", noting)
    with tuned(**filter_fields(wanted)):
        yield
    assert any(name.startswith("tensor_") for name in names) == wanted, names
