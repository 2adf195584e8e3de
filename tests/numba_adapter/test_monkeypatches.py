"""A process that has patched NumPy or numba shares no code with one that has not."""

import pathlib

import pytest
from support.project import ROOT, both_ways, python

from warmjit._numba import monkeypatches, pristine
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
    project.write(main="result = jit(lambda v: v + 1)(1)")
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
def test_numbas_settings_are_no_patches():
    names = "DEBUG_NRT DEBUG_NRT_STACK_LIMIT DEVELOPER_MODE DISABLE_JIT FUNCTION_CACHE_SIZE TRACE"
    settings = {f"NUMBA_{name}": "1" for name in names.split()} | {"NUMBA_NUM_THREADS": "61"}
    program = """if True:
        from warmjit._numba.extensions import order
        from warmjit._numba import monkeypatches
        order.fill_registries()
        print(monkeypatches.find())"""
    assert python("-c", program, **settings).stdout.splitlines()[-1] == "[]"


def test_this_process_has_no_patches():
    """It has pytest, warmjit's own hooks, and whatever the other tests have compiled."""
    from warmjit._numba.compiler.install import install

    install()
    assert monkeypatches.reason_not_to_store() is None


def test_nothing_is_stored_if_no_fresh_interpreter_can_be_run(monkeypatch):
    monkeypatch.setattr(pristine, "_load", pristine._load.__wrapped__)
    monkeypatch.setattr(pristine, "_stamp", lambda folders: b"another installation")
    monkeypatch.setattr(pristine, "_interpreter", lambda: "/no/such/python")
    with pytest.raises(Uncacheable, match=r"could not run Python.*FileNotFoundError"):
        pristine.load()
    assert "could not run Python" in monkeypatches.reason_not_to_store()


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


def test_the_files_that_shape_the_description_of_numba_exist():
    folder = pathlib.Path(pristine.__file__).parent
    assert [name for name in pristine._DESCRIBERS if not (folder / name).is_file()] == []
