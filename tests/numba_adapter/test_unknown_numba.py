"""With a numba that warmjit does not know, programs run right, uncached, after one warning."""

import os
import textwrap
from pathlib import Path

import numba
import pytest
from support import features, source
from support.project import ROOT, python

from warmjit._numba import support

WARNING = "WarmjitWarning"
REMOVED = """
import numba
del numba.core.typeinfer._temporary_dispatcher_map
"""


@pytest.fixture(scope="module")
def future(tmp_path_factory):
    """The import path under which numba, in its files and once imported, is version 0.99."""
    copy, installed = tmp_path_factory.mktemp("future") / "numba", Path(numba.__file__).parent
    copy.mkdir()
    for path in installed.iterdir():
        if path.name not in ("_version.py", "__pycache__"):
            (copy / path.name).symlink_to(path)
    text = (installed / "_version.py").read_text()
    (copy / "_version.py").write_text(text.replace(numba.__version__, "0.99.0"))
    return f"{ROOT}{os.pathsep}{copy.parent}"


def run_unknown(project, cache, fault="numba 0.99.0", **options):
    """Run a project, and check what every run with an unknown numba has in common."""
    before = sorted(cache.rglob("*.entry"))
    run = project.run(PYTHONWARNINGS="error::UserWarning", **options)
    assert run.stderr.count(WARNING) == 1 and fault in run.stderr, run.stderr
    assert (run.disk_hits, run.uncached) == (0, run.compiles)
    assert sorted(cache.rglob("*.entry")) == before
    assert "warmjit._numba.compiler.install" not in run.modules
    return run


FUNCTIONS = """
import numba, pickle, warmjit
SCALE = 2

@jit(specialize=["flag"])
def pick(v, flag):
    return np.float32(v) if flag else "text"

@jit(specialize=["n"])
def power(v, n=3, *, plus=0):
    return v**n * SCALE + plus

@jit
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

numbas = numba.njit(lambda v: factorial(v) + 1)
declared = jit(["float32(float32)", "int64(optional(int64))"])(lambda v: 0 if v is None else v)
apply = jit(lambda function, v: function(v) + power(v) + numbas(v) + declared(v))
divide = jit(lambda v: 1 / v, error_model="numpy", nogil=True)
field = jit(lambda x, name, n: getattr(x, name) + n, specialize=["name", "n"])

result = {
    "pruned": [pick(1, True), pick(1, False), str(pick.entry(1, True).return_type)],
    "defaults": [power(2), power(2, n=2, plus=1)],
    "calls": [numbas(3), apply(factorial, 3)],
    "signatures": [declared(np.float32(1.5)), declared(None), declared(3)],
    "returned": jit(lambda: (factorial, 1))()[0] is factorial,
    "options": str(divide(0.0)),
    "literal": field(np.ones(5), "size", 1),
    "entries": [each.constants["n"] for each in power.precompile([(2,)], constants={"n": [2, 4]})],
    "inspected": "fdiv" in divide.inspect_llvm(divide.signatures[0]),
    "pickled": pickle.loads(pickle.dumps(power))(2),
}
SCALE = 3
power.recompile()
result["recompiled"] = power(2)
try:
    jit(lambda v: v.missing)(1)
except warmjit.CompileError as error:
    result["error"] = isinstance(error, numba.TypingError) and "main.py" in str(error)
"""


def test_functions_work(project, cache, future):
    project.write(main=FUNCTIONS)
    assert run_unknown(project, cache, package=future).result == {
        "pruned": [1, "text", "float32"],
        "defaults": [16, 9],
        "calls": [7, 6 + 54 + 7 + 3],
        "signatures": [1.5, 0, 3],
        "returned": True,
        "options": "inf",
        "literal": 6,
        "entries": [2, 4],
        "inspected": True,
        "pickled": 16,
        "recompiled": 24,
        "error": True,
    }


DEFAULTS = """
import numba

@dataclasses.dataclass(frozen=True)
class Step:
    size: int

@jit
def add(v, by=1, *, times=2):
    return (v + by) * times

@jit
def walk(v, step=Step(3), pair=(Step(4), 5)):
    return v + step.size + pair[0].size + pair[1]

negate = jit(lambda v: -v)

@jit
def calls_back(n):
    return apply(n, negate)

@jit
def apply(n, function=calls_back):
    return function(n)

result = [
    each(lambda v: (add(v), add(v, times=3), walk(v), apply(v)))(2)
    for each in (jit, numba.njit)
]
"""


def test_compiled_code_may_omit_arguments(project, cache, future):
    project.write(main=DEFAULTS)
    assert run_unknown(project, cache, package=future).result == [[6, 9, 14, -2]] * 2


