"""Random views of one buffer, for tests of overlapping arrays."""

import numpy as np
from numpy.lib.stride_tricks import as_strided


def random_slice(rng, length, wanted):
    """Return the start, stop and step of a slice that selects `wanted` out of `length` items."""
    steps = [s for s in (1, 1, 1, -1, 2, -2, 3) if (wanted - 1) * abs(s) < length]
    step = rng.choice(steps)
    span = (wanted - 1) * abs(step)
    start = rng.randrange(length - span) + (span if step < 0 else 0)
    stop = start + wanted * step
    return [start, stop if stop >= 0 else -length - 1, step]


def random_view(rng, whole, shape, may_broadcast):
    """Return a view of the square matrix `whole` with this shape.

    With `may_broadcast`, an axis can have length 1 instead.
    """
    whole = whole.T if rng.random() < 0.25 else whole
    extents = [1 if may_broadcast and rng.random() < 0.15 else n for n in shape]
    return whole[tuple(slice(*random_slice(rng, len(whole), n)) for n in extents)]


def random_strides(rng, flat, shape):
    """Return a view of the middle of `flat` with small random strides. Its items may overlap."""
    strides = [rng.randint(-4, 4) * flat.itemsize for _ in shape]
    return as_strided(flat[len(flat) // 2 + rng.randint(-3, 3) :], shape, strides)


def moved(view, old, new):
    """Return the view of the contiguous array `new` that lies where `view` lies in `old`."""
    offset = view.ctypes.data - old.ctypes.data
    return np.ndarray(view.shape, view.dtype, new.ravel("K"), offset, view.strides)
