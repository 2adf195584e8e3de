"""A process that has patched NumPy or numba shares no code with one that has not."""

import importlib
import marshal
import os
import time

import pytest
from support.project import ROOT, both_ways, python

from warmjit._numba import fresh_interpreter, monkeypatches, pristine
from warmjit._program.values import Uncacheable

HEAD = """
import contextlib, operator, warmjit
from unittest import mock
def f(x): return np.sinc(x) + math.sin(0 * x) + np.sin(0 * x)
def call(): return round(jit(f)(0.5), 4)
"""
NUMBA = "import numba, llvmlite.ir; from numba.np import arraymath, ufunc_db\n"
RIGHT = 0.6366

#: Each patch by the name that it is reported under, with what the function then returns.
PATCHES = {
    "numpy.pi": ("mock.patch('numpy.pi', 3.0)", 0.665),
    "math.pi": ("mock.patch('math.pi', np.float32(math.pi))", RIGHT),
    "numpy.ones": ("mock.patch('numpy.ones', wraps=np.ones)", RIGHT),
    "numba.np.arraymath.impl_np_sinc": (
        "swapped_code(arraymath.impl_np_sinc, lambda x: lambda x: 7.0)",
        7,
    ),
    "llvmlite.ir.builder.IRBuilder.fdiv": (
        "mock.patch.object(llvmlite.ir.IRBuilder, 'fdiv', llvmlite.ir.IRBuilder.fmul)",
        1.5708,
    ),
    "numba.np.ufunc_db._ufunc_db.ufunc sin": (
        "mock.patch.dict(ufunc_db.get_ufunc_info(np.sin), ufunc_db.get_ufunc_info(np.exp))",
        4.0624,
    ),
    "numba.np.arraymath.NumbaTypeError": ("mock.patch.object(arraymath, 'NumbaTypeError')", RIGHT),
    "numba.cpython.mathimpl.FLT_MAX": ("mock.patch('numba.cpython.mathimpl.FLT_MAX', 1.0)", RIGHT),
    "numba.core.cpu.CPUContext.strict_alignment": (
        "mock.patch('numba.core.cpu.CPUContext.strict_alignment', True)",
        RIGHT,
    ),
    "numba.core.registry.cpu_target.target_context.get_constant_null": (
        "spied(numba.core.registry.cpu_target.target_context, 'get_constant_null')",
        RIGHT,
    ),
}
HELPERS = """
@contextlib.contextmanager
def swapped_code(function, other):
    original, function.__code__ = function.__code__, other.__code__
    yield
    function.__code__ = original
def spied(owner, name): return mock.patch.object(owner, name, wraps=getattr(owner, name))
"""


@pytest.mark.parametrize(
    "project", ["ours", pytest.param("adopted", marks=pytest.mark.long)], indirect=True
)
def test_a_patch_neither_uses_an_entry_nor_leaves_one(project, forked):
    """Each call after a patch hits the entry that the first one stored."""
    lines = ["result = [call()]"]
    for patch, _ in PATCHES.values():
        lines += [f"with {patch}: result.append(call())", "result.append(call())"]
    # A new code object for each call, since a function warns only once.
    renew = "def call(): f.__code__ = f.__code__.replace(co_firstlineno=next(lines)); "
    head = HEAD.replace("def call(): ", f"lines = iter(range(1, 99))\n{renew}")
    project.write(main=head + NUMBA + HELPERS + "\n".join(lines))
    run = forked(project.folder)
    assert run.result == [RIGHT, *(x for _, wrong in PATCHES.values() for x in (wrong, RIGHT))]
    assert (run.counts, run.uncached) == ((1 + len(PATCHES), len(PATCHES)), len(PATCHES))
    assert [text.split("`")[3] for text in run.warnings] == list(PATCHES)


def test_a_compile_reuses_nothing_across_a_patch(project, forked):
    body = """
result = [round(jit(lambda x: np.sinc(x))(0.5), 4)]
with mock.patch("numpy.pi", 3.0):
    result.append(round(jit(lambda x: np.sinc(x) + 0)(0.5), 4))
result.append(round(jit(lambda x: np.sinc(x) - 0)(0.5), 4))
"""
    project.write(main=HEAD + body)
    run = forked(project.folder)
    assert (run.result, run.compiles, run.uncached) == ([RIGHT, 0.665, RIGHT], 3, 1)


