"""Compiles functions with Numba on first use, and caches them on disk.

Compiled code allocates nothing and counts no references: callers pass in outputs and scratch.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.registry import CPUDispatcher

from ..threads import no_fork

NOTICE = "gpuseed: compiling for this CPU. Later runs reuse the result."

_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


@functools.cache
def _sources_digest() -> bytes:
    folder = Path(__file__).parent
    files = [*sorted(folder.glob("*.py")), folder.parent / "records.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()


@functools.cache
def _announce() -> None:
    with contextlib.suppress(AttributeError, ValueError):  # A daemon has no standard error.
        if sys.stderr.isatty():
            print(NOTICE, file=sys.stderr, flush=True)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache with files of its own for each signature and CPU, stamped by all sources.

    Numba numbers a function's variants in one index, so processes that compile different ones at
    the same moment can load each other's. It also misses a change to a function that is called.
    """

    def _index_key(self, signature: Any, codegen: Any) -> str:
        key = repr((signature, codegen.magic_tuple()))
        name = f"{self._impl.filename_base}.{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        self._cache_file = caching.IndexDataCacheFile(self._cache_path, name, _sources_digest())
        return key

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that compiling needs, which takes longer than most calls.
        try:
            return self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):  # A crash can leave a file cut short.
            with contextlib.suppress(OSError):
                self._cache_file.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs only time.
            self._save_overload(signature, compiled)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    def _compile_for_args(self, *arguments: Any, **keywords: Any) -> Any:
        with no_fork:
            return super()._compile_for_args(*arguments, **keywords)

    def _compilation_chain_init_hook(self) -> None:
        """Numba would import every installed package that extends it."""


def kernel(function: Callable[..., Any]) -> Any:
    """For a function that Python calls. It releases the interpreter lock."""
    compiled = _Kernel(function, targetoptions={**_OPTIONS, "nogil": True})
    with contextlib.suppress(RuntimeError):  # No folder can be written to.
        compiled._cache = _Cache(function)
    compile_now = compiled._compiler.compile
    compiled._compiler.compile = lambda *given: _announce() or compile_now(*given)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """For a function that only compiled code calls."""
    return numba.jit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def outlined(function: Callable[..., Any]) -> Any:
    """The same for a rare path, which would only bloat its callers."""
    return numba.jit(function, no_cpython_wrapper=True, **_OPTIONS)


def summing(function: Callable[..., Any]) -> Any:
    """The same for a loop whose sums the compiler may reorder, to use vectors."""
    return numba.jit(function, no_cpython_wrapper=True, fastmath={"reassoc"}, **_OPTIONS)
