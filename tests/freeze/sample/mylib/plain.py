"""A module that was written for numba."""

import numba
from numba import njit, vectorize


@njit(cache=True)
def mean(x):
    return x.sum() / x.size


@numba.jit(nopython=True, parallel=True)
def dot(a, b):
    result = 0
    for i in numba.prange(len(a)):
        result += a[i] * b[i]
    return result


@vectorize
def halved(x):
    return x / 2
