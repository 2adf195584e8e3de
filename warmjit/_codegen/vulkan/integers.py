"""Operations on integers and bools. A narrow integer is held in 32 bits, extended by its sign."""

from __future__ import annotations

import operator
from collections.abc import Callable

from warmjit._codegen.vulkan.values import SIGNED, UNSIGNED, Value
from warmjit._program import intrinsic_table
from warmjit._program.types.model import BOOL, INT32, UINT32, Scalar


def holder(kind: Scalar) -> Scalar:
    return (SIGNED if kind.kind == "i" else UNSIGNED)[max(kind.bits, 32)]


def wrapped(a: Value, kind: Scalar) -> Value:
    """Any integer or bool as a `kind`."""
    if a.type is BOOL:
        return a.choose(a.code.constant(holder(kind), 1), 0)
    a, spare = a.to(holder(kind)), 32 - kind.bits
    if spare <= 0:
        return a
    return a << spare >> spare if kind.kind == "i" else a & kind.limits[1]


def halves(a: Value) -> list[Value]:
    """Its 32-bit words, from the low one up."""
    return [(a.bits >> shift).to(UINT32) for shift in range(0, a.type.bits, 32)]


def _absolute(a: Value) -> Value:
    return (a < 0).choose(-a, a) if a.type.kind == "i" else a


def _divided(a: Value, b: Value, divide: Callable[[Value, Value], Value]) -> Value:
    """On the magnitudes, since Vulkan leaves the remainder of a negative number undefined."""
    is_zero = b.equals(0)
    divisor = is_zero.choose(b.like(1), _absolute(b)).bits
    return is_zero.choose(a.like(0), divide(_absolute(a).bits, divisor).view(a.type))


def _fmod(a: Value, b: Value) -> Value:
    rest = _divided(a, b, operator.mod)
    return (a < 0).choose(-rest, rest) if a.type.kind == "i" else rest


def _mod(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    if a.type.kind == "u":
        return rest
    return (~rest.equals(0) & ((rest ^ b) < 0)).choose(rest + b, rest)


def _floordiv(a: Value, b: Value) -> Value:
    quotient = _divided(a, b, operator.floordiv)
    if a.type.kind == "u":
        return quotient
    is_exact = (quotient * _absolute(b)).equals(_absolute(a)) | b.equals(0)
    if a.type.bits == 64:  # numba gives 0 for the one quotient that overflows.
        quotient = (b.equals(-1) & (quotient < 0)).choose(a.like(0), quotient)
    return ((a ^ b) < 0).choose(is_exact.choose(-quotient, ~quotient), quotient)


def _extreme(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.apply(("S" if a.type.kind == "i" else "U") + name, b)


def _sign(a: Value) -> Value:
    return (a > 0).choose(a.like(1), a.equals(0).choose(a, -1))


def _population(a: Value, _: int) -> Value:
    first, *rest = (a.code.compute("BitCount", UINT32, word) for word in halves(a))
    return sum(rest, first)


def _leading_zeros(a: Value, width: int) -> Value:
    low, *high = halves(a)
    length = low.apply("FindUMsb") + 1
    for word in high:
        length = word.equals(0).choose(length, word.apply("FindUMsb") + 33)
    return length.like(width) - length


def _first_set(a: Value, _: int) -> Value:
    low, *high = halves(a)
    place = low.apply("FindILsb") + 1
    for word in high:
        place = (low.equals(0) & (word > 0)).choose(word.apply("FindILsb") + 33, place)
    return place


def _reversed(a: Value, _: int) -> Value:
    low, *high = (a.code.compute("BitReverse", UINT32, word).to(a.type) for word in halves(a))
    return low << 32 | high[0] if high else low


def shift(name: str, result: Scalar, a: Value, count: Value) -> Value:
    """A count past the width is undefined in numba; this is what x86-64 does."""
    a = a.to(holder(result))
    shifted: Value = getattr(operator, name)(a, count.to(UINT32) & a.type.bits - 1)
    return shifted


#: The lowerings that rows of `intrinsic_table` name with `Handler`. Each takes the number's bits,
#: with zeros above them, and how many there are.
_HANDLERS: dict[str, Callable[[Value, int], Value]] = {
    "population": _population,
    "leading_zeros": _leading_zeros,
    "first_set": _first_set,
    "reversed": _reversed,
}
#: The handler of each intrinsic on the bits of an integer.
BIT_COUNTS = {
    name: _HANDLERS[row.vulkan.name]
    for name, row in intrinsic_table.PRIMITIVES.items()
    if isinstance(row.rule, intrinsic_table.PureRule)
    and isinstance(row.vulkan, intrinsic_table.Handler)
}
#: The low 32 bits of these depend only on the low 32 bits of their operands.
MODULAR: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in "add sub mul and_ or_ xor neg invert".split()},
    **{f"exact_{name}": getattr(operator, name) for name in ("add", "sub", "mul")},
}
#: The result is still to be wrapped to the operands' type.
OPERATIONS: dict[str, Callable[..., Value]] = {
    **MODULAR,
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "eq": Value.equals,
    "ne": lambda a, b: ~a.equals(b),
    "floordiv": _floordiv,
    "mod": _mod,
    "fmod": _fmod,
    "reciprocal": lambda a: _absolute(a).equals(1).choose(a, 0),
    "abs": _absolute,
    "sign": _sign,
    "min": _extreme("Min"),
    "max": _extreme("Max"),
    "wrap": lambda index, extent: (index < 0).choose(index + extent, index),
    **dict.fromkeys(["floor", "ceil", "trunc"], lambda a: a),
    **dict.fromkeys(["isnan", "isinf"], lambda a: a.code.constant(BOOL, False)),
    "isfinite": lambda a: a.code.constant(BOOL, True),
}


def _as_numbers(name: str) -> Callable[..., Value]:
    return lambda *operands: OPERATIONS[name](*(wrapped(each, INT32) for each in operands))


ON_BOOLS: dict[str, Callable[..., Value]] = {
    **{name: _as_numbers(name) for name in ("lt", "le", "gt", "ge", "neg")},
    **dict.fromkeys(["and", "and_", "min"], operator.and_),
    **dict.fromkeys(["or", "or_", "max"], operator.or_),
    **dict.fromkeys(["xor", "ne"], operator.xor),
    "not": Value.__invert__,
    "invert": Value.__invert__,
    "eq": Value.equals,
}
