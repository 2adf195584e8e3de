"""What is adopted, and what is left to numba."""

import textwrap

import pytest
from support.project import Project, python

import warmjit

CACHING = "@numba.njit(cache=True)\ndef {}(v):\n    return {}\n".format


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", "import numba, os, sys, warmjit\n")


def numbas_files(project):
    return sorted(path.name.partition("-")[0] for path in project.folder.rglob("*.nbi"))


def test_installing_and_importing_change_nothing(project, cache):
    hooks = "warmjit._numba.adoption.hooks"
    test = f"def test_it():\n    assert f(1) == 1 and {hooks!r} not in sys.modules"
    project.write(test_plain=CACHING("f", "v") + test)
    done = python("-m", "pytest", "-p", "no:hypothesispytest", cwd=project.folder)
    assert done.returncode == 0 and "warmjit:" not in done.stdout, done.stdout
    assert numbas_files(project) == ["test_plain.f"] and not cache.exists()


def test_functions_from_before_adoption_join_in(project, forked):
    project.write(
        main=CACHING("f", "v + 1")
        + textwrap.dedent("""
        double = numba.vectorize(lambda v: 2 * v)
        early = numba.njit("int64(int64)")(lambda v: v - 1)
        first = f(1)
        warmjit.adopt()
        result = first, f(1.5), double(2), numba.njit(lambda v: early(f(v)))(7)
        """)
    )
    cold = forked(project.folder)
    files = {path: path.read_bytes() for path in project.folder.rglob("*.nb?")}
    warm = forked(project.folder)
    assert cold.result == warm.result == [2, 2.5, 4, 7]
    assert (cold.counts, warm.counts) == ((3, 0), (0, 3))
    assert len(files) == 2  # The index, and the code for `f(1)`.
    assert {path: path.read_bytes() for path in project.folder.rglob("*.nb?")} == files


def test_what_numba_has_cached_is_not_read(project, forked):
    project.write(
        library="K = int(os.environ['K'])\n" + CACHING("f", "v + K"),
        main="os.environ['K'] == '3' and warmjit.adopt(); import library; result = library.f(0)",
    )
    assert [forked(project.folder, K=k).result for k in "123"] == [1, 1, 3]


@pytest.mark.parametrize(
    ("given", "variables", "left"),
    [
        ("exclude='pkg'", {}, ["a.f", "a.g", "ab.f"]),
        ("exclude=['pkg.a']", {}, ["a.f", "a.g"]),
        ("include='pkg.a.g, __main__'", {}, ["a.f", "ab.f"]),
        ("", {"WARMJIT_EXCLUDE": "pkg", "WARMJIT_INCLUDE": "pkg.a,__main__"}, ["ab.f"]),
    ],
)
def test_the_longest_name_decides(project, forked, given, variables, left):
    (project.folder / "pkg").mkdir()
    project.write(
        **{"pkg/a": CACHING("f", "v + 1") + CACHING("g", "v + 2"), "pkg/ab": CACHING("f", "v + 3")},
        main=f"""
        warmjit.adopt({given})
        from pkg import a, ab
        result = a.f(0), a.g(0), ab.f(0), numba.njit(lambda: 4)()
        """,
    )
    run = forked(project.folder, **variables)
    assert (run.result, run.counts) == ([1, 2, 3, 4], (4 - len(left), 0))
    assert numbas_files(project) == left


def test_calls_cross_the_border_both_ways_and_edits_are_seen(project, forked):
    project.write(
        inside="import outside\n" + CACHING("leaf", "v + 1") + CACHING("top", "outside.leaf(v)"),
        outside="import inside\n"
        + CACHING("leaf", "v + 2")
        + "top = numba.njit(lambda v: inside.leaf(v))",
        main="""
        warmjit.adopt(exclude="outside")
        import inside, outside
        result = inside.leaf(0), inside.top(0), outside.top(0)
        """,
    )
    runs = [forked(project.folder), forked(project.folder)]
    project.edit("outside", "v + 2", "v + 30")
    runs.append(forked(project.folder))
    assert [run.result for run in runs] == [[1, 2, 1], [1, 2, 1], [1, 30, 1]]
    assert [run.counts for run in runs] == [(2, 0), (0, 2), (1, 1)]


@pytest.mark.parametrize("names", [5, ["a b"], "pkg.*", [None]])
def test_a_wrong_name_is_refused(names):
    with pytest.raises(warmjit.ConfigError, match=r"(?s)test_scope\.py:\d+: .*exclude.*Fix"):
        warmjit.adopt(exclude=names)


