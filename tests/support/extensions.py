"""A small program for each way of extending numba."""

import textwrap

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
    "a numba callee of an overload": """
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
    "a numba ufunc": """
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


def module(body, number=0):
    return textwrap.dedent(IMPORTS) + textwrap.dedent(body).replace("@@", str(number))
