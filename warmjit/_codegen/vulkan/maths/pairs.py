"""Arithmetic on pairs of floats, to about one and a half times a float's precision.

It needs no fused multiply-add, and no exact quotient or root. Nothing may overflow, or come within
a float's precision of underflowing.
"""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.device import Pair, Real, device, per
from warmjit._codegen.vulkan.maths.floats import REAL, WORD, pin

_UPPER_HALF = per(np.int32(-1 << 12), -1 << 27)


@device
def upper(x: Real) -> Real:
    """Return `x` with only the leading half of its significand. Products of such are exact."""
    return WORD(x.view(WORD) & _UPPER_HALF).view(REAL)


@device
def ordered_sum(large: Real, small: Real) -> Pair:
    """Return the exact sum, if `large` is 0 or has at least the exponent of `small`."""
    large, small = pin(large), pin(small)
    total = pin(large + small)
    return total, pin(small - pin(total - large))


@device
def exact_sum(a: Real, b: Real) -> Pair:
    """Return the exact sum of two floats of any sizes."""
    large, small = (a, b) if abs(a) > abs(b) else (b, a)
    return ordered_sum(large, small)


@device
def add(a: Pair, b: Pair) -> Pair:
    """Return the sum of two pairs."""
    total, rest = exact_sum(a[0], b[0])
    return ordered_sum(total, rest + a[1] + b[1])


@device
def _halves(a: Pair) -> Pair:
    """Split a pair anew, so that its first part has only half of a float's bits."""
    head = upper(a[0])
    return head, pin(pin(pin(a[0]) - head) + a[1])


@device
def multiply(a: Pair, b: Pair) -> Pair:
    """Return the product of two pairs."""
    a_head, a_tail = _halves(a)
    b_head, b_tail = _halves(b)
    return ordered_sum(a_head * b_head, a_head * b_tail + a_tail * b[0])


@device
def divide(a: Pair, b: Pair) -> Pair:
    """Return the quotient of two pairs."""
    inverse = pin(1.0 / b[0])
    head = upper(a[0] * inverse)
    b_head, b_tail = _halves(b)
    rest = pin(pin(a[0]) - head * b_head) + pin(a[1] - head * b_tail)
    return ordered_sum(head, rest * inverse)


@device
def root(a: Pair) -> Pair:
    """Return the square root of a pair, which must not be 0."""
    rough = pin(math.sqrt(a[0]))
    head = upper(rough)
    return ordered_sum(head, (pin(pin(a[0]) - head * head) + a[1]) / (head + rough))
