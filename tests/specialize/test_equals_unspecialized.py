"""A specialized function returns exactly what the unspecialized one does."""

import math

import numba
import numpy as np
import pytest
from hypothesis import strategies as st
from support import programs
from support.compare import outcome
from support.lengths import mostly_long, search, short_and_long
from support.project import define

from warmjit import jit

INT_MAX = 2**63 - 1
X = np.array([0.1, 0.7, 1.3, 2.9], np.float32)


@short_and_long("share", 1 / 4, 1)
def test_generated_functions_match_numba(share):
    search(equals_unspecialized, share, programs.functions(), two_of(programs.CONSTANTS))


@short_and_long("share", 1 / 10, 1 / 2)
def test_generated_functions_that_overflow_match_unspecialized_code(share):
    def check(text, choices):
        function = define(text).f
        pair = jit(function, specialize=programs.OVERFLOW_NAMES), jit(function)
        assert_same(*pair, np.arange(1, 7), choices)

    search(check, share, programs.overflowing_functions(), two_of(programs.OVERFLOW_CONSTANTS))


@pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")
@pytest.mark.parametrize("parallel", [False, True])
@short_and_long("share", 1 / 20, 1 / 4)
def test_generated_functions_of_arrays_match_unspecialized_code(share, parallel):
    def check(text, choices):
        function = define(text).f
        specialized = jit(function, specialize=programs.ARRAY_NAMES, parallel=parallel)
        assert_same(specialized, jit(function, parallel=parallel), np.linspace(-1, 4.7, 6), choices)

    search(check, share, programs.array_functions(), two_of(programs.ARRAY_CONSTANTS))


def two_of(constants):
    return st.lists(constants, min_size=2, max_size=2)


def equals_unspecialized(text, choices):
    function = define(text).f
    unspecialized, specialized = numba.njit(function), jit(specialize=programs.NAMES)(function)
    assert_same(specialized, unspecialized, programs.X, choices)


def assert_same(specialized, unspecialized, x, choices):
    for constants in choices:
        for y in (-2, 3):
            args = (x, y, *constants)
            assert outcome(specialized, *args) == outcome(unspecialized, *args)


