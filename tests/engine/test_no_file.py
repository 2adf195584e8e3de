"""Functions that no file holds, and globals that change under a running process."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support.compare import Counter
from support.project import HEADER, ROOT, define, python

from warmjit import CompileError

FUNCTION = "@jit\ndef f(v): return v + {}\n\n"
REPORT = "import warmjit; print(f(1), warmjit.stats().compiles, warmjit.stats().disk_hits)\n"


def test_every_way_of_defining_a_function_shares_one_entry(tmp_path, monkeypatch):
    def command(text):
        return python("-c", text + REPORT)

    def executed(text):
        return python("-c", f"exec({text!r})\n{REPORT}")

    def zipped(text):
        with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
            archive.writestr("library.py", text)
        start = "import sys; sys.path.insert(0, 'library.zip'); from library import f\n"
        return python("-c", start + REPORT, cwd=tmp_path)

    def typed(text):
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        line = [sys.executable, "-i"]
        return subprocess.run(line, input=text + REPORT, text=True, capture_output=True)

    ways = [command, executed, zipped, typed]
    said = [way(HEADER + FUNCTION.format(1)).stdout.strip() for way in ways]
    assert said == ["2 1 0", "2 0 1", "2 0 1", "2 0 1"]
    said = [way(HEADER + FUNCTION.format(2)).stdout.strip() for way in reversed(ways)]
    assert said == ["3 1 0", "3 0 1", "3 0 1", "3 0 1"]


def test_a_notebook_redefines_functions():
    names = {}

    def cell(text):
        return define(text, names)

    counter = Counter()
    for k, expected in [(1, 4), (2, 6), (1, 4)]:
        cell(f"@jit\ndef inner(v): return v + {k}")
        cell("@jit\ndef outer(v): return 2 * inner(v)")
        cell(f"@jit('i8(i8)')\ndef count(n): return {k} + count(n - 1) if n else 0")
        assert (names["outer"](1), names["count"](3)) == (expected, 3 * k)
    assert (counter.compiles, counter.disk_hits) == (4, 2)


def test_globals_are_read_at_the_first_lookup_and_again_by_recompile():
    names = {}
    f = define("K = 1\ninner = jit(lambda: K)\nf = jit(lambda x: x.sum() * inner())", names).f
    row, grid = np.ones((1, 2)), np.ones((2, 2))
    assert f(row) == 2
    names["K"] = 5
    assert (f(row), f(grid), f(np.ones(2))) == (2, 4, 10)
    counter = Counter()
    f.recompile()
    names["K"] = 1
    assert (f(row), f(np.ones(2)), len(f.signatures)) == (10, 10, 2)
    assert (counter.compiles, counter.disk_hits) == (1, 1)
    names["K"] = "text"
    with pytest.raises(CompileError):
        f.recompile()
    assert f(row) == 10


def test_recompile_reaches_functions_with_signatures_and_ufuncs():
    names = {}
    cell = define(
        """
        from warmjit import vectorize
        K = np.array([1])
        eager = jit("i8()")(lambda: K[0])
        ufunc = vectorize(["i8(i8)"])(lambda v: v + K[0])
        """,
        names,
    )
    caller = "caller = jit(lambda: eager() + ufunc(0))"
    cell.K[0] = 2
    assert (cell.eager(), cell.ufunc(0), define(caller, names).caller()) == (1, 1, 2)
    cell.eager.recompile()
    cell.ufunc.recompile()
    assert (cell.eager(), cell.ufunc(0), define(caller, names).caller()) == (2, 2, 4)


def test_a_failed_compile_does_not_fix_the_globals():
    names = {}
    f = define("f = jit(lambda: LATER)", names).f
    with pytest.raises(CompileError, match="LATER"):
        f()
    names["LATER"] = 3
    assert f() == 3
