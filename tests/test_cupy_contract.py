"""Every name and parameter that the stand-in offers exists in the installed CuPy.

CuPy imports without a driver. The comparison runs in a subprocess, because this process may have
the stand-in in its place.
"""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import emulator
from tests.emulator import arrays, kernels, memory

NO_CUPY = 77
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__len__", "__dlpack__", "__dlpack_device__"}
CYTHON_TYPE = re.compile(r"(?<=[(,])\s*\w+ (?=\w)")
CYTHON_DEFAULT = re.compile(r"=(?:\(\)|[^,)]+)")


def parameters_of(function):
    """Return the positional parameters in order, and the names that work as keywords."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        signature = signature_in_docstring(function)
    parameters = [p for p in signature.parameters.values() if p.name not in ("self", "cls")]
    positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    return positional, {*positional, *(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)}


def signature_in_docstring(function):
    """Read the signature that Cython embeds, or the fuller one that CuPy writes after it."""
    pattern = rf"^(?:\w+\.)?{function.__name__}(\(.*\))"
    declarations = re.findall(pattern, function.__doc__, re.MULTILINE)
    text = CYTHON_DEFAULT.sub("", CYTHON_TYPE.sub("", declarations[-1].replace("\\", "")))
    arguments = ast.parse(f"def f{text}: ...").body[0].args
    kind = inspect.Parameter
    return inspect.Signature(
        [kind(a.arg, kind.POSITIONAL_OR_KEYWORD) for a in arguments.args]
        + [kind(a.arg, kind.KEYWORD_ONLY) for a in arguments.kwonlyargs]
    )


def parameter_differences(path, ours, real):
    positional, keywords = parameters_of(ours)
    if keywords:
        real_positional, real_keywords = parameters_of(real)
        if positional != real_positional[: len(positional)] or not keywords <= real_keywords:
            yield f"{path} takes {positional}, {keywords}, not {real_positional}, {real_keywords}"


def member_differences(path, ours, real):
    for name in vars(ours):
        if name.startswith("_") and name not in PROTOCOLS:
            continue
        member, member_path = getattr(ours, name), f"{path}.{name}"
        if not hasattr(real, name):
            yield f"{member_path} does not exist"
        elif inspect.ismodule(member):
            yield from member_differences(member_path, member, getattr(real, name))
        elif inspect.isroutine(member):
            yield from parameter_differences(member_path, member, getattr(real, name))
        elif inspect.isclass(member):
            yield from parameter_differences(member_path, member, getattr(real, name))
            # A stream's `ptr` is set on the instance, and only the null stream needs no driver.
            example = getattr(getattr(real, name), "null", getattr(real, name))
            yield from member_differences(member_path, member, example)


def differences(cupy, cupyx):
    yield from member_differences("cupy", emulator.cupy, cupy)
    yield from member_differences("cupyx", emulator.cupyx, cupyx)
    yield from member_differences("RawKernel", kernels.RawKernel, cupy.RawKernel)
    yield from member_differences("MemoryPointer", memory.MemoryPointer, cupy.cuda.MemoryPointer)
    yield from member_differences("Flags", arrays.Flags, cupy._core.flags.Flags(True, True, True))
    for name in emulator.cupy.cuda.Device().attributes:
        if not hasattr(cupy.cuda.runtime, f"cudaDevAttr{name}"):
            yield f"the device attribute {name} does not exist"


def test_stand_in_is_a_subset_of_cupy():
    result = subprocess.run(
        [sys.executable, "-m", "tests.test_cupy_contract"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == NO_CUPY:
        pytest.skip("CuPy is not installed")
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    try:
        import cupy
        import cupyx
    except ModuleNotFoundError:
        sys.exit(NO_CUPY)
    assert cupy is not emulator.cupy
    sys.exit("\n".join(differences(cupy, cupyx)) or 0)
