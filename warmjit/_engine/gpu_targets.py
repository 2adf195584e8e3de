"""The CUDA and Vulkan targets. A kernel has no target until a call names its architecture."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import ConfigError, Refusal, message
from warmjit._base.timeline import span
from warmjit._driver import nvrtc_wheels
from warmjit._driver.runtime import arguments
from warmjit._driver.runtime.launch import Launcher
from warmjit._program import options
from warmjit._program.architectures import CudaArch, GpuArch
from warmjit._program.freezing import Describer
from warmjit._program.function import Function
from warmjit._program.kernel_manifests import CudaManifest, VulkanManifest
from warmjit._program.program import Program
from warmjit._program.request import CompileResult, Request

if TYPE_CHECKING:
    from warmjit._cache.entry_file import StoredEntry
    from warmjit._engine.target import Target


class KernelDescriber(Describer):
    """Lets a kernel call functions written for numba. A kernel ignores numba's extensions."""

    def enters_only_object_mode(self, values: Iterable[object]) -> bool:
        """Whether `objmode` is the one context manager of numba's among these values."""
        if "numba" not in sys.modules:
            return False
        from warmjit._numba import object_mode

        return object_mode.enters_only_object_mode(values)

    def is_plain_callee(self, function: FunctionType) -> bool:
        """Whether a Python function has been given to numba's `register_jitable`."""
        if "numba" not in sys.modules:
            return False
        from warmjit._numba import jitable

        return jitable.is_registered(function)

    def function_of(self, dispatcher: Any, is_adopted: bool) -> Function:
        """Describe a function that numba has decorated. Raises Uncacheable."""
        if isinstance(dispatcher, FunctionType):
            return Function(dispatcher, options=options.complete("cpu", {}))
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
        return Cuda(arch) if isinstance(arch, CudaArch) else Vulkan()

    def cpu_level(self, setting: str | None) -> None:
        """Return None, because kernels do not depend on the CPU."""

    def lower_levels(self, request: Request) -> Sequence[str]:
        """Return nothing, because `substitutes` finds a kernel's code for other GPUs."""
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

    def __init__(self, arch: CudaArch) -> None:
        self.arch = arch

    def toolchain(self) -> Mapping[str, str]:
        """Return the version of the NVRTC that would compile, if one of NVIDIA's wheels has it."""
        wheel = nvrtc_wheels.chosen(self.arch)
        return {"nvrtc": wheel.version} if wheel else {}

    def accepts(self, entry: StoredEntry, request: Request) -> bool:
        """Whether an installed wheel built the entry, and the launch's driver can run it.

        A machine without a wheel has no version to compare, so it takes any NVRTC's code.
        """
        toolchains = [{"nvrtc": wheel.version} for wheel in nvrtc_wheels.installed()]
        return (not toolchains or entry.toolchain in toolchains) and self.can_run(entry, request)

    def can_run(self, entry: StoredEntry, request: Request) -> bool:
        """Whether the GPU and the driver can run an entry, if the request is for a launch."""
        driver = request.call.context.driver
        if driver is None:
            return True
        from warmjit._driver.cuda import compatibility

        manifest = CudaManifest(**entry.manifest.for_loader)
        return compatibility.runnable_artifact(manifest, self.arch, driver) is not None

    def obstacle(self, request: Request) -> Refusal | None:
        """Return why nothing can be compiled for the GPU and the driver of a launch, if so."""
        driver = request.call.context.driver
        if driver is None or nvrtc_wheels.can_serve(self.arch, driver):
            return None
        from warmjit._driver.cuda import obstacles

        refusal = obstacles.to_compiling(self.arch, driver)
        if refusal and request.function.backend is None:
            return Refusal(refusal.what, f"{refusal.fix}\n{obstacles.OR_VULKAN}")
        return refusal

    def compile(self, request: Request) -> CompileResult:
        """Compile a request to PTX and a cubin."""
        if obstacle := self.obstacle(request):
            raise ConfigError(message(request.function.where, obstacle.what, obstacle.fix))
        with span("import"):
            from warmjit._codegen.cuda import compiler

        wheel = nvrtc_wheels.chosen(self.arch)
        return compiler.compile_request(request, wheel.library if wheel else None)

    def load(self, entry: StoredEntry, program: Program) -> Launcher:
        """Return a launcher, which loads the code into each device that it runs on."""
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
