"""Exponential and hyperbolic functions."""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.device import Integer, Pair, Real, device, per
from warmjit._codegen.vulkan.maths.floats import (
    DIGITS,
    REAL,
    SMALL,
    TINY,
    magnitude,
    nearest,
    pin,
    plus_odd_terms,
    polynomial,
    power_of_two,
    scale,
    scale_within_range,
)
from warmjit._codegen.vulkan.maths.pairs import exact_sum, multiply, ordered_sum
from warmjit._codegen.vulkan.maths.tables import EXP, LN2, LN2_SHORT, LN10, LOG2_E, SINH, TANH

#: Past this, exp(x) is far out of range.
LIMIT = per(200.0, 1200.0)
# Past this, exp(-x) is lost beside 1.
_LARGE = per(18.0, 38.0)
# Below this, exp(x) and exp(-x) are normal numbers.
_MODERATE = per(87.0, 708.0)


@device
def _reduce(x: Real, rest: Real) -> tuple[Integer, Real, Real]:
    """Return n, head and tail, such that `exp(x + rest)` is `2**n * (1 + head + tail)`."""
    n = nearest(x * LOG2_E[0])
    head, tail = pin(pin(x) - REAL(n) * LN2_SHORT[0]), pin(rest - REAL(n) * LN2_SHORT[1])
    r = pin(head + tail)
    return n, head, pin(r * r * polynomial(r, EXP) + tail)


@device
def exp_apart(x: Pair) -> tuple[Pair, Integer]:
    """Return `exp(x)` as a pair near 1 and a power of two. `x` must be within `LIMIT`."""
    n, head, tail = _reduce(x[0], x[1])
    total, rest = ordered_sum(1.0, head)
    return ordered_sum(total, rest + tail), n


@device
def _scaled_exp(x: Real, shift: Integer) -> Real:
    """Return `exp(x) * 2**shift`. The shift is 0, or else -1 for a positive `x`."""
    n = nearest(x * LOG2_E[0])
    r = pin(x - REAL(n) * LN2_SHORT[0]) - REAL(n) * LN2_SHORT[1]
    near_one = 1.0 + r * (1.0 + r * polynomial(r, EXP))
    if magnitude(x) < magnitude(_MODERATE):
        return scale_within_range(near_one, n + shift)
    if magnitude(x) < magnitude(LIMIT):
        return scale(near_one, n + shift)
    return x if math.isnan(x) else 0.0 if np.signbit(x) else math.inf


@device
def exp(x: Real) -> Real:
    """Return `e ** x`."""
    return _scaled_exp(x, 0)


@device
def exp2(x: Real) -> Real:
    """Return `2 ** x`, which is exact for a whole `x`."""
    if math.isnan(x):
        return x
    x = pin(np.minimum(np.maximum(x, -LIMIT), LIMIT))
    n = nearest(x)
    f = pin(x - REAL(n))
    r = pin(f * LN2[0])
    return scale(1.0 + pin(r + pin(r * r * polynomial(r, EXP) + f * LN2[1])), n)


@device
def exp10(x: Real) -> Real:
    """Return `10 ** x`."""
    if math.isnan(x):
        return x
    near_one, n = exp_apart(multiply((np.minimum(np.maximum(x, -LIMIT / 3), LIMIT / 3), 0.0), LN10))
    return scale(near_one[0], n)


@device
def expm1(x: Real) -> Real:
    """Return `exp(x) - 1`, without cancellation near 0."""
    if math.isnan(x) or abs(x) < TINY:
        return x
    if x < -_LARGE:
        return -1.0
    n, head, tail = _reduce(np.minimum(x, LIMIT), 0.0)
    one, lost = exact_sum(1.0, -power_of_two(-min(n, 2 * DIGITS)))
    total, rest = exact_sum(one, head)
    return scale(total + pin(rest + lost + tail), n)


@device
def sinh(x: Real) -> Real:
    """Return the hyperbolic sine, by a polynomial below 1 and otherwise from `exp`."""
    size = abs(x)
    if math.isnan(x) or size < SMALL:
        return x
    if size < 1.0:
        return plus_odd_terms(x, SINH)
    half = _scaled_exp(size, -1)
    return math.copysign(half if size > _LARGE else half - pin(0.25 / half), x)


@device
def cosh(x: Real) -> Real:
    """Return the hyperbolic cosine, by a polynomial below 1 and otherwise from `exp`."""
    size = abs(x)
    if math.isnan(x):
        return x
    if size < 1.0:  # 1 + 2 sinh(x / 2)**2 is exactly 1 at 0, however a device divides.
        h = pin(0.5 * size)
        tail = pin(h * h * h * polynomial(h * h, SINH))
        return 1.0 + pin(2.0 * (h * h + pin(tail * (2.0 * h + tail))))
    half = _scaled_exp(size, -1)
    return half if size > _LARGE else half + pin(0.25 / half)


@device
def tanh(x: Real) -> Real:
    """Return the hyperbolic tangent, by a polynomial near 0 and otherwise from `exp`."""
    size = abs(x)
    if math.isnan(x) or size < SMALL:
        return x
    if size < 0.625:
        return plus_odd_terms(x, TANH)
    return math.copysign(1.0 - pin(2.0 / (_scaled_exp(2.0 * np.minimum(size, _LARGE), 0) + 1.0)), x)
