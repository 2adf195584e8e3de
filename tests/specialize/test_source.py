"""What the specialized source looks like, and the types that follow from it."""

import collections
import dataclasses
import enum
import textwrap

import numpy as np
import pytest
from support.project import define

from warmjit import CompileError, jit, prange

X = np.arange(8.0)


class Mode(enum.Enum):
    SUM = "sum"
    MAX = "max"


@dataclasses.dataclass(frozen=True)
class Layer:
    gain: float
    shift: int = 0


Window = collections.namedtuple("Window", "start stop")


def assert_source(entry, expected):
    assert entry.source == textwrap.dedent(expected).lstrip("\n")


def test_substitutes_folds_prunes_and_unrolls():
    @jit(specialize=["n"])
    def mean(x, n: int = 3) -> float:
        """The docstring, the annotations and the decorator go."""
        if n < 1:
            raise ValueError("n must be positive")
        s = 0
        for j in range(n):
            s += x[2 * j + 1]
        return s / n

    assert mean(X) == 3.0
    expected = """
        def mean(x):
            s = 0.0
            s += x[1]
            s += x[3]
            s += x[5]
            return s / 3
        """
    assert_source(mean.entry(X), expected)
    assert (mean.entry(X).report["pruned"], mean.entry(X).report["unrolled"]) == (1, 1)


def test_the_return_type_follows_the_constant():
    @jit(specialize=["flag"])
    def pick(x, flag):
        if flag:
            return np.float32(x)
        return np.int32(x)

    assert [str(pick.entry(2.5, flag).return_type) for flag in (True, False)] == [
        "float32",
        "int32",
    ]
    assert (pick(2.5, True), pick(2.5, False)) == (2.5, 2)


def test_branches_that_could_never_unify_compile():
    @jit(specialize=["kind"])
    def make(x, kind):
        if kind == 1:
            result = x * 2
        elif kind == 2:
            result = "text"
        else:
            result = (kind, None)
        return result

    assert [make(X, 1).tolist(), make(X, 2), make(X, 3)] == [(X * 2).tolist(), "text", (3, None)]
    assert make.entry(X, 3).return_type == "Tuple(int64, none)"


@pytest.mark.parametrize(("n", "unrolled"), [(16, 1), (17, 0), (10**12, 0)])
def test_unrolling_has_a_budget_of_trips(n, unrolled):
    @jit(specialize=["n"])
    def count(n):
        t = 0
        for j in range(n):
            t += j
        return t

    assert count.entry(n).report["unrolled"] == unrolled


def test_unrolling_has_a_budget_of_size():
    @jit(specialize=["n"])
    def cube(x, n):
        t = 0.0
        for i in range(n):
            for j in range(n):
                for k in range(n):
                    t += x[(i + j + k) % 8]
        return t

    assert cube(X, 16) == 16**3 * 3.5
    assert len(cube.entry(X, 16).source.splitlines()) < 100


def test_prange_is_left_alone():
    @jit(specialize=["n"], parallel=True)
    def total(x, n):
        s = 0.0
        for i in prange(n):
            s += x[i]
        return s

    assert total(X, 4) == 6
    assert "for i in prange(4):" in total.entry(X, 4).source


def test_constants_are_carried_into_callees():
    @jit(specialize=["k", "narrow"])
    def power(v, k=2, narrow=False):
        return np.float32(v**k) if narrow else v**k

    @jit(specialize=["n"])
    def outer(v, n):
        return power(v, n + 1), power(narrow=True, v=v), power(v, int(v), False)

    assert outer(2.0, 2) == (8.0, 4.0, 4.0)
    assert outer.entry(2.0, 2).return_type == "Tuple(float64, float32, float64)"
    assert "def power_3_False(v):\n    return v ** 3" in outer.entry(2.0, 2).source


def test_a_caller_with_no_constants_of_its_own_carries_literals():
    @jit(specialize=["taps"])
    def first(taps):
        return taps[0] if len(taps) > 1 else "one"

    @jit
    def outer():
        return first([1, 2]), first((3,))

    assert outer() == (1, "one")


def test_recursion_does_not_specialize_without_end():
    @jit(specialize=["n", "step"])
    def walk(k, n, step):
        if k <= 0 or n <= 0:
            return 0
        return step + walk(k - 1, n, step) + walk(k - 1, n - 1, step)

    assert walk(5, 500, 2) == walk.py_func(5, 500, 2) == 62


