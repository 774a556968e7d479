"""Compiles kernels for a GPU with NVRTC, which needs no driver."""

import ctypes
import functools
import importlib.util
import subprocess
import tempfile
from pathlib import Path

# What CuPy adds to the loader's options.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


def nvidia_file(pattern):
    """A file from NVIDIA's wheels, or None."""
    spec = importlib.util.find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else []
    return next((path for folder in folders for path in Path(folder).glob(pattern)), None)


@functools.cache
def library(major):
    path = nvidia_file(f"*/lib/libnvrtc.so.{major}")
    if path is None:
        return None
    for builtins in path.parent.glob(f"libnvrtc-builtins.so.{major}.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def _read(nvrtc, program, what):
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return buffer.raw


@functools.cache
def compile_cubin(major, source, options, architecture):
    """The machine code, and the log with each kernel's registers and spills."""
    nvrtc, program = library(major), ctypes.c_void_p()
    flags = [*options, *CUPY_OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    if major >= 13:
        flags.append("--no-cache")  # A cached build has no log.
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    array = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), array)
    log = _read(nvrtc, program, "ProgramLog").rstrip(b"\0").decode()
    cubin = None if failed else _read(nvrtc, program, "CUBIN")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if failed:
        raise RuntimeError(log)
    return cubin, log


def disassembler():
    return nvidia_file("*/bin/nvdisasm")


def disassemble(cubin):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        return subprocess.check_output([disassembler(), "--print-code", file.name], text=True)
