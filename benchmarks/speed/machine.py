"""Detects the hardware and the packages that the benchmarks can use."""

import functools
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_PEERS = ("numba-cuda", "cupy-cuda13x", "torch", "triton")
_PACKAGES = ("numpy", "numba", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12", "wgpu", *_PEERS)


def has(*modules):
    """Whether all of `modules` are installed."""
    return all(map(importlib.util.find_spec, modules))


@functools.cache
def has_gpu(backend="cuda"):
    """Whether `backend` has a device.

    A child process finds that out. If this process held the driver, the processes that are timed
    would start faster.
    """
    probe = f"from warmjit import gpu; raise SystemExit(not gpu.is_available({backend!r}))"
    return not subprocess.call([sys.executable, "-c", probe], cwd=ROOT)


def description():
    """Return the CPU, the GPU and the package versions, for the head of a report."""
    from warmjit._base.native import extension

    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    found = {"cpu": (models or [platform.processor()])[0], "cores": os.cpu_count()}
    if has_gpu() and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        found["gpu"] = subprocess.check_output(query, text=True).splitlines()[0]
    found |= {"python": platform.python_version(), "C extension": bool(extension)}
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    return found | {name: installed[name] for name in _PACKAGES if name in installed}


def nvrtc_wheel():
    """Return the wheel of NVRTC that warmjit compiles with for this machine's GPU, if any."""
    from warmjit._driver import nvrtc_wheels
    from warmjit._driver.runtime import devices

    return nvrtc_wheels.chosen(devices.at("cuda").arch)
