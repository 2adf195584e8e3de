"""Times the host's part of one launch of a small kernel with three arrays and an integer."""

import ctypes
import importlib
import shutil
import subprocess
import time
import timeit
from pathlib import Path

import bare
import machine
import numpy as np
from results import Row, Skipped, side_by_side

from warmjit import gpu
from warmjit._driver import nvrtc_wheels

# A batch has fewer launches than the driver can queue, so that no launch waits for the GPU.
BATCH = 300
X, W = np.arange(1031, dtype=np.float32), np.ones(8, np.float32)
EXPECTED = np.convolve(X, W, "valid")
OURS = "fir[4, 256](out, x, w, 1024)"


@gpu.jit
def fir(out, x, w, size):
    """Apply a filter of eight taps, as `bare.FIR` does."""
    i = gpu.grid(1)
    if i < size:
        s = np.float32(0)
        for j in range(8):
            s += x[i + j] * w[j]
        out[i] = s


def timed(batch):
    """Return a function that runs `batch` on an idle GPU, and gives the microseconds per launch."""

    def sample():
        gpu.synchronize()
        return batch() / BATCH * 1e6

    return sample


def in_python(statement, kernel, upload, download):
    """Return a timer for the launch in `statement`, after checking its result.

    The second launch is the one that is checked, because the first takes another path.
    """
    names = {"fir": kernel, "x": upload(X), "w": upload(W), "size": np.int32(EXPECTED.size)}
    timer = timeit.Timer(statement, globals=names)
    for _ in range(2):
        names["out"] = upload(np.zeros_like(EXPECTED))
        timer.timeit(1)
    np.testing.assert_array_equal(download(names["out"]), EXPECTED)
    return timed(lambda: timer.timeit(BATCH))


def in_c(folder):
    """Build launches.c, and return a timer for its direct calls of `cuLaunchKernel`."""
    source, path = Path(__file__).with_suffix(".c"), folder / "launches.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", path], check=True)
    library, driver = ctypes.CDLL(str(path)), bare.Driver()
    function = driver.load(bare.compile_fir(machine.nvrtc_wheel().library, driver.arch()))
    values = [*map(driver.upload, (np.zeros_like(EXPECTED), X, W)), ctypes.c_int(EXPECTED.size)]
    arguments = (driver.library.cuLaunchKernel, function, bare.pointers(values), BATCH)
    launch_many = library.launch_many

    def batch():
        start = time.perf_counter()
        status = launch_many(*arguments)
        spent = time.perf_counter() - start
        assert not status
        return spent

    batch()
    np.testing.assert_array_equal(driver.download(np.empty_like(EXPECTED), values[0]), EXPECTED)
    return timed(batch)


def with_cupy():
    """Return timers for warmjit and for `RawKernel`, both on CuPy's arrays."""
    import cupy

    copies, raw = (cupy.asarray, cupy.asnumpy), cupy.RawKernel(bare.FIR, "fir")
    return {
        "on CuPy": in_python(OURS, fir, *copies),
        "RawKernel": in_python("fir((4,), (256,), (out, x, w, size))", raw, *copies),
    }


def has_triton():
    """Whether Triton is installed, along with a PyTorch that can use the GPU."""
    return machine.has("torch", "triton") and importlib.import_module("torch").cuda.is_available()


def with_triton():
    """Return timers for warmjit and for Triton, both on PyTorch's tensors."""
    import torch
    import triton_fir

    copies = (lambda array: torch.from_numpy(array).cuda(), lambda tensor: tensor.cpu().numpy())
    return {
        "on PyTorch": in_python(OURS, fir, *copies),
        "Triton": in_python("fir[(4,)](out, x, w, 1024)", triton_fir.fir, *copies),
    }


def launches(rounds, folder):
    """Yield the time of a launch against each contender that is installed."""
    if not machine.has_gpu() or not nvrtc_wheels.installed():
        yield Skipped(
            "launches", "there is no GPU" if nvrtc_wheels.installed() else "NVRTC is not installed"
        )
        return
    found = {"own": in_python(OURS, fir, gpu.to_device, np.asarray)}
    for peer, is_available, make, requirement in (
        ("cuLaunchKernel in C", shutil.which("cc"), lambda: {"C": in_c(folder)}, "a C compiler"),
        ("RawKernel", machine.has("cupy"), with_cupy, "CuPy"),
        ("Triton", has_triton(), with_triton, "Triton, and PyTorch with CUDA"),
    ):
        if is_available:
            found |= make()
        else:
            yield Skipped(f"launches against {peer}", f"that needs {requirement}")
    times = side_by_side(found, 10 * rounds)
    peers = {name: times[name] for name in ("RawKernel", "Triton") if name in times}
    if "C" in times:
        yield Row("GPU, launch", "µs", times["own"], "cuLaunchKernel in C", times["C"], 1.25, peers)
    for library, peer in (("PyTorch", "Triton"), ("CuPy", "RawKernel")):
        if peer in times:
            yield Row(
                f"GPU, launch on {library}", "µs", times[f"on {library}"], peer, times[peer], 1
            )
