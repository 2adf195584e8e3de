"""Debuggers, coverage tools and numba's diagnostic settings work, cold and warm."""

import inspect
import os
import re
import shutil
import subprocess
import sys

import numba
import pytest
from support.project import ROOT, Project, both_ways, python

from warmjit._numba import environment

NUMBAS_SETTINGS = {*re.findall(r"""["']NUMBA_(\w+)["']""", inspect.getsource(numba.core.config))}
#: The settings that need neither a place in the key nor a compile, by the reason.
UNAFFECTED = {
    "they shape only errors, and a failed compile is never stored": """COLOR_SCHEME DEVELOPER_MODE
        DISABLE_TYPEINFER_FAIL_CACHE SHOW_HELP""",
    "they only change or silence other output": "DISABLE_PERFORMANCE_WARNINGS HIGHLIGHT_DUMPS",
    "they concern numba's own caches": """CACHE_DIR CACHE_LOCATOR_CLASSES DEBUG_CACHE
        FUNCTION_CACHE_SIZE""",
    "they act when code is loaded or called": """DISABLE_JIT ENABLE_SYS_MONITORING NRT_STATS
        NUM_THREADS THREADING_LAYER THREADING_LAYER_PRIORITY USE_LLVMLITE_MEMORY_MANAGER""",
    "asking for a function's metadata compiles it": "LLVM_PASS_TIMINGS",
}


