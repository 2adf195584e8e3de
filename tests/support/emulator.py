"""A stand-in for the CUDA driver that runs the emitted C on the host, through the C++ compiler.

NVRTC still compiles every kernel, and all of warmjit's own launch path runs. The compiler's
sanitizer checks what the emitted code claims: no signed overflow, and aligned pointers.
"""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from warmjit._cuda_driver import device
from warmjit._targets.cuda import Cuda

_GUARD = 256
_COMPILE = [
    *"g++ -std=c++17 -fPIC -ffp-contract=off -w -pipe".split(),
    "-fsanitize=signed-integer-overflow,alignment,shift-exponent",
]
# By the driver's numbers: multiprocessors, and shared memory for a block.
_ATTRIBUTES = {16: 4, 97: 227 * 1024}


@functools.cache
def _header():
    """A folder with emulator.h precompiled, which is most of what a kernel would take."""
    folder = tempfile.TemporaryDirectory()
    header = shutil.copy(Path(__file__).with_name("emulator.h"), folder.name)
    subprocess.run([*_COMPILE, "-x", "c++-header", header], check=True)
    return header, folder


class EmulatedDevice:
    arch = "sm_90"
    attribute = staticmethod(_ATTRIBUTES.get)

    def __init__(self, folder):
        self.folder = folder
        self.sources = {}
        self.memory = {}
        self.downloads = 0
        self._kernels = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def call(self, name, *args):
        getattr(self, name)(*args)

    def get(self, _, name, *args):
        return getattr(self, name)(*args)

    def cuMemAlloc_v2(self, size):
        block = np.full(size + 2 * _GUARD, 0xAB, np.uint8)
        self.memory[block.ctypes.data + _GUARD] = block
        return block.ctypes.data + _GUARD

    def cuMemFree_v2(self, address):
        self.memory.pop(address)

    def cuMemcpyHtoD_v2(self, target, source, size):
        ctypes.memmove(target, source, size)

    def cuMemcpyDtoH_v2(self, target, source, size):
        self.downloads += 1
        ctypes.memmove(target, source, size)

    def cuCtxSynchronize(self):
        for block in self.memory.values():
            assert (block[:_GUARD] == 0xAB).all() and (block[-_GUARD:] == 0xAB).all()

    def cuModuleLoadData(self, cubin):
        # emulator.h has its own versions of what is written in PTX, and of dynamic shared memory.
        parts = self.sources[cubin].split("\n\n")
        text = "\n\n".join(p for p in parts if not re.search(r"\basm\b.*;\"|^extern __shared__", p))
        bound, symbol, header = re.search(
            r"__global__ void (?:__launch_bounds__\((\d+).*?\) )?(\w+)\((.*)\)", text
        ).groups()
        kinds = [part.rpartition(" ")[0] for part in re.split(r", (?!\d)", header) if part]
        kinds = [kind.removesuffix(" __restrict__") for kind in kinds]
        fields = "".join(f"{kind} p{n};" for n, kind in enumerate(kinds))
        text += f"""
            struct Parameters {{ {fields} }};
            extern "C" void** unpack(Parameters* p) {{
                static void* pointers[{len(kinds) + 1}];
                {"".join(f"pointers[{n}] = &p->p{n};" for n in range(len(kinds)))}
                return pointers;
            }}
            void run_thread() {{
                {symbol}({", ".join(f"*({kind}*)parameters[{n}]" for n, kind in enumerate(kinds))});
            }}"""
        path = self.folder / f"kernel{len(self._kernels)}.so"
        command = [*_COMPILE, "-include", _header()[0], "-c", "-x", "c++", "-", "-o", f"{path}.o"]
        subprocess.run(command, input=text.encode(), check=True)
        subprocess.run(
            ["gcc", "-shared", "-Wl,-Bsymbolic", f"{path}.o", "-lm", "-o", path], check=True
        )
        library = ctypes.CDLL(str(path))
        library.unpack.restype = ctypes.c_void_p
        library.max_threads, library.max_shared = int(bound or 1024), 48 * 1024
        self._kernels.append(library)
        return library

    def cuModuleGetFunction(self, module, _):
        return module

    def cuModuleGetGlobal_v2(self, _, module, name):
        return ctypes.addressof(ctypes.c_char.in_dll(module, name.decode()))

    def cuFuncGetAttribute(self, number, function):
        return {0: function.max_threads, 1: 0}[number]

    def cuFuncSetAttribute(self, function, _, size):
        function.max_shared = size

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, *_):
        return 2

    def cuLaunchKernel(self, function, *args):
        pointers = function.unpack(ctypes.c_void_p(args[-1] and args[-1][1]))
        self._launch(function, ctypes.c_void_p(pointers), False, *args[:7])

    def cuLaunchCooperativeKernel(self, function, *args):
        self._launch(function, args[-1], True, *args[:7])

    def _launch(self, function, *args):
        assert args[-1] <= function.max_shared
        function.launch(*args)
        assert ctypes.c_char_p.in_dll(function, "trouble").value is None


def install(monkeypatch, folder):
    emulated = EmulatedDevice(folder)
    load = Cuda.load

    def load_with_source(self, record, program):
        emulated.sources[record.artifacts["cubin"]] = record.artifacts["cuda"].decode()
        return load(self, record, program)

    monkeypatch.setattr(device, "_device", emulated)
    monkeypatch.setattr(Cuda, "load", load_with_source)
    return emulated
