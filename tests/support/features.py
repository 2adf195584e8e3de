"""Programs that mean the same under warmjit and under numba. Each sets `result`.

A group says how its entries load: LIGHT without numba in the process, HEAVY in any way, and
UNCACHED not at all.
"""

PRELUDE = """\
import collections, enum, math, os, random
import numpy as np
if os.environ.get("USE_NUMBA"):
    from numba import guvectorize, prange, vectorize, njit as jit
else:
    from warmjit import guvectorize, jit, prange, vectorize

def failure(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return [isinstance(error, TypeError) or repr(error)]
"""

LIGHT = {
    "options": """
        x = np.arange(4.0)
        fast = jit(fastmath=True, nogil=True, cache=True)(lambda x: x.sum())
        flags = jit(fastmath={"nnan"})(lambda v: v + 1)
        divide = jit(error_model="numpy")(lambda a, b: a / b)
        checked = jit(boundscheck=True)(lambda x, i: x[i])
        pick = jit(inline="always")(lambda pair, i: pair[i])
        inlined = jit(lambda: pick((1, "a"), 1))
        result = [fast(x), flags(1.0), divide(1.0, 0.0), failure(checked, x, 9), inlined()]
        """,
    "text signatures": """
        @jit("float32(float64[:], i8)")
        def item(x, i):
            return x[i]

        @jit(["int32(int32)", "f8(f8)", "(UniTuple(int8, 2),)"])
        def same(v):
            return v

        @jit("void(float64[:, ::1], boolean)")
        def clear(x, really):
            if really:
                x[:] = 0

        x, grid = np.array([0.1, 0.2, 0.3]), np.ones((2, 2))
        result = [
            item(x, 1), item(x[::2], 1.9), item(x, True), failure(item, x.astype("f4"), 0),
            same(np.int16(3)), same(np.float32(0.5)), same(2**40), same((1, 300)),
            failure(same, "a"), failure(clear, grid.T, True), clear(grid, 1), grid,
        ]
        """,
    "signatures and recursion": """
        @jit("i8(i8)")
        def factorial(n):
            return 1 if n < 2 else n * factorial(n - 1)

        @jit("i1(i1)")
        def narrow(v):
            return v

        @jit("f8(i8)")
        def through(v):
            return narrow(v)

        result = [factorial(5), factorial(4.7), jit(lambda v: through(v) + factorial(v))(3.5)]
        result.append(through(300))
        """,
    "eager globals": """
        steps = []
        for K in range(3):
            steps.append(jit("i8(i8)")(lambda v: v + K))
        first, second, _ = steps
        result = [first(0), second(0), jit(lambda: (first(10), second(10)))()]
        """,
    "compile": """
        f = jit(lambda v: v / 3)
        run = f.compile("float32(float64)")
        result = [run(1.0), f(1.0), f(1)]
        f.disable_compile()
        result += [f(np.float32(1)), failure(f, "a")]
        """,
    "star args": """
        @jit
        def total(first, *rest):
            return first + sum(rest)

        result = [total(1, 2, 3), total(1.5, 2.0), jit(lambda *all_: total(*all_))(1, 2, 3, 4)]
        """,
    "defaults": """
        @jit
        def scale(x, by=2, out=None, dtype=np.float32):
            if out is None:
                out = np.empty(x.size, dtype)
            out[:] = x * by
            return out

        @jit
        def part(pair, index=1):
            return pair[index]

        x = np.arange(2.0)
        result = [scale(x), scale(x, out=np.ones(2, "f4"), by=0.5), part((1, "b"))]
        """,
    "methods": """
        class Pair(collections.namedtuple("Pair", "a b")):
            @jit
            def total(self, extra):
                return self.a + self.b + extra

            @staticmethod
            @jit
            def twice(v):
                return 2 * v

        result = [Pair(1, 2).total(3), Pair.total(Pair(1.5, 2), 0), Pair.twice(4)]
        """,
    "scalars": """
        same = jit(lambda v: v)
        values = [True, np.uint8(3), 2**63, np.float32(0.1), 1j, "é", None, (1, (2.5, "a"))]
        values += [np.datetime64("2020-01-02"), np.timedelta64(3, "s")]
        result = [same(value) for value in values]
        """,
    "prange": """
        @jit(parallel=True)
        def total(x):
            s = 0.0
            for i in prange(x.size):
                s += x[i]
            return s, (x * 2).sum()

        result = total(np.arange(100.0))
        """,
    "blas": """
        a = np.array([[2.0, 0], [0, 4]])
        result = jit(lambda a: (a @ a, np.linalg.det(a)))(a)
        """,
    "strings": """
        @jit
        def shout(text, n):
            return text[:n] + "!", text[0].isupper(), hash(text)

        *result, hashed = shout("a b é", 3)
        result.append(hashed == hash("a b é"))
        """,
    "containers": """
        @jit
        def count(x):
            seen, order = {1: 0}, []
            for v in x:
                seen[v] = seen.get(v, 0) + 1
                order.append(v)
            return len(seen), len(set(order)), order

        result = count(np.array([1, 2, 1]))
        """,
    "random": """
        @jit
        def draw(seed):
            np.random.seed(seed)
            random.seed(seed)
            return np.random.normal(), np.random.randint(0, 9, 3), random.random()

        result = draw(3)
        """,
    "generators": """
        @jit
        def squares(n):
            a, b, c = n, n + 1, not n
            for i in range(n):
                yield i * i
                if c:
                    yield a + b

        result = [list(squares(3)), jit(lambda n: [v for v in squares(n)])(4)]
        """,
    "print": """
        import contextlib, io

        with contextlib.redirect_stdout(io.StringIO()) as out:
            jit(lambda v: print("got", v, (1, 2.5)))(3)
        result = out.getvalue()
        """,
    "exceptions": """
        class Bad(Exception):
            pass

        @jit
        def check(v):
            try:
                if v < 0:
                    raise ValueError("negative")
            except Exception:
                raise Bad("caught", v)
            assert v, "zero"

        result = [failure(check, v) for v in (-2, 0, 1)]
        """,
    "functions as values": """
        @jit
        def double(v):
            return 2 * v

        @jit
        def apply(function, v):
            return function(v)

        choose = jit(lambda: double)
        result = [apply(double, 2), jit(lambda v: apply(double, v))(3), choose() is double]
        """,
    "large and strided globals": """
        BIG, EVERY_OTHER = np.arange(200_000.0), np.arange(6)[::2]
        read = jit(lambda i: (BIG[i], EVERY_OTHER[1], EVERY_OTHER))
        result = [read(5)[:2]]
        BIG[5] = EVERY_OTHER[1] = -1
        result += read(5)
        """,
    "other globals": """
        import types
        settings = types.ModuleType("settings")
        settings.N, settings.twice = 4, jit(lambda v: 2 * v)
        ROWS = np.rec.array([(1, 2.5)], dtype=[("a", "i1"), ("b", "f8")])
        PART = slice(1, None)

        @jit
        def read(x):
            alias = settings
            return alias.twice(alias.N), ROWS[0].b, x[PART]

        result = read(np.arange(3))
        """,
    "vectorize": """
        @vectorize(["i4(i4, i4)", "f8(f8, f8)"], identity=0)
        def add(a, b):
            return a + b

        x = np.arange(4, dtype="i4")
        result = [
            add(x, x), add(x, 0.5), add.reduce(x[:0] / 2), add.accumulate(x, dtype="i4"),
            add.outer(x, x)[3], add.types, add.nin, add.identity, failure(add, x, 1j),
            jit(lambda x: add(x, 2.5))(x),
        ]
        """,
    "dynamic vectorize": """
        @vectorize
        def ratio(a, b):
            if a < 0:
                raise ValueError("negative")
            return a // b

        x = np.arange(1, 4)
        out = np.zeros(3)
        result = [ratio(x, 2), ratio(x, 0.5, out=out), ratio(np.int8(4), 2), ratio.types]
        result += [failure(ratio, -x, 2), jit(lambda v: ratio(v, v))(np.float32(2))]
        """,
    "the order of loops": """
        square = vectorize(["f8(f8)", "i8(i8)"])(lambda v: v * v)
        field = vectorize(lambda row: row.a)

        @guvectorize("(n)->()")
        def total(x, out):
            out[0] = x.sum()

        x, out = np.array([2**40]), np.zeros(1, "f4")
        total(np.ones((1, 2)), np.zeros(1))
        total(np.array([[1e8, 1, -1e8]], "f4"), out)
        result = [square(x), jit(lambda x: square(x))(x), out, field(np.ones(2, [("a", "i4")]))]
        """,
    "changed options": """
        f = jit(fastmath=True)(lambda a, b: (a - b) + b)
        result = [f(0.5, np.inf)]
        f.targetoptions["fastmath"] = False
        f.recompile()
        result.append(f(0.5, np.inf))
        """,
    "parallel vectorize": """
        cube = vectorize(["f8(f8)"], target="parallel")(lambda v: v**3)

        @guvectorize(["void(f8[:], f8[:])"], "(n)->()", target="parallel")
        def last(row, out):
            out[0] = row[-1]

        result = [cube(np.arange(5)), last(np.arange(6.0).reshape(3, 2))]
        """,
    "guvectorize": """
        @guvectorize(["void(i8[:], i8, i8[:])", "(f8[:], f8, f8[:])"], "(n),()->(n)")
        def shift(x, by, out):
            out[:] = x + by

        @guvectorize("(n)->()")
        def total(x, out):
            out[0] = x.sum()

        @guvectorize(["(f8[:], f8[:])"], "(n)->()", writable_args=("x",))
        def reset(x, out):
            x[0] = out[0] = 7

        grid, sums, single = np.arange(6).reshape(2, 3), np.zeros(2), np.zeros(2, "f4")
        total(grid, sums)
        reset(single)
        inside = np.zeros((2, 3), np.int64)
        jit(lambda grid, out: shift(grid, 2, out))(grid, inside)
        result = [shift(grid, 1), shift(grid, [0.5, 1]), sums, single, inside, shift.signature]
        """,
}

