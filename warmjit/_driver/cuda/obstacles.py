"""Tells why the installed NVRTC cannot make code for a GPU and its driver, and what would help."""

from __future__ import annotations

import functools

from warmjit._base.errors import ConfigError, Refusal
from warmjit._driver import nvrtc_wheels
from warmjit._program.architectures import CudaArch, CudaVersion

_OLDEST_CAPABILITY = 50
#: The first release of NVIDIA's driver that runs the code of each major version of CUDA.
_DRIVER_RELEASES = {12: 525, 13: 580}
#: The advice that can follow any obstacle's own.
OR_VULKAN = "Or use Vulkan, with warmjit's `vulkan` extra and WARMJIT_GPU=vulkan."


def to_compiling(arch: CudaArch, driver: CudaVersion) -> Refusal | None:
    """Return why no kernel can be compiled for a GPU and its driver, or None if one can.

    This loads NVRTC only if no wheel provides it, or if the wheel is not known to support the GPU.
    """
    if refusal := of_hardware(arch, driver):
        return refusal
    wheel = nvrtc_wheels.chosen(arch)
    if wheel and nvrtc_wheels.supports(wheel.release, arch):
        release, is_supported = wheel.release, True
    elif loaded := _loaded(wheel and wheel.library):
        release, is_supported = loaded[0], arch._replace(suffix="").sm in loaded[1]
    else:
        return Refusal("compiling for CUDA needs NVRTC, which is missing.", install(arch, driver))
    name = "NVRTC {}.{}".format(*release)
    if not is_supported:
        return Refusal(f"{name} cannot compile for this GPU, {arch.sm}.", install(arch, driver))
    if release[0] > driver[0]:
        what = f"the NVIDIA driver runs CUDA {driver[0]}.{driver[1]}, and not the code of {name}."
        fix = f"update the driver to release {_DRIVER_RELEASES[release[0]]} or later"
        if nvrtc_wheels.supports((12, 9), arch):
            return Refusal(what, f"{fix}, or {install(arch, driver)}")
        return Refusal(what, f"{fix}.")
    return None


def of_hardware(arch: CudaArch, driver: CudaVersion) -> Refusal | None:
    """Return why no supported NVRTC at all could serve a GPU and its driver, if that is so."""
    if arch.capability < _OLDEST_CAPABILITY:
        what = f"this GPU is {arch.sm}, and CUDA kernels need sm_{_OLDEST_CAPABILITY} or later."
        return Refusal(what, "use a newer GPU.")
    if driver[0] < min(_DRIVER_RELEASES):
        what = f"the NVIDIA driver runs CUDA {driver[0]}.{driver[1]}, and kernels need CUDA 12."
        release = _DRIVER_RELEASES[13 if nvrtc_wheels.supports((13, 0), arch) else 12]
        return Refusal(what, f"update the driver to release {release} or later.")
    return None


def install(arch: CudaArch, driver: CudaVersion) -> str:
    """Return how to install the NVRTC that suits a GPU and its driver."""
    from warmjit._base import installing

    needs_12 = nvrtc_wheels.supports((12, 9), arch) and (
        driver[0] < 13 or not nvrtc_wheels.supports((13, 0), arch)
    )
    major, extra, package = (
        (12, "cuda12", "nvidia-cuda-nvrtc-cu12") if needs_12 else (13, "cuda", "nvidia-cuda-nvrtc")
    )
    if any(wheel.release[0] == major for wheel in nvrtc_wheels.installed()):
        return f"upgrade NVRTC: {installing.upgrade(f'{package}<{major + 1}')}"
    return f"install the `{extra}` extra: {installing.extra(extra)}"


@functools.cache
def _loaded(path: str | None) -> tuple[CudaVersion, list[str]] | None:
    """Load NVRTC, and return its version and its architectures. Return None if it is missing."""
    from warmjit._codegen.cuda.nvrtc import Nvrtc

    try:
        nvrtc = Nvrtc(path, "NVRTC")
    except ConfigError:
        return None
    return nvrtc.version, nvrtc.architectures()
