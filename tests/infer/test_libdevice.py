"""The functions of `gpu.libdevice`."""

import math

import numpy as np
import pytest
from support.kernels import kernel_of

from warmjit import CompileError
from warmjit._program.libdevice_table import FUNCTIONS

BEFORE = "from warmjit.gpu import libdevice"
PORTABLE = {
    "sqrtf(x)": np.sqrt(np.float32(2.5)),
    "rsqrt(x)": 2.5**-0.5,
    "fast_expf(x)": math.exp(2.5),
    "tgamma(x)": math.gamma(2.5),
    "exp10(x)": 10**2.5,
    "powi(x, n)": 2.5**-6,
    "fmaf(x, x, n)": 0.25,
    "scalbnf(x, n)": 2.5 / 64,
    "rint(x)": 2,
    "llrintf(x)": 2,
    "floor(-x)": -3,
    "fmin(x, math.nan)": 2.5,
    "frexp(x)[0]": 0.625,
    "frexpf(x)[1]": 2,
    "modf(x)[0]": 0.5,
    "sincos(x)[1]": math.cos(2.5),
    "abs(n)": 6,
    "llmax(n, 2)": 2,
    "min(n, 2)": -6,
    "popc(n)": 30,
    "popcll(n)": 62,
    "clzll(-n)": 61,
    "ffs(n)": 2,
    "brev(n)": 0x5FFFFFFF,
    "brevll(-n)": 3 << 61,
    "isnand(x)": 0,
    "finitef(x)": 1,
    "signbitf(-x)": 1,
    "float_as_int(x)": 0x40200000,
    "longlong_as_double(0x4004000000000000)": 2.5,
}
ONLY_ON_CUDA = {
    "round(x)": 3,
    "mulhi(n, 2**30)": -2,
    "umin(n, 2)": 2,
    "byte_perm(0x0201, 0x03, 0x3401)": 0x030102,
    "float2int_ru(x)": 3,
    "fadd_rd(1, -1e-30)": 1 - 2.0**-24,
    "saturatef(x)": 1,
    "sincospi(x)[0]": 1,
    "remquo(x, 1)[1]": 2,
    "normcdf(x)": (1 + math.erf(2.5 / math.sqrt(2))) / 2,
    "half2float(libdevice.float2half_rn(x))": 2.5,
}


def check(cases):
    body = "\n".join(f"out[{n}] = libdevice.{text}" for n, text in enumerate(cases))
    out = np.zeros(len(cases))
    kernel_of("out, x, n", body, before=BEFORE)[1, 1](out, 2.5, -6)
    for (text, expected), found in zip(cases.items(), out, strict=True):
        tolerance = 1e-6 if "fast" in text else 1e-15
        assert found == pytest.approx(float(expected), rel=tolerance, abs=0), text


def test_the_functions_that_math_has_too_run_everywhere(any_gpu):
    check(PORTABLE)


def test_nvidias_own_functions(real_gpu):
    check(ONLY_ON_CUDA)


def test_every_function_compiles_into_the_kernel():
    lines = []
    for n, (name, (parameters, results)) in enumerate(FUNCTIONS.items()):
        call = f"libdevice.{name}({', '.join(f'x[{i}]' for i in range(len(parameters)))})"
        lines.append(f"out[{n}] = {call if len(results) == 1 else f'sum({call})'}")
    kernel = kernel_of("out, x", "\n".join(lines), before=BEFORE)
    ptx = kernel.entry(np.zeros(1), np.zeros(3, np.int16), arch="sm_90").ptx
    assert ptx.count("st.global") >= len(FUNCTIONS) / 2 and ".extern .func" not in ptx


def test_vulkan_refuses_nvidias_own_functions():
    kernel = kernel_of("x", "x[0] = libdevice.j0(x[0])", before=BEFORE)
    with pytest.raises(CompileError, match="Vulkan does not have libdevice's `j0`"):
        kernel.entry(np.zeros(1), arch="vulkan")
