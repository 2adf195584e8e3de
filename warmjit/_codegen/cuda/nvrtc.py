"""Calls NVRTC, NVIDIA's run-time compiler, which needs no GPU and no driver.

The calls go through ctypes: importing cuda-python's bindings takes longer than compiling a kernel,
and they might load another NVRTC than the one that the key names.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from warmjit._base import installing
from warmjit._base.errors import ConfigError, Refusal, message

_INVALID_OPTION = 5
#: A relative name would put the working folder into line information. For a name directly under
#: the root, NVRTC 13.5 reads memory that it has freed.
_NAME = b"/warmjit/kernel.cu"
#: The options of every compile, each with the first version that has it.
_OPTIONS = {
    "--std=c++17": (12, 0),
    "--minimal": (12, 4),  # Textures and the runtime's API take a sixth of a small kernel's time.
    "--ptxas-options=--verbose": (12, 0),
    "--no-cache": (12, 9),  # NVRTC's own cache would start the driver, and duplicate ours.
}
#: The start of the file name of NVRTC's library of built-ins, on Linux and on Windows.
_BUILTINS = ("libnvrtc-builtins.so.", "nvrtc-builtins64_")


class Output(NamedTuple):
    """What NVRTC makes of one program. The log includes the assembler's use of resources."""

    ptx: bytes
    cubin: bytes
    log: str


class Nvrtc:
    """The loaded NVRTC library."""

    def __init__(self, path: str | None, where: str) -> None:
        """Load the library at `path`, or raise a `ConfigError` that points at `where`.

        `path` leads into NVIDIA's wheel. If it is None, cuda-python looks for another NVRTC.
        """
        try:
            self._library, self.version = _load(path)
        except (ImportError, RuntimeError, OSError) as error:
            reason = str(error).partition("\n")[0]
            what = f"compiling for CUDA needs NVRTC 12 or 13, which is missing ({reason})."
            fix = installing.extra("cuda")
            raise ConfigError(message(where, what, fix)) from None

    def compile(self, text: str, arch: str, flags: Sequence[str]) -> Output:
        """Compile CUDA C for an architecture such as "sm_90". Raise a `Refusal` on failure."""
        usual = [option for option, first in _OPTIONS.items() if self.version >= first]
        options = [option.encode() for option in (f"--gpu-architecture={arch}", *usual, *flags)]
        array = (c_char_p * len(options))(*options)
        program = c_void_p()
        self._call("CreateProgram", byref(program), text.encode(), _NAME, 0, None, None)
        try:
            status = self._library.nvrtcCompileProgram(program, len(options), array)
            log = self._fetch(program, "ProgramLog").value.decode(errors="replace").strip()
            if status == _INVALID_OPTION or (status and "--nv_arch" in log):
                raise self._refusal_of(arch)
            if status:
                fix = "unless the log names a limit that you can keep to, this is a bug in warmjit."
                raise Refusal(f"NVRTC refused the generated code:\n{log}", fix)
            return Output(self._fetch(program, "PTX").value, self._fetch(program, "CUBIN").raw, log)
        finally:
            self._call("DestroyProgram", byref(program))

    def architectures(self) -> list[str]:
        """Return the architectures that this NVRTC compiles for, without their suffixes."""
        count = c_int()
        self._call("GetNumSupportedArchs", byref(count))
        numbers = (c_int * count.value)()
        self._call("GetSupportedArchs", numbers)
        return [f"sm_{number}" for number in numbers]

    def _refusal_of(self, arch: str) -> Refusal:
        major, minor = self.version
        fix = f"choose among: {', '.join(self.architectures())}."
        if major > 12:
            fix += f" sm_50 to sm_72 need the `cuda12` extra: {installing.extra('cuda12')}"
        return Refusal(f"the installed NVRTC, {major}.{minor}, cannot compile for {arch}.", fix)

    def _fetch(self, program: c_void_p, part: str) -> ctypes.Array[ctypes.c_char]:
        size = c_size_t()
        self._call(f"Get{part}Size", program, byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        self._call(f"Get{part}", program, buffer)
        return buffer

    def _call(self, name: str, *args: Any) -> None:
        if status := self._library[f"nvrtc{name}"](*args):
            raise Refusal(f"nvrtc{name} failed with status {status}.", "reinstall NVRTC.")


@functools.cache
def _load(path: str | None) -> tuple[ctypes.CDLL, tuple[int, int]]:
    if path is None:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = load_nvidia_dynamic_lib("nvrtc").abs_path
    # NVRTC opens its library of built-ins by name, and may not look in its own folder.
    folder = os.path.dirname(path or "")
    for name in os.listdir(folder) if folder else ():
        if name.startswith(_BUILTINS):
            ctypes.CDLL(os.path.join(folder, name))
    library, major, minor = ctypes.CDLL(path), c_int(), c_int()
    library.nvrtcVersion(byref(major), byref(minor))
    if major.value not in (12, 13):
        raise OSError(f"found {major.value}.{minor.value}")
    return library, (major.value, minor.value)
