"""Float division and square roots, to the nearest float but for near ties.

Vulkan lets either be a few ULPs off, so that 6 / 3 could be less than 2. Newton's method mends it.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable

from warmjit._codegen.vulkan.code import Care, Code
from warmjit._codegen.vulkan.floats import (
    FRACTION_BITS,
    constant,
    infinity,
    like,
    magnitude,
    multiply,
    opaque,
    subtract,
    unrelated,
)
from warmjit._codegen.vulkan.values import Value
from warmjit._program.types.model import FLOAT32, FLOAT64, Scalar

#: Vulkan asks no more bits of a quotient or a root in float64 than in float32. A step doubles them.
_NEWTON_STEPS = {FLOAT32: 1, FLOAT64: 2}


def _fuses(code: Code, kind: Scalar) -> Value:
    """Whether this device rounds `fma` once."""

    def probe() -> Value:
        step = 2.0 ** -FRACTION_BITS[kind]
        above, below, offset = (constant(code, kind, n) for n in (1 + step, 1 - step, -1))
        return magnitude(above.apply("Fma", below, offset)) > 0

    return code.once(("fuses", kind), probe)


def _residual_by_halves(first: Value, second: Value, product: Value) -> Value:
    """`product - first * second`, where the two nearly cancel; or 0, if parts could underflow."""
    kind, bits = product.type, FRACTION_BITS[product.type]

    def halves(a: Value) -> tuple[Value, Value]:
        head = (a.bits & -(1 << bits // 2 + 1)).view(kind)
        return head, subtract(a, head)

    rest = product
    for a, b in itertools.product(halves(first), halves(second)):
        rest = subtract(rest, multiply(a, b))
    large = [magnitude(each) >= 2 * bits + 4 << bits for each in (first, second, product)]
    return (large[0] & large[1] & large[2]).choose(rest, like(rest, 0))


def _corrected(estimate: Value, factor: Value, product: Value, slope: Value) -> Value:
    """One step towards `estimate * factor == product`, on any device and for any numbers."""
    code, kind, least = estimate.code, estimate.type, 1 << FRACTION_BITS[estimate.type]
    fuses, residual = _fuses(code, kind), code.variable(kind)
    residual.store(fuses.choose(opaque((-estimate).apply("Fma", factor, product)), like(slope, 0)))
    with code.when(~fuses):
        residual.store(_residual_by_halves(estimate, factor, product))
    step = opaque(residual.load() / slope)
    is_normal = magnitude(step) - least < infinity(kind) - least
    return opaque(is_normal.choose(estimate + step, estimate))


def _any_quotient(a: Value, b: Value) -> Value:
    # A device may multiply by the reciprocal, which for the largest divisors is flushed to 0.
    is_huge = magnitude(b) >= infinity(b.type) - (4 << FRACTION_BITS[b.type])
    scale = is_huge.choose(like(b, 1 / 16), like(b, 1))
    a, b = multiply(a, scale), unrelated(b * scale)
    quotient = opaque(a / b)
    for _ in range(_NEWTON_STEPS[a.type]):
        quotient = _corrected(quotient, b, a, b)
    return quotient


def _any_root(a: Value) -> Value:
    root = opaque(a.apply("Sqrt"))
    for _ in range(_NEWTON_STEPS[a.type]):
        root = _corrected(root, root, a, root + root)
    return root


def _if_usual(result: Value, otherwise: Callable[[], Value], *unless: Value) -> Value:
    """`result` comes of Newton's steps without their precautions. It is right on a device that
    fuses, if it is a normal number: an overflow, or an operand that is not one, spoils that."""
    code, kind, least = result.code, result.type, 1 << FRACTION_BITS[result.type]
    normals = _fuses(code, kind).choose(result.bits.like(2 * (infinity(kind) - least)), 0)
    held = code.variable(kind)
    held.store(result)
    with code.when(functools.reduce(operator.or_, unless, result.bits * 2 - 2 * least >= normals)):
        held.store(otherwise())
    return held.load()


def _step(estimate: Value, factor: Value, product: Value, inverse_slope: Value) -> Value:
    residual = opaque((-estimate).apply("Fma", factor, product))
    return opaque(residual.apply("Fma", inverse_slope, estimate))


def _quotient(a: Value, b: Value) -> Value:
    quotient, inverse = opaque(a / b), b.like(1) / b
    for _ in range(_NEWTON_STEPS[a.type]):
        quotient = _step(quotient, b, a, inverse)
    return _if_usual(quotient, lambda: _any_quotient(a, b), magnitude(inverse).equals(0))


def _root(a: Value) -> Value:
    root = opaque(a.apply("Sqrt"))
    inverse = a.like(0.5) / root
    for _ in range(_NEWTON_STEPS[a.type]):
        root = _step(root, root, a, inverse)
    return _if_usual(root, lambda: _any_root(a))


def _rounds_by_itself(code: Code) -> Value:
    """A CPU rounds both to the nearest, and a step could only spoil a near tie."""
    return code.is_on_cpu.load()


def _rounded(plain: Callable[..., Value], mended: Callable[..., Value], *operands: Value) -> Value:
    code, kind = operands[0].code, operands[0].type
    if code.care is Care.FAST and kind is FLOAT32:
        return plain(*operands)

    def write(*given: Value) -> list[Value]:
        result = code.variable(kind)
        for is_exact in code.branches(_rounds_by_itself(code)):
            result.store((plain if is_exact else mended)(*given))
        return [result.load()]

    return code.outlined((mended, kind), write, *operands)[0]


def _divide(a: Value, b: Value) -> Value:
    return _rounded(lambda a, b: opaque(a / unrelated(b)), _quotient, a, b)


def _sqrt(a: Value) -> Value:
    return _rounded(lambda a: opaque(a.apply("Sqrt")), _root, a)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "truediv": _divide,
    "sqrt": _sqrt,
    "rsqrt": lambda a: _divide(like(a, 1), _sqrt(a)),
    "reciprocal": lambda a: _divide(like(a, 1), a),
}
