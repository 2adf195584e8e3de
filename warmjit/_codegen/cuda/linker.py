"""Links generated CUDA C with the user's own code, through cuda-python's nvJitLink.

CUDA C is optimized at link time, so that a call of the user's function is inlined.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from warmjit._base import installing
from warmjit._base.errors import ConfigError, Refusal, message
from warmjit._codegen.cuda.nvrtc import Nvrtc, Output
from warmjit._program.linking import LinkableCode

#: nvJitLink's name for each format. CUDA C is compiled to the first.
_INPUT_TYPES = {
    "ltoir": "LTOIR",
    "ptx": "PTX",
    "cubin": "CUBIN",
    "fatbin": "FATBIN",
    "o": "OBJECT",
    "a": "LIBRARY",
}
#: The linker's options for NVRTC's. It generates the code, so it must be told too.
_OPTIONS = {
    "--fmad=false": ["-fma=0"],
    "--use_fast_math": ["-ftz=1", "-prec-div=0", "-prec-sqrt=0"],
    "--generate-line-info": ["-lineinfo"],
    "--ptxas-options=--opt-level=0": ["-Xptxas=-O0"],
}
_FIX = "define each declared function once, with the declared types, in the code given to `link`."


class _Input(NamedTuple):
    """One input of the linker, whose `kind` is a key of `_INPUT_TYPES`."""

    kind: str
    name: str
    contents: bytes


class Linker:
    """A compiler of generated CUDA C, like `Nvrtc`, that links the user's code into the result."""

    def __init__(self, nvrtc: Nvrtc, code: Sequence[LinkableCode], where: str) -> None:
        """Load nvJitLink, or raise a `ConfigError` that points at `where`."""
        self._nvrtc, self._code = nvrtc, code
        try:
            from cuda.bindings import nvjitlink

            #: The version of the assembler, which is the linker's own.
            self.version: tuple[int, int] = nvjitlink.version()
        except (ImportError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            what = f"linking needs cuda-python and nvJitLink, which are missing ({reason})."
            raise ConfigError(message(where, what, installing.extra("link"))) from None
        if self.version[0] != nvrtc.version[0] or self.version < nvrtc.version:
            own, needed = ("{}.{}".format(*each.version) for each in (self, nvrtc))
            what = f"nvJitLink {own} cannot link the code of NVRTC {needed}."
            fix = f"install the cuda-bindings and the nvJitLink of CUDA {needed}."
            raise ConfigError(message(where, what, fix))
        self._library: Any = nvjitlink
        #: Whether the PTX that `compile` returns includes the user's code.
        self.has_whole_ptx = all(each.kind in ("cu", "ltoir") for each in code)

    def compile(self, text: str, arch: str, flags: Sequence[str]) -> Output:
        """Compile and link for an architecture such as "sm_90". Raise a `Refusal` on failure."""
        inputs = [_Input("ltoir", "kernel", self._nvrtc.compile_for_linker(text, arch, flags))]
        inputs += [self._input(each, arch, flags) for each in self._code]
        options = [f"-arch={arch}", "-lto", "-no-cache"]
        options += [option for flag in flags for option in _OPTIONS.get(flag, [])]
        options += [flag[1:] for flag in flags if flag.startswith("--maxrregcount")]
        cubin, log = self._link(inputs, [*options, "-verbose"], "linked_cubin")
        if self.has_whole_ptx:
            ptx = self._link(inputs, [*options, "-ptx"], "linked_ptx")[0].rstrip(b"\0")
        else:
            ptx = self._nvrtc.compile(text, arch, [*flags, "--relocatable-device-code=true"]).ptx
        return Output(ptx, cubin, log)

    def _input(self, code: LinkableCode, arch: str, flags: Sequence[str]) -> _Input:
        if code.kind != "cu":
            return _Input(code.kind, code.name, code.contents)
        flags = [*flags, *(f"--include-path={folder}" for folder in _header_folders())]
        return _Input("ltoir", code.name, self._nvrtc.compile_user_code(code, arch, flags))

    def _link(self, inputs: list[_Input], options: list[str], part: str) -> tuple[bytes, str]:
        """Return one part of the linked program, and the linker's log."""
        library = self._library
        handle = library.create(len(options), options)
        try:
            for kind, name, contents in inputs:
                input_type = getattr(library.InputType, _INPUT_TYPES[kind])
                library.add_data(handle, input_type, contents, len(contents), name)
            library.complete(handle)
            # Some versions only log a symbol that is defined twice, and keep either definition.
            if not self._log(handle, "error_log"):
                return self._fetch(handle, part), self._log(handle, "info_log")
            reason = self._log(handle, "error_log")
        except library.nvJitLinkError as error:
            reason = self._log(handle, "error_log") or str(error)
        finally:
            library.destroy(handle)
        raise Refusal(f"the kernel cannot be linked:\n{reason}", _FIX)

    def _log(self, handle: int, part: str) -> str:
        return self._fetch(handle, part).rstrip(b"\0").decode(errors="replace").strip()

    def _fetch(self, handle: int, part: str) -> bytes:
        buffer = bytearray(getattr(self._library, f"get_{part}_size")(handle))
        if buffer:
            getattr(self._library, f"get_{part}")(handle, buffer)
        return bytes(buffer)


def _header_folders() -> list[str]:
    """Return the folders of the CUDA toolkit's headers, as far as those are installed."""
    from cuda.pathfinder import find_nvidia_header_directory

    # CUDA 12's wheels have the folder `crt`, which mma.h needs, with nvcc's headers.
    folders = (find_nvidia_header_directory(name) for name in ("cudart", "cccl", "nvcc"))
    return [os.fspath(folder) for folder in folders if folder]
