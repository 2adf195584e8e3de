"""Small projects on disk, run in real processes."""

import itertools
import json
import linecache
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]

HEADER = """\
import collections, dataclasses, enum, math
import numpy as np
from warmjit import gpu, jit, prange
"""

#: The same program then has numba's own decorator throughout.
ADOPTED_HEADER = """\
import collections, dataclasses, enum, math
import numpy as np, warmjit; warmjit.adopt()
import numba; from numba import prange; jit = lambda *a, specialize=(), **k: numba.njit(*a, **k)
"""

_DRIVER = """\
import ctypes, json, runpy, sys, warmjit
read_maps = lambda: open("/proc/self/maps").read() if sys.platform == "linux" else ""
# Some builds of libffi keep the callbacks of ctypes in a page of writable code.
callback, before = ctypes.CFUNCTYPE(None)(print), read_maps()
result = runpy.run_path("main.py", run_name="__main__")["result"]
maps = read_maps()
print(json.dumps({
    **vars(warmjit.stats()),
    "result": result,
    "modules": sorted(sys.modules),
    "nvrtc": "libnvrtc" in maps,
    "writable_code": [line for line in maps.splitlines() if " rwx" in line and line not in before],
}, default=lambda value: value.tolist()))
"""

both_ways = pytest.mark.parametrize("project", ["ours", "adopted"], indirect=True)


def python(*args, cwd=None, package=ROOT, timeout=300, **env):
    return subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(package), "PYTHONDONTWRITEBYTECODE": "1", **env},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


class Project:
    """`main.py` sets `result`; a run reports it with the process's counters and modules."""

    def __init__(self, folder, header=HEADER):
        self.folder, self.header = folder, header
        self.is_adopted = header is ADOPTED_HEADER
        folder.mkdir(exist_ok=True)

    def write(self, **modules):
        for name, text in modules.items():
            (self.folder / f"{name}.py").write_text(self.header + textwrap.dedent(text))

    def edit(self, name, old, new):
        path = self.folder / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def run(self, **options):
        done = python("-c", _DRIVER, cwd=self.folder, **options)
        assert done.returncode == 0, done.stderr
        report = SimpleNamespace(**json.loads(done.stdout.splitlines()[-1]), stderr=done.stderr)
        report.counts = (report.compiles, report.disk_hits)
        report.compilers = [
            name
            for name in report.modules
            if name.startswith(
                ("numba", "llvmlite", "cuda.bindings", "warmjit._specialize", "warmjit._infer")
            )
        ] + ["libnvrtc"] * report.nvrtc
        return report


_numbers = itertools.count()


def define(text, scope=None, **names):
    """Run `text` as a notebook would: its source is known to linecache alone."""
    names = names if scope is None else scope
    text = HEADER + textwrap.dedent(text)
    filename = f"<cell {next(_numbers)}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    exec(compile(text, filename, "exec"), names)
    return SimpleNamespace(**names)
