"""Emits operations on integers and bools.

An integer of fewer than 32 bits is held in 32, with its sign extended if it is signed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from warmjit._codegen.vulkan.values import SIGNED, UNSIGNED, Value
from warmjit._program import intrinsic_table
from warmjit._program.types.model import BOOL, INT32, UINT32, Scalar


def value_type(kind: Scalar) -> Scalar:
    """Return the 32-bit or 64-bit type that holds an integer type."""
    return (SIGNED if kind.kind == "i" else UNSIGNED)[max(kind.bits, 32)]


def wrapped(a: Value, kind: Scalar) -> Value:
    """Convert any integer or bool to the integer type `kind`, wrapping around."""
    if a.type is BOOL:
        return a.select(a.builder.constant(value_type(kind), 1), 0)
    a, spare = a.to(value_type(kind)), 32 - kind.bits
    if spare <= 0:
        return a
    return a << spare >> spare if kind.kind == "i" else a & kind.limits[1]


def halves(a: Value) -> list[Value]:
    """Return the 32-bit words of a value, from the lowest up."""
    return [(a.bits >> shift).to(UINT32) for shift in range(0, a.type.bits, 32)]


def _absolute(a: Value) -> Value:
    return (a < 0).select(-a, a) if a.type.kind == "i" else a


def _divided(a: Value, b: Value, divide: Callable[[Value, Value], Value]) -> Value:
    """Apply `divide` to the absolute values, or give 0 for a zero divisor.

    Vulkan leaves the remainder of a negative number undefined.
    """
    is_zero = b.equals(0)
    divisor = is_zero.select(b.like(1), _absolute(b)).bits
    return is_zero.select(a.like(0), divide(_absolute(a).bits, divisor).view(a.type))


def _fmod(a: Value, b: Value) -> Value:
    rest = _divided(a, b, operator.mod)
    return (a < 0).select(-rest, rest) if a.type.kind == "i" else rest


def _mod(a: Value, b: Value) -> Value:
    rest = _fmod(a, b)
    if a.type.kind == "u":
        return rest
    return (~rest.equals(0) & ((rest ^ b) < 0)).select(rest + b, rest)


def _floordiv(a: Value, b: Value) -> Value:
    quotient = _divided(a, b, operator.floordiv)
    if a.type.kind == "u":
        return quotient
    is_exact = (quotient * _absolute(b)).equals(_absolute(a)) | b.equals(0)
    if a.type.bits == 64:  # numba gives 0 for the one quotient that overflows.
        quotient = (b.equals(-1) & (quotient < 0)).select(a.like(0), quotient)
    return ((a ^ b) < 0).select(is_exact.select(-quotient, ~quotient), quotient)


def _extreme(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a.apply(("S" if a.type.kind == "i" else "U") + name, b)


def _sign(a: Value) -> Value:
    return (a > 0).select(a.like(1), a.equals(0).select(a, -1))


def _population(a: Value, _: int) -> Value:
    first, *rest = (a.builder.compute("BitCount", UINT32, word) for word in halves(a))
    return sum(rest, first)


def _leading_zeros(a: Value, width: int) -> Value:
    low, *high = halves(a)
    length = low.apply("FindUMsb") + 1
    for word in high:
        length = word.equals(0).select(length, word.apply("FindUMsb") + 33)
    return length.like(width) - length


def _first_set(a: Value, _: int) -> Value:
    low, *high = halves(a)
    place = low.apply("FindILsb") + 1
    for word in high:
        place = (low.equals(0) & (word > 0)).select(word.apply("FindILsb") + 33, place)
    return place


def _reversed(a: Value, _: int) -> Value:
    low, *high = (a.builder.compute("BitReverse", UINT32, word).to(a.type) for word in halves(a))
    return low << 32 | high[0] if high else low


def shift(name: str, result: Scalar, a: Value, count: Value) -> Value:
    """Shift `a`. A count past the width, which SPIR-V leaves undefined, moves every bit out."""
    a, count = a.to(value_type(result)), count.bits
    last, move = a.type.bits - 1, getattr(operator, name)
    shifted: Value = move(a, count.to(UINT32) & last)
    if result is INT32 or (count.known is not None and count.known <= last):
        return shifted  # A shift is narrowed to int32 only if its count is known to be small.
    return (count <= last).select(shifted, move(move(a, last), 1))


#: The lowerings that rows of `intrinsic_table` name with `Handler`. Each takes the bits of every
#: operand, with zeros above them, and then the width of the first.
_HANDLERS: dict[str, Callable[..., Value]] = {
    "population": _population,
    "leading_zeros": _leading_zeros,
    "first_set": _first_set,
    "reversed": _reversed,
}
#: The handler of each intrinsic on integers.
INTRINSICS = {
    name: _HANDLERS[row.vulkan.name]
    for name, row in intrinsic_table.PRIMITIVES.items()
    if isinstance(row.rule, intrinsic_table.PureRule)
    and isinstance(row.vulkan, intrinsic_table.Handler)
}
#: The operations whose low 32 bits depend only on the low 32 bits of their operands.
MODULAR: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in "add sub mul and_ or_ xor neg invert".split()},
    **{f"exact_{name}": getattr(operator, name) for name in ("add", "sub", "mul")},
}
#: The operations on integers. The caller must wrap each result to the operands' type.
OPERATIONS: dict[str, Callable[..., Value]] = {
    **MODULAR,
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "eq": Value.equals,
    "ne": lambda a, b: ~a.equals(b),
    "floordiv": _floordiv,
    "mod": _mod,
    "fmod": _fmod,
    "reciprocal": lambda a: _absolute(a).equals(1).select(a, 0),
    "abs": _absolute,
    "sign": _sign,
    "min": _extreme("Min"),
    "max": _extreme("Max"),
    "wrap": lambda index, extent: (index < 0).select(index + extent, index),
    **dict.fromkeys(["isnan", "isinf"], lambda a: a.builder.constant(BOOL, False)),
    "isfinite": lambda a: a.builder.constant(BOOL, True),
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
