"""Checks and times several contenders' launches of one kernel, on the same memory."""

import statistics
import sys

from warmjit import gpu

LAUNCHES = 10
# This kernel keeps the GPU busy while launches queue up, so that the times leave out each
# contender's launch overhead.
DELAY = """extern "C" __global__ void delay() {
    for (long long start = clock64(); clock64() - start < 8000000;) {}
}"""


def shared_arrays(case, cupy):
    """Return a case's device arrays with their inputs, and CuPy's views of them."""
    ours, views = [gpu.device_array(*array) for array in case.arrays], []
    for array in ours:
        memory = cupy.cuda.UnownedMemory(array._memory.value, array.nbytes, array)
        views.append(cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0)))
    for view, values in zip(views[1:], case.inputs(cupy), strict=True):
        view[...] = values
    return ours, views


def checked_times(case, found, views, rounds, cupy):
    """Check each launch function's result, and return its milliseconds in each round."""
    out, *inputs = views
    expected = cupy.asarray(case.expected(cupy, *inputs), "f8")
    for name, launch in found.items():
        out.fill(0)
        launch()
        error = float(
            cupy.linalg.norm((out - expected).ravel()) / cupy.linalg.norm(expected.ravel())
        )
        if not error <= case.tolerance:
            sys.exit(f"{case.name}: the result of {name} is off by {error:.2g}.")
    delay, start, end = cupy.RawKernel(DELAY, "delay"), cupy.cuda.Event(), cupy.cuda.Event()
    samples, order = {name: [] for name in found}, list(found)
    for _ in range(rounds):
        order.append(order.pop(0))
        for name in order:
            delay((1,), (1,), ())
            start.record()
            for _ in range(LAUNCHES):
                found[name]()
            end.record()
            end.synchronize()
            samples[name].append(cupy.cuda.get_elapsed_time(start, end) / LAUNCHES)
    return samples


def report_mean(label, ratios, bar=None):
    """Print the geometric mean of `ratios`, and return whether it meets `bar`, if there is one."""
    mean = statistics.geometric_mean(ratios)
    note = f"  (bar {bar:.2f}: {'met' if mean <= bar else 'MISSED'})" if bar else ""
    print(f"{label}, geometric mean = {mean:.3f}{note}")
    return not bar or mean <= bar
