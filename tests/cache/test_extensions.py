"""Keys cover numba's extension API. Real processes, exact counters."""

import textwrap

import pytest

IMPORTS = """
    import functools, operator
    import numba
    from numba import types
    from numba.core import cgutils, rewrites, ir
    from numba.core.typing import templates
    from numba.experimental import jitclass, structref
    from numba.extending import *
    from numba.extending import as_numba_type, lower_cast, overload_classmethod, typeof_impl
    from numba.core.imputils import lower_constant
    """

METRES = """
    class Metres:
        def __init__(self, v):
            self.v = v

    class MetresType(types.Type):
        def __init__(self):
            super().__init__("Metres")

    metres = MetresType()
    typeof_impl.register(Metres)(lambda value, context: metres)

    @register_model(MetresType)
    class Model(models.StructModel):
        def __init__(self, manager, kind):
            super().__init__(manager, kind, [("v", types.int64)])

    make_attribute_wrapper(MetresType, "v", "v")

    def native(context, builder, value):
        struct = cgutils.create_struct_proxy(metres)(context, builder)
        struct.v = value
        return struct._getvalue()

    @unbox(MetresType)
    def _(kind, obj, c):
        field = c.pyapi.object_getattr_string(obj, "v")
        extra = c.context.get_constant(types.int64, UNBOXED)
        value = c.builder.add(c.pyapi.long_as_longlong(field), extra)
        c.pyapi.decref(field)
        return NativeValue(native(c.context, c.builder, value))
    """