def test_a_class_of_ctypes_that_the_program_made_before_numba_did_is_no_patch(project):
    made = "import ctypes\nmade = ctypes.c_ubyte * 16, ctypes.POINTER(ctypes.c_char_p)\n"
    project.write(main=made + HEAD + "result = call()")
    run = project.run()
    assert (run.result, run.counts, run.uncached) == (RIGHT, (1, 0), 0)


def test_patches_before_numba_is_imported(project, forked):
    project.write(main=HEAD + "result = call()")
    assert forked(project.folder).counts == (1, 0)
    project.write(main=HEAD + "np.pi = 3.0; result = call()")
    run = project.run()
    assert (run.result, run.counts, run.uncached) == (0.665, (1, 0), 1)
    harmless = "np.row_stack = np.vstack; np.float = float; np.loadtxt = None; math.extra = 1"
    project.write(main=f"{HEAD}{harmless}; result = call()")
    run = project.run()
    assert (run.result, run.counts, run.compilers) == (RIGHT, (0, 1), [])


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "name"),
    [
        ("import numba.cpython.mathimpl as m; m.DBL_MAX = 1.0", "numba.cpython.mathimpl.DBL_MAX"),
        (
            "import math, numba; from unittest import mock\n"
            "with mock.patch('math.cos', math.sin): numba.njit(lambda: 1)()",
            "math.sin",
        ),
    ],
)
def test_patches_before_warmjit_is_imported(before, name, project, cache):
    (project.folder / "sitecustomize.py").write_text(before)
    project.write(main="result = jit(lambda v: math.sin(v))(1.0)")
    run = project.run(PYTHONPATH=f"{ROOT}:{project.folder}")
    assert run.uncached == 1 and f"`{name}` is monkeypatched" in run.stderr
    assert not list(cache.rglob("*.entry"))


@pytest.mark.long
@both_ways
def test_ordinary_libraries_and_aliases_cost_no_hit(project):
    others = "import scipy.stats, ml_dtypes, dask, pytest, numba.cuda, numba.experimental\n"
    project.write(main=f"{HEAD}np.row_stack = np.vstack\n{others}result = call()")
    assert project.run().counts == (1, 0)
    project.write(main=HEAD + "result = call()")
    assert project.run().counts == (0, 1)


@pytest.mark.long
def test_importing_numbas_types_by_their_old_name_is_no_patch(project, forked):
    project.write(main=f"{HEAD}from numba.types import float64; result = call()")
    run = forked(project.folder)
    assert (run.result, run.counts, run.uncached) == (RIGHT, (1, 0), 0)


def test_another_terminal_or_locale_is_no_patch(project):
    project.write(main="result = jit(lambda v: v + 1)(1)")
    usual = project.run()
    project.edit("main", "v + 1", "v + 2")
    variables = {"COLUMNS": "133", "LINES": "11", "TERM": "xterm", "LANG": "C", "TZ": "Asia/Tokyo"}
    other = project.run(**variables, NUMBA_COLOR_SCHEME="dark_bg", NUMBA_DYLD_WORKAROUND="0")
    assert (usual.uncached, other.uncached, other.result, other.stderr) == (0, 0, 3, "")


def test_numbas_settings_are_no_patches():
    names = "DEBUG_NRT DEBUG_NRT_STACK_LIMIT DEVELOPER_MODE DISABLE_JIT FUNCTION_CACHE_SIZE TRACE"
    settings = {f"NUMBA_{name}": "1" for name in names.split()} | {"NUMBA_NUM_THREADS": "61"}
    program = """if True:
        from warmjit._numba.extensions import order
        from warmjit._numba import monkeypatches
        order.fill_registries()
        print([*monkeypatches.present().names])"""
    assert python("-c", program, **settings).stdout.splitlines()[-1] == "[]"


def test_this_process_has_no_patches():
    """It has pytest, warmjit's own hooks, and whatever the other tests have compiled."""
    from warmjit._numba.compiler.install import install

    install()
    assert monkeypatches.present() == monkeypatches.Patches()


def test_a_failure_of_the_fresh_interpreter_is_remembered_only_for_a_while(monkeypatch):
    description, attempts = pristine.load(), []

    def read_or_make():
        attempts.append(time.sleep(0.05))
        return description if len(attempts) > 1 else fresh_interpreter.call("os", "getcwdb")

    monkeypatch.setattr(pristine, "_description", None)
    monkeypatch.setattr(pristine, "_failure", pristine._Failure("", 0.0))
    monkeypatch.setattr(pristine, "_read_or_make", read_or_make)
    monkeypatch.setattr("warmjit._base.host.interpreter", lambda: "/no/such/python")
    for _ in range(2):
        with pytest.raises(Uncacheable, match=r"could not run Python.*FileNotFoundError"):
            pristine.load()
    assert len(attempts) == 1
    time.sleep(max(0, pristine._failure.retry_time - time.monotonic()))
    assert pristine.load() is description


