"""Programs that know only numba. Each sets `result`."""

HEADER = """\
import collections, copy, ctypes, enum, io, math, pickle
import numba, numpy as np
from numba import cfunc, guvectorize, jit, njit, typed, types, vectorize

def raised(action, *args):
    try:
        action(*args)
    except Exception as error:
        return type(error).__name__, str(error).partition("\\n")[0]
"""

#: With the number of entries that each needs, or None where numba's own helpers add some.
CACHED = {
    "lazy": (
        3,
        """
        helper = njit(lambda v: v * 2)
        f = jit(cache=True)(lambda v: helper(v) + 1)
        result = f(1), f(1.5), f(np.arange(2)).tolist(), str(f.nopython_signatures)
        result += (type(f).__name__, str(f.signatures), f.py_func.__name__)
        """,
    ),
    "eager": (
        3,
        """
        @njit(["float32(float32)", "int32(int32)"], cache=True)
        def half(v):
            return v / 2

        caller = njit(lambda v: half(v))
        result = half(np.int16(3)), half(np.float32(3)), caller(np.int32(5)), raised(half, "a")
        result += (raised(half, 3)[0], str(half.signatures))
        """,
    ),
    "recursive": (
        2,
        """
        @njit("int64(int64)")
        def factorial(n):
            return 1 if n < 2 else n * factorial(n - 1)

        @njit
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        result = factorial(5), fibonacci(10)
        """,
    ),
    "defaults": (
        3,
        """
        @njit
        def pick(items, at=1, gain=2.5, extra=None):
            return items[at], gain, extra is None

        rest = njit(lambda *args: len(args))
        result = pick((1, "a")), pick((1, 2), 0, extra=3), rest(1, 2.0), str(pick.signatures)
        """,
    ),
    "literals": (
        2,
        """
        pick = njit(lambda items, at: items[numba.literally(at)])
        result = pick((1, "a"), 0), pick((1, "a"), 1), str(pick.signatures)
        """,
    ),
    "inherited": (
        2,
        """
        divide, other = njit(lambda a, b: a / b), njit(lambda a, b: a / b)
        lenient = njit(error_model="numpy")(lambda a: divide(a, 0.0))
        result = lenient(1.0), raised(njit(lambda a: other(a, 0.0)), 1.0)
        """,
    ),
    "functions_as_values": (
        6,
        """
        double, triple = njit(lambda v: 2 * v), njit(lambda v: 3 * v)
        apply = njit(lambda f, v: f(v))
        kind = types.FunctionType(types.int64(types.int64))
        declared = njit(types.int64(kind, types.int64))(lambda f, v: f(v))
        negate = cfunc("int64(int64)")(lambda v: -v)
        result = apply(double, 1), apply(triple, 1), declared(double, 2), declared(triple, 2)
        result += (declared(negate, 2),)
        """,
    ),
    "callback": (
        2,
        """
        @cfunc("float64(float64, CPointer(float64))", cache=True)
        def scaled(v, data):
            return v * numba.carray(data, 1)[0]

        same = cfunc("float64(float64)")(lambda v: v)
        called = ctypes.cast(same.address, ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double))
        result = scaled.ctypes(2, ctypes.c_double(4)), called(3), same(4)
        result += (same._library.get_pointer_to_function(same.native_name) == same.address,)
        result += ("scaled" in scaled.native_name, f"@{same.native_name}(" in same.inspect_llvm())
        """,
    ),
    "ufuncs": (
        6,
        """
        add = vectorize(["int32(int32, int32)", "f8(f8, f8)"], identity=0, cache=True)(
            lambda a, b: a + b
        )
        lazy = vectorize(lambda v: v * 2)
        threaded = vectorize(["f8(f8)"], target="parallel")(lambda v: v + 1)
        caller = njit(lambda x: add(x, lazy(x)))
        x = np.arange(3.0)
        result = [y.tolist() for y in (lazy(np.arange(2)), lazy(x), threaded(x), caller(x))]
        result += [add.reduce(x), add.reduce(x[:0]), add.types, lazy.types, threaded.types]
        """,
    ),
    "gufuncs": (
        4,
        """
        def total(x, out):
            out[0] = x.sum()

        eager = guvectorize(["void(f8[:], f8[:])"], "(n)->()", cache=True)(total)
        threaded = guvectorize(["void(f8[:], f8[:])"], "(n)->()", target="parallel")(total)
        lazy = guvectorize("(n)->()")(total)
        x, out, more = np.arange(6.0).reshape(2, 3), np.zeros(2, "f4"), np.zeros(2)
        lazy(x.astype("f4"), out)
        njit(lambda x, out: eager(x, out))(x, more)
        result = [y.tolist() for y in (eager(x), threaded(x), out, more)], eager.types, lazy.types
        """,
    ),
    "loops_that_callers_add": (
        6,
        """
        square, other = vectorize(lambda v: v * v), vectorize(lambda v: v + 1)
        result = [njit(lambda v: square(v) + square(np.arange(2)))(1.0).tolist(), square.types]
        result += [square(np.array([2**40])).tolist()]
        njit(lambda v: other(v))(1.0)
        other.disable_compile()
        result += [other(1), njit(lambda v: square(v))(1.0), square.types]
        """,
    ),
    "confined_after_use": (
        2,
        """
        double = njit(lambda v: 2 * v)
        result = njit(lambda v: double(v))(1.0), double(1), double.disable_compile(), double(1.5)
        """,
    ),
    "numbas_cache_objects": (
        1,
        """
        from numba.core.caching import FunctionCache

        class Own(FunctionCache):
            def __init__(self, function, extra):
                super().__init__(function)

        numba.config.CACHE_DIR = "elsewhere"
        f = njit(cache=True)(lambda v: v)
        result = f(1), type(f._cache._impl).__name__, "elsewhere" in Own(f.py_func, 1).cache_path
        result += (f.overloads[types.int64,][2] is not None, hasattr(f._cache, "absent"))
        """,
    ),
    "errors": (
        1,
        """
        class Mine(Exception):
            pass

        @njit
        def fail(v):
            raise Mine("no")

        result = raised(fail, 1), raised(njit(lambda v: v + "a"), 1), raised(fail)
        result += (raised(njit("int64(int64)"), lambda v: missing),)
        result += (raised(vectorize(["f8(f8)"]), lambda v: "a"),)
        result += (raised(njit(fastmath=2)(lambda: 1)),)
        """,
    ),
    "members": (
        3,
        """
        K = 1
        f = njit(lambda v: v + K)
        result = [f(1), f.compile("(float64,)")(1.5), f.get_overload((types.int64,))(2)]
        K = 5
        first, text = f.overloads[types.int64,], io.StringIO()
        f.inspect_types(text)
        result += [str(first.signature), first.fndesc.args, first.objectmode]
        result += ["global(K: 1)" in text.getvalue(), "define" in f.inspect_llvm(f.signatures[0])]
        result += [sorted(f.get_metadata(f.signatures[0])), copy.deepcopy(f) is f]
        result += [pickle.loads(pickle.dumps(first.signature)) == first.signature]
        f.disable_compile()
        result += [f(np.int8(1)), raised(f, "a")]
        g = njit(lambda v: v + K)
        result += [g(1), sum(g.stats.cache_hits.values()) + sum(g.stats.cache_misses.values())]
        """,
    ),
    "recompile": (
        2,
        """
        K = 1
        f = njit(lambda v: v + K)
        before = f(1)
        K = 2
        result = before, f(1), f.recompile(), f(1)
        """,
    ),
    "generators": (
        2,
        """
        @njit
        def count(n):
            for i in range(n):
                yield i

        result = list(count(3)), njit(lambda n: [i for i in count(n)])(4)
        """,
    ),
    "containers": (
        None,
        """
        @numba.experimental.jitclass([("size", types.int64)])
        class Box:
            def __init__(self, size):
                self.size = size

            def grown(self):
                return Box(self.size + 1)

        items, table = typed.List([1, 2]), typed.Dict()
        table[1] = 2.5
        f = njit(lambda box, items, table: box.size + items[1] + table[1])
        result = f(Box(1).grown(), items, table), list(items)
        """,
    ),
}

#: With the reason that is given.
UNCACHED = {
    "object_mode": (
        "is compiled in object mode",
        """
        result = jit(forceobj=True)(lambda v: str(v))(1)
        result = result, str(jit("()", forceobj=True)(lambda v: v).signatures)
        """,
    ),
    "subclass": (
        "is a Mine, which may compile in a way of its own",
        """
        class Mine(numba.core.registry.CPUDispatcher):
            pass

        result = Mine(lambda v: v, targetoptions={"nopython": True})(1)
        """,
    ),
    "address": (
        "default at is a raw address",
        """
        is_set = njit(lambda at=id(math): at > 0)
        helper = njit(lambda v: v + 1)
        result = helper(1.0), njit(lambda v: helper(v + is_set()))(0.0)
        """,
    ),
    "changed_under_a_callee": (
        "global K has changed since numba first compiled `helper`",
        """
        K = 1

        @njit
        def helper(v):
            return v + K

        first = njit(lambda v: helper(v))(1)
        K = 2
        result = first, njit(lambda v: 10 * helper(v))(1), helper(1), helper(1.0)
        """,
    ),
}
