"""One array of the user's, seen as rows that can be read without copying the whole of it."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from ..backends import open_backend
from ..backends.cuda.allocator import unpooled
from ..backends.cuda.devices import cupy, find_context
from ..backends.records import Array, DeviceContext, HostArray, StridedView
from ..backends.threads import no_fork
from .lists import loaded_class, prepare_list, refuse_masked

_DLPACK_CUDA = (2, 13)  # Device and managed memory.


def is_a(value: Any, module: str, name: str) -> bool:
    """isinstance, without importing a library that the caller has not."""
    return isinstance(value, loaded_class(module, name))


def element_of(dtype: Any, name: str) -> str:
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return "uint8"
    if dtype.kind in "iu" or (dtype.kind == "f" and dtype.itemsize > 1):
        return np.dtype(f"{dtype.kind}{min(dtype.itemsize, 8)}").name
    if dtype.name == "bfloat16":
        return "bfloat16"
    if dtype.name.startswith("float"):
        raise TypeError(f"{name} has the dtype {dtype}: convert it to float16 or float32")
    raise TypeError(f"{name} must hold real numbers, not {dtype}")


def precision_for(element: str) -> np.dtype[Any]:
    """The narrowest working type that holds the element's values."""
    return np.dtype(np.float64 if element.endswith(("64", "int32")) else np.float32)


class ShapeAndType(NamedTuple):
    """The `values` of a matrix that is no single array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Matrix:
    """Rows that are read by slicing, as from HDF5 or Zarr. The base of the other kinds."""

    context: DeviceContext | None = None
    in_memory = False  # Whether `values` can be read in place by a backend at `place`.
    on_disk = False  # Whether scattered rows are best read in sorted order.
    pinned = False
    remote = True

    def __init__(self, values: Any, element: str) -> None:
        self.values, self.element = values, element
        self.shape: tuple[int, ...] = tuple(values.shape)

    @property
    def chunk_height(self) -> int:
        """Slabs of a multiple of this many rows decode each stored chunk once."""
        chunks = getattr(self.values, "chunks", None)
        return chunks[0] if chunks and isinstance(chunks[0], int) else 1

    def read(self, which: slice | HostArray) -> HostArray:
        """Some rows on the host, as `host_element`. An index array must be increasing."""
        return plain(np.asarray(self.values[which]))

    @property
    def host_element(self) -> str:
        return self.element


def plain(rows: HostArray) -> HostArray:
    """The same values in a dtype that every backend reads."""
    if rows.dtype.kind == "V":
        return rows.view(np.uint16)
    return rows.astype(np.float64) if rows.dtype.itemsize > 8 else rows


class HostMatrix(Matrix):
    remote = False

    def __init__(self, values: HostArray, element: str, pinned: bool = False) -> None:
        super().__init__(values.view(np.uint16) if element == "bfloat16" else values, element)
        self.pinned = pinned
        self.in_memory = values.itemsize <= 8  # No backend reads long doubles.
        owner: Any = values
        while isinstance(owner, np.ndarray):
            owner = owner.base
        self.on_disk = is_a(owner, "mmap", "mmap")


class SparseMatrix(Matrix):
    remote = False
    _is_canonical = False

    def csr(self) -> Any:
        """With sorted and distinct columns in each row. The user's matrix is left as it is."""
        if not self._is_canonical:  # Late, so that a shape past the limits is refused first.
            given = self.values.tocsr()
            arrays = given.data, given.indices, given.indptr
            csr = sys.modules["scipy.sparse"].csr_array(arrays, self.shape)
            csr.check_format()  # Compiled code trusts the indices.
            if not csr.has_canonical_format:
                csr = csr.copy()
                csr.sum_duplicates()
            self.values, self._is_canonical = csr, True
        return self.values

    def read(self, which: slice | HostArray) -> HostArray:
        return plain(self.csr()[which].toarray())


class DeviceMatrix(Matrix):
    in_memory = True
    remote = False
    context: DeviceContext

    def __init__(self, values: Array, element: str, context: DeviceContext) -> None:
        super().__init__(values, element)
        self.context = context

    @property
    def host_element(self) -> str:
        return precision_for(self.element).name

    def read(self, which: slice | HostArray) -> HostArray:
        backend = open_backend(self.context, precision_for(self.element))
        stored = StridedView(self.values, self.element)
        with backend.active():
            if isinstance(which, slice):
                return backend.download(backend.load(stored.cut(which)))
            return backend.download(backend.load(stored, backend.upload(which)))


