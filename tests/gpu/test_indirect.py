import textwrap

import numpy as np
import pytest
from support.kernels import kernel_of
from support.pipelines import SIZES, ramp, step, store, values

from warmjit import DeviceError, WarmjitError, gpu


def counts_of(*numbers):
    return gpu.to_device(np.array(numbers, np.uint32))


@gpu.jit
def count_blocks(counts, n, block):
    counts[0] = (n[0] + block - 1) // block
    counts[1] = counts[2] = 1


@gpu.jit
def places(out):
    x, y, z = gpu.blockIdx.x, gpu.blockIdx.y, gpu.blockIdx.z
    if gpu.threadIdx.x == 1:
        gpu.atomic.add(out, (z, y, x, 0), 1)
        out[z, y, x, 1] = gpu.gridDim.x * 10000 + gpu.gridDim.y * 100 + gpu.gridDim.z
        out[z, y, x, 2] = gpu.grid(1) * 1000 + gpu.gridsize(1)


def same_as_direct(kernel, blocks, block, shared=0):
    results = []
    for launch in (
        kernel[blocks, block, 0, shared],
        kernel.indirect(counts_of(blocks, 1, 1), block=block, shared_bytes=shared),
    ):
        out = gpu.to_device(np.full(blocks * np.prod(block), -1))
        launch(out, out.size - 37)
        results.append(values(out))
    assert results[0] == results[1] and len(set(results[0])) > 2


