"""What must change a key, and what must not. Real processes, exact counters."""

import os
import py_compile
import shutil

import numba
import numpy as np
import pytest
from support.compare import Counter
from support.lengths import mostly_long
from support.project import ROOT, Project, both_ways, define

from warmjit import jit
from warmjit._base import host

LIBRARY = """
    import numba

    GAIN = 2
    TABLE = np.array([1, 2])

    class Settings:
        OFFSET = 10

    class Level(enum.IntEnum):
        HIGH = 3

    @jit
    def inner(v):
        return v + 100

    @jit
    def outer(v, bias=1000):
        return inner(v) * GAIN + bias

    @numba.njit
    def numbas(v):
        return v + TABLE[0]

    def make(k):
        return jit(lambda v: v * k)

    STEPS = (make(7),)
    """

MAIN = '''
    import library
    from library import Level, Settings

    @jit(specialize=["n"])
    def through_module(v, n):
        """A docstring."""
        return library.outer(v) + n

    @jit
    def through_tuple(v):
        return library.STEPS[0](v)

    @jit
    def through_class(v):
        return v + Settings.OFFSET + Level.HIGH.value

    @jit
    def through_numba(v):
        return library.numbas(v)

    result = [through_module(1, 5), through_tuple(1), through_class(1), through_numba(1)]
    '''


@both_ways
def test_an_edit_recompiles_what_depends_on_it_and_nothing_else(project, forked):
    project.write(library=LIBRARY, main=MAIN)
    expected = [1207, 7, 14, 2]
    first = forked(project.folder)
    assert (first.result, first.counts) == (expected, (4, 0))
    for module, old, new, index, value in [
        ("library", "v + 100", "v + 200", 0, 1407),
        ("library", "GAIN = 2", "GAIN = 3", 0, 1608),
        ("library", "bias=1000", "bias=0", 0, 608),
        ("library", "@jit\ndef inner", "@jit(fastmath=True)\ndef inner", 0, 608),
        ("library", "make(7)", "make(8)", 1, 8),
        ("library", "OFFSET = 10", "OFFSET = 20", 2, 24),
        ("library", "HIGH = 3", "HIGH = 4", 2, 25),
        ("library", "[1, 2]", "[5, 2]", 3, 6),
        ("main", "(1, 5)", "(1, 6)", 0, 609),
    ]:
        project.edit(module, old, new)
        expected[index] = value
        run = forked(project.folder)
        is_argument = project.is_adopted and module == "main"  # numba has no constants.
        assert (run.result, run.counts) == (expected, (0, 4) if is_argument else (1, 3)), new


@both_ways
def test_what_cannot_change_the_code_does_not_miss(project):
    project.write(library=LIBRARY, main=MAIN)
    cold = project.run(PYTHONHASHSEED="1")
    project.edit("main", '"""A docstring."""', "# A comment instead.\n")
    project.edit("main", "import library", "\n\nUNUSED = 1\nimport library")
    project.edit("main", "library.outer(v) + n", "(library\n        .outer(v)\n        + n)")
    project.edit("main", "through_module(1, 5)", "through_module(n=5, v=1)")
    # In numba, a callee that sets `fastmath` at all no longer takes its caller's.
    default = "nogil=False" if project.is_adopted else "fastmath=False"
    project.edit("library", "@jit\ndef inner", f"@jit({default}, cache=True)\ndef inner")
    os.utime(project.folder / "library.py", (0, 0))
    warm = project.run(PYTHONHASHSEED="2", NUMBA_OPT="3", NUMBA_NUM_THREADS="1")
    assert (warm.result, warm.counts) == (cold.result, (0, 4))


def test_a_moved_checkout_compiles_nothing(project, tmp_path, cache):
    shutil.copy(ROOT / "examples" / "blur.py", project.folder)
    project.write(
        main="""
        import hashlib
        import blur

        image = np.arange(200 * 150, dtype=np.float32).reshape(200, 150) % 17
        weights = blur.gaussian(2)
        entry = blur.blur_rows_kernel.entry(image.copy(), image, weights, 2, arch="sm_90")
        images = [blur.blur_cpu(image, weights)]
        if gpu.is_available("cuda"):
            images.append(blur.blur_gpu(image, weights))
        for each in images:
            np.testing.assert_allclose(each, blur.blur_numpy(image, weights), rtol=1e-5)
        digests = [hashlib.sha256(data).hexdigest() for data in (entry.cubin, *images)]
        result = [digests, entry.key, entry.source, entry.ptx, entry.return_type]
        """
    )
    cold = project.run()
    moved = Project(project.folder.rename(tmp_path / "moved é"))
    shutil.copytree(ROOT / "warmjit", moved.folder / "warmjit")
    cache.rename(moved.folder / "restored")
    warm = moved.run(package=moved.folder, WARMJIT_CACHE_DIR="restored")
    assert cold.compiles >= 2 and {"numba", "libnvrtc"} <= set(cold.compilers)
    assert (warm.result, warm.counts, warm.compilers) == (cold.result, (0, cold.compiles), [])


