"""What threads can do together only on CUDA: locks, warps, and a barrier for the whole grid."""

import numpy as np
import pytest
from support.kernels import kernel_of

from warmjit import DeviceError

pytestmark = pytest.mark.usefixtures("cuda_gpu")


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_a_lock_orders_plain_accesses(dtype):
    body = """
        while gpu.atomic.compare_and_swap(lock, 0, -1) != 0:
            gpu.nanosleep(20)
        gpu.threadfence()
        total[0] += 1
        gpu.threadfence()
        total[1] += gpu.atomic.cas(lock, 1, 5, 6) == 5
        gpu.threadfence_block()
        gpu.threadfence_system()
        gpu.atomic.exch(lock, 0, 0)
        """
    total, lock = np.zeros(2), np.array([0, 5], dtype)
    kernel_of("total, lock", body)[8, 8](total, lock)
    assert (total.tolist(), lock.tolist()) == ([64, 1], [0, 6])


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "f2", "f4", "f8", "c8"])
def test_shuffles(dtype):
    body = """
        t, v = gpu.threadIdx.x, x[gpu.threadIdx.x]
        out[0, t], out[1, t] = gpu.shfl_sync(ALL, v, 5), gpu.shfl_up_sync(ALL, v, delta=3)
        out[2, t], out[3, t] = gpu.shfl_down_sync(ALL, v, 2), gpu.shfl_xor_sync(-1, v, 9)
        """
    x = (np.random.default_rng(0).integers(-2, 3, 64) * (2**33 + 7)).astype(
        "i2" if dtype == "f2" else "i8"
    )
    x = x.astype(dtype) * (1 + 2j if dtype == "c8" else True)
    out, t = np.zeros((4, 64), dtype), np.arange(64)
    kernel_of("out, x", body, ALL=0xFFFFFFFF)[1, 64](out, x)
    sources = [t // 32 * 32 + 5, t - 3 * (t % 32 >= 3), t + 2 * (t % 32 < 30), t ^ 9]
    np.testing.assert_array_equal(out, x[np.array(sources)])


def test_votes_and_lanes():
    body = """
        t, lane = gpu.threadIdx.x, gpu.laneid
        row = out[t]
        row[0] = gpu.activemask()
        row[1:4] = gpu.all_sync(-1, t < 40), gpu.any_sync(-1, t == 40), gpu.eq_sync(-1, t > 40)
        row[4:6] = gpu.ballot_sync(-1, lane % 2), gpu.match_any_sync(-1, lane // 8 * 0.5)
        row[6:8] = gpu.match_all_sync(-1, min(t, 32))
        row[8:10] = lane, gpu.lanemask_lt()
        row[10:13] = gpu.syncthreads_count(t < 5), gpu.syncthreads_and(t), gpu.syncthreads_or(t)
        gpu.syncwarp()
        if lane < 4:
            gpu.syncwarp(15)
            row[13] = gpu.ballot_sync(15, lane != 1)
        """
    out = np.zeros((64, 14), np.int64)
    kernel_of("out", body)[1, 64](out)
    odd, block = -0x55555556, [5, 0, 1]
    assert out[2].tolist() == [2**32 - 1, 1, 0, 1, odd, 255, 0, 0, 2, 3, *block, 13]
    assert out[63].tolist() == [2**32 - 1, 0, 1, 0, odd, -(2**24), -1, 1, 31, 2**31 - 1, *block, 0]


@pytest.mark.parametrize("guard", ["if t >= x.size: return\nif x.size:", "if t < x.size:"])
def test_leaving_before_a_barrier_for_the_whole_grid(guard):
    lines = ["t, tile = gpu.threadIdx.x, gpu.shared.array(128, np.int64)", guard]
    lines += [
        "    tile[t] = x[t]",
        "    gpu.cg.this_grid().sync()",
        "    x[t] = tile[x.size - 1 - t]",
    ]
    x = np.arange(50)
    kernel_of("x", "\n".join(lines))[1, 128](x)
    assert x.tolist() == list(range(49, -1, -1))


ROWS = """
    column, grid = gpu.grid(1), gpu.cg.this_grid()
    if column >= m.shape[1]:
        return
    for row in range(1, m.shape[0]):
        m[row, column] = m[row - 1, -1 - column] + step.real + row
        wait(grid)
    """
WAIT = "@gpu.jit(device=True)\ndef wait(group): group.sync()"


def test_a_barrier_for_the_whole_grid():
    kernel = kernel_of("step, m", ROWS, before=WAIT)
    for width, blocks in [(256, 4), (100, 7), (127, 2)]:  # Blocks and parts of warps leave early.
        m = np.zeros((12, width), np.int64)
        m[0] = np.arange(width)
        kernel[blocks, 64](np.complex64(100), m)
        np.testing.assert_array_equal(m[-1], m[0, ::-1] + 1100 + 66)
    with pytest.raises(DeviceError, match=r"must fit on the GPU at once(?s:.*)launch at most \d+"):
        kernel[10**6, 64](np.complex64(1), m)


def test_a_fault_does_not_hang_the_grid():
    kernel = kernel_of("step, m", ROWS.replace("-1 - column", "column * 2"), "debug=True", WAIT)
    for _ in range(2):
        with pytest.raises(IndexError):
            kernel[4, 32](1j, np.zeros((3, 128)))
