"""Runs the emitted C on the host, through the C++ compiler.

NVRTC still compiles every kernel. The compiler's sanitizer checks what the emitted code claims: no
signed overflow, and aligned pointers.
"""

import ctypes
import functools
import itertools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

_COMPILE = [
    *"g++ -std=c++17 -fPIC -ffp-contract=off -w -pipe".split(),
    "-fsanitize=signed-integer-overflow,alignment,shift-exponent",
]
_numbers = itertools.count()


@functools.cache
def _header():
    """A folder with emulator.h precompiled, which is most of what a kernel would take."""
    folder = tempfile.TemporaryDirectory()
    header = shutil.copy(Path(__file__).with_name("emulator.h"), folder.name)
    subprocess.run([*_COMPILE, "-x", "c++-header", header], check=True)
    return header, folder


def _new_path():
    return Path(_header()[0]).with_name(f"kernel{next(_numbers)}.so")


@functools.cache
def _built(source):
    # emulator.h has its own versions of what is written in PTX, and of dynamic shared memory.
    parts = source.split("\n\n")
    text = "\n\n".join(
        p for p in parts if not re.search(r"\basm\b.*;[ }]*\"|^extern __shared__", p)
    )
    text = re.sub(r"(?m)^INLINE f16 (f16_\w+)", r"#undef \1\n\g<0>", text)  # An old GPU's own.
    bound, symbol, header = re.search(
        r"__global__ void (?:__launch_bounds__\((\d+).*?\) )?(\w+)\((.*)\)", text
    ).groups()
    kinds = [part.rpartition(" ")[0] for part in re.split(r", (?!\d)", header) if part]
    kinds = [kind.removesuffix(" __restrict__") for kind in kinds]
    text += f"""
        struct Parameters {{ {"".join(f"{kind} p{n};" for n, kind in enumerate(kinds))} }};
        extern "C" const int places[] = {{
            {"".join(f"__builtin_offsetof(Parameters, p{n}), " for n in range(len(kinds)))}
            {"".join(f"sizeof(Parameters::p{n}), " for n in range(len(kinds)))} 0
        }};
        void run_thread() {{
            {symbol}({", ".join(f"*({kind}*)parameters[{n}]" for n, kind in enumerate(kinds))});
        }}"""
    path = _new_path()
    command = [*_COMPILE, "-include", _header()[0], "-c", "-x", "c++", "-", "-o", f"{path}.o"]
    subprocess.run(command, input=text.encode(), check=True)
    subprocess.run(["gcc", "-shared", "-Wl,-Bsymbolic", f"{path}.o", "-lm", "-o", path], check=True)
    return path, int(bound or 1024), [kind.endswith("*") for kind in kinds]


class Kernel:
    def __init__(self, source):
        path, self.max_threads, self.are_pointers = _built(source)
        self.max_shared = 48 * 1024
        # A copy, so that it has variables of its own.
        self.library = ctypes.CDLL(str(shutil.copy(path, _new_path())))
        count = len(self.are_pointers)
        places = (ctypes.c_int * (2 * count)).in_dll(self.library, "places")
        #: The offset and the size of each parameter.
        self.places = list(zip(places[:count], places[count:], strict=True))

    def address_of(self, name):
        return ctypes.addressof(ctypes.c_char.in_dll(self.library, name))

    def run(self, parameters, is_cooperative, geometry):
        buffers = [ctypes.create_string_buffer(each, 16) for each in parameters]
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        self.library.launch(pointers, is_cooperative, *geometry)
        assert ctypes.c_char_p.in_dll(self.library, "complaint").value is None
