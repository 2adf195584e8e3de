"""A dropped function frees what it owned, and whatever outlives it stays valid."""

import gc
import weakref

import numba
import numpy as np
import pytest
from llvmlite import ir
from support.project import both_ways

from warmjit import guvectorize, jit, vectorize

#: More than 1 MB of float64, so that code reads the array in place.
LARGE = 200_000


def plain(table):
    return jit(lambda i: table[i])(5)


def callee(table):
    inner = jit(lambda i: table[i])
    return jit(lambda i: inner(i))(5)


def inlined(table):
    inner = jit(inline="always")(lambda i: table[i])
    return jit(lambda i: inner(i))(5)


def numba_callee(table):
    inner = numba.njit(lambda i: table[i])
    return jit(lambda i: inner(i))(5)


def numba_caller(table):
    inner = jit(lambda i: table[i])
    return numba.njit(lambda i: inner(i))(5)


apply = jit(lambda function, i: function(i))
apply_constant = jit(specialize=["function"])(lambda function, i: function(i))


def argument(table):
    function = jit(lambda i: table[i])
    return apply(function, 5), apply(function, 5)


def constant(table):
    function = numba.njit(lambda i: table[i])
    return apply_constant(function, 5), apply_constant(function, 5)


def default(table):
    inner = jit(lambda i, values=table: values[i])
    return jit(lambda i: inner(i))(5)


def ufunc(table):
    return vectorize(lambda i: table[i])(np.arange(3))


def generalized_ufunc(table):
    @guvectorize(["void(int64[:], float64[:])"], "(n)->()")
    def first(indices, out):
        out[0] = table[indices[0]]

    return first(np.arange(3))


def generator(table):
    @jit
    def items(i):
        yield table[i]

    return [*items(5)]


def recursive(table):
    @jit
    def descend(i):
        return table[0] if i == 0 else descend(i - 1)

    return descend(5)


@pytest.mark.parametrize(
    "use",
    [
        *(plain, callee, inlined, numba_callee, numba_caller, argument, constant, default),
        *(ufunc, generalized_ufunc, generator, recursive),
    ],
)
def test_a_dropped_closure_frees_its_array(use):
    references = []
    for value in (1.0, 2.0):  # The first compiles, and the second hits.
        table = np.full(LARGE, value)
        references.append(weakref.ref(table))
        assert np.all(np.array(use(table)) == value)
    del table
    gc.collect()
    gc.collect()  # numba's own functions need a second pass.
    assert [reference() for reference in references] == [None, None]


def test_a_dropped_closure_frees_an_array_that_was_compiled_in():
    table = np.ones(10)
    reference = weakref.ref(table)
    assert plain(table) == 1
    del table
    gc.collect()
    assert reference() is None


