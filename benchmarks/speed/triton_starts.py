"""Times Triton programs that start from an imported bundle, against Triton's own warm cache."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import machine
from results import Row, Skipped

_PROGRAMS = {"Triton program": "triton_tuned.py", "torch.compile": "triton_inductor.py"}
_WARMJIT = ("-m", "warmjit")


def _timed(folder, *args, **variables):
    """Run Python in a folder that has its own caches, and return the seconds that it took."""
    path = os.pathsep.join(filter(None, [str(machine.ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {
        "PYTHONPATH": path,
        "WARMJIT_CACHE_DIR": str(folder / "cache"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        # With a warm cache of graphs, Inductor would not ask Triton for its kernels at all.
        "TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=folder),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        **variables,
    }
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *args], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(args)} failed in {folder}:\n{done.stderr[-1500:]}")
    return time.perf_counter() - start


def _prepare(folder, script):
    """Fill the caches for a program. Return a timer for each side."""
    own, first, restored = (folder / script / name for name in ("own", "first", "restored"))
    for place in (own, first, restored):
        place.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name(script), place / "main.py")
    bundle, run = str(folder / script / "bundle"), (*_WARMJIT, "run", "main.py")
    with ThreadPoolExecutor() as pool:
        cold = pool.submit(_timed, own, "main.py")
        _timed(first, *run)
        _timed(first, *_WARMJIT, "export", "--last-run", bundle)
        _timed(restored, *_WARMJIT, "import", bundle)
        cold.result()

    def ours():
        shutil.rmtree(restored / "triton", ignore_errors=True)
        return _timed(restored, *run, WARMJIT_FORBID_COMPILE="1")

    return ours, functools.partial(_timed, own, "main.py")


def starts(rounds, folder):
    """Measure each program's whole run. The sides take turns to go first."""
    if not machine.has("torch", "triton") or not machine.has_gpu():
        yield Skipped("Triton's starts", "they need PyTorch, Triton and an NVIDIA GPU")
        return
    with ThreadPoolExecutor() as pool:
        timers = [*pool.map(functools.partial(_prepare, folder), _PROGRAMS.values())]
    for label, (ours, base) in zip(_PROGRAMS, timers, strict=True):
        samples = {ours: [], base: []}
        for number in range(rounds):
            for timer in (base, ours) if number % 2 else (ours, base):
                samples[timer].append(timer())
        yield Row(f"start, {label}", "s", samples[ours], "Triton's warm cache", samples[base], 1.1)