INDICES = """
import numba

@jit
def untyped(i):
    d, e, f = {}, dict(), {}
    alias = d
    alias[i + 1] = 3
    e[i, 2 * i], i = 4, i + 0
    f[i - 1] = f[i + 1] = 5
    d[i + 1] += 1
    return d[i + 1], e[i, i + i], len(f)

@jit
def in_order(x, i):
    x[i + 1] = x[i + 0] = 7
    x[i + 1] = (i := i + 1) if x[i + 1] else -1
    return x

@jit(specialize="n")
def literals(t, n):
    return t[2 - 1], t[n + 1]

@jit
def stencils(x):
    def kernel(a):
        return a[0 - 1] * a[1 + 0]

    return numba.stencil(lambda a: a[0 - 1] + a[1 + 0])(x), numba.stencil(kernel)(x)

x = np.arange(4)
result = [untyped(1), in_order(x.copy(), 0), literals((1, "a", 2.5), 1), stencils(x)]
"""


def test_indices_keep_their_meaning(project, cache, future):
    project.write(main=INDICES)
    expected = [[4, 4, 2], [7, 7, 1, 3], ["a", 2.5], [[0, 2, 4, 0], [0, 0, 3, 0]]]
    assert run_unknown(project, cache, package=future).result == expected


LATER_LOOPS = """
from warmjit import guvectorize, vectorize
K = 1

@vectorize
def shift(v):
    return v + K + 0 // v

@guvectorize("(n)->()")
def total(x, out):
    out[0] = x.sum() + K

def both(kind):
    x, out = np.arange(2, dtype=kind), np.zeros(1, kind)
    total(x[None], out)
    return shift(x)[1], out[0]

result = [both(int)]
K = 10
result += [both(float), both(int), shift.ufunc.__name__]
"""


def test_each_loop_of_a_ufunc_keeps_the_globals_that_it_was_built_with(project, cache, future):
    project.write(main=LATER_LOOPS)
    assert run_unknown(project, cache, package=future).result == [[2, 2], [11, 11], [2, 2], "shift"]


UFUNCS = """
import numba
from warmjit import guvectorize, vectorize

add = vectorize(["int64(int64, int64)"], identity=0)(lambda a, b: a + b)
grows = vectorize(lambda v: v + 1 > v)

@guvectorize("(n)->()")
def total(x, out):
    out[0] = x.sum()

x, out = np.arange(4), np.zeros(2)
total(np.ones((2, 3)), out)
called = [each(lambda v: add(v, 1))(2) for each in (jit, numba.njit)]
result = [add.reduce(x), grows(2**63 - 1), grows(0.5), grows.types, out, total.signature, called]
"""


def test_ufuncs_work(project, cache, future):
    project.write(main=UFUNCS)
    expected = [6, False, True, ["l->?", "d->?"], [3, 3], "(n)->()", [3, 3]]
    assert run_unknown(project, cache, package=future).result == expected


#: Each of these would go wrong if the optimizer saw the constant, or assumed no overflow.
EQUAL = """
def successor(x, n):
    return n + 1 > n, x[x.size - 1] + n > n

def product(x, n):
    r = 1
    for i in range(4 * n):
        r *= n
    return r > 0

def shifted(x, n):
    r = 0
    for i in range(n):
        r ^= 1 << i
    return r

def root(x, n):
    return str((x[1] * -np.inf) ** n == np.inf)

def remainder(x, n):
    return (x[5] - 12) % n, (x[5] - 12) // n, x[x[0] + n]

x, result = np.arange(6), []
for f, n in [(successor, 2**63 - 1), (product, 10), (shifted, 70), (root, 0.5), (remainder, 3)]:
    result.append([jit(f, specialize="n")(x, n), jit(f)(x, n)])
"""


def test_specializing_changes_no_result(project, cache, future):
    project.write(main=EQUAL)
    expected = [[False, False], False, -64, "True", [2, -3, 3]]
    assert run_unknown(project, cache, package=future).result == [[each] * 2 for each in expected]


PARALLEL = """
import warmjit

def count(x, n):
    grown = 0
    for i in prange(x.size):
        grown += x[i] + n > x[i]
    return grown, x[-8:].sum(), x[-(n % 9) :].sum()

@warmjit.guvectorize(["void(int64[:], int64[:])"], "(n)->()", target="parallel")
def total(x, out):
    out[0] = x.sum()

x = np.arange(6)
result = [jit(count, parallel=True, specialize=each)(x, 2**63 - 1) for each in ("n", ())]
result.append(total(x.reshape(2, 3)))
"""


@pytest.mark.long
def test_parallel_code_works(project, cache, future):
    project.write(main=PARALLEL)
    assert run_unknown(project, cache, package=future).result == [[1, 15, 15], [1, 15, 15], [3, 12]]


@pytest.mark.long
def test_a_cfunc_works(project, cache, future):
    project.write(
        main="""
        import ctypes, warmjit
        double = jit(lambda v: 2 * v)
        first = warmjit.cfunc("f8(CPointer(f8))")(lambda items: double(items[0]))
        negate = warmjit.cfunc("f8(f8)", fastmath=True)(lambda v: -v)
        address = negate.address
        result = [first.ctypes(ctypes.c_double(4)), *jit(lambda v: (negate(v), address > 0))(1.0)]
        """
    )
    assert run_unknown(project, cache, package=future).result == [8, -1, True]


