"""Specializing never lets LLVM fold an operation to other bits than run-time code gives."""

import numpy as np
import pytest
from support.compare import outcome
from support.lengths import mostly_long
from support.project import define

from warmjit import jit

X = np.linspace(0.1, 9, 9999)

CALLEES = """
from numba.extending import register_jitable

@register_jitable
def overloaded_root(v, k):
    return v ** (1 / k)

@jit
def power(v, p):
    return v ** p

@jit
def root(v, k):
    return v ** (1 / k)

@jit
def whole(v):
    return int(v)

@jit(specialize=["m"])
def half(m):
    return m / 4

@jit(specialize=["m"])
def chosen(m):
    if m:
        return 0.5
    return 3.0
"""

EACH = "y = np.empty_like(x)\nfor i in range(x.size):\n    y[i] = {}\nreturn y"

# The body of f(x, n), and a value of n.
CASES = {
    "exponent in a callee": (EACH.format("power(x[i], n)"), 0.5),
    "integer in a callee": (EACH.format("root(x[i], n)"), 2),
    "integer in an overload": (EACH.format("overloaded_root(x[i], n)"), 2),
    "result of a callee": (EACH.format("x[i] ** half(n)"), 2),
    "result that pruning leaves": (EACH.format("x[i] ** chosen(n)"), True),
    "counted in a loop": (
        "p = 0.0\nwhile p * 64 < n:\n    p += 0.25\n" + EACH.format("x[i] ** p"),
        32,
    ),
    "chosen by a loop": (
        "p = 0.5\nfor j in range(n):\n    p = x[j]\n" + EACH.format("x[i] ** p"),
        0,
    ),
    "through an array": ("t = np.empty(1)\nt[0] = n\np = t[0]\n" + EACH.format("x[i] ** p"), 0.5),
    "array expression": ("p = 0.0\nwhile p < n:\n    p += 0.25\nreturn x ** p + 0", 0.5),
    "loop that LLVM unrolls": (
        "y = np.empty(n, np.float32)\nfor j in range(n):\n"
        "    y[j] = math.sinh(np.float32(j * 0.37))\nreturn y",
        20,
    ),
    "written loop": (
        "y = np.empty(12, np.float32)\nfor j in range(12):\n"
        "    y[j] = math.sinh(np.float32(j * 0.37))\nreturn y, n",
        1,
    ),
    "conversion in a callee": ("return whole(n), whole(n) < 0", 1e30),
    "conversion in a store": ("y = np.zeros(1, np.int64)\ny[0] = n\nreturn y[0]", 1e30),
    "shift of an array": ("return np.arange(3) << n", 70),
}


@pytest.mark.parametrize("name", mostly_long(CASES, 4))
def test_bits_match_unspecialized_code(name):
    body, value = CASES[name]
    function = define(f"{CALLEES}\ndef f(x, n):\n    " + body.replace("\n", "\n    ")).f
    assert outcome(jit(function, specialize="n"), X, value) == outcome(jit(function), X, value)
