"""numba.cuda's functions that report what the machine supports, and that steer a profiler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from warmjit._base.errors import DeviceError
from warmjit._driver.runtime import devices
from warmjit._driver.runtime.device import TITLES
from warmjit.gpu._numba_cuda.devices import Device, get_current_device, gpus


def detect() -> bool:
    """Print a description of each GPU of the chosen back end, and return whether any is supported.

    If there is no GPU at all, raise `CudaSupportError`.
    """
    found, supported = gpus.lst, 0
    print(f"Found {len(found)} {TITLES[found[0].backend]} devices")
    for device in found:
        obstacle = _obstacle(device)
        supported += obstacle is None
        verdict = f"[NOT SUPPORTED: {obstacle}]" if obstacle else "[SUPPORTED]"
        print(f"id {device.id}    {device.name}    {verdict}")
        for label, value in _facts(device).items():
            print(f"    {label}: {value}")
    print(f"Summary:\n\t{supported}/{len(found)} devices are supported")
    return bool(supported)


def _obstacle(device: Device) -> str | None:
    """Return why a GPU can run no kernel, if that is so."""
    refusal = device._open().why_unusable([])
    return refusal.what if refusal else None


def _facts(device: Device) -> dict[str, object]:
    facts: dict[str, object] = {"Driver": device._open().capabilities()["driver"]}
    if device.backend == "cuda":
        facts["Compute Capability"] = "{}.{}".format(*device.compute_capability)
        facts["PCI Bus ID"], facts["PCI Device ID"] = device.PCI_BUS_ID, device.PCI_DEVICE_ID
        facts["UUID"] = device.uuid
        facts["Watchdog"] = "Enabled" if device.KERNEL_EXEC_TIMEOUT else "Disabled"
    return facts


def cuda_error() -> str | None:
    """Return why there is no GPU, or None if there is one."""
    try:
        devices.current()
    except DeviceError as error:
        return str(error)
    return None


def is_supported_version() -> bool:
    """Whether the chosen GPU, its driver and the installed compiler can work together."""
    return cuda_error() is None and _obstacle(get_current_device()) is None


def is_float16_supported() -> bool:
    """Return True, as numba.cuda does. `Device.supports_float16` tells about one GPU."""
    return True


def is_bfloat16_supported() -> bool:
    """Whether kernels on the chosen GPU can compute with bfloat16."""
    return get_current_device().supports_bfloat16


def is_fp8_supported() -> bool:
    """Return False, since warmjit's kernels have no 8-bit floats."""
    return False


def profile_start() -> None:
    """Have a CUDA profiler, such as Nsight, start to collect. On Vulkan this does nothing."""
    _tell_profiler("cuProfilerStart")


def profile_stop() -> None:
    """Have a CUDA profiler stop collecting. On Vulkan this does nothing."""
    _tell_profiler("cuProfilerStop")


@contextlib.contextmanager
def profiling() -> Iterator[None]:
    """Return a context manager that has a CUDA profiler collect during its block."""
    profile_start()
    try:
        yield
    finally:
        profile_stop()


def _tell_profiler(function: str) -> None:
    if cuda := get_current_device()._on_cuda():
        cuda.ensure_started()
        cuda.context.call(function)
