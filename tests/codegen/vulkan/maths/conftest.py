"""Fixtures that run one expression of the maths library on a Vulkan device."""

import numpy as np
import pytest
from support import liberties
from support.project import define

KERNEL = """
import cmath

@jit(target="vulkan", fastmath={fastmath})
def kernel(out, x, y):
    i = gpu.grid(1)
    if i < out.size:
        a, b = x[i], y[i]
        out[i] = {text}
"""


@pytest.fixture
def rng():
    return np.random.default_rng(10)


@pytest.fixture
def driver(request, monkeypatch):
    """The liberties that the device takes, beyond its own."""
    name = getattr(request, "param", "plain")
    taken = [] if name == "plain" else name.split("+")
    for liberty in taken:
        liberties.take(liberty, monkeypatch)
    return taken


@pytest.fixture
def run(vulkan_gpu, driver):
    """A function that evaluates an expression for each pair of items of `a` and `b`."""

    def evaluate(text, dtype, a, b=None, fastmath=False):
        kernel = define(KERNEL.format(text=text, fastmath=fastmath)).kernel
        out = np.zeros(a.size, dtype)
        kernel[-(-a.size // 64), 64](out, a, a.copy() if b is None else b)
        return out

    with np.errstate(all="ignore"):
        yield evaluate
