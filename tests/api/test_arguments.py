"""Binding, constants' identity, entries and bad input."""

import collections
import dataclasses
import enum
import math
import pickle
import threading

import numba
import numpy as np
import pytest
from support.compare import Counter, bits, files_in

import warmjit
from warmjit import CompileError, CompileForbidden, ConfigError, jit

Pair = collections.namedtuple("Pair", "a b")


class Level(enum.IntEnum):
    ONE = 1


@dataclasses.dataclass
class Mutable:
    n: int


@jit
def increment(v):
    return v + 1


def test_keywords_and_defaults_bind_as_in_python():
    @jit(specialize=["n", "scale"])
    def f(a, /, n=2, b=10, *, scale=1):
        return (a * n + b) * scale

    counter = Counter()
    assert f(1) == f(1, 2) == f(1, b=10, n=2) == f(1, 2, 10, scale=1) == 12
    assert f.entry(1) is f.entry(5, b=3, n=2)
    assert counter.compiles == 1
    assert f(1, scale=2) == 24
    for args, kwargs in [((), {}), ((1, 2, 3, 4), {}), ((1, 2), {"n": 2}), ((), {"a": 1})]:
        with pytest.raises(TypeError) as ours:
            f(*args, **kwargs)
        with pytest.raises(TypeError) as pythons:
            f.py_func(*args, **kwargs)
        assert str(ours.value) == str(pythons.value)


@pytest.mark.parametrize("specialize", [[], ["n"]])
def test_a_callees_keyword_only_parameters(specialize):
    @jit(specialize=specialize)
    def digits(a, n=0, *, k=1, last):
        return a * 1000 + n * 100 + k * 10 + last

    assert jit(lambda n: (digits(1, n, k=3, last=4), digits(1, last=n)))(2) == (1234, 1012)
    with pytest.raises(CompileError):
        jit(lambda n: digits(1, n))(2)


def test_star_args():
    @jit(specialize=["n"])
    def f(n, *rest):
        return n + len(rest), rest

    assert (f(1), f(1, 2.0, "a")) == ((1, ()), (3, (2.0, "a")))


def test_constants_are_distinct_by_type_and_bits():
    echo = jit(specialize=["c"])(lambda c: c)
    values = [1, 1.0, True, np.int32(1), np.float32(1), 1 + 0j, Level.ONE, 0.0, -0.0, math.nan]
    values += [(1, 2), (1.0, 2), (True, 2), Pair(1, 2), "1", None]
    assert len({echo.entry(value).key for value in values}) == len(values)
    for value in values:
        plain = value.item() if isinstance(value, np.generic) else value
        assert bits(echo(value)) == bits(plain)
    assert echo.entry(float("nan")) is echo.entry(math.nan)


def test_argument_types_are_never_confused():
    second = jit(lambda x: x.ravel()[1])
    square = np.arange(4.0).reshape(2, 2)
    frozen = square.copy()
    frozen.flags.writeable = False
    arrays = [square, square.T, square.astype("i8"), square.astype("f4"), frozen]
    arrays += [np.arange(8.0)[::2], np.arange(4.0), np.arange(8.0).reshape(2, 4)[:, ::2]]
    assert [second(array) for array in arrays] == [array.ravel()[1] for array in arrays]
    assert len({second.entry(array).key for array in arrays}) == len(arrays)
    with pytest.raises(CompileError):
        second(square.astype(">f8"))
    assert [increment(v) for v in (1, 1.5, True, 2**63)] == [2, 2.5, 2, -(2**63) + 1]


def test_arrays_that_numba_types_alike_share_an_entry():
    size = jit(lambda x: x.size)
    assert size.entry(np.ones((1, 3))) is size.entry(np.ones((2, 3)))


def test_an_entry_is_frozen_and_complete():
    scale = jit(specialize=["n"])(lambda x, n: x * n)
    entry = scale.entry(np.ones(2, np.float32), n=3)
    assert isinstance(entry, warmjit.Entry)
    assert (entry.name, entry.target) == ("<lambda>", "cpu")
    assert entry.signature == ("array(float32, 1d, C)",)
    assert entry.artifacts["object"] and entry.timings["total"] > 0
    assert (entry.ptx, entry.cubin, entry.spirv) == (None, None, None)
    with pytest.raises(AttributeError):
        entry.source = ""
    with pytest.raises(TypeError):
        entry.constants["n"] = 4


