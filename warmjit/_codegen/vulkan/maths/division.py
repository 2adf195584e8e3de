"""Remainders, floored quotients and decimal rounding, made exact by dividing only integers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from warmjit._codegen.vulkan.maths.device import Integer, Real, device, per
from warmjit._codegen.vulkan.maths.floats import (
    DIGITS,
    INFINITE,
    REAL,
    is_ordinary,
    ldexp,
    magnitude,
    negate_if,
    pack,
    pin,
    shift_rounding,
    unpack,
)

#: A positive float64 with an unbounded exponent: an integer of 53 bits, and its power of two.
Wide = Any

# Below this, a quotient that is a few ULPs off still rounds to the right integer.
_SURE = per(2.0**19, 2.0**48)
# Between this and its inverse, devices divide well, and a denormal is lost in a sum anyway.
_MODERATE = per(2.0**90, 2.0**900)


@device
def _long_division(a: Integer, b: Integer, shift: Integer, width: Integer) -> tuple[int, int]:
    """Divide `a << shift` by `b`, and return the quotient's low 64 bits and the remainder.

    Both `a` and `b` have `width` bits.
    """
    quotient = 0
    while True:
        step = min(shift, 63 - width)
        part = np.int64(np.uint64(a << step) // np.uint64(b))
        quotient, a, shift = (quotient << step) + part, (a << step) - part * b, shift - step
        if shift == 0:
            return quotient, a


@device
def _quotient(a: Wide, b: Wide, width: Integer) -> Wide:
    """Divide two numbers of `width` bits. The result has three more, and the last is sticky."""
    shift = width + 2 + (1 if a[0] < b[0] else 0)
    quotient, rest = _long_division(a[0], b[0], shift, width)
    return quotient | min(rest, 1), a[1] - b[1] - shift


@device
def _is_undefined(a: Real, b: Real) -> bool:
    return bool(magnitude(a) >= INFINITE or magnitude(b) > INFINITE or magnitude(b) == 0)


@device
def fmod(a: Real, b: Real) -> Real:
    """Return the remainder that has the sign of `a`, as C's `fmod` does."""
    if _is_undefined(a, b):
        return math.nan
    if magnitude(a) < magnitude(b):
        return a
    (above, high), (below, low) = unpack(a), unpack(b)
    rest = _long_division(above, below, high - low, DIGITS)[1]
    return math.copysign(ldexp(REAL(rest), low), a)


@device
def remainder(a: Real, b: Real) -> Real:
    """Return IEEE 754's remainder, for the quotient that is rounded to nearest."""
    if _is_undefined(a, b):
        return math.nan
    (above, high), (below, low) = unpack(a), unpack(b)
    if magnitude(a) == 0 or math.isinf(b) or high < low - 1:
        return a
    if high < low:
        quotient, rest, below, low = 0, above, 2 * below, high
    else:
        quotient, rest = _long_division(above, below, high - low, DIGITS)
    if 2 * rest + (quotient & 1) > below:
        rest -= below
    return negate_if(np.signbit(a), ldexp(REAL(rest), low))


@device
def _difference(a: Real, b: Real) -> tuple[Integer, Integer]:
    """Return `unpack(abs(a) - abs(b))`, even if denormals are flushed. `a` is the larger."""
    digits, power = unpack(a)
    digits, less = unpack(REAL(digits) - abs(ldexp(b, -power)))
    return digits, power + less


@device
def mod(a: Real, b: Real) -> Real:
    """Return Python's `a % b`, which has the sign of `b`."""
    rest = fmod(a, b)
    if magnitude(rest) == 0:
        return math.copysign(rest, b)
    if math.isnan(rest) or np.signbit(rest) == np.signbit(b):
        return rest
    if abs(b) < 1 / _MODERATE:
        digits, power = _difference(b, rest)
        return math.copysign(pack(digits, DIGITS, power), b)
    return b if math.isinf(b) else pin(rest + pin(b))


@device
def floordiv(a: Real, b: Real) -> Real:
    """Return `a // b`, with the same roundings as NumPy."""
    negative = np.signbit(a) != np.signbit(b)
    if magnitude(b) == 0 and 0 < magnitude(a) <= INFINITE:
        return negate_if(negative, math.inf)
    rest = fmod(a, b)
    if math.isnan(rest):
        return rest
    borrow = 1.0 if negative and magnitude(rest) != 0 else 0.0
    if magnitude(a) < magnitude(b):
        return negate_if(negative, borrow)
    multiple = pin(pin(a) - rest)
    quotient = pin(abs(multiple / b))
    if 1 / _MODERATE < abs(b) < _MODERATE and math.isfinite(quotient) and quotient < _SURE:
        return negate_if(negative, np.rint(quotient) + borrow)
    top, power = _quotient(_difference(a, rest), unpack(b), DIGITS)
    quotient = pack(top, DIGITS + 3, power)
    if math.isinf(quotient):
        return negate_if(negative, quotient)
    quotient = negate_if(negative, quotient + borrow)
    whole = pin(np.floor(quotient))
    return whole + 1.0 if pin(quotient - whole) > 0.5 else whole


@device
def _round(digits: Integer, count: Integer, power: Integer) -> Wide:
    """Round away the last `count` bits, which leaves 53."""
    kept = shift_rounding(digits, count)
    return kept >> (kept >> 53), power + count + (kept >> 53)


@device
def _times(a: Wide, b: Wide) -> Wide:
    mask = (1 << 26) - 1
    low = (a[0] & mask) * (b[0] & mask)
    middle = (a[0] >> 26) * (b[0] & mask) + (a[0] & mask) * (b[0] >> 26) + (low >> 26)
    top = ((a[0] >> 26) * (b[0] >> 26) << 4) + (middle >> 22)
    top |= min(middle & (mask >> 4) | low & mask, 1)
    return _round(top, 4 + (top >> 57), a[1] + b[1] + 48)


@device
def _over(a: Wide, b: Wide) -> Wide:
    top, power = _quotient(a, b, 53)
    return _round(top, 3, power)


@device
def _ten_to(n: Integer) -> Wide:
    product, factor = (1 << 52, -52), (10 << 49, -49)
    while n:
        if n & 1:
            product = _times(product, factor)
        factor, n = _times(factor, factor), n >> 1
    return product


@device
def _whole(a: Wide) -> Wide:
    """Round to the nearest integer. If that is 0, so are the digits of the result."""
    digits, power = a
    if power >= 0:
        return a
    digits = shift_rounding(digits, -power) << min(-power, 53)
    return digits >> (digits >> 53), power + (digits >> 53)


@device
def round_to(x: Real, places: Integer) -> Real:
    """Return `round(x, places)`. Each step is Python's in float64, whatever the type of `x`."""
    if not is_ordinary(x) or places > 330:
        return x
    if places < -308:
        return math.copysign(0.0, x)
    digits, power = unpack(x)
    value = digits << (53 - DIGITS), power - (53 - DIGITS)
    first = _ten_to(places - 22 if places > 22 else abs(places))
    second = _ten_to(22 if places > 22 else 0)
    value = _over(value, first) if places < 0 else _times(_times(value, first), second)
    if value[1] + 53 > 1024:
        return x
    value = _whole(value)
    if value[0] == 0:
        return math.copysign(0.0, x)
    if places < 0:
        digits, power = _times(value, first)
        digits, power = digits << 3, power - 3
    else:
        digits, power = _quotient(_over(value, second) if places > 22 else value, first, 53)
    return math.copysign(pack(digits, 56, power), x)