def test_an_unknown_numba_is_told_once_and_left_alone(project, cache):
    project.write(
        main=CACHING("f", "v")
        + textwrap.dedent("""
        import subprocess
        numba.__version__ = "0.99.0"
        warmjit.adopt(), warmjit.adopt()
        child = "import numba, sys; assert 'warmjit' not in sys.modules"
        print(f(1), subprocess.call([sys.executable, "-c", child]))
        """)
    )
    done = python("-W", "error", "main.py", cwd=project.folder)
    assert done.stdout == "1 0\n" and done.stderr.count("does not know numba 0.99.0") == 1
    assert numbas_files(project) == ["main.f"] and not cache.exists()


def test_a_numba_that_lacks_a_private_name_is_left_alone(project, cache):
    removal = "del numba.core.typeinfer._temporary_dispatcher_map\nwarmjit.adopt()\n"
    project.write(main=f"{removal}print('warmjit._numba.adoption.hooks' in sys.modules)")
    done = python("main.py", cwd=project.folder)
    assert done.stdout == "False\n" and "_temporary_dispatcher_map` is missing" in done.stderr


def test_a_hit_does_not_wait_for_another_threads_compile(project, forked):
    project.write(
        main="""
        import threading
        warmjit.adopt()
        is_compiling, has_hit, waits = threading.Event(), threading.Event(), []
        lazy = numba.njit(lambda v: v + 1)

        def hold_the_lock():
            with numba.core.compiler_lock.global_compiler_lock:
                is_compiling.set()
                waits.append(has_hit.wait(float(os.environ["SECONDS"])))

        thread = threading.Thread(target=hold_the_lock)
        thread.start(), is_compiling.wait()
        values = lazy(1), numba.njit("int64(int64)")(lambda v: v - 1)(1)
        has_hit.set(), thread.join()
        result = values, waits, len(lazy.signatures)
        """
    )
    assert forked(project.folder, SECONDS="0").counts == (2, 0)
    warm = forked(project.folder, SECONDS="20")
    assert (warm.result, warm.counts) == ([[2, 0], [True], 1], (0, 2))


def test_a_hit_waits_for_a_compile_that_adds_the_same_signature(project, forked, cache):
    project.write(
        main="""
        import threading, time
        warmjit.adopt()
        is_compiling = threading.Event()
        f = numba.njit(lambda v: v + 1)

        class Pause(numba.core.event.Listener):
            def on_start(self, event):
                if event.data["dispatcher"] is f:
                    is_compiling.set(), time.sleep(1)

            def on_end(self, event):
                pass

        def compile_as_callee():
            with numba.core.compiler_lock.global_compiler_lock:
                f.compile((numba.int64,))

        if os.environ["RACE"]:
            numba.core.event.register("numba:compile", Pause())
            thread = threading.Thread(target=compile_as_callee)
            thread.start(), is_compiling.wait(60), f(1), thread.join()
        result = f(2), len(f.signatures)
        """
    )
    assert forked(project.folder, RACE="").counts == (1, 0)
    for record in cache.rglob("*.record"):
        record.unlink()  # Otherwise numba would link the callee, and not compile it.
    raced = forked(project.folder, RACE="yes")
    assert (raced.result, raced.counts) == ([3, 1], (0, 1))


def test_a_miss_can_be_forbidden(project, forked):
    project.write(
        main="""
        warmjit.adopt()
        result = []
        for decorate in (numba.njit, numba.jit(forceobj=True), numba.vectorize):
            try:
                decorate(lambda v: v)(1)
            except warmjit.CompileForbidden as error:
                result.append("cannot be cached" in str(error))
        """
    )
    assert forked(project.folder, WARMJIT_FORBID_COMPILE="1").result == [False, True, False]


def test_threads_that_miss_together_compile_once(project, forked):
    project.write(
        main="""
        warmjit.adopt()
        from concurrent.futures import ThreadPoolExecutor
        f, g = numba.njit(lambda v: v + 1), numba.vectorize(lambda v: 2 * v)
        with ThreadPoolExecutor(8) as pool:
            result = [*pool.map(lambda v: (f, g)[v % 2](v), range(8))], len(f.overloads), g.types
        """
    )
    run = forked(project.folder)
    assert (run.result, run.counts) == ([[1, 2, 3, 6, 5, 10, 7, 14], 1, ["l->l"]], (2, 0))