def test_threads_that_miss_together_compile_once():
    triple = jit(specialize=["n"])(lambda v, n: v * n)
    counter, results = Counter(), []
    threads = [threading.Thread(target=lambda: results.append(triple(2, 3))) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results, counter.compiles, counter.disk_hits) == ([6] * 8, 1, 0)


def test_it_stands_in_for_the_function():
    assert (increment.__name__, increment.py_func(1)) == ("increment", 2)
    assert pickle.loads(pickle.dumps(increment)) is increment
    assert numba.njit(lambda v: increment(v) * 2)(1) == 4


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"specialize": ["m"]}, "no parameter 'm'.\nFix: choose among its parameters: x, n."),
        ({"specialize": ["y.shape"]}, "its parameters: x, n."),
        ({"specialize": ["x.size"]}, "cannot read 'x.size'"),
        ({"specialize": ["x.shape[i]"]}, "cannot read"),
        ({"specialize": [1]}, "takes names"),
        ({"target": "tpu"}, "no target 'tpu'"),
        ({"device": True}, "marks a GPU function"),
        ({"max_variants": -1}, "cannot be -1"),
        ({"fastmaths": True}, "no option `fastmaths`"),
        ({"fastmath": {1, "a"}}, "use names"),
        ({"locals": {"x": np.float32}}, "numba.float32"),
        ({"error_model": "c"}, "cannot be 'c'"),
        ({"target": "cuda", "parallel": True}, "no option `parallel`"),
    ],
)
def test_bad_decorations_fail_at_once(options, text):
    with pytest.raises(ConfigError) as error:
        jit(**options)(lambda x, n: x)
    assert text in str(error.value)
    assert "test_arguments.py:" in str(error.value) and "\nFix: " in str(error.value)


def nested(depth):
    return (nested(depth - 1),) if depth else 1


def cyclic():
    value = []
    value.append(value)
    return value


def doubling(depth):
    return (doubling(depth - 1),) * 2 if depth else ()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (collections.OrderedDict(a=1), r"convert it with dict"),
        ((1, {2}), "type set cannot be a constant"),
        (np.ones(2000), "name.shape"),
        (Mutable(1), "frozen=True"),
        (len, "cannot be a constant"),
        (2**64, "64 bits"),
        (nested(17), "deeper than 16"),
        (cyclic(), "deeper than 16"),
        (doubling(15), "more than 1000 items"),
        (list(range(1001)), "more than 1000 items"),
        ("x" * 65537, "limit for text is 65536"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_constants_are_refused(value, text, cache):
    with pytest.raises(CompileError, match=r"test_arguments.py:\d+: argument `c`.*\n.*") as error:
        jit(specialize=["c"])(lambda c: 0)(value)
    assert text in str(error.value)
    assert not cache.exists()


def test_constants_at_the_limits_are_accepted():
    length = jit(specialize=["c"])(lambda c: len(c))
    assert [length(nested(16)), length([0] * 1000), length("x" * 65536)] == [1, 1000, 65536]


@pytest.mark.parametrize(("value", "text"), [(3, "has no shape"), (np.ones(2), "1 dimensions")])
def test_a_missing_extent_is_refused(value, text):
    with pytest.raises(CompileError, match=text):
        jit(specialize=["x.shape[1]"])(lambda x: 0)(value)


def test_an_untypable_argument_is_named():
    with pytest.raises(CompileError, match="argument `v` of `increment`: numba has no type"):
        increment(object())


def test_a_failed_compile_points_at_the_line_and_stores_nothing(cache):
    @jit(specialize=["n"])
    def f(x, n):
        if n:
            return x.no_such_attribute
        return x

    counter = Counter()
    line = f.py_func.__code__.co_firstlineno + 3
    with pytest.raises(
        CompileError, match=rf"(?s)test_arguments.py:{line}: .*no_such_attribute.*Fix"
    ):
        f(1, True)
    assert not files_in(cache) and counter.compiles == 0
    assert f(1, False) == 1


def test_forbidding_compiles(monkeypatch):
    def f(v, n):
        return v * n

    jit(specialize="n")(f)(1, 2)
    monkeypatch.setenv("WARMJIT_FORBID_COMPILE", "1")
    assert jit(specialize="n")(f)(3, 2) == 6
    with pytest.raises(CompileForbidden, match=r"f\(int64, n=5\) is not in"):
        jit(specialize="n")(f)(3, 5)
    monkeypatch.setenv("WARMJIT_FORBID_COMPILE", "maybe")
    with pytest.raises(ConfigError, match="WARMJIT_FORBID_COMPILE: 'maybe'"):
        jit(specialize="n")(f)(3, 5)
