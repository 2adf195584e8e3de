"""Signed integers wrap around, in specialized and in unspecialized code alike."""

import re

import numba
import numpy as np
import pytest
from support.lengths import mostly_long
from support.project import define

from warmjit import jit

MAX, MIN = 2**63 - 1, -(2**63)
X = np.arange(6)

CALLEES = """
@jit
def is_square_positive(v):
    return v * v > 0
"""


def wrap(number):
    """Return `number` wrapped around to a signed 64-bit integer."""
    return (number - MIN) % 2**64 + MIN


# The body of f(x, n), a value of n, and the result.
CASES = {
    "product": (
        "r = 1\nfor i in range(4 * n):\n    r *= n\nreturn r, r > 0",
        10,
        (wrap(10**40), False),
    ),
    "successor": ("return n + 1 > n, -n - 2 < 0", MAX, (False, False)),
    "minimum": ("return abs(n) >= 0, -n > 0, 0 - n > 0", MIN, (False, False, False)),
    "hash": (
        "h = 7\nfor i in range(30):\n    h = h * n + i\nreturn h < 0, h % 10",
        33,
        (lambda h: (h < 0, h % 10))(wrap(7 * 33**30 + sum(i * 33 ** (29 - i) for i in range(30)))),
    ),
    "hash as an index": (
        "return x[(x.size * n * n) % 5]",
        2**31 - 1,
        wrap(6 * (2**31 - 1) ** 2) % 5,
    ),
    "index that is also tested": ("k = x.size + n\nreturn x[k] if k > n else -1", MAX, -1),
    "end of a slice": ("return x[x.size - 4 : x.size + n].size", MAX, 0),
    "sum of a series": (
        "s = 0\nfor i in range(n):\n    s += i * i * i\nreturn s >= 0",
        80_000,
        False,
    ),
    "division after a product": ("return x.size * n // n", 2**61, -2),
    "callee": ("return is_square_positive(n)", 2**32, False),
    "helper of numba": (
        "return np.full(40, n).prod() > 0, n ** (x.size + 34) > 0",
        10,
        (False,) * 2,
    ),
    "array expression": ("return (x + n > x).sum()", MAX, 1),
    "narrow": ("v = np.full(1, n)\nreturn np.add(v, v)[0] > n", np.int32(2**31 - 1), False),
    "long shift": ("r = 0\nfor i in range(n):\n    r ^= 1 << i\nreturn r", 70, -64),
}


@pytest.mark.parametrize("name", mostly_long(CASES, 4))
def test_integers_wrap(name):
    body, value, expected = CASES[name]
    function = define(f"{CALLEES}\ndef f(x, n):\n    " + body.replace("\n", "\n    ")).f
    assert jit(function, specialize="n")(X, value) == expected
    assert jit(function)(X, value) == expected


CALLERS = """
import numba, warmjit
if ADOPT:
    warmjit.adopt()

MAX = 2**63 - 1
stays_positive = numba.njit(lambda v: v + 1 > v)
declared = numba.njit("boolean(int64)")(lambda v: v + 1 > v)
numbas_ufunc = numba.vectorize(lambda v: v + 1 > v)
our_ufunc = warmjit.vectorize(lambda v: v + 1 > v)
divide = numba.njit(lambda v: 1 // (v - MAX))

@jit(specialize=["n"])
def product(n):
    r = 1
    for i in range(4 * n):
        r *= n
    return r > 0

@jit
def shifted(n):
    r = 0
    for i in range(70):
        r ^= 1 << i
    return r

@jit(error_model="numpy")
def raises(v):
    try:
        divide(v)
    except Exception:
        return True
    return False

successor = jit(lambda v: v + 1 > v)
inlined = jit(inline="always")(lambda v: v + 1 > v)
helper = jit(lambda v: (np.full(2, v) + 1 > v).any() or abs(v + 1) >= 0)
callees = jit(lambda v: (stays_positive(v), declared(v), numbas_ufunc(v)))
apply = jit(lambda function, v: function(v))

def everything(v):
    own = stays_positive(v), numbas_ufunc(v)
    ours = product(10), successor(v), inlined(v), helper(v), apply(stays_positive, v), our_ufunc(v)
    return own, ours, callees(v), shifted(v), raises(v), stays_positive(v)

result = [everything(MAX), numba.njit(everything)(MAX)]
"""


@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_function_gives_the_same_results_whoever_calls_it(project, is_adopted):
    project.write(main=f"ADOPT = {is_adopted}{CALLERS}")
    expected = [[True, True], [False] * 6, [False] * 3, -64, True, True]
    run = project.run()
    assert (run.result, run.stderr) == ([expected, expected], "")


def fir(out, x, n):
    for i in range(out.size):
        total = 0.0
        for j in range(n):
            total += x[i + j] * x[j]
        out[i] = total


def counted(out, x, n):
    k = 0
    for _ in range(n):
        for j in range(x.size):
            out[k] = x[j] * 2
            k += 1
    return k


def guarded(out, x, n):
    for i in range(out.size):
        for j in range(n):
            k = i + j
            if k < x.size:
                out[i] += x[k]


@pytest.mark.parametrize("function", mostly_long([fir, counted, guarded], 3))
def test_indices_need_no_more_tests_for_a_sign_than_in_numba(function):
    def sign_tests(compiled):
        compiled(np.zeros(16), np.ones(4), 0)
        (code,) = compiled.inspect_llvm().values()
        return len(re.findall(r"icmp slt .*i64.*, (0|zeroinitializer)\n", code))

    assert sign_tests(jit(function)) <= sign_tests(numba.njit(function))


@pytest.mark.long
def test_a_checked_index_that_overflows_raises():
    item = jit(lambda x, n: x[x.size * n], specialize="n", boundscheck=True)
    with pytest.raises(IndexError):
        item(X, 2**61)


@pytest.mark.long
def test_numba_functions_keep_their_meaning():
    ours = jit(lambda n: n + 1 > n)
    assert not ours(MAX)
    assert not numba.njit(lambda n: ours(n))(MAX)
    assert numba.njit(lambda n: n + 1 > n)(MAX)


@pytest.mark.long
def test_adopted_functions_keep_numbas_meaning(project):
    program = """
        import numba, warmjit
        warmjit.adopt()

        @jit(specialize=["n"])
        def product(n):
            r = 1
            for i in range(4 * n):
                r *= n
            return r > 0

        @numba.njit
        def adopted(n):
            return n + 1 > n, product(10)

        result = adopted(2**63 - 1)
        """
    project.write(main=program)
    assert project.run().result == [True, False]
