"""Takes floats apart and puts them together by their bits, so that no denormal is flushed."""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.device import Integer, Real, device, per

REAL = per(np.float32, np.float64)
WORD = per(np.int32, np.int64)
#: The bits of a significand, with the one that is not stored.
DIGITS = per(24, 53)
BIAS = per(127, 1023)
#: The `magnitude` of infinity. That of a NaN is greater.
INFINITE = per(np.int32(0xFF << 23), 0x7FF << 52)
#: Below this, x**2 is lost beside 1.
SMALL = per(2.0**-13, 2.0**-27)
#: Below this, x is lost beside 1.
TINY = per(2.0**-26, 2.0**-55)

_UNSIGNED = per(2**31 - 1, 2**63 - 1)
_LAST_BUT_ONE = per(np.int32(2**31 - 2), 2**63 - 2)
_STORED = per(23, 52)
_UNIT = per(1 << 23, 1 << 52)
# The floats near this are the integers.
_SHIFTER = per(1.5 * 2**23, 1.5 * 2**52)


@device
def pin(x: Real) -> Real:
    """Return `x`, rounded at this point: no optimizer can fuse or regroup across a pin.

    A pin turns one NaN into another, so an optimizer cannot drop it as doing nothing.
    """
    return min(x.view(WORD), _LAST_BUT_ONE).view(REAL)


@device
def magnitude(x: Real) -> Integer:
    """Return the bits without the sign, which are ordered as the absolute values are."""
    return WORD(x.view(WORD) & _UNSIGNED)


@device
def from_bits(bits: Integer) -> Real:
    """Return the float that has these bits."""
    return WORD(bits).view(REAL)


@device
def negate_if(condition: bool, x: Real) -> Real:
    """Flip the sign bit if `condition` holds. An optimizer may take 0.0 and -0.0 for one float."""
    return WORD(x.view(WORD) ^ (~_UNSIGNED if condition else 0)).view(REAL)


@device
def is_ordinary(x: Real) -> Integer:
    """Whether `x` is finite and not 0."""
    return WORD(0) < magnitude(x) < INFINITE


@device
def nearest(x: Real) -> Integer:
    """Return `round(x)` for a size below 2**22. Any other `x` gives some int32, without a check."""
    return np.int32((x + _SHIFTER).view(WORD) - REAL(_SHIFTER).view(WORD))


@device
def polynomial(x: Real, coefficients: tuple[float, ...]) -> Real:
    """Evaluate a polynomial by Horner's rule. The highest power's coefficient comes first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@device
def plus_odd_terms(x: Real, coefficients: tuple[float, ...]) -> Real:
    """Return `x + x**3 * polynomial(x**2)`."""
    x = pin(x)
    return x + pin(x * x * x * polynomial(x * x, coefficients))


@device
def power_of_two(n: Integer) -> Real:
    """Return `2**n`, which must be a normal number."""
    return WORD((n + BIAS) << _STORED).view(REAL)


@device
def unpack(x: Real) -> tuple[Integer, Integer]:
    """Return `abs(x)` as an integer of `DIGITS` bits and a power of two. `x` must be ordinary."""
    bits, shift = magnitude(x), BIAS + _STORED
    if bits < _UNIT:
        bits, shift = REAL(bits).view(WORD), 2 * (BIAS + _STORED) - 1
    return bits & (_UNIT - 1) | _UNIT, (bits >> _STORED) - shift


@device
def split(x: Real) -> tuple[Real, Integer]:
    """Return `abs(x)` as a float from 1 up to 2 and a power of two. `x` must be ordinary."""
    digits, power = unpack(x)
    return WORD(digits + ((BIAS - 1) << _STORED)).view(REAL), power + _STORED


@device
def shift_rounding(digits: Integer, count: Integer) -> Integer:
    """Return `digits / 2**count`, rounded to nearest with ties to even. `digits` is below 2**61."""
    count = min(count, 62)
    half = (1 << count) >> 1
    return (digits + half - 1 + (digits >> count & 1)) >> count if count > 0 else digits


@device
def pack(digits: Integer, width: Integer, power: Integer) -> Real:
    """Return the float nearest to `digits * 2**power`.

    `digits` has `width` bits, and `width` is at least `DIGITS`.
    """
    field = power + width - 1 + BIAS
    if field > 2 * BIAS:
        return math.inf
    kept = shift_rounding(digits, width - DIGITS + max(1 - field, 0))
    return from_bits((max(field - 1, 0) << _STORED) + kept)


@device
def scale_within_range(x: Real, n: Integer) -> Real:
    """Return `x * 2**n`, where both `x` and the result are normal numbers."""
    return from_bits(x.view(WORD) + (n << _STORED))


@device
def scale(x: Real, n: Integer) -> Real:
    """Return `x * 2**n`, where `x` is a normal number."""
    bits = x.view(WORD)
    field = (bits >> _STORED & (2 * BIAS + 1)) + n
    if 0 < field <= 2 * BIAS:
        return scale_within_range(x, n)
    return math.copysign(pack(bits & (_UNIT - 1) | _UNIT, DIGITS, field - BIAS - _STORED), x)


@device
def ldexp(x: Real, n: Integer) -> Real:
    """Return `x * 2**n` for any `x`, rounded once."""
    if not is_ordinary(x):
        return x
    digits, power = unpack(x)
    return math.copysign(pack(digits, DIGITS, power + n), x)


@device
def significand(x: Real) -> Real:
    """Return the first result of `math.frexp`."""
    return math.copysign(split(x)[0] * 0.5, x) if is_ordinary(x) else x


@device
def exponent(x: Real) -> Integer:
    """Return the second result of `math.frexp`."""
    return np.int32(split(x)[1] + 1 if is_ordinary(x) else 0)


@device
def fraction(x: Real) -> Real:
    """Return the first result of `math.modf`."""
    if math.isnan(x) or abs(x) < 1.0:
        return x
    x = pin(x)
    return math.copysign(0.0 if math.isinf(x) else x - pin(np.trunc(x)), x)


@device
def nextafter(x: Real, toward: Real) -> Real:
    """Return the float next to `x` in the direction of `toward`."""
    size, goal = magnitude(x), magnitude(toward)
    if max(size, goal) > INFINITE:
        return math.nan
    if size == 0:
        return math.copysign(from_bits(min(goal, 1)), toward)
    if x.view(WORD) == toward.view(WORD):
        return x
    outward = np.signbit(x) == np.signbit(toward) and goal > size
    return from_bits(x.view(WORD) + (1 if outward else -1))
