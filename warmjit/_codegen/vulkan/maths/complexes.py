"""Complex numbers and `cmath`, by the same formulas as in CUDA's prelude.

The inverse functions follow Kahan's "Branch Cuts" (1987).
"""

from __future__ import annotations

import math

import numpy as np

from warmjit._codegen.vulkan.maths.device import Complex, Real, device
from warmjit._codegen.vulkan.maths.floats import magnitude, negate_if, pin


@device
def add(a: Complex, b: Complex) -> Complex:
    """Return `a + b`."""
    return complex(a.real + b.real, a.imag + b.imag)


@device
def sub(a: Complex, b: Complex) -> Complex:
    """Return `a - b`."""
    return complex(a.real - b.real, a.imag - b.imag)


@device
def mul(a: Complex, b: Complex) -> Complex:
    """Return `a * b` by the schoolbook formula."""
    real, imag = a.imag * b.imag, a.imag * b.real
    return complex(a.real * b.real - real, a.real * b.imag + imag)


@device
def truediv(a: Complex, b: Complex) -> Complex:
    """Return `a / b` by Smith's method, which overflows only where the quotient does."""
    if not nonzero(b):
        return complex(a.real / abs(b.real), a.imag / abs(b.imag))
    if magnitude(b.real) < magnitude(b.imag):
        a, b = _over_i(a), _over_i(b)
    ratio = pin(b.imag / b.real)
    scale = b.real + b.imag * ratio
    return complex((a.real + a.imag * ratio) / scale, (a.imag - a.real * ratio) / scale)


@device
def eq(a: Complex, b: Complex) -> bool:
    """Whether both parts are equal."""
    return bool(a.real == b.real and a.imag == b.imag)


@device
def ne(a: Complex, b: Complex) -> bool:
    """Whether either part differs."""
    return bool(a.real != b.real or a.imag != b.imag)


@device
def nonzero(a: Complex) -> bool:
    """Whether either part is not zero. A denormal counts, even on a device that flushes it."""
    return bool(magnitude(a.real) != 0 or magnitude(a.imag) != 0)


@device
def isnan(a: Complex) -> bool:
    """Whether either part is a NaN."""
    return math.isnan(a.real) or math.isnan(a.imag)


@device
def isinf(a: Complex) -> bool:
    """Whether either part is infinite."""
    return math.isinf(a.real) or math.isinf(a.imag)


@device
def isfinite(a: Complex) -> bool:
    """Whether both parts are finite."""
    return math.isfinite(a.real) and math.isfinite(a.imag)


@device
def neg(a: Complex) -> Complex:
    """Return `-a`."""
    return complex(-a.real, -a.imag)


@device
def conjugate(a: Complex) -> Complex:
    """Return `a` with its imaginary part negated."""
    return complex(a.real, -a.imag)


@device
def _times_i(a: Complex) -> Complex:
    return complex(-a.imag, a.real)


@device
def _over_i(a: Complex) -> Complex:
    return complex(a.imag, -a.real)


@device
def length(a: Complex) -> Real:
    """Return `abs(a)`, without overflow in the squares."""
    return math.hypot(a.real, a.imag)


@device
def phase(a: Complex) -> Real:
    """Return the angle of `a`, from -pi to pi."""
    return math.atan2(a.imag, a.real)


@device
def rect(size: Real, angle: Real) -> Complex:
    """Return the complex number with these polar coordinates."""
    if magnitude(angle) == 0:
        return complex(size, negate_if(math.isfinite(size) and np.signbit(size), angle))
    if magnitude(size) == 0 and not math.isfinite(angle):
        return complex(0.0, 0.0)
    return complex(size * math.cos(angle), size * math.sin(angle))


@device
def exp(a: Complex) -> Complex:
    """Return `e ** a`."""
    large = not math.isnan(a.real) and a.real > 80.0
    # The length can overflow although neither part does.
    size = math.exp(a.real / 2.0 if large else a.real)
    part = rect(size, a.imag)
    if not large:
        return part
    return complex(pin(part.real) * size, a.imag if a.imag == 0.0 else pin(part.imag) * size)


@device
def log(a: Complex) -> Complex:
    """Return the natural logarithm, which stays accurate near the unit circle."""
    x, y = abs(a.real), abs(a.imag)
    big, small = np.maximum(x, y), np.minimum(x, y)
    size, angle = length(a), phase(a)
    if math.isfinite(size) and 0.7 < size < 1.7:
        excess = pin(pin(big - 1.0) * pin(big + 1.0))
        return complex(math.log1p(small * small + excess) / 2.0, angle)
    halved = math.isinf(size)
    size = math.hypot(a.real / 2.0, a.imag / 2.0) if halved else size
    return complex(math.log(size) + (0.6931471805599453 if halved else 0.0), angle)


@device
def log10(a: Complex) -> Complex:
    """Return the logarithm to base 10."""
    a = log(a)
    return complex(a.real / 2.302585092994046, a.imag / 2.302585092994046)


@device
def power(a: Complex, b: Complex) -> Complex:
    """Return `a ** b`. A whole exponent of up to 100 is applied by repeated squaring."""
    if isfinite(b) and b.imag == 0.0 and b.real == np.rint(b.real) and abs(b.real) <= 100.0:
        product, first, left = complex(1.0, 0.0), True, int(abs(b.real))
        while left:
            if left & 1:
                product, first = a if first else mul(product, a), False
            a, left = mul(a, a), left >> 1
        return truediv(complex(1.0, 0.0), product) if b.real < 0.0 else product
    if not nonzero(a):
        part = 0.0 if not math.isnan(b.real) and b.real > 0.0 else math.nan
        return complex(part, part)
    return exp(mul(log(a), b))


