"""Barriers under conditions that could differ between threads."""

import numpy as np
import pytest
from support.kernels import kernel_of

REVERSES_EACH_TILE = """
    tile, t = gpu.shared.array(32, np.float64), gpu.threadIdx.x
    for i in range(t, x.size, 32):
        tile[t] = x[i]
        gpu.syncthreads()
        x[i] = tile[31 - t]
        gpu.syncthreads()
    """
WAIT = """
    @gpu.jit(device=True)
    def wait(x, t):
        assert t < x.size
        gpu.syncthreads()
    """


@pytest.mark.parametrize("options", ["", "debug=True"])
def test_a_barrier_in_a_block_stride_loop(any_gpu, options):
    x = np.arange(96.0)
    kernel_of("x", REVERSES_EACH_TILE + "x[t] += 1", options)[1, 32](x)
    expected = np.arange(96.0).reshape(3, 32)[:, ::-1] + np.c_[[1, 0, 0]]
    assert x.tolist() == expected.ravel().tolist()


def test_a_thread_that_an_assertion_has_ended_holds_up_no_barrier(any_gpu):
    body = "t = gpu.threadIdx.x\nwait(x, t)\nx[t] = gpu.syncthreads_count(1)"
    x = np.zeros(40, np.int32)
    kernel_of("x", body, before=WAIT)[1, 64](x)
    assert x.tolist() == [40] * 40


def test_debug_finds_threads_at_different_barriers(cuda_gpu):
    body = "t = gpu.threadIdx.x\nif x[t]:\n    wait(x, t)\ngpu.syncthreads()\nx[t] = 2"
    kernel, x = kernel_of("x", body, "debug=True", WAIT), np.ones(64, np.int32)
    kernel[1, 64](x)
    assert x.tolist() == [2] * 64
    x[5] = 0
    with pytest.raises(RuntimeError, match="other threads of this block wait at another barrier"):
        kernel[1, 64](x)
