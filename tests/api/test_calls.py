"""A repeated call gives what the first gave. These run with and without the C extension."""

import collections
import contextlib
import enum
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from support.compare import Counter
from support.dispatch import assert_no_leak, repeat
from support.project import define

from warmjit import CompileError, WarmjitWarning, jit
from warmjit._engine import fast_path

Pair = collections.namedtuple("Pair", "a b")
Mode = enum.IntEnum("Mode", "ONE TWO")


def test_arrays_that_differ_only_in_a_flag():
    pick = jit(lambda x: x[1, 1])
    plain = np.arange(12.0).reshape(3, 4)
    unaligned = np.zeros(97, np.uint8)[1:].view(np.float64).reshape(3, 4)
    unaligned[...] = plain
    for array in [plain, plain.T.copy().T, plain[::-1, ::2], plain.astype("i8"), unaligned] * 2:
        assert repeat(pick, lambda array=array: pick(array)) == array[1, 1]
    for refused in (plain.astype(">f8"), np.ma.array(plain)):
        with pytest.raises(CompileError):
            pick(refused)


def test_an_array_that_changes_between_calls():
    @jit
    def bump(x):
        x[0] += 1
        return x[0]

    x = np.zeros(2)
    assert [bump(x), bump(x)] == [1, 2]
    x.flags.writeable = False
    with pytest.raises(CompileError):
        bump(x)


def test_fields_that_are_renamed_in_place():
    first = jit(lambda x: x[0]["a"])
    x = np.array([(1, 2)], [("a", "i4"), ("b", "i4")])
    assert repeat(first, lambda: first(x)) == 1
    x.dtype.names = ("b", "a")
    assert repeat(first, lambda: first(x)) == 2


@pytest.mark.parametrize("specialize", [[], ["v"]])
def test_values_that_python_calls_equal(specialize):
    same = jit(lambda v: v, specialize=specialize)
    for value in [1, True, 1.0, 0.0, -0.0, (1, 2), (True, 2), Pair(1, 2), Mode.ONE, 2**63] * 2:
        assert repr(repeat(same, lambda value=value: same(value))) == repr(value)


def test_a_list_constant_that_is_changed():
    last = jit(lambda taps: taps[-1], specialize=["taps"])
    taps = [1, 2]
    assert repeat(last, lambda: last(taps)) == 2
    taps[-1] = 3
    assert repeat(last, lambda: last(taps)) == 3


def test_only_the_named_extents_count():
    width = jit(lambda x: x.shape[1], specialize=["x.shape[-1]"])
    counter = Counter()
    for shape in [(2, 3), (3, 2), (5, 3)]:
        assert repeat(width, lambda shape=shape: width(np.zeros(shape))) == shape[1]
    assert counter.compiles == 2


def test_keywords_and_defaults():
    def digits(a, /, b, c=3, *, d, e=5):
        return a, b, c, d, e

    jitted = jit(digits, specialize=["c"])
    for args, kwargs in [
        ((1, 2), {"d": 4}),
        ((1,), {"e": 9, "d": 8, "b": 7}),
        ((1,), {"c": 6, "b": 7, "d": 8}),
        ((1, 2, 6), {"d": 4}),
    ]:
        assert repeat(jitted, lambda a=args, k=kwargs: jitted(*a, **k)) == digits(*args, **kwargs)
    digits.__defaults__, digits.__kwdefaults__["e"] = (6,), 0
    assert repeat(jitted, lambda: jitted(1, 2, d=4)) == (1, 2, 6, 4, 0)
    for args, kwargs in [
        ((1, 2), {}),
        ((1,), {"d": 4}),
        ((), {"a": 1, "b": 2, "d": 4}),
        ((1, 2), {"b": 2, "d": 4}),
        ((1, 2, 6, 4), {}),
    ]:
        with pytest.raises(TypeError, match="digits"):
            jitted(*args, **kwargs)


def test_any_number_of_arguments():
    gather = jit(lambda a=1, *rest: (a, rest))
    for args in [(), (2,), (2, 3), (2, 3.0, 4)]:
        assert repr(repeat(gather, lambda a=args: gather(*a))) == repr(gather.py_func(*args))
    with pytest.raises(TypeError, match="rest"):
        gather(2, rest=())


