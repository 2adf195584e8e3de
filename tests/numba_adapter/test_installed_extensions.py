"""An extension is keyed by what it did in a compile, whatever else its code could reach."""

import re
import textwrap

import pytest
from support.extensions import METRES, module
from support.installed import MAIN, OVERLOAD, install, outcomes
from support.project import both_ways


def cases(table, quick):
    """Return a table's keys as parameters, of which only the `quick` ones are not long."""
    return [pytest.param(name, marks=() if name in quick else pytest.mark.long) for name in table]


#: In each, the program's result is the package's `K`, which only the named code reads.
READERS = {
    "a helper of an overload": (OVERLOAD + "\n    def choose(): return K\n", "lib.helper()"),
    "an implementation": ("helper = register_jitable(lambda: K)", "lib.helper()"),
    "an inlined implementation": (
        "def helper(): pass\noverload(helper, inline='always')(lambda: lambda: K)",
        "lib.helper()",
    ),
    "the code generator of an intrinsic": (
        """
        def codegen(context, *_): return context.get_constant(types.int64, K)
        helper = intrinsic(lambda typing: (types.int64(), codegen))
        """,
        "lib.helper()",
    ),
    "a method": (
        OVERLOAD
        + """
    class Chooser:
        def pick(self): return K
    def choose(): return Chooser().pick()
    """,
        "lib.helper()",
    ),
    "a cached property": (
        OVERLOAD
        + """
    class Chooser:
        @functools.cached_property
        def picked(self): return K
    chooser = Chooser()
    def choose(): return chooser.picked
    """,
        "lib.helper()",
    ),
    "a metaclass": (
        OVERLOAD
        + """
    class Meta(type):
        picked = property(lambda cls: K)
    class Chooser(metaclass=Meta): pass
    def choose(): return Chooser.picked
    """,
        "lib.helper()",
    ),
    "a copy of a function's source": (
        """
        import inspect
        def template(): return K
        def helper(): pass
        @overload(helper)
        def _():
            scope = dict(template.__globals__)
            exec(inspect.getsource(template).replace("template", "made"), scope)
            return scope["made"]
        """,
        "lib.helper()",
    ),
    "an import in generated source": (
        OVERLOAD
        + """
    def choose():
        scope = {}
        exec("from lib import K as found", scope)
        return scope["found"]
    """,
        "lib.helper()",
    ),
    "a memo": (OVERLOAD + "\n    choose = functools.cache(lambda: K)\n", "lib.helper()"),
    "a jitted function that Python calls": (
        OVERLOAD
        + "\n    deep = register_jitable(lambda: K)\n    choose = numba.njit(lambda: deep())\n",
        "lib.helper()",
    ),
    "an overload of numba's own vocabulary": (
        "overload(np.packbits)(lambda v: lambda v: K)",
        "np.packbits(0)",
    ),
    "a rule that only numba's own code calls": (
        """
        @lower_builtin(math.cos, types.float64)
        def _(context, builder, signature, args):
            return context.get_constant(types.float64, K)
        """,
        "cmath.exp(np.ones(1)[0] * 0j).real",
    ),
    "a rule for boxing": (
        """
        @box(types.SliceType)
        def _(kind, value, c):
            return c.pyapi.long_from_longlong(c.context.get_constant(types.int64, K))
        """,
        "slice(1)",
    ),
    "a rewrite": (
        """
        @rewrites.register_rewrite("before-inference")
        class Replace(rewrites.Rewrite):
            def match(self, func_ir, block, typemap, calltypes):
                self.block, found = block, block.find_insts(ir.Assign)
                self.found = [x for x in found if getattr(x.value, "value", 0) == 0.125]
                return bool(self.found)
            def apply(self):
                self.found[0].value = ir.Const(K, self.found[0].loc)
                return self.block
        """,
        "0.125",
    ),
    "a data model": (
        """
        class Sized(types.Type): pass
        @register_model(Sized)
        class Model(models.StructModel):
            def __init__(self, manager, kind):
                super().__init__(manager, kind, [(f"f{i}", types.int8) for i in range(K)])
        @intrinsic
        def helper(typing):
            def codegen(context, builder, signature, args):
                count = context.data_model_manager[Sized("sized")].field_count
                return context.get_constant(types.int64, count)
            return types.int64(), codegen
        """,
        "lib.helper()",
    ),
    "a method of a type, which numba calls": (
        """
        class Flag(types.Dummy):
            def unify(self, context, other): return [None, types.int8, types.int16][K]
        register_model(Flag)(models.OpaqueModel)
        lower_cast(Flag, types.Integer)(lambda c, _, old, new, v: c.get_constant(new, 0))
        @intrinsic
        def flag(typing):
            return Flag("flag")(), lambda context, *_: context.get_dummy_value()
        def width(v): pass
        @overload(width)
        def _(v):
            size = getattr(v, "bitwidth", 0) // 8
            return lambda v: size
        """,
        "lib.width(lib.flag() if np.random.rand() < 2 else np.int8(0))",
    ),
}


