"""Exact comparison of results."""

import numpy as np

import warmjit


def bits(value):
    """Equal only for the same types and bits, except that all NaNs are one."""
    if isinstance(value, (tuple, list)):
        return type(value), [bits(item) for item in value]
    if isinstance(value, (np.ndarray, float, complex)):
        array = np.asarray(value)
        return type(value), array.dtype, array.shape, repr(array.tolist())
    return type(value), value


def outcome(function, *args):
    try:
        return bits(function(*args))
    except (ArithmeticError, IndexError, ValueError, AssertionError) as error:
        return type(error)


def files_in(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


class Counter:
    """The counters' growth since it was made."""

    def __init__(self):
        self._start = warmjit.stats()

    def __getattr__(self, name):
        return getattr(warmjit.stats(), name) - getattr(self._start, name)
