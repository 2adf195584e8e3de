"""NVIDIA's rules for which compiled code a GPU and its driver can run."""

from __future__ import annotations

from typing import Literal

from warmjit._driver import nvrtc_wheels
from warmjit._program.architectures import CudaArch, CudaVersion
from warmjit._program.kernel_manifests import CudaManifest

#: The GPUs of Tegra systems, which share no cubins with any other GPU.
_TEGRA = frozenset([53, 62, 72, 87, 88, 101, 110])
#: CUDA 13 renamed this capability to 110, so its PTX is not that of an older GPU.
_RENAMED = 101
#: The first capability in which the threads of a warp are scheduled independently.
_VOLTA = 70
#: The first capability that has each suffix.
_SUFFIXES = {"": 0, "a": 90, "f": 100}


def runnable_artifact(
    manifest: CudaManifest, gpu: CudaArch, driver: CudaVersion
) -> Literal["cubin", "ptx"] | None:
    """Return the artifact of an entry that a GPU and its driver can run, if there is one.

    A driver runs the cubins of any NVRTC up to its own major version. It compiles PTX only if that
    is no newer than the driver itself.
    """
    built, nvrtc = CudaArch(manifest.capability, manifest.suffix), tuple(manifest.nvrtc)
    if runs_cubin(built, gpu) and nvrtc[0] <= driver[0]:
        return "cubin"
    # Older code keeps the older scheduling, under which the same source can hang or give other
    # results than if it were compiled for this GPU.
    changes_scheduling = built.capability < _VOLTA <= gpu.capability
    if manifest.has_whole_ptx and _runs_ptx(built, gpu) and nvrtc <= driver:
        return None if changes_scheduling and manifest.depends_on_scheduling else "ptx"
    return None


def runs_cubin(built: CudaArch, gpu: CudaArch) -> bool:
    """Whether a GPU runs the machine code of an architecture.

    Code with the suffix "a" serves one capability. Any other also serves the later capabilities of
    its major version, which are the family that the suffix "f" stands for.
    """
    if built.capability == gpu.capability:
        return True
    if built.suffix == "a" or not _TEGRA.isdisjoint((built.capability, gpu.capability)):
        return False
    return built.capability // 10 == gpu.capability // 10 and built.capability < gpu.capability


def _runs_ptx(built: CudaArch, gpu: CudaArch) -> bool:
    """Whether the PTX of an older architecture can be compiled for a GPU."""
    return not built.suffix and _RENAMED != built.capability < gpu.capability


def substitutes(gpu: CudaArch) -> list[CudaArch]:
    """Return the other architectures whose code may run on a GPU, with the best first.

    Cubins come before PTX, which the driver has to compile. Within each, newer comes before older.
    """
    capabilities = sorted({*nvrtc_wheels.FIRST_RELEASE, gpu.capability})
    every = [
        CudaArch(capability, suffix, gpu.is_indirect)
        for capability in reversed(capabilities)
        for suffix, first in _SUFFIXES.items()
        if capability >= first
    ]
    cubins = [arch for arch in every if runs_cubin(arch, gpu) and arch != gpu]
    return cubins + [arch for arch in every if _runs_ptx(arch, gpu) and arch not in cubins]
