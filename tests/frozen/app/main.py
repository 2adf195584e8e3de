"""The program that .ci/test-pyinstaller freezes. Its argument names a scenario to run.

It prints the scenario's result and warmjit's counters, and adds a line to the file in STARTS.
"""

import json
import multiprocessing
import os
import sys

import numpy as np

import warmjit
from warmjit import gpu


@warmjit.jit(specialize=["as_text"])
def describe(x, as_text):
    if as_text:  # The branches have different types, so this compiles only if one is pruned.
        return "many"
    return x.sum()


@gpu.jit(specialize=["n"])
def fill(out, n):
    i = gpu.grid(1)
    if i < out.size:
        out[i] = i * n


def specialized():
    from shapes import areas

    return describe(np.ones(3), False), describe(np.ones(3), True), areas.area(2.0, "square")


def adopted():
    warmjit.adopt()
    return in_numba()[0]


def in_numba():
    from shapes import sums

    return sums.total(np.arange(4.0)), warmjit.stats().compiles, warmjit.stats().disk_hits


def worker():
    warmjit.adopt()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(in_numba)


def linear_algebra():
    return warmjit.jit(lambda a: np.trace(a @ a))(np.eye(2) * 2)


def patched():
    np.pi = 3.0
    return wave(0.5)


def unpatched():
    return wave(0.5)


def wave(x):
    from shapes import areas

    return round(areas.wave(x), 4)


def plugin():
    import stretch

    return warmjit.jit(lambda x: stretch.stretch(x))(2)


def cuda():
    return fill.entry(np.empty(4, np.int32), 3, arch="sm_90").cubin[:4] == b"\x7fELF"


def vulkan():
    out = np.empty(4, np.int32)
    with gpu.use("vulkan"):
        fill[1, 32](out, 3)
    return out.tolist()


if __name__ == "__main__":
    multiprocessing.freeze_support()
    with open(os.environ["STARTS"], "a") as starts:
        print(*sys.argv[1:], file=starts)
    result, stats = globals()[sys.argv[1]](), warmjit.stats()
    counts = stats.compiles, stats.disk_hits + stats.remote_hits
    print(json.dumps({"result": result, "counts": counts, "numba": "numba" in sys.modules}))
