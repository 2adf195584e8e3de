"""C functions are keyed by their signatures, and each process calls those that it holds."""

import ctypes
import gc
import os
import weakref

import numba
import numpy as np
import pytest
from support.lengths import mostly_long
from support.pointers import COSH, SINH, TANH, twice, write
from support.project import both_ways

import warmjit
from warmjit import jit

UNARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)

USES = """
    import types as pytypes
    pointer, home = make(), pytypes.ModuleType("home")
    home.pointer, pair = make(), (make("tanh"), make())
    inner = jit(lambda v: pointer(v))
    middle = jit(inline="always")(lambda v: inner(v))

    def closure(function):
        return jit(lambda v: function(v))

    everywhere = jit(lambda v, i: (middle(v), home.pointer(v), pair[i](v)))
    result = [*everywhere(0.5, 1), closure(make())(0.5), closure(make("tanh"))(0.5)]
    """


@both_ways
@pytest.mark.parametrize(
    "make",
    mostly_long(
        [
            "from_ctypes",
            "lambda name=NAME: UNARY(address(name))",
            "from_cffi",
            "from_protocol",
            "from_cfunc",
            "lambda name=NAME: from_cfunc(name).ctypes",
            "lambda name=NAME: from_cfunc(name, 'warmjit')",
        ],
        7,
    ),
)
def test_each_process_and_closure_calls_its_own_function(make, project, forked):
    if "cffi" in make:
        pytest.importorskip("cffi")
    write(project, f"make = {make}\n", USES)
    cold, warm = twice(project, forked)
    assert (cold.result, warm.result) == ([SINH] * 4 + [TANH], [COSH] * 4 + [TANH])
    has_entry = "warmjit" in make or ("cfunc" in make and project.is_adopted)
    assert (cold.compiles, cold.uncached) == (2 + has_entry, 0)
    assert warm.counts == (0, sum(cold.counts))


@pytest.mark.long
@both_ways
def test_a_module_that_cffi_has_compiled(project, forked):
    builder = pytest.importorskip("cffi").FFI()
    builder.cdef("double sinh(double); double cosh(double); double first(double *);")
    builder.set_source("compiled", "#include <math.h>\ndouble first(double *x) { return *x; }")
    builder.compile(str(project.folder))
    body = """
    import compiled
    from numba.core.typing import cffi_utils
    cffi_utils.register_module(compiled)
    ffi, lib, chosen = compiled.ffi, compiled.lib, getattr(compiled.lib, NAME)
    result = jit(lambda x: chosen(lib.first(ffi.from_buffer(x))))(np.full(1, 0.5))
    """
    write(project, body)
    runs = twice(project, forked)
    assert [(run.result, run.counts) for run in runs] == [(SINH, (1, 0)), (COSH, (0, 1))]


@pytest.mark.long
def test_a_type_that_is_registered_for_cffi_is_in_the_key(project, forked):
    pytest.importorskip("cffi")
    body = """
    import cffi, numba
    from numba.core.typing import cffi_utils
    ffi = cffi.FFI()
    ffi.cdef("enum sign { negative = -1 };")
    minus_one = ffi.callback("enum sign(void)", lambda: -1)
    kind = numba.int32 if NAME == "sinh" else numba.uint32
    cffi_utils.register_type(ffi.typeof("enum sign"), kind)
    result = jit(lambda: minus_one())()
    """
    write(project, body)
    runs = [*twice(project, forked), forked(project.folder)]
    expected = [(-1, (1, 0)), (2**32 - 1, (1, 0)), (-1, (0, 1))]
    assert [(run.result, run.counts) for run in runs] == expected


def test_the_signature_is_in_the_key():
    narrow = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
    results = [closure(kind(lambda v: v))(0.1) for kind in (UNARY, narrow)]
    assert results == [0.1, ctypes.c_float(0.1).value]


def test_two_pointers_that_were_equal_may_differ_later():
    def difference(first, second):
        return jit(lambda v: first(v) - second(v))(2.0)

    same, double = UNARY(lambda v: v), UNARY(lambda v: 2 * v)
    alias = ctypes.cast(same, UNARY)
    pairs = [(same, same), (same, alias), (double, same), (same, double)]
    assert [difference(*pair) for pair in pairs] == [0, 0, 2, -2]


def closure(function):
    return jit(lambda v: function(v))


def test_a_pointer_lives_as_long_as_its_code_and_no_longer():
    closure(UNARY(lambda v: v))(0.0)  # numba keeps what it has seen in a compile.
    owner = UNARY(lambda v: v + 1)
    borrower = closure(UNARY(ctypes.c_void_p.from_buffer_copy(owner).value))
    assert borrower(1.0) == 2

    def make(function):
        @jit
        def items(v):
            yield function(v)

        return items

    make(UNARY(lambda v: v))(0.0)
    running, reference = make(owner)(1.0), weakref.ref(owner)
    del owner, borrower
    gc.collect()
    assert reference() is not None and next(running) == 2
    del running
    gc.collect()
    assert reference() is None


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
def test_closures_take_turns_at_one_copy_of_the_code():
    def executable_bytes():
        with open("/proc/self/maps") as maps:
            spans = [line.split()[0].split("-") for line in maps if " r-x" in line]
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    functions = [UNARY(lambda v, n=n: v + n) for n in range(24)]
    sizes, before = [], warmjit.stats().compiles
    gc.freeze()  # It makes the collections cheap.
    try:
        for n, function in enumerate(functions):
            assert closure(function)(1.0) == 1 + n
            gc.collect()
            sizes.append(executable_bytes())
    finally:
        gc.unfreeze()
    assert warmjit.stats().compiles - before == 1 and sizes[-1] <= sizes[3]


