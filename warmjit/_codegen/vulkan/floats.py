"""Arithmetic on float32 and float64 that keeps its meaning under any driver.

A driver may regroup sums, fuse products, and fold `x * 0` or `x - x` as if there were no NaN. The
decorations that forbid it do not survive naga. So constants and rounded results pass through an
exclusive or with a zero that only the launch provides, which leaves the driver no pattern to see.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable

import numpy as np

from warmjit._codegen.vulkan.code import UNSIGNED, ZERO_WORDS, Care, Code, Value
from warmjit._types.model import FLOAT32, FLOAT64, UINT32, Scalar

_FRACTION_BITS = {FLOAT32: 23, FLOAT64: 52}
#: Vulkan asks no more bits of a quotient or a root in float64 than in float32. A step doubles them.
_NEWTON_STEPS = {FLOAT32: 1, FLOAT64: 2}


def _is_free(code: Code, kind: Scalar) -> bool:
    return code.care is not Care.GUARDED and kind is FLOAT32


def _may_be_rough(a: Value) -> bool:
    return a.code.care is Care.FAST and a.type is FLOAT32


def _zero(code: Code, kind: Scalar, which: int) -> Value:
    word = UNSIGNED[kind.bits]
    return code.once(("zero", word, which), lambda: code.uniform(ZERO_WORDS[which]).to(word))


def opaque(a: Value, which: int = 0) -> Value:
    if _is_free(a.code, a.type):
        return a
    return (a.bits ^ _zero(a.code, a.type, which)).view(a.type)


def _unrelated(a: Value) -> Value:
    """`a`, for a second operand, which must not be seen to equal the first."""
    return opaque(a, 1)


def constant(code: Code, kind: Scalar, number: float) -> Value:
    if _is_free(code, kind) and math.isfinite(number):  # naga refuses the other constants.
        with np.errstate(over="ignore"):
            number = float(np.float32(number))
        if math.isfinite(number):
            return code.constant(kind, number)
    with np.errstate(over="ignore"):
        bits = int(kind.dtype.type(number).view(f"u{kind.size}"))
    return code.once((kind, bits), lambda: (_zero(code, kind, 0) ^ bits).view(kind))


def _like(a: Value, number: float) -> Value:
    return constant(a.code, a.type, number)


def _sign_bit(kind: Scalar) -> int:
    return 1 << kind.bits - 1


def _infinity(kind: Scalar) -> int:
    return _sign_bit(kind) - (1 << _FRACTION_BITS[kind])


def magnitude(a: Value) -> Value:
    """The bits of `abs(a)`, which are ordered as the numbers are."""
    return a.bits & _sign_bit(a.type) - 1


def _is_negative(a: Value) -> Value:
    return a.bits >= _sign_bit(a.type)


def is_nan(a: Value) -> Value:
    return magnitude(a) > _infinity(a.type)


def add(a: Value, b: Value) -> Value:
    return opaque(a + _unrelated(b))


def subtract(a: Value, b: Value) -> Value:
    return opaque(a - _unrelated(b))


def multiply(a: Value, b: Value) -> Value:
    return opaque(a * b)


def _fuses(code: Code, kind: Scalar) -> Value:
    """Whether this device rounds `fma` once."""

    def probe() -> Value:
        step = 2.0 ** -_FRACTION_BITS[kind]
        above, below, offset = (constant(code, kind, n) for n in (1 + step, 1 - step, -1))
        return magnitude(above.apply("Fma", below, offset)) > 0

    return code.once(("fuses", kind), probe)


def _residual_by_halves(first: Value, second: Value, product: Value) -> Value:
    """`product - first * second`, where the two nearly cancel; or 0, if parts could underflow."""
    kind, bits = product.type, _FRACTION_BITS[product.type]

    def halves(a: Value) -> tuple[Value, Value]:
        head = (a.bits & -(1 << bits // 2 + 1)).view(kind)
        return head, subtract(a, head)

    rest = product
    for a, b in itertools.product(halves(first), halves(second)):
        rest = subtract(rest, multiply(a, b))
    large = [magnitude(each) >= 2 * bits + 4 << bits for each in (first, second, product)]
    return (large[0] & large[1] & large[2]).choose(rest, _like(rest, 0))


def _corrected(estimate: Value, factor: Value, product: Value, slope: Value) -> Value:
    """One step of Newton's method towards `estimate * factor == product`.

    Vulkan lets a quotient or a root be a few ULPs off, so that 6 / 3 could be less than 2. The step
    needs the exact residual. A CPU that does not fuse rounds both correctly by itself.
    """
    code, kind, least = estimate.code, estimate.type, 1 << _FRACTION_BITS[estimate.type]
    fuses, residual = _fuses(code, kind), code.variable(kind)
    residual.store(fuses.choose(opaque((-estimate).apply("Fma", factor, product)), _like(slope, 0)))
    with code.when(~fuses & ~code.is_on_cpu.load()):
        residual.store(_residual_by_halves(estimate, factor, product))
    step = opaque(residual.load() / slope)
    is_normal = magnitude(step) - least < _infinity(kind) - least
    return opaque(is_normal.choose(estimate + step, estimate))


def _any_quotient(a: Value, b: Value) -> Value:
    # A device may multiply by the reciprocal, which for the largest divisors is flushed to 0.
    is_huge = magnitude(b) >= _infinity(b.type) - (4 << _FRACTION_BITS[b.type])
    scale = is_huge.choose(_like(b, 1 / 16), _like(b, 1))
    a, b = multiply(a, scale), _unrelated(b * scale)
    quotient = opaque(a / b)
    for _ in range(_NEWTON_STEPS[a.type]):
        quotient = _corrected(quotient, b, a, b)
    return quotient


def _any_root(a: Value) -> Value:
    root = opaque(a.apply("Sqrt"))
    for _ in range(_NEWTON_STEPS[a.type]):
        root = _corrected(root, root, a, root + root)
    return root


def _if_usual(result: Value, otherwise: Callable[[], Value], *unless: Value) -> list[Value]:
    """`result` comes of Newton's steps without their precautions. It is right on a device that
    fuses, if it is a normal number: an overflow, or an operand that is not one, spoils that."""
    code, kind, least = result.code, result.type, 1 << _FRACTION_BITS[result.type]
    normals = _fuses(code, kind).choose(result.bits.like(2 * (_infinity(kind) - least)), 0)
    held = code.variable(kind)
    held.store(result)
    with code.when(functools.reduce(operator.or_, unless, result.bits * 2 - 2 * least >= normals)):
        held.store(otherwise())
    return [held.load()]


def _step(estimate: Value, factor: Value, product: Value, inverse_slope: Value) -> Value:
    residual = opaque((-estimate).apply("Fma", factor, product))
    return opaque(residual.apply("Fma", inverse_slope, estimate))


def _quotient(a: Value, b: Value) -> list[Value]:
    quotient, inverse = opaque(a / b), b.like(1) / b
    for _ in range(_NEWTON_STEPS[a.type]):
        quotient = _step(quotient, b, a, inverse)
    return _if_usual(quotient, lambda: _any_quotient(a, b), magnitude(inverse).equals(0))


def _root(a: Value) -> list[Value]:
    root = opaque(a.apply("Sqrt"))
    inverse = a.like(0.5) / root
    for _ in range(_NEWTON_STEPS[a.type]):
        root = _step(root, root, a, inverse)
    return _if_usual(root, lambda: _any_root(a))


def divide(a: Value, b: Value) -> Value:
    if _may_be_rough(a):
        return a / b
    return a.code.outlined(("divide", a.type), _quotient, a, b)[0]


def _sqrt(a: Value) -> Value:
    if _may_be_rough(a):
        return a.apply("Sqrt")
    return a.code.outlined(("sqrt", a.type), _root, a)[0]


def _copysign(a: Value, b: Value) -> Value:
    return (magnitude(a) | b.bits & _sign_bit(b.type)).view(a.type)


def _whole_by_bits(function: str, a: Value) -> Value:
    """The size of the whole number that `function` rounds `a` to.

    From 1 on, it adds a push that may carry into the whole part, and clears the fraction's bits.
    """
    kind, size, bits = a.type, magnitude(a), _FRACTION_BITS[a.type]
    bias, field = _infinity(kind) >> (bits + 1), (size >> bits).to(UINT32)
    count = field.like(bias + bits) - field.apply("UMin", field.like(bias + bits))
    count = count.apply("UMin", count.like(bits))
    fraction = (size.like(1) << count) - 1
    if function == "RoundEven":
        push = ((fraction >> 1) + (size >> count & 1)) & fraction
        becomes_one = size > (bias - 1) << bits
    else:
        is_negative = _is_negative(a)
        grows = {"Floor": is_negative, "Ceil": ~is_negative}.get(function, is_negative.like(False))
        push, becomes_one = grows.choose(fraction, 0), grows & (size > 0)
    small = becomes_one.choose(size.like(bias << bits), 0)
    return (field < bias).choose(small, (size + push) & ~fraction).view(kind)


def _whole(function: str) -> Callable[[Value], Value]:
    """Vulkan need not keep the sign of a zero, and lavapipe 26 rounds a float64 wrongly."""

    def apply(a: Value) -> Value:
        return _copysign(_whole_by_bits(function, a) if a.type is FLOAT64 else a.apply(function), a)

    return apply


def less(a: Value, b: Value) -> Value:
    return a < _unrelated(b)


def at_most(a: Value, b: Value) -> Value:
    return a <= _unrelated(b)


def _equal(a: Value, b: Value) -> Value:
    return a.equals(_unrelated(b))


def _sign(a: Value) -> Value:
    unit = is_nan(a).choose(a, _copysign(_like(a, 1), a))
    return magnitude(a).equals(0).choose(_like(a, 0), unit)


def _skipping_nan(prefers_second: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda a, b: (is_nan(a) | prefers_second(a, b)).choose(b, a)


def _precedes(a: Value, b: Value) -> Value:
    """As `less`, but -0 comes before 0, as it does for CUDA's `fmin` and `fmax`."""
    return less(a, b) | a.bits.equals(_sign_bit(a.type)) & b.bits.equals(0)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "truediv": divide,
    "fma": lambda a, b, c: opaque(a.apply("Fma", b, _unrelated(c))),
    "sqrt": _sqrt,
    "rsqrt": lambda a: divide(_like(a, 1), _sqrt(a)),
    "reciprocal": lambda a: divide(_like(a, 1), a),
    "degrees": lambda a: multiply(a, _like(a, 180 / math.pi)),
    "radians": lambda a: multiply(a, _like(a, math.pi / 180)),
    "neg": lambda a: -a,
    **dict.fromkeys(["abs", "fabs"], lambda a: a.apply("FAbs")),
    "copysign": _copysign,
    "sign": _sign,
    "floor": _whole("Floor"),
    "ceil": _whole("Ceil"),
    "trunc": _whole("Trunc"),
    **dict.fromkeys(["rint", "round"], _whole("RoundEven")),
    "lt": less,
    "le": at_most,
    "gt": lambda a, b: less(b, a),
    "ge": lambda a, b: at_most(b, a),
    "eq": _equal,
    "ne": lambda a, b: ~_equal(a, b),  # naga makes either of SPIR-V's false for a NaN.
    "isnan": is_nan,
    "isinf": lambda a: magnitude(a).equals(_infinity(a.type)),
    "isfinite": lambda a: magnitude(a) < _infinity(a.type),
    "signbit": _is_negative,
    "min": lambda a, b: less(b, a).choose(b, a),
    "max": lambda a, b: less(a, b).choose(b, a),
    "minimum": lambda a, b: (at_most(a, b) | is_nan(a)).choose(a, b),
    "maximum": lambda a, b: (at_most(b, a) | is_nan(a)).choose(a, b),
    "fmin": _skipping_nan(lambda a, b: _precedes(b, a)),
    "fmax": _skipping_nan(_precedes),
}


def _library(function: str) -> Callable[..., Value]:
    return lambda a, *others: a.apply(function, *others)


#: For float32 under `fastmath`. Not `tanh` and `atan2`, for which Vulkan lets a large argument and
#: two zeros give NaN.
APPROXIMATIONS: dict[str, Callable[..., Value]] = {
    **{
        name.lower(): _library(name)
        for name in """Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Exp Exp2 Log Log2
        Pow""".split()
    },
    "rsqrt": _library("InverseSqrt"),
    "log10": lambda a: a.apply("Log2") * math.log10(2),
}
