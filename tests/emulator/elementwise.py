"""CuPy's own copies, fills and ufuncs, run by NumPy. Their source needs headers that g++ lacks."""

import ctypes
import re
import types

import numpy as np

from .bindings import NOT_SUPPORTED, DriverError

_SIGNATURE = re.compile(r"__global__ void \w+\((.*?), CIndexer<")
_PARAMETER = re.compile(r"(?:const )?(?:CArray<(.*?), (\d+).*?>|([\w ]+)) \w+(?:, |$)")
_DTYPES = {
    **{"bool": "?", "float16": "f2", "float": "f4", "double": "f8"},
    **{"signed char": "i1", "short": "i2", "int": "i4", "long long": "i8"},
    **{"unsigned char": "u1", "unsigned short": "u2", "unsigned int": "u4"},
    "unsigned long long": "u8",
}


def prepare(name, source, addresses):
    """Return a function that does the kernel's work on the arguments at these addresses."""
    operation = name.removeprefix("cupy_").split("__")[0]
    ufunc = getattr(np, operation, None)
    if operation not in ("copy", "fill") and not isinstance(ufunc, np.ufunc):
        raise DriverError(NOT_SUPPORTED, f"the emulator cannot run {name}")
    parameters = _PARAMETER.findall(_SIGNATURE.search(source)[1])
    *inputs, out = (
        _scalar(addresses[i], scalar) if scalar else _array(addresses[i], element, int(ndim))
        for i, (element, ndim, scalar) in enumerate(parameters)
    )

    @np.errstate(all="ignore")
    def run():
        out[...] = ufunc(*inputs) if isinstance(ufunc, np.ufunc) else inputs[0]

    return run


def _scalar(address, c_type):
    dtype = np.dtype(_DTYPES[c_type])
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]


def _array(address, c_type, ndim):
    """A CArray is a pointer, a size, a shape and strides."""
    pointer, _, *layout = (ctypes.c_int64 * (2 + 2 * ndim)).from_address(address)
    interface = {
        "data": (pointer, False),
        "shape": tuple(layout[:ndim]),
        "strides": tuple(layout[ndim:]),
        "typestr": np.dtype(_DTYPES[c_type]).str,
        "version": 3,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))
