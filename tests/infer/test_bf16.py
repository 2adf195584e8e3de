"""The device functions of `gpu.bf16`."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support.kernels import kernel_of, on_each_gpu

from warmjit.gpu import bf16

WAYS = ["rn", "rz", "rd", "ru"]
#: Every bfloat16 from 0 to infinity.
LADDER = np.arange(0x7F81, dtype="u2").view(ml_dtypes.bfloat16).astype(float).tolist()


def run(texts, x, dtype=float):
    lines = [f"out[i, {n}] = gpu.bf16.{text}" for n, text in enumerate(texts)]
    out = np.zeros((len(x), len(texts)), dtype)
    kernel_of("out, x", "\n".join(["i = gpu.grid(1)\na = x[i]", *lines]))[1, len(x)](out, x)
    return out.tolist()


def roundings(number):
    """Return the bfloat16 for each of `WAYS`."""
    size, sign = abs(number), math.copysign(1, number)
    place = sum(each <= size for each in LADDER) - 1
    low = LADDER[place]
    high = low if low == size else LADDER[place + 1]
    middle = (Fraction(low) + Fraction(min(high, 2.0**128))) / 2
    nearest = low if size < middle or (size == middle and place % 2 == 0) else high
    down, up = (low, high) if sign > 0 else (high, low)
    return [sign * each for each in (nearest, low, down, up)]


SOURCES = {
    "int16": [0, 257, -789, 2**15 - 1],
    "int64": [789, 2**62 + 1, -(2**62) - 1, 2**62 + 2**54 + 1, 2**63 - 1, -(2**63)],
    "uint64": [3, 2**63 + 1, 2**64 - 1],
    "float32": [0.1, -0.1, 1.5, 3.4e38, -3.4e38],
}


@on_each_gpu("dtype", list(SOURCES), quick=["int64"])
def test_each_rounding_to_bfloat16(any_gpu, dtype):
    x = np.array(SOURCES[dtype], dtype)
    found = run([f"{dtype}_to_bfloat16_{way}(a)" for way in WAYS], x)
    assert found == [roundings(each) for each in x.tolist()]


def test_conversions_to_integers_saturate(any_gpu):
    texts = [f"bfloat16_to_int16_{way}(a)" for way in WAYS]
    texts += ["bfloat16_to_int8_rz(a)", "bfloat16_to_uint8_rz(a)", "bfloat16_to_uint32_ru(a)"]
    assert run(texts, np.array([1.5, -2.5, 2**20, np.nan], "f4"), int) == [
        [2, 1, 1, 2, 1, 1, 2],
        [-2, -2, -3, -2, -2, 0, 0],
        [*[2**15 - 1] * 4, 127, 255, 2**20],
        [0] * 7,
    ]


def test_arithmetic_and_comparisons(any_gpu):
    expected = {
        "hadd(a, 256)": [258, 254, np.nan],
        "hmul_sat(a, 0.5)": [0.75, 0, 0],
        "hfma_sat(a, a, 0)": [1, 1, 0],
        "hfma_relu(a, 2, 1)": [4, 0, np.nan],
        "hmax(a, 0)": [1.5, 0, 0],
        "hmin_nan(a, 0)": [0, -2, np.nan],
        "hne(a, 1.5)": [0, 1, 0],
        "hltu(a, 0)": [0, 1, 1],
        "hisinf(a * math.inf)": [1, -1, 0],
        "hrsqrt(a * a)": [0.66796875, 0.5, np.nan],
        "hexp10(a)": [31.625, 0.010009765625, np.nan],
        "bfloat16_as_uint16(-2)": [0xC000] * 3,
        "int16_as_bfloat16(0x3FC0)": [1.5] * 3,
    }
    found = run(expected, np.array([1.5, -2, np.nan], "f4"))
    np.testing.assert_array_equal(np.transpose(found), list(expected.values()))


@pytest.mark.long
def test_every_function_compiles():
    counts = {name: getattr(bf16, name).py_func.__code__.co_argcount for name in bf16.__all__[1:]}
    lines = [f"x[1] += bf16.{name}({'x[0], ' * count})" for name, count in counts.items()]
    assert kernel_of("x", "\n".join(lines), bf16=bf16).entry(np.zeros(2), arch="sm_90").cubin
