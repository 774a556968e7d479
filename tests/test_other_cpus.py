"""The CPU's distance tests again, compiled for narrower instruction sets than this CPU's."""

import pytest

from gpuseed.backends.cpu.simd import FEATURES
from tests.programs import printed_by, python

AVX2 = ["sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2"]
# Numba's name, the features, the bytes in a register, and whether the 8-bit filter runs.
CPUS = {
    "avx2": ("haswell", AVX2, 32, False),
    "avx-vnni": ("haswell", [*AVX2, "avxvnni"], 32, True),
    "generic": ("generic", [], 16, False),
}
TESTS = """
import sys, pytest
from gpuseed.backends.cpu import registers, simd

assert [str(simd.REGISTER_BYTES), str(registers.HAS_BYTE_PRODUCTS)] == sys.argv[1:]
# A CPU with the filter differs from AVX2 in nothing else.
names = ["byte_filter"] if registers.HAS_BYTE_PRODUCTS else ["distances", "tile_operations"]
files = [f"tests/test_{name}.py" for name in names]
sys.exit(pytest.main([*files, "-q", "-p", "no:cacheprovider", "-k", "cpu or byte_filter"]))
"""


@pytest.mark.parametrize("cpu", CPUS)
def test_distances(cpu):
    name, features, *expected = CPUS[cpu]
    if missing := set(features) - FEATURES:
        pytest.skip(f"this CPU lacks {sorted(missing)}")
    env = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": ",".join(f"+{f}" for f in features)}
    assert " passed" in printed_by(python(TESTS, *map(str, expected), env=env))
