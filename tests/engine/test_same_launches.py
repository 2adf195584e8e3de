"""For random arguments, the extension asks of the driver just what Python asks. Nothing runs."""

import ctypes
import random
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from support.borrowed import FakeCupy
from support.emulator.streams import put
from support.kernels import kernel_of

from warmjit import WarmjitError, gpu
from warmjit._driver.cuda.module import CudaModule

INTEGERS = [0, 5, -1, 127, 128, 261, 2**30 - 1, 2**30, 2**31, 2**32 + 5, 2**63, 2**64 - 1]
NUMBERS = [*INTEGERS, True, 0.1, -0.0, 1e300, 1j, np.float16(2), np.uint16(2), np.int8(-2)]
GEOMETRIES = [(1, 1)] * 6 + [(2**21 - 1, 512), (2**21, 512), (0, 1), (1, 1024), (1, 1, 0, 64)]


@pytest.fixture
def compare(emulated_gpu, monkeypatch):
    """Runs a kernel both ways, and tells whether the extension did the launch by itself."""
    asked, layouts, in_python = [], [], []

    def launch(function, *args):
        layout, extra = layouts[function - 1], (ctypes.c_size_t * 2).from_address(args[-1])
        numbers = struct.unpack(layout, ctypes.string_at(extra[1], struct.calcsize(layout)))
        asked.append((emulated_gpu.device.index, function, args[:8], repr(numbers)))

    def load(module, device, cubin, manifest, bounds, original=CudaModule.__init__):
        layouts.append("".join(manifest.layout))
        original(module, device, cubin, manifest, bounds)

    def run(*args, original=CudaModule.launch):
        in_python.append(True)
        original(*args)

    monkeypatch.setattr(CudaModule, "__init__", load)
    monkeypatch.setattr(CudaModule, "launch", run)
    vars(emulated_gpu).update(
        cuModuleLoadData=lambda result, _: put(result, len(layouts)),
        cuModuleUnload=lambda _: None,
        cuModuleGetFunction=lambda result, module, _: put(result, module),
        cuFuncGetAttribute=lambda result, n, _: put(result, 0 if n else 512, ctypes.c_int),
        cuFuncSetAttribute=lambda *_: None,
        cuLaunchKernel=launch,
    )

    def outcome(configured, args):
        asked.clear()
        try:
            configured(*args)
        except WarmjitError as error:
            return str(error)
        return [*asked]

    def compare(kernel, geometry, *args):
        in_python.clear()
        usual = outcome(kernel[geometry], args)
        was_native = bool(asked) and not in_python
        if was_native:  # Jobs and recordings have the extension pack what Python launches.
            repacked = kernel._configure(geometry)
            assert [outcome(repacked, args) for _ in range(2)] == [usual] * 2
        memo, kernel._memo = kernel._memo, None
        assert outcome(kernel[geometry], args) == usual, (geometry, [*map(shown, args)])
        kernel._memo = memo
        return was_native

    return compare


def shown(value):
    return getattr(value, "__dict__", value)


@pytest.mark.parametrize("ndim", [1, 2])
def test_arrays(compare, monkeypatch, ndim):
    cupy, pick = FakeCupy(monkeypatch), random.Random(ndim).choice
    row = "i, " * (ndim - 1)
    body = f"i = gpu.grid(1)\nfor j in range(4):\n    out[{row}4 * i + j] = x[{row}4 * i + j + n]"
    kernel = kernel_of("out, x, n", body)

    def array():
        made = object.__new__(cupy.ndarray)
        made.dtype = np.dtype("f4")
        made.shape = tuple(pick([4] * 12 + [0, 1, 2**30 - 1, 2**30]) for _ in range(ndim))
        compact = (4 * made.shape[-1], 4)[-ndim:]
        made.strides = tuple(pick([s] * 8 + [-s, -s, 2 * s, 0, s + 2, 2**31]) for s in compact)
        address = pick([2**40] * 20 + [2**44] * 10 + [0]) + pick([0] * 6 + [16, 16, 32, 4, 2])
        made.data = SimpleNamespace(ptr=address, device_id=pick([0] * 30 + [1]))
        return made

    native = 0
    for _ in range(4000):
        cupy.stream.ptr = pick([0, 7])
        native += compare(kernel, pick(GEOMETRIES), array(), array(), pick([0] * 4 + [-1, 2**30]))
    assert native > 500


@pytest.mark.parametrize(
    "options",
    ["", 'floats="single"']
    + [f'"void(float32[:], {kind})"' for kind in "int8 uint32 uint64 float16 float32 bool".split()],
)
def test_numbers(compare, options):
    kernel = kernel_of("out, a", "out[int(a.real)] = 1", options.replace("bool", "boolean"))
    out, pick = gpu.device_array(4, np.float32), random.Random(0).choice
    native = 0
    for _ in range(30):
        kernel._changed()  # Which value comes first matters.
        native += sum(compare(kernel, (1, 1), out, pick(NUMBERS)) for _ in range(20))
    assert native > 5
