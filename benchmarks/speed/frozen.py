"""Freezes a small package with `warmjit freeze`, and measures its start, its calls and its size."""

import compileall
import importlib
import os
import subprocess
import sys
import time
import zipfile

import machine
import numpy as np
from calls import timer
from processes import Program
from results import Row, Skipped, side_by_side

_FUNCTIONS = """
import numpy as np
from numba import njit, prange

@njit
def add(a, b):
    return a + b

@njit
def first(x, n):
    return x[0] + n

@njit
def moving_mean(x, n):
    out = np.empty(x.size - n + 1)
    for i in range(out.size):
        out[i] = x[i : i + n].sum() / n
    return out

@njit
def horner(out, x):
    for i in range(x.size):
        total = 0.0
        for j in range(32):
            total = total * x[i] + j
        out[i] = total

@njit(parallel=True)
def waves(out, x):
    for i in prange(x.size):
        out[i] = np.sin(x[i]) * np.exp(-x[i])
"""

# A package that names `warmjit.gpu` gets the runtime's modules for kernels, even without entries.
_KERNEL = """
from warmjit import gpu

@gpu.jit
def fill(out):
    out[gpu.grid(1)] = 1
"""

_WARM_UP = """
import numpy as np
from {name} import *
x = np.ones(8)
add(1.0, 2.0), first(x, 8), moving_mean(x, 8), horner(x.copy(), x), waves(x.copy(), x)
"""

_FIRST_RESULT = """
import numpy as np
from typical import moving_mean
assert moving_mean(np.arange(1000.0), 8)[0] == 3.5
"""

#: The label of each call, its statement, the runs in one sample, and the unit.
_CALLS = (
    ("scalar call", "add(1.0, 2.0)", 20_000, "ns"),
    ("array call", "first(x, 8)", 20_000, "ns"),
    ("loop", "horner(out, x)", 5, "µs"),
    ("parallel loop", "waves(out, x)", 20, "µs"),
)
_PER_SECOND = {"ns": 1e9, "µs": 1e6}


def frozen(rounds, folder):
    """Yield a frozen package's time to a first result, the times of its calls, and its size."""
    if sys.platform != "linux" or not machine.has("auditwheel", "wheel"):
        yield Skipped("the frozen package", "it needs Linux, and warmjit's extra `freeze`")
        return
    site = _freeze_and_install(folder, "typical", _FUNCTIONS)
    yield _first_result(rounds, folder, site)
    yield from _calls(rounds, site)
    yield _size("Frozen, runtime", site)
    yield _size(
        "Frozen, runtime for kernels", _freeze_and_install(folder, "mixed", _FUNCTIONS + _KERNEL)
    )


def _freeze_and_install(folder, name, source):
    """Freeze a package of one module, and return the folder that holds it with its bytecode."""
    from wheel.wheelfile import WheelFile

    work = folder / name
    work.mkdir()
    pure, info = work / f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
    with WheelFile(pure, "w") as archive:
        archive.writestr(f"{name}/__init__.py", source)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    (work / "warm_up.py").write_text(_WARM_UP.format(name=name))
    command = [sys.executable, "-m", "warmjit", "freeze", pure, "--warm-up", "warm_up.py"]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"Freezing {name} failed:\n{done.stderr}")
    [wheel] = (work / "wheelhouse").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(work / "site")
    compileall.compile_dir(work / "site", quiet=1)
    return work / "site"


def _first_result(rounds, folder, site):
    """Return the CPU time of a new process, measured as in `processes.cpu_start`."""
    texts = {"frozen": _FIRST_RESULT, "floor": "import numpy"}
    found = {n: Program(folder, n, text, OPENBLAS_NUM_THREADS="1") for n, text in texts.items()}
    for each in found.values():
        each.env["PYTHONPATH"] += f"{os.pathsep}{site}"
    times = side_by_side({name: each.warm_cpu_time for name, each in found.items()}, 8 * rounds)
    label = "Frozen, new process"
    return Row(label, "ms", times["frozen"], "import numpy", times["floor"], 1.15, statistic=min)


def _calls(rounds, site):
    """Yield the time of each call beside that of the same source under numba."""
    sys.path.append(str(site))
    scopes = {"frozen": vars(importlib.import_module("typical")), "numba": {}}
    sys.path.remove(str(site))
    exec(_FUNCTIONS, scopes["numba"])
    x, out = np.random.default_rng(0).random(2**16), np.empty(2**16)
    for label, statement, number, unit in _CALLS:
        timers, results = {}, []
        for side, scope in scopes.items():
            names = {**scope, "x": x, "out": out}
            out[:] = 0
            results.append((eval(statement, names), out.copy()))
            timers[side] = timer(statement, number, _PER_SECOND[unit], **names)
        if "parallel" in label:
            timers = {side: _after_a_pause(each) for side, each in timers.items()}
        np.testing.assert_equal(*results)
        times = side_by_side(timers, 10 * rounds)
        yield Row(f"Frozen, {label}", unit, times["frozen"], "numba", times["numba"], 1)


def _after_a_pause(sample):
    """Delay each sample. OpenMP's threads spin after numba's loop, and would slow the next one."""

    def delayed():
        time.sleep(0.05)
        return sample()

    return delayed


def _size(label, site):
    """Return what freezing adds to an installation apart from entries, with its bytecode."""
    added = [*site.glob("_*_warmjit/**/*"), *site.glob("*.libs/*"), *site.glob("*/licenses/**/*")]
    files = [path for path in added if path.is_file() and path.parent.name != "entries"]
    size = sum(path.stat().st_size for path in files) / 1e6
    # A size does not vary, but quartiles need two samples.
    return Row(label, "MB", [size] * 2, "no runtime", [0] * 2, 5, is_difference=True)