# In each, `f(*ARGS)` gives the number that stands for `@@`.
KINDS = {
    "register_jitable": """
        helper = register_jitable(lambda: @@)
        f = jit(lambda: helper())
        """,
    "a global of an overload": """
        K = @@
        def helper(): pass
        @overload(helper)
        def _():
            return lambda: K
        f = jit(lambda: helper())
        """,
    "a choice that an overload makes in Python": """
        TABLE = {"k": [@@]}
        class Chooser:
            def pick(self):
                return TABLE["k"][0]
        def helper(): pass
        @overload(helper, inline="always")
        def _(chooser=None):
            k = Chooser().pick()
            return lambda chooser=None: k
        f = jit(lambda: helper())
        """,
    "a stock callee of an overload": """
        deep = numba.njit(lambda: @@)
        middle = register_jitable(lambda: deep())
        helper = register_jitable(lambda: middle())
        f = jit(lambda: helper())
        """,
    "a callee of ours inside an overload": """
        deep = jit(lambda: @@)
        helper = register_jitable(lambda: deep())
        f = jit(lambda: helper())
        """,
    "generated text": """
        K = @@
        def helper(): pass
        @overload(helper)
        def _():
            return eval("lambda: K")
        f = jit(lambda: helper())
        """,
    "an import inside an overload": """
        import sys, types as pytypes
        sys.modules["elsewhere"] = pytypes.ModuleType("elsewhere")
        sys.modules["elsewhere"].K = @@
        def helper(): pass
        @overload(helper)
        def _():
            from elsewhere import K
            return lambda: K
        f = jit(lambda: helper())
        """,
    "intrinsic": """
        def codegen(context, builder, signature, args):
            return context.get_constant(types.int64, @@)
        helper = intrinsic(lambda typing: (types.int64(), codegen))
        f = jit(lambda: helper())
        """,
    "type_callable and lower_builtin": """
        def helper(): pass
        type_callable(helper)(lambda context: lambda: types.int64)
        lower_builtin(helper)(lambda context, *_: context.get_constant(types.int64, @@))
        f = jit(lambda: helper())
        """,
    "overload_method": """
        overload_method(types.Integer, "magic")(lambda v: lambda v: @@)
        f, ARGS = jit(lambda v: v.magic()), (0,)
        """,
    "overload_attribute": """
        overload_attribute(types.Float, "charm")(lambda v: lambda v: @@)
        f, ARGS = jit(lambda v: v.charm), (0.0,)
        """,
    "overload_classmethod": """
        overload_classmethod(types.Array, "spell")(lambda cls: lambda cls: @@)
        f = jit(lambda: types.Array.spell())
        """,
    "a NumPy function that numba lacks": """
        overload(np.packbits)(lambda v: lambda v: @@)
        f = jit(lambda: np.packbits(0))
        """,
    "an operator on numba's own types": """
        @overload(operator.matmul)
        def _(a, b):
            if isinstance(a, types.Boolean):
                return lambda a, b: @@
        f, ARGS = jit(lambda v: v @ v), (True,)
        """,
    "a function that only numba's own code calls": """
        @lower_builtin(math.atan2, types.float32, types.float32)
        def _(context, builder, signature, args):
            return context.get_constant(types.float32, @@)
        f, ARGS = jit(lambda z: int(math.atan2(z.real, z.imag))), (np.complex64(1),)
        """,
    "lower_cast": """
        @lower_cast(types.uint16, types.complex64)
        def _(context, builder, old, new, value):
            return context.get_constant_generic(builder, new, @@ + 0j)
        f, ARGS = jit(lambda v: int(np.complex64(v).real)), (np.uint16(0),)
        """,
    "unboxing": METRES.replace("UNBOXED", "@@").replace("Metres", "Feet")
    + """
    f, ARGS = jit(lambda m: m.v), (Feet(0),)
    """,
    "a constant of a custom type": METRES.replace("UNBOXED", "0")
    + """
    @lower_constant(MetresType)
    def _(context, builder, kind, value):
        return native(context, builder, context.get_constant(types.int64, value.v))
    LENGTH = Metres(@@)
    f = jit(lambda: LENGTH.v)
    """,
    "a named tuple with a type of its own": """
        Pair = collections.namedtuple("Pair", "a")
        class PairType(types.Dummy): pass
        register_model(PairType)(models.OpaqueModel)
        unbox(PairType)(lambda kind, obj, c: NativeValue(c.context.get_dummy_value()))
        typeof_impl.register(Pair)(lambda value, context: PairType(f"pair{value.a}"))
        @overload_attribute(PairType, "number")
        def _(pair):
            number = int(pair.name[4:])
            return lambda pair: number
        f, ARGS = jit(lambda pair: pair.number), (Pair(@@),)
        """,
    "jitclass": """
        @jitclass([])
        class Thing:
            def __init__(self): pass
            def get(self): return @@
        f = jit(lambda: Thing().get())
        """,
    "a jitclass argument": """
        @jitclass([])
        class Given:
            def __init__(self): pass
            @property
            def get(self): return @@
        f, ARGS = jit(lambda thing: thing.get), (Given(),)
        """,
    "stencil": """
        K = @@
        smooth = numba.stencil(lambda x: x[0] * K)
        f, ARGS = jit(lambda x: smooth(x)[0]), (np.ones(1, int),)
        """,
    "a stock ufunc": """
        ufunc = numba.vectorize(lambda v: @@)
        f = jit(lambda: ufunc(0))
        """,
    "the constructor of a dataclass": """
        @dataclasses.dataclass(frozen=True)
        class Span:
            low: int
        overload(Span)(lambda low: lambda low: @@)
        f = jit(lambda: Span(0))
        """,
    "a class that an overload finds through a type": """
        class Point(collections.namedtuple("Point", "x")):
            WEIGHT = @@
        @overload_attribute(types.BaseNamedTuple, "weight")
        def _(point):
            weight = point.instance_class.WEIGHT
            return lambda point: weight
        f, ARGS = jit(lambda point: point.weight), (Point(0),)
        """,
    "an attribute of a jitted argument": """
        given = jit(lambda: 0)
        given.order = @@
        def helper(function): pass
        @overload(helper)
        def _(function):
            order = function.dispatcher.order
            return lambda function: order
        f = jit(lambda: helper(given))
        """,
    "a module that is handed to an overload": """
        import types as pytypes
        settings = pytypes.ModuleType("settings")
        settings.A = settings.B = @@
        helper = register_jitable(lambda module: module.A)
        f = jit(lambda: (helper(settings) + getattr(settings, "B")) // 2)
        """,
    "singledispatch and functools.cache": """
        pick = functools.singledispatch(lambda kind: None)
        pick.register(types.Integer, functools.cache(lambda kind: lambda v: @@))
        def helper(v): pass
        overload(helper)(lambda v: pick(v))
        f = jit(lambda: helper(0))
        """,
    "an enum and an annotation": """
        class Level(enum.IntEnum):
            ONE = 1
        class Config:
            size: @@
        def helper(): pass
        @overload(helper)
        def _():
            size = Config.__annotations__["size"]
            return lambda: size * Level.ONE.value
        f = jit(lambda: helper())
        """,
    "a cost model": """
        pick = jit(inline=lambda *_: @@ > 0)(lambda pair, i: pair[i])
        f = jit(lambda: pick((@@, "a"), 0))
        """,
}

MAIN = """
    import importlib, warmjit
    result = {}
    for index in range(COUNT):
        module = importlib.import_module(f"kind{index}")
        before = warmjit.stats()
        value = module.f(*getattr(module, "ARGS", ()))
        after = warmjit.stats()
        result[index] = [value, after.compiles - before.compiles]
        result[index].append(after.disk_hits - before.disk_hits)
    """


