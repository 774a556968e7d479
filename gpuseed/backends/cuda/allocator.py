"""Where GPU memory comes from, beside the caches of CuPy and torch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..records import DeviceContext
from .devices import cupy

KEPT_BYTES = 128 << 20  # Freeing costs more than a small call, so this much stays pooled.
# A larger array goes to the context's `result_allocator`, if results stay on the GPU. Otherwise it
# has a pool for its size alone, where no smaller array can strand the rest of a block.
MAX_POOLED_BYTES = 128 << 20
SIZE_CLASS_BITS = 6  # Large sizes are rounded up to so many leading bits.
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation

# By device and size class, which is 0 for small arrays. Memory left in CuPy's pool would be lost to
# a caller who allocates through torch.
# Unlike a MemoryPool, a pool of one device can be trimmed without making that device current.
_private_pools: dict[tuple[int, int], Any] = {}
_trims = 0


class Allocator:
    """CuPy's allocator during a call. The context's device must be current."""

    def __init__(self, context: DeviceContext) -> None:
        self._context = context
        outer = cupy().cuda.get_allocator()
        self._callers: Any = outer._callers if isinstance(outer, Allocator) else outer

    def __call__(self, size: int) -> Any:
        source = self._source_for(size)
        try:
            return self.allocate_from(source, size)
        except MemoryError:
            # CuPy's pool cannot release the idle part of a block that is partly in use.
            if source is self._callers or (pointer := _attempt(self._callers, size)) is None:
                raise
            return pointer

    def allocate_from(self, source: Callable[[int], Any], size: int) -> Any:
        if (pointer := _attempt(source, size)) is None:
            self._release_caches()
            if (pointer := _attempt(source, size)) is None:
                raise MemoryError(f"Out of memory allocating {size:,} bytes on the GPU")
        return pointer

    def available_bytes(self) -> int:
        """Free memory, and what is idle in a cache."""
        idle = sum(pool.free_bytes() for pool in self._pools())
        if torch := _torch_on_gpu():
            stats = torch.cuda.memory_stats(self._context.device)
            reserved, active, stranded = (
                stats.get(f"{kind}_bytes.all.current", 0)
                for kind in ("reserved", "active", "inactive_split")
            )
            idle += reserved - active - stranded
        return cupy().cuda.runtime.memGetInfo()[0] + idle

    def _source_for(self, size: int) -> Callable[[int], Any]:
        if self._context.cupy_caller:
            return self._callers
        if size <= MAX_POOLED_BYTES:
            return _private_source(self._context.device, 0)
        step = 1 << max(size.bit_length() - SIZE_CLASS_BITS, 0)
        size_class = -(-size // step) * step
        return self._context.result_allocator or _private_source(self._context.device, size_class)

    def _pools(self) -> set[Any]:
        chosen = getattr(self._callers, "__self__", None)
        return {
            cupy().get_default_memory_pool(),
            chosen if isinstance(chosen, cupy().cuda.MemoryPool) else None,
            *(
                pool
                for key, pool in _private_pools.copy().items()
                if key[0] == self._context.device
            ),
        } - {None}

    def _release_caches(self) -> None:
        for pool in self._pools():
            pool.free_all_blocks()
        if torch := _torch_on_gpu():
            torch.cuda.empty_cache()


class _Loan:
    """A large block. If it outlives its call, no later trim may come, so it frees itself."""

    def __init__(self, pool: Any, size: int) -> None:
        self._pool, self._trims = pool, _trims
        self.pointer = pool.malloc(size)

    def __del__(self) -> None:
        self.pointer = None
        if self._trims != _trims:
            self._pool.free_all_blocks()


def trim_private_pools() -> None:
    global _trims
    _trims += 1
    for pool in list(_private_pools.values()):
        if pool.free_bytes() > KEPT_BYTES:
            pool.free_all_blocks()


def _private_source(device: int, size_class: int) -> Callable[[int], Any]:
    key = device, size_class
    if key not in _private_pools:
        _private_pools.setdefault(key, cupy().cuda.memory.SingleDeviceMemoryPool(unpooled))
    pool = _private_pools[key]

    def lend(size: int) -> Any:
        loan, cuda = _Loan(pool, size_class), cupy().cuda
        return cuda.MemoryPointer(cuda.UnownedMemory(loan.pointer.ptr, size, loan, device), 0)

    return lend if size_class else pool.malloc


def unpooled(size: int) -> Any:
    """On CUDA's own error, a pool would run the garbage collector before any cache is released."""
    memory = _attempt(cupy().cuda.Memory, size)
    if memory is None:
        raise MemoryError
    return cupy().cuda.MemoryPointer(memory, 0)


def _attempt(allocate: Callable[[int], Any], size: int) -> Any:
    """The memory, or None if there is too little."""
    try:
        return allocate(size)
    except MemoryError:
        return None
    except cupy().cuda.runtime.CUDARuntimeError as error:
        if error.status != _OUT_OF_MEMORY:
            raise
        return None


def _torch_on_gpu() -> Any:
    """torch, if the program already uses a GPU through it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return sys.modules["torch"] if cuda and cuda.is_initialized() else None