def _frame_values(frame: Any) -> HostArray:
    """Nullable or mixed columns in one dtype, where NumPy would make an object of every value."""
    dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes}
    if not dtypes or not all(isinstance(t, np.dtype) and t.kind in "biuf" for t in dtypes):
        return frame.to_numpy(object, na_value=np.nan)
    common = np.result_type(*dtypes)
    if any(not isinstance(t, np.dtype) for t in frame.dtypes) and frame.isna().any(axis=None):
        return frame.to_numpy(np.promote_types(common, np.float32), na_value=np.nan)
    return frame.to_numpy(common)


def _from_host(value: Any, name: str) -> HostMatrix:
    refuse_masked(value, name)
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
        if array.dtype == object and array.ndim:
            if any(isinstance(item, str | bytes) for item in array.flat):
                raise TypeError("it has text")
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must be a rectangular array of real numbers: {error}") from error
    if array.dtype == object:
        raise TypeError(f"{name} must be an array of real numbers, not {type(value).__name__}")
    return HostMatrix(array, element_of(array.dtype, name))


def as_matrix(value: Any, name: str) -> Matrix:
    """Any number of dimensions is let through, for the caller to check."""
    if isinstance(value, Matrix):
        return value
    if isinstance(value, list | tuple):
        value = prepare_list(value, name)
    if isinstance(value, np.ndarray):
        return _from_host(value, name)
    if is_a(value, "torch", "Tensor"):
        with no_fork:
            from .tensors import from_torch

        return from_torch(value, name)
    if is_a(value, "cupy", "ndarray"):
        context = find_context(value.device.id, cupy_caller=True)
        return DeviceMatrix(value, element_of(value.dtype, name), context)
    if is_a(value, "scipy.sparse", "spmatrix") or is_a(value, "scipy.sparse", "sparray"):
        return SparseMatrix(value, element_of(value.dtype, name))
    if is_a(value, "pandas", "DataFrame"):
        return _from_host(_frame_values(value), name)
    if hasattr(value, "__dlpack_device__"):
        device_type, device = value.__dlpack_device__()
        if device_type in _DLPACK_CUDA:
            # In a pool, a large result would stay held after the caller has dropped it.
            context = find_context(device)._replace(result_allocator=unpooled)
            with cupy().cuda.Device(device):
                array = cupy().from_dlpack(value)
            return DeviceMatrix(array, element_of(array.dtype, name), context)
    elif hasattr(value, "chunks") and hasattr(value, "dtype"):  # HDF5, Zarr and the like.
        return Matrix(value, element_of(value.dtype, name))
    return _from_host(value, name)


def check_rows_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or not shape[1]:
        raise ValueError(f"{name} must have the shape (rows, columns), not {shape}")


def check_weights_shape(shape: tuple[int, ...], n: int, name: str) -> None:
    if shape != (n,):
        raise ValueError(f"{name} must have the shape ({n},), one per row, not {shape}")


def as_rows(value: Any, name: str) -> Matrix:
    matrix = as_matrix(value, name)
    check_rows_shape(matrix.shape, name)
    return matrix


def host_values(matrix: Matrix) -> HostArray:
    """All of it as a NumPy array. NumPy lacks bfloat16, so that becomes float32."""
    values = matrix.read(slice(0, matrix.shape[0]))
    if matrix.host_element == "bfloat16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values


def as_weights(value: Any, n: int, name: str, first_row: int = 0) -> HostArray:
    """n checked weights on the host, in the user's own dtype where NumPy has it."""
    matrix = as_matrix(value, name)
    check_weights_shape(matrix.shape, n, name)
    if not n:
        return np.empty(0)
    if isinstance(matrix, DeviceMatrix):
        matrix = DeviceMatrix(matrix.values[:, None], matrix.element, matrix.context)
    weights = host_values(matrix).reshape(n)
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = int(np.argmin((weights >= 0) & (weights < np.inf)))
        raise ValueError(
            f"{name} must be finite and not negative, but has {weights[row]} at {first_row + row}"
        )
    return weights
