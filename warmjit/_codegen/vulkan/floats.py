"""Arithmetic on float32 and float64 that keeps its meaning under any driver.

A driver may regroup sums, fuse products, and fold `x * 0` or `x - x` as if there were no NaN. The
decorations that forbid it do not survive naga. So constants and rounded results pass through an
exclusive or with a zero that only the launch provides, which leaves the driver no pattern to see.
A function's `Care` can exempt its float32 arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from warmjit._codegen.vulkan.code import ZERO_WORDS, Care, Code
from warmjit._codegen.vulkan.values import UNSIGNED, Value
from warmjit._program import intrinsic_table
from warmjit._program.types.model import FLOAT32, FLOAT64, UINT32, Scalar

FRACTION_BITS = {FLOAT32: 23, FLOAT64: 52}


def _is_free(code: Code, kind: Scalar) -> bool:
    return code.care is not Care.GUARDED and kind is FLOAT32


def _zero(code: Code, kind: Scalar, which: int) -> Value:
    word = UNSIGNED[kind.bits]
    return code.once(("zero", word, which), lambda: code.uniform(ZERO_WORDS[which]).to(word))


def opaque(a: Value, which: int = 0) -> Value:
    if _is_free(a.code, a.type):
        return a
    return (a.bits ^ _zero(a.code, a.type, which)).view(a.type)


def unrelated(a: Value) -> Value:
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


def like(a: Value, number: float) -> Value:
    return constant(a.code, a.type, number)


def _sign_bit(kind: Scalar) -> int:
    return 1 << kind.bits - 1


def infinity(kind: Scalar) -> int:
    return _sign_bit(kind) - (1 << FRACTION_BITS[kind])


def magnitude(a: Value) -> Value:
    """The bits of `abs(a)`, which are ordered as the numbers are."""
    return a.bits & _sign_bit(a.type) - 1


def _is_negative(a: Value) -> Value:
    return a.bits >= _sign_bit(a.type)


def is_nan(a: Value) -> Value:
    return magnitude(a) > infinity(a.type)


def add(a: Value, b: Value) -> Value:
    return opaque(a + unrelated(b))


def subtract(a: Value, b: Value) -> Value:
    return opaque(a - unrelated(b))


def multiply(a: Value, b: Value) -> Value:
    return opaque(a * b)


def _copysign(a: Value, b: Value) -> Value:
    return (magnitude(a) | b.bits & _sign_bit(b.type)).view(a.type)


def _whole_by_bits(function: str, a: Value) -> Value:
    """The size of the whole number that `function` rounds `a` to.

    From 1 on, it adds a push that may carry into the whole part, and clears the fraction's bits.
    """
    kind, size, bits = a.type, magnitude(a), FRACTION_BITS[a.type]
    bias, field = infinity(kind) >> (bits + 1), (size >> bits).to(UINT32)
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
    return a < unrelated(b)


def at_most(a: Value, b: Value) -> Value:
    return a <= unrelated(b)


def _equal(a: Value, b: Value) -> Value:
    return a.equals(unrelated(b))


def _sign(a: Value) -> Value:
    unit = is_nan(a).choose(a, _copysign(like(a, 1), a))
    return magnitude(a).equals(0).choose(like(a, 0), unit)


def _skipping_nan(prefers_second: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda a, b: (is_nan(a) | prefers_second(a, b)).choose(b, a)


def _precedes(a: Value, b: Value) -> Value:
    """As `less`, but -0 comes before 0, as it does for CUDA's `fmin` and `fmax`."""
    return less(a, b) | a.bits.equals(_sign_bit(a.type)) & b.bits.equals(0)


def _instruction(glsl: intrinsic_table.Glsl) -> Callable[..., Value]:
    """Return the code for an intrinsic that is one instruction, guarded as `add` is."""

    def apply(first: Value, *others: Value) -> Value:
        if others:
            others = (*others[:-1], unrelated(others[-1]))
        constants = [like(first, number) for number in glsl.constants]
        return opaque(first.apply(glsl.name, *others, *constants))

    return apply


OPERATIONS: dict[str, Callable[..., Value]] = {
    **{
        name: _instruction(row.vulkan)
        for name, row in intrinsic_table.PRIMITIVES.items()
        if isinstance(row.vulkan, intrinsic_table.Glsl)
    },
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "degrees": lambda a: multiply(a, like(a, 180 / math.pi)),
    "radians": lambda a: multiply(a, like(a, math.pi / 180)),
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
    "isinf": lambda a: magnitude(a).equals(infinity(a.type)),
    "isfinite": lambda a: magnitude(a) < infinity(a.type),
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
