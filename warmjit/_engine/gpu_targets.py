"""The CUDA and Vulkan targets. A kernel has no target until a call names its architecture."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._base.timeline import span
from warmjit._cache.entry_file import StoredEntry
from warmjit._driver.runtime import arguments
from warmjit._driver.runtime.launch import Launcher
from warmjit._program.architectures import GpuArch, VulkanArch
from warmjit._program.freezing import Describer
from warmjit._program.function import Function
from warmjit._program.kernel_manifests import CudaManifest, VulkanManifest
from warmjit._program.program import Program
from warmjit._program.request import CompileResult, Request

if TYPE_CHECKING:
    from warmjit._engine.target import Target

_WHEEL_PREFIX = "nvidia_cuda_nvrtc-"


class KernelDescriber(Describer):
    """Lets a kernel call functions written for numba. A kernel ignores numba's extensions."""

    def enters_only_object_mode(self, values: Iterable[object]) -> bool:
        """Whether `objmode` is the one context manager of numba's among these values."""
        if "numba" not in sys.modules:
            return False
        from warmjit._numba import object_mode

        return object_mode.enters_only_object_mode(values)

    def function_of(self, dispatcher: Any, is_adopted: bool) -> Function:
        """Describe a function that numba has decorated. Raises Uncacheable."""
        from warmjit._numba import dispatchers

        return dispatchers.function_of(dispatcher, is_adopted)


class Gpu:
    """The family of GPU targets, and what they share. `Target` describes the methods."""

    describer = KernelDescriber()
    token = staticmethod(arguments.token)
    describe = staticmethod(arguments.describe)
    stand_in = staticmethod(arguments.stand_in)

    def on(self, arch: GpuArch | None) -> Target:
        """Return the target that compiles for an architecture."""
        return Vulkan() if isinstance(arch, VulkanArch) else Cuda()

    def cpu_level(self, setting: str | None) -> None:
        """Return None, because kernels do not depend on the CPU."""

    def lower_levels(self, request: Request) -> Sequence[str]:
        """Return nothing, because a kernel's code serves one architecture."""
        return ()

    def key_parts(self, request: Request) -> Mapping[str, str]:
        """Return the architecture and the version, and source positions if the code has them."""
        version = "general" if request.is_fallback else "fast"
        parts = {"gpu": str(request.arch_name), "variant": version}
        options = request.function.options
        if options["lineinfo"] or options["debug"]:
            parts["lines"] = request.program.lines()
        if options["lineinfo"]:
            parts["files"] = request.program.files()
        return parts

    def conditions(self, entry: StoredEntry, request: Request) -> Mapping[str, str]:
        """Return nothing, because the key describes all that a kernel depends on."""
        return {}


class Cuda(Gpu):
    """The CUDA target, which compiles with NVRTC."""

    name = "cuda"

    def toolchain(self) -> Mapping[str, str]:
        """Return NVRTC's version, if NVIDIA's wheel provides it."""
        wheel = nvrtc_wheel()
        return {"nvrtc": wheel.version} if wheel else {}

    def accepts(self, entry: StoredEntry, request: Request) -> bool:
        """Whether NVRTC's version matches. A machine without the wheel runs any version's code."""
        return self.toolchain() in ({}, entry.toolchain)

    def compile(self, request: Request) -> CompileResult:
        """Compile a request to PTX and a cubin."""
        with span("import"):
            from warmjit._codegen.cuda import compiler

        wheel = nvrtc_wheel()
        return compiler.compile_request(request, wheel.library if wheel else None)

    def load(self, entry: StoredEntry, program: Program) -> Launcher:
        """Return a launcher, which loads the cubin into each device that it runs on."""
        return Launcher(program, entry.artifacts, CudaManifest(**entry.manifest.for_loader))


class Vulkan(Gpu):
    """The Vulkan target. Its compiler is warmjit itself."""

    name = "vulkan"

    def toolchain(self) -> Mapping[str, str]:
        """Return nothing, because no other compiler takes part."""
        return {}

    def accepts(self, entry: StoredEntry, request: Request) -> bool:
        """Return True, because the lookup covers all that the code depends on."""
        return True

    def compile(self, request: Request) -> CompileResult:
        """Compile a request to SPIR-V."""
        with span("import"):
            from warmjit._codegen.vulkan import compiler

        return compiler.compile_request(request)

    def load(self, entry: StoredEntry, program: Program) -> Launcher:
        """Return a launcher, which loads the SPIR-V into each device that it runs on."""
        return Launcher(program, entry.artifacts, VulkanManifest(**entry.manifest.for_loader))


class NvrtcWheel(NamedTuple):
    """NVIDIA's wheel of NVRTC: its version, and the path of its shared library."""

    version: str
    library: str


@functools.cache
def nvrtc_wheel() -> NvrtcWheel | None:
    """Find NVIDIA's wheel, and read its version from the name of its metadata folder."""
    spec = importlib.util.find_spec("nvidia")
    for folder in (spec and spec.submodule_search_locations) or ():
        library = os.path.join(folder, "cu13", "lib", "libnvrtc.so.13")
        if not os.path.exists(library):
            continue
        for name in sorted(os.listdir(os.path.dirname(folder))):
            if name.startswith(_WHEEL_PREFIX) and name.endswith(".dist-info"):
                version = name.removeprefix(_WHEEL_PREFIX).removesuffix(".dist-info")
                return NvrtcWheel(version, library)
    return None
