"""A stand-in for the CUDA driver that runs the emitted C on the host, through the C++ compiler.

NVRTC still compiles every kernel, and all of warmjit's own launch path runs.
"""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np

from warmjit._cuda_driver import device
from warmjit._targets.cuda import Cuda

_SHIM = Path(__file__).with_name("emulator.h")
_GUARD = 256


class EmulatedDevice:
    arch = "sm_90"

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
        text = self.sources[cubin]
        symbol, header = re.search(r"__global__ void (\w+)\((.*)\)", text).groups()
        fields = [field for field in header.split(", ") if field]
        text += f"""
            struct Parameters {{ {"".join(field + ";" for field in fields)} }};
            void run_thread() {{
                auto p = (Parameters*)parameters;
                {symbol}({", ".join(f"p->p{i}" for i in range(len(fields)))});
            }}"""
        library = self.folder / f"kernel{len(self._kernels)}.so"
        flags = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-w"]
        command = ["g++", *flags, "-include", _SHIM, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=text.encode(), check=True)
        self._kernels.append(ctypes.CDLL(str(library)).launch)
        return len(self._kernels) - 1

    def cuModuleGetFunction(self, module, _):
        return module

    def cuLaunchKernel(self, function, *args):
        extra = args[-1]
        self._kernels[function](ctypes.c_void_p(extra and extra[1]), *args[:6])


def install(monkeypatch, folder):
    emulated = EmulatedDevice(folder)
    load = Cuda.load

    def load_with_source(self, record, program):
        emulated.sources[record.artifacts["cubin"]] = record.artifacts["cuda"].decode()
        return load(self, record, program)

    monkeypatch.setattr(device, "_device", emulated)
    monkeypatch.setattr(Cuda, "load", load_with_source)
    return emulated
