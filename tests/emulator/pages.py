"""Host memory between guard pages, on which allocations are placed."""

import collections
import ctypes
import mmap

import numpy as np

PAGE = mmap.PAGESIZE
# Mapping and first touching pages costs more than most small kernels, so small runs are reused.
_LARGEST_REUSED = 1 << 20
_SPARES_PER_SIZE = 32
_PROT_NONE = 0

_spares = collections.defaultdict(lambda: collections.deque(maxlen=_SPARES_PER_SIZE))
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class GuardedPages:
    def __init__(self, size):
        mapping = mmap.mmap(-1, size + 2 * PAGE, flags=mmap.MAP_PRIVATE)
        self.bytes = np.frombuffer(mapping, np.uint8)[PAGE:-PAGE]
        self.address = self.bytes.ctypes.data
        for guard in (self.address - PAGE, self.address + size):
            if _mprotect(guard, PAGE, _PROT_NONE):
                raise OSError(ctypes.get_errno(), "cannot protect a guard page")
        self._spares = _spares[size] if size <= _LARGEST_REUSED else None

    def release(self):
        if self._spares is not None:
            self._spares.append(self)


def take_pages(size):
    """Return pages that hold at least `size` bytes."""
    size = max(size + -size % PAGE, PAGE)
    try:
        return _spares[size].pop()
    except IndexError:
        return GuardedPages(size)
