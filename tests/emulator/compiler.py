"""Builds the runtime and kernels with g++, through a cache on disk."""

import fcntl
import functools
import hashlib
import os
import subprocess
from pathlib import Path

from .translate import translate

_NATIVE = Path(__file__).with_name("native")
_COMMON_FLAGS = ("-std=c++17", "-march=native", "-fPIC", "-shared", "-fno-math-errno")
_RUNTIME_FLAGS = ("-O3", "-fno-trapping-math", "-fno-semantic-interposition", "-Wl,-Bsymbolic")
_KERNEL_FLAGS = (
    "-O2",
    "-ffp-contract=fast",  # As NVRTC does.
    "-fno-strict-aliasing",  # Kernels read scalars through vector types.
    "-fno-gnu-unique",  # Or statics of the same name would be shared between modules.
    "-fvisibility-inlines-hidden",
    "-fno-plt",
    "-fno-threadsafe-statics",
    "-fno-exceptions",
    "-Werror=return-type",
    "-nodefaultlibs",  # Keeps libubsan out: the runtime has its own handlers.
    *(f"-include{_NATIVE / name}" for name in ("builtins.h", "ptx.h", "export.h")),
)
_CHECK_FLAGS = ("-fsanitize=alignment,bounds,shift-exponent", "-fno-sanitize-recover=all")
# Each store first calls native/interleaving.cpp.
_INTERLEAVE_FLAGS = (
    "-fsanitize=kernel-address",
    "-fsanitize-recover=kernel-address",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-instrument-reads=0",
)


class CompileError(Exception):
    """g++ refused the source."""


def build_runtime():
    sources = sorted(map(str, _NATIVE.glob("*.cpp")))
    return _build([*_COMMON_FLAGS, *_RUNTIME_FLAGS, *sources])


def build_kernels(source, defines, compute_capability, checks, interleave):
    # Preprocessing first settles #if and comments for `translate`, and lets settings that leave
    # the source alone share a build.
    defines = [*defines, "-DGPUSEED_PTX_CUH", f"-D__CUDA_ARCH__={compute_capability}0"]
    expanded = _run_compiler(["-std=c++17", "-nostdinc", *defines, "-E", "-xc++", "-"], source)
    flags = [*_COMMON_FLAGS, *_KERNEL_FLAGS, *(_CHECK_FLAGS if checks else ())]
    flags += _INTERLEAVE_FLAGS if interleave else ()
    libraries = [str(build_runtime()), "-lm", "-lc", "-lgcc"]
    return _build([*flags, "-xc++", "-", "-xnone", *libraries], translate(expanded))


def _run_compiler(arguments, source=""):
    result = subprocess.run(
        ["g++", *arguments], input=source, capture_output=True, encoding="utf-8", check=False
    )
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout


@functools.cache
def _toolchain():
    """Return text that changes with the compiler, the processor and the emulator's own C++."""
    macros = _run_compiler(["-march=native", "-dM", "-E", "-xc++", "-"])
    return macros + "".join(path.read_text() for path in sorted(_NATIVE.iterdir()))


@functools.cache
def _cache_directory():
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    directory = Path(os.environ.get("GPUSEED_EMULATOR_CACHE") or Path(base, "gpuseed-emulator"))
    directory.mkdir(parents=True, exist_ok=True)
    return directory.resolve()


def _build(arguments, source=""):
    # Leaving out the checkout's path lets checkouts share builds.
    command = " ".join(arguments).replace(str(_NATIVE), "")
    key = hashlib.sha256(repr((_toolchain(), command, source)).encode()).hexdigest()
    library = _cache_directory() / f"{key[:32]}.so"
    if not library.exists():
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel workers wait rather than build it again.
            if not library.exists():
                partial = library.with_suffix(".partial")
                _run_compiler([*arguments, "-o", str(partial)], source)
                partial.replace(library)
    return library
