"""The program that `test-arm` runs in each emulated process.

It checks its functions against known values, and prints a line of counters for each CPU level that
it asks for. With `--llvm-loader`, the loader that needs no numba is turned off.
"""

import math
import sys
import warnings

import numpy as np

import warmjit
from warmjit import jit, prange, vectorize
from warmjit._base import native
from warmjit._numba import image

#: The first array is copied into the code, where it spans several pages of 64 KiB. The second is
#: too large for that, so the code gets its address.
SQUARES, HALVES = np.arange(100_000) ** 2, np.arange(200_000) / 2


@jit
def libm(x):
    return math.sin(x), math.exp(x), math.atan2(x, 2.0), math.lgamma(x), x**2.5, x % 0.375


@jit
def allocate(n):
    out, items = np.empty(n), [1]
    for i in range(n):
        out[i] = 3 * i + 0.5
        items.append(2 * items[-1] % 1000)
    return out, items


@jit
def check(n):
    if n < 0:
        raise ValueError("negative")
    if n > 9:
        raise KeyError("too large", n)
    return 12 // n


@jit
def look_up(i):
    return SQUARES[i], HALVES[2 * i]


@jit
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@jit(parallel=True)
def total(x):
    result = 0.0
    for i in prange(x.size):
        result += x[i]
    return result


@vectorize
def hypotenuse(a, b):
    return math.sqrt(a * a + b * b)


def doubled(x):
    """Has a loop that LLVM vectorizes with SVE where it may, and atomic reference counts."""
    out = np.empty_like(x)
    for i in range(x.size):
        out[i] = 2 * x[i]
    return out


def error_of(function, argument):
    try:
        return function(argument)
    except Exception as error:
        return type(error), *error.args


def check_doubled():
    function = jit(doubled, fastmath=True)  # It must not remember a call at another level.
    assert function(np.arange(99, dtype=np.float32)).tolist() == [*range(0, 198, 2)]


def check_all():
    expected = [0.479425538604203, 1.648721270700128, 0.244978663126864, 0.5723649429247]
    assert np.allclose(libm(0.5), [*expected, 0.176776695296637, 0.125], rtol=1e-13, atol=0)
    out, items = allocate(11)
    assert out.tolist() == [3 * i + 0.5 for i in range(11)] and items[-3:] == [512, 24, 48]
    assert error_of(check, -1) == (ValueError, "negative")
    assert error_of(check, 10) == (KeyError, "too large", 10)
    assert error_of(check, 0)[0] is ZeroDivisionError and check(5) == 2
    assert [look_up(i) for i in (0, 8193, 99_999)] == [(i * i, i) for i in (0, 8193, 99_999)]
    assert fibonacci(20) == 6765
    assert total(np.arange(1000.0)) == 499_500
    assert hypotenuse(np.array([3.0, 5.0]), np.array([4.0, 12.0])).tolist() == [5, 13]
    check_doubled()


def report(level, check):
    """Run a check at a CPU level, and print what that added to the counters."""
    warmjit.configure(cpu=level)
    before = warmjit.stats()
    try:
        check()
    except warmjit.CompileForbidden as error:
        print(f"{level}: missed because of the {error.causes[0].split()[0]}")
        return
    after = warmjit.stats()
    counts = [
        f"{getattr(after, name) - getattr(before, name)} {name}"
        for name in ("compiles", "disk_hits", "numba_loads")
    ]
    print(f"{level}:", ", ".join(counts))


assert native.extension, "the C extension did not load"
if "--llvm-loader" in sys.argv:
    image.link = lambda *args: None
report("armv8-a", check_all)
report("native", check_doubled)
with warnings.catch_warnings(record=True, action="always") as caught:
    report("x86-64-v3", check_doubled)
assert len(caught) == 1 and "so code is for armv8-a instead" in str(caught[0].message)
if llvm := sys.modules.get("llvmlite.binding"):  # Otherwise native code would be portable too.
    assert llvm.get_host_cpu_name() == "neoverse-v1"
print("imported:", " ".join(sorted({"llvmlite", "numba"} & sys.modules.keys())) or "no compiler")