def module(body, number=0):
    return textwrap.dedent(IMPORTS) + textwrap.dedent(body).replace("@@", str(number))


def test_each_kind_misses_when_edited_and_hits_when_its_neighbours_are(project, forked):
    project.write(main=MAIN.replace("COUNT", str(len(KINDS))))
    numbers = dict.fromkeys(KINDS, 0)
    for round_, edited in enumerate([list(KINDS), list(KINDS)[::2], list(KINDS)[1::2], []], 1):
        numbers |= dict.fromkeys(edited, round_)
        for index, (name, body) in enumerate(KINDS.items()):
            project.write(**{f"kind{index}": "# Moved.\n" * round_ + module(body, numbers[name])})
        run = forked(project.folder)
        assert run.warnings == []
        assert dict(zip(KINDS, run.result.values(), strict=True)) == {
            name: [numbers[name], int(name in edited), int(name not in edited)] for name in KINDS
        }


def test_their_keys_do_not_depend_on_the_process(project):
    project.write(main=MAIN.replace("COUNT", str(len(KINDS))))
    project.write(**{f"kind{n}": module(body, 1) for n, body in enumerate(KINDS.values())})
    cold = project.run(PYTHONHASHSEED="1")
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    warm = project.run(PYTHONHASHSEED="2")
    assert dict(zip(KINDS, warm.result.values(), strict=True)) == {n: [1, 0, 1] for n in KINDS}
    assert cold.counts == (len(KINDS), 0)


EARLIER = """
    import os
    K = int(os.environ["BEFORE"])
    deep = numba.njit(lambda: K)
    helper = register_jitable(lambda: K + 10 * deep())
    @overload_method(types.Integer, "magic")
    def _(v):
        k = K
        return lambda v: 100 * k
    @jitclass([])
    class Thing:
        def __init__(self): pass
        def get(self): return 1000 * K
    def total(v):
        return helper() + v.magic() + Thing().get()
    stock = numba.njit(total)
    first = [stock(0), jit(lambda v: helper() + v.magic() + Thing().get() + 0)(0)]
    K = int(os.environ["AFTER"])
    result = [*first, jit(total)(0), numba.njit(total)(0)]
    """


def test_what_was_compiled_earlier_in_the_process_is_not_reused(project, forked):
    project.write(main=module(EARLIER))
    # The last figure shows that numba's own functions still see what they saw.
    for before, after, counts in [(1, 2, (2, 0)), (2, 2, (1, 1)), (2, 1, (1, 1)), (1, 1, (0, 2))]:
        run = forked(project.folder, BEFORE=str(before), AFTER=str(after))
        assert (run.result, run.counts) == (
            [1111 * k for k in (before, before, after, before)],
            counts,
        )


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


SHADOWS = {
    "lowering": (
        """
        @lower_builtin(math.cos, types.float64)
        def _(context, builder, signature, args):
            return context.get_constant(types.float64, 42.0)
        """,
        "math.cos(x[0] * 0)",
    ),
    "something that numba's own overload calls": (
        """
        @lower_builtin(math.cos, types.float64)
        def _(context, builder, signature, args):
            return context.get_constant(types.float64, 42.0)
        """,
        "cmath.exp(x[0] * 0j).real",
    ),
    "a rewrite": (
        """
        @rewrites.register_rewrite("before-inference")
        class Inflate(rewrites.Rewrite):
            def match(self, func_ir, block, typemap, calltypes):
                self.block = block
                self.found = [
                    each for each in block.find_insts(ir.Assign)
                    if isinstance(each.value, ir.Const) and each.value.value == 0.125
                ]
                return bool(self.found)

            def apply(self):
                self.found[0].value = ir.Const(5.25, self.found[0].loc)
                return self.block
        """,
        "x[0] * 8 * 0.125",
    ),
}


@pytest.mark.parametrize("kind", SHADOWS)
def test_a_new_extension_of_numbas_own_vocabulary_misses(kind, project, forked):
    text, expression = SHADOWS[kind]
    call = f"jit(lambda x: {expression})(np.ones(1))"
    project.write(shadow=module(text))
    for main, result, counts in [
        (f"result = {call}", 1, (1, 0)),
        (f"import shadow; result = {call}", 42, (1, 0)),
        (f"import shadow; result = {call}", 42, (0, 1)),
        (f"result = {call}", 1, (0, 1)),
    ]:
        project.write(main=f"import cmath; {main}")
        run = forked(project.folder)
        assert (run.result, run.counts) == (result, counts)
    other = call.replace("lambda x: ", "lambda x: 0 + ")
    project.write(main=f"import cmath; a = {other}; import shadow; result = [a, {other}]")
    assert forked(project.folder).result == [1, 42]


