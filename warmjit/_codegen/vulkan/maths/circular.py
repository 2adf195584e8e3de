"""The sine, cosine and tangent."""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.device import Integer, Pair, Real, device, per
from warmjit._codegen.vulkan.maths.floats import REAL, SMALL, negate_if, pin, polynomial, unpack
from warmjit._codegen.vulkan.maths.pairs import divide, multiply, ordered_sum
from warmjit._codegen.vulkan.maths.tables import COS, HALF_PI, HALF_PI_SHORT, PI, SIN, TWO_OVER_PI

# Up to here, the products of the count of quadrants with HALF_PI_SHORT are exact.
_MODERATE = per(6400.0, 1e8)
# A remainder below this much for each quadrant needs more bits of pi than HALF_PI_SHORT has.
_CANCELLED = per(2.0**-20, 2.0**-48)
# Enough for the significand, and for the 30 or 61 zeros that a remainder can start with.
_LIMBS = per(3, 6)
_LIMB = 2**30 - 1


@device
def _reduce_exactly(x: Real) -> tuple[Integer, Pair]:
    """Return what `_reduce` does, for any size, by Payne and Hanek's method.

    Only a window of the bits of 2/pi affects the remainder.
    """
    digits, power = unpack(x)
    high, low, carry = 0, 0, 0
    for index in range(_LIMBS):
        start = power + 62 + 30 * (_LIMBS - 1 - index)
        words = np.int64(TWO_OVER_PI[start >> 5]) << 32 | np.int64(TWO_OVER_PI[(start >> 5) + 1])
        limb = words >> (34 - (start & 31)) & _LIMB
        total = carry + (digits & _LIMB) * limb
        carry = (total >> 30) + (digits >> 30) * limb
        high, low = high >> 30 | (total & _LIMB) << 30, low >> 30 | (high & _LIMB) << 30
    # The quadrants are (high + low / 2**60) / 2**58. Both parts become signed.
    high, low = high + (low >> 59), low - (low >> 59 << 60)
    quadrant = (high + (1 << 57)) >> 58
    high -= quadrant << 58
    head = pin(REAL(high))
    head, tail = ordered_sum(head, REAL(high - np.int64(head)) + REAL(low) * 2.0**-60)
    return np.int32(quadrant), multiply((head * 2.0**-58, tail * 2.0**-58), HALF_PI)


@device
def _reduce(x: Real) -> tuple[Integer, Pair]:
    """Return the nearest count of quadrants, at least modulo 4, and the rest of a positive `x`."""
    if x < _MODERATE:
        n = pin(np.rint(x * (2 / math.pi)))
        head = pin(pin(pin(x) - n * HALF_PI_SHORT[0]) - n * HALF_PI_SHORT[1])
        if abs(head) >= n * _CANCELLED:
            return np.int32(n), ordered_sum(head, -n * HALF_PI_SHORT[2])
    quadrant, r = _reduce_exactly(x)
    return quadrant, r


@device
def _sine(r: Pair, quadrant: Integer) -> Pair:
    """Return the sine of `r` plus some quadrants. The second part can be a third of the first."""
    square = pin(r[0] * r[0])
    if quadrant & 1:
        rest = pin(square * square * polynomial(square, COS) - r[0] * r[1])
        head, tail = 1.0, pin(rest - 0.5 * square)
    else:
        rest = pin(r[1] - 0.5 * square * r[1])
        head, tail = r[0], pin(r[0] * square * polynomial(square, SIN) + rest)
    return (-head, -tail) if quadrant & 2 else (head, tail)


@device
def sin_pi(x: Real) -> Pair:
    """Return `sin(pi * x)`, where `x` is positive and not an integer."""
    x = pin(x - pin(2.0 * np.floor(0.5 * x)))
    n = pin(np.rint(2.0 * x))
    return ordered_sum(*_sine(multiply((x - 0.5 * n, 0.0), PI), np.int32(n)))


@device
def sin(x: Real) -> Real:
    """Return the sine, accurately for arguments of any size."""
    if not math.isfinite(x):
        return math.nan
    if abs(x) < SMALL:
        return x
    quadrant, r = _reduce(abs(x))
    head, tail = _sine(r, quadrant)
    return negate_if(np.signbit(x), head + tail)


@device
def cos(x: Real) -> Real:
    """Return the cosine, as the sine of one quadrant more."""
    if not math.isfinite(x):
        return math.nan
    quadrant, r = _reduce(abs(x))
    head, tail = _sine(r, quadrant + 1)
    return pin(head + tail)


@device
def tan(x: Real) -> Real:
    """Return the tangent, as the quotient of a sine and a cosine with extra precision."""
    if not math.isfinite(x):
        return math.nan
    if abs(x) < SMALL:
        return x
    quadrant, r = _reduce(abs(x))
    sine, cosine = ordered_sum(*_sine(r, 0)), ordered_sum(*_sine(r, 1))
    odd = quadrant & 1 != 0
    above, below = (cosine, sine) if odd else (sine, cosine)
    return negate_if(odd != np.signbit(x), divide(above, below)[0])