@pytest.mark.long
@pytest.mark.parametrize("group", ["LIGHT", "HEAVY", "UNCACHED"])
def test_each_feature_agrees_with_numba(group, project, future):
    table = getattr(features, group)
    for number, text in enumerate(table.values()):
        path = project.folder / f"feature{number}.py"
        path.write_text(features.PRELUDE + textwrap.dedent(text))
    project.write(
        main=f"""
        names = enumerate({[*table]})
        result = {{name: repr(__import__(f"feature{{n}}").result) for n, name in names}}
        """
    )
    ours, numbas = project.run(package=future), project.run(package=future, USE_NUMBA="1")
    assert ours.result == numbas.result
    assert ours.uncached == ours.compiles >= len(table) and numbas.compiles == 0


@pytest.mark.long
def test_values_past_the_limit_share_code_only_if_no_branch_depends_on_them(project, future):
    project.write(
        main="""
        import warmjit
        plain = jit(lambda n: n + 1, specialize="n", max_variants=1)
        result = [plain(n) for n in range(4)], warmjit.stats().compiles
        pick = jit(lambda n: np.int32(n) if n % 2 else 0.5, specialize="n", max_variants=1)
        result += ([type(pick(n)).__name__ for n in range(3)],)
        """
    )
    assert project.run(package=future).result == [[1, 2, 3, 4], 2, ["float", "int", "float"]]


def test_changed_internals_keep_stored_entries_from_being_used(project, cache):
    program = "result = jit(lambda v, n: v + n, specialize='n')(1, 2)"
    project.write(main=program)
    assert project.run().counts == (1, 0)
    project.write(main=REMOVED + program)
    run = run_unknown(project, cache, "_temporary_dispatcher_map` is missing")
    assert (run.result, run.compiles) == (3, 1)


def test_a_fault_that_shows_only_once_numba_is_imported(project, cache):
    project.write(
        main="""
        from warmjit._base.post_import import when_imported

        def change(numba):
            cast = numba.core.base.BaseContext.cast
            names = ("self", "builder", "value", *cast.__code__.co_varnames[3:])
            cast.__code__ = cast.__code__.replace(co_varnames=names)

        when_imported("numba", change)
        result = jit(lambda: 1)(), jit(lambda: 2)()
        """
    )
    assert run_unknown(project, cache, "cast` takes (self, builder, value").result == [1, 2]


def test_warmjit_run_leaves_numbas_own_cache_working(project, cache, future):
    project.write(
        main="""
        import numba

        @numba.njit(cache=True)
        def f(v):
            return v + 1

        print(f(1), jit(lambda v: v + 2)(1), len(f.stats.cache_hits))
        """
    )
    for hits in (0, 1):
        done = python("-m", "warmjit", "run", "main.py", cwd=project.folder, package=future)
        assert (done.stdout, done.stderr.count(WARNING)) == (f"2 3 {hits}\n", 1), done.stderr
    assert not [*cache.rglob("*.entry")]


@pytest.mark.long
def test_a_pickle_carries_the_numba_function_that_it_calls(project, future):
    project.write(
        library="""
        import numba
        helper = numba.njit(lambda: 1)

        @jit
        def f():
            return helper()
        """,
        main="""
        import library, numba, pickle, subprocess, sys
        library.helper = numba.njit(lambda: 2)
        child = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"]
        result = int(subprocess.check_output(child, input=pickle.dumps(library.f)))
        """,
    )
    assert project.run(package=future).result == 2


def test_a_forbidden_compile_names_the_reason(project, future):
    project.write(main="jit(lambda: 1)()")
    done = python("main.py", cwd=project.folder, package=future, WARMJIT_FORBID_COMPILE="1")
    assert "CompileForbidden" in done.stderr and "does not know numba 0.99.0" in done.stderr


def test_kernels_are_still_cached(project, future):
    project.write(
        main="""
        import numba
        double = numba.njit(lambda v: 2 * v)

        @gpu.jit
        def scale(x):
            x[0] = double(x[0])

        result = scale.entry(np.ones(8, np.float32), arch="vulkan-32x1x1").target
        """
    )
    cold, warm = project.run(package=future), project.run(package=future)
    assert (cold.result, cold.counts, cold.stderr, warm.counts) == ("vulkan", (1, 0), "", (0, 1))


def test_the_compiler_imports_only_public_modules():
    imports = [each for each in source.imports() if not each.is_for_types]
    reached = [name for name in source.modules() if name.startswith("warmjit._numba.public")]
    for name in reached:
        found = {each.imported for each in imports if each.importer == name}
        reached += [
            x for x in found if x.startswith("warmjit._numba.compiler") and x not in reached
        ]
    used = {each.imported for each in imports if each.importer in reached}
    outside = {name for name in used if name.startswith(("numba", "llvmlite"))}
    assert outside <= {"numba", "numba.extending", "llvmlite"} and "numba" in outside


@pytest.mark.parametrize(
    ("version", "is_known"),
    [("0.62.1", False), ("0.63.0", True), ("0.68.9", True), ("0.69.0rc1", False), ("1.0", False)],
)
def test_a_version_is_known_by_its_first_two_numbers(version, is_known):
    assert support.is_supported(version) is is_known
