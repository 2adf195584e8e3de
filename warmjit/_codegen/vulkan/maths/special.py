"""The error and gamma functions."""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.circular import sin_pi
from warmjit._codegen.vulkan.maths.device import Pair, Real, device, per
from warmjit._codegen.vulkan.maths.exponentials import exp_apart
from warmjit._codegen.vulkan.maths.floats import (
    REAL,
    SMALL,
    TINY,
    from_bits,
    magnitude,
    nearest,
    pin,
    polynomial,
    scale,
    scale_within_range,
    split,
)
from warmjit._codegen.vulkan.maths.logarithms import log_pair
from warmjit._codegen.vulkan.maths.pairs import add, divide, exact_sum, multiply, ordered_sum
from warmjit._codegen.vulkan.maths.tables import (
    ERF,
    ERFC,
    ERFC_STEPS,
    LGAMMA_1,
    LGAMMA_2,
    LOG_ROOT_TWO_PI,
    PI,
    STIRLING,
)

_ERF_SLOPE = 0.12837916709551257  # 2 / sqrt(pi) - 1
# The Taylor series of (1 - exp(-2 u)) / (2 u).
_DECAY = (-2 / 45, 2 / 15, -1 / 3, 2 / 3, -1.0, 1.0)
# Up to here, erfc is a normal float32.
_ERFC_NORMAL = 9.1875
# Past these, the results are out of range.
_ERFC_LIMIT = per(10.0625, 27.5)
_GAMMA_LIMIT = per(48.5, 200.5)


@device
def _erf_excess(x: Real) -> Real:
    """Return `erf(x) - x`, for `abs(x)` up to 1."""
    return pin(x * polynomial(x * x, ERF))


@device
def _erfc_tail(x: Real) -> Real:
    """Return `erfc(x)`, for `x` from 1/2 on."""
    x = np.minimum(x, _ERFC_LIMIT)
    square = multiply((x, 0.0), (x, 0.0))
    bell, n = exp_apart((-square[0], -square[1]))
    above = ordered_sum(1.25, polynomial((x - 3.0) / (x + 3.0), ERFC))
    return scale(multiply(bell, divide(above, ordered_sum(2.0 * x, 1.0)))[0], n)


@device
def erf(x: Real) -> Real:
    """Return the error function, by a polynomial below 1 and otherwise from `erfc`."""
    if math.isnan(x) or magnitude(x) == 0:
        return x
    if abs(x) < SMALL * SMALL:  # The excess could be a denormal.
        m, n = split(x)
        return math.copysign(scale(m + m * _ERF_SLOPE, n), x)
    size = abs(x)
    return math.copysign(size + _erf_excess(size) if size < 1.0 else 1.0 - math.erfc(size), x)


@device
def _double_erfc(x: Real) -> Real:
    if math.isnan(x):
        return x
    if abs(x) < 0.5:
        head, rest = ordered_sum(1.0, -x)
        return head + pin(rest - _erf_excess(pin(x)))
    tail = _erfc_tail(abs(x))
    return 2.0 - tail if x < 0.0 else tail


@device
def _single_erfc(x: Real) -> Real:
    """Return `erfc(x)` in float32, from a table of its values at each 64th.

    The step from the nearest 64th, r, is the integral of `exp(-2 r t - t**2)` for t from 0 to d.
    """
    size = from_bits(min(magnitude(x), magnitude(_ERFC_LIMIT)))
    index = nearest(64.0 * size) & 1023
    r = REAL(index) * (1 / 64)
    d = pin(size - r)
    u = r * d
    mean = polynomial(u, _DECAY) + d * d * polynomial(u, (-2 / 5, 1 / 2, -1 / 3))
    raised = ERFC_STEPS[2 * index] - ERFC_STEPS[2 * index + 1] * d * mean
    tail = scale_within_range(raised, -64)
    if magnitude(x) > magnitude(_ERFC_NORMAL):
        tail = scale(raised, -64)
        if math.isnan(x):
            return x
    return 2.0 - tail if np.signbit(x) else tail


erfc = per(_single_erfc, _double_erfc)


@device
def _stirling(x: Real) -> tuple[Pair, Pair]:
    """Return a logarithm and a divisor, such that `gamma(x)` is `exp(logarithm) / divisor`."""
    size = abs(x)
    z, divisor = (size, 0.0), (1.0, 0.0)
    # This loop is unrolled, since lavapipe counts all iterations of a thread against one limit.
    for steps in (1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0):
        if z[0] < 8.0:
            divisor, z = multiply(divisor, z), exact_sum(size, steps)
    head, tail = log_pair(z[0])
    inverse = pin(1.0 / z[0])
    leading = multiply(add(z, (-0.5, 0.0)), ordered_sum(head, tail + z[1] * inverse))
    series = ordered_sum(LOG_ROOT_TWO_PI[0], inverse * polynomial(inverse * inverse, STIRLING))
    total = add(add(leading, (-z[0], -z[1])), (series[0], series[1] + LOG_ROOT_TWO_PI[1]))
    if x > 0.0:
        return total, divisor
    # gamma(x) gamma(-x) = pi / (x sin(-pi x))
    return (-total[0], -total[1]), divide(multiply((x, 0.0), sin_pi(size)), multiply(divisor, PI))


@device
def _is_pole(x: Real) -> bool:
    return bool(magnitude(x) == 0 or (x <= -1.0 and np.floor(x) == x))


@device
def gamma(x: Real) -> Real:
    """Return the gamma function, by Stirling's series and the reflection formula."""
    if magnitude(x) == 0:
        return math.copysign(math.inf, x)
    if math.isnan(x) or _is_pole(x):
        return math.nan
    if abs(x) < TINY:
        m, n = split(x)
        return math.copysign(scale(divide((1.0, 0.0), (m, 0.0))[0], -n), x)
    if abs(x) > _GAMMA_LIMIT:
        odd = np.floor(x) - 2.0 * np.floor(0.5 * x)
        return math.inf if x > 0.0 else math.copysign(0.0, 0.5 - odd)
    logarithm, divisor = _stirling(x)
    near_one, n = exp_apart(logarithm)
    return scale(divide(near_one, divisor)[0], n)


@device
def lgamma(x: Real) -> Real:
    """Return `log(abs(gamma(x)))`, with polynomials of its own near the zeros at 1 and 2."""
    if math.isnan(x):
        return x
    if math.isinf(x) or _is_pole(x):
        return math.inf
    if x == 1.0 or x == 2.0:
        return 0.0
    if 0.75 <= x <= 1.25:
        t = pin(pin(x) - 1.0)
        return t * polynomial(t, LGAMMA_1)
    if 1.75 <= x <= 2.25:
        t = pin(pin(x) - 2.0)
        return t * polynomial(t, LGAMMA_2)
    if x > 1 / TINY:
        m, n = split(x)
        return scale(multiply((m, 0.0), add(log_pair(x), (-1.0, 0.0)))[0], n)
    logarithm, divisor = ((0.0, 0.0), (x, 0.0)) if abs(x) < TINY else _stirling(x)
    head, tail = log_pair(divisor[0])
    tail += 0.0 if abs(x) < TINY else divisor[1] / divisor[0]
    return add(logarithm, (-head, -tail))[0]
