"""Every kernel variant compiles for real GPUs, without warnings or register spills."""

import os
import re
import subprocess

import pytest

from gpuseed.backends.cuda import kernels
from tests import nvrtc

pytestmark = pytest.mark.compile

NARROW = ["float32", "float16", "bfloat16", "uint8", "int8", "int16", "uint16"]
WIDE = ["float64", "int32", "uint32", "int64", "uint64"]
FILES = sorted({file for file, _ in kernels.signatures().values()})


def needs_tensor_cores(file):
    return file.startswith("tensor_") or file == "pack.cu"


def variants(file):
    """(precision, variant) pairs, the most used first."""
    if "ELEMENT" in kernels.source(file):
        # Centers and shards of any type may meet rows of either precision.
        return [(real, f"ELEMENT={e}") for real in ("float32", "float64") for e in NARROW + WIDE]
    if "MICRO" in kernels.source(file):
        return [("float32", "MICRO=8"), ("float32", "MICRO=4"), ("float64", "MICRO=4")]
    return [("float32", "")] + ([] if needs_tensor_cores(file) else [("float64", "")])


def build(major, architecture, file, real, variant):
    if nvrtc.library(major) is None:
        if os.environ.get("CI"):
            pytest.fail(f"NVRTC {major} is not installed")
        pytest.skip(f"needs NVRTC {major}")
    options = kernels.options(real, variant)
    return nvrtc.compile_cubin(major, kernels.source(file), options, architecture)


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize(
    ("architecture", "file"),
    [
        (architecture, file)
        for architecture in (90, 75, 80, 89, 100, 120)
        for file in FILES
        if architecture >= 80 or not needs_tensor_cores(file)
    ],
)
def test_compiles_without_spills(major, architecture, file):
    for real, variant in variants(file)[: None if architecture == 90 else 1]:
        _, log = build(major, architecture, file, real, variant)
        assert "warning" not in log, log
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, f"{real} {variant}\n{log}"


@pytest.mark.parametrize(
    ("file", "variant", "instructions"),
    [
        *(("paired_distances.cu", f"ELEMENT={e}", ["LDG.E.128"]) for e in NARROW[:5]),
        ("tile_minimum.cu", "MICRO=8", ["LDS.128", "FFMA"]),
        ("tensor_nearest.cu", "", ["HMMA.16816.F32", "LDSM", "LDGSTS"]),
    ],
)
def test_machine_code_has_the_intended_instructions(tmp_path, file, variant, instructions):
    disassembler = nvrtc.nvidia_file("*/bin/nvdisasm")
    if disassembler is None:
        pytest.skip("needs nvdisasm")
    cubin = tmp_path / "kernel.cubin"
    cubin.write_bytes(build(13, 90, file, "float32", variant)[0])
    listing = subprocess.check_output([disassembler, cubin], text=True)
    assert [instruction for instruction in instructions if instruction not in listing] == []