@both_ways
@pytest.mark.parametrize(
    "change",
    mostly_long(
        [
            "import os; os.environ['NUMBA_BOUNDSCHECK'] = '1'",
            "import os; os.environ['NUMBA_BOUNDSCHECK'] = '0'",
            "import numba; numba.config.LOOP_VECTORIZE = 0",
            "from warmjit._numba import processor; processor.describe = lambda: 'another'",
            "from warmjit._base import host; host.own_compiler = lambda _: 'another'",
            "np.__version__ += '.post1'",
        ],
        3,
    ),
)
def test_another_machine_or_toolchain_misses(project, forked, change):
    body = "result = jit(lambda v: v + 1)(1)"
    counts = []
    for text in (body, f"{change}\n{body}", body):
        project.write(main=text)
        counts.append((forked(project.folder) if project.is_adopted else project.run()).counts)
    assert counts == [(1, 0), (1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("target", "lookup", "edited"),
    [
        ("cpu", "jit(lambda v: v + 1)(1)", "_numba/compiler/elf.py"),
        ("cuda", "gpu.jit(lambda: None).entry(arch='sm_90').name", "_codegen/passes/paths.py"),
    ],
)
def test_a_key_covers_every_file_of_ours_that_its_target_loads(project, target, lookup, edited):
    shutil.copytree(ROOT / "warmjit", project.folder / "warmjit")
    header = f"from warmjit import jit{', gpu' * (target == 'cuda')}"
    (project.folder / "main.py").write_text(f"{header}\nresult = {lookup}")
    modules = project.run(package=project.folder).modules
    unused = tuple(f"warmjit.{name.replace('/', '.')}" for name in host.UNUSED_FOLDERS[target])
    assert "warmjit._specialize" in modules
    assert [name for name in modules if name.startswith(unused)] == []
    with open(project.folder / "warmjit" / edited, "a") as file:
        file.write("EDITED = True")
    assert project.run(package=project.folder).counts == (1, 0)


def test_a_callee_is_compiled_with_its_present_globals():
    cell = define(
        """
        import numba
        K = np.array([1])
        ours, numbas = jit(lambda: K[0]), numba.njit(lambda: K[0])
        first = jit(lambda: ours() + numbas())
        second = jit(lambda: ours() + numbas() + 0)
        """
    )
    assert (cell.numbas(), cell.first()) == (1, 2)
    cell.K[0] = 5
    assert (cell.first(), cell.second()) == (2, 10)


def test_a_numba_callee_keeps_its_declared_signature():
    truncate = numba.njit("int64(int64)")(lambda v: v)
    assert jit(lambda v: truncate(v))(2.75) == 2


def test_a_callers_options_do_not_leak_into_its_callee():
    divide = jit(lambda a, b: a / b)
    for model in ("numpy", "python"):
        with pytest.raises(ZeroDivisionError):
            jit(error_model=model)(lambda a: divide(a, 0.0))(1.0)


@both_ways
def test_fastmath_helpers_do_not_leak_into_strict_code(project):
    project.write(
        main="""
        z = 1.3 + 2.7j
        jit(fastmath=True)(lambda a, b: a / b)(z, z)
        result = repr(jit(lambda a, b: a / b)(z, z))
        """
    )
    assert project.run().result == "(1+0j)"


def test_twin_classes_stay_apart():
    text = "class Oops(Exception): pass\n@jit\ndef fail(): raise Oops()"
    counter = Counter()
    for cell in (define(text), define(text)):
        with pytest.raises(cell.Oops):
            cell.fail()
    assert (counter.compiles, counter.disk_hits) == (1, 1)


def test_a_jitted_argument_is_part_of_the_key():
    def apply(function, v):
        return function(v)

    counter = Counter()
    for k, expected in [(2, 6), (3, 9), (2, 6)]:
        assert jit(apply)(define("f = jit(lambda v: v * k)", k=k).f, 3) == expected
    assert (counter.compiles, counter.disk_hits) == (2, 1)


@pytest.mark.long
@both_ways
def test_object_mode_reads_its_globals_live_and_its_constants_from_the_key(project):
    main = """
        import numba
        LIVE, COMPILED = {"k": 1}, 10

        @jit(specialize=["n"])
        def f(n):
            with numba.objmode(k="int64"):
                k = LIVE["k"] * n
            return k + COMPILED

        result = f(2)
        """
    project.write(library=main, main="from library import result")
    for old, new, expected in [
        ("f(2)", "f(2)", (12, (1, 0))),
        ('"k": 1', '"k": 3', (16, (0, 1))),
        ("f(2)", "f(4)", (22, (0, 1) if project.is_adopted else (1, 0))),
        (", 10", ", 20", (32, (1, 0))),
    ]:
        project.edit("library", old, new)
        run = project.run()
        assert (run.result, run.counts) == expected


SOURCELESS = """
    @jit(specialize=["n"])
    def f(v, n):
        if n:
            return v
        return 0.5
    """


def test_without_source_it_is_cached_unpruned_and_kept_apart(project):
    project.write(library=SOURCELESS, main="import library\nresult = repr(library.f(3, 1))")
    source = project.folder / "library.py"
    py_compile.compile(source, project.folder / "library.pyc")
    source.unlink()
    for counts in [(1, 0), (0, 1)]:
        run = project.run()
        assert (run.result, run.counts, run.stderr.count("not pruned")) == ("3.0", counts, 1)
    assert "numba" not in run.modules
    project.write(library=SOURCELESS)
    run = project.run()
    assert (run.result, run.counts, run.stderr) == ("3", (1, 0), "")


def test_text_edited_after_import_is_never_compiled(project):
    project.write(
        library=SOURCELESS,
        main="""
        import pathlib, library
        path = pathlib.Path(library.__file__)
        path.write_text(path.read_text().replace("return v", "return v + 1"))
        result = library.f(3, 1)
        """,
    )
    run = project.run()
    assert (run.result, "not pruned" in run.stderr) == (3, True)


def test_no_secret_of_a_global_is_written_as_description(cache):
    token = "hunter2"
    assert jit(lambda v: v + len(token) * 0)(np.int8(1)) == 1
    (path,) = cache.rglob("*.entry")
    data = path.read_bytes()
    assert b"hunter2" not in data[: 16 + int.from_bytes(data[12:16], "little")]


@both_ways
def test_callees_that_trade_places_do_not_share_an_entry(project, forked):
    project.write(
        main="""
        @jit
        def increase(v):
            return v + 1

        @jit
        def double(v):
            return 2 * v

        def ways(f, g):
            scope, pair = {"f": f, "g": g}, (f, g)
            return [
                jit(lambda v: f(g(v)))(5),
                jit(eval("lambda v: f(g(v))", scope))(5),
                jit(lambda v: pair[0](pair[1](v)))(5),
                jit(lambda f, g, v: f(g(v)))(f, g, 5),
                jit(lambda v, f=f, g=g: f(g(v)))(5),
            ]

        result = ways(increase, double), ways(double, increase)
        """
    )
    cold, warm = forked(project.folder), forked(project.folder)
    assert cold.result == warm.result == [[11] * 5, [12] * 5]
    assert (cold.counts, warm.counts) == ((10, 0), (0, 10))


def test_a_warm_kernel_needs_nothing_of_the_cpu_target(project):
    project.write(
        main="""
        Pair = collections.namedtuple("Pair", "a b")
        Mode = enum.IntEnum("Mode", "FAST")
        PAIR = Pair(1, Mode.FAST)

        class Settings:
            GAIN = 2

        @gpu.jit("void(float32[:], UniTuple(int64, 2))")
        def kernel(x, pair):
            x[0] = PAIR.a * Settings.GAIN + pair.b

        result = kernel.entry(np.ones(1, "f4"), Pair(1, 2), arch="sm_90").name
        """
    )
    cold, warm = project.run(), project.run()
    assert (cold.counts, warm.counts) == ((1, 0), (0, 1))
    assert [name for name in warm.modules if name.startswith(("numba", "warmjit._numba"))] == []