# The body of f(x, n), and the values of n.
CASES = {
    "reassigned": ("n += 1\nn = n * x[0]\nreturn n", [3]),
    "reassigned in a loop": ("t = 0\nwhile n > 0:\n    t += n\n    n -= 1\nreturn t, n", [0, 3]),
    "reassigned on one path": ("if x[0] > 0:\n    n = 7\nreturn n + 1", [3]),
    "shadowed by a loop": ("t = n\nfor n in range(x.size):\n    t += n\nreturn t, n", [9]),
    "shadowed by a comprehension": ("return sum([n * 2 for n in range(n)]) + n", [4]),
    "shadowed by a parameter": ("def g(n):\n    return n * 2\nreturn g(5) + n", [4]),
    "captured": ("g = lambda v: v + n\nreturn g(1)", [4]),
    "captured, then rebound": ("def g():\n    return n\nn = n + 1\nreturn g()", [4]),
    "rebound by nonlocal": ("def g():\n    nonlocal n\n    n = 9\ng()\nreturn n", [4]),
    "np is shadowed": ("np = 2\nreturn n * np", [np.float32(0.1)]),
    "overflow": ("return n + 1, n * n, -n - 2, n ** 3", [INT_MAX, 2**32]),
    "most negative": ("return -n, abs(n), n // -1, n % -1", [-(2**63)]),
    "unsigned": ("return n + n, n - 1, -n, ~n, n > -1", [2**63, np.uint8(0), np.uint32(7)]),
    "narrow": ("return n + n, -n, ~n, abs(n), n << 3", [np.int8(-128), np.int32(2**31 - 1)]),
    "integer division by zero": ("return 7 // n", [0, -2]),
    "float division by zero": ("return 1.5 / n", [0, -0.0]),
    "guarded division by zero": ("return 1 // n if x[0] < 0 else 5", [0]),
    "negative power": ("return 2 ** n, n ** n, x.size ** n", [-1, -70]),
    "negative base": ("return n ** x.size, n ** 2", [-3]),
    "long shift": ("return 1 << n, x.size << n, x.size >> n", [63, 64, 70]),
    "float to integer": ("return int(n), np.int32(n), math.floor(n)", [-2.5, 1e30, math.nan]),
    "float32 rounding": ("return n * n + n, n / 3, n + 0.1", [np.float32(0.1)]),
    "large integer against float": ("return n == 9007199254740992.0", [2**53 + 1]),
    "written literals follow Python": ("return n + 2 ** -1, n + (1 << 63)", [1]),
    "signed zero": ("return math.copysign(1.0, n), n * 1.0, n + 0.0", [0.0, -0.0]),
    "bool arithmetic": ("return n + n, -n, ~n, n & True", [True, False]),
    "complex": ("return n * n + 1, n.real, n == 2, abs(n)", [complex(-0.0, 2), np.complex64(1j)]),
    "powers": ("y = np.linspace(0.1, 9, 9999)\nreturn np.array([v ** n for v in y])", [2.0, 0.5]),
    "array powers": ("return np.power(np.linspace(0.1, 9, 9999), n), x ** n, x * n", [2, 0.5]),
    "float32 library call": ("return math.sin(n), np.exp(n)", [np.float32(0.7), np.float32(2.7)]),
    "index out of range": ("return x.shape[n] if x[0] < 0 else 1", [0, 5]),
    "tuple index out of range": ("return (1, 2)[n]", [-1, 2]),
    "list of mixed literals": ("return [n, 2.5, 3]", [1]),
    "set of literals": ("return len({n, 2, 3}), x.size in {n, 2}", [3, 4]),
    "accumulator widens": ("s = 0\nfor j in range(n):\n    s += x[j]\nreturn s", [0, 1, 4]),
    "first iteration is wide too": (
        "s = x[0]\nfor j in range(n):\n    s = s * x[1] * 1.1\nreturn s",
        [0, 1, 3],
    ),
    "widens through a callee": (
        "s = x[0]\nfor j in range(n):\n    s = np.sqrt(s * x[1]) * 1.1\nreturn s",
        [1, 3],
    ),
    "types meet under the counter": (
        "s = 0.0\nfor j in range(n):\n    t = x[1] if j == 0 else 2.0\n    s += t * x[2]\nreturn s",
        [1, 2],
    ),
    "counter outlives its loop": ("j = -1\nfor j in range(n):\n    pass\nreturn j", [0, 3]),
    "counter is rebound": ("t = 0\nfor j in range(n):\n    j += 5\n    t += j\nreturn t", [3]),
    "narrow counter": ("t = 0\nfor j in range(n):\n    t += ~j\nreturn t", [np.uint8(3)]),
    "break and else": (
        "for j in range(n):\n    if j == 2:\n        break\nelse:\n    return -1\nreturn j",
        [2, 4],
    ),
    "value of the previous iteration": (
        "s = p = 0\nfor j in range(n):\n    if x[j] > 0.5:\n        s += p\n    p = x[j]\nreturn s",
        [3],
    ),
    "only assignment is pruned": (
        "if n:\n    LIMIT = 1\nif x[0] < 0:\n    return LIMIT\nreturn 2",
        [False, True],
    ),
    "handler": (
        "try:\n    k = 1\n    k = 6 // n\nexcept Exception:\n    n = 4\nreturn k + n",
        [0, 2],
    ),
    "used iterator": (
        "pairs = zip(n, n)\nnext(pairs)\ns = 0\nfor a, b in pairs:\n    s += a * b\nreturn s",
        [(1, 2, 3)],
    ),
    "loop that returns": ("for j in range(n):\n    return 2**53 + 1\nreturn 0.5", [0, 1]),
    "list typed by an idle loop": ("l = [1]\nfor j in range(n):\n    l.append(0.5)\nreturn l", [0]),
    "list typed by a dead branch": ("l = []\nif n:\n    l.append(1)\nreturn l", [False, True]),
    "test that numba keeps": ("v = x[0]\nif LIMIT * 2 < 1:\n    v = 0.5\nreturn v * v + n", [1]),
    "hash": ("return x.size * n > 0", [6364136223846793005]),
    "long sum": ("return " + " + ".join(["x[0] * n"] * 400), [2]),
    "assertion": ("assert n > 0, 'no'\nreturn n", [0, 1]),
    "text": ("return n + 'x', n[0], n.upper(), len(n), n in ('ab', 'c')", ["ab", "é\"'\n# "]),
    "bytes": ("return len(n), n[0]", [b"ab"]),
    "None": ("if n is None:\n    return 0\nreturn n", [None, 4]),
    "dtype": ("return np.ones(2, n)", [np.dtype("f4"), np.int16]),
    "nested tuples": ("(a, b), c = n\nreturn a * b + c, n", [((1, 2.5), np.float32(3))]),
    "long tuple": ("return n[x.size] + n[0], len(n)", [tuple(range(50))]),
    "time": ("return n + n", [np.timedelta64(3, "s")]),
}


@pytest.mark.parametrize("name", mostly_long(CASES, 2))
def test_edge_cases_match_numba(name):
    body, values = CASES[name]
    function = define("LIMIT = 99\ndef f(x, n):\n    " + body.replace("\n", "\n    ")).f
    specialized = jit(specialize=["n"])(function)
    for value in values:
        assert outcome(specialized, X, value) == outcome(numba.njit(function), X, value), value


def test_a_generator_stays_one_when_its_yield_is_pruned():
    @jit(specialize=["n"])
    def maybe(n):
        if n:
            yield 1

    @jit(specialize=["n"])
    def count(n):
        for i in range(n):  # noqa: UP028
            yield i

    assert (list(count(2)), list(count(0))) == ([0, 1], [])
    assert (list(maybe(True)), list(maybe(False))) == ([1], [])


def test_locals_option_applies_to_a_constant():
    def third(n):
        k = n / 3
        return k * 3

    declared = {"k": numba.float32}
    assert (
        jit(specialize="n", locals=declared)(third)(1) == numba.njit(locals=declared)(third)(1) != 1
    )