@pytest.mark.parametrize("name", cases(READERS, ["a helper of an overload", "a rewrite"]))
def test_a_global_counts_if_code_that_ran_reads_it(name, project, forked):
    body, use = READERS[name]
    install(project, "import numpy as np\nK = 1\n", body, use=use)
    found = outcomes(project, forked, "", "lib.K = 2", "lib.K = 1")
    assert found == [(1, 1), (2, 1), (1, 0)]


@both_ways
def test_an_edit_of_an_installed_file_counts_but_code_that_never_ran_does_not(project, forked):
    body = """
    UNUSED = 0
    def choose(): return first() or spare()
    def first(): return base() + @@
    def base(): return int(base64.decodebytes(b"Mw==")) + json.loads("0")
    def spare(): return UNUSED + time.time() + random.random() + len(open("a").read())
    """
    install(project, OVERLOAD, body.replace("@@", "1"))
    assert outcomes(project, forked, "", "lib.UNUSED = 1") == [(4, 1), (4, 0)]
    install(project, OVERLOAD, body.replace("@@", "2"))
    assert outcomes(project, forked, "") == [(5, 1)]


@pytest.mark.long
@pytest.mark.parametrize(
    "setup",
    [
        "lib.Chooser.pick = lambda self: 2",
        "lib.Chooser.SCALE = 2",
        "lib.chooser.extra = 2",
        "lib.TABLE['k'] = 2",
    ],
)
def test_what_a_program_changes_in_a_package_counts(setup, project, forked):
    body = """
    TABLE = {"k": 1}
    class Chooser:
        SCALE = 1
        @functools.cached_property
        def extra(self): return 1
        def pick(self): return getattr(self, "scale".upper()) * self.extra * TABLE["k"]
    chooser = Chooser()
    def choose(): return chooser.pick()
    """
    install(project, OVERLOAD, body)
    assert outcomes(project, forked, "", setup, "lib.chooser.extra") == [(1, 1), (2, 1), (1, 0)]


def test_a_change_between_two_compiles_of_one_process(project, forked):
    body = """
    K = 1
    def choose(): return K
    outer = register_jitable(lambda: helper())
    """
    install(project, OVERLOAD, body)
    again = "lib.K = int(os.environ['K'])\nresult = [result, jit(lambda: lib.outer())()]\n"
    project.write(main=textwrap.dedent(MAIN).replace("USE", "lib.helper()") + again)
    runs = [forked(project.folder, K=k) for k in "212"]
    assert [(run.result, run.compiles) for run in runs] == [([1, 2], 2), ([1, 1], 1), ([1, 2], 0)]


@pytest.mark.long
def test_a_change_to_an_object_that_only_a_running_function_leads_to(project, forked):
    body = "outer = register_jitable(lambda: inner())\n"
    install(project, body)
    main = """
    K = 1
    lib.inner = numba.extending.register_jitable(lambda: K)
    inner = lib.inner
    first = jit(lambda: inner())()
    K = 2
    result = [first, jit(lambda: lib.outer())()]
    """
    start = textwrap.dedent(MAIN).partition("exec")[0]
    project.write(main=f"import numba.extending{start}{textwrap.dedent(main)}")
    runs = [forked(project.folder) for _ in range(2)]
    assert [(run.result, run.counts) for run in runs] == [([1, 2], (2, 0)), ([1, 2], (0, 2))]


#: Each gives what `SETUP` has put into the environment or the file, with the words of the warning.
HIDDEN = {
    "the environment": ("def choose():\n    return int(os.environ['K'])  # HERE", "`os.environ`"),
    "a file": ("def choose():\n    k = 0\n    return int(open('k').read())  # HERE", "open`"),
    "a memo that was filled earlier": (
        "def read(): return int(os.getenv('K'))\nmemo = functools.cache(read)\n"
        "def choose():\n    return memo()  # HERE",
        "`memo`|`read`",
    ),
    "a clock": (
        "def choose():\n    return int(K) + 0 * int(time.time())  # HERE",
        "`time.time`",
    ),
    "a random number": (
        "def choose():\n    return int(K) + random.randint(0, 0)  # HERE",
        "`random",
    ),
    "a class that only a pickle names": (
        "class Box: pass\ndef choose():\n    return pickle.loads(b'clib\\nBox\\n.').k  # HERE",
        "unpickles an object of `lib`",
    ),
    "an attribute of a class": (
        "class Box:\n    ENV = os.environ\ndef choose():\n    return int(Box.ENV['K'])  # HERE",
        "reads `Box.ENV`",
    ),
}


