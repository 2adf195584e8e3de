"""A function that warmjit cannot cache keeps numba's own cache, and the warning helps."""

import re
import textwrap

import pytest
from support.project import Project

HEADER = """\
import math, os, time, numba, numpy as np, warmjit
from numba import cfunc, guvectorize, njit, types, vectorize
from numba.extending import overload, overload_attribute
os.environ.get("PLAIN") or warmjit.adopt()
"""
#: Runs `main_part`, and also reports how often numba compiled `f`, for itself or for warmjit.
COUNTING = """
with numba.core.event.install_recorder("numba:run_pass") as passes:
    import main_part
started = [each.data for _, each in passes.buffer if each.is_start]
typed = [each["qualname"] for each in started if each["name"].startswith("nopython_type_inf")]
result = main_part.result, typed.count("f")
"""
#: The key of a function that calls `one` shows that it cannot be cached.
UNKNOWN_OPTION = "one = njit(lambda v: 1, _dbg_optnone=False)\n"
OVERLOAD = """
def one(v): pass
@overload(one)
def _(v):
    value = int(time.time() > 0)
    return lambda v: value
"""
#: Only its compile shows that a function which reads `one` cannot be cached.
ATTRIBUTE = """
@overload_attribute(types.Number, "one")
def _(v):
    value = int(time.time() > 0)
    return lambda v: value
"""
PATCH = "def show(*_): pass  # fault\nnumba.core.cgutils.printf = show\n"
KINDS = {
    "jit": "@njit(cache=True)\ndef f(v): return v + ONE\nresult = f(2)",
    "signature": "@njit('i8(i8)', cache=True)\ndef f(v): return v + ONE\nresult = f(2)",
    "star": "@njit(cache=True)\ndef f(v, *rest): return v + ONE\nresult = f(2, 0) and f(2, 0)",
    "cfunc": "@cfunc('i8(i8)', cache=True)\ndef f(v): return v + ONE\nresult = f.ctypes(2)",
    "vectorize": "@vectorize(cache=True)\ndef f(v): return v + ONE\nresult = f(2)",
    "parallel vectorize": """
        @vectorize(["i8(i8)"], target="parallel", cache=True)
        def f(v): return v + ONE
        result = f(2)""",
    "guvectorize": """
        @guvectorize(["void(i8, i8[:])"], "()->()", cache=True)
        def f(v, out): out[0] = v + ONE
        result = f(2)""",
    "callees that print, raise and recurse": """
        @njit
        def check(v):
            print([v])
            if v < 0: raise ValueError(v)
            return v and check(v - 1) + 1
        @njit(cache=True)
        def f(v): return [check(v) + ONE]
        import contextlib, io
        with contextlib.redirect_stdout(io.StringIO()):
            try: f(-1)
            except ValueError: result = f(2)[0]""",
}


def early(text):
    return UNKNOWN_OPTION + textwrap.dedent(text).replace("ONE", "one(v)")


def late(text):
    return ATTRIBUTE + textwrap.dedent(text).replace("ONE", "v.one")


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


PROGRAMS = {
    f"{make.__name__} {kind}": make(KINDS[kind]) for make in (early, late) for kind in KINDS
}
PROGRAMS |= {
    "object mode": "@numba.jit(forceobj=True, cache=True)\ndef f(v): return v + 1\nresult = f(2)",
    "monkeypatch": PATCH + KINDS["jit"].replace("ONE", "1"),
}
QUICK = ("early jit", "late star", "late guvectorize", "monkeypatch")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", HEADER)


@pytest.fixture
def run(project, forked):
    """Give a function that runs `main_part.py`, and reports `typings` and `outcomes` too."""
    project.write(main=COUNTING)

    def run(**variables):
        report = forked(project.folder, **variables)
        report.result, report.typings = report.result
        report.outcomes = report.compiles, report.disk_hits, report.numba_cache_hits
        return report

    return run


@pytest.mark.parametrize("name", [name if name in QUICK else long(name) for name in PROGRAMS])
def test_the_first_run_compiles_once_and_the_second_not_at_all(name, project, run):
    project.write(main_part=PROGRAMS[name])
    cold, warm, plain = run(), run(WARMJIT_FORBID_COMPILE="1"), run(PLAIN="1")
    assert cold.result == warm.result == plain.result == 3
    assert (cold.outcomes, cold.uncached, warm.outcomes) == ((1, 0, 0), 1, (0, 0, 1))
    assert (cold.typings, warm.typings, plain.typings) == (name != "object mode", 0, 0)
    (warning,) = cold.warnings
    assert "`main_part.f` is left to numba's own cache" in warning and warm.warnings == []


