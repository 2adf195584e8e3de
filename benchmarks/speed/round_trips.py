"""Times a whole call as real programs write it, against the same code under numba-cuda.

The call makes a stream, uploads a fresh array of 4 MB, launches a kernel, and copies back.
"""

import time

import machine
import numpy as np
from results import Row, Skipped, side_by_side

from warmjit import gpu
from warmjit._driver import nvrtc_wheels

SIZE, BLOCK = 2**20, 256
#: Both sides free in batches, so a sample is the mean of enough calls to include that work.
CALLS = 32
#: Most of a call is the same page faults and transfers on both sides, so the bar allows for noise.
BAR = 1.05


def timer(cuda, reuses_array):
    """Return a function that gives the microseconds per call, with `cuda` as the GPU module."""

    @cuda.jit
    def number(x):
        i = cuda.grid(1)
        if i < x.size:
            x[i] = i

    def call():
        stream = cuda.stream()
        host = np.zeros(SIZE, np.float32)
        x = cuda.to_device(host, stream=stream)
        number[SIZE // BLOCK, BLOCK, stream](x)
        result = x.copy_to_host(host if reuses_array else None, stream=stream)
        stream.synchronize()
        return result

    def sample():
        cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        return (time.perf_counter() - start) / CALLS * 1e6

    for _ in range(2):  # The first launch takes another path.
        np.testing.assert_array_equal(call(), np.arange(SIZE, dtype=np.float32))
    return sample


def round_trips(rounds, folder):
    """Yield a row for a result in a new array, and one for a result in the uploaded array."""
    if not (machine.has_gpu() and nvrtc_wheels.installed() and machine.has("numba_cuda")):
        yield Skipped("round trips", "they need a GPU, NVRTC and numba-cuda")
        return
    np.row_stack = np.vstack  # numba-cuda still uses a name that NumPy 2.5 has removed.
    from numba import cuda

    for label, reuses_array in (("GPU, round trip", False), ("GPU, round trip in place", True)):
        timers = {"ours": timer(gpu, reuses_array), "theirs": timer(cuda, reuses_array)}
        times = side_by_side(timers, rounds)
        yield Row(label, "µs", times["ours"], "numba-cuda", times["theirs"], BAR)
