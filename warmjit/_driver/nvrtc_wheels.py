"""Finds NVIDIA's wheels of NVRTC, and chooses among them, without loading any.

NVRTC 12 and 13 are separate packages, so an environment can have both, as beside PyTorch.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from typing import NamedTuple

from warmjit._program.architectures import CudaArch, CudaVersion


class NvrtcWheel(NamedTuple):
    """One of NVIDIA's wheels of NVRTC: its version, and the path of its shared library."""

    version: str
    library: str

    @property
    def release(self) -> CudaVersion:
        """The major and the minor version."""
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)


class _Layout(NamedTuple):
    """Where a wheel puts its files. The libraries' paths are relative to the package `nvidia`."""

    metadata_prefix: str
    on_linux: str
    on_windows: str


_LAYOUTS = (
    _Layout(
        "nvidia_cuda_nvrtc_cu12-12.",
        "cuda_nvrtc/lib/libnvrtc.so.12",
        "cuda_nvrtc/bin/nvrtc64_120_0.dll",
    ),
    _Layout("nvidia_cuda_nvrtc-13.", "cu13/lib/libnvrtc.so.13", "cu13/bin/{}/nvrtc64_130_0.dll"),
)
#: The release of NVRTC from which on each capability is known to be supported.
FIRST_RELEASE = {
    **dict.fromkeys((50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90), (12, 0)),
    **dict.fromkeys((100, 101, 120), (12, 8)),
    **dict.fromkeys((103, 121), (12, 9)),
    **dict.fromkeys((88, 110), (13, 0)),
    107: (13, 5),
}


def supports(release: CudaVersion, arch: CudaArch) -> bool:
    """Whether a release of NVRTC is known to compile for an architecture.

    For a GPU that is newer than this module, only the library itself can tell.
    """
    first = FIRST_RELEASE.get(arch.capability)
    is_dropped = release >= (13, 0) and (arch.capability < 75 or arch.capability == 101)
    lacks_families = arch.suffix == "f" and release < (12, 9)
    return first is not None and release >= first and not is_dropped and not lacks_families


def can_serve(arch: CudaArch, driver: CudaVersion) -> bool:
    """Whether an installed wheel is known to make code that a GPU and its driver run."""
    return any(
        supports(each.release, arch) and each.release[0] <= driver[0] for each in installed()
    )


def chosen(arch: CudaArch) -> NvrtcWheel | None:
    """Return the wheel that compiles for an architecture on this machine, if any is installed.

    Among those that support the architecture, it is the newest whose code the driver runs. With no
    such driver it is the oldest, whose code runs on the most drivers.
    """
    wheels = installed()
    able = [wheel for wheel in wheels if supports(wheel.release, arch)] or wheels[-1:]
    if len(able) > 1:
        from warmjit._driver.cuda import library

        driver = library.installed_version() or (0, 0)
        able = [wheel for wheel in able if wheel.release[0] <= driver[0]][-1:] or able
    return able[0] if able else None


@functools.cache
def installed() -> tuple[NvrtcWheel, ...]:
    """Return the wheels that are installed, with the oldest first."""
    spec = importlib.util.find_spec("nvidia")
    folders = [*((spec and spec.submodule_search_locations) or ())]
    return tuple(filter(None, (_find(layout, folders) for layout in _LAYOUTS)))


def _find(layout: _Layout, folders: list[str]) -> NvrtcWheel | None:
    """Find one wheel's library, and read its version from the name of its metadata folder."""
    path = layout.on_linux
    if sys.platform == "win32":
        path = layout.on_windows.format("arm64" if "ARM64" in sys.version else "x86_64")
    for folder in folders:
        library = os.path.join(folder, *path.split("/"))
        if not os.path.exists(library):
            continue
        for name in sorted(os.listdir(os.path.dirname(folder))):
            if name.startswith(layout.metadata_prefix) and name.endswith(".dist-info"):
                return NvrtcWheel(name.removesuffix(".dist-info").partition("-")[2], library)
    return None