@pytest.mark.parametrize("name", cases(HIDDEN, ["the environment"]))
def test_code_that_reads_hidden_state_is_named_and_not_stored(name, project, forked):
    body, words = HIDDEN[name]
    install(project, OVERLOAD, body)
    path = project.folder / "site-packages" / "lib" / "__init__.py"
    line = path.read_text().partition("# HERE")[0].count("\n") + 1
    for k in (1, 2):
        (project.folder / "k").write_text(str(k))
        setup = f"lib.K = vars(lib).get('Box', lib.choose).k = {k}; vars(lib).get('memo', int)()"
        run = forked(project.folder, K=str(k), SETUP=setup)
        assert (run.result, run.uncached) == (k, 1)
    assert re.search(words, run.warnings[0])
    assert f"at {path}:{line} in the package `lib`" in run.warnings[0]


@pytest.mark.long
def test_a_variable_that_is_read_into_a_global_first_is_in_the_key(project, forked):
    install(project, OVERLOAD, "K = int(os.environ['K'])\ndef choose(): return K")
    runs = [forked(project.folder, K=k) for k in "121"]
    assert [(run.result, run.compiles) for run in runs] == [(1, 1), (2, 1), (1, 0)]


IDLE = """
    import json, os
    LIMIT = 1
    @rewrites.register_rewrite("before-inference")
    class Replace(rewrites.Rewrite):
        def match(self, func_ir, block, typemap, calltypes):
            self.block, found = block, block.find_insts(ir.Assign)
            self.found = [x for x in found if getattr(x.value, "value", 0) == LIMIT / 8]
            return bool(self.found)
        def apply(self):
            self.found[0].value = ir.Const(json.loads(os.getenv("K")), self.found[0].loc)
            return self.block
    result = jit(lambda: 0.25)()
    """


@both_ways
def test_a_rewrite_is_no_obstacle_until_it_matches(project, forked):
    project.write(main=module(IDLE))
    runs = [forked(project.folder, K=k) for k in "12"]
    assert [(run.result, run.counts) for run in runs] == [(0.25, (1, 0)), (0.25, (0, 1))]
    project.edit("main", "LIMIT = 1", "LIMIT = 2")
    runs = [forked(project.folder, K=k) for k in "12"]
    assert [(run.result, run.uncached) for run in runs] == [(1, 1), (2, 1)]


def test_pure_library_calls_are_keyed_by_what_they_are_given(project, forked):
    body = """
    import base64, hashlib, json, pickle
    DATA = base64.encodebytes(pickle.dumps((@@, "a")))
    def choose():
        hashlib.sha256(DATA).hexdigest()
        return json.loads(json.dumps(pickle.loads(base64.decodebytes(DATA))))[0]
    """
    for number, counts in [(1, (1, 0)), (2, (1, 0)), (1, (0, 1))]:
        project.write(main=module(body + OVERLOAD + "result = jit(lambda: helper())()", number))
        run = forked(project.folder)
        assert (run.result, run.counts) == (number, counts)


@pytest.mark.long
def test_a_type_may_hold_a_bound_method_and_a_cython_function(project, forked):
    pytest.importorskip("scipy")
    body = """
    from scipy.special.cython_special import cbrt, erf
    class Chooser:
        k = 1
        def pick(self): return self.k
    chooser, function, table = Chooser(), cbrt, {"k": 1}
    def give():
        metres.pick, metres.get, metres.function = chooser.pick, table.get, function
        return Metres(0)
    @overload_attribute(MetresType, "k")
    def _(kind):
        k = kind.pick() * kind.get("k")
        return lambda kind: k
    """
    install(project, METRES.replace("UNBOXED", "0"), body)
    project.write(main=MAIN.replace("lambda: USE)()", "lambda m: m.k)(lib.give())"))
    changes = ["lib.chooser.k = 2", "lib.table['k'] = 3", "lib.function = lib.erf"]
    assert outcomes(project, forked, "", *changes, "") == [(1, 1), (2, 1), (3, 1), (1, 1), (1, 0)]