HEAVY = {
    "debug": "result = jit(debug=True)(lambda v: v * 2)(4)",
    "numba signatures": """
        from numba import float32, int64, optional, types

        @jit(float32(float32[:], optional(int64)), locals={"half": int64})
        def f(x, i):
            half = x.size / 0.8
            return half if i is None else x[0] * i

        @jit([(types.Array(int64, 1, "C", readonly=True), types.Omitted(3)), "(string, i8)"])
        def g(x, n=3):
            return len(x) + n

        x = np.ones(2, np.float32)
        result = [f(x, None), f(x, 3), g(np.arange(2)), g("abc", 1), f.signatures]
        result += [g.signatures, g.nopython_signatures]
        """,
    "literally": """
        import numba

        @jit
        def zeros(n, v):
            return (v, "a", 2.5)[numba.literally(n)]

        result = [zeros(0, 7), zeros(1, 7), zeros(0, 8), jit(lambda: zeros(2, 0))()]
        """,
    "reflected containers": """
        @jit
        def grow(items, unique, raw):
            items.append(len(unique) + raw[0])
            unique.add(9)
            return items, len(raw)

        items, unique = [1], {1, 2}
        result = [grow(items, unique, b"a"), sorted(unique), grow(items, unique, bytearray(2))]
        """,
    "typed containers": """
        from numba import typed

        @jit
        def index(words):
            table = typed.Dict()
            for i, word in enumerate(words):
                table[word] = i
            return table, typed.List([1.5])

        table, items = index(typed.List(["a", "b"]))
        result = [dict(table), list(items), jit(lambda table: table["b"])(table)]
        """,
    "records and generators of numbers": """
        rows = np.array([(1, 2.5)], dtype=[("a", "i4"), ("b", "f8")])
        draw = jit(lambda rng: rng.integers(0, 100, 2))
        result = [jit(lambda row: row)(rows[0]).tolist(), draw(np.random.default_rng(1))]
        """,
    "threads": """
        import numba

        @jit(parallel=True)
        def ids(n):
            numba.set_num_threads(1)
            out = np.empty(n, np.int64)
            for i in prange(n):
                out[i] = numba.get_thread_id()
            return out, numba.get_num_threads()

        result = ids(4)
        """,
    "numba callees": """
        import numba

        plain = numba.njit(lambda v: v + 1)
        ufunc = numba.vectorize(["f4(f4)"])(lambda v: v / 3)
        smooth = numba.stencil(lambda x: (x[-1] + x[1]) / 2)

        @numba.guvectorize(["(f8[:], f8[:])"], "(n)->(n)")
        def flip(x, out):
            out[:] = x[::-1]

        @jit
        def f(x):
            out = np.empty_like(x)
            flip(x, out)
            return plain(1), ufunc(np.float32(1)), smooth(x), out

        result = f(np.arange(4.0) ** 2)
        """,
    "numba callers": """
        import numba

        ours = jit(lambda v: v + 1)
        half = vectorize(lambda v: v / 2)

        @numba.njit(parallel=True)
        def numbas(function, x):
            s = 0
            for i in prange(x.size):
                s += ours(x[i]) + function(x[i])
            return s, half(x)

        @numba.njit(cache=True)
        def apply(function):
            return function(1)

        result = [ours(1), numbas(ours, np.arange(3)), apply(ours), numba.extending.is_jitted(ours)]
        result.append(numba.vectorize(["f4(f4)"])(ours)(np.ones(1, "f4")))
        """,
    "first-class functions": """
        import warnings
        import numba

        warnings.filterwarnings("ignore", "First-class function")
        add, square = jit("f8(f8)")(lambda v: v + 1), jit("f8(f8)")(lambda v: v * v)
        callback = numba.cfunc("f8(f8)")(lambda v: -v)

        @jit
        def chain(functions, v):
            for function in functions:
                v = function(v)
            return v

        typed = jit(numba.f8(numba.types.FunctionType(numba.f8(numba.f8))))(lambda f: f(2.0))
        result = [chain((add, square), 2), typed(square), typed(callback)]
        result.append(numba.njit(chain.py_func)((add, square), 2.0))
        """,
    "ctypes argument": """
        import ctypes

        cos = ctypes.CDLL("libm.so.6").cos
        cos.argtypes, cos.restype = [ctypes.c_double], ctypes.c_double
        result = jit(lambda function: function(0.0))(cos)
        """,
    "extensions": """
        import functools, operator
        from numba import types
        from numba.extending import intrinsic, overload, overload_attribute, register_jitable

        @register_jitable
        def helper(v):
            return ours(v) + 1

        ours = jit(lambda v: v * 10)

        def size(v):
            raise NotImplementedError

        @overload(size, inline="always")
        def _(v):
            from numba.np.numpy_support import as_dtype

            scope = {}
            exec(f"def impl(v): return {as_dtype(v).itemsize}", scope)
            return scope["impl"]

        @intrinsic
        def bits(typing, v):
            def codegen(context, builder, signature, args):
                return builder.bitcast(args[0], context.get_value_type(types.int64))

            return types.int64(v), codegen

        @overload_attribute(types.Array, "last")
        def _(x):
            return lambda x: x[-1]

        result = jit(lambda x: (helper(1), size(x[0]), bits(x[1]), x.last))(np.arange(3.0))
        """,
    "jitclass": """
        import numba
        from numba.experimental import jitclass

        @jitclass([("total", numba.float64)])
        class Sum:
            def __init__(self, total):
                self.total = total

            def add(self, v):
                self.total += v

            @property
            def double(self):
                return 2 * self.total

        @jit
        def feed(outer):
            inner = Sum(1.0)
            inner.add(2)
            outer.add(inner.double)

        outer = Sum(0.5)
        feed(outer)
        result = outer.total
        """,
    "structref": """
        from numba import types
        from numba.experimental import structref
        from numba.extending import overload_method

        @structref.register
        class BoxType(types.StructRef):
            def preprocess_fields(self, fields):
                return tuple((name, types.unliteral(kind)) for name, kind in fields)

        class Box(structref.StructRefProxy):
            pass

        structref.define_proxy(Box, BoxType, ["v"])

        @overload_method(BoxType, "twice")
        def _(self):
            return lambda self: 2 * self.v

        box = jit(lambda v: Box(v))(4)
        result = [type(box) is Box, jit(lambda box: box.twice())(box)]
        """,
    "object mode": """
        import numba, time

        LOG, STEP = [], 1

        def make():
            seen = np.zeros(1)

            @jit
            def note(v):
                with numba.objmode(step="int64"):
                    LOG.append(v)
                    seen[0] += 1
                    step = STEP
                return v + step

            return note, seen

        @numba.extending.register_jitable
        def clock():
            with numba.objmode(now="float64"):
                now = time.time() + len(LOG)
            return now

        (note, seen), (other, others) = make(), make()
        first = note(1)
        STEP = 5
        result = [first, note(2), other(3), LOG, seen, others, jit(lambda: clock() > 0)()]
        """,
    "returned jitclass": """
        from numba.experimental import jitclass

        @jitclass
        class Cell:
            v: int

            def __init__(self, v):
                self.v = v

        result = jit(lambda v: Cell(v))(3).v
        """,
    "an exception through a pointer": """
        import warnings
        from numba import types

        warnings.filterwarnings("ignore", "First-class function")

        @jit
        def check(v):
            if v:
                raise ValueError("bad", v)
            raise KeyError("zero")

        @jit(types.none(types.FunctionType(types.none(types.int64)), types.int64))
        def call(function, v):
            function(v)

        result = [failure(call, check, v) for v in (0, 3)]
        """,
    "ctypes global": """
        import ctypes

        cos = ctypes.CDLL("libm.so.6").cos
        cos.argtypes, cos.restype = [ctypes.c_double], ctypes.c_double
        result = jit(lambda v: cos(v))(0.0)
        """,
    "cfunc global": """
        import numba

        callback = numba.cfunc("f8(f8)")(lambda v: -v)
        result = vectorize(lambda v: callback(v))(np.ones(2))
        """,
    "address global": """
        import ctypes

        absolute = ctypes.CDLL("libm.so.6").fabs
        address = ctypes.cast(absolute, ctypes.c_void_p).value
        result = jit(lambda: address)() == address
        """,
}

UNCACHED = {
    "address as a default": """
        inner = jit(lambda at=id(np): at)
        result = jit(lambda: inner())() == id(np)
        """,
    "address in a ufunc's callee": """
        inner = jit(lambda at=id(np): at)
        result = vectorize(lambda v: inner() == v)(np.array([0, id(np)]))
        """,
}
