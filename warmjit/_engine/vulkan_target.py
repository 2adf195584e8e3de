"""The Vulkan target. Its compiler is warmjit itself, so it has no toolchain."""

from __future__ import annotations

from collections.abc import Mapping

from warmjit._cache.entry_file import Record
from warmjit._engine.gpu_targets import Gpu
from warmjit._program.request import Compiled, Request


class Vulkan(Gpu):
    name = "vulkan"

    def toolchain(self) -> Mapping[str, str]:
        return {}

    def accepts(self, record: Record, request: Request) -> bool:
        return True

    def compile(self, request: Request, afresh: bool) -> Compiled:
        from warmjit._base.timeline import span

        with span("import"):
            from warmjit._codegen.vulkan import compiler

        return compiler.compile_request(request)
