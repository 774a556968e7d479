"""Device arrays. They can be sliced, copied and passed to kernels, but do no arithmetic."""

import collections
import math
import operator

import numpy as np

from .controls import counters
from .devices import Device, current_device_id
from .memory import MemoryPointer, allocate, is_pinned
from .streams import Stream, get_current_stream

_DLPACK_CUDA = 2
_LEGACY_DEFAULT_STREAM = 1
_BASIC_INDEX = (int, np.integer, slice, type(None), type(Ellipsis))

Flags = collections.namedtuple("Flags", ["c_contiguous", "f_contiguous"])
_Capsule = collections.namedtuple("_Capsule", ["array"])


class ndarray:
    """Wraps a NumPy view of an allocation. A subclass would let host code read device data."""

    __slots__ = ("__weakref__", "_allocation", "_values", "data")
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self):
        raise TypeError("use empty, zeros or asarray")

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    strides = property(lambda self: self._values.strides)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    nbytes = property(lambda self: self._values.nbytes)
    itemsize = property(lambda self: self._values.itemsize)

    @property
    def flags(self):
        return Flags(self._values.flags.c_contiguous, self._values.flags.f_contiguous)

    @property
    def device(self):
        return Device(self._allocation.device_id)

    @property
    def T(self):
        return _wrap(self._values.T, self._allocation)

    def __len__(self):
        return len(self._values)

    def __repr__(self):
        return f"<emulated {self.dtype} array of shape {self.shape} on device {self.device.id}>"

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, bool) or not isinstance(part, _BASIC_INDEX) for part in key):
            raise TypeError("emulated arrays take only integers and slices as indices")
        if Ellipsis not in key:
            key = (*key, ...)  # Makes NumPy return a view of one element, as CuPy does.
        return _wrap(self._values[key], self._allocation)

    def reshape(self, *shape):
        values = self._values.reshape(*shape)
        if self.size and not np.may_share_memory(values, self._values):
            self._require_current_device()
            return _copy_on_device(values)
        return _wrap(values, self._allocation)

    def view(self, dtype=None):
        dtype = self.dtype if dtype is None else _supported(dtype)
        return _wrap(self._values.view(dtype), self._allocation)

    def get(self):
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        if not self._values.flags.c_contiguous:
            # CuPy first gathers the elements into a temporary array on the device.
            with self.device:
                return _copy_on_device(self._values).get()
        counters.add(host_waits=1, bytes_to_host=self.nbytes)
        return self._values.copy()

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        if arr.dtype != self.dtype:
            raise TypeError(f"{arr.dtype} array cannot be set to {self.dtype} array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        if not any(self.flags):
            raise RuntimeError("Cannot set to non-contiguous array")
        if not isinstance(stream, Stream | None):
            raise TypeError(f"expected a Stream, got {type(stream).__name__}")
        self._values[...] = arr
        # CuPy copies a source of another layout to pageable memory first.
        same_layout = arr.flags.c_contiguous if self.flags.c_contiguous else arr.flags.f_contiguous
        waits = stream is None and not (same_layout and is_pinned(arr))
        counters.add(host_waits=int(waits), bytes_to_device=self.nbytes)

    def _require_current_device(self):
        if self._allocation.device_id != current_device_id():
            raise ValueError(
                f"the array is on device {self._allocation.device_id}, "
                f"but the current device is {current_device_id()}"
            )

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self._allocation.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return _Capsule(self)

    def __reduce__(self):
        return asarray, (self.get(),)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def _refuse(self, *operands):
        raise TypeError("emulated arrays cannot be compared or tested. Use `.get()`.")

    # Python's defaults for these would quietly mean something else than CuPy's.
    __bool__ = __eq__ = __ne__ = _refuse


def _wrap(values, allocation):
    array = ndarray.__new__(ndarray)
    array._values = values
    array._allocation = allocation
    address = values.__array_interface__["data"][0] if allocation.size else 0
    array.data = MemoryPointer(allocation, address)
    return array


def _supported(dtype):
    dtype = np.dtype(dtype)
    if not dtype.isnative or (dtype.char not in "?bhilqBHILQefdFD" and dtype.name != "bfloat16"):
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


def _filled_from(values, order):
    array = empty(values.shape, values.dtype, order)
    array._values[...] = values
    return array


def _copy_on_device(values, order="C"):
    counters.add_launch("<copy>")
    return _filled_from(values, order)


def empty(shape, dtype=float, order="C"):
    shape = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    if min(shape, default=0) < 0:
        raise ValueError("Negative dimensions are not allowed")
    dtype = _supported(dtype)
    allocation = allocate(math.prod(shape) * dtype.itemsize)
    return _wrap(np.ndarray(shape, dtype, allocation.bytes, order=order), allocation)


def zeros(shape, dtype=float, order="C"):
    array = empty(shape, dtype, order)
    array.data.memset_async(0, array.nbytes)
    return array


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        if dtype is not None and np.dtype(dtype) != a.dtype:
            raise TypeError("emulated arrays cannot be cast on the device")
        if a.device.id == current_device_id():
            return a
        return _copy_on_device(a._values, "F" if a._values.flags.fnc else "C")
    values = np.asarray(a, dtype)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    array = _filled_from(values, "F" if values.flags.fnc else "C")
    counters.add(bytes_to_device=array.nbytes)
    return array


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a, order="C")


def argsort(a):
    if not isinstance(a, ndarray) or a.ndim != 1:
        raise TypeError("the emulated argsort takes a one-dimensional device array")
    a._require_current_device()
    counters.add_launch("<argsort>")
    counters.add(host_waits=1)
    return _filled_from(np.argsort(a._values, kind="stable").astype(np.int64), "C")


def sqrt(x, out, /):
    x._require_current_device()
    out._require_current_device()
    counters.add_launch("<sqrt>")
    np.sqrt(x._values, out=out._values)
    return out


def from_dlpack(array):
    device_type, device_id = array.__dlpack_device__()
    if device_type != _DLPACK_CUDA:
        raise TypeError("CPU arrays cannot be directly imported to CuPy")
    with Device(device_id):
        capsule = array.__dlpack__(stream=get_current_stream().ptr or _LEGACY_DEFAULT_STREAM)
    if not isinstance(capsule, _Capsule):
        raise TypeError("__dlpack__ must forward to an emulated array")
    return capsule.array.view()