def test_commands_know_of_it(project, run, command, cache):
    project.write(main_part=late(KINDS["jit"]))
    run(WARMJIT_RUN="cold"), run(WARMJIT_RUN="warm")
    assert re.search(r"from numba's own cache .*\nmain_part\.f .*time", command("stats"))
    report = command("stats", "--json")
    assert ([*report["numba_cache"]], report["uncached"]) == (["main_part.f"], {})
    assert [(r["uncached"], r["numba_cache_hits"]) for r in report["runs"]] == [(0, 1), (1, 0)]
    assert "0 compiles" in command("explain")
    (entry,) = command("ls", "--last-run", "--json")
    command("show", entry["key"]), command("verify")
    assert "0 failed" in command("precompile")


@pytest.mark.parametrize(
    ("cause", "cure"),
    [
        (ATTRIBUTE, ("int(time.time() > 0)", "1")),
        long(ATTRIBUTE.replace("time.time()", "1 + np.random.rand()"), ("np.random.rand()", "0")),
        long(ATTRIBUTE.replace("time.time()", "1") + PATCH, ("numba.core.cgutils.printf = ", "")),
    ],
    ids=["the clock", "a random number", "a monkeypatch"],
)
def test_it_returns_to_our_cache_when_the_cause_is_gone(cause, cure, project, run):
    """The function's own file stays as it is, so numba's cache still has the old code."""
    project.write(cause=cause, main_part="import cause\n" + KINDS["jit"].replace("ONE", "v.one"))
    assert [run().uncached, run().outcomes] == [1, (0, 0, 1)]
    project.edit("cause", *cure)
    cured, warm = run(), run()
    assert cured.result == warm.result == 3
    assert (cured.outcomes, cured.warnings, warm.outcomes) == ((1, 0, 0), [], (0, 1, 0))


def test_stale_code_from_numbas_cache_gets_into_no_entry(project, run):
    text = """
        K = int(os.environ["K"])
        leaf = njit(cache=True)(lambda: K)
        middle = njit(lambda: leaf())
        fresh = njit(cache=True)(lambda: K + 0)
        def folded(): pass
        @overload(folded)
        def _():
            values = leaf(), middle(), fresh()
            return lambda: values
        left = njit(lambda v: middle() * one(v))(0)
        result = left, njit(lambda: leaf())(), njit(lambda: folded())()
        os.environ.get("PLAIN") and fresh()
        """
    project.write(main_part=UNKNOWN_OPTION + textwrap.dedent(text))
    assert run(K="1", PLAIN="1").result == [1, 1, [1, 1, 1]]
    stale = run(K="2")
    assert (stale.result, stale.compiles, stale.uncached) == ([1, 2, [2, 2, 2]], 4, 1)


@pytest.mark.long
def test_code_that_numbas_cache_has_already_is_used_as_it_would_be(project, run):
    project.write(
        main_part=late("K = int(os.environ['K'])\n" + KINDS["jit"].replace("ONE", "K * ONE"))
    )
    runs = [run(K="1", PLAIN="1"), run(K="2"), run(K="2")]
    assert [each.result for each in runs] == [3, 3, 3]
    assert [each.outcomes for each in runs[1:]] == [(1, 0, 0), (0, 0, 1)]


@pytest.mark.long
def test_functions_of_one_name_from_two_processes_keep_their_own_code(project, run):
    """The callee is recursive, so that it keeps a symbol of its own."""
    callee = "@njit\ndef g(v): return {} if v < 2 else g(v - 1) * g(v - 2)\n".format
    body = "@njit(cache=True)\ndef f(v): return [g(v) + v.one]"
    project.write(
        cause=ATTRIBUTE,
        a=callee(10) + body,
        b=callee(20) + body,
        main_part="import cause; result = [__import__(name).f(2) for name in os.environ['NAMES']]",
    )
    assert [run(NAMES=name).result for name in "ab"] == [[[101]], [[401]]]
    both = run(NAMES="ab")
    assert (both.result, both.outcomes) == ([[101], [401]], (0, 0, 2))


@pytest.mark.long
@pytest.mark.parametrize(
    "text",
    [
        "@njit(cache=True)\ndef f(v): yield v + ONE\nresult = next(f(2))",
        """
        @njit(cache=True)
        def f(v):
            with numba.objmode(w="int64"): w = int(str(v))
            return w + ONE
        result = f(2)""",
    ],
    ids=["a generator", "objmode"],
)
def test_numba_compiles_again_what_would_take_a_clone_into_its_cache(text, project, run):
    project.write(main_part=late(text))
    runs = [run(), run(), run(PLAIN="1")]
    assert [each.result for each in runs] == [3, 3, 3]
    assert [each.outcomes for each in runs[:2]] == [(2, 0, 0), (0, 0, 1)]


@pytest.mark.long
@pytest.mark.parametrize(("make", "typings"), [(early, [1, 0, 0]), (late, [1, 1, 0])])
def test_a_callee_keeps_numbas_cache_though_its_caller_has_none(make, typings, project, run):
    text = "@njit(cache=True)\ndef f(v): return v\nresult = njit(lambda v: f(v) + ONE)(2)"
    project.write(main_part=make(text))
    runs = [run() for _ in typings]
    assert [(each.result, each.outcomes) for each in runs] == [(3, (1, 0, 0))] * 3
    assert [each.typings for each in runs] == typings


