"""Implements `stretch` in compiled code. The second build changes it."""

from stretch import stretch


def init():
    from numba.extending import overload

    overload(stretch)(lambda x: lambda x: x * 10)
