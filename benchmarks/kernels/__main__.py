"""Compares kernels' run times with CUDA C, numba-cuda and Vulkan, and compile times with NVRTC.

Running needs a GPU and CuPy; compiling needs neither. The exit status is 1 if a result is wrong, or
a bar that could be measured is missed.
"""

import argparse
import ast
import importlib.util
import inspect
import os
import statistics
import sys
import tempfile
import time
import warnings

import numpy as np
import on_vulkan
import sources
import tuned
from cases import CASES, examples
from timing import checked_times, report_mean, shared_arrays

from warmjit import gpu
from warmjit._codegen.cuda.nvrtc import Nvrtc
from warmjit._driver import nvrtc_wheels
from warmjit._program.architectures import CudaArch


def with_warmjit(case):
    """Return the kernel of `case`, specialized on its constants."""
    function = getattr(sources, case.name)
    return gpu.jit(function, specialize=list(case.constants), fastmath=case.fastmath)


def with_numba(case):
    """Return the kernel of `case` for numba-cuda, and a function that wraps arrays for it.

    The constants become globals, which numba compiles in.
    """
    np.row_stack = np.vstack  # numba-cuda still uses a name that NumPy 2.5 has removed.
    from numba import cuda

    tree = ast.parse(inspect.getsource(getattr(sources, case.name)))
    del tree.body[0].args.args[-len(case.constants) :]
    scope = vars(sources) | case.constants | {"cuda": cuda}
    exec(compile(tree, sources.__file__, "exec"), scope)
    return cuda.jit(scope[case.name], fastmath=case.fastmath), cuda.as_cuda_array


def launchers(case, cupy):
    """Return a launch function for each contender, and CuPy's views of the arrays they share."""
    ours, views = shared_arrays(case, cupy)
    grid, block = (n if isinstance(n, tuple) else (n,) for n in (case.grid, case.block))
    kernel = with_warmjit(case)[grid, block]
    in_c = cupy.RawKernel(case.c_source, case.name, ("--use_fast_math",) * case.fastmath)
    found = {
        "warmjit": lambda: kernel(*ours, **case.constants),
        "CUDA C": lambda: in_c(grid, block, (*views, *map(np.int32, case.sizes))),
    }
    if importlib.util.find_spec("numba_cuda"):
        theirs, adopt = with_numba(case)
        adopted = [adopt(view, sync=False) for view in views]
        found["numba-cuda"] = lambda: theirs[grid, block](*adopted)
    return found, views


def run_times(case, rounds, cupy):
    """Check each contender's result, and return its milliseconds per launch in each round."""
    return checked_times(case, *launchers(case, cupy), rounds, cupy)


def spread(values):
    """Return the interquartile range of `values` as a share of their median."""
    low, middle, high = statistics.quantiles(values)
    return (high - low) / middle


def report_runs(cases, rounds):
    """Print the table of run times, and return whether its bars are met."""
    import cupy

    print(f"{'ms':<16}{'warmjit':>9}{'CUDA C':>9}{'numba':>9}{'/ C':>7}{'/ numba':>9}{'noise':>7}")
    against_c, against_numba, slower = [], [], []
    for case in cases:
        samples = run_times(case, rounds, cupy)
        ours, in_c, numbas = [*map(statistics.median, samples.values()), np.nan][:3]
        noise = max(0.01, *map(spread, samples.values()))
        against_c.append(ours / in_c)
        against_numba.append(ours / numbas)
        slower += [case.name] * (ours / numbas > 1 + noise)
        times = f"{ours:>9.3f}{in_c:>9.3f}{numbas:>9.3f}"
        print(f"{case.name:<16}{times}{ours / in_c:>7.2f}{ours / numbas:>9.2f}{noise:>7.0%}")
    met = report_mean("run time / CUDA C", against_c, 1.05)
    if "numba-cuda" in samples:
        report_mean("run time / numba-cuda", against_numba)
        print(f"slower than numba-cuda beyond noise: {', '.join(slower) or 'none'}")
    else:
        print("Skipping numba-cuda: it is not installed.")
    return met and not slower


def compile_times(case, rounds):
    """Return the median milliseconds of a miss, of NVRTC within it, and of NVRTC on the C."""
    wheel = nvrtc_wheels.chosen(CudaArch(90))
    nvrtc, rows = Nvrtc(wheel and wheel.library, "benchmark"), []
    for _ in range(rounds + 1):  # The first round loads the compiler, as a first kernel does.
        with tempfile.TemporaryDirectory() as os.environ["WARMJIT_CACHE_DIR"]:
            kernel, arrays = with_warmjit(case), examples(case)
            start = time.perf_counter()
            entry = kernel.entry(*arrays, **case.constants, arch="sm_90")
            middle = time.perf_counter()
            nvrtc.compile(case.c_source, "sm_90", ["--use_fast_math"] * case.fastmath)
            rows.append((middle - start, entry.timings["nvrtc"], time.perf_counter() - middle))
    return [1000 * statistics.median(column) for column in zip(*rows[1:], strict=True)]


def report_compiles(cases, rounds):
    """Print the table of compile times, and return whether its bar is met."""
    print(f"{'ms':<16}{'warmjit':>9}{'NVRTC':>9}{'on the C':>9}{'/ own':>7}{'/ on C':>9}")
    own, on_c = [], []
    for case in cases:
        whole, share, in_c = compile_times(case, rounds)
        own.append(whole / share)
        on_c.append(whole / in_c)
        print(
            f"{case.name:<16}{whole:>9.1f}{share:>9.1f}{in_c:>9.1f}{own[-1]:>7.2f}{on_c[-1]:>9.2f}"
        )
    report_mean("compile time / NVRTC on the hand-written C", on_c)
    report_mean("compile time / NVRTC's share", own)
    print(
        f"the worst of those = {max(own):.2f}  (bar 1.30: {'met' if max(own) <= 1.3 else 'MISSED'})"
    )
    return max(own) <= 1.3


PARTS = {
    "compiles": report_compiles,
    "runs": report_runs,
    "vulkan": on_vulkan.report,
    "tuned": tuned.report,
}


def main():
    """Run the chosen cases, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    cases = [case for case in CASES if not options.only or case.name in options.only]
    rounds = max(options.rounds, 2)
    has_gpu, met = gpu.is_available("cuda") and importlib.util.find_spec("cupy"), []
    warnings.filterwarnings("ignore", module="numba")
    for name in (name for name in PARTS if name in options.parts):
        if has_gpu or name == "compiles":
            with tempfile.TemporaryDirectory() as os.environ["WARMJIT_CACHE_DIR"]:
                met.append(PARTS[name](cases, rounds))
        else:
            print(f"Skipping the part {name!r}: it needs a GPU and CuPy.")
    return int(not all(met))


sys.exit(main())
