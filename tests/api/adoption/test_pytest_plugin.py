"""`pytest --warmjit`."""

import os
import re

import pytest
from support.caches import numbers_in, store
from support.project import ROOT, Project, python

# `.ci/test-pytest` names a folder that holds another release of pytest.
PATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("OTHER_PYTEST")]))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", "import numba\n")
    project.write(
        library="""
        eager, lazy = numba.njit("int64(int64)")(lambda v: v + 1), numba.njit(lambda v: 2 * v)

        @numba.jit(forceobj=True)
        def text(v):
            return str(v)
        """,
        conftest="import library",
        test_it="""
        import library

        def test_numbers():
            assert library.lazy(library.eager(1)) == 4

        def test_text():
            assert library.text(1) == "1"
        """,
    )
    return project


def run(project, *args):
    """The status, and the plugin's lines."""
    # The environment's other plugins may need a newer pytest.
    others = ["-p", "no:hypothesispytest", "-p", "no:anyio"]
    done = python("-m", "pytest", "-q", *others, *args, cwd=project.folder, package=PATH)
    lines = (done.stdout + done.stderr).splitlines()
    ours = [line for line in lines if line.startswith(("warmjit: ", "library.", "ERROR"))]
    return done.returncode, [re.sub(r"\d+\.\d s", "T", line) for line in ours]


def test_it_sums_up_and_can_fail_on_a_compile(project):
    strict = ("--warmjit-fail-on-compile", "-k", "numbers")
    assert run(project, *strict) == (
        1,
        [
            "library.<lambda>(int64): first time seen",
            "warmjit: 0 hits, 2 compiles, T saved; failed by --warmjit-fail-on-compile",
        ],
    )
    assert run(project, *strict) == (0, ["warmjit: 2 hits, 0 compiles, T saved"])


@pytest.mark.long
def test_workers_count_and_what_cannot_be_cached_is_listed(project):
    assert run(project, "--warmjit", "-n", "2") == (
        0,
        [
            "library.text cannot be cached, because it is compiled in object mode",
            "warmjit: 2 hits, 3 compiles (1 uncached), T saved",
        ],
    )


@pytest.mark.long
def test_a_load_from_numbas_own_cache_is_listed_and_is_no_compile(project):
    project.edit("library", "forceobj=True", "forceobj=True, cache=True")
    strict = ("--warmjit-fail-on-compile", "-k", "text")
    assert run(project, *strict)[0] == 1
    assert run(project, *strict) == (
        0,
        [
            "library.text cannot be cached, because it is compiled in object mode",
            "warmjit: 2 hits (1 in numba's own cache), 0 compiles, T saved",
        ],
    )


def test_names(project):
    assert run(project, "--warmjit-exclude", "library", "-k", "numbers") == (
        0,
        ["warmjit: 0 hits, 0 compiles, T saved"],
    )
    status, (line,) = run(project, "--warmjit-include", "pkg.*")
    assert status == pytest.ExitCode.USAGE_ERROR and "pkg.*" in line


@pytest.mark.long
def test_workers_can_fail_the_run_by_compiling(project):
    strict = ("--warmjit-fail-on-compile", "--warmjit-include", "library", "-k", "numbers", "-n", 1)
    assert [run(project, *strict)[0] for _ in range(2)] == [1, 0]


WORKERS = ["-n", "1"]
KILL = "os.kill(os.get{}(), 9); time.sleep(0.5)"


@pytest.mark.parametrize(
    ("body", "args", "status"),
    [
        ("pass", [], 0),
        ("assert False", ["-x"], 1),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("pytest.xfail()", ["--warmjit"], 0),
                ("pass", WORKERS, 0),
                ("assert False", ["--warmjit", *WORKERS], 1),
                ("raise KeyboardInterrupt", [], 2),
                ("pass\nimport absent", [], 2),
                (KILL.format("pid"), [], -9),
                (KILL.format("pid"), WORKERS, 1),
                (KILL.format("ppid"), WORKERS, -9),
            ]
        ),
    ],
)
def test_only_a_session_that_passed_lets_its_run_prune(
    tmp_path, cache, command, monkeypatch, body, args, status
):
    """The session looks nothing up, and this process is the run's other step."""
    project = Project(tmp_path / "plain", "import os, time, pytest\n")
    project.write(test_it=f"def test_it():\n    {body}")
    store(cache, 0, run="earlier")
    store(cache, 1, run="now")
    monkeypatch.setenv("WARMJIT_RUN", "now")
    ended, lines = run(project, *args)
    assert ended == status and (status or "--warmjit" in args or lines == [])
    command("prune", "--unused")
    assert numbers_in(cache) == ([0, 1] if status else [1])