def test_extents_become_constants():
    @jit(specialize=["a.shape[1]", "v.shape"])
    def matvec(a, v):
        rows, columns = a.shape
        out = np.zeros(rows)
        for i in range(rows):
            for j in range(columns):
                out[i] += a[i, j] * v[j] / len(v)
        return out

    a = X.reshape(4, 2)
    entry = matvec.entry(a, X[:2])
    np.testing.assert_array_equal(matvec(a, X[:2]), a @ X[:2] / 2)
    assert dict(entry.constants) == {"a.shape[1]": 2, "v.shape": (2,)}
    assert "out[i] += a[i, 1] * v[1] / 2" in entry.source
    assert matvec.entry(a[:3], X[:2]) is entry
    assert matvec.entry(X.reshape(2, 4), X[:4]) is not entry


def test_extents_are_forgotten_when_the_name_is_rebound():
    @jit(specialize=["x.shape[-1]"])
    def shrink(x):
        before = x.shape[0]
        x = x[1:]
        return before, x.shape[0]

    assert shrink(X) == (8, 7)


def test_extents_are_carried_into_callees():
    @jit(specialize=["x.shape"])
    def only(x):
        return x[0] if x.size == 1 else x

    @jit(specialize=["x.shape"])
    def outer(x):
        return only(x)

    assert (outer(X[1:2]), outer(X[:2]).tolist()) == (1.0, [0.0, 1.0])


def test_enums_named_tuples_and_dataclasses_are_constants():
    @jit(specialize=["mode", "window", "layers"])
    def reduce(x, mode, window, layers):
        part = x[window.start : window.stop]
        value = part.sum() if mode is Mode.SUM else part.max()
        for layer in layers:
            value = value * layer.gain + layer.shift
        return value, mode.value, mode, window

    layers = [Layer(2.0, 1), Layer(0.5)]
    assert reduce(X, Mode.SUM, Window(1, 4), layers) == (6.5, "sum", Mode.SUM, Window(1, 4))
    assert reduce(X, Mode.MAX, Window(1, 4), ())[0] == 3
    assert "# mode = Mode.SUM" in reduce.entry(X, Mode.SUM, Window(1, 4), layers).source


def test_a_dataclass_can_be_passed_on_but_not_returned():
    gain_of = jit(lambda layer: layer.gain)
    assert jit(specialize="layer")(lambda layer: gain_of(layer))(Layer(1.5)) == 1.5
    with pytest.raises(CompileError, match="returns a dataclass"):
        jit(specialize="layer")(lambda layer: (1, [layer]))(Layer(1.5))


def test_jitted_functions_are_constants():
    double, negate = jit(lambda v: v * 2), jit(lambda v: -v)

    @jit(specialize=["steps"])
    def chain(v, steps):
        for step in steps:
            v = step(v)
        for i in range(len(steps)):
            v = steps[i](v)
        return v

    assert (chain(3, [double, negate]), chain(3, [double]), chain(3, [])) == (12, 12, 3)
    assert chain(3, [negate]) == 3


def test_a_list_is_frozen_by_value():
    @jit(specialize=["taps"])
    def dot(x, taps):
        s = 0.0
        for j, tap in enumerate(taps):
            s += x[j] * tap
        return s

    taps = [1, 2.5]
    entry = dot.entry(X, taps)
    taps[1] = 4.0
    assert (dot(X, taps), dot(X, [1, 2.5])) == (4.0, 2.5)
    assert entry.constants["taps"] == (1, 2.5)
    assert dot.entry(X, (1, 2.5)) is entry


def test_a_string_constant_cannot_inject_code():
    text = '"""\'\nimport os # \\'
    echo = jit(specialize=["s"])(lambda s: s)
    for value in (text, text * 20):
        assert echo(value) == value
        assert "\nimport os" not in echo.entry(value).source


def test_each_lambda_on_one_line_gets_its_own_source():
    add, sub = define("pair = (lambda v, n: v + n, lambda v, n: v - n)").pair
    assert [jit(specialize="n")(f).entry(1, 2).source.split()[-2] for f in (add, sub)] == ["+", "-"]


def test_asserts_that_pytest_has_rewritten_still_work():
    @jit(specialize=["n"])
    def checked(v, n):
        assert v > n, "too small"
        return v

    assert checked(3, 2) == 3
    with pytest.raises(AssertionError, match="too small"):
        checked(1, 2)
