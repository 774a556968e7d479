"""Holds a launch's arguments against the kernel's parameters, which CuPy does not."""

import sys

import numpy as np


def check_arguments(name, kernel, arguments):
    if len(arguments) != kernel.parameter_count:
        raise TypeError(f"{name} takes {kernel.parameter_count} arguments, got {len(arguments)}")
    for position, argument in enumerate(arguments):
        parameter = kernel.parameters[position]
        if not (_fits_pointer if parameter.is_pointer else _fits_scalar)(argument, parameter):
            found = f"{type(argument).__name__} of {getattr(argument, 'dtype', 'no dtype')}"
            wanted = f"{chr(parameter.kind)}{parameter.size}{'*' * parameter.is_pointer}"
            raise TypeError(f"{name}, argument {position}: expected {wanted}, got {found}")


def _fits_pointer(argument, parameter):
    if not isinstance(argument, sys.modules["cupy"].ndarray):
        return isinstance(argument, np.int64 | np.uint64) and argument == 0
    # A pointer to void takes any array, and a pointer to a vector takes an array of its parts.
    is_vector = chr(parameter.kind) == "V" and parameter.size % 8 == 0
    return is_vector or parameter.size in (0, argument.itemsize)


def _fits_scalar(argument, parameter):
    wanted = chr(parameter.kind), parameter.size
    return isinstance(argument, np.generic) and (argument.dtype.kind, argument.itemsize) == wanted
