"""The inverses of the sine, cosine and tangent."""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.device import Integer, Pair, Real, device
from warmjit._codegen.vulkan.maths.floats import (
    DIGITS,
    REAL,
    SMALL,
    TINY,
    is_ordinary,
    magnitude,
    pin,
    plus_odd_terms,
    polynomial,
    power_of_two,
    scale,
    split,
)
from warmjit._codegen.vulkan.maths.pairs import divide, ordered_sum, root
from warmjit._codegen.vulkan.maths.tables import ASIN, ATAN, QUARTER_PI


@device
def _from_eighths(eighths: Integer, factor: Real, angle: Pair) -> Real:
    """Return `eighths * pi / 4 + factor * angle`."""
    count = REAL(np.int32(eighths))
    # Three times the first part is not exact, but twice and four times are.
    even = REAL(np.int32(eighths & 6)) * QUARTER_PI[0]
    head, lost = ordered_sum(even, QUARTER_PI[0] if eighths & 1 else 0.0)
    head, rest = ordered_sum(head, factor * angle[0])
    return pin(head + pin(rest + lost + factor * angle[1] + count * QUARTER_PI[1]))


@device
def _small_asin(x: Pair, square: Real) -> Pair:
    """Return the arcsine of a number up to 1/2, given its square too."""
    return x[0], pin(x[0] * square * polynomial(square, ASIN) + x[1])


@device
def _half_acos(size: Real) -> Pair:
    """Return half the arccosine of a number from 1/2 to 1."""
    square = pin(0.5 - 0.5 * size)
    return (0.0, 0.0) if size == 1.0 else _small_asin(root((square, 0.0)), square)


@device
def asin(x: Real) -> Real:
    """Return the arcsine, which beyond 1/2 is computed from the arccosine."""
    size = abs(x)
    if math.isnan(x) or size > 1.0:
        return math.nan
    if size < SMALL:
        return x
    if size <= 0.5:
        return plus_odd_terms(x, ASIN)
    return math.copysign(_from_eighths(2, -2.0, _half_acos(size)), x)


@device
def acos(x: Real) -> Real:
    """Return the arccosine, which up to 1/2 is computed from the arcsine."""
    size = abs(x)
    if math.isnan(x) or size > 1.0:
        return math.nan
    if size <= 0.5:
        return _from_eighths(2, -1.0, _small_asin((pin(x), 0.0), size * size))
    eighths, factor = (4, -2.0) if x < 0.0 else (0, 2.0)
    return _from_eighths(eighths, factor, _half_acos(size))


@device
def _direction(y: Real, x: Real, backward: bool) -> Real:
    """Return the angle of (x, y), or of (-x, y) if `backward`. Both are positive and moderate."""
    if y < 0.4142 * x:
        eighths, above, below = 0, (y, 0.0), (x, 0.0)
    elif x < 0.4142 * y:
        eighths, above, below = 2, (-x, 0.0), (y, 0.0)
    else:
        large, small = np.maximum(x, y), np.minimum(x, y)
        head, tail = ordered_sum(large, -small)
        above = (head, tail) if y > x else (-head, -tail)
        eighths, below = 1, ordered_sum(large, small)
    t, rest = divide(above, below)
    square = pin(t * t)
    tail = pin(t * square * polynomial(square, ATAN) + pin(rest - square * rest))
    eighths, factor = (4 - eighths, -1.0) if backward else (eighths, 1.0)
    return _from_eighths(eighths, factor, (t, tail))


@device
def atan(x: Real) -> Real:
    """Return the arctangent, as the angle of the point (1, x)."""
    if math.isnan(x) or abs(x) < SMALL:
        return x
    return math.copysign(_direction(np.minimum(abs(x), 16 / TINY), 1.0, False), x)


@device
def _split_any(x: Real) -> tuple[Real, Integer]:
    """Return `split(x)`, with an extreme exponent for a zero or an infinity."""
    return split(x) if is_ordinary(x) else (1.0, 9999 if math.isinf(x) else -9999)


@device
def atan2(y: Real, x: Real) -> Real:
    """Return the angle of the point (x, y), with C's results for zeros and infinities."""
    if math.isnan(x) or math.isnan(y):
        return math.nan
    (above, high), (below, low) = _split_any(y), _split_any(x)
    gap = -9999 if magnitude(y) == 0 else high - low
    limit = DIGITS + 8
    angle = _direction(above * power_of_two(min(max(gap, -limit), limit)), below, np.signbit(x))
    # This near to the axis, the angle is proportional to y.
    return math.copysign(scale(angle, gap + limit) if gap < -limit and angle < 1.0 else angle, y)
