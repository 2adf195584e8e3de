"""What a kernel can do only on CUDA is refused on Vulkan, at its line and with a fix."""

import numpy as np
import pytest
from support.compare import files_in
from support.kernels import kernel_of

from warmjit import CompileError

X = np.zeros(8, np.int32)
BEFORE = "@gpu.jit(device=True)\ndef wait(group): group.sync()"

WARPS = "needs warps of 32 threads", "through a shared array"
LANES = "needs warps of 32 threads", "gpu.threadIdx"
WAITING = "a thread that waits for another", "atomics that need no lock"
GRID = "no barrier for the whole grid", "split the kernel"
#: The cause and the fix of each.
REFUSED = {
    **{f"x[0] = gpu.shfl{way}_sync(-1, x[1], 1)": WARPS for way in ("", "_up", "_down", "_xor")},
    **{f"x[0] = gpu.{vote}_sync(-1, x[1])": WARPS for vote in ("all", "any", "eq", "ballot")},
    **{f"y = gpu.match_{which}_sync(-1, x[1])": WARPS for which in ("any", "all")},
    "gpu.syncwarp()": WARPS,
    "x[0] = gpu.activemask()": WARPS,
    "x[0] = gpu.laneid": LANES,
    "x[0] = gpu.lanemask_lt()": LANES,
    "gpu.cg.this_grid().sync()": GRID,
    "wait(gpu.cg.this_grid())": GRID,
    "gpu.nanosleep(20)": WAITING,
    "while gpu.atomic.compare_and_swap(x, 0, 1) != 0: pass": WAITING,
    "while gpu.atomic.exch(x, 0, 1): gpu.threadfence()": WAITING,
    "while gpu.atomic.add(x, 0, 0) < 5: pass": WAITING,
    "n = 0\nwhile gpu.atomic.cas(x, 0, 0, 1): n += 1\nx[1] = n": WAITING,
    "while x[0] == 0: gpu.threadfence()": WAITING,
}


@pytest.mark.parametrize("body", REFUSED)
def test_what_only_cuda_has_is_refused_at_its_line(body, cache):
    with pytest.raises(CompileError) as error:
        kernel_of("x", body, before=BEFORE).entry(X, arch="vulkan")
    (cause, remedy), (where, _, underline, fix) = REFUSED[body], str(error.value).splitlines()
    assert where.startswith("<cell") and cause in where and "^" in underline
    assert fix.startswith("Fix: ") and remedy in fix and not files_in(cache)


#: Each adds 1 to `x[0]` for each of 32 threads.
RETRIES = [
    """
    while True:
        seen = x[0]
        if gpu.atomic.cas(x, 0, seen, seen + 1) == seen: break
    """,
    "while gpu.atomic.add(x, 1, 1) < 32: gpu.atomic.add(x, 0, 1)",
    """
    slot = 1
    while gpu.atomic.cas(x, slot, 0, 1): slot += 1
    gpu.atomic.max(x, 0, slot)
    """,
    """
    tries = 0
    while tries < 3 and gpu.atomic.cas(x, 1, 1, 2) == 0: tries += 1
    gpu.atomic.add(x, 0, tries - 2)
    """,
]


@pytest.mark.parametrize("body", RETRIES, ids=["update", "queue", "probe", "give up"])
def test_a_loop_of_atomics_that_waits_for_nobody_runs(vulkan_gpu, body):
    x = np.zeros(40, np.int32)
    kernel_of("x", body)[1, 32](x)
    assert x[0] == 32
