"""The options of a kernel, signatures and exceptions."""

import re

import numba
import numpy as np
import pytest
from support.compare import Counter, bits
from support.kernels import kernel_of, on_each_gpu
from support.project import define
from support.spirv import library_calls

from warmjit import CompileError, DeviceError, WarmjitWarning, gpu
from warmjit._codegen.vulkan.spirv import LIBRARY

X = np.zeros(8, np.float32)

FAULTS = {
    "x[t] = 1": (IndexError, "index 8 is out of bounds for an axis of size 8"),
    "y = x[-1 - t]": (IndexError, "index -9 is out"),
    "y = x.reshape(1, 8)[:, 2:][0, t // 8 * 6]": (IndexError, "axis of size 6"),
    "y = (1, 2)[t // 4]": (IndexError, "index 2 is out"),
    "gpu.atomic.add(x, np.uint8(t), 1)": (IndexError, "index 8 is out"),
    "assert t < 8, 'too {far} 100%'": (AssertionError, "too {far} 100%"),
    "y = 1 // (8 - t)": (ZeroDivisionError, "division by zero"),
    "y = 1.5 % (8 - t)": (ZeroDivisionError, "division by zero"),
    "y = 1j / (8 - t)": (ZeroDivisionError, "division by zero"),
    "y = (8 - t) ** -1": (ZeroDivisionError, "division by zero"),
    "for i in range(0, 3, 8 - t): pass": (ValueError, "step of a range cannot be 0"),
    "a, b = x[: 2 + t // 8]": (ValueError, "has 3 items, where 2 are needed"),
    "gpu.local.array(2, x.dtype)[:] = x[: 2 + t // 8]": (ValueError, "size 3 cannot fill one"),
    "y = x.reshape(2, 4 + t // 8)": (ValueError, "8 items cannot be reshaped to hold 10"),
}


@on_each_gpu("line", FAULTS, quick=[*FAULTS][::3])
def test_debug_raises_on_the_host(any_gpu, line):
    kernel = kernel_of("x", f"t = gpu.grid(1)\n{line}\ngpu.syncthreads()", "debug=True")
    kind, text = FAULTS[line]
    x = X.copy()
    with pytest.raises(kind) as error:
        kernel[3, 3](x)
    first, excerpt = str(error.value).splitlines()
    assert re.match(r"<cell \d+>:8: ", first) and text in first and excerpt.strip() == line
    assert first.endswith("in thread (2, 0, 0) of block (2, 0, 0).") and not x.any()
    kernel[2, 4](x)  # The fault is forgotten, and the GPU still works.


def test_without_debug_only_raise_raises(any_gpu):
    class Overdrawn(Exception):
        def __init__(self, text, amount):
            super().__init__(text, amount)

    @gpu.jit(device=True)
    def check(n):
        assert n < 5
        if n < 0:
            raise Overdrawn("no funds")
        return 7 // n

    @gpu.jit
    def kernel(out, n):
        out[0] = check(n)

    out = gpu.to_device(np.full(1, 9))
    kernel[1, 1](out, 6)
    assert out.copy_to_host()[0] == 9
    kernel[1, 1](out, 0)
    assert out.copy_to_host()[0] == 0
    with pytest.raises(Overdrawn, match=r"test_options.py:\d+: no funds.*\n +raise Overdrawn"):
        kernel[1, 1](out, -1)


SINGLE = """
    SCALE = 0.1

    @gpu.jit(device=True, specialize=["by"])
    def helper(v, by, bias=0.7):
        return v * by + bias / 3

    def kernel(out, x, a, n, taps):
        s = 0
        for tap in taps:
            s += x[n] * tap * SCALE
        out[0] = s + a * math.pi + n / 3 + math.sqrt(n) + float(n) + 1 / float("inf")
        out[0] += helper(a, 0.3) + helper(x[0], a) ** 1.5 + abs(complex(a, n) * 1j) + np.exp(n)
        out[1] = 16777217 + a * 0 == 16777216
    """


def test_single_floats_leave_no_double_arithmetic(any_gpu):
    results = []
    for names in ([], ["a", "n", "taps"]):
        kernel = gpu.jit(define(SINGLE).kernel, floats="single", specialize=names)
        arguments = (np.zeros(2, "f4"), np.array([1.1, 2.2, 3.3], "f4"), 0.1, 2, (0.2, 0.9))
        kernel[1, 1](*arguments)
        entry = kernel.entry(*arguments)
        if any_gpu == "cuda":
            assert ".f64" not in entry.ptx
        else:
            assert "shader-f64" not in entry.report["features"]
        results.append(arguments[0])
    in_python = np.zeros(2)
    define(SINGLE.replace('@gpu.jit(device=True, specialize=["by"])', "")).kernel(
        in_python, *arguments[1:]
    )
    assert bits(results[0]) == bits(results[1]) and results[0][1] == 1
    assert results[0][0] == pytest.approx(in_python[0], rel=1e-6)


