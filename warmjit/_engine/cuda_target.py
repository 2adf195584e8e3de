"""The CUDA target."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Mapping
from typing import NamedTuple

from warmjit._cache.entry_file import Record
from warmjit._engine.gpu_targets import Gpu
from warmjit._program.request import Compiled, Request

_WHEEL = "nvidia_cuda_nvrtc-"


class Cuda(Gpu):
    name = "cuda"

    def toolchain(self) -> Mapping[str, str]:
        wheel = nvrtc_wheel()
        return {"nvrtc": wheel.version} if wheel else {}

    def accepts(self, record: Record, request: Request) -> bool:
        """Without NVIDIA's wheel to compare with, a machine runs cubins from any NVRTC."""
        return self.toolchain() in ({}, record.toolchain)

    def compile(self, request: Request, afresh: bool) -> Compiled:
        from warmjit._base.timeline import span

        with span("import"):
            from warmjit._codegen.cuda import compiler

        wheel = nvrtc_wheel()
        return compiler.compile_request(request, wheel.library if wheel else None)


class _Wheel(NamedTuple):
    version: str
    library: str


@functools.cache
def nvrtc_wheel() -> _Wheel | None:
    """NVIDIA's wheel, with the version read from the name of its metadata folder."""
    spec = importlib.util.find_spec("nvidia")
    for folder in (spec and spec.submodule_search_locations) or ():
        library = os.path.join(folder, "cu13", "lib", "libnvrtc.so.13")
        for name in sorted(os.listdir(os.path.dirname(folder))) if os.path.exists(library) else ():
            if name.startswith(_WHEEL) and name.endswith(".dist-info"):
                return _Wheel(name.removeprefix(_WHEEL).removesuffix(".dist-info"), library)
    return None