def test_every_setting_of_the_installed_numba_is_classified():
    assert {"DUMP_IR", "OPT", "NUM_THREADS"} < NUMBAS_SETTINGS
    groups = [environment._SETTINGS, environment._OBSERVERS, *map(str.split, UNAFFECTED.values())]
    known = [name for group in groups for name in group]
    assert len(known) == len(set(known))
    assert sorted(name for name in NUMBAS_SETTINGS - {*known} if "CUDA" not in name) == []
    manual = (ROOT / "docs" / "debugging.md").read_text()
    assert [name for name in known if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("name", environment._OBSERVERS)
def test_a_setting_that_observes_compiles_is_noticed(name, monkeypatch):
    if name not in NUMBAS_SETTINGS:
        pytest.skip("this numba lacks the setting")
    assert environment.reason_to_compile() is None
    with monkeypatch.context() as patch:
        patch.setenv(f"NUMBA_{name}", "1")
        with_numba = environment.reason_to_compile()
        patch.setattr(environment, "_config", lambda: None)
        without_numba = environment.reason_to_compile()
    assert environment.reason_to_compile() is None
    assert with_numba == without_numba == f"NUMBA_{name} is set, which needs a compile"


@both_ways
def test_such_a_setting_compiles_in_every_run_and_leaves_the_cache_alone(project, forked):
    project.write(main="@jit(cache=True)\ndef f(v):\n    return v + 1\nresult = f(1)")
    assert forked(project.folder).counts == (1, 0)
    project.write(
        main="""
        import contextlib, io
        @jit(cache=True)
        def f(v):
            return v + 1
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = f(1), "IR DUMP: f" in printed.getvalue()
        """
    )
    for _ in range(2):
        run = forked(project.folder, NUMBA_DUMP_IR="1")
        assert (run.result, run.counts, run.uncached, run.warnings) == ([2, True], (1, 0), 1, [])
    assert forked(project.folder, NUMBA_DUMP_IR="0").counts == (0, 1)


@pytest.mark.long
def test_diagnostics_appear_over_a_warm_cache(project):
    project.write(
        main="""
        @jit(parallel=True)
        def total(x):
            return (x + 1).sum()
        total(np.ones(2))
        result = total.get_metadata(total.signatures[0])["llvm_pass_timings"].get_total_time()
        """
    )
    assert project.run().result is None
    timed = project.run(NUMBA_LLVM_PASS_TIMINGS="1")
    assert timed.counts == (0, 1) and timed.result is not None
    project.edit("main", "result = total", "# ")
    variables = {"NUMBA_PARALLEL_DIAGNOSTICS": "1", "NUMBA_CHROME_TRACE": "trace.json"}
    done = python("main.py", cwd=project.folder, **variables)
    assert "Parallel loop listing for  Function total" in done.stdout, done.stderr
    assert "native_parfor_lowering" in (project.folder / "trace.json").read_text()


def test_a_profiler_sees_calls_if_numba_is_told_to_report_them(project, forked):
    project.write(
        main="""
        import cProfile, pstats
        f = jit(lambda v: v + 1)
        f(1)
        with cProfile.Profile() as profile:
            f(1), f(2)
        rows = pstats.Stats(profile).stats.items()
        line = f.py_func.__code__.co_firstlineno
        result = [row[0] for place, row in rows if place == ("main.py", line, "<lambda>")]
        """
    )
    runs = [forked(project.folder, NUMBA_ENABLE_SYS_MONITORING="1") for _ in range(2)]
    assert [(run.result, run.counts) for run in runs] == [([2], (1, 0)), ([2], (0, 1))]


COVERED = """
@jit
def rare(x):
    return x - 1

@jit(specialize=["n"])
def scale(x, n, offset=None):
    if n == 1:
        x = rare(x)
    factor = n * 2
    for _ in range(n):
        x += factor
    if offset is not None:
        x += offset
    return x

@jit(cache=True)
def top(x):
    y = scale(x, 2)
    if y > 100:
        y *= 2
    return y

@jit(specialize=["n"])
def power(x, n):
    if n == 0:
        return 1
    return x**n

@jit
def unused(x):
    return x
"""
MEASURED = """
import coverage, os
measurement = coverage.Coverage(data_file=None, include="*/library.py")
measurement.start()
import library
values = {}
measurement.stop()
result = values, sorted(measurement.get_data().lines(os.path.abspath("library.py")))
"""
ONE_LINE_HEADERS = {
    "numba": "import numba; jit = lambda *a, specialize=(), cache=False: numba.njit(*a)\n",
    "ours": "from warmjit import jit\n",
    "adopted": "import numba, warmjit; warmjit.adopt(); "
    "jit = lambda *a, specialize=(), **k: numba.njit(*a, **k)\n",
}


@pytest.mark.parametrize("way", ["ours", pytest.param("adopted", marks=pytest.mark.long)])
def test_coverage_gets_the_lines_that_numba_reports(way, tmp_path, forked):
    runs = []
    for name, variable in [("numba", "1"), (way, "0"), (way, "1")]:
        project = Project(tmp_path / name, ONE_LINE_HEADERS[name])
        project.write(library=COVERED, main=MEASURED.format("library.top(1), library.power(3, 2)"))
        runs.append(forked(project.folder, NUMBA_JIT_COVERAGE=variable).result)
    numbas, unmeasured, warm = runs
    assert warm == numbas and len(numbas[1]) > len(unmeasured[1])


@pytest.mark.long
def test_coverage_gets_all_lines_of_a_function_that_compiles_only_specialized(tmp_path, forked):
    project = Project(tmp_path / "project", ONE_LINE_HEADERS["ours"])
    text = "@jit(specialize=['n'])\ndef f(n):\n    if n:\n        return 1\n    return 'none'\n"
    project.write(library=text, main=MEASURED.format("library.f(1)"))
    assert forked(project.folder, NUMBA_JIT_COVERAGE="1").result == [1, [1, 2, 3, 4, 5, 6]]


DEBUGGED = """
@jit({options})
def inner(x):
    return x + 1  # stop

@jit(specialize=["n"], {options})
def outer(x, n):
    y = inner(x) * n  # stop
    return y

result = outer(3, 2)
print("counts", __import__("warmjit").stats().compiles, __import__("warmjit").stats().disk_hits)
"""


@pytest.mark.parametrize(
    "project", ["ours", pytest.param("adopted", marks=pytest.mark.long)], indirect=True
)
def test_debug_information_follows_lines_and_names(project, forked):
    text = DEBUGGED.format(options="debug=True").partition("print")[0]
    runs = []
    for version in (text, text, "\n" + text, text.replace("y", "z")):
        project.write(main=version)
        runs.append(forked(project.folder))
    assert [run.counts for run in runs] == [(1, 0), (0, 1), (1, 0), (1, 0)]
    assert [(run.result, run.numba_loads) for run in runs] == [(8, 1)] * 4


@pytest.mark.long
@pytest.mark.parametrize(
    ("project", "options", "variables"),
    [("ours", "debug=True", {}), ("adopted", "", {"NUMBA_DEBUGINFO": "1"})],
    indirect=["project"],
)
def test_gdb_stops_at_breakpoints_cold_and_warm(project, options, variables):
    if not shutil.which("gdb") and not os.environ.get("NEEDS_GDB"):
        pytest.skip("needs gdb")
    project.write(main=DEBUGGED.format(options=options))
    path = project.folder / "main.py"
    inner, outer = (n for n, line in enumerate(path.read_text().split("\n"), 1) if "stop" in line)
    commands = ["set breakpoint pending on", f"tbreak main.py:{outer}", "run"]
    commands += [f"tbreak main.py:{inner}", "continue", "continue"]
    gdb = ["gdb", "-q", "-nx", "-batch", "-iex", "set debuginfod enabled off"]
    gdb += [word for command in commands for word in ("-ex", command)]
    env = {**os.environ, "PYTHONPATH": str(ROOT), "NUMBA_OPT": "0", **variables}
    for counts in ("counts 1 0", "counts 0 1"):
        done = subprocess.run(
            [*gdb, "--args", sys.executable, path], env=env, capture_output=True, text=True
        )
        stops = re.findall(r"breakpoint [\d.]+, __main__::(\w+).* at .*main.py:(\d+)", done.stdout)
        assert stops == [("outer", str(outer)), ("inner", str(inner))], done.stdout + done.stderr
        assert counts in done.stdout