def test_a_read_only_installation_keeps_the_description_privately(monkeypatch, tmp_path):
    description, calls = pristine.load(), []
    body = marshal.dumps(tuple(description))
    monkeypatch.setattr(fresh_interpreter, "call", lambda *names: calls.append(names) or body)
    monkeypatch.setattr("sys.pycache_prefix", os.devnull)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert [pristine._read_or_make(), pristine._read_or_make()] == [description] * 2
    assert len(calls) == len([*tmp_path.glob("warmjit-*/pristine.*")]) == 1


def test_caching_resumes_after_the_fresh_interpreter_failed_and_ignores_mocks(project, tmp_path):
    body = f"""
import signal, sys, time
from warmjit._numba import pristine
import numba.np.arraymath
sys.pycache_prefix = {str(tmp_path / "bytecode")!r}  # No description is stored there.
with mock.patch("sys.executable", "/no/such/python"):
    result = [jit(lambda v: v + 1)(1), warmjit.stats().uncached]
time.sleep(max(0, pristine._failure.retry_time - time.monotonic()))
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
with mock.patch("subprocess.run") as run, mock.patch("subprocess.Popen") as popen:
    result += [jit(lambda v: v + 2)(1), run.called or popen.called]
"""
    project.write(main=HEAD + body)
    run = project.run()
    assert (run.result, run.counts, run.uncached) == ([2, 1, 3, False], (2, 0), 1)
    assert "could not run Python" in run.stderr
    project.write(main="result = jit(lambda v: v + 2)(1)")
    assert project.run().counts == (0, 1)


#: What test suites commonly patch. `unrelated` can read none of it.
COMMON = """
import random, heapq, warnings
warnings.simplefilter("error", warmjit.WarmjitWarning)
def unrelated(x): return (x * 2).sum() + np.sinc(x[0]) + math.sqrt(x[1])
@contextlib.contextmanager
def common_patches():
    names = "random.random numpy.random.rand numpy.random.random numpy.linalg.norm numpy.median"
    with contextlib.ExitStack() as stack:
        for name in [*names.split(), "heapq.heappush"]:
            stack.enter_context(mock.patch(name))
        yield
def run(): return round(jit(unrelated)(np.ones(2)), 4)
"""


def test_a_patch_does_not_count_for_a_function_that_cannot_read_it(project):
    """The first compile imports numba's implementations of `random` while it is patched."""
    patched = "with common_patches(): result = [run()]\nresult.append(run())"
    project.write(main=HEAD + COMMON + patched)
    cold = project.run()
    assert (cold.result, cold.counts, cold.uncached) == ([5, 5], (1, 1), 0)
    project.write(main=f"{HEAD}{COMMON}np.bool = bool\n{patched}")
    warm = project.run(WARMJIT_FORBID_COMPILE="1")
    assert (warm.result, warm.counts, warm.compilers) == ([5, 5], (0, 2), [])
    project.write(main=HEAD + COMMON + "result = run()")
    assert project.run(WARMJIT_FORBID_COMPILE="1").counts == (0, 1)


@pytest.mark.parametrize(
    ("patch", "expression"),
    [
        # numba's implementation calls the patched function.
        ("'random.random', half", "random.expovariate(1.0) == math.log(2)"),
        ("'numpy.random.random', half", "np.random.rand() == 0.5"),
        # A helper of that implementation does.
        ("'numpy.random.gamma', half", "np.random.dirichlet(np.ones(2))[0] == 0.5"),
    ],
)
def test_a_patch_counts_for_a_function_that_reads_it_through_numba(
    patch, expression, project, forked
):
    body = f"""
import numba, random
half = numba.njit(lambda a=0, b=0: 0.5)
def f(): return {expression}
with mock.patch({patch}): result = [jit(f)()]
result.append(jit(f)())
with mock.patch({patch}): result.append(jit(f)())
result.append(jit(f)())
"""
    project.write(main=HEAD + body)
    run = forked(project.folder)
    assert (run.result, run.counts, run.uncached) == ([True, False] * 2, (3, 1), 2)


