"""Emits float division and square roots, rounded to the nearest float except in near ties.

Vulkan lets both be a few ULPs off, so that 6 / 3 could be less than 2. Newton's method corrects the
driver's result. Ordinary numbers take a short path, and all others a careful one.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable

from warmjit._codegen.vulkan.builder import FloatMode, SpirvBuilder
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

#: Vulkan requires only the precision of float32, even in float64. Each step doubles the precision.
_NEWTON_STEPS = {FLOAT32: 1, FLOAT64: 2}


def _fuses(builder: SpirvBuilder, kind: Scalar) -> Value:
    """Return a run-time test of whether the device rounds `fma` only once."""

    def probe() -> Value:
        step = 2.0 ** -FRACTION_BITS[kind]
        above, below, offset = (constant(builder, kind, n) for n in (1 + step, 1 - step, -1))
        return magnitude(above.apply("Fma", below, offset)) > 0

    return builder.once(("fuses", kind), probe)


def _residual_by_halves(first: Value, second: Value, product: Value) -> Value:
    """Return `product - first * second` without `fma`, where the two terms nearly cancel.

    The result is 0 if the partial products could underflow.
    """
    kind, bits = product.type, FRACTION_BITS[product.type]

    def halves(a: Value) -> tuple[Value, Value]:
        head = (a.bits & -(1 << bits // 2 + 1)).view(kind)
        return head, subtract(a, head)

    rest = product
    for a, b in itertools.product(halves(first), halves(second)):
        rest = subtract(rest, multiply(a, b))
    large = [magnitude(each) >= 2 * bits + 4 << bits for each in (first, second, product)]
    return (large[0] & large[1] & large[2]).select(rest, like(rest, 0))


def _corrected(estimate: Value, factor: Value, product: Value, slope: Value) -> Value:
    """Take one Newton step towards `estimate * factor == product`, for any device and numbers."""
    builder, kind, least = estimate.builder, estimate.type, 1 << FRACTION_BITS[estimate.type]
    fuses, residual = _fuses(builder, kind), builder.variable(kind)
    residual.store(fuses.select(opaque((-estimate).apply("Fma", factor, product)), like(slope, 0)))
    with builder.when(~fuses):
        residual.store(_residual_by_halves(estimate, factor, product))
    step = opaque(residual.load() / slope)
    is_normal = magnitude(step) - least < infinity(kind) - least
    return opaque(is_normal.select(estimate + step, estimate))


def _any_quotient(a: Value, b: Value) -> Value:
    """Return `a / b` by the careful path."""
    # A device may multiply by the reciprocal, which for the largest divisors is flushed to 0.
    is_huge = magnitude(b) >= infinity(b.type) - (4 << FRACTION_BITS[b.type])
    scale = is_huge.select(like(b, 1 / 16), like(b, 1))
    a, b = multiply(a, scale), unrelated(b * scale)
    quotient = opaque(a / b)
    for _ in range(_NEWTON_STEPS[a.type]):
        quotient = _corrected(quotient, b, a, b)
    return quotient


def _any_root(a: Value) -> Value:
    """Return the square root by the careful path."""
    root = opaque(a.apply("Sqrt"))
    for _ in range(_NEWTON_STEPS[a.type]):
        root = _corrected(root, root, a, root + root)
    return root


def _or_fallback(result: Value, otherwise: Callable[[], Value], *unless: Value) -> Value:
    """Return the short path's `result` if it can be trusted, and else what `otherwise` emits.

    The short path takes Newton's steps without precautions. Its result is right if the device
    fuses, none of `unless` holds, and the result is a normal number. An overflow, or an operand
    that is not a normal number, gives a result that is not normal.
    """
    builder, kind, least = result.builder, result.type, 1 << FRACTION_BITS[result.type]
    normals = _fuses(builder, kind).select(result.bits.like(2 * (infinity(kind) - least)), 0)
    held = builder.variable(kind)
    held.store(result)
    with builder.when(
        functools.reduce(operator.or_, unless, result.bits * 2 - 2 * least >= normals)
    ):
        held.store(otherwise())
    return held.load()


def _step(estimate: Value, factor: Value, product: Value, inverse_slope: Value) -> Value:
    """Take one Newton step of the short path."""
    residual = opaque((-estimate).apply("Fma", factor, product))
    return opaque(residual.apply("Fma", inverse_slope, estimate))


def _quotient(a: Value, b: Value) -> Value:
    quotient, inverse = opaque(a / b), b.like(1) / b
    for _ in range(_NEWTON_STEPS[a.type]):
        quotient = _step(quotient, b, a, inverse)
    return _or_fallback(quotient, lambda: _any_quotient(a, b), magnitude(inverse).equals(0))


def _root(a: Value) -> Value:
    root = opaque(a.apply("Sqrt"))
    inverse = a.like(0.5) / root
    for _ in range(_NEWTON_STEPS[a.type]):
        root = _step(root, root, a, inverse)
    return _or_fallback(root, lambda: _any_root(a))


def _rounds_by_itself(builder: SpirvBuilder) -> Value:
    """Return a run-time test of whether the device needs no correction.

    A CPU rounds quotients and roots to nearest, so a Newton step could only spoil a near tie.
    """
    return builder.is_on_cpu.load()


def _rounded(plain: Callable[..., Value], refined: Callable[..., Value], *operands: Value) -> Value:
    """Emit `plain` for a CPU and under `fastmath`, and otherwise `refined`."""
    builder, kind = operands[0].builder, operands[0].type
    if builder.float_mode is FloatMode.FAST and kind is FLOAT32:
        return plain(*operands)

    def write(*given: Value) -> list[Value]:
        result = builder.variable(kind)
        for is_exact in builder.branches(_rounds_by_itself(builder)):
            result.store((plain if is_exact else refined)(*given))
        return [result.load()]

    return builder.outlined((refined, kind), write, *operands)[0]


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