def test_a_warm_process_needs_no_numba(project):
    body = """
    import warmjit
    from scipy import LowLevelCallable, integrate
    pointer, at = from_ctypes(), address()
    scaled = warmjit.cfunc("float64(float64, voidptr)")(lambda v, data: 2 * pointer(v))
    item = warmjit.cfunc("double(CPointer(f8), intc)")(lambda items, i: items[i])
    half = warmjit.cfunc("f8(f8)")(lambda v: v / 2)
    result = [
        jit(lambda v: half(call_at(at, v)))(0.5),
        round(integrate.quad(LowLevelCallable(scaled.ctypes), 0, 0.5)[0], 12),
        item.ctypes((ctypes.c_double * 2)(3, 4), 1),
        half.cache_hits,
    ]
    """
    write(project, body)
    cold, warm = project.run(), project.run(CALLED="cosh")
    assert (cold.result, cold.counts) == ([SINH / 2, round(2 * COSH - 2, 12), 4, 0], (4, 0))
    assert (warm.result, warm.counts) == ([COSH / 2, round(2 * SINH, 12), 4, 1], (0, 4))
    assert warm.compilers == []


# Addresses as integers.


@both_ways
def test_an_integer_that_is_an_address_is_read_anew(project, forked):
    body = """
    AT, TABLE = address(), (np.uint64(address("tanh")), np.uint64(address()))
    inner = jit(lambda at, v: call_at(at, v))
    both = jit(lambda v, i: (inner(AT, v), inner(TABLE[i], v), AT % 4096, AT == 0))
    result = both(0.5, 1) + (AT % 4096,)
    """
    write(project, body)
    for run, value, counts in zip(
        twice(project, forked), (SINH, COSH), [(1, 0), (0, 1)], strict=True
    ):
        assert run.result == [value, value, run.result[-1], False, run.result[-1]]
        assert (run.counts, run.uncached) == (counts, 0)


def test_an_address_is_converted_to_the_type_of_its_variable():
    at, before = id(closure), warmjit.stats().uncached

    @jit(locals={"converted": numba.float64})
    def as_float():
        converted = at
        return converted

    assert (as_float(), warmjit.stats().uncached) == (at, before)


def test_no_branch_is_pruned_on_an_address():
    def compare(first, second):
        @jit(specialize=["n"])
        def order(n):
            if first == second:
                return 0
            return n if first < second else -n

        return order(1)

    low, high = sorted(map(id, (compare, closure)))
    pairs = [(low, high), (high, low), (low, low), (high, high)]
    assert [compare(*pair) for pair in pairs] == [1, -1, 0, 0]


def test_no_branch_is_pruned_on_an_address_and_an_array():
    at = id(closure)
    array = np.array([at])
    assert jit(lambda: 1 if at == array else 0)() == 1


@pytest.mark.parametrize(
    "body",
    mostly_long(
        [
            """
            def check():
                raise ValueError(AT)
            try:
                jit(check)()
            except ValueError as error:
                result = error.args == (AT,)
            """,
            """
            import numba
            literal = jit(lambda v: numba.literally(v))
            result = jit(lambda: literal(AT))() == AT
            """,
            """
            import numba
            def make(at):
                def through_python():
                    with numba.objmode(same="int64"):
                        same = int(at)
                    return same
                return jit(through_python)
            result = make(AT)() == AT
            """,
            "result = jit(specialize=['at'])(lambda at: at)(AT) == AT",
        ],
        4,
    ),
    ids=["an exception", "a literal", "object mode", "a constant"],
)
def test_code_that_needs_the_value_of_an_address_is_not_stored(body, project, forked):
    write(project, "AT = address()\n", body)
    for run in twice(project, forked):
        assert (run.result, run.counts, run.uncached) == (True, (1, 0), 1)
        assert "raw address" in run.warnings[0]


@pytest.mark.long
@pytest.mark.parametrize("project", ["adopted"], indirect=True)
@pytest.mark.parametrize(
    ("make", "call"), [("from_ctypes", "held(v)"), ("address", "call_at(held, v)")]
)
def test_an_adopted_callee_keeps_its_first_pointer_as_in_numba(make, call, project, forked):
    body = f"""
    held = {make}("sinh")
    inner = jit(lambda v: {call})
    first = jit(lambda v: inner(v))(0.5)
    held = {make}("cosh")
    result = [first, jit(lambda v: inner(v) + 0)(0.5)]
    """
    write(project, body)
    assert [run.result for run in twice(project, forked)] == [[SINH, SINH]] * 2


@pytest.mark.long
@both_ways
@pytest.mark.parametrize(
    "use",
    [
        "result = jit(lambda v, f=pointer: f(v))(0.5)",
        "result = jit(parallel=True)(lambda x: (x + pointer(0.5)).max())(np.zeros(4))",
        "result = jit(lambda: first_class)()(0.5)",
    ],
    ids=["a default", "parallel", "returned"],
)
def test_other_places_for_a_pointer(use, project, forked):
    setup = """
    pointer, first_class = from_ctypes(), from_protocol()
    type(first_class).__call__ = lambda self, v: pointer(v)
    """
    write(project, setup, use)
    runs = twice(project, forked)
    assert [(run.result, run.counts) for run in runs] == [(SINH, (1, 0)), (COSH, (0, 1))]
