"""Each kernel's run time through Vulkan, beside its time through CUDA on the same GPU."""

import statistics
import sys

import numpy as np
import portable
import sources

from warmjit import gpu

LAUNCHES, BAR = 10, 1.5


def prepared(case, backend, inputs):
    """Run the kernel on `backend`. Return its result, and a timer for one launch in ms."""
    module = portable if backend == "vulkan" and hasattr(portable, case.name) else sources
    options = {"specialize": list(case.constants), "fastmath": case.fastmath}
    launch = gpu.jit(getattr(module, case.name), **options)[case.grid, case.block]
    with gpu.use(backend):
        arrays = [gpu.to_device(each) for each in (np.zeros(*case.arrays[0]), *inputs)]
        launch(*arrays, **case.constants)
        result, start, end = arrays[0].copy_to_host(), gpu.event(), gpu.event()
        with gpu.capture() as graph:
            for _ in range(LAUNCHES):
                launch(*arrays, **case.constants)

    def sample():
        graph.launch()  # This keeps the GPU busy while the host queues the rest.
        start.record()
        graph.launch()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / LAUNCHES

    return result, sample


def run_times(case, rounds):
    """Check Vulkan's result against CUDA's, and return the median milliseconds of each."""
    inputs = case.inputs(np)
    (right, on_cuda), (result, on_vulkan) = (prepared(case, b, inputs) for b in ("cuda", "vulkan"))
    error = np.linalg.norm(result - right.astype("f8")) / np.linalg.norm(right.astype("f8"))
    if not error <= 2 * case.tolerance:
        sys.exit(f"{case.name}: the result on Vulkan is off by {error:.2g}.")
    samples = [(on_vulkan(), on_cuda()) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def report(cases, rounds):
    """Print the table, and return False only if the bar was measured and missed."""
    names = [[device.name for device in gpu.devices(each)][:1] for each in ("cuda", "vulkan")]
    if not names[0] or names[0] != names[1]:
        print("Skipping Vulkan: it needs one GPU that is the first of both back ends.")
        return True
    print(f"{'ms':<16}{'Vulkan':>9}{'CUDA':>9}{'/ CUDA':>8}")
    missed = []
    for case in cases:
        vulkan, cuda = run_times(case, rounds)
        missed += [case.name] * (case.is_memory_bound and vulkan / cuda > BAR)
        note = "  bound by memory" * case.is_memory_bound
        print(f"{case.name:<16}{vulkan:>9.3f}{cuda:>9.3f}{vulkan / cuda:>8.2f}{note}", flush=True)
    print(f"bound by memory, and past the bar of {BAR}: {', '.join(missed) or 'none'}")
    return not missed