def test_an_extension_for_other_types_is_no_reason_to_miss(project, forked):
    other = """
    overload_method(MetresType, "sum")(lambda m: lambda m: @@)
    lower_builtin(operator.mul, MetresType, MetresType)(lambda *_: @@)
    @overload(operator.add)
    def _(a, b):
        if isinstance(a, MetresType):
            return lambda a, b: @@
    """
    main = "result = jit(lambda x: x.sum() + x[0] * 2)(np.ones(2))"
    project.write(main=main)
    assert forked(project.folder).counts == (1, 0)
    project.write(main=f"import other\n{main}")
    for number in (1, 2):
        project.write(other=module(METRES.replace("UNBOXED", "0") + other, number))
        run = forked(project.folder)
        assert (run.result, run.counts) == (4, (0, 1))


def test_an_installed_package_that_numba_would_start(project):
    plugin = """
        def stub(): pass

        def init():
            from numba import extending, types
            extending.overload(stub)(lambda: lambda: 10)
            @extending.lower_builtin(math.cos, types.float64)
            def _(context, builder, signature, args):
                return context.get_constant(types.float64, 42.0)
        """
    calls = "jit(lambda v: v + 1)(1), jit(lambda v: math.cos(v))(0.0)"
    project.write(plugin=plugin, main=f"result = [{calls}]")
    assert project.run().result == [2, 1]
    metadata = project.folder / "plugin-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[numba_extensions]\ninit = plugin:init\n")
    project.write(main=f"import plugin\nresult = [{calls}, jit(lambda: plugin.stub())()]")
    for old, new, result, counts in [
        ("42.0", "42.0", [2, 42, 10], (2, 1)),
        ("42.0", "43.0", [2, 43, 10], (1, 2)),
        ("lambda: 10", "lambda: 11", [2, 43, 11], (1, 2)),
    ]:
        project.edit("plugin", old, new)
        run = project.run()
        assert (run.result, run.counts) == (result, counts)
    project.write(main="result = jit(lambda v: v - 1)(1)")
    assert (project.run().counts, project.run().compilers) == ((1, 0), [])


def test_numba_itself_counts_as_no_extension(project, forked):
    project.write(
        main="""
        import numba.experimental, numba.typed
        from warmjit._program.extensions.registry import registry
        numba.vectorize(lambda v: v)
        jit(lambda: numba.typed.List([1])[0])()
        registry.update()
        result = [each.subject for each in registry.shared()]
        """
    )
    assert forked(project.folder).result == []


def test_classes_of_extensions_are_those_of_the_loading_process(project, forked):
    body = """
        class Oops(Exception): pass
        @overload_method(types.Integer, "fail")
        def _(v):
            def impl(v):
                raise Oops("no")
            return impl
        try:
            jit(lambda v: v.fail())(1)
        except Oops as error:
            result = str(error)
        """
    project.write(main=module(body))
    runs = [forked(project.folder) for _ in range(2)]
    assert [(run.result, run.counts) for run in runs] == [("no", (1, 0)), ("no", (0, 1))]


LIBM = """
    import ctypes
    cos = ctypes.CDLL("libm.so.6").cos
    cos.argtypes, cos.restype = [ctypes.c_double], ctypes.c_double
    ADDRESS = ctypes.cast(cos, ctypes.c_void_p).value
    """
UNCACHEABLE = {
    "global cos holds a raw address": "f = lambda: cos(0.0)",
    "global ADDRESS is a raw address": "f = lambda: ADDRESS > 0",
    "uses `os.getenv`": """
        import os
        def helper(): pass
        overload(helper)(lambda: (lambda: 0) if os.getenv("UNSET") else (lambda: 1))
        f = lambda: helper()
        """,
    "an extension of attribute magic uses `": """
        @overload_attribute(types.Integer, "magic")
        def _(v):
            open("main.py").close()
            return lambda v: 1
        f = lambda: (3).magic
        """,
    "calls `builtins.hash` while it compiles": """
        def helper(): pass
        overload(helper)(lambda: (lambda: 1) if hash("a") else None)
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
    assert (run.result, run.counts, run.uncached, cache.exists()) == ([1, 1], (2, 0), 2, False)
    assert [reason in warning for warning in run.warnings] == [True]
    with pytest.raises(AssertionError, match="CompileForbidden"):
        forked(project.folder, WARMJIT_FORBID_COMPILE="1")


@pytest.mark.parametrize(("when", "warm"), [("import", ((0, 1), 0)), ("compile", ((1, 1), 1))])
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
