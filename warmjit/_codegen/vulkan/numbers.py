"""Holds each type of number in SPIR-V values, and emits constants and conversions.

A complex number is two values. A *half*, which is a float16 or a bfloat16, is held as its bits in a
uint32, so that no device needs 16-bit types.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from warmjit._codegen.vulkan import floats, integers
from warmjit._codegen.vulkan.builder import SpirvBuilder
from warmjit._codegen.vulkan.values import UNSIGNED, Value
from warmjit._program.types.model import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    PARTS,
    UINT32,
    Scalar,
)

Parts = Sequence[Value]

# float32's exponent is biased by this much more than float16's.
_REBIAS = (127 - 15) << 23
_HALF_INFINITY, _HALF_NAN, _LEAST_NORMAL_HALF = 0x7C00, 0x7FFF, 0x400


def value_types(kind: Scalar) -> list[Scalar]:
    """Return the types of the SPIR-V values that hold a number."""
    if kind in PARTS:
        return [PARTS[kind]] * 2
    return [integers.value_type(kind) if kind.integral or kind.half else kind]


def constant(builder: SpirvBuilder, kind: Scalar, value: Any) -> Parts:
    """Return the values that hold a constant of any type."""
    if kind in PARTS:
        return [floats.constant(builder, PARTS[kind], part) for part in (value.real, value.imag)]
    if kind.half:
        return [builder.constant(UINT32, int(np.asarray(value).view(np.uint16)))]
    if kind.kind == "f":
        return [floats.constant(builder, kind, value)]
    return [builder.constant(value_types(kind)[0], value)]


def to_bits(kind: Scalar, a: Value) -> Value:
    """Return the bits that a real number has in memory, with zeros above them."""
    if kind is BOOL:
        return integers.wrapped(a, UINT32)
    return a.bits & 2**kind.bits - 1 if kind.kind == "i" and kind.bits < 32 else a.bits


def from_bits(kind: Scalar, bits: Value) -> Value:
    """Return the real number that has these bits in memory."""
    if kind is BOOL:
        return bits > 0
    return integers.wrapped(bits, kind) if kind.kind == "i" else bits.view(value_types(kind)[0])


def split(kind: Scalar, parts: Parts, size: int) -> list[Value]:
    """Cut a number into pieces of `size` bytes, which is at most the size of a part."""
    real, word, pieces = PARTS.get(kind, kind), UNSIGNED[max(8 * size, 32)], []
    for part in parts:
        bits = to_bits(real, part)
        for shift in range(0, real.bits, 8 * size):
            piece = (bits >> shift).to(word)
            pieces.append(piece & 256**size - 1 if size < min(4, real.size) else piece)
    return pieces


def join(kind: Scalar, pieces: Sequence[Value], size: int) -> Parts:
    """Put a number together from the pieces that `split` gives."""
    real = PARTS.get(kind, kind)
    word, count, parts = UNSIGNED[max(real.bits, 32)], real.size // size, []
    for start in range(0, len(pieces), count):
        bits = pieces[start].to(word)
        for index in range(1, count):
            bits |= pieces[start + index].to(word) << 8 * size * index
        parts.append(from_bits(real, bits))
    return parts


def bitcast(to: Scalar, given: Scalar, parts: Parts) -> Parts:
    """Reinterpret the bytes of a number as another type of the same size."""
    size = min(to.alignment, given.alignment)
    return join(to, split(given, parts, size), size)


def cast(to: Scalar, given: Scalar, parts: Parts) -> Parts:
    """Convert a number to another type. Either type can be complex."""
    if to is given:
        return parts
    if given in PARTS:
        real, imaginary = (convert(PARTS.get(to, to), PARTS[given], part) for part in parts)
        return [real | imaginary] if to is BOOL else [real, imaginary]
    if to in PARTS:
        return [
            convert(PARTS[to], given, parts[0]),
            floats.constant(parts[0].builder, PARTS[to], 0),
        ]
    return [convert(to, given, parts[0])]


def convert(to: Scalar, given: Scalar, a: Value) -> Value:
    """Convert a number from one real type to another."""
    if to is given:
        return a
    if given.half:
        return convert(to, FLOAT32, _from_half(given, a))
    if to.half:
        return _to_half(to, given, a)
    if to is BOOL:
        return ~(floats.magnitude(a) if given.kind == "f" else a).equals(0)
    if to.integral:
        return _truncated(to, a) if given.kind == "f" else integers.wrapped(a, to)
    if a.known is not None and abs(a.known) <= 2**53:
        return floats.constant(a.builder, to, a.known)
    if given is BOOL:
        return a.select(floats.constant(a.builder, to, 1), floats.constant(a.builder, to, 0))
    if a.type is UINT32 and to is FLOAT64:
        a = a.builder.safe_to_widen(a)
    name = {"i": "ConvertSToF", "u": "ConvertUToF", "f": "FConvert"}[given.kind]
    return floats.opaque(a.builder.compute(name, to, a))


def _truncated(to: Scalar, a: Value) -> Value:
    """Convert a float to an integer as `ir.Cast` says, where Vulkan leaves the result undefined."""
    low, high = to.limits
    whole = a.builder.compute("ConvertFToS" if low else "ConvertFToU", integers.value_type(to), a)
    whole = (a >= float(high + 1)).select(whole.like(high), whole)
    whole = (a <= float(low)).select(whole.like(low), whole)
    highest_bit = low or (high + 1) // 2
    return floats.is_nan(a).select(
        whole.like(highest_bit if 64 in (to.bits, a.type.bits) else 0), whole
    )


def _from_half(kind: Scalar, a: Value) -> Value:
    if kind is BFLOAT16:
        return floats.opaque((a << 16).view(FLOAT32))
    return a.builder.outlined("from float16", _from_float16, a)[0]


def _from_float16(a: Value) -> Parts:
    size = a & 0x7FFF
    small = a.builder.compute("ConvertUToF", FLOAT32, size) * 2.0**-24
    large = (size << 13) + (size >= _HALF_INFINITY).select(a.like(2 * _REBIAS), _REBIAS)
    bits = (size < _LEAST_NORMAL_HALF).select(small.bits, large)
    return [floats.opaque((bits | (a & 0x8000) << 16).view(FLOAT32))]


def _to_half(to: Scalar, given: Scalar, a: Value) -> Value:
    # An integer that float32 would round is past float16's range.
    if given is FLOAT32 or given.bits <= 16 or (given.integral and to is FLOAT16):
        near = convert(FLOAT32, given, a)
    else:
        exact = convert(FLOAT64, given, a)
        near = convert(FLOAT32, FLOAT64, exact)
        back, wanted = floats.magnitude(convert(FLOAT64, FLOAT32, near)), floats.magnitude(exact)
        near = _odd(near, back > wanted, ~back.equals(wanted))
    return a.builder.outlined(("to", to), _to_float16 if to is FLOAT16 else _to_bfloat16, near)[0]


def _odd(near: Value, overshoots: Value, is_inexact: Value) -> Value:
    """Turn a float32 that was rounded to nearest into one that is rounded to odd.

    Rounding that to a half gives the same result as rounding the exact value only once.
    """
    bits = near.bits - integers.wrapped(overshoots, UINT32) | integers.wrapped(is_inexact, UINT32)
    return floats.is_nan(near).select(near, bits.view(FLOAT32))


def _shortened(bits: Value, count: int) -> Value:
    """Drop the `count` lowest bits, rounding to nearest with ties to even."""
    return bits + (bits >> count & 1) + ((1 << count - 1) - 1) >> count


def _to_bfloat16(a: Value) -> Parts:
    return [floats.is_nan(a).select(a.builder.constant(UINT32, _HALF_NAN), _shortened(a.bits, 16))]


def _to_float16(a: Value) -> Parts:
    size = floats.magnitude(a)
    steps = (size.view(FLOAT32) * 2.0**24).apply("RoundEven")
    large = _shortened(size - _REBIAS, 13).apply("UMin", size.like(_HALF_INFINITY))
    is_small = size < _REBIAS + (_LEAST_NORMAL_HALF << 13)
    bits = is_small.select(a.builder.compute("ConvertFToU", UINT32, steps), large)
    return [floats.is_nan(a).select(size.like(_HALF_NAN), bits | a.bits >> 16 & 0x8000)]


def float16_fma(*halves: Value) -> Parts:
    """Return `a * b + c` for three float16, rounded once.

    The product is exact in float32, and Knuth's two-sum gives the error of the sum.
    """
    a, b, c = (_from_half(FLOAT16, each) for each in halves)
    product = floats.multiply(a, b)
    total = floats.add(product, c)
    part = floats.subtract(total, product)
    lost = floats.subtract(product, floats.subtract(total, part))
    error = floats.add(lost, floats.subtract(c, part))
    is_inexact = (floats.magnitude(error) > 0) & ~floats.is_nan(error)
    overshoots = is_inexact & ((error.bits ^ total.bits) >= 2**31)
    return [_to_half(FLOAT16, FLOAT32, _odd(total, overshoots, is_inexact))]
