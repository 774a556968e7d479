"""Sets the constants that choose block sizes and code paths, so that small inputs reach all."""

import contextlib

import pytest

from gpuseed.algorithms import proposal
from gpuseed.backends.cpu import CpuBackend
from gpuseed.backends.cuda import CudaBackend, tiles
from gpuseed.backends.cuda.devices import hardware
from gpuseed.backends.interface import Backend

BLOCK_SIZES = {
    "default": {},
    "short windows": {"round_work": 1e4},
    "long windows": {"round_work": 1e11},
    "little memory": {"scratch_bytes": 1 << 16, "max_suppressed": 40},
}


def set_backends(monkeypatch, **constants):
    for backend in Backend, CpuBackend, CudaBackend:
        for name, value in constants.items():
            monkeypatch.setattr(backend, name, value, raising=False)


def set_max_rejections(monkeypatch, steps):
    if steps:
        monkeypatch.setattr(proposal, "MIN_REJECTIONS", steps)
        monkeypatch.setattr(proposal, "MAX_WINDOW_VALUES", 0)


def use_tensor_cores(monkeypatch, wanted):
    """Always or never, where the hardware and the precision allow a choice."""
    for name in "CENTERS", "COLUMNS", "WORK":
        monkeypatch.setattr(tiles, f"TENSOR_MIN_{name}", 1 if wanted else float("inf"))


@contextlib.contextmanager
def tensor_path(monkeypatch, wanted=True):
    """Forces the choice, and fails unless a tensor kernel then runs, or none does."""
    if wanted and hardware(0).capability < 80:
        pytest.skip("needs tensor cores")
    use_tensor_cores(monkeypatch, wanted)
    names, load = set(), CudaBackend.kernel

    def noting(backend, name, *variant, **options):
        names.add(name)
        return load(backend, name, *variant, **options)

    monkeypatch.setattr(CudaBackend, "kernel", noting)
    yield
    assert any(name.startswith("tensor_") for name in names) == wanted, names
