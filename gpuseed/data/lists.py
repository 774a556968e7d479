"""Python lists of arrays, made into one array by the arrays' own library."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def loaded_class(module: str, name: str) -> Any:
    """The class, or no classes if the caller has not imported its library."""
    return getattr(sys.modules.get(module), name, ())


def is_one_kind(arrays: Sequence[Any]) -> bool:
    """Whether `combine` can take them: NumPy's, torch's or CuPy's, of one dtype, on one device."""
    kind, *others = set(map(type, arrays))
    is_tensor = issubclass(kind, loaded_class("torch", "Tensor"))
    if others or not (is_tensor or kind in (np.ndarray, loaded_class("cupy", "ndarray"))):
        return False
    dtype, device = arrays[0].dtype, arrays[0].device
    return all(array.dtype == dtype and array.device == device for array in arrays)


def combine(function: str, arrays: Sequence[Any]) -> Any:
    """`function` is "concatenate" or "stack". The result has the arrays' kind, dtype and device."""
    first = arrays[0]
    if isinstance(first, np.ndarray):
        return getattr(np, function)(arrays)
    if isinstance(first, loaded_class("cupy", "ndarray")):
        with first.device:
            return getattr(sys.modules["cupy"], function)(arrays)
    torch, out = sys.modules["torch"], None
    place = "cuda" if first.device.type == "cuda" else "cpu"
    if function == "concatenate" and place == "cpu" and not first.is_complex():
        # NumPy asks for huge pages, which take a fifth of the time to fill.
        shape = sum(array.shape[0] for array in arrays), *first.shape[1:]
        memory = np.empty(shape, f"i{first.element_size()}")
        out = torch.from_numpy(memory).view(first.dtype)
    with torch.no_grad(), torch.autocast(place, enabled=False):
        return getattr(torch, function)(arrays, out=out)


def prepare_list(items: Sequence[Any], name: str) -> Any:
    """A list of rows or numbers as something that keeps their meaning when it becomes an array.

    NumPy would drop the items' masks, and cannot read most tensors.
    """
    kinds = set(map(type, items))

    def holds(module: str, class_name: str) -> bool:
        return any(issubclass(kind, loaded_class(module, class_name)) for kind in kinds)

    if holds("numpy.ma", "MaskedArray"):
        for item in items:
            refuse_masked(item, name)
    if not (holds("torch", "Tensor") or holds("cupy", "ndarray")):
        return items
    if is_one_kind(items) and len({item.shape for item in items}) == 1:
        return combine("stack", items)
    return [_on_host(item) for item in items]


def refuse_masked(value: Any, name: str) -> None:
    if isinstance(value, loaded_class("numpy.ma", "MaskedArray")) and value.mask.any():
        raise ValueError(f"{name} has masked values: fill them or drop their rows")


def _on_host(item: Any) -> Any:
    if isinstance(item, loaded_class("torch", "Tensor")):
        bfloat16 = item.dtype == sys.modules["torch"].bfloat16
        return (item.cpu().float() if bfloat16 else item.cpu()).numpy(force=True)
    return item.get() if isinstance(item, loaded_class("cupy", "ndarray")) else item
