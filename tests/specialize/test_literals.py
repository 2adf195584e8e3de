"""numba sees a specialized constant as a variable, unless the code needs a literal to compile."""

import linecache
import re

import numba
import numpy as np
import pytest
from numba.core import compiler
from support.compare import outcome
from support.lengths import mostly_long
from support.project import define

from warmjit import CompileError, WarmjitWarning, jit, prange

pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaPerformanceWarning")

X = np.arange(1.0, 7.0)

CALLEES = """
import numba
from numba import literal_unroll

@numba.extending.intrinsic(prefer_literal=True)
def is_literal(typing, kind):
    answer = isinstance(kind, numba.types.Literal)
    return numba.boolean(kind), lambda context, *_: context.get_constant(numba.boolean, answer)

@jit(specialize=["m"])
def carried(m):
    return is_literal(m)

@jit
def unspecialized(m):
    return is_literal(m)

@jit(specialize=["m"])
def start(m):
    if m > 0:
        return -8
    return 0

@jit(specialize=["m"])
def previous(m):
    return m - 1

@jit(specialize=["m"])
def through(m):
    return previous(m)

@jit
def one():
    return previous(2)
"""


def function_of(body):
    return define(f"{CALLEES}\ndef f(x, n):\n    " + body.replace("\n", "\n    ")).f


# The body of f(x, n), and a value of n. Each body tests a value that is a variable in unspecialized
# code.
VARIABLE_CASES = {
    "substituted": ("return is_literal(n)", 8),
    "text": ("return is_literal(n)", "a"),
    "folded": ("k = 2 * n\nreturn is_literal(-k) or is_literal(k > 1)", 4),
    "unrolled": ("for j in range(n):\n    x[j] = is_literal(j)\nreturn x[:n].any()", 2),
    "chosen by pruning": ("k = -8\nif n:\n    k = 2\nreturn is_literal(k)", False),
    "chosen by an expression": ("return is_literal('a' if n else 'b')", False),
    "pruned in a loop": (
        "k = -8\nfor j in range(x.size):\n    if n:\n        k = 2\nreturn is_literal(k)",
        False,
    ),
    "pruned in a branch": (
        "k = -8\nif x[0] > 0:\n    if n:\n        k = 2\nreturn is_literal(k)",
        False,
    ),
    "left by a pruned return": (
        "k = -8\nif x[0] < 0:\n    k = 2\n    if n:\n        return True\nreturn is_literal(k)",
        True,
    ),
    "of the first iteration": (
        "k = -8\nfor j in range(n):\n    x[0] = is_literal(k)\n    k = 1\nreturn x[0] > 0",
        1,
    ),
    "in an inner function": ("def g():\n    return is_literal(n)\nreturn g()", 8),
    "captured after pruning": (
        "k = -8\nif n:\n    k = 2\ng = lambda: is_literal(k)\nreturn g()",
        False,
    ),
    "from a tuple": ("a, b = n\nreturn is_literal(a) or is_literal(n[1])", (-8, 5)),
    "carried": ("return carried(n)", 8),
    "passed to an unspecialized callee": ("return unspecialized(n)", 8),
    "returned by a callee": ("return is_literal(start(n))", 1),
    "beside a needed literal": ("return is_literal(n) or numba.literally(n) < 0", 8),
}


@pytest.mark.parametrize("name", mostly_long(VARIABLE_CASES, 2))
def test_numba_sees_a_variable(name):
    body, value = VARIABLE_CASES[name]
    assert jit(function_of(body), specialize="n")(X.copy(), value) is False


def test_numba_sees_a_written_literal():
    assert jit(function_of("k = 8\nreturn is_literal(k) and n > 0"), specialize="n")(X, 1) is True


def test_numba_sees_a_variable_for_an_extent():
    assert jit(function_of("return is_literal(len(x))"), specialize="x.shape")(X, 0) is False


def test_numba_sees_a_variable_without_source():
    function = function_of("return is_literal(n[0])")
    del linecache.cache[function.__code__.co_filename]
    with pytest.warns(WarmjitWarning, match="source"):
        assert jit(function, specialize="n")(X, (-8, 1)) is False


def test_a_parallel_slice_is_clamped():
    function = function_of("mean = x[-n:].mean()\nx[-n:] = 0\nreturn mean, x.any()")
    assert jit(function, parallel=True, specialize="n")(X.copy(), 8) == (3.5, False)


