"""`warmjit.cfunc` does what numba's does, from the cache."""

import ctypes
import gc
import pickle
import sys

import numba
import numpy as np
import pytest
from support.project import python

import warmjit
from warmjit import CompileError, ConfigError, cfunc, jit

SIGNATURE = "float64(CPointer(float64), intc, voidptr)"


def weighted(items, count, data):
    return numba.carray(items, count).sum() * numba.carray(data, 1, np.float64)[0]


def call(function):
    items, weight = (ctypes.c_double * 2)(1, 2), ctypes.c_double(10)
    return function(items, 2, ctypes.byref(weight))


def test_it_agrees_with_numba_however_the_signature_is_spelled():
    types, before = numba.types, warmjit.stats().compiles
    theirs, ours = numba.cfunc(SIGNATURE)(weighted), cfunc(SIGNATURE)(weighted)
    again = cfunc(types.double(types.CPointer(types.double), types.intc, types.voidptr))(weighted)
    assert call(ours.ctypes) == call(again.ctypes) == call(theirs.ctypes) == 30
    assert type(ours.ctypes) is type(theirs.ctypes) and numba.typeof(ours) == numba.typeof(theirs)
    assert ctypes.cast(ours.ctypes, ctypes.c_void_p).value == ours.address
    assert (ours.cache_hits, again.cache_hits, warmjit.stats().compiles - before) == (0, 1, 1)


def test_a_call_from_python_runs_the_python_function():
    double = cfunc("int8(int8)")(lambda v: 2 * v)
    assert (double(100), double.ctypes(100), double.__name__) == (200, -56, "<lambda>")


def test_compiled_code_calls_it_as_a_global_an_argument_and_a_symbol():
    negate = cfunc("int64(int64)")(lambda v: -v)
    by_name = numba.types.ExternalFunction(negate.native_name, negate.signature())

    def use(passed):
        return negate(1), passed(2), by_name(3)

    assert jit(use)(negate) == numba.njit(use)(negate) == (-1, -2, -3)


def test_cffi_calls_it():
    ffi = pytest.importorskip("cffi").FFI()
    assert ffi.cast("int(*)(int)", cfunc("intc(intc)")(lambda v: v + 1).cffi)(1) == 2


def test_it_shares_no_entry_with_a_jitted_function():
    def same(v):
        return v

    assert (jit("f8(f8)")(same)(2.0), cfunc("f8(f8)")(same).ctypes(3.0)) == (2, 3)


def test_an_address_outlives_its_closure():
    unary = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)

    def address(n):
        inner = unary(lambda v: v + n)
        found = cfunc("f8(f8)")(lambda v: inner(v)).address
        gc.collect(0)
        return found

    addresses = [*map(address, range(3))]
    gc.collect()
    assert [unary(each)(0) for each in [*addresses, address(3)]] == [0, 1, 2, 3]


def test_cached_code_can_store_it_where_it_outlives_its_object():
    unary = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    same = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda address: address)

    @numba.extending.intrinsic
    def address_of(context, function):
        return numba.types.voidptr(function), lambda c, b, s, args: b.extract_value(args[0], 0)

    def address(n):
        inner = unary(lambda v: v + n)
        callback = cfunc("f8(f8)")(lambda v: inner(v))
        return jit(lambda: same(address_of(callback)))()

    addresses, before = [], warmjit.stats().compiles
    for n in range(3):
        addresses.append(address(n))
        gc.collect()
        gc.collect()
    assert [unary(each)(0) for each in addresses] == [0, 1, 2]
    assert warmjit.stats().compiles - before == 2


def test_an_exception_is_reported_and_ignored(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_type))
    assert cfunc("f8(f8)")(lambda v: 1 / v).ctypes(0.0) == 0 and seen == [ZeroDivisionError]
    assert cfunc("f8(f8)", error_model="numpy")(lambda v: 1 / v).ctypes(0.0) == np.inf


@pytest.mark.long
def test_a_pointer_to_a_type_that_ctypes_lacks_is_a_void_pointer():
    record = numba.from_dtype(np.dtype([("x", "f8")]))
    first = cfunc(numba.f8(numba.types.CPointer(record)))(lambda p: numba.carray(p, 1)[0].x)
    assert first.ctypes(ctypes.byref(ctypes.c_double(4))) == 4
    assert "cfunc." in first.inspect_llvm()
    for item in ("void", "complex128"):
        assert cfunc(f"intc(CPointer({item}))")(lambda p: 1).ctypes.argtypes == (ctypes.c_void_p,)


def test_a_type_that_ctypes_lacks_still_has_an_address():
    double = cfunc("c16(c16)")(lambda z: 2 * z)
    assert double.address
    with pytest.raises(TypeError, match="ctypes has no type for complex128"):
        _ = double.ctypes


@pytest.mark.parametrize(
    ("decorate", "kind", "text"),
    [
        (cfunc, ConfigError, "needs a signature"),
        (cfunc("(float64,)"), ConfigError, "has no return type"),
        (cfunc("f8(f8, f8)"), ConfigError, "has 2 parameters, not 1"),
        (cfunc("f8(CPointer(real))"), ConfigError, "names `real`"),
        (cfunc("f8(f8)", specialize=["v"]), ConfigError, "no option `specialize`"),
        (cfunc("f8(voidptr)"), CompileError, "cannot compile"),
    ],
)
def test_a_fault_is_named(decorate, kind, text):
    with pytest.raises(kind, match=text):
        decorate(lambda v: v + 1.0)


CALLBACK = """
    import ctypes, numba, warmjit

    @jit
    def double(v):
        return 2 * v

    @warmjit.cfunc("f8(CPointer(f8), voidptr)")
    def callback(items, data):
        return double(items[0]) + numba.carray(data, 1, np.float64)[0]

    negate = warmjit.cfunc("f8(f8)")(lambda v: -v)

    if __name__ == "__main__":
        one = ctypes.c_double(1)
        result = [callback.ctypes(one, ctypes.byref(one)), jit(lambda v: negate(v))(2.0)]
    """


def test_it_works_with_the_jit_disabled(project):
    project.write(main=CALLBACK)
    assert project.run(NUMBA_DISABLE_JIT="1").result == [3, -2]


@pytest.mark.parametrize("kind", ["voidptr", "CPointer(f8)"])
def test_it_returns_a_pointer_with_the_jit_disabled(kind, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    same, item = jit(lambda p: p), ctypes.pointer(ctypes.c_double(3))
    returned = cfunc(f"{kind}({kind})")(lambda p: same(p)).ctypes(item)
    assert ctypes.cast(returned, ctypes.c_void_p).value == ctypes.addressof(item.contents)


@pytest.mark.long
def test_precompile_finds_it(project, forked):
    project.write(main=CALLBACK)
    forked(project.folder)
    code = "import warmjit; print({x.function: x.status for x in warmjit.precompile()})"
    done = python("-c", code, cwd=project.folder)
    assert "'__main__.callback': 'cached'" in done.stdout, done.stdout + done.stderr


def test_it_is_pickled_by_name(monkeypatch):
    made = cfunc(SIGNATURE)(weighted)
    monkeypatch.setattr(sys.modules[__name__], "weighted", made)
    assert pickle.loads(pickle.dumps(made)) is made
