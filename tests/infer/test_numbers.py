"""Operators and functions on numbers, against numba on the CPU, NumPy and Python."""

import cmath
import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from support.compare import bits
from support.kernels import in_groups, kernel_of, on_each_gpu, run_each_beside_numba, ulps

from warmjit import gpu
from warmjit._program.types import rules, ufuncs
from warmjit._program.types.model import SCALARS

pytestmark = pytest.mark.usefixtures("any_gpu")

VALUES = {
    "b": [False, True],
    "i": [-128, -7, -1, 0, 1, 2, 5, 63],
    "u": [0, 1, 2, 5, 63, 200],
    "f": [-7.5, -1, -0.0, 0, 0.1, 2.5, 3, math.inf, math.nan],
    "c": [0.5 - 2j, -3 + 0.25j, 1e-3 + 1j, -0.75, 7j],
}
EXACT = "a+b a-b a*b a/b a//b a%b a&b a|b a^b a<b a<=b a==b a!=b min(a,b) max(a,b)"
OPERATIONS = "add sub mul truediv floordiv mod and_ or_ xor lt le eq ne min max"
PAIRS = """bool-bool int8-int8 int64-int64 uint8-uint8 uint32-int32 int64-uint64 uint64-uint64
    float32-float32 float64-float64 int16-float32 float32-int64""".split()


def every_pair(a, b):
    rows = list(itertools.product(VALUES[a.kind], VALUES[b.kind]))
    return [np.array(c, s.dtype) for c, s in zip(zip(*rows, strict=True), (a, b), strict=True)]


@on_each_gpu("pair", PAIRS, quick=["uint32-int32"])
def test_operators_mean_what_they_mean_in_numba(pair):
    a, b = (SCALARS[name] for name in pair.split("-"))
    pairs = zip(EXACT.split(), OPERATIONS.split(), strict=True)
    results = [text for text, name in pairs if rules.resolve(name, a, b)]
    results += ["-a", "not a", "a and b", "a or b", "bool(a)", "abs(a)", "0 < a < b"]
    if a.kind != "f":
        results += ["~a", "np.uint8(a)", "np.float32(a)", "int(a)"]
    if a.kind != "b":
        results += ["a.real", "a.imag", "a.conjugate()"]
    if a.integral and b.integral:
        results += [
            "a << (b & 63)",
            "a >> (b & 63)",
            "a ** (b % 7)",
            "a ** b if b < 0 else a ** (b % 2)",
        ]
    if a.kind == "f":
        results += [f"round(a * 1.2345, {digits})" for digits in (2, 0, -1, 25)]
        results += ["a ** 3", "math.isnan(a)", "math.isinf(a)", "math.isfinite(a)", "float(a)"]
        results += [f"{f}(a) if abs(a) < 9 else 0" for f in ("int", "round")]
        results += [f"int(math.{f}(a)) if abs(a) < 9 else 0" for f in ("floor", "ceil")]
    if a is b and a.kind == "f":  # Unlike the CPU's, these skip a NaN.
        results = [text for text in results if not text.startswith(("min", "max"))]
    if a.kind != "b":
        results += [f"divmod(a, b)[{part}] if b else 0" for part in (0, 1)]
    columns = every_pair(a, b)
    for text, ours, theirs in zip(results, *run_each_beside_numba(results, *columns), strict=True):
        assert bits(ours) == bits(theirs), text


