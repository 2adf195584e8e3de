"""What the GPU targets share. A kernel has no target until a call names its architecture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._cache.entry_file import Record
from warmjit._driver.runtime import arguments
from warmjit._driver.runtime.launch import Launcher
from warmjit._program import architectures
from warmjit._program.program import Program
from warmjit._program.request import Request

if TYPE_CHECKING:
    from warmjit._engine.target import Target


class Gpu:
    token = staticmethod(arguments.token)
    describe = staticmethod(arguments.describe)
    stand_in = staticmethod(arguments.stand_in)

    def on(self, arch: str | None) -> Target:
        if architectures.backend_of(str(arch)) == architectures.VULKAN:
            from warmjit._engine.vulkan_target import Vulkan

            return Vulkan()
        from warmjit._engine.cuda_target import Cuda

        return Cuda()

    def arch_for(self, cpu: str | None) -> str | None:
        return None

    def also_runs(self, request: Request) -> Sequence[str]:
        return ()

    def identity(self, request: Request) -> Mapping[str, str]:
        parts = {"gpu": str(request.arch), "variant": "general" if request.general else "fast"}
        options = request.program.root.function.options
        if options["lineinfo"] or options["debug"]:
            parts["lines"] = request.program.lines()
            if options["lineinfo"]:
                parts["files"] = request.program.files()
        return parts

    def conditions(self, record: Record, request: Request) -> Mapping[str, str]:
        return {}

    def load(self, record: Record, program: Program) -> Any:
        return Launcher(program, record.artifacts, record.manifest)
