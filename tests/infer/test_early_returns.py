"""A thread that has left the kernel holds up no barrier, and does nothing more."""

import numpy as np
import pytest
from support.kernels import kernel_of

pytestmark = pytest.mark.usefixtures("any_gpu")

THREADS = 40
HELPERS = """
    @gpu.jit(device=True)
    def passed(tile, t, n, value):
        tile[t] = value
        gpu.syncthreads()
        value = tile[(t + 1) % n]
        gpu.syncthreads()
        return value

    @gpu.jit(device=True)
    def check(t, n):
        if t >= n: raise ValueError("too many")
    """
START = "t, tile = gpu.threadIdx.x, gpu.shared.array(64, np.int64)\nvalue = t\n"
#: In each, the first `n` threads pass their numbers around twice.
ROTATIONS = {
    "at the start": """
if t >= n: return
for _ in range(2): value = passed(tile, t, n, value)
x[t] = value""",
    "by an if that ends the kernel": """
if t < n:
    x[t] = passed(tile, t, n, passed(tile, t, n, value))""",
    "after work of its own": """
if t < n:
    value = passed(tile, t, n, value)
else:
    x[t] = -1
    return
x[t] = passed(tile, t, n, value)""",
    "from loops without a barrier": """
for i in range(3):
    for j in range(t + 1):
        if i == 1 and j == n: return
x[t] = passed(tile, t, n, passed(tile, t, n, value))""",
    "from a loop with a barrier, and jumps": """
iteration = 0
while True:
    iteration += 1
    gpu.syncthreads()
    if t >= n: return
    if iteration == 2: continue
    if iteration > 3: break
    value = passed(tile, t, n, value)
x[t] = value""",
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_the_threads_that_stay_work_together(name):
    kernel = kernel_of("x, n", START + ROTATIONS[name], before=HELPERS)
    for n in (0, 1, 13, 32, THREADS):
        x = np.full(THREADS, -1)
        kernel[1, THREADS](x, n)
        assert x.tolist() == [(t + 2) % n if t < n else -1 for t in range(THREADS)]


def test_threads_leave_a_reduction_in_each_iteration():
    body = """
        t, tile = gpu.threadIdx.x, gpu.shared.array(64, np.int64)
        tile[t], half = gpu.grid(1), 32
        while half:
            gpu.syncthreads()
            if t >= half: return
            tile[t] += tile[t + half]
            gpu.atomic.add(out, 2, 1)
            half //= 2
        out[gpu.blockIdx.x] = tile[0]
        """
    out = np.zeros(3, np.int64)
    kernel_of("out", body)[2, 64](out)
    assert out.tolist() == [sum(range(64)), sum(range(64, 128)), 2 * 63]


def test_a_thread_that_has_left_has_no_vote():
    body = """
        t = gpu.threadIdx.x
        if t >= 20: return
        out[t, 0] = gpu.syncthreads_count(t > 4)
        out[t, 1:] = gpu.syncthreads_and(t < 20), gpu.syncthreads_or(t > 19)
        """
    out = np.full((THREADS, 3), -1)
    kernel_of("out", body)[1, THREADS](out)
    assert out.tolist() == [[15, 1, 0]] * 20 + [[-1] * 3] * 20


def test_a_fault_in_a_device_function_holds_up_no_barrier():
    kernel = kernel_of("x, n", f"{START}check(t, n)\nx[t] = passed(tile, t, n, t)", before=HELPERS)
    x = np.zeros(THREADS, np.int64)
    with pytest.raises(ValueError, match=r"too many, in thread \(39, 0, 0\)"):
        kernel[1, THREADS](x, THREADS - 1)
    kernel[1, THREADS](x, THREADS)
    assert x.tolist() == [*range(1, THREADS), 0]