@pytest.mark.parametrize("size", SIZES)
def test_an_earlier_kernel_writes_the_grid(any_gpu, size):
    x, counts = gpu.to_device(ramp(200)), counts_of(9, 9, 9)
    count_blocks[1, 1](counts, gpu.to_device(np.array([size])), 32)
    step.indirect(counts, block=32)(x, 2, 1)
    reached = -(-size // 32) * 32
    assert values(x) == [2 * n + 1 if n < reached else n for n in range(200)]


def test_the_host_does_not_wait(emulated_gpu):
    x, counts, n = gpu.to_device(ramp(64)), counts_of(0, 0, 0), gpu.to_device(np.array([64]))
    count_blocks[1, 1](counts, n, 32)
    step.indirect(counts, block=32)(x, 2, 1)
    assert emulated_gpu.log == ["launch on 0"] * 2 and emulated_gpu.downloads == 0
    assert values(x)[-1] == 127


@pytest.mark.parametrize(
    "grid", [(1, 1, 1), (40, 1, 1), (5, 4, 3), (1, 1, 6), (0, 4, 3), (5, 4, 0)]
)
def test_every_block_runs_once_in_its_place(any_gpu, grid):
    direct, indirect = (gpu.to_device(np.zeros((6, 4, 40, 3), np.int32)) for _ in range(2))
    places[grid, 2](direct)
    places.indirect(counts_of(7, *grid, 7), offset=4, block=2)(indirect)
    assert values(indirect) == values(direct)
    assert indirect.copy_to_host()[..., 0].sum() == np.prod(grid)


def test_more_blocks_than_fit_on_a_gpu(any_gpu):
    x = gpu.to_device(ramp(40_000))
    step.indirect(counts_of(20_000, 1, 1), block=2)(x, 2, 1)
    assert (x.copy_to_host() == 2 * ramp(40_000) + 1).all()


PORTABLE = {
    "reduction": """
        part, t = gpu.shared.array(64, np.int64), gpu.threadIdx.x
        part[t] = gpu.grid(1) if gpu.grid(1) < n else 0
        width = 32
        while width:
            gpu.syncthreads()
            if t < width:
                part[t] += part[t + width]
            width //= 2
        gpu.syncthreads()
        out[gpu.grid(1)] = part[0]
    """,
    "dynamic": """
        part, t = gpu.shared.array(0, np.int64), gpu.threadIdx.x
        part[t] = gpu.grid(1)
        gpu.syncthreads()
        out[gpu.grid(1)] = part[63 - t] + part.size
    """,
    "whole blocks return": """
        part, t = gpu.shared.array(64, np.int64), gpu.threadIdx.x
        if gpu.blockIdx.x % 3 == 1:
            return
        part[t] = gpu.grid(1)
        gpu.syncthreads()
        out[gpu.grid(1)] = part[63 - t]
    """,
}
ON_CUDA = {
    "early return": """
        part, t, i = gpu.shared.array(64, np.int64), gpu.threadIdx.x, gpu.grid(1)
        if i >= n or t >= 64 - gpu.blockIdx.x:
            return
        for step in range(2):
            part[t] = i + step
            gpu.syncthreads()
            out[i] += part[t // 2]
            gpu.syncthreads()
    """,
    "votes": """
        t, i = gpu.threadIdx.x, gpu.grid(1)
        if t > 40 + gpu.blockIdx.x:
            return
        out[i] = gpu.syncthreads_count(t % 3 == 0) * 4
        out[i] += gpu.syncthreads_and(t < 45) * 2 + gpu.syncthreads_or(t == 50)
    """,
    "shuffles": """
        i = gpu.grid(1)
        total = i
        for distance in (16, 8, 4, 2, 1):
            total += gpu.shfl_xor_sync(0xFFFFFFFF, total, distance)
        out[i] = total
    """,
    "ballot after a return": """
        t, i = gpu.threadIdx.x, gpu.grid(1)
        if t % 32 > gpu.blockIdx.x:
            return
        out[i] = gpu.ballot_sync(0xFFFFFFFF, t % 2 == 0)
        gpu.syncthreads()
        out[i] += gpu.all_sync(0xFFFFFFFF, t % 32 < 9)
    """,
    "half warps": """
        t, i = gpu.threadIdx.x, gpu.grid(1)
        if t % 32 < 16:
            out[i] = gpu.shfl_sync(0x0000FFFF, i, 3)
        elif gpu.blockIdx.x % 2:
            out[i] = gpu.shfl_sync(0xFFFF0000, i, 20)
    """,
}


@pytest.mark.parametrize("name", PORTABLE)
def test_shared_memory_and_barriers_are_as_in_a_direct_launch(any_gpu, name):
    same_as_direct(kernel_of("out, n", PORTABLE[name]), 21, 64, 512 * (name == "dynamic"))


@pytest.mark.parametrize("name", ON_CUDA)
def test_a_thread_that_has_returned_holds_up_no_other(cuda_gpu, name):
    same_as_direct(kernel_of("out, n", ON_CUDA[name]), 21, 64)


@pytest.mark.parametrize("name", [*PORTABLE, *ON_CUDA])
def test_resident_blocks_run_many_iterations(real_gpu, name):
    body = {**PORTABLE, **ON_CUDA}[name].replace("gpu.blockIdx.x", "(gpu.blockIdx.x % 23)")
    same_as_direct(kernel_of("out, n", body), 30_000, 64, 512 * (name == "dynamic"))


def test_a_fault_holds_up_no_barrier(cuda_gpu):
    fault = "if gpu.grid(1) // 32 == n: raise ValueError\n"
    kernel = kernel_of("out, n", fault + textwrap.dedent(ON_CUDA["early return"]))
    out = gpu.to_device(np.zeros(21 * 64, int))
    with pytest.raises(ValueError):
        kernel.indirect(counts_of(21, 1, 1), block=64)(out, 2)


def test_a_device_function_sees_the_counted_grid(any_gpu):
    before = "@gpu.jit(device=True)\ndef where():\n    return gpu.blockIdx.x * 100 + gpu.gridDim.x"
    same_as_direct(kernel_of("out, n", "out[gpu.grid(1)] = where()", before=before), 21, 2)


def test_a_kernel_can_overwrite_its_own_counts(any_gpu):
    kernel = kernel_of("counts, out", "counts[0] = 0\nout[gpu.blockIdx.x] = gpu.gridDim.x")
    counts, out = counts_of(30, 1, 1), gpu.to_device(ramp(30))
    for _ in range(2):
        kernel.indirect(counts, block=1)(counts, out)
    assert values(out) == [30] * 30 and values(counts) == [0, 1, 1]


def test_each_replay_reads_the_counts_anew(any_gpu):
    x, counts, n = gpu.to_device(np.zeros(8, int)), counts_of(0, 0, 0), gpu.to_device(ramp(1))
    with gpu.capture() as graph:
        count_blocks[1, 1](counts, n, 2)
        step.indirect(counts, block=2)(x, 1, 1)
    for size in (8, 0, 3, 1):
        store[1, 1](n, 0, size)
        graph.launch()
    assert values(x) == [3, 3, 2, 2, 1, 1, 1, 1]


def test_host_arrays_and_an_arenas_counts(any_gpu):
    counts, x = np.array([2, 1, 1], np.uint32), ramp(6)
    with gpu.Arena() as arena:
        arena.bind(counts)
        step.indirect(counts, block=2)(x, 1, 10)
    assert x.tolist() == [10, 11, 12, 13, 4, 5]


def test_a_fault_names_the_counted_block(any_gpu):
    kernel = kernel_of("x", "x[gpu.blockIdx.x] = 1", "debug=True")
    with pytest.raises(IndexError, match=r"of block \(19, 0, 0\)"):
        kernel.indirect(counts_of(20, 1, 1), block=1)(gpu.to_device(ramp(19)))


def test_counts_past_the_limit_run_nothing_and_are_reported_once(any_gpu):
    x, most = gpu.to_device(ramp()), gpu.capabilities().max_indirect_grid
    step.indirect(counts_of(1, most[1] + 1, 1))(x, 2, 1)
    with pytest.raises(DeviceError, match="counts were past"):
        gpu.synchronize()
    step.indirect(counts_of(0, 2**32 - 1, 1))(x, 2, 1)
    assert values(x) == ramp().tolist()


def test_bad_counts_are_refused(any_gpu):
    counts = counts_of(1, 1, 1, 1)
    for given, offset, reason in [
        (counts, 2, "offset of the counts cannot be 2"),
        (counts, -4, "cannot be -4"),
        (counts, 1.0, "cannot be 1.0"),
        (counts, 8, "do not fit in an array of 16 bytes"),
        (counts[:2], 0, "do not fit"),
        (counts[::2], 0, "adjacent uint32"),
        (gpu.to_device(ramp()), 0, "are int64"),
        (np.ones(3, np.uint32), 0, "must be on the GPU"),
        ((counts, counts, counts), 0, "one source of counts"),
        (counts, counts, "one source of counts"),
    ]:
        with pytest.raises(DeviceError, match=f"(?s){reason}.*Fix: "):
            step.indirect(given, offset)
    with pytest.raises(DeviceError, match="only one"):
        step.indirect(counts).indirect(counts)
    with pytest.raises(DeviceError, match="only one"):
        step.indirect(counts)[1, 1]


def test_counts_on_another_gpu_are_refused(emulated_gpu):
    with gpu.use("cuda", 1):
        counts = counts_of(1, 1, 1)
    with pytest.raises(DeviceError, match=r"counts are on GPU 1.*arrays are on GPU 0"):
        step.indirect(counts)(gpu.to_device(ramp()), 2, 1)


def test_an_indirect_grid_cannot_synchronize(cuda_gpu):
    kernel = kernel_of("x", "gpu.cg.this_grid().sync()")
    with pytest.raises(WarmjitError, match=r"(?s)cannot synchronize its grid.*launch it directly"):
        kernel.indirect(counts_of(1, 1, 1))(gpu.to_device(ramp()))


@pytest.mark.parametrize("items", [64, 6143, 6144, 6145])
def test_returned_threads_are_counted_beside_any_shared_array(items):
    """6,144 items fill what a kernel may declare. A barrier with a result crashes an sm_90."""
    kernel = kernel_of("out, n", ON_CUDA["early return"].replace("array(64", f"array({items}"))
    ptx = bytes(kernel.entry(ramp(), 1, arch="sm_90-indirect").artifacts["ptx"])
    assert b"barrier.sync" in ptx and b".red" not in ptx
