"""Under NUMBA_DISABLE_JIT a function runs as Python, and still has its documented members."""

import functools
import pickle
import sys

import cloudpickle
import numba
import numpy as np
import pytest

import warmjit
from warmjit import CpuFunction, guvectorize, jit, njit, vectorize


@pytest.fixture(autouse=True)
def disabled(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)


def power(x, n):
    return x**n


def test_every_public_member_exists_and_compiles_nothing():
    before = warmjit.stats()
    f = njit(lambda x, n: x**n, specialize=["n"], fastmath=True, locals={"x": numba.int8})
    assert [name for name in dir(CpuFunction) if name[0] != "_" and not hasattr(f, name)] == []
    assert f.precompile([(2,)], constants={"n": [1, 2]}) == []
    assert (f.entry(2, n=3).name, f.entry(2, 3).artifacts) == ("<lambda>", {})
    assert f.recompile() is f.disable_compile() is f.inspect_types() is None
    assert f.compile("i8(i8, i8)")(2, 70) == f.py_func(2, 70) == f(2, 70) == 2**70
    assert (f.signatures, f.overloads, f.inspect_asm()) == ([], {}, {})
    assert f.targetoptions["fastmath"] and f.locals == {"x": numba.int8}
    assert warmjit.stats() == before


def test_a_debugger_sees_only_the_function():
    f, seen, previous = jit(lambda: 1), [], sys.gettrace()
    sys.settrace(lambda frame, *_: seen.append(frame.f_code))
    try:
        f()
    finally:
        sys.settrace(previous)
    assert seen == [f.__code__]


def test_it_is_pickled_by_name_or_whole():
    assert pickle.loads(pickle.dumps(jit(power))) is power
    copy = pickle.loads(cloudpickle.dumps(jit(lambda: 1)))
    assert copy.py_func is copy and copy.precompile([()]) == []


def test_the_members_do_not_hide_those_of_another_decorator(monkeypatch):
    def f(x):
        return x + 1

    f.unit = f.signatures = "own"
    jit(f)
    assert vars(functools.wraps(f)(lambda: 0)).keys() == {"unit", "signatures", "__wrapped__"}
    del f.signatures
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 0)
    assert jit(f).entry(1).return_type == "int64"


def test_ufuncs_are_compiled_as_in_numba_and_keep_their_members():
    f = vectorize(jit(lambda a, b: a + b))
    f.add("f8(f8, f8)")
    f.disable_compile()
    f.recompile()
    assert (f(1, 2), f.types, f.py_func("a", "b")) == (3.0, ["dd->d"], "ab")

    @guvectorize(["void(f8[:], f8[:])"], "(n)->()")
    def first(x, out):
        out[0] = x[0]

    first.recompile()
    assert first(np.ones((2, 3))).tolist() == [1, 1]