@pytest.mark.long
def test_a_parallel_slice_with_a_written_bound_is_clamped():
    function = function_of("return x[-8:].sum(), x[:-8].sum(), (x[1:] - x[:-1]).sum()")
    assert jit(function, parallel=True)(X, 0) == (21, 0, 5)


@pytest.mark.long
def test_parallel_loops_over_one_constant_are_fused():
    def twice(n):
        a, b = np.empty(n), np.empty(n)
        for i in prange(n):
            a[i] = i
        for i in prange(n):
            b[i] = 2 * i
        return a + b

    def count_loops(function):
        assert function(4).tolist() == [0, 3, 6, 9]
        return len(
            set(re.findall(rb"parfor_gufunc_0x[0-9a-f]+", function.entry(4).artifacts["object"]))
        )

    unspecialized = count_loops(jit(twice, parallel=True))
    assert count_loops(jit(twice, parallel=True, specialize="n")) == unspecialized > 0


def test_numba_prunes_no_branch_of_an_inner_function():
    body = "def g():\n    return np.float32(0.1) if n > 0 else 0.5\nreturn g() * np.float32(3)"
    function = function_of(body)
    assert outcome(jit(function, specialize="n"), X, 1) == outcome(numba.njit(function), X, 1)


# These compile only with a literal. Each has its body, a value of n, and the result.
LITERAL_CASES = {
    "literally": ("return numba.literally(n) + 1", 3, 4),
    "unrolled by numba": (
        "s = 0.0\nfor v in literal_unroll(n):\n    s += v\nreturn s",
        (1, 2.5),
        3.5,
    ),
    "attribute name": ("return getattr(x, n)", "size", 6),
    "dtype name": ("return x.astype(n).itemsize", "float32", 4),
    "tuple of a callee": ("return divmod(x[4], 2)[:n] + ('a', 1)[n:]", 1, (2.0, 1)),
    "sort key": ("return sorted([(1, 2.5), (2, 0.5)], key=lambda p: p[n])[0][0]", 1, 2),
    "result of a callee": ("return (1, 'a', 2.5)[previous(n)]", 2, "a"),
    "result of a callee's callee": ("k = through(n)\nreturn (1, 'a', 2.5)[k]", 3, 2.5),
    "result of an unspecialized callee": ("return (1, 'a')[one()], n", 0, ("a", 0)),
    "one result of two": ("return (1, 'a')[previous(n)], is_literal(previous(n))", 2, ("a", False)),
    "later line": ("cut = slice(0, n)\npair = (1, 'a')\nreturn pair[cut]", 1, (1,)),
}


@pytest.mark.filterwarnings("ignore:.*compiled in every process")
@pytest.mark.parametrize("name", mostly_long(LITERAL_CASES, 3))
def test_a_needed_literal_is_given(name):
    body, value, expected = LITERAL_CASES[name]
    assert jit(function_of(body), specialize="n")(X, value) == expected


def test_a_callee_keeps_only_the_literals_of_its_result():
    module = define(f"""{CALLEES}
@jit(specialize=["m"])
def pick(x, m):
    x[0] = is_literal(m)
    return m - 1

@jit(specialize=["n"])
def f(x, n):
    return (1, "a")[pick(x, n)]
""")
    x = X.copy()
    assert (module.f(x, 2), x[0]) == ("a", 0)


@pytest.mark.long
def test_a_needed_literal_is_given_in_any_pipeline():
    size_of = function_of("return getattr(x, n)")
    inlined = jit(size_of, specialize="n", inline="always")
    assert jit(lambda x: inlined(x, "size"))(X) == 6
    assert numba.njit(lambda x, f: f(x))(X, jit(lambda x: inlined(x, "size"))) == 6
    assert jit(size_of, specialize="n", pipeline_class=compiler.Compiler)(X, "ndim") == 1
    step = function_of("s = 0.0\nfor i in prange(0, 6, n):\n    s += x[i]\nreturn s")
    assert jit(step, specialize="n", parallel=True)(X, 1) == 21


def test_an_error_that_no_literal_avoids_is_reported():
    with pytest.raises(CompileError, match="missing") as caught:
        jit(function_of("k = n + x.size\nreturn x.missing(k, n)"), specialize="n")(X, 3)
    assert "as_variable" not in str(caught.value)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*compiled in every process")
def test_object_mode_reads_a_constant():
    body = "with numba.objmode(k='int64'):\n    k = len(str(n))\nreturn k + n"
    assert jit(function_of(body), specialize="n")(X, 100) == 103
