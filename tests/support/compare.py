"""Exact comparison of results, and ways to observe what the cache did."""

import numpy as np

import warmjit


def bits(value):
    """Return a value that is equal only for the same types and bits. All NaNs count as equal."""
    if isinstance(value, (tuple, list)):
        return type(value), [bits(item) for item in value]
    if isinstance(value, (np.ndarray, float, complex)):
        array = np.asarray(value)
        return type(value), array.dtype, array.shape, repr(array.tolist())
    return type(value), value


def outcome(function, *args):
    """Return the `bits` of a call's result, or the type of the run-time error that it raises."""
    try:
        return bits(function(*args))
    except (ArithmeticError, IndexError, ValueError, AssertionError) as error:
        return type(error)


def files_in(cache):
    """Return every file under the folder `cache`."""
    return [path for path in cache.rglob("*") if path.is_file()]


class Counter:
    """How much each counter of `warmjit.stats()` has grown since this object was made."""

    def __init__(self):
        self._start = warmjit.stats()

    def __getattr__(self, name):
        return getattr(warmjit.stats(), name) - getattr(self._start, name)
