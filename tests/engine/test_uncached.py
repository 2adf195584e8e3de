"""What cannot be fingerprinted compiles every time, and harms no entry."""

import textwrap

import pytest
from support.compare import files_in
from support.extensions import module

LIBM = """
    import ctypes
    ADDRESS = ctypes.cast(ctypes.CDLL("libm.so.6").cos, ctypes.c_void_p).value
    """
UNCACHEABLE = {
    "default at is a raw address": "inner = jit(lambda at=ADDRESS: at > 0); f = lambda: inner()",
    "uses `os.getenv`": """
        import os
        def helper(): pass
        overload(helper)(lambda: (lambda: 0) if os.getenv("UNSET") else (lambda: 1))
        f = lambda: helper()
        """,
    "open` while it compiles, at main.py:": """
        @overload_attribute(types.Integer, "magic")
        def _(v):
            open("main.py").close()
            return lambda v: 1
        f = lambda: (3).magic
        """,
    "`<lambda>` uses `builtins.hash` while it compiles": """
        def helper(): pass
        overload(helper)(lambda: (lambda: 1) if hash("a") else None)
        f = lambda: helper()
        """,
    "`draw` uses `numpy.random.rand` while it compiles": """
        def draw(): return np.random.rand()
        def helper(): pass
        overload(helper)(lambda: (lambda: 1) if draw() < 2 else None)
        f = lambda: helper()
        """,
    "`codegen` uses `random` while it compiles": """
        @intrinsic
        def one(typing):
            def codegen(context, builder, signature, args):
                import random
                return context.get_constant(types.int64, random.randint(1, 1))
            return types.int64(), codegen
        f = lambda: one()
        """,
    "`choose` uses `__hash__` while it compiles": """
        def choose(): return "a".__hash__()
        def helper(): pass
        overload(helper)(lambda: (lambda: 1) if [choose()] else None)
        f = lambda: helper()
        """,
    "`__hash__` uses `numpy.random.rand` while it compiles": """
        class Key:
            def __hash__(self): return hash(np.random.rand())
        def helper(): pass
        overload(helper)(lambda: (lambda: 1) if {Key()} else None)
        f = lambda: helper()
        """,
    "get_fpu_mode` while it compiles": """
        from scipy._lib._fpumode import get_fpu_mode
        def helper(): pass
        overload(helper)(lambda: (lambda: 1) if [get_fpu_mode()] else None)
        f = lambda: helper()
        """,
    "whose cache may hold older results": """
        make = functools.cache(lambda: lambda: 1)
        make()
        def helper(): pass
        overload(helper)(lambda: make())
        f = lambda: helper()
        """,
    "is handed `math2` and reads its `ONE`": """
        import types as pytypes
        math2 = pytypes.ModuleType("math2")
        math2.ONE = 1
        overload(np.packbits)(lambda module: lambda module: module.ONE)
        f = lambda: np.packbits(math2)
        """,
    "its machine code holds a raw address": """
        DATA = np.ones(1)
        @intrinsic
        def peek(typing):
            def codegen(context, builder, signature, args):
                pointer = context.get_value_type(types.CPointer(types.float64))
                address = context.get_constant(types.intp, DATA.ctypes.data)
                return builder.load(address.inttoptr(pointer))
            return types.float64(), codegen
        f = lambda: peek()
        """,
}


@pytest.mark.parametrize("reason", UNCACHEABLE)
def test_what_cannot_be_fingerprinted_runs_uncached(reason, project, forked, cache):
    text = module(LIBM) + textwrap.dedent(UNCACHEABLE[reason])
    project.write(main=text + "\nresult = [jit(f)(), jit(f)()]")
    run = forked(project.folder)
    assert (run.result, run.counts, run.uncached) == ([1, 1], (2, 0), 2)
    assert {path.parent.name for path in files_in(cache)} - {"unfinished"} == {"journals"}
    assert [reason in warning for warning in run.warnings] == [True]
    with pytest.raises(AssertionError, match="CompileForbidden"):
        forked(project.folder, WARMJIT_FORBID_COMPILE="1")


def test_a_random_number_that_compiled_code_draws_is_no_obstacle(project, forked):
    body = """
    def implementation(): return np.random.rand()
    def helper(): pass
    overload(helper)(lambda: implementation)
    result = jit(lambda: helper() < 1)()
    """
    project.write(main=module(body))
    assert [forked(project.folder).counts for _ in range(2)] == [(1, 0), (0, 1)]


@pytest.mark.parametrize(
    "unit",
    [
        "@dataclasses.dataclass(frozen=True)\nclass Unit:\n    scale: int",
        """class Unit:
    def __init__(self, scale): self.scale = scale
    def digest(self): return hash(("unit", self.scale))
    def __hash__(self): return self.digest()
    def __eq__(self, other): return id(self) == id(other) or self.scale == other.scale""",
    ],
    ids=["a frozen dataclass", "methods"],
)
def test_hash_and_id_are_no_obstacle_where_they_tell_objects_apart(unit, project, forked):
    body = """
class Scaled(types.Dummy):
    def __init__(self, unit):
        self.unit = unit
        super().__init__(f"Scaled({unit.scale})")
    key = property(lambda self: self.unit)
register_model(Scaled)(models.OpaqueModel)
def helper(): pass
@overload(helper)
def _():
    scale = {Unit(@@): Scaled(Unit(@@))}[Unit(@@)].unit.scale
    return lambda: scale
result = jit(lambda: helper())()
"""
    for scale, counts in [(2, (1, 0)), (2, (0, 1)), (3, (1, 0))]:
        project.write(main=module(unit + body, scale))
        run = forked(project.folder)
        assert (run.result, run.counts, run.uncached) == (scale, counts, 0)