def test_a_keyword_that_is_built_at_run_time_and_too_many_arguments():
    double = jit(lambda value: 2 * value)
    assert repeat(double, lambda: double(**{"".join(["val", "ue"]): 4})) == 8
    with pytest.raises(TypeError, match="takes 1 positional"):
        double(1, 2)


def test_a_function_that_is_given_other_code():
    function = jit(lambda a: a)
    function.py_func.__code__ = (lambda a, b=1, c=2, d=3, e=4: a).__code__
    function.recompile()
    with pytest.raises(TypeError):
        function(1, e=2)


def test_calls_too_large_for_the_extension():
    names = [f"a{n}" for n in range(130)]
    wide = define(f"f = jit(lambda {', '.join(names)}: a129)").f
    assert [wide(*range(130)), wide(*range(1, 131))] == [129, 130]
    last = jit(lambda taps: taps[-1], specialize=["taps"])
    assert [last((0,) * 400 + (n,)) for n in (1, 2, 1)] == [1, 2, 1]


def test_typed_lists():
    first = jit(lambda items: items[0])
    for item in (1, 2.5):
        items = numba.typed.List([item])
        assert repeat(first, lambda items=items: first(items)) == item


def test_recompiling_forgets_what_was_repeated():
    scope = {"K": 1}
    read = define("read = jit(lambda: K)", scope).read
    assert repeat(read, read) == 1
    scope["K"] = 2
    read.recompile()
    assert repeat(read, read) == 2


def test_values_that_numba_wants_as_literals():
    pick = jit(lambda items, at: items[numba.literally(at)])
    assert [pick((1, 2.5), at) for at in (0, 1, 0, 1)] == [1, 2.5, 1, 2.5]


def test_constants_past_the_limit():
    last = jit(lambda taps: taps[-1], specialize=["taps"], max_variants=0)
    with pytest.warns(WarmjitWarning, match="more than 0"):
        assert repeat(last, lambda: last((1, 2))) == 2
    assert [last([1, 3]), last([1, 3]), last((1, 4))] == [3, 3, 4]


def test_threads_that_call_while_it_is_recompiled():
    add = jit(lambda v, n: v.a + n, specialize=["n"], nogil=True)
    cases = [(Pair(kind(1), slice(2)), n) for kind in (int, float) for n in (1, 2)]
    expected = [repr(add(*case)) for case in cases]

    def work(index):
        for _ in range(200):
            if index == 0:
                add._changed()
            assert [repr(add(*case)) for case in cases] == expected

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert expected == ["2", "3", "2.0", "3.0"]


def test_no_path_leaks():
    default, text, x = 1e300, "".join("ab"), np.zeros(2, "f4,f4")

    @jit(specialize=["name"])
    def f(x, name, part, scale=default, *rest):
        if scale < 0:
            raise ValueError("negative")
        return x

    pair, unknown, bad = Pair(x, 2**63), slice(3), object()

    def step():
        f(x, text, pair)
        f(part=unknown, name=[text, Mode.ONE], x=x)
        f(x, text, pair, default, x, text)
        for args in [(x, text, pair, -1.0), (x, text, bad), (x, x, pair), (x, text), (x, 2**64, x)]:
            with contextlib.suppress(ValueError, TypeError, CompileError):
                f(*args)

    assert_no_leak(step, default, text, x, x.dtype, pair, Pair, unknown, bad, Mode.ONE, f)


def test_fast_path_entries_keep_neither_arrays_nor_their_own_function_alive():
    function = jit(lambda x, other: x.size, specialize=["other"])
    x = np.zeros(3)
    watched = weakref.ref(x)
    assert function(x, 1) == function(x, 1) == 3
    del x
    assert watched() is None

    # Compiling would hand the function to numba, which keeps it.
    fresh = jit(lambda other: 1)
    pending = fast_path.PendingEntry(fresh, (fresh,))
    if pending.is_wanted:
        pending.keep((), fresh)
    watched = weakref.ref(fresh)
    del fresh, pending
    gc.collect()
    assert watched() is None
