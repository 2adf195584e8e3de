"""Times what graphs and indirect launches save, on each back end that the machine has."""

import time

import machine
import numpy as np
from results import Row, Skipped, side_by_side

from warmjit import gpu

KERNELS, STEPS, SIZE, BLOCK = 100, 20, 1024, 256
#: wgpu cannot submit commands twice, so on Vulkan a graph encodes them again for each replay.
BARS = {"cuda": 0.1, "vulkan": 1}
TITLES = {"cuda": "CUDA", "vulkan": "Vulkan"}


@gpu.jit
def step(x, by):
    """Update each item so that the result depends on the order of the steps."""
    i = gpu.grid(1)
    if i < x.size:
        x[i] = (3 * x[i] + by) % 1009


@gpu.jit
def count(counts, wanted):
    """Write the grid that covers `wanted` threads into `counts`."""
    counts[0], counts[1], counts[2] = (wanted + BLOCK - 1) // BLOCK, 1, 1


def expected(steps):
    """Return the contents of the array after `steps`, starting from zeros."""
    value = 0
    for by in steps:
        value = (3 * value + by) % 1009
    return np.full(SIZE, value)


def timed(work, x, steps, waits_for_gpu):
    """Return a function that times `work` in microseconds, and checks its result.

    With `waits_for_gpu`, the time lasts until the GPU has finished. Otherwise it is the host's
    alone.
    """

    def sample():
        x[:] = 0
        gpu.synchronize()
        start = time.perf_counter()
        work()
        if waits_for_gpu:
            gpu.synchronize()
        spent = time.perf_counter() - start
        np.testing.assert_array_equal(x.copy_to_host(), expected(steps))
        return spent * 1e6

    return sample


def replay(backend, rounds):
    """Return the row for replaying a graph, against launching its kernels one by one."""
    x = gpu.device_array(SIZE, np.int32)

    def one_by_one():
        for by in range(KERNELS):
            step[SIZE // BLOCK, BLOCK](x, by)

    with gpu.capture() as graph:
        one_by_one()
    ways = {"graph": graph.launch, "launches": one_by_one}
    times = side_by_side({n: timed(w, x, range(KERNELS), False) for n, w in ways.items()}, rounds)
    label = f"{TITLES[backend]}, graph of {KERNELS}"
    return Row(label, "µs", times["graph"], "one by one", times["launches"], BARS[backend])


def indirect(backend, rounds):
    """Return the row for indirect launches, against reading each grid back to the host."""
    x, counts = gpu.device_array(SIZE, np.int32), gpu.device_array(3, np.uint32)
    on_host = gpu.pinned_array(3, np.uint32)

    def on_device():
        for by in range(STEPS):
            count[1, 1](counts, SIZE)
            step.indirect(counts, block=BLOCK)(x, by)

    def read_back():
        for by in range(STEPS):
            count[1, 1](counts, SIZE)
            step[int(counts.copy_to_host(on_host)[0]), BLOCK](x, by)

    ways = {"indirect": on_device, "read": read_back}
    times = side_by_side({n: timed(w, x, range(STEPS), True) for n, w in ways.items()}, rounds)
    label = f"{TITLES[backend]}, {STEPS} indirect steps"
    return Row(label, "µs", times["indirect"], "reading counts back", times["read"], 1)


def pipelines(rounds, folder):
    """Yield both rows for each back end."""
    for backend, title in TITLES.items():
        if not machine.has_gpu(backend):
            yield Skipped(f"graphs and indirect launches on {title}", "there is no device")
            continue
        with gpu.use(backend):
            yield replay(backend, 4 * rounds)
            yield indirect(backend, 4 * rounds)
