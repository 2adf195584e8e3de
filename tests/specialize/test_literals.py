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

@jit(parallel=True, specialize=["m"])
def carried(x, m):
    return x[m:].sum()

@jit(specialize=["m"])
def start(m):
    if m > 0:
        return -8
    return 0
"""

# The body of f(x, n), and a value of n. Each takes a slice that starts before the array does.
SLICES = {
    "substituted": ("return x[-n:].mean()", 8),
    "assigned to": ("x[-n:] = 0\nreturn x", 8),
    "folded": ("k = 2 * n\nreturn x[:-k].sum(), x[-k:].sum()", 4),
    "unrolled": ("s = 0.0\nfor j in range(n, n + 2):\n    s += x[j:].sum()\nreturn s", -8),
    "chosen by pruning": ("k = -8\nif n:\n    k = 2\nreturn x[k:].sum()", False),
    "pruned in a loop": (
        "k = -8\nfor j in range(x.size):\n    if n:\n        k = 2\nreturn x[k:].sum()",
        False,
    ),
    "pruned in a branch": (
        "k = -8\nif x[0] > 0:\n    if n:\n        k = 2\nreturn x[k:].sum()",
        False,
    ),
    "left by a pruned return": (
        "k = -8\nif x[0] < 0:\n    k = 2\n    if n:\n        return 0.0\nreturn x[k:].sum()",
        True,
    ),
    "of the first lap": (
        "k, s = -8, 0.0\nfor j in range(n):\n    t = x[k:].sum()\n    k = 1\nreturn t",
        1,
    ),
    "in an inner function": ("def g():\n    return x[n:].sum()\nreturn g()", -8),
    "from a tuple": ("a, b = n\nreturn x[a:b].sum()", (-8, 5)),
    "carried": ("return carried(x, -n)", 8),
    "returned by a callee": ("return x[start(n):].sum()", 1),
    "beside a needed literal": ("return x[-n:].sum() + numba.literally(n - 7)", 8),
}


def function_of(body):
    return define(f"{CALLEES}\ndef f(x, n):\n    " + body.replace("\n", "\n    ")).f


@pytest.mark.parametrize("name", mostly_long(SLICES, 7))
def test_a_parallel_slice_is_clamped(name):
    body, value = SLICES[name]
    function = function_of(body)
    specialized = jit(function, parallel=True, specialize="n")
    np.testing.assert_array_equal(specialized(X.copy(), value), function(X.copy(), value))


def test_a_parallel_slice_with_a_written_bound_is_clamped():
    function = function_of("return x[-8:].sum(), x[:-8].sum(), (x[1:] - x[:-1]).sum()")
    assert jit(function, parallel=True)(X, 0) == (21, 0, 5)


@pytest.mark.long
def test_a_parallel_slice_by_a_constant_extent_is_clamped():
    def tail(x, w):
        return x[-w.shape[0] :].sum()

    assert jit(tail, parallel=True, specialize="w.shape")(X, np.ones(8)) == 21


@pytest.mark.long
def test_a_parallel_slice_is_clamped_without_source():
    function = function_of("return x[n[0]:].sum()")
    del linecache.cache[function.__code__.co_filename]
    with pytest.warns(WarmjitWarning, match="source"):
        assert jit(function, parallel=True, specialize="n")(X, (-8, 1)) == 21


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

    generic = count_loops(jit(twice, parallel=True))
    assert count_loops(jit(twice, parallel=True, specialize="n")) == generic > 0


# These give another type or error with a literal than with a variable.
DIFFERENCES = {
    "dict of mixed values": (
        "d = {n: 2.5, 'b': np.float32(0.1)}\nreturn d['b'] * np.float32(3)",
        "a",
    ),
    "test in a comprehension": ("return [v if n else 1 for v in (np.float32(0.1),)]", True),
    "test in an inner function": (
        "def g():\n    return np.float32(0.1) if n > 0 else 0.5\nreturn g() * np.float32(3)",
        1,
    ),
    "test of the first lap": (
        "first, s = True, 0.0\nfor j in range(n):\n"
        "    s += (np.float32(0.1) if first else 2.0) * np.float32(3)\n    first = False\nreturn s",
        2,
    ),
    "axis out of range": ("return np.stack((x, x), axis=n)", 5),
}


@pytest.mark.parametrize("name", mostly_long(DIFFERENCES, 3))
def test_a_constant_acts_as_a_variable(name):
    body, value = DIFFERENCES[name]
    function = function_of(body)
    assert outcome(jit(function, specialize="n"), X, value) == outcome(
        numba.njit(function), X, value
    )


# These compile only with a literal. Each has its body, a value of n, and the result.
NEEDS = {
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
    "later line": ("cut = slice(0, n)\npair = (1, 'a')\nreturn pair[cut]", 1, (1,)),
}


@pytest.mark.filterwarnings("ignore:.*compiled in every process")
@pytest.mark.parametrize("name", mostly_long(NEEDS, 3))
def test_a_needed_literal_is_given(name):
    body, value, expected = NEEDS[name]
    assert jit(function_of(body), specialize="n")(X, value) == expected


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