def test_single_floats_keep_what_is_declared_double():
    @gpu.jit(device=True, floats="single", specialize=["c"])
    def kinds(x, a, b, c):
        return x[0] * 0.5, np.float64(a), a * 2, b * 2.0, c + 1, 1 / 3, 2j, np.float64(1) / 3

    entry = kinds.entry(np.ones(1), 0.5, np.float64(0.5), np.float64(0.5), arch="sm_90")
    expected = "float64, float64, float32, float64, float64, float32, complex64, float64"
    assert entry.return_type == f"Tuple({expected})"


def test_single_floats_leave_integers_and_written_doubles_exact(any_gpu):
    body = """
        out[:4] = key[0] > n, min(key[0], n + 5), key[0] if n else 0, np.maximum(key[0], n)
        out[4:] = round(n), np.float64(0.1), np.float64(-1e300), np.float64(math.pi)
        """
    out, n = np.zeros(8), 123456789
    kernel_of("out, key, n", body, "floats='single'")[1, 1](out, np.array([n + 1], "u8"), n)
    assert out.tolist() == [1, n + 1, n + 1, n + 1, n, 0.1, -1e300, np.pi]


def test_fastmath(any_gpu):
    body = "out[0] = math.sin(x[0]) / math.sqrt(x[1]) + n"
    strict = kernel_of("out, x, n", body)
    fast = kernel_of("out, x, n", body, "fastmath=True, specialize='n', max_variants=1")
    out, x, counter = np.zeros(1), np.array([1, 4], "f4"), Counter()
    with pytest.warns(WarmjitWarning):
        for n in range(3):
            fast[1, 1](out, x, n)
    assert counter.compiles == 3 and out[0] == pytest.approx(np.sin(1) / 2 + 2, abs=1e-5)
    entries = [each.entry(out, x, 0) for each in (strict, fast)]
    if any_gpu == "cuda":
        assert ["sin.approx" in entry.ptx for entry in entries] == [False, True]
    else:
        assert [LIBRARY["Sin"] in library_calls(entry.spirv) for entry in entries] == [False, True]


@pytest.mark.parametrize("options", ["launch_bounds=64", "launch_bounds=64, max_registers=32"])
def test_a_block_past_the_launch_bounds(any_gpu, options):
    kernel, x = kernel_of("x", "gpu.atomic.add(x, 0, 1)", options), X.copy()
    kernel[1, (8, 8)](x)
    assert x[0] == 64
    with pytest.raises(DeviceError, match="65 threads, but this kernel can have 64"):
        kernel[1, 65](x)


SIGNATURES = [
    "void(float64[::1], uint8, f4)",
    numba.void(numba.float64[:], numba.uint8, numba.float32),
    ["(int32[:], int64, int64)", (numba.double[:], numba.byte, numba.float32)],
]


@pytest.mark.parametrize("signature", SIGNATURES, ids=["text", "numba", "list"])
def test_signatures_convert_numbers_and_check_arrays(any_gpu, signature):
    @gpu.jit("int8(float32, int64)", device=True, inline=True)
    def helper(v, by=2.9):
        return v * by

    @gpu.jit(signature, cache=True, opt=True)
    def kernel(out, n, v):
        out[0], out[1], out[2] = n, v, helper(n + 0.5)

    out = np.zeros(3)
    kernel[1, 1](out, 300, 0.1)
    assert out.tolist() == [44, np.float32(0.1), 89]
    assert helper.entry(1, 1).return_type == "int8"
    with pytest.raises(CompileError, match=r"arguments are \(float32\[:\], int64, int64\)"):
        kernel[1, 1](X, 1, 1)


@pytest.mark.parametrize(
    ("narrow", "wide", "value"),
    [("float32", "float64", 5), ("int32", "int64", np.uint32(5)), ("int32", "float64", 5)],
)
def test_the_signature_that_loses_nothing_is_chosen(narrow, wide, value):
    helper = gpu.jit([f"({narrow},)", f"({wide},)"], device=True)(lambda v: v)
    assert helper.entry(value, arch="sm_90").return_type == wide
    assert helper.entry(np.dtype(narrow).type(1), arch="sm_90").return_type == narrow


def test_single_floats_reach_the_deepest_tuple():
    value = 0.1
    for _ in range(16):
        value = (value,)
    kernel = gpu.jit(lambda value: None, floats="single")
    assert kernel.entry(value, arch="sm_90").signature == ("tuple(" * 16 + "float32" + ")" * 16,)