@device
def sqrt(a: Complex) -> Complex:
    """Return the square root whose real part is not negative."""
    if not nonzero(a):
        return complex(0.0, a.imag)
    if math.isinf(a.imag):
        return complex(math.inf, a.imag)
    # Scale by a square, so that the sum below neither overflows nor loses bits.
    shift = -2 if max(magnitude(a.real), magnitude(a.imag)) > magnitude(1.0) else 30
    x, y = math.ldexp(abs(a.real), 2 * shift), math.ldexp(a.imag, 2 * shift)
    big = pin(math.sqrt((x + math.hypot(x, y)) / 2.0) * (4.0 if shift < 0 else 2.0**-30))
    small = abs(a.imag) / (2.0 * big)
    if math.isnan(a.real) or (np.signbit(a.real) and magnitude(a.real) != 0):
        big, small = small, big
    return complex(big, math.copysign(small, a.imag))


@device
def sinh(a: Complex) -> Complex:
    """Return the hyperbolic sine."""
    odd = math.sinh(a.real)
    if magnitude(a.imag) == 0:
        return complex(odd, a.imag)
    return complex(odd * math.cos(a.imag), math.cosh(a.real) * math.sin(a.imag))


@device
def cosh(a: Complex) -> Complex:
    """Return the hyperbolic cosine."""
    even = math.cosh(a.real)
    if magnitude(a.imag) == 0:
        return complex(even, negate_if(np.signbit(a.real), a.imag))
    return complex(even * math.cos(a.imag), math.sinh(a.real) * math.sin(a.imag))


@device
def tanh(a: Complex) -> Complex:
    """Return the hyperbolic tangent, without overflow for a large real part."""
    t = math.tan(a.imag)
    secant = pin(1.0 + t * t)
    if not math.isnan(a.real) and abs(a.real) > 20.0:
        fading = math.exp(-2.0 * abs(a.real))
        return complex(math.copysign(1.0, a.real), pin(4.0 * t / secant) * fading)
    s = math.sinh(a.real)
    scale = 1.0 + secant * s * s
    return complex(secant * math.sqrt(1.0 + s * s) * s / scale, t / scale)


@device
def asinh(a: Complex) -> Complex:
    """Return the inverse hyperbolic sine, whose branch cuts are on the imaginary axis."""
    p, q = sqrt(complex(1.0 + a.imag, -a.real)), sqrt(complex(1.0 - a.imag, a.real))
    real = math.asinh(p.real * q.imag - q.real * p.imag)
    return complex(real, math.atan2(a.imag, p.real * q.real - p.imag * q.imag))


@device
def acosh(a: Complex) -> Complex:
    """Return the inverse hyperbolic cosine, whose branch cut is the real axis below 1."""
    p, q = sqrt(complex(a.real - 1.0, a.imag)), sqrt(complex(a.real + 1.0, a.imag))
    real = math.asinh(p.real * q.real + p.imag * q.imag)
    return complex(real, 2.0 * math.atan2(p.imag, q.real))


@device
def acos(a: Complex) -> Complex:
    """Return the arccosine, whose branch cuts are on the real axis beyond -1 and 1."""
    p, q = sqrt(complex(1.0 - a.real, -a.imag)), sqrt(complex(1.0 + a.real, a.imag))
    imag = math.asinh(q.real * p.imag - q.imag * p.real)
    return complex(2.0 * math.atan2(p.real, q.real), imag)


@device
def atanh(a: Complex) -> Complex:
    """Return the inverse hyperbolic tangent, whose branch cuts are those of `acos`."""
    x, y, size = abs(a.real), a.imag, length(a)
    if math.isnan(size):
        return complex(size, size)
    if size > 1e15:
        real = 0.0 if math.isinf(size) else pin(a.real / size) / size
        return complex(real, math.copysign(math.pi / 2, y))
    less = pin(1.0 - x)
    gap = math.hypot(less, y)
    if gap < 1e-15:
        real = (0.6931471805599453 - math.log(gap)) / 2.0
    else:
        real = math.log1p(pin(4.0 * x / gap) / gap) / 4.0
    if x == 1.0:
        above, below = math.copysign(2.0, y), -abs(y)
    else:
        above, below = 2.0 * y, less * pin(1.0 + x) - y * y
    imag = y if magnitude(y) == 0 and x == 1.0 else math.atan2(above, below) / 2.0
    return complex(math.copysign(real, a.real), imag)


@device
def cos(a: Complex) -> Complex:
    """Return the cosine, as `cosh(i * a)`."""
    return cosh(_times_i(a))


@device
def sin(a: Complex) -> Complex:
    """Return the sine, as `sinh(i * a) / i`."""
    return _over_i(sinh(_times_i(a)))


@device
def tan(a: Complex) -> Complex:
    """Return the tangent, as `tanh(i * a) / i`."""
    return _over_i(tanh(_times_i(a)))


@device
def asin(a: Complex) -> Complex:
    """Return the arcsine, as `asinh(i * a) / i`."""
    return _over_i(asinh(_times_i(a)))


@device
def atan(a: Complex) -> Complex:
    """Return the arctangent, as `atanh(i * a) / i`."""
    return _over_i(atanh(_times_i(a)))
