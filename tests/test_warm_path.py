"""Pins the modules that a warm process loads. Each further one slows every user's start."""

import sys

from support.project import python


def named(package, modules):
    return {f"warmjit.{package}", *(f"warmjit.{package}.{name}" for name in modules.split())}


SHARED = {
    "warmjit",
    *named("_base", "errors forks host imports native post_import protection settings"),
    *named("_base", "settings_schema signals single_flight stats untraced"),
    *named("_program", "arguments bytecode constants freezing function library options program"),
    *named("_program", "request snapshot values vocabulary"),
    *named("_cache", "entry_file journal key outcome store"),
    *named("_engine", "binding fast_path lookup pipeline specialization table uses"),
    *named("_api", "decorator dispatcher"),
}
FOR_CALLS = {
    *named(
        "_numba",
        "arguments c_modules environment image installed loader module_digests monkeypatches",
    ),
    *named("_numba", "pickles plugins processor runtime support target validity variable_names"),
    *named("_api", "cpu_function"),
}
FOR_KERNELS = {
    *named("_base", "timeline"),
    *named("_program", "architectures assumptions intrinsic_table kernel_manifests"),
    *named("_program", "signature_parser signatures"),
    *named("_cache", "entry"),
    *named("_driver", "nvrtc_wheels"),
    *named("_driver.runtime", "arguments bindings copies device devices faults geometry hints"),
    *named("_driver.runtime", "indirect jobs launch lifetimes lists pinning pool recordings"),
    *named("_driver.runtime", "streams views"),
    *named("_engine", "gpu_targets"),
    *named("_api", "kernel kernel_arguments kernel_inspection"),
    *named("gpu", "_arena _arrays _copying _creation _graphs _host _numba_cuda"),
}

SCRIPT = """\
import atexit, sys
import numpy as np

before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before))  # It runs after warmjit's own.
"""
CALL = """
from warmjit import jit

@jit(specialize=["n"])
def total(x, n):
    return x[:n].sum()

assert total(np.ones(8), 4) == 4
"""
KERNEL = """
from warmjit import gpu

@gpu.jit(specialize=["n"])
def scale(x, n):
    x[gpu.grid(1)] *= n

assert scale.entry(np.ones(8), 4, arch="sm_90").target == "cuda"
"""


def modules_of_warm_run(folder, program):
    """Return warmjit's Python modules that a second run loads."""
    (folder / "main.py").write_text(SCRIPT + program)
    for _ in range(2):
        run = python("main.py", cwd=folder)
        assert run.returncode == 0, run.stderr
    loaded = set(run.stdout.split()) - {"warmjit._base._native"}
    ours = {name for name in loaded if name.partition(".")[0] == "warmjit"}
    assert {name.partition(".")[0] for name in loaded - ours} - sys.stdlib_module_names == {
        "xxhash"
    }
    return ours


def test_a_warm_call_loads_only_these_modules(tmp_path):
    assert modules_of_warm_run(tmp_path, CALL) == SHARED | FOR_CALLS


def test_a_warm_lookup_of_a_kernel_loads_only_these_modules(tmp_path):
    assert modules_of_warm_run(tmp_path, KERNEL) == SHARED | FOR_KERNELS