def test_a_dropped_caller_does_not_cost_its_callee_a_compile():
    helper = jit(lambda v: v + 1)
    compiled = []
    for step in (1, 2):
        with numba.core.event.install_recorder("numba:compile") as recorder:
            assert jit(lambda: helper(1) + step)() == 2 + step  # noqa: B023
        compiled.append(len(recorder.buffer) // 2)
        del recorder
        gc.collect()
    assert compiled == [2, 1]


def rows_of(table):
    return jit(lambda i: (table[i], table.reshape(-1)[:2]))


def test_a_view_keeps_the_array_of_a_dropped_closure():
    for _ in ("cold", "warm"):
        table = np.full((2, LARGE), 7.0)
        reference, views = weakref.ref(table), rows_of(table)(1)
        del table
        gc.collect()
        assert rows_of(np.zeros((2, LARGE)))(1)[0][0] == 0
        assert reference() is not None and [view[1] for view in views] == [7, 7]
        del views
        gc.collect()
        assert reference() is None


def test_a_view_that_a_numba_function_passes_on_keeps_the_array():
    def make():
        big = np.full(500_000, 7.0)
        view = jit(lambda: big[2:5])
        return numba.njit(lambda: view())(), weakref.ref(big)

    result, array = make()
    gc.collect()
    assert array() is not None
    assert result.tolist() == [7, 7, 7]
    del result
    gc.collect()
    assert array() is None


def test_a_view_in_a_typed_list_stays_valid():
    def collect(table, views):
        jit(lambda views: views.append(table[1:]))(views)
        return weakref.ref(table)

    views = numba.typed.List.empty_list(numba.types.Array(numba.float64, 1, "C", readonly=True))
    reference = collect(np.full(LARGE, 7.0), views)
    gc.collect()
    assert reference() is not None and views[0][0] == 7


VIEWS = numba.types.ListType(numba.types.Array(numba.float64, 1, "C", readonly=True))
VIEW = VIEWS.item_type
#: What the `objmode` blocks below have been given, or have given out.
ESCAPED = []


def escape(value):
    ESCAPED.append(value)
    return value


def new_views():
    return escape(numba.typed.List.empty_list(VIEW))


def raised_by(function):
    with pytest.raises(ValueError) as caught:
        function(1)
    return caught.value.args[0]


def in_an_exception(table):
    @jit
    def fail(i):
        raise ValueError(table[i:])

    return raised_by(fail)


def in_an_exception_of_a_callee(table):
    @jit
    def fail(view):
        raise ValueError((0, view))

    return raised_by(jit(lambda i: fail(table[i:])))[1]


def in_a_list_in_an_exception(table):
    @jit
    def fail(i):
        views = numba.typed.List.empty_list(VIEW)
        views.append(table[i:])
        raise ValueError(views)

    return raised_by(fail)[0]


def into_object_mode(table):
    @jit
    def leave(i):
        view = table[i:]
        with numba.objmode():
            escape(view)

    leave(1)
    return ESCAPED.pop()


def in_a_list_into_object_mode(table):
    @jit
    def leave(i):
        views = numba.typed.List.empty_list(VIEW)
        with numba.objmode():
            escape(views)
        views.append(table[i:])

    leave(1)
    return ESCAPED.pop()[0]


def in_a_list_from_object_mode(table):
    @jit
    def leave(i):
        with numba.objmode(views=VIEWS):
            views = new_views()
        views.append(table[i:])

    leave(1)
    return ESCAPED.pop()[0]


@pytest.mark.filterwarnings("ignore:.*compiled in every process")
@pytest.mark.parametrize(
    "leave",
    [
        *(in_an_exception, in_an_exception_of_a_callee, in_a_list_in_an_exception),
        *(into_object_mode, in_a_list_into_object_mode, in_a_list_from_object_mode),
    ],
)
def test_a_view_that_leaves_during_a_call_stays_valid(leave):
    for _ in ("cold", "warm"):
        table = np.full(LARGE, 7.0)
        reference, view = weakref.ref(table), leave(table)
        del table
        gc.collect(), gc.collect()
        is_alive = reference() is not None
        view = view if is_alive else None  # A failure's report must not read freed memory.
        assert is_alive and view[0] == 7


def test_a_generator_and_a_ufunc_outlive_their_functions():
    def make(value):
        table = np.full(LARGE, value)

        @jit
        def items():
            for i in range(2):
                yield table[i]

        return items(), vectorize(["float64(int64)"])(lambda i: table[i]).ufunc

    made = []
    for value in (1.0, 2.0, 3.0):
        made.append(make(value))
        gc.collect()
    assert [([*items], look_up(0)) for items, look_up in made] == [([v, v], v) for v in (1, 2, 3)]


def test_a_finalizer_can_call_a_closure_that_is_collected_with_it():
    def make(value):
        table = np.full(LARGE, value)
        return jit(lambda: table[0])

    class Owner:
        def __del__(self):
            results.extend([make(2.0)(), self.function()])

    results, owner = [], Owner()
    owner.itself, owner.function = owner, make(1.0)
    assert owner.function() == 1
    del owner
    gc.collect()
    assert results == [2, 1]


def test_closures_do_not_share_a_variable_that_an_intrinsic_defines():
    @numba.extending.intrinsic
    def count(context):
        def lower(context, builder, signature, args):
            variable = ir.GlobalVariable(builder.module, ir.IntType(64), "count")
            variable.initializer, variable.linkage = ir.IntType(64)(0), "internal"
            value = builder.add(builder.load(variable), ir.IntType(64)(1))
            builder.store(value, variable)
            return value

        return numba.int64(), lower

    first, second = (jit(lambda: count()) for _ in range(2))
    assert [first(), first(), second()] == [1, 2, 1]


SERVICE = """
    import gc, os, resource, time

    class Refused(Exception):
        pass

    @jit
    def apply(function, i):
        return function(i)

    def make(table):
        @jit
        def look_up(i):
            if i < 0:
                raise Refused("negative")
            return table[i]

        return look_up

    def serve(count):
        for n in range(count):
            if n % 100 == 0:
                times.append(time.process_time())
            assert make(np.full(4, float(n))[::2])(1) == n
            assert make((1.0, 2.0))(1) == 2
            assert not PASSED or apply(make(np.full(4, float(n))[::2]), 1) == n
        gc.collect()
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return len(open("/proc/self/maps").readlines()), memory, len(gc.get_objects())

    PASSED, count = os.environ["PASSED"] == "1", int(os.environ["COUNT"])
    times = []
    before, after = serve(min(count, 5000)), serve(count)
    # Other processes can only slow a batch down, so the quickest of many batches is compared.
    batches = np.diff(times)
    result = [*(b - a for a, b in zip(before, after)), batches[-50:].min() / batches[:50].min()]
    """


@both_ways
@pytest.mark.parametrize("count", [300, pytest.param(50_000, marks=pytest.mark.long)])
def test_memory_and_mappings_stay_flat_over_many_closures(project, count):
    project.write(main=SERVICE)
    # An adopted function keeps a signature for each closure that it was given, as in numba.
    is_passed = not project.is_adopted and count < 5000
    # Each step makes two closures, and each closure takes 1 to 3 ms of CPU time.
    run = project.run(COUNT=str(count), PASSED=str(int(is_passed)), timeout=300 + count / 25)
    mappings, kilobytes, objects, slowdown = run.result
    assert mappings < 20 and kilobytes < 20_000 and objects < 10_000
    assert run.compiles <= 3 and slowdown < 4


def test_live_closures_with_arrays_of_their_own_need_few_mappings(project):
    project.write(
        main="""
        def make(table):
            return jit(lambda i: table[i])

        def mappings():
            return len(open("/proc/self/maps").readlines())

        matrix = np.arange(2000.0).reshape(2, -1)
        make(matrix[:, 0])(0)
        before, functions = mappings(), [make(column) for column in matrix.T]
        result = [[each(0) for each in functions] == [*range(1000)], mappings() - before < 200]
        """
    )
    assert project.run().result == [True, True]


def test_adopted_closures_free_their_arrays(project):
    project.write(
        main="""
        import gc, numba, warmjit, weakref
        warmjit.adopt()

        helper = numba.njit(lambda v: v + 1)
        apply = numba.njit(lambda function, i: function(i))

        def use(table):
            function = numba.njit(lambda i: helper(table[i]))
            callback = numba.cfunc("float64(int64)")(lambda i: table[i])
            return [function(0), apply(function, 0), callback.ctypes(0)]

        tables = [np.full(200_000, float(n)) for n in range(3)]
        references, values = [*map(weakref.ref, tables)], [*map(use, tables)]
        del tables
        gc.collect(), gc.collect()
        result = [values, [each() is None for each in references], len(apply.nopython_signatures)]
        """
    )
    expected = [[[n + 1, n + 1, n] for n in range(3)], [True] * 3, 3]
    assert [project.run().result, project.run().result] == [expected] * 2


def test_the_address_of_a_dropped_adopted_function_serves_while_its_array_lives(project):
    project.write(
        main="""
        import gc, numba, warmjit
        warmjit.adopt()

        def callback(table):
            function = numba.cfunc("float64(int64)")(lambda i: table[i]).ctypes
            gc.collect()
            return function

        tables = [np.full(200_000, float(n)) for n in range(3)]
        result = [function(0) for function in [*map(callback, tables)]]
        """
    )
    assert project.run().result == [0, 1, 2]
