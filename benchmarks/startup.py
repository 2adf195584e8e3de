"""Whole-process time to a first result, cold and warm, beside the peers.

Each round runs every program once, so that drift in the machine touches all alike. The exit
status is 1 if a bar that could be measured is missed.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

CPU = """
import numpy as np
{header}

{decorator}
def moving_mean(x, n):
    out = np.empty(x.size - n + 1)
    for i in range(out.size):
        out[i] = x[i : i + n].sum() / n
    return out

assert moving_mean(np.arange(1000.0), 8)[0] == 3.5
"""

CUDA = """
import numpy as np
{header}

{decorator}
def fir(out, x, w, n):
    i = cuda.grid(1)
    if i < out.size:
        s = np.float32(0)
        for j in range(n):
            s += x[i + j] * w[j]
        out[i] = s

out = cuda.device_array(1024, np.float32)
x, w = cuda.to_device(np.arange(1031, dtype=np.float32)), cuda.to_device(np.ones(8, np.float32))
fir[4, 256](out, x, w, 8)
assert out.copy_to_host()[0] == 28
"""

PROGRAMS = {
    "numpy": "import numpy",
    "warmjit cpu": CPU.format(header="from warmjit import jit", decorator='@jit(specialize=["n"])'),
    "numba cpu": CPU.format(header="from numba import njit", decorator="@njit(cache=True)"),
    "warmjit cuda": CUDA.format(
        header="from warmjit import gpu as cuda", decorator='@cuda.jit(specialize=["n"])'
    ),
    "numba cuda": CUDA.format(
        # numba-cuda still uses a name that NumPy 2.5 has removed.
        header="np.row_stack = np.vstack\nfrom numba import cuda",
        decorator="@cuda.jit(cache=True)",
    ),
}

# A measure, what it is divided by, and the bar.
RATIOS = [
    ("warmjit cpu warm", "numpy", 1.25),
    ("numba cpu warm", "numpy", None),
    ("warmjit cpu cold", "numba cpu cold", None),
    ("warmjit cuda cold", "numba cuda cold", 1 / 3),
    ("warmjit cuda warm", "numba cuda warm", None),
]


def seconds(script, cache):
    env = os.environ | {
        "PYTHONPATH": str(ROOT),
        "PYTHONDONTWRITEBYTECODE": "",  # Installed packages have their bytecode.
        "PYTHONPYCACHEPREFIX": str(script.parent / "bytecode"),
        "WARMJIT_CACHE_DIR": str(cache),
        "NUMBA_CACHE_DIR": str(cache),
        "CUDA_CACHE_DISABLE": "1",  # Otherwise the driver's own cache warms the cold runs.
    }
    start = time.perf_counter()
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, check=False)
    elapsed = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{script.name} failed:\n{done.stderr.decode()}")
    return elapsed


def available():
    probe = "from warmjit import gpu; raise SystemExit(not gpu.is_available())"
    names = list(PROGRAMS)
    if subprocess.call([sys.executable, "-c", probe], cwd=ROOT):
        print("Skipping CUDA: there is no GPU.")
        return [name for name in names if "cuda" not in name]
    if not importlib.util.find_spec("numba_cuda"):
        print("Skipping numba-cuda: it is not installed.")
        names.remove("numba cuda")
    return names


def measure(rounds, folder):
    samples = {}
    names = available()
    for number in range(rounds + 1):  # The first round only writes bytecode and fills file caches.
        for name in names:
            script = folder / f"run_{name.replace(' ', '_')}.py"
            if not number:
                script.write_text(PROGRAMS[name])
            for state in [""] if name == "numpy" else [" cold", " warm"]:
                elapsed = seconds(script, folder / f"{script.stem}_{number}")
                if number:
                    samples.setdefault(name + state, []).append(elapsed)
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    with tempfile.TemporaryDirectory() as folder:
        samples = measure(max(parser.parse_args().rounds, 2), Path(folder))
    medians = {name: statistics.median(values) for name, values in samples.items()}
    print(f"{'':<20}{'median ms':>10}  quartiles")
    for name, values in samples.items():
        low, _, high = (value * 1000 for value in statistics.quantiles(values))
        print(f"{name:<20}{medians[name] * 1000:>10.0f}  {low:.0f} to {high:.0f}")
    missed = False
    for name, peer, bar in RATIOS:
        if name in medians and peer in medians:
            ratio = medians[name] / medians[peer]
            verdict = f"  (bar {bar:.2f}: {'met' if ratio <= bar else 'MISSED'})" if bar else ""
            missed |= bool(bar) and ratio > bar
            print(f"{name} / {peer} = {ratio:.2f}{verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