def test_a_patch_of_numpys_numeric_limits_counts(project, forked):
    body = """
def f(): return np.iinfo(np.int16).max, np.nan_to_num(np.inf) > 1e300
result = [jit(f)()]
with mock.patch.object(np.iinfo, "max", property(lambda self: 7)): result.append(jit(f)())
with mock.patch.object(np.finfo(np.float64), "max", np.float64(9)): result.append(jit(f)())
result.append(jit(f)())
"""
    project.write(main=HEAD + body)
    run = forked(project.folder)
    assert run.result == [[32767, True], [7, True], [32767, False], [32767, True]]
    assert (run.counts, run.uncached) == ((3, 1), 2)


def test_a_patch_counts_for_a_function_that_is_passed_its_module(project, forked):
    body = """
read = jit(lambda module: module.e)
result = [jit(lambda: read(math))()]
with mock.patch("math.e", 3.0): result.append(jit(lambda: read(math))())
"""
    project.write(main=HEAD + body)
    run = forked(project.folder)
    assert (run.result, run.counts, run.uncached) == ([2.718281828459045, 3], (2, 0), 1)


def test_what_numba_copied_from_a_patch_counts_where_it_is_read(project):
    if not hasattr(importlib.import_module("numba.cpython.randomimpl"), "GuassArgs"):
        pytest.skip("this numba keeps no copy of `random.random`")
    body = """
import numba, random
with mock.patch("random.random", lambda: 0.75):
    result = [jit(lambda: 1)()]
result += [jit(lambda: 2)(), warmjit.stats().uncached]
result.append(jit(lambda: random.gauss(1.0, 0.0))())
"""
    project.write(main=HEAD + body)
    run = project.run()
    assert (run.result, run.counts, run.uncached) == ([1, 2, 0, 1], (3, 0), 1)


def test_an_extension_that_was_first_read_under_a_patch_stays_in_keys(project, forked):
    body = """
from numba.extending import lower_builtin, types
@lower_builtin(math.erf, types.float64)
def _(context, builder, signature, args): return context.get_constant(types.float64, 42.0)
with mock.patch("math.erf"): jit(lambda: 1)()
"""
    call = "result = jit(lambda v: math.erf(v))(0.0)"
    project.write(main=HEAD + body + call)
    run = forked(project.folder)
    assert (run.result, run.counts, run.uncached) == (42, (2, 0), 0)
    project.write(main=HEAD + call)
    run = forked(project.folder)
    assert (run.result, run.counts) == (0, (1, 0))


def test_other_locks_thread_locals_loggers_and_colours_are_no_patches(project):
    """gevent replaces the first two like this. With colorama, numba colours its messages."""
    before = """
import logging, sys, threading, types
class local(threading.local): pass
threading.local, threading.RLock = local, threading._PyRLock
logging.setLoggerClass(type("Verbose", (logging.Logger,), {}))
class Codes:
    def __getattr__(self, name): return ""
sys.modules["colorama"] = colorama = types.ModuleType("colorama")
colorama.__dict__.update(__version__="0.4.6", Fore=Codes(), Style=Codes())
colorama.init = colorama.reinit = colorama.deinit = lambda: None
import numba
"""
    settings = {"NUMBA_COLOR_SCHEME": "dark_bg", "NUMBA_ENABLE_CUDASIM": "1"}
    settings |= {"NUMBA_DISABLE_CUDA": "1"}
    project.write(main=f"{before}import numba.cuda{HEAD}result = call()")
    cold = project.run(**settings)
    assert (cold.result, cold.counts, cold.uncached) == (RIGHT, (1, 0), 0)
    assert project.run(**settings).counts == (0, 1)
    project.write(main=f"{HEAD}result = call()")
    assert project.run().counts == (0, 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda table, items, function: table.update(a=2),
        lambda table, items, function: table.pop("a"),
        lambda table, items, function: items.append(1),
        lambda table, items, function: setattr(function, "__code__", (lambda: 2).__code__),
        lambda table, items, function: setattr(function, "__defaults__", (2,)),
    ],
)
def test_the_extensions_hash_sees_each_kind_of_change(change):
    native = pytest.importorskip("warmjit._base._native")
    table, items, function = {"a": 1}, [], lambda v=1: v
    before = native.hash_contents((table, items), (function,))
    assert function(table["a"]) and native.hash_contents((table, items), (function,)) == before
    change(table, items, function)
    assert native.hash_contents((table, items), (function,)) != before
