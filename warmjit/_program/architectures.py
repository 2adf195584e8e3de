"""The GPU architectures that a kernel can be compiled for.

Each has a text form, such as "sm_90" or "vulkan-64x1x1". Users write that form, and keys, entries
and journals store it.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

DEFAULT_BLOCK = (64, 1, 1)
MAX_THREADS = 1024
#: The fix for an error about text that `parse` does not accept.
USAGE = 'write it like "sm_90", "sm_90-indirect" or "vulkan".'

_CUDA = r"sm_(\d{1,9})([af]?)(-indirect)?"
_EXTENT = r"([1-9]\d{0,3})"
_VULKAN = rf"vulkan(?:-{_EXTENT}x{_EXTENT}x{_EXTENT}(?:\+([1-9]\d{{0,8}}))?)?"

#: The major and minor version of CUDA that NVRTC belongs to, or the newest that a driver runs.
CudaVersion = tuple[int, int]


class CudaArch(NamedTuple):
    """A CUDA compute capability, and the kind of launch that the code is for."""

    #: 90 for compute capability 9.0.
    capability: int
    #: "a" or "f" for NVIDIA's architecture-specific and family-specific features.
    suffix: str = ""
    #: Whether the code reads its grid from device memory.
    is_indirect: bool = False

    @property
    def backend(self) -> str:
        """The name of the back end, as `gpu.use` takes it."""
        return "cuda"

    @property
    def sm(self) -> str:
        """The name by which NVRTC knows the architecture."""
        return f"sm_{self.capability}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.sm}-indirect" if self.is_indirect else self.sm


class VulkanArch(NamedTuple):
    """A Vulkan workgroup. SPIR-V fixes its size and its shared memory at compile time."""

    block: tuple[int, ...] = DEFAULT_BLOCK
    #: The bytes of dynamic shared memory.
    shared_bytes: int = 0

    @property
    def backend(self) -> str:
        """The name of the back end, as `gpu.use` takes it."""
        return "vulkan"

    def __str__(self) -> str:
        text = "vulkan-" + "x".join(map(str, self.block))
        return f"{text}+{self.shared_bytes}" if self.shared_bytes else text


GpuArch = CudaArch | VulkanArch


def parse(text: object) -> GpuArch | None:
    """Return the architecture that a text names, or None if it names none."""
    if not isinstance(text, str):
        return None
    if cuda := re.fullmatch(_CUDA, text):
        return CudaArch(int(cuda[1]), cuda[2], is_indirect=bool(cuda[3]))
    if vulkan := re.fullmatch(_VULKAN, text):
        *extents, shared_bytes = vulkan.groups()
        block = tuple(map(int, extents)) if extents[0] else DEFAULT_BLOCK
        if math.prod(block) <= MAX_THREADS:
            return VulkanArch(block, int(shared_bytes or 0))
    return None


def retarget(recorded: GpuArch | None, wanted: str) -> GpuArch | None:
    """Return the architecture named `wanted`, for the same kind of launch as a recorded one.

    A plain "vulkan" keeps the recorded block, and a CUDA architecture keeps an indirect launch.
    """
    arch = parse(wanted)
    if wanted == "vulkan" and isinstance(recorded, VulkanArch):
        return recorded
    if isinstance(arch, CudaArch) and isinstance(recorded, CudaArch) and recorded.is_indirect:
        return arch._replace(is_indirect=True)
    return arch
