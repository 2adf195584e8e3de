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
import threading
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
# A compiled kernel keeps its launch in static variables.
_running = threading.Lock()


@functools.cache
def _header():
    """A folder with emulator.h precompiled, which is most of what a kernel would take."""
    folder = tempfile.TemporaryDirectory()
    header = shutil.copy(Path(__file__).with_name("emulator.h"), folder.name)
    subprocess.run([*_COMPILE, "-x", "c++-header", header], check=True)
    return header, folder


class EmulatedDevice(device.Device):
    """Everything runs at once. `log` shows the order that a real device would have been given."""

    arch = "sm_90"
    attribute = staticmethod(_ATTRIBUTES.get)

    def __init__(self, folder, index, sources):
        self.folder = folder
        self.index = index
        self.context = index + 1
        self.sources = sources
        self.memory = {}
        self.downloads = 0
        self.log = []
        self.failures = []
        self._kernels = []
        self._events = []
        pointer, status = ctypes.c_void_p, ctypes.c_int
        launch = ctypes.CFUNCTYPE(
            status, pointer, *[ctypes.c_uint] * 7, ctypes.c_size_t, pointer, ctypes.POINTER(pointer)
        )
        self._callbacks = {
            # Only the first device's context is current without being pushed.
            "cuCtxGetCurrent": ctypes.CFUNCTYPE(status, ctypes.POINTER(pointer))(
                lambda result: result.__setitem__(0, 1) or 0
            ),
            "cuCtxPushCurrent_v2": ctypes.CFUNCTYPE(status, pointer)(lambda c: c != self.context),
            "cuCtxPopCurrent_v2": ctypes.CFUNCTYPE(status, pointer)(lambda _: 0),
            "cuLaunchKernel": launch(self._launch_from_c),
        }

    def address_of(self, name):
        return ctypes.cast(self._callbacks[name], ctypes.c_void_p).value

    def _launch_from_c(self, *args):
        try:
            self.cuLaunchKernel(*args)
        except Exception as error:  # ctypes would only print it.
            self.failures.append(error)
        return 0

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

    def cuMemcpyDtoD_v2(self, target, source, size):
        ctypes.memmove(target, source, size)

    def cuPointerGetAttribute(self, _, address):
        for each in device._devices.values():
            if any(0 <= address - start < block.size for start, block in [*each.memory.items()]):
                return each.index
        raise AssertionError("no device has this address")

    def cuEventCreate(self, _):
        self._events.append(None)
        return len(self._events) - 1

    def cuEventRecord(self, event, stream):
        self._events[event] = stream

    def cuStreamWaitEvent(self, stream, event, _):
        self.log.append(f"{stream} waits for {self._events[event]}")

    def cuEventDestroy_v2(self, event):
        self._events[event] = None

    def cuStreamSynchronize(self, stream):
        self.log.append(f"synchronize {stream}")

    def cuCtxSynchronize(self):
        self.log.append("synchronize")
        for block in [*self.memory.values()]:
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
        path = self.folder / f"kernel{self.index}_{len(self._kernels)}.so"
        command = [*_COMPILE, "-include", _header()[0], "-c", "-x", "c++", "-", "-o", f"{path}.o"]
        subprocess.run(command, input=text.encode(), check=True)
        subprocess.run(
            ["gcc", "-shared", "-Wl,-Bsymbolic", f"{path}.o", "-lm", "-o", path], check=True
        )
        library = ctypes.CDLL(str(path))
        library.unpack.restype = ctypes.c_void_p
        library.max_threads, library.max_shared = int(bound or 1024), 48 * 1024
        self._kernels.append(library)
        return len(self._kernels)

    def cuModuleGetFunction(self, module, _):
        return module

    def cuModuleGetGlobal_v2(self, _, module, name):
        return ctypes.addressof(ctypes.c_char.in_dll(self._kernels[module - 1], name.decode()))

    def cuFuncGetAttribute(self, number, function):
        return {0: self._kernels[function - 1].max_threads, 1: 0}[number]

    def cuFuncSetAttribute(self, function, _, size):
        self._kernels[function - 1].max_shared = size

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, *_):
        return 2

    def cuLaunchKernel(self, function, *args):
        library, extra = self._kernels[function - 1], args[-1]
        with _running:
            pointers = library.unpack(ctypes.c_void_p(extra[1] if extra else None))
            self._launch(library, ctypes.c_void_p(pointers), False, *args[:8])

    def cuLaunchCooperativeKernel(self, function, *args):
        with _running:
            self._launch(self._kernels[function - 1], args[-1], True, *args[:8])

    def _launch(self, library, *args):
        *args, stream = args
        self.log.append(f"launch on {stream}")
        assert args[-1] <= library.max_shared
        library.launch(*args)
        assert ctypes.c_char_p.in_dll(library, "trouble").value is None


def install(monkeypatch, folder):
    """Two devices, of which warmjit's own arrays use the first."""
    sources = {}
    devices = [EmulatedDevice(folder, index, sources) for index in range(2)]
    load = Cuda.load

    def load_with_source(self, record, program):
        sources[record.artifacts["cubin"]] = record.artifacts["cuda"].decode()
        return load(self, record, program)

    monkeypatch.setattr(device, "_devices", dict(enumerate(devices)))
    monkeypatch.setattr(Cuda, "load", load_with_source)
    return devices
