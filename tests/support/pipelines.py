"""Small kernels that the tests of the GPU runtime share, so that each compiles only once."""

import numpy as np

from warmjit import gpu

#: Array sizes: empty, one item, and around a multiple of the warp size.
SIZES = [0, 1, 63, 64, 65]


@gpu.jit
def step(x, times, plus):
    """Multiply and add in place. Different steps do not commute, so results show their order."""
    i = gpu.grid(1)
    if i < x.size:
        x[i] = x[i] * times + plus


@gpu.jit
def subtract(out, a, b):
    """Set `out` to `a - b`."""
    i = gpu.grid(1)
    if i < out.size:
        out[i] = a[i] - b[i]


@gpu.jit
def store(x, i, value):
    """Set one item of `x`."""
    x[i] = value


def ramp(size=8):
    """Return the integers from 0 up to `size`, as a host array."""
    return np.arange(size, dtype=np.int64)


def values(array):
    """Return the items of a device array as a list."""
    return array.copy_to_host().tolist()
