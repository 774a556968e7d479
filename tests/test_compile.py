"""The kernels compile for real GPUs, without warnings or register spills.

Both compilers build every kernel for sm_90, and every tile for each architecture. After a change to
a kernel, set GPUSEED_TEST_EVERY_VARIANT=1 to build every element type and precision too.
"""

import itertools
import os
import re

import pytest

from benchmarks.instructions import count_tile
from gpuseed.backends.cuda import kernels, tiles
from tests import nvrtc

pytestmark = pytest.mark.compile
needs_disassembler = pytest.mark.skipif(not nvrtc.disassembler(), reason="needs nvdisasm")

NARROW = ["float32", "float16", "bfloat16", "uint8", "int8", "int16", "uint16"]
WIDE = ["float64", "int32", "uint32", "int64", "uint64"]
TYPICAL = {"float32": ["float32", "bfloat16", "uint8"], "float64": ["float64", "float32"]}
ARCHITECTURES = [90, 75, 80, 89, 100, 120]
FILES = sorted({file for file, _ in kernels.signatures().values()})


def every_variant(file, architecture):
    """(precision, variant) pairs, the most used first."""
    source, reals = kernels.source(file), ["float32", "float64"]
    if "ELEMENT" not in source:
        variant = tiles.tensor_rings(architecture).variant if "STAGES" in source else ""
        return [(real, variant) for real in reals]
    # Centers and shards of any type may meet rows of either precision.
    pairs = [(real, f"ELEMENT={e}") for real in reals for e in NARROW + WIDE]
    if "MICRO" not in source:
        return pairs
    sizes = {"float32": [8, 4], "float64": [4]}
    return [(real, f"{element} MICRO={size}") for real, element in pairs for size in sizes[real]]


def is_typical(file, real, variant):
    """Registers follow an element's size more than its type, so one kernel tries all the types."""
    if "ELEMENT" not in variant or (file, real) == ("gather.cu", "float32"):
        return True
    return variant.split()[0].removeprefix("ELEMENT=") in TYPICAL[real]


def variants(major, architecture, file):
    is_tile = file.startswith(("tile_", "tensor_"))
    first, *others = every_variant(file, architecture)
    if os.environ.get("GPUSEED_TEST_EVERY_VARIANT"):
        return [first, *others] if architecture == 90 else [first]
    if architecture == 90:  # The two compilers take the others in turn.
        return [first, *[other for other in others if is_typical(file, *other)][major % 2 :: 2]]
    return [first] if is_tile or (major, architecture) in [(12, 75), (13, 120)] else []


def build(major, architecture, file, real, variant):
    if nvrtc.library(major) is None:
        if os.environ.get("CI"):
            pytest.fail(f"NVRTC {major} is not installed")
        pytest.skip(f"needs NVRTC {major}")
    options = kernels.options(real, variant)
    return nvrtc.compile_cubin(major, kernels.source(file), options, architecture)


@pytest.mark.parametrize(
    ("major", "architecture", "file"),
    [case for case in itertools.product([12, 13], ARCHITECTURES, FILES) if variants(*case)],
)
def test_compiles_without_spills(major, architecture, file):
    for real, variant in variants(major, architecture, file):
        _, log = build(major, architecture, file, real, variant)
        assert "warning" not in log, log
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, f"{real} {variant}\n{log}"


@needs_disassembler
@pytest.mark.parametrize(
    ("file", "variant", "instructions"),
    [
        *(("paired_distances.cu", f"ELEMENT={e}", ["LDG.E.128"]) for e in NARROW[:5]),
        ("refine.cu", "ELEMENT=bfloat16", ["LDG.E.128"]),
        ("tile_nearest.cu", "ELEMENT=float32 MICRO=8", ["LDS.128", "FFMA"]),
    ],
)
def test_machine_code_has_the_intended_instructions(file, variant, instructions):
    listing = nvrtc.disassemble(build(13, 90, file, "float32", variant)[0])
    assert [instruction for instruction in instructions if instruction not in listing] == []


@needs_disassembler
@pytest.mark.skipif(not nvrtc.library(13), reason="needs NVRTC 13")
@pytest.mark.parametrize("architecture", [75, 89, 90])
def test_tensor_tile_spends_its_instructions_on_hmma(architecture):
    """There is no count unless the loop has all its HMMA, and from sm_80 on its cp.async."""
    counts = count_tile(architecture, (1, 16) if architecture == 75 else (1,))
    assert counts.ending / 2 <= 200  # For 64 pairs.
    assert counts.totals[0] < counts.totals[1] <= 4.5 * counts.products
    assert counts.totals == sorted(counts.totals)
    assert counts.resident_blocks == 2
