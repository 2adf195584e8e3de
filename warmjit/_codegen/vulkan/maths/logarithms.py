"""Logarithms, and the inverses of the hyperbolic functions."""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.device import Pair, Real, device
from warmjit._codegen.vulkan.maths.floats import (
    INFINITE,
    REAL,
    SMALL,
    TINY,
    WORD,
    magnitude,
    pin,
    polynomial,
    split,
)
from warmjit._codegen.vulkan.maths.pairs import (
    add,
    divide,
    exact_sum,
    multiply,
    ordered_sum,
    root,
)
from warmjit._codegen.vulkan.maths.tables import (
    LN2_SHORT,
    LOG,
    LOG2_E,
    LOG10_E,
    LOG_FINE,
    TWO_THIRDS,
)


@device
def _reduce(x: Real) -> tuple[Real, Real]:
    """Return n and f, such that x is `2**n * (1 + f)` and 1 + f is within a factor sqrt(2) of 1."""
    m, n = split(x)
    m, n = (0.5 * m, n + 1) if m > 1.4142135623730951 else (m, n)
    return REAL(np.int32(n)), pin(m - 1.0)


@device
def _tail(f: Real) -> Real:
    """Return `log(1 + f) - f`."""
    return f * f * polynomial(f, LOG)


@device
def _parts(n: Real, f: Real, rest: Real) -> Pair:
    """Return `n * log(2) + log(1 + f) + rest`. The second part can be a fifth of the first."""
    head, lost = ordered_sum(n * LN2_SHORT[0], f)
    return head, pin(_tail(f) + pin(n * LN2_SHORT[1] + rest + lost))


@device
def _join(n: Real, f: Real, rest: Real) -> Real:
    head, tail = _parts(n, f, rest)
    return pin(head + tail)


@device
def _is_inside(x: Real) -> bool:
    """Whether `x` is positive and finite."""
    return bool(WORD(0) < x.view(WORD) < INFINITE)


@device
def _outside(x: Real) -> Real:
    """Return the logarithm of a number that is not positive and finite."""
    return -math.inf if magnitude(x) == 0 else math.nan if np.signbit(x) else x


@device
def log_pair(x: Real) -> Pair:
    """Return `log(abs(x))` for an ordinary `x`, with the extra precision that `pow` needs."""
    n, f = _reduce(x)
    s = divide((f, 0.0), ordered_sum(2.0, f))
    square = multiply(s, s)
    factor = ordered_sum(TWO_THIRDS[0], square[0] * polynomial(square[0], LOG_FINE) + TWO_THIRDS[1])
    series = multiply(multiply(square, s), factor)
    head, tail = ordered_sum(2.0 * s[0], series[0])
    return add((n * LN2_SHORT[0], n * LN2_SHORT[1]), (head, tail + 2.0 * s[1] + series[1]))


@device
def log(x: Real) -> Real:
    """Return the natural logarithm."""
    if not _is_inside(x):
        return _outside(x)
    n, f = _reduce(x)
    return n * LN2_SHORT[0] + pin(f + pin(_tail(f) + n * LN2_SHORT[1]))


@device
def _in_base(x: Real, factor: Pair) -> Real:
    if not _is_inside(x):
        return _outside(x)
    n, f = _reduce(x)
    return multiply(ordered_sum(*_parts(n, f, 0.0)), factor)[0]


@device
def log2(x: Real) -> Real:
    """Return the logarithm to base 2."""
    return _in_base(x, LOG2_E)


@device
def log10(x: Real) -> Real:
    """Return the logarithm to base 10."""
    return _in_base(x, LOG10_E)


@device
def _log1p(x: Pair) -> Real:
    whole, rest = exact_sum(1.0, x[0])
    n, f = _reduce(whole)
    if n == 0.0:
        f, rest = x[0], 0.0
    # A device need not be able to divide by the largest floats. The quotient is negligible there.
    return _join(n, f, (rest + x[1]) / whole if whole < 1 / TINY else 0.0)


@device
def log1p(x: Real) -> Real:
    """Return `log(1 + x)`, without losing the bits of a small `x`."""
    if math.isnan(x) or abs(x) < TINY or x.view(WORD) == INFINITE:
        return x
    if x <= -1.0:
        return -math.inf if x == -1.0 else math.nan
    return _log1p((x, 0.0))


@device
def _log_of_twice(x: Real) -> Real:
    n, f = _reduce(x)
    return _join(n + 1.0, f, 0.0)


@device
def asinh(x: Real) -> Real:
    """Return the inverse hyperbolic sine, without overflow in `x * x`."""
    size = abs(x)
    if not math.isfinite(x) or size < SMALL:
        return x
    if size > 1 / SMALL:
        return math.copysign(_log_of_twice(size), x)
    excess = size * size / (1.0 + math.sqrt(size * size + 1.0))
    return math.copysign(_log1p(ordered_sum(size, excess)), x)


@device
def acosh(x: Real) -> Real:
    """Return the inverse hyperbolic cosine, which stays accurate near 1."""
    if math.isnan(x) or x < 1.0:
        return math.nan
    if x > 1 / SMALL:
        return x if math.isinf(x) else _log_of_twice(x)
    if x == 1.0:
        return 0.0
    less = (pin(pin(x) - 1.0), 0.0)
    return _log1p(add(less, root(multiply(less, ordered_sum(x, 1.0)))))


@device
def atanh(x: Real) -> Real:
    """Return the inverse hyperbolic tangent, as `log1p(2 * x / (1 - x)) / 2`."""
    size = abs(x)
    if math.isnan(x) or size < SMALL:
        return x
    if size >= 1.0:
        return math.copysign(math.inf, x) if size == 1.0 else math.nan
    return math.copysign(0.5 * _log1p(divide((2.0 * size, 0.0), ordered_sum(1.0, -size))), x)
