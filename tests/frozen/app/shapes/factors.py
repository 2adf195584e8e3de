"""A callee, which the second build changes."""

from shapes.compat import jit


@jit
def scaled(x):
    return x * 10
