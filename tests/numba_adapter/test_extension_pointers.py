"""The C functions that extension code holds or makes are found anew in each process."""

import pytest
from support.extensions import module
from support.lengths import mostly_long
from support.pointers import COSH, SINH, twice, write

mostly_ours = pytest.mark.parametrize("project", mostly_long(["ours", "adopted"], 2), indirect=True)

EXPORT = """
    def helper(v): pass
    CHOSEN = {"sinh": "cbrt", "cosh": "exp2"}[NAME]
    def export():
        return get_cython_function_address("scipy.special.cython_special", CHOSEN)
    """


def write_extension(project, *parts):
    write(project, module(""), *parts, "\nresult = jit(lambda v: helper(v))(0.5)")


@mostly_ours
@pytest.mark.parametrize(
    "extension",
    mostly_long(
        [
            """
            @overload(helper)
            def _(v):
                made = UNARY(export())
                return lambda v: made(v)
            """,
            """
            AT = export()
            @overload(helper)
            def _(v):
                made = UNARY(AT)
                return lambda v: made(v)
            """,
            """
            def wrap(at):
                members = {"__wrapper_address__": lambda _: at, "signature": lambda _: signature}
                return type("Special", (types.WrapperAddressProtocol,), members)()
            signature, special = types.float64(types.float64), wrap(export())
            overload(helper)(lambda v: lambda v: special(v))
            """,
        ],
        3,
    ),
    ids=["made from its name", "made from its address", "behind the protocol"],
)
def test_an_overload_can_call_an_export_of_cython(extension, project, forked):
    write_extension(project, EXPORT, extension)
    runs = [forked(project.folder), *twice(project, forked)]
    assert [run.counts for run in runs] == [(1, 0), (0, 1), (1, 0)]
    assert [run.result for run in runs] == pytest.approx([0.5 ** (1 / 3)] * 2 + [2**0.5])


@mostly_ours
@pytest.mark.parametrize(
    "extension",
    mostly_long(
        [
            """
            TABLE = {types.float64: UNARY(address())}
            def helper(v): pass
            @overload(helper)
            def _(v):
                chosen = TABLE[v]
                return lambda v: chosen(v)
            """,
            """
            pointer, helper = UNARY(address()), np.packbits
            overload(helper)(lambda v: lambda v: pointer(v))
            """,
            """
            pointer = from_cffi()
            helper = register_jitable(lambda v: pointer(v))
            """,
            """
            callback = warmjit.cfunc("f8(f8)")(lambda v: v)
            pointer = UNARY(address())
            def helper(v): pass
            @overload(helper)
            def _(v):
                made = callback.ctypes
                return lambda v: made(callback(pointer(v)))
            """,
            """
            from numba.core.typing import ctypes_utils
            pointer = UNARY(address())
            def call(context, builder, function, args):
                kind = ctypes_utils.make_function_type(function)
                cell = context.add_dynamic_addr(builder, kind.get_pointer(function), info="")
                typed = builder.bitcast(cell, context.get_function_pointer_type(kind))
                return context.call_function_pointer(builder, typed, args)
            @intrinsic
            def helper(typing, v):
                return v(v), lambda context, builder, _, args: call(context, builder, pointer, args)
            """,
        ],
        4,
    ),
    ids=["a table", "numba's vocabulary", "cffi", "a cfunc", "a lowering rule"],
)
def test_an_overload_calls_the_function_that_it_holds(extension, project, forked):
    if "cffi" in extension:
        pytest.importorskip("cffi")
    write_extension(project, "import warmjit\n", extension)
    cold, warm = twice(project, forked)
    assert (cold.result, cold.uncached, warm.result, warm.compiles) == (SINH, 0, COSH, 0)


@pytest.mark.parametrize(
    ("pointer", "reason"),
    [
        ("UNARY(address())", "calls a C function"),
        pytest.param("from_cffi()", "uses `cffi`", marks=pytest.mark.long),
    ],
)
def test_an_overload_that_calls_its_function_is_not_stored(pointer, reason, project, forked):
    if "cffi" in pointer:
        pytest.importorskip("cffi")
    extension = f"""
    pointer = {pointer}
    def helper(v): pass
    @overload(helper)
    def _(v):
        value = [pointer][0](0.5)
        return lambda v: value
    """
    write_extension(project, extension)
    runs = twice(project, forked)
    assert [(run.result, run.uncached) for run in runs] == [(SINH, 1), (COSH, 1)]
    assert reason in runs[0].warnings[0]


@pytest.mark.long
def test_a_pointer_of_unknown_origin_is_not_taken_for_one_that_is_held(project, forked):
    extension = """
    import llvmlite.binding as llvm
    held = UNARY(address())
    llvm.add_symbol("always_sinh", address("sinh"))
    def helper(v): pass
    @overload(helper)
    def _(v):
        made = UNARY(llvm.address_of_symbol("always_sinh"))
        return lambda v: (made(v), held(v))
    """
    write_extension(project, extension)
    runs = twice(project, forked)
    assert [(run.result, run.uncached) for run in runs] == [([SINH, SINH], 1), ([SINH, COSH], 1)]


@pytest.mark.long
def test_one_object_in_an_overload_and_in_a_global_may_become_two(project, forked):
    body = """
    own = UNARY(address("sinh"))
    shared = own if NAME == "sinh" else UNARY(address())
    overload(np.packbits)(lambda v: lambda v: shared(v))
    result = jit(lambda v: (own(v), np.packbits(v)))(0.5)
    """
    write(project, module(""), body)
    assert [run.result for run in twice(project, forked)] == [[SINH, SINH], [SINH, COSH]]


@pytest.mark.long
@mostly_ours
def test_a_typing_query_may_hold_a_pointer(project, forked):
    body = """
    inner = jit(lambda v, function=from_ctypes(): function(v))
    result = jit(lambda v: inner(v))(0.5)
    """
    write(project, body)
    runs = twice(project, forked)
    assert [(run.result, run.counts) for run in runs] == [(SINH, (1, 0)), (COSH, (0, 1))]
