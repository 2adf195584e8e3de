"""Runs projects in separate processes that are forked from one with numba already started.

It serves the tests that need many compiling processes. None of them inherits any of warmjit's
state: the parent has imported its modules, but has looked nothing up.
"""

import contextlib
import json
import os
import runpy
import subprocess
import sys
import traceback
import warnings
from types import SimpleNamespace

from support.project import ROOT


@contextlib.contextmanager
def started():
    """Gives a function that runs a folder's `main.py`, and reports as `Project.run` does."""
    env = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"}
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    command = [sys.executable, "-c", "from support import zygote; zygote.serve()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as parent:

        def run(folder, **settings):
            settings = {"WARMJIT_CACHE_DIR": os.environ["WARMJIT_CACHE_DIR"], **settings}
            print(json.dumps([str(folder), settings]), file=parent.stdin, flush=True)
            report = SimpleNamespace(**json.loads(parent.stdout.readline()))
            assert not report.failure, report.failure
            report.counts = (report.compiles, report.disk_hits)
            return report

        yield run


def serve():
    import numba

    import warmjit._numba.compiler.compiler  # noqa: F401

    numba.njit(lambda: 1)()
    for line in sys.stdin:
        if child := os.fork():
            if status := os.waitpid(child, 0)[1]:
                print(json.dumps({"failure": f"it ended with status {status}"}), flush=True)
        else:
            print(json.dumps(_run(*json.loads(line)), default=lambda v: v.tolist()), flush=True)
            os._exit(0)


def _run(folder, settings):
    import warmjit

    os.chdir(folder)
    os.environ.update(settings)
    sys.path.insert(0, folder)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", warmjit.WarmjitWarning)
            result = runpy.run_path("main.py", run_name="__main__")["result"]
    except Exception:
        return {"failure": traceback.format_exc()}
    said = [str(each.message) for each in caught if each.category is warmjit.WarmjitWarning]
    return {**vars(warmjit.stats()), "result": result, "warnings": said, "failure": None}
