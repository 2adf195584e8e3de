"""Plain arithmetic keeps its meaning, whatever a driver would like to make of it."""

import numpy as np
import pytest
from support import liberties, spirv
from support.floats import (
    LONG,
    assert_none,
    assert_within,
    couples,
    differ,
    needs_long_double,
    singles,
)
from support.kernels import kernel_of

from warmjit import gpu
from warmjit._codegen.vulkan import floats, quotients
from warmjit._driver.vulkan import module

pytestmark = pytest.mark.usefixtures("vulkan_gpu")
both = pytest.mark.parametrize("dtype", [np.float32, np.float64])
CANCELLING = ["(a * b - c) + c", "(a * b + c) + -c", "a + -a", "abs(a) + -abs(a)", "a * b + -a"]


@both
def test_terms_that_cancel_are_still_rounded(dtype):
    a, b = np.array([[2.25, np.inf, np.nan], [1, 1, 1]], dtype)
    c, out = b * 1.5 / np.finfo(dtype).eps, np.zeros((len(CANCELLING), 3), dtype)
    lines = [f"out[{n}, i] = {text}" for n, text in enumerate(CANCELLING)]
    body = "\n".join(["i = gpu.grid(1)", "a, b, c = x[i], y[i], z[i]", *lines])
    kernel_of("out, x, y, z", body)[1, 3](out, a, b, c)
    with np.errstate(all="ignore"):
        expected = [eval(text, {"a": a, "b": b, "c": c}) for text in CANCELLING]
    np.testing.assert_array_equal(out, expected)


@both
def test_a_gpu_that_divides_roughly_and_does_not_fuse(dtype, monkeypatch):
    asks = quotients._rounds_by_itself
    for liberty in ("misround", "flush"):
        liberties.take(liberty, monkeypatch)
    # The entry point for GPUs must choose Newton's method by itself.
    monkeypatch.setattr(quotients, "_rounds_by_itself", asks)
    monkeypatch.setattr(module, "_is_cpu", lambda device: False)
    random = np.random.default_rng(0)
    whole = random.integers(1, 2**11, (2, 2048)).astype(dtype)
    wide = random.uniform(1, 2, (2, 2048)) * 2.0 ** random.integers(-60, 60, (2, 2048))
    a, b = np.concatenate([[whole[0] * whole[1], whole[1]], wide.astype(dtype)], axis=1)
    out = np.zeros((2, a.size), dtype)
    body = "i = gpu.grid(1)\nout[0, i], out[1, i] = a[i] / b[i], math.sqrt(b[i] * b[i])"
    kernel_of("out, a, b", body)[a.size // 64, 64](out, a, b)
    np.testing.assert_array_equal(out[:, :2048], whole)
    # Where a residual is flushed, the liberty's 4 ULPs stay, on top of a real GPU's own.
    own = 0 if "llvmpipe" in gpu.capabilities().name else 2
    np.testing.assert_array_max_ulp(out, np.array([a / b, b]), 4 + own)


@both
@needs_long_double
@pytest.mark.parametrize("flushes", [False, True])
def test_a_gpu_that_divides_roughly_and_fuses(dtype, flushes, monkeypatch):
    for liberty in ("misround", "fuse", "flush")[: 2 + flushes]:
        liberties.take(liberty, monkeypatch)
    body = "i = gpu.grid(1)\nif i < a.size: out[0, i], out[1, i] = a[i] / b[i], math.sqrt(a[i])"
    with np.errstate(all="ignore"):
        a, b = couples(np.random.default_rng(0), dtype)
        right = np.array([a.astype(LONG) / b, np.sqrt(a.astype(LONG))])
        kernel_of("out, a, b", body)[-(-a.size // 64), 64](
            out := np.zeros((2, a.size), dtype), a, b
        )
        # Nearer to the denormals, a residual could be flushed.
        least = np.finfo(dtype).tiny / np.finfo(dtype).eps ** 2
        kept = np.all([(each == 0) | ~(abs(each) < least) for each in (a, b, *right)], axis=0)
        kept &= abs(a) != np.finfo(dtype).max  # The liberty's own product overflows there.
        for ours, exact in zip(out, right, strict=True):
            assert_within(0.501, ours[kept], exact[kept], a[kept], b[kept])


@pytest.mark.parametrize("name", ["exp", "log", "erfc", "sin"])
def test_a_float32_function_has_an_opaque_result_and_no_opaque_steps(name):
    def opaque_values(calls, dtype="f4"):
        x = np.zeros(2, dtype)
        body = "\n".join(f"y[{n}] = math.{name}(x[{n}])" for n in range(calls))
        return spirv.count(kernel_of("y, x", body).entry(x.copy(), x).spirv, "BitwiseXor")

    assert opaque_values(2) - opaque_values(1) == 1
    assert 3 * opaque_values(1) < opaque_values(1, "f8")


@both
def test_only_unusual_quotients_and_roots_take_the_long_way(dtype, monkeypatch):
    for liberty in ("misround", "fuse"):
        liberties.take(liberty, monkeypatch)
    for name in ("_any_quotient", "_any_root"):
        monkeypatch.setattr(quotients, name, lambda a, *_: floats.like(a, -7))
    a, out = np.array([9, 0, np.inf], dtype), np.zeros((2, 3), dtype)
    body = "i = gpu.grid(1)\nout[0, i], out[1, i] = a[i] / (a[0] + a[0]), math.sqrt(a[i])"
    kernel_of("out, a", body)[1, 3](out, a)
    assert out.tolist() == [[0.5, -7, -7], [3, -7, -7]]


@both
def test_near_ties_are_exact_on_a_cpu_that_fuses_and_within_an_ulp_on_a_gpu(dtype, monkeypatch):
    liberties.take("fuse", monkeypatch)
    a, out = np.nextafter(np.array([1, 4], dtype), 0), np.zeros((2, 2), dtype)
    body = "i = gpu.grid(1)\nout[0, i], out[1, i] = np.float32(1) / a[i], math.sqrt(a[i])"
    kernel_of("out, a", body)[1, 2](out, a)
    most = 0 if "llvmpipe" in gpu.capabilities().name else 1
    np.testing.assert_array_max_ulp(out, np.array([1 / a, np.sqrt(a)]), most)


@both
def test_rounding_to_whole_numbers(dtype, monkeypatch):
    liberties.take("misjudge", monkeypatch)
    info, functions = np.finfo(dtype), ["floor", "ceil", "trunc", "rint"]
    ties = (
        (2.0 ** np.arange(info.nmant + 2)[:, None] + [-1.5, -0.5, 0.5, 1.5]).astype(dtype).ravel()
    )
    ties = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    with np.errstate(all="ignore"):
        x = np.concatenate([ties, -ties, singles(np.random.default_rng(0), dtype)])
    if dtype is np.float32:  # Those are the driver's, which may flush them.
        x = x[(x == 0) | ~(abs(x) < info.tiny)]
    out = np.zeros((len(functions), x.size), dtype)
    lines = [f"    out[{n}, i] = np.{name}(x[i])" for n, name in enumerate(functions)]
    body = "\n".join(["i = gpu.grid(1)", "if i < x.size:", *lines])
    kernel_of("out, x", body)[-(-x.size // 64), 64](out, x)
    for name, ours in zip(functions, out, strict=True):
        assert_none(differ(ours, getattr(np, name)(x)), x, ours)
