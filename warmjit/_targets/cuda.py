"""The CUDA target."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import Any

from warmjit._cache.record import Record
from warmjit._cuda_driver import arguments, launch
from warmjit._program.request import Compiled, Request
from warmjit._program.snapshot import Program

_WHEEL = "nvidia_cuda_nvrtc-"


class Cuda:
    name = "cuda"
    token = staticmethod(arguments.token)
    describe = staticmethod(arguments.describe)

    def identity(self, request: Request) -> Mapping[str, str]:
        return {"gpu": str(request.arch)}

    def toolchain(self) -> Mapping[str, str]:
        version = _nvrtc_version()
        return {"nvrtc": version} if version else {}

    def conditions(self, request: Request) -> Mapping[str, str]:
        return {}

    def accepts(self, record: Record, request: Request) -> bool:
        """With no NVRTC of its own, a machine runs cubins from any."""
        return not self.toolchain()

    def compile(self, request: Request) -> Compiled:
        from warmjit._codegen.cuda import compiler

        return compiler.compile_request(request)

    def load(self, record: Record, program: Program) -> Callable[..., Any]:
        where = program.root.function.where
        return launch.Launcher(where, record.artifacts["cubin"], record.manifest)


@functools.cache
def _nvrtc_version() -> str | None:
    """The version of NVIDIA's wheel, read from the name of its metadata folder."""
    spec = importlib.util.find_spec("nvidia")
    for folder in (spec and spec.submodule_search_locations) or ():
        try:
            names = os.listdir(os.path.dirname(folder))
        except OSError:
            continue
        for name in sorted(names):
            if name.startswith(_WHEEL) and name.endswith(".dist-info"):
                return name.removeprefix(_WHEEL).removesuffix(".dist-info")
    return None
