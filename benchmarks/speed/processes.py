"""Times whole processes, from their start to a first result."""

import functools
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import machine
import programs
from results import Row, Skipped, side_by_side

from warmjit._base import host

# Prints the peak memory in MiB. It is read from /proc, because a child's `ru_maxrss` starts from
# that of its parent.
_PRINT_PEAK = """
with open("/proc/self/status") as file:
    print(int(file.read().split("VmHWM:")[1].split()[0]) / 1024)
"""


def _installed(folder):
    """Return a folder that holds warmjit as a wheel has it, with the digests of its source."""
    package = folder / "installed" / "warmjit"
    if not package.exists():
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(machine.ROOT / "warmjit", package, ignore=ignored)
        digests = {name: host.source_digest(str(package), name) for name in host.UNUSED_FOLDERS}
        (package / host.DIGESTS_FILE).write_text(json.dumps(digests))
    return package.parent


class Program:
    """A script with caches of its own."""

    def __init__(self, folder, name, text, **variables):
        self.script = folder / f"run_{name.replace('-', '_')}.py"
        self.script.write_text(text)
        self.cache = self.script.with_suffix(".cache")
        paths = [_installed(folder), Path(__file__).parent, os.environ.get("PYTHONPATH")]
        self.env = os.environ | variables
        self.env |= {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            "PYTHONDONTWRITEBYTECODE": "",  # Installed packages have their bytecode.
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "CUDA_CACHE_DISABLE": "1",  # Otherwise the driver's own cache warms the cold runs.
            "BARE_CUBIN": str(self.cache / "fir.cubin"),
        }
        for user in ("WARMJIT", "NUMBA", "CUPY", "TRITON"):
            self.env[f"{user}_CACHE_DIR"] = str(self.cache)

    def output(self):
        """Run the script, and return what it prints. Exit if it fails."""
        command = [sys.executable, self.script]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{self.script.name} failed:\n{done.stderr}")
        return done.stdout

    def warm(self):
        """Run the script with its caches as they are, and return the milliseconds."""
        start = time.perf_counter()
        self.output()
        return 1000 * (time.perf_counter() - start)

    def warm_cpu_time(self):
        """Run the script with its caches as they are, and return its CPU time in milliseconds."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.output()
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)

    def cold(self):
        """Run the script with empty caches, and return the milliseconds."""
        shutil.rmtree(self.cache, ignore_errors=True)
        self.cache.mkdir()
        return self.warm()


def _cold_and_warm(found, rounds, floor, more, warm=Program.warm):
    """Return the cold and the warm times of each program.

    Warm runs are short and therefore noisy, so warmjit and the baseline `floor` get `more` times as
    many rounds.
    """
    cold = side_by_side({name: each.cold for name, each in found.items()}, rounds)
    timers = {name: functools.partial(warm, each) for name, each in found.items()}
    close = {name: timers.pop(name) for name in ("warmjit", floor)}
    return cold, side_by_side(close, more * rounds) | side_by_side(timers, max(rounds // 2, 2))


def cpu_start(rounds, folder):
    """Yield the time and memory of a warm CPU process, and the time of a cold one."""
    texts = programs.CPU | {"floor": "import numpy"}
    # OpenBLAS's threads spin after NumPy's import, which would count each moment once per core.
    found = {n: Program(folder, n, text, OPENBLAS_NUM_THREADS="1") for n, text in texts.items()}
    cold, warm = _cold_and_warm(found, rounds, "floor", 8, Program.warm_cpu_time)
    label, numba = "CPU, warm process", {"numba": warm["numba"]}
    # The difference is a few milliseconds, which the noise in a median of wall times would hide.
    yield Row(
        label, "ms", warm["warmjit"], "import numpy", warm["floor"], 1.25, numba, statistic=min
    )
    if sys.platform == "linux":
        peak = {}
        for name, each in found.items():
            each.script.write_text(each.script.read_text() + _PRINT_PEAK)
            peak[name] = [float(each.output()) for _ in range(4)][1:]  # numba misses once.
        label, numba = "CPU, warm process, memory", {"numba": peak["numba"]}
        yield Row(label, "MiB", peak["warmjit"], "import numpy", peak["floor"], 15, numba, True)
    else:
        yield Skipped("memory", "it is read from Linux's /proc")
    yield Row("CPU, cold process", "ms", cold["warmjit"], "numba", cold["numba"], 1.1)


def further_functions(rounds, folder, count=500):
    """Yield the time that each further function adds to a warm process."""
    found = {name: Program(folder, name, text) for name, text in programs.many(count).items()}
    with ThreadPoolExecutor() as pool:
        list(pool.map(Program.cold, found.values()))

    def time_of(program):
        seconds, hits = program.output().split()
        assert int(hits) == count
        return 1000 * float(seconds)

    timers = {name: functools.partial(time_of, each) for name, each in found.items()}
    times = side_by_side(timers, rounds)
    yield Row(
        f"CPU, each further of {count}", "ms", times["warmjit"], "numba", times["numba"], 0.25
    )


def gpu_start(rounds, folder):
    """Yield the times of a warm and of a cold process that launches one kernel."""
    wheel = machine.has_gpu() and machine.nvrtc_wheel()
    if not wheel:
        why = "NVRTC is not installed" if machine.has_gpu() else "there is no GPU"
        yield Skipped("GPU processes", why)
        return
    texts = dict(programs.GPU)
    for peer, module in (("CuPy", "cupy"), ("numba-cuda", "numba_cuda")):
        if not machine.has(module):
            del texts[peer]
            yield Skipped(f"{peer}'s processes", "it is not installed")
    found = {n: Program(folder, n, text, BARE_NVRTC=wheel.library) for n, text in texts.items()}
    cold, warm = _cold_and_warm(found, rounds, "bare", 2)
    for state, times, floor, bar in (
        ("warm", warm, "NumPy, driver", 1.15),
        ("cold", cold, "NumPy, driver, NVRTC", 1.25),
    ):
        ours, bare = times.pop("warmjit"), times.pop("bare")
        yield Row(f"GPU, {state} process", "ms", ours, floor, bare, bar, times)
