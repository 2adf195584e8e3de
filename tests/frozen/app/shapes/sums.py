"""A function that knows only numba."""

import numba


@numba.njit(cache=True, parallel=True)
def total(x):
    result = 0.0
    for i in numba.prange(x.size):
        result += x[i] * 10
    return result
