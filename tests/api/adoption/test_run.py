"""`warmjit run`."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support.project import ROOT, Project, python

SHOW = """
import __main__, atexit
print(sys.argv, sys.path, sys.flags.optimize, sys.stdin.read(), __main__.__name__)
print("said", file=sys.stderr)
atexit.register(print, "at exit")
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", "import os, sys\n")


def start(project, *args):
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, *args], cwd=project.folder, env=env, **pipes)


@pytest.mark.parametrize(
    "words",
    [
        ["main.py", "--include", "-h", "a b", "é"],
        ["-O", "-m", "main", "--", "x"],
        ["-c", "import main; raise SystemExit(7)"],
        ["-W", "error", "failing.py"],
        ["absent.py"],
        ["-", "x"],
    ],
)
def test_it_does_what_python_does(project, words):
    project.write(main=SHOW, failing="raise ValueError('no')")
    both = [start(project, *before, *words) for before in ([], ["-m", "warmjit", "run"])]
    plain, ours = ((*each.communicate(b"import main"), each.returncode) for each in both)
    assert ours == plain and any(plain)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_reaches_the_program(project, number):
    # Python would not handle a signal that comes just before one long wait until that wait ended.
    wait = "for _ in range(6000): time.sleep(0.01)"
    project.write(main=f"import time\nprint(os.getpid(), flush=True)\n{wait}")
    with start(project, "-m", "warmjit", "run", "main.py") as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
        assert process.wait() == -number


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "nothing to run"),
        (["--exclude"], "--exclude has no value"),
        (["--exclude", "pkg.*", "main.py"], "pkg.*"),
        (["--exlude", "a", "main.py"], "no option --exlude"),
        (["-uI", "main.py"], "Python's -I"),
    ],
)
def test_misuse(words, said):
    done = python("-m", "warmjit", "run", *words)
    assert done.returncode == 2 and said in done.stderr and "Fix: " in done.stderr


def test_another_sitecustomize_still_runs(project):
    project.write(sitecustomize="sys.customized = True")
    path = f"{ROOT}{os.pathsep}{project.folder}"
    done = python("-m", "warmjit", "run", "-c", "import sys; print(sys.customized)", package=path)
    assert done.stdout == "True\n"


def test_children_of_every_kind_share_one_compile(project, tmp_path, command):
    project.write(
        library="import numba\nsquare = numba.njit(cache=True)(lambda v: v * v)",
        main="""
        import multiprocessing, subprocess

        def work(v):
            import library
            return library.square(v)

        if __name__ == "__main__":
            import joblib
            child = subprocess.Popen([sys.executable, "-c", "import main; main.work(1)"])
            contexts = map(multiprocessing.get_context, ("fork", "spawn", "forkserver"))
            pools = [context.Pool(1) for context in contexts]
            waiting = [pool.apply_async(work, (2,)) for pool in pools]
            results = joblib.Parallel(2)([joblib.delayed(work)(3)])
            print(*results, *[each.get() for each in waiting], child.wait(), "numba" in sys.modules)
        """,
    )
    folder = tmp_path / "other"
    words = ["-m", "warmjit", "run", "--cache-dir", folder, "main.py"]
    done = python(*words, cwd=project.folder, WARMJIT_RUN="all")
    assert done.stdout == "9 4 4 4 0 False\n", done.stderr
    (run,) = command("stats", "--json", "--cache-dir", folder)["runs"]
    assert (run["compiles"], run["hits"]) == (1, 4), json.dumps(run)
    assert not [*project.folder.rglob("__pycache__")]