@pytest.mark.long
def test_arrays_that_start_at_one_address_are_told_from_those_that_do_not(project, forked):
    body = """
    import numpy as np
    WHOLE = np.zeros((2, 2), int)
    COLUMN = WHOLE[:, 0]
    def helper(): pass
    @overload(helper)
    def _():
        return (lambda: COLUMN[1]) if WHOLE.size else None
    """
    install(project, body)
    write = "result = [result]; lib.COLUMN[1] = 5; result.append(f())"
    project.write(
        main=MAIN.replace(
            "result = jit(lambda: USE)()",
            "f = jit(lambda: lib.helper())\n    result = f()\n    " + write,
        )
    )
    apart = "lib.COLUMN = lib.WHOLE.copy()[:, 0]"
    assert outcomes(project, forked, "", "", apart) == [([0, 5], 1), ([0, 5], 0), ([0, 5], 1)]


@pytest.mark.long
def test_what_packages_do_to_numba_that_shapes_no_code_is_no_monkeypatch(project):
    body = """
    import itertools, numba.types
    from numba.core.bytecode import FunctionIdentity
    class Serials:
        __next__ = itertools.count(1 << 60).__next__
    FunctionIdentity._unique_ids = Serials()
    result = jit(lambda: 1)()
    """
    project.write(main=body)
    assert [project.run().counts for _ in range(2)] == [(1, 0), (0, 1)]


def test_the_version_of_a_module_that_is_read_by_name_counts(project, forked):
    body = """
    other = type(os)("other")
    other.__version__ = "1"
    def choose(): return int(getattr(other, "__version__", 0))
    """
    install(project, OVERLOAD, body)
    assert outcomes(project, forked, "", "lib.other.__version__ = '2'") == [(1, 1), (2, 1)]


#: Each read, with a change that makes it give 2.
DETAILS = {
    "log.level": "lib.log.setLevel(2)",
    "int(Base.__doc__)": "lib.Base.__doc__ = '2'",
    "Base.__subclasses__()[0].k": "lib.Child.k = 2",
    "typed.__annotations__['x'].k": "lib.Child.k = 2",
}


@pytest.mark.parametrize("read", cases(DETAILS, ["log.level"]))
def test_an_attribute_that_is_usually_left_out_counts_if_it_is_read(read, project, forked):
    body = f"""
    import logging
    log = logging.Logger("lib", 1)
    class Base: "1"
    class Child(Base): k = 1
    def typed(x: Child): pass
    def choose(): return {read}
    """
    install(project, OVERLOAD, body)
    assert outcomes(project, forked, "", "", DETAILS[read]) == [(1, 1), (1, 0), (2, 1)]


def test_an_opaque_attribute_counts_if_a_table_names_it(project, forked):
    body = """
    import contextvars
    class Settings: depth = contextvars.ContextVar("depth", default=1)
    NAMES = ["depth"]
    def choose(): return getattr(Settings, NAMES[0]).get()
    """
    install(project, OVERLOAD, body)
    runs = [forked(project.folder, SETUP=setup) for setup in ("", "lib.Settings.depth.set(2)")]
    assert [(run.result, run.uncached) for run in runs] == [(1, 1), (2, 1)]


def test_a_memo_in_a_module_that_is_passed_around_counts_only_if_it_is_named(project, forked):
    body = """
    from . import tables
    def pick(module): return module.used()
    def choose(): return pick(tables)
    """
    install(project, OVERLOAD, body)
    tables = """
    from functools import cache
    K = 1
    used, idle = cache(lambda: K), cache(lambda: 0)
    idle()
    """
    (project.folder / "site-packages/lib/tables.py").write_text(textwrap.dedent(tables))
    assert outcomes(project, forked, "", "", "lib.tables.K = 2") == [(1, 1), (1, 0), (2, 1)]


def test_a_generic_class_may_be_in_a_fingerprint(project, forked):
    body = """
    import typing
    class Chooser(typing.Generic[typing.TypeVar("T")]): k = 1
    def choose(): return Chooser.k
    """
    install(project, OVERLOAD, body)
    assert outcomes(project, forked, "", "") == [(1, 1), (1, 0)]


def test_a_package_with_a_distribution_counts_as_installed_wherever_it_is(project, forked):
    body = """
    K, UNREAD = 1, [[] for _ in range(30_000)]
    def idle(): return UNREAD
    def choose(): return idle() if K < 0 else K
    """
    install(project, OVERLOAD, body)
    (project.folder / "site-packages" / "lib").rename(project.folder / "lib")
    (project.folder / "lib-1.0.dist-info").mkdir()
    assert outcomes(project, forked, "", "", "lib.K = 2") == [(1, 1), (1, 0), (2, 1)]