@pytest.mark.long
def test_recompile_empties_numbas_cache(project, run):
    text = "K = 1\n" + KINDS["jit"].replace("ONE", "K * ONE") + "\nK = 2; f.recompile()"
    project.write(main_part=early(text + "\nresult = f(2)"))
    assert run().result == 4


def test_a_file_that_is_edited_after_its_import_gets_no_old_code(project, run):
    edit = "import pathlib; p = pathlib.Path(library.__file__); "
    edit += "p.write_text(p.read_text().replace('100', '2000'))"
    project.write(
        library=early("@njit(cache=True)\ndef f(v): return 100 * ONE"),
        main_part=f"import library; {edit}; result = library.f(0)",
    )
    assert [run().result, run().result] == [100, 2000]


@pytest.mark.long
def test_a_changed_global_and_a_subclass_keep_numbas_cache(project, run):
    text = """
        K = 1
        leaf = njit(lambda: K)
        njit(lambda: leaf())()
        K = 2
        @njit(cache=True)
        def f(): return leaf()
        class Own(numba.core.registry.CPUDispatcher): pass
        own = Own(lambda: 5, targetoptions={"nopython": True})
        own.enable_caching()
        with numba.core.event.install_recorder("numba:compile") as compiles:
            result = [f(), own()]
        result.append(bool(compiles.buffer))
        """
    project.write(main_part=text)
    cold, warm = run(), run()
    assert (cold.result, warm.result, warm.outcomes) == ([1, 5, True], [1, 5, False], (0, 1, 2))


@pytest.mark.long
def test_code_that_numba_cannot_store_either_compiles_once_in_each_run(project, run):
    text = "BIG = np.ones(10**6, int)\n" + KINDS["jit"].replace("ONE", "BIG[v] * ONE")
    project.write(main_part=late(text))
    for each in (run(), run()):
        assert (each.result, each.outcomes, each.typings) == (3, (1, 0, 0), 1)
        assert "compiled in every process" in each.warnings[0]


#: For each cause: a module of a package, words of the advice, and the edit that follows it.
ADVICE = {
    "a monkeypatch": (
        PATCH + "g = njit(lambda v: v)",
        "undo the patch",
        ("numba.core.cgutils.printf = show", ""),
    ),
    "object mode": (
        "h = numba.jit(lambda v: v, forceobj=True)  # fault\ng = njit(lambda v: v)\nh(1)",
        "compile without object mode",
        (", forceobj=True", ""),
    ),
    "an option": (
        "h = njit(lambda v: v, _dbg_optnone=False)\n@njit\ndef g(v):\n    return h(v)  # fault",
        "remove the options",
        (", _dbg_optnone=False", ""),
    ),
    "a changed global": (
        "K = 1\n@njit\ndef g(v):\n    return K * v  # fault\nnjit(lambda: g(1))()\nK = 1.0",
        "set that value before",
        ("K = 1\n", "K = 1.0\n"),
    ),
}


@pytest.mark.parametrize("cause", [c if c == "an option" else long(c) for c in ADVICE])
def test_the_warning_names_the_package_and_line_and_its_advice_works(cause, project, run):
    text, advice, edit = ADVICE[cause]
    (project.folder / "package").mkdir()
    main = "from package.part import g\n@njit\ndef f(v): return g(v)\nresult = f(3)"
    project.write(**{"package/part": text}, main_part=main)
    line = (HEADER + text).partition("# fault")[0].count("\n") + 1
    (warning,) = run().warnings
    assert warning.startswith(f"package/part.py:{line}: ") and "is in `package`" in warning
    assert advice in warning.partition("Fix:")[2]
    project.edit("package/part", *edit)
    cured, warm = run(), run()
    assert (cured.result, cured.warnings, warm.compiles) == (3, [], 0)


@pytest.mark.parametrize(
    ("advice", "edit", "warm"),
    [
        ("`cache=True`", ("@njit", "@njit(cache=True)"), (0, 0, 1)),
        long("from a global", ("    value = int(time.time() > 0)\n", ""), (0, 1, 0)),
    ],
)
def test_either_advice_on_an_extension_works(advice, edit, warm, project, run):
    function = "@njit\ndef f(v): return v + one(v)\nresult = f(2)"
    project.write(main_part="value = int(time.time() > 0)" + OVERLOAD + function)
    (warning,) = run().warnings
    assert "compiled in every process" in warning and advice in warning.partition("Fix:")[2]
    project.edit("main_part", *edit)
    assert [run().result, run().outcomes] == [3, warm]


def test_a_reminder_holds_whatever_else_is_in_the_environment(project, run):
    text = OVERLOAD.replace("time.time() > 0", "os.environ.get('ONE', 1)")
    project.write(main_part=text + KINDS["jit"].replace("ONE", "one(v)"))
    runs = [run(JOB=number) for number in "12"]
    assert [(each.result, each.outcomes) for each in runs] == [(3, (1, 0, 0)), (3, (0, 0, 1))]
