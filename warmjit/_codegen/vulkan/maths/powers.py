"""Powers and roots."""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.device import Integer, Number, Pair, Real, device, per
from warmjit._codegen.vulkan.maths.exponentials import LIMIT, exp_apart
from warmjit._codegen.vulkan.maths.floats import (
    DIGITS,
    INFINITE,
    REAL,
    TINY,
    WORD,
    from_bits,
    is_ordinary,
    magnitude,
    negate_if,
    pin,
    polynomial,
    power_of_two,
    scale,
    split,
)
from warmjit._codegen.vulkan.maths.logarithms import log_pair
from warmjit._codegen.vulkan.maths.pairs import add, multiply, root

# With an exponent this large, the power of any float but 1 is out of range.
_OVERWHELMING = per(2.0**32, 2.0**64)
# An int64 would be compared with a uint64 as a float64.
_ZERO, _ONE = np.uint8(0), np.uint8(1)
_IS_SINGLE = per(True, False)
_UPPER_THIRD = per(np.int32(-1 << 16), -1 << 36)
# The binomial series of ((1 + d)**(1/3) - 1) / d.
_CUBE_ROOT = (-10 / 243, 5 / 81, -1 / 9, 1 / 3)


@device
def _power_of_size(x: Real, y: Pair) -> Real:
    """Return `abs(x) ** y`, where neither is a NaN and `y` is not 0."""
    if abs(x) == 1.0:
        return 1.0
    if is_ordinary(x) and abs(y[0]) < _OVERWHELMING:
        logarithm = multiply(log_pair(x), y)
        if abs(logarithm[0]) < LIMIT:
            near_one, n = exp_apart(logarithm)
            return scale(near_one[0], n)
    return math.inf if (abs(x) < 1.0) == np.signbit(y[0]) else 0.0


@device
def real_pow(x: Real, y: Real) -> Real:
    """Return `x ** y` for two floats, with C's special cases."""
    if magnitude(y) == 0 or x.view(WORD) == REAL(1.0).view(WORD):
        return 1.0
    if math.isnan(x) or math.isnan(y):
        return math.nan
    odd = False
    if np.signbit(x) and abs(y) < 1 / TINY:
        whole = abs(y) >= 1.0 and np.floor(y) == y
        if not whole and is_ordinary(x):
            return math.nan
        odd = whole and np.floor(0.5 * y) != 0.5 * y
    return negate_if(odd, _power_of_size(x, (y, 0.0)))


@device
def _count(n: Integer) -> Integer:
    """Return `abs(n)` as a uint64."""
    return np.uint64(-np.int64(n)) if n < _ZERO else np.uint64(n)


@device
def _times_power(product: Number, factor: Number, n: Integer) -> tuple[Number, Number]:
    """Apply the low four bits of the exponent `n`. Return the product and the next factor."""
    for bit in (1, 2, 4, 8):
        product, factor = product * factor if n & bit else product, factor * factor
    return product, factor


@device
def _power(one: Number, base: Number, n: Integer) -> Number:
    """Return `base ** n` by squaring. A driver reduces a small constant power to its products."""
    product, factor = _times_power(one, base, n)
    if n >> 4 == _ZERO:
        return product
    while n >> 4:
        n >>= 4
        product, factor = _times_power(product, factor, n)
    return product


@device
def int_pow(base: Integer, n: Integer) -> Integer:
    """Return `base ** n` for two integers, wrapping on overflow."""
    factor, product, left = np.int64(base), np.int64(1), _count(n)
    if n < _ZERO and (base > _ONE or factor < -1 or factor == 0):
        product, left = np.int64(-(2**63) if factor == 0 else 0), np.uint64(0)
    # A signed operand makes the result signed, and nothing else does.
    return (base & n & np.uint64(0)) | np.uint64(_power(product, factor, left))


@device
def real_int_pow(x: Real, n: Integer) -> Real:
    """Return `x ** n` for an integer `n`. Small powers are products, rounded as in numba."""
    left = _count(n)
    if left > np.uint64(65536):
        if math.isnan(x):
            return x
        # The exponent counts as a float64, which is even from 2**53 on.
        odd = np.signbit(x) and left & 1 != 0 and left < np.uint64(2**53)
        head = pin(REAL(left))
        tail = REAL(np.int64(left) - np.int64(head)) if _IS_SINGLE and head < 2.0**62 else 0.0
        return negate_if(odd, _power_of_size(x, (-head, -tail) if n < _ZERO else (head, tail)))
    product = _power(1.0, x, left)
    return 1.0 / product if n < _ZERO else product


@device
def cbrt(x: Real) -> Real:
    """Return the cube root, by Halley's method and one last correction."""
    if not is_ordinary(x):
        return x
    m, n = split(x)
    third = (n + 1200) * 21846 >> 16  # Divides by 3.
    m = pin(m * power_of_two(n + 1200 - 3 * third))
    y = 0.93 + 0.145 * m
    for _ in range(2):  # Halley's method.
        cube = y * y * y
        y *= (cube + 2.0 * m) / (2.0 * cube + m)
    y = from_bits(y.view(WORD) & _UPPER_THIRD)  # Now its cube is exact.
    cube = pin(y * y * y)
    d = pin((m - cube) / cube)
    y = pin(y + pin(y * d * polynomial(d, _CUBE_ROOT)))
    return math.copysign(y * power_of_two(third - 400), x)


@device
def hypot(x: Real, y: Real) -> Real:
    """Return `sqrt(x * x + y * y)`, without overflow or underflow in the squares."""
    large, small = max(magnitude(x), magnitude(y)), min(magnitude(x), magnitude(y))
    if small == 0 or large >= INFINITE:
        return from_bits(small if small == INFINITE else large)
    a, n = split(from_bits(large))
    b, lesser = split(from_bits(small))
    b *= power_of_two(max(lesser - n, -DIGITS))
    return scale(root(add(multiply((a, 0.0), (a, 0.0)), multiply((b, 0.0), (b, 0.0))))[0], n)