@on_each_gpu("dtype", ["float32", "float64", "int32"], quick=[])
def test_math(dtype):
    results = [f"math.{name}(a)" for name in rules.REAL_FUNCTIONS]
    results += [f"math.{name}(a, b)" for name in ("atan2", "hypot", "copysign", "pow")]
    results += ["a ** b", "int(math.trunc(a))", "math.nextafter(float(a), float(b))", "math.pi * a"]
    a, b = np.array([[0.3, 0.9, 1.7, 4.2], [2.5, -1.0, 3.0, 0.0]]).astype(dtype)
    if dtype == "int32":
        a += 1
        results.remove("math.pow(a, b)")
    columns = run_each_beside_numba(results, a, b, at_once=10)
    for text, ours, theirs in zip(results, *columns, strict=True):
        np.testing.assert_allclose(
            ours, theirs, rtol=2e-6 if ours.itemsize == 4 else 1e-14, err_msg=text
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_that_numba_has_only_on_the_gpu(dtype):
    def kernel(out, a):
        out[0], out[1], out[2] = math.fmod(a, a / 2.5), math.remainder(a, 2), math.ldexp(a, 3)
        out[3], out[4] = math.frexp(a)
        out[5], out[6] = math.modf(a)

    ours, pythons = np.zeros(7), np.zeros(7)
    gpu.jit(kernel)[1, 1](ours, dtype(-7.25))
    kernel(pythons, -7.25)
    assert ours.tolist() == pythons.tolist()


COMPLEX_PAIRS = ["complex64-complex64", "complex128-float32", "complex64-int64"]


@on_each_gpu("pair", COMPLEX_PAIRS, quick=[])
def test_complex_numbers(pair):
    results = """a+b a-b a*b b/a -a +a a**2 a**-3 a**(b/16) a==b a!=b abs(a) bool(a) a.real a.imag
        a.conjugate() complex(a.imag,a.real) complex(a.real) np.complex64(b) a*1j""".split()
    a, b = every_pair(*(SCALARS[name] for name in pair.split("-")))
    columns = a[np.isfinite(b)], b[np.isfinite(b)]
    ours, theirs = run_each_beside_numba(results, *columns)
    for text, mine, right in zip(results, ours, theirs, strict=True):
        assert (mine == right).all() if mine.dtype == bool else ulps(mine, right) <= 16, text


CMATH = [name for name in ufuncs.CMATH if name not in ("polar", "rect")]


@pytest.mark.long
@on_each_gpu("dtype", ["complex64", "complex128"], quick=[])
def test_cmath_has_numbas_types(dtype):
    results = [f"cmath.{name}(a)" for name in CMATH]
    results += ["cmath.polar(a)[0]", "cmath.rect(b.real, a.imag)", "cmath.log(a, b)"]
    results += ["cmath.sqrt(b.real)", "cmath.pi * a"]
    columns = every_pair(SCALARS[dtype], SCALARS[dtype])
    ours, theirs = run_each_beside_numba(results, *columns, at_once=2)
    for text, mine, right in zip(results, ours, theirs, strict=True):
        np.testing.assert_allclose(mine, right, rtol=1e-5, err_msg=text)


@on_each_gpu("dtype", ["complex64", "complex128"], quick=[])
def test_cmath_on_branch_cuts_and_at_extremes(dtype):
    names = [name for name in CMATH if not name.startswith("is")]
    lines = [f"out[i, {n}] = cmath.{name}(z[i])" for n, name in enumerate(names)]
    sizes = [0.0, 1e-30, 1e-4, 0.5, 1.0, 1.001, 2.0, 30.0, 1e18, 1e37]
    parts = [sign * size for size in sizes for sign in (1, -1)]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    out = np.zeros((z.size, len(names)), dtype)
    for group in in_groups(lines, 2):
        kernel_of("out, z", "\n".join(["i = gpu.grid(1)", *group]), cmath=cmath)[z.size, 1](out, z)
    for value, row in zip(z.tolist(), out, strict=True):
        for name, ours in zip(names, row, strict=True):
            try:
                right = getattr(cmath, name)(value)
            except (ValueError, OverflowError):
                assert not np.isfinite(ours), (name, value)
            else:
                assert ulps(ours, np.dtype(dtype).type(right)) <= 8, (name, value, ours, right)


def special_values_match(texts, dtype):
    parts = [sign * size for size in (0.0, 0.5, 2.0, 4.0, math.inf) for sign in (1, -1)]
    z = np.array(
        [complex(*pair) for pair in itertools.product([*parts, math.nan], repeat=2)], dtype
    )
    z = z[~np.isfinite(z)]
    for group in in_groups(texts, 2):
        lines = [f"out[i, {n}] = {text}" for n, text in enumerate(group)]
        out = np.zeros((z.size, len(group)), dtype)
        body = "\n".join(["i = gpu.grid(1)", "z = x[i]", *lines])
        kernel_of("out, x", body, cmath=cmath)[z.size, 1](out, z)
        for (row, value), (column, text) in itertools.product(enumerate(z), enumerate(group)):
            ours = out[row, column]
            try:
                right = eval(text, {"cmath": cmath, "z": complex(value)})
            except ValueError:
                assert np.isnan(ours), (text, value, ours)
            else:
                ours, right = (f"{complex(each):.4f}" for each in (ours, right))
                assert ours == right, (text, value)


def test_cmath_of_infinities_and_nans():
    special_values_match(["cmath.acos(z)"], "complex128")


@pytest.mark.long
@on_each_gpu("dtype", ["complex64", "complex128"], quick=[])
def test_all_of_cmath_of_infinities_and_nans(dtype):
    texts = [f"cmath.{name}(z)" for name in CMATH if not name.startswith("is")]
    special_values_match([*texts, "cmath.rect(z.real, z.imag)", "cmath.polar(z)[0]"], dtype)


UFUNC_PAIRS = """bool-bool int8-int8 uint32-uint8 int64-uint64 float32-int64 float64-float64
    complex64-float32""".split()


@on_each_gpu("pair", UFUNC_PAIRS, quick=[])
def test_numpys_functions(pair):
    a, b = (SCALARS[name] for name in pair.split("-"))
    results = []
    for name in ufuncs.UFUNCS:
        kinds = (a, b)[: getattr(np, name).nin]
        # These are undefined in numba, or crash it, for some integers.
        first = f"np.{a}(a | 1)" if name == "reciprocal" and a.kind in "biu" else "a"
        second = f"np.{b}(b % 4)" if name.endswith(("power", "shift")) and b.integral else "b"
        if ufuncs.resolve_ufunc(name, *kinds):
            results.append(f"np.{name}({', '.join([first, second][: len(kinds)])})")
    first, second = every_pair(a, b)
    columns = [column[(first.real >= -127) | (second != -1)] for column in (first, second)]
    ours, theirs = run_each_beside_numba(results, *columns, at_once=4 if a.kind == "c" else 20)
    for text, mine, right in zip(results, ours, theirs, strict=True):
        # numba rounds a quotient before it takes the floor, and its fmod ignores integers' signs.
        if text in ("np.floor_divide(a, b)", "np.fmod(a, b)"):
            with np.errstate(all="ignore"):
                right = eval(
                    text,
                    {"np": np},
                    {n: c.astype(mine.dtype) for n, c in zip("ab", columns, strict=True)},
                )
        rows = np.isfinite(columns[1]) & (columns[1] != 0) if a.kind == "c" else ...
        if mine.dtype.kind in "fc":
            assert ulps(mine[rows], right[rows]) <= (16 if a.kind == "c" else 4), text
        else:
            assert mine[rows].tolist() == right[rows].tolist(), text


def test_numpys_shifts_move_everything_out():
    out = np.ones(3, np.int8)
    body = "out[:] = np.left_shift(a, n), np.right_shift(a, n), np.right_shift(n, n)"
    kernel_of("out, a, n", body)[1, 1](out, np.int8(-5), np.int8(64))
    assert out.tolist() == [0, -1, 0]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_bit_intrinsics(dtype):
    body = """
        x = values[gpu.grid(1)]
        out[gpu.grid(1)] = gpu.popc(x), x.bit_count(), gpu.clz(x), gpu.ffs(x), gpu.brev(x)
        """
    values = np.array([0, 1, 6, 88, -1, -128]).astype(dtype)
    out, width = np.zeros((6, 5), np.uint64), values.itemsize * 8
    kernel_of("out, values", body)[1, 6](out, values)
    for value, row in zip(values.tolist(), out.tolist(), strict=True):
        word, wide = value % 2**width, 64 if dtype == "uint64" else 32
        counts = [word.bit_count()] * 2 + [width - word.bit_length(), (word & -word).bit_length()]
        assert row == [*counts, int(f"{value % 2**wide:0{wide}b}"[::-1], 2)]


def test_rounding_limits_and_the_operator_module():
    body = """
        out[:4] = round(x, ndigits=1), np.round(x), np.around(x, decimals=-1), np.round(n).item()
        out[4:7] = np.finfo(out.dtype).eps, np.iinfo(np.int8).min, np.finfo(np.float32).max
        out[7:] = operator.floordiv(n, 2), operator.iand(n, 6), operator.neg(x), operator.lt(n, x)
        """
    kernel = kernel_of("out, x, n", body, before="import operator")
    ours, pythons = np.zeros(11), np.zeros(11)
    kernel[1, 1](ours, 26.57, -3)
    kernel.py_func(pythons, 26.57, -3)
    assert ours.tolist() == pythons.tolist()


def test_long_expressions_of_nothing_but_arguments():
    """lavapipe's optimizer can take exponential time over these."""
    body = "out[0] = a**0.3\n" + "n = (n ^ n >> 3) & 0xFFFF\n" * 50 + "if n & 1: out[1] = n"
    kernel, ours, pythons = kernel_of("out, a, n", body), np.zeros(2), np.zeros(2)
    kernel[1, 1](ours, 0.5, 54321)
    kernel.py_func(pythons, 0.5, 54321)
    assert ours.tolist() == pytest.approx(pythons.tolist(), rel=1e-15)


def test_unsigned_bounds():
    body = """
        for i in range(x[0], x[1], -1): out[0] += i
        for i in range(x[0], x[1], step): out[1] += i
        out[2] = x[: x[2]].size
        """
    out = np.zeros(3)
    kernel_of("out, x, step", body)[1, 1](out, np.array([3, 0, 2**63 + 5], "u8"), -2)
    assert out.tolist() == [6, 4, 3]


def test_fma_selp_and_views_of_numbers():
    body = """
        out[0] = gpu.fma(x, x, np.float32(-1))
        out[1] = gpu.selp(x > 2, 1, 2.5)
        out[2] = gpu.cbrt(-8 * n**3) + math.cbrt(27.0)
        out[3] = x.view(np.int32) - 0x3F800000
        out[4] = np.int64(n << 52).view(gpu.float64) / 2.0**-1021
        out[5] = math.log(n * n, n)
        out[6] = np.int64(n).view(gpu.float64) / 5e-324
        """
    out = np.zeros(7)
    kernel_of("out, x, n", body)[1, 1](out, np.float32(1 + 2**-20), 4)
    assert out[:6].tolist() == pytest.approx([2**-19 + 2**-40, 2.5, -5, 8, 4, 2], rel=1e-15)
    assert out[6] == 4 or gpu.capabilities().backend == "vulkan"  # It may flush denormals.


HALVES = [np.float16, ml_dtypes.bfloat16]


def halves(half):
    """Every finite value, and some others."""
    return np.arange(2**16, dtype=np.uint16).view(half)


def same_numbers(ours, theirs):
    with np.errstate(invalid="ignore"):
        return bits(ours.astype("f8")) == bits(theirs.astype("f8"))


def unflushed(*columns):
    """Where none is a denormal of float32, which Vulkan may take for 0. On CUDA, everywhere."""
    sizes = abs(np.array(columns, "f8"))
    is_denormal = ((sizes > 0) & (sizes < np.finfo("f4").tiny)).any(axis=0)
    return ~is_denormal | (gpu.capabilities().backend == "cuda")


@on_each_gpu("half", HALVES, quick=[np.float16])
def test_half_arithmetic_is_numpys(half):
    forms = (
        "a+b a-b a*b a/b a*b+a -a abs(a) a<b a==b np.sqrt(a) np.maximum(a,b) np.floor(a)".split()
    )
    body = "\n".join(f"    out[{n}, i] = {form}" for n, form in enumerate(forms))
    kernel = kernel_of("out, x, y", f"for i, (a, b) in enumerate(zip(x, y)):\n{body}")
    a, b = halves(half)[::7], np.random.default_rng(0).permutation(halves(half))[::7]
    out = np.zeros((len(forms), a.size), np.float32)
    kernel[1, 1](out, a, b)
    with np.errstate(all="ignore"):
        for form, row in zip(forms, out, strict=True):
            kept = unflushed(a, b, right := eval(form), a * b if "*" in form else a)
            assert same_numbers(row[kept], right[kept]), form


@pytest.mark.parametrize("half", HALVES)
def test_conversions_to_halves_round_once(half):
    with np.errstate(invalid="ignore"):
        steps = halves(half)[: 2**15].astype("f8")
    steps = steps[np.isfinite(steps)]
    low, high = steps[:-1:61], steps[1::61]
    middle = (low + high) / 2
    x = np.concatenate([np.nextafter(middle, 0), np.nextafter(middle, np.inf), middle, [1e300]])
    even = np.where(np.arange(low.size) * 61 % 2, high, low)
    out = np.zeros((2, x.size), half)
    body = "for i in range(x.size):\n    out[0, i], out[1, i] = x[i], cast(-x[i])"
    kernel_of("out, x, cast", body, "specialize='cast'")[1, 1](out, x, half)
    expected = np.concatenate([low, high, even, [np.inf]])
    kept = unflushed(x)
    assert same_numbers(out[:, kept], np.stack([expected, -expected])[:, kept])


@pytest.mark.parametrize("half", HALVES)
def test_the_types_of_mixed_halves(half):
    @gpu.jit(device=True)
    def mixed(h):
        other = gpu.bfloat16(h) + np.float16(h)
        return h + np.int8(1), math.exp(h), h**2, h * np.float32(2), h * 2.0, h + 1, other, int(h)

    name = np.dtype(half).name
    power = "float32" if half is np.float16 else name
    types = f"{name}, {name}, {power}, float32, float64, float64, float32, int64"
    assert mixed.entry(half(1)).return_type == f"Tuple({types})"


def test_half_scalars_buffers_and_fp16_functions():
    body = """
        tile, mine = gpu.shared.array(2, gpu.bfloat16), gpu.local.array(2, np.float16)
        tile[0], mine[0] = b + SCALE, h
        out[0], out[1] = tile.dtype.type(tile[0]), gpu.fp16.hfma(h, mine[0], -1)
        out[2], out[3] = gpu.fp16.hrsqrt(4), gpu.fp16.hlt(h, 2) + gpu.fp16.hrcp(8)
        out[4] = 1 if tile.dtype == gpu.bfloat16 else 0
        """
    out, b = np.zeros(5), ml_dtypes.bfloat16(257)
    kernel_of("out, h, b", body, SCALE=ml_dtypes.bfloat16(3))[1, 1](out, np.float16(1 + 2**-7), b)
    assert out.tolist() == [260, 2**-6 + 2**-14, 0.5, 1.125, 1]
    assert gpu.device_array(2, gpu.bfloat16).dtype == ml_dtypes.bfloat16


CLAMPS = [
    "v = max(min(x[t], 3), 0)",
    "v = len(x[: x[t] & 7][:3])",
    "v = x[t]\nif v > 3: v = np.int32(3)\nif v < 0: v = np.int32(0)",
]


@pytest.mark.filterwarnings("ignore:.*built without optimization")
@pytest.mark.parametrize("clamp", CLAMPS)
def test_comparing_a_clamped_number_with_its_bound(clamp):
    """Some releases of NVIDIA's assembler get this wrong."""
    body = f"t = gpu.grid(1)\n{clamp}\nout[t, 0] = v\nout[t, 1] = 5 if v == 3 else 9"
    x, out = np.array([0, 2, 3, 4, 7], np.int32), np.zeros((5, 2), np.int32)
    kernel_of("out, x", body)[1, 5](out, x)
    assert out.T.tolist() == [[0, 2, 3, 3, 3], [9, 9, 5, 5, 5]]
