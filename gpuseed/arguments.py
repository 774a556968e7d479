"""Checks on the arguments that are not arrays, and the limits of the library."""

from __future__ import annotations

import math
import numbers
import operator
import os
import re
import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .data.matrices import is_a

if TYPE_CHECKING:  # Naming np.random would import it.
    import torch

    RandomState: TypeAlias = (
        int | np.random.RandomState | np.random.Generator | torch.Generator | None
    )

MAX_ROWS = 1 << 40
MAX_COLUMNS = 1 << 16
MAX_SPARSE_COLUMNS = 1 << 24  # On the CPU.
MAX_CENTERS = 1 << 24
MAX_STEPS = (1 << 31) - 1
MAX_TRIALS = 1 << 12
MAX_RUNS = 1 << 16


def whole_number(name: str, value: Any, most: int) -> int:
    """Takes NumPy's integers too, and 0-d arrays such as `labels.max() + 1`."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not 1 <= number <= most:
        raise ValueError(f"{name} must be between 1 and {most:,}, not {number}")
    return number


def optional_whole_number(name: str, value: Any, most: int) -> int | None:
    return None if value is None else whole_number(name, value, most)


def tolerance(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"tol must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"tol must be finite and not negative, not {value}")
    return float(value)


def is_cosine(metric: Any) -> bool:
    if not isinstance(metric, str) or metric not in ("euclidean", "cosine"):
        raise ValueError(f"metric must be 'euclidean' or 'cosine', not {metric!r}")
    return metric == "cosine"


def parse_device(device: Any) -> tuple[str | None, int | None]:
    """("auto", "cpu", "cuda" or None; the GPU's number or None). A torch.device works too."""
    if device is None:
        return None, None
    match = re.fullmatch(r"(auto|cpu)|(cuda)(?::(\d+))?", str(device))
    if not match:
        raise ValueError(f"device must be None, 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    return match[1] or match[2], None if match[3] is None else int(match[3])


def random_key(random_state: Any) -> int:
    """The 64-bit Philox key. A generator that is passed in advances; no global one is touched."""
    if random_state is None:
        return int.from_bytes(os.urandom(8), "little")
    if isinstance(random_state, numbers.Integral) and not isinstance(random_state, bool):
        if int(random_state) < 0:
            raise ValueError(f"random_state must not be negative, not {random_state}")
        return int(np.random.SeedSequence(int(random_state)).generate_state(1, np.uint64)[0])
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8), "little")
    if is_a(random_state, "torch", "Generator"):
        octets = sys.modules["torch"].randint(
            256, (8,), generator=random_state, device=random_state.device
        )
        return int.from_bytes(bytes(octets.tolist()), "little")
    raise TypeError(
        "random_state must be None, an integer, a RandomState, or a NumPy or torch Generator, "
        f"not {random_state!r}"
    )


def random_keys(random_state: Any, count: int) -> np.ndarray[Any, Any]:
    """A key for each problem: that of the seed s + b, or what a loop of calls would draw."""
    keys, is_seed = [random_key(random_state)], isinstance(random_state, numbers.Integral)
    keys += [
        random_key(int(random_state) + b if is_seed else random_state) for b in range(1, count)
    ]
    return np.array(keys, np.uint64)


def check_limits(n: int, d: int, is_sparse: bool = False, on_gpu: bool = False) -> None:
    max_columns = MAX_SPARSE_COLUMNS if is_sparse else MAX_COLUMNS
    if n > MAX_ROWS or d > max_columns:
        raise ValueError(
            f"X has the shape {(n, d)}, past the limit of {MAX_ROWS:,} rows and "
            f"{max_columns:,} columns"
        )
    if on_gpu and d > MAX_COLUMNS:
        raise ValueError(
            f"X has {d:,} columns, past a GPU's limit of {MAX_COLUMNS:,}, since sparse rows are "
            "made dense there: pass device='cpu'"
        )
