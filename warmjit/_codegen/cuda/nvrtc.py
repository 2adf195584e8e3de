"""Calls NVRTC, NVIDIA's run-time compiler, which needs no GPU and no driver.

The calls go through ctypes: importing cuda-python's bindings takes longer than compiling a kernel,
and they might load another NVRTC than the one that the key names.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple

from warmjit._base import installing
from warmjit._base.errors import ConfigError, Refusal, message

if TYPE_CHECKING:
    from warmjit._program.linking import LinkableCode

_INVALID_OPTION = 5
#: A relative name would put the working folder into line information. For a name directly under
#: the root, NVRTC 13.5 reads memory that it has freed.
_FOLDER = b"/warmjit/"
_FOR_LINKER = ("--relocatable-device-code=true", "--dlink-time-opt")
_FIX_USER_CODE = (
    "correct that code. Its own headers are looked for beside it, and in the folders that "
    "NUMBA_CUDA_NVRTC_EXTRA_SEARCH_PATHS lists. The `link` extra has the CUDA toolkit's headers."
)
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

    #: Whether the PTX that `compile` returns is all that the kernel needs.
    has_whole_ptx = True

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
        with self._generated(text, arch, flags) as program:
            ptx, cubin = self._fetch(program, "PTX").value, self._fetch(program, "CUBIN").raw
            return Output(ptx, cubin, self._log(program))

    def compile_for_linker(self, text: str, arch: str, flags: Sequence[str]) -> bytes:
        """Like `compile`, but return code for link-time optimization."""
        with self._generated(text, arch, [*flags, *_FOR_LINKER]) as program:
            return self._fetch(program, "LTOIR").raw

    def compile_user_code(self, code: LinkableCode, arch: str, flags: Sequence[str]) -> bytes:
        """Like `compile_for_linker`, for the user's own CUDA C with its headers."""
        options = [each for each in self._options(arch, flags) if each != "--minimal"]
        # NVRTC looks for a missing header beside the file that includes it, which would escape the
        # key. So each file gets a folder that does not exist, and its own name only leads there.
        folder, headers = _FOLDER.decode(), {}
        for given, contents in code.headers.items():
            headers[given] = os.fsencode(f'#include "{folder}{given}"\n')
            headers[folder + given] = contents
        name = _FOLDER + os.fsencode(os.path.basename(code.name))
        with self._program(code.contents, name, headers) as program:
            if self._failed(program, arch, [*options, *_FOR_LINKER]):
                log = self._log(program).replace(folder, "")
                raise Refusal(f"NVRTC cannot compile {code.name}:\n{log}", _FIX_USER_CODE)
            return self._fetch(program, "LTOIR").raw

    def architectures(self) -> list[str]:
        """Return the architectures that this NVRTC compiles for, without their suffixes."""
        count = c_int()
        self._call("GetNumSupportedArchs", byref(count))
        numbers = (c_int * count.value)()
        self._call("GetSupportedArchs", numbers)
        return [f"sm_{number}" for number in numbers]

    def _options(self, arch: str, flags: Sequence[str]) -> list[str]:
        usual = [option for option, first in _OPTIONS.items() if self.version >= first]
        return [*dict.fromkeys([f"--gpu-architecture={arch}", *usual, *flags])]

    @contextlib.contextmanager
    def _generated(self, text: str, arch: str, flags: Sequence[str]) -> Iterator[c_void_p]:
        """Yield the compiled program of some generated code."""
        with self._program(text.encode(), _FOLDER + b"kernel.cu", {}) as program:
            if self._failed(program, arch, self._options(arch, flags)):
                fix = "unless the log names a limit that you can keep to, this is a bug in warmjit."
                raise Refusal(f"NVRTC refused the generated code:\n{self._log(program)}", fix)
            yield program

    @contextlib.contextmanager
    def _program(
        self, text: bytes, name: bytes, headers: Mapping[str, bytes]
    ) -> Iterator[c_void_p]:
        program, strings = c_void_p(), c_char_p * len(headers)
        contents, names = strings(*headers.values()), strings(*map(os.fsencode, headers))
        self._call("CreateProgram", byref(program), text, name, len(headers), contents, names)
        try:
            yield program
        finally:
            self._call("DestroyProgram", byref(program))

    def _failed(self, program: c_void_p, arch: str, options: Sequence[str]) -> bool:
        """Compile a program, and return whether it has errors. Refuse an unknown architecture."""
        array = (c_char_p * len(options))(*map(os.fsencode, options))
        status = self._library.nvrtcCompileProgram(program, len(options), array)
        if status == _INVALID_OPTION or (status and "--nv_arch" in self._log(program)):
            raise self._refusal_of(arch)
        return bool(status)

    def _log(self, program: c_void_p) -> str:
        return self._fetch(program, "ProgramLog").value.decode(errors="replace").strip()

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