@pytest.mark.parametrize(("when", "warm"), [("import", ((0, 1), 0)), ("compile", ((1, 0), 1))])
def test_a_symbol_that_the_program_gives_to_llvm(when, warm, project, forked):
    body = f"""
    import llvmlite.binding as llvm
    def provide():
        llvm.add_symbol("my_cos", llvm.address_of_symbol("cos"))
    external = types.ExternalFunction("my_cos", types.float64(types.float64))
    def helper(v): pass
    @overload(helper)
    def _(v):
        {"provide()" if when == "compile" else ""}
        return lambda v: external(v)
    {"provide()" if when == "import" else ""}
    result = jit(lambda v: helper(v))(0.0)
    """
    project.write(main=module(body))
    cold, second = forked(project.folder), forked(project.folder)
    assert (cold.result, second.result, (second.counts, second.uncached)) == (1, 1, warm)


@pytest.mark.parametrize(
    "hidden",
    [
        "overload(first)(lambda: os.getenv('UNSET') or (lambda: clean()))",
        "overload(first := np.packbits)(lambda: os.getenv('UNSET') or (lambda: clean()))",
    ],
    ids=["its own function", "numba's vocabulary"],
)
def test_an_uncached_compile_leaves_nothing_behind_for_an_entry(hidden, project, forked):
    body = f"""
    import os
    K = 1
    deep = register_jitable(lambda: K)
    clean = register_jitable(lambda: deep())
    def first(): pass
    {hidden}
    uncached = jit(lambda: first())
    before = uncached()
    K = 2
    result = [before, jit(lambda: clean())(), uncached.recompile() or uncached()]
    """
    project.write(main=module(body))
    run = forked(project.folder)
    assert (run.result, run.compiles, run.uncached) == ([1, 2, 2], 3, 2)


def test_settings_that_change_under_a_process(project, forked):
    body = """
    import os
    read = jit(lambda x: x[2])
    def outcome():
        try:
            return jit(lambda x: read(x))(np.ones(3)[:1])
        except IndexError:
            return "checked"
    result = [outcome()]
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    result.append(outcome())
    os.environ["NUMBA_CPU_NAME"] = "generic"
    result.append(outcome())
    """
    project.write(main=module(body))
    run = forked(project.folder)
    assert (run.result, run.compiles, run.uncached) == ([1, "checked", "checked"], 3, 1)
    assert "changed after numba's first compile" in run.warnings[0]


@pytest.mark.parametrize("use", ["list(map(@@, x))[0]", "-sorted(x, key=@@)[0]"])
def test_the_advice_on_an_inner_function_that_escapes_works(use, project, forked):
    body = f"""
    negate = jit(lambda v: -v)
    def f(x):
        return {use}
    result = jit(f)(np.array([2.0]))
    """
    text = module(body.replace("@@", "lambda v: -v"))
    project.write(main=text)
    run = forked(project.folder)
    (warning,) = run.warnings
    assert (run.result, run.uncached) == (-2, 1) and "raw address" not in warning
    written = (project.folder / "main.py").read_text()
    line = written[: written.rindex("lambda v: -v")].count("\n") + 1
    assert f"main.py:{line}: " in warning and "the inner function `<lambda>`" in warning
    assert "top of its module" in warning.partition("Fix:")[2]
    project.write(main=module(body.replace("@@", "negate")))
    runs = [forked(project.folder) for _ in range(2)]
    assert [(run.result, run.counts) for run in runs] == [(-2, (1, 0)), (-2, (0, 1))]


def test_the_warning_names_the_extension_that_adds_an_address(project, forked):
    body = """
    @intrinsic
    def address(typing, v):
        def codegen(context, builder, signature, args):
            cell = context.add_dynamic_addr(builder, id(builder), info="made")
            return builder.ptrtoint(cell, context.get_value_type(types.intp))
        return types.intp(v), codegen
    """
    project.write(lib=module(body))
    project.write(main="import lib\nresult = jit(lambda: lib.address(0))() > 0")
    run = forked(project.folder)
    assert (run.result, run.uncached) == (True, 1)
    written = (project.folder / "lib.py").read_text()
    line = written[: written.index("add_dynamic_addr")].count("\n") + 1
    assert f"lib.py:{line}: " in run.warnings[0] and "Fix: have the extension" in run.warnings[0]


def test_the_environment_is_not_in_the_key_of_code_that_could_have_read_it(project, forked):
    body = """
    import os
    def for_floats(): return os.environ["UNSET"]
    def helper(v): pass
    overload(helper)(lambda v: for_floats() if v == types.float64 else lambda v: v)
    result = jit(lambda v: helper(v))(1)
    """
    project.write(main=module(body))
    runs = [forked(project.folder, JOB=number) for number in "12"]
    assert [(run.result, run.counts) for run in runs] == [(1, (1, 0)), (1, (0, 1))]
