"""Functions for warmjit, in a module that does not itself import it."""

import numpy as np

from shapes.compat import jit
from shapes.factors import scaled


@jit(specialize=["shape"])
def area(side, shape):
    if shape == "square":
        return scaled(side * side)
    return "unknown"


@jit
def wave(x):
    return np.sinc(x)
