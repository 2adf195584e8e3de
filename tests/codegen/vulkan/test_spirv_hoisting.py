"""Loads move ahead of the branches before them, wherever that changes no result."""

import math
import textwrap

import numpy as np
import pytest
from hypothesis import strategies as st
from support import spirv
from support.kernels import kernel_of
from support.lengths import search

from warmjit import gpu
from warmjit._codegen.vulkan import hoisting
from warmjit._infer import ir

pytestmark = pytest.mark.usefixtures("vulkan_gpu")
THREADS = 6
FIRST = "s = x[t]\nif s % 2: y[0] = 5\n"
#: Each body, and how many of its loads move.
BODIES = {
    "past a branch": (FIRST + "s += x[t + 1]", 2),
    "past a division": ("s = int(x[t] / 2)\ns += x[t + 1]", 2),
    "past maths": ("s = int(math.exp(np.float32(x[t] % 3)))\ns += x[t + 1]", 2),
    "by way of variables": (FIRST + "j = t + 1\nj = 2 * j\ns += x[j]\nj += 1\ns *= x[j]", 3),
    "from a slice": (FIRST + "r = x[t:]\ns += r[-2]", 2),
    "with their conditions": ("if t < 4: y[0] = x[t]\nif t > 1: s = x[t + 1]\nelse: s = x[9]", 3),
    "under a test whose variable changes": (FIRST + "j = t\nif j < 3:\n  j += 4\n  s += x[j]", 2),
    "no more than twelve": (FIRST + "".join(f"s += x[{5 * n} + t]\n" for n in range(13)), 12),
    "with no branch between": ("s = x[t] + x[t + 1]\nif s % 2: y[0] = 5", 0),
    "at an index from a branch": ("j = t\nif x[t] % 2: j = 0\ns = x[j]", 0),
    "at an index that takes a division": (FIRST + "s += x[int(t / 2)]", 0),
    "at a loaded index": (FIRST + "s += x[s]", 0),
    "under a loaded test": (FIRST + "if s > 9: s += x[t + 1]", 0),
    "from what it writes": (FIRST + "s += y[0]", 0),
    "past a way out": ("for _ in range(t):\n  s += x[t]\n  if s > 9: break\n  s += x[t + 1]", 0),
}


@pytest.fixture
def moved(monkeypatch):
    """A function that checks a body against Python, and returns how many loads were hoisted."""
    hoisted, counts = hoisting.hoisted, []

    def counting(*arguments):
        function = hoisted(*arguments)
        loads = [each for each in function.statements if isinstance(each, ir.Load)]
        counts.append(sum(each.target.name.startswith("early") for each in loads))
        return function

    def run(body):
        body = f"s = 1\n{body}\ny[1] = s"
        x = np.random.default_rng(0).integers(0, 20, 80)
        out, expected = np.zeros((2, THREADS, 2), "i8")
        kernel_of("out, x", f"t = gpu.grid(1)\ny = out[t]\n{body}")[1, THREADS](out, x)
        for t in range(THREADS):
            exec(body, {"y": expected[t], "x": x, "t": t, "math": math, "np": np})
        assert out.tolist() == expected.tolist()
        return counts[-1] if counts else None

    monkeypatch.setattr(hoisting, "hoisted", counting)
    return run


@pytest.mark.parametrize("name", BODIES)
def test_a_run_equals_python(name, moved):
    body, count = BODIES[name]
    assert moved(body) == count


def test_an_overlapping_argument_is_read_in_its_turn():
    kernel = kernel_of("y, x", "if x[0] > 0: y[0] = 7\ny[1] = x[1]")
    y = gpu.to_device(np.array([1, 2, 3], "i4"))
    kernel[1, 1](y[1:], y)
    assert y.copy_to_host().tolist() == [1, 7, 7]


def test_a_vector_access_stays_together():
    body = """
        t = 4 * gpu.grid(1)
        s = y[t] + y[t + 1] + y[t + 2] + y[t + 3]
        s += z[t]
        if t: s += z[t + 1]
        y[t] = s
        """
    kernel, y = kernel_of("y, z", body), np.arange(8, dtype="i4")
    kernel[1, 2](y, z := 100 * y)
    assert y[::4].tolist() == [6, 922]
    assert spirv.count(kernel.entry(y, z).spirv, "CompositeExtract") == 4


@st.composite
def bodies(draw):
    def choice(*texts):
        return draw(st.sampled_from(texts))

    def block(depth):
        return "\n".join(line(depth) for _ in range(draw(st.integers(1 + (depth == 2), 4))))

    def line(depth):
        if depth and draw(st.booleans()):
            test = choice("t < 3", "j % 2", "s % 2", "j > t", "x[j] > 9")
            parts = [textwrap.indent(block(depth - 1), "  ") for _ in range(2)]
            return f"if {test}:\n{parts[0]}" + choice("", f"\nelse:\n{parts[1]}")
        item = choice("x[t]", "x[j]", "x[j + t]", "r[j]", "r[-1 - t]", "y[0]")
        mix = f"s = (3 * s + {item}) % 1009"
        return choice(mix, mix, "j = (j + 3) % 7", "j = s % 7", "r = x[j:]", f"y[0] = {item} + 1")

    return f"j, r = t, x[1:]\n{block(2)}\ns += j"


@pytest.mark.parametrize("share", [1 / 3, pytest.param(3, marks=pytest.mark.long)])
def test_generated_runs_equal_python(share, moved):
    counts = []
    search(lambda body: counts.append(moved(body)), share, bodies())
    assert any(counts)
