"""Pins the modules that a warm process loads. Each further one slows every user's start."""


def named(package, modules):
    return {f"warmjit.{package}", *(f"warmjit.{package}.{name}" for name in modules.split())}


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
