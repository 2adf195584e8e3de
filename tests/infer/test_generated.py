"""Generated kernels: against numba on the CPU, and specialized against unspecialized."""

import numba
import numpy as np
import pytest
from hypothesis import strategies as st
from support import kernel_programs, programs
from support.compare import bits
from support.kernels import ulps
from support.lengths import search
from support.project import define

from warmjit import gpu

#: For one fused multiply-add or library function. All other floats must match bit for bit.
ULPS = 4
#: Each device, and its share of the examples. lavapipe takes over a second to compile one.
on_each_gpu = pytest.mark.parametrize(
    ("any_gpu", "share"),
    [
        ("emulated_gpu", 1),
        ("real_gpu", 1),
        ("vulkan_gpu", 1 / 3),
        pytest.param("vulkan_gpu", 3, marks=pytest.mark.long),
    ],
    indirect=["any_gpu"],
)


@on_each_gpu
def test_generated_kernels_equal_numba(any_gpu, share):
    sizes = st.sampled_from([0, 3, 2**30 - 1, -7, 2**33])
    search(equals_numba, share / 2, kernel_programs.bodies(), sizes)


def equals_numba(body, n):
    cell, arrays = define(kernel_programs.module(body)), kernel_programs.arrays()
    theirs = numba.njit(cell.function, error_model="numpy")
    expected = [theirs(*arrays, n, thread) for thread in range(6)]
    kinds = [numba.types.unliteral(kind) for kind in theirs.nopython_signatures[0].return_type]
    entry = gpu.jit(cell.function, device=True).entry(*arrays, n, 0)
    assert entry.return_type == str(numba.types.Tuple(kinds))
    outs = tuple(np.zeros(6, str(kind)) for kind in kinds)
    cell.kernel[2, 3](outs, *arrays, n)
    columns = zip(outs, zip(*expected, strict=True), strict=True)
    *exact, (ours, right) = [(out, np.array(column, out.dtype)) for out, column in columns]
    assert [bits(out) for out, _ in exact] == [bits(column) for _, column in exact]
    assert ulps(ours, right) <= ULPS


KERNEL = """
def kernel(out, x, n, a, flag, taps):
    r = device(x, gpu.grid(1) - 2, n, a, flag, taps)
    row = out[gpu.grid(1)]
    row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7] = r
"""


@on_each_gpu
def test_generated_kernels_specialized_equal_unspecialized(any_gpu, share):
    search(equals_unspecialized, share / 3, programs.functions(), programs.CONSTANTS, st.randoms())


def equals_unspecialized(text, constants, pick):
    results = []
    for names in ([], pick.sample(programs.NAMES, pick.randint(2, 4))):
        cell = define(f"{text}\ndevice = gpu.jit(f, device=True, specialize={names}){KERNEL}")
        results.append(np.zeros((6, 8)))
        gpu.jit(cell.kernel, specialize=names)[1, 6](results[-1], programs.X, *constants)
    assert bits(results[0]) == bits(results[1])
