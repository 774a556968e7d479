"""Compiles kernels/*.cu on first use, and launches them with checked arguments.

CuPy passes whatever it is given, so each argument is held against the kernel's own signature.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .devices import cupy

_PACKAGE = Path(__file__).resolve().parents[2]
FOLDER = next(path for path in (_PACKAGE / "kernels", _PACKAGE.parent / "kernels") if path.is_dir())

_C_TYPES = {"float32": "float", "float64": "double"}
_NUMPY_TYPES: dict[str, Any] = {
    "bool": np.bool_,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
    "float": np.float32,
    "double": np.float64,
    "void": None,
}
_NULL = np.uint64(0)  # Some CuPy releases pass garbage for None.
_KERNEL = re.compile(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\((.*?)\)", re.S)
_PARAMETER = re.compile(r"\s*(?:const )?([\w ]+?)(\*?) (?:__restrict__ )?(\w+)$")
_PARAMETER_GROUP = re.compile(r"#define (\w+_PARAMETERS)\b(.*)")


@functools.cache
def source(file: str) -> str:
    """A file with its headers joined in, since CuPy's disk cache cannot see into headers."""
    text = (FOLDER / file).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"', lambda include: source(include[1]), text)


@functools.cache
def signatures() -> dict[str, tuple[str, str]]:
    """Each kernel's file and parameter list, with groups such as TASK_PARAMETERS written out."""
    headers = "".join(path.read_text(encoding="utf-8") for path in FOLDER.glob("*.cuh"))
    groups = dict(_PARAMETER_GROUP.findall(headers.replace("\\\n", "")))
    return {
        name: (path.name, re.sub(r"\w+_PARAMETERS", lambda group: groups[group[0]], parameters))
        for path in sorted(FOLDER.glob("*.cu"))
        for name, parameters in _KERNEL.findall(path.read_text(encoding="utf-8"))
    }


def options(real: str, variant: str) -> tuple[str, ...]:
    """Compiler options. `variant` has further definitions, such as "ELEMENT=uint8 MICRO=8"."""
    return ("--std=c++17", f"-DREAL={_C_TYPES[real]}", *(f"-D{item}" for item in variant.split()))


@functools.cache
def _module(file: str, real: str, variant: str) -> Any:
    return cupy().RawModule(code=source(file), options=options(real, variant))


def _checker(kernel: str, parameter: str, real: str) -> Callable[[Any], Any]:
    c_type, pointer, name = _PARAMETER.findall(parameter)[0]
    scalar = _NUMPY_TYPES[_C_TYPES[real] if c_type == "real" else c_type]
    if not pointer:
        return scalar  # NumPy refuses an integer that does not fit.
    dtype, device_array = None if scalar is None else np.dtype(scalar), cupy().ndarray

    def check(array: Any) -> Any:
        if array is None:
            return _NULL
        if isinstance(array, device_array) and (
            dtype is None or (array.dtype == dtype and array.flags.c_contiguous)
        ):
            return array
        raise TypeError(f"{kernel}: {name} must be a contiguous device array of {c_type}")

    return check


class Kernel:
    def __init__(self, name: str, real: str, variant: str, shared_bytes: int) -> None:
        file, parameters = signatures()[name]
        self._function = _module(file, real, variant).get_function(name)
        self._checkers = [_checker(name, parameter, real) for parameter in parameters.split(",")]
        self._shared_bytes = shared_bytes
        if shared_bytes:
            self._function.max_dynamic_shared_size_bytes = shared_bytes

    def __call__(self, grid: tuple[int, ...], threads: int, *arguments: Any) -> None:
        checked = tuple(
            [check(argument) for check, argument in zip(self._checkers, arguments, strict=True)]
        )
        if 0 not in grid:  # CuPy would run one block.
            self._function(grid, (threads,), checked, shared_mem=self._shared_bytes)


@functools.cache
def load_kernel(device: int, name: str, real: str, variant: str, shared_bytes: int) -> Kernel:
    """`device` must be the current one: a function's attributes are set per device."""
    return Kernel(name, real, variant, shared_bytes)
