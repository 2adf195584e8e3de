"""Writes types, constants and operations as CUDA C."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from warmjit._infer import ir
from warmjit._program import intrinsic_table
from warmjit._program.types import rules
from warmjit._program.types.model import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    PARTS,
    UINT64,
    Record,
    Scalar,
)

C_TYPES = {
    "bool": "bool", "float32": "float", "float64": "double", "float16": "f16", "bfloat16": "bf16",
    "int8": "signed char", "int16": "short", "int32": "int", "int64": "i64",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned", "uint64": "u64",
    "complex64": "Complex<float>", "complex128": "Complex<double>",
}  # fmt: skip
#: The unsigned type of each width.
WORDS = {8: "unsigned char", 16: "unsigned short", 32: "unsigned", 64: "u64"}

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_INFIX = {
    **_ARITHMETIC, "truediv": "/", "and_": "&", "or_": "|", "xor": "^", "and": "&&", "or": "||",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip

# The fields of a pattern, here and in `intrinsic_table`:
#   {0}, {1}, {2}  the operands
#   {R}, {T}       the type of the result, and that of the first operand
#   {W}            the unsigned type as wide as T
#   {f}, {ll}      the suffix of C's functions for float32, and of CUDA's for 64-bit integers
#   {padding}      the bits by which T falls short of 32
_UNTYPED = {
    "select": "({0} ? {1} : {2})",
    "leads": "leads({0}, {1}, {2})",
    "distance": "(i64)((u64){1} - (u64){0})",
    "bitcast": "bitcast<{R}>({0})",
}
_REAL = {
    **{name: f"({{0}} {symbol} {{1}})" for name, symbol in _INFIX.items()},
    "not": "(!{0})",
    "pos": "({R}){0}",
    "min": "least<{R}>({0}, {1})",
    "max": "greatest<{R}>({0}, {1})",
    "sign": "sign_of<{R}>({0})",
    "at_run_time": "at_run_time<{R}>({0})",
}
_BOOL = {
    **_REAL,
    **{name: f"(bool)({{0}} {_INFIX[name]} {{1}})" for name in ("and_", "or_", "xor")},
    "invert": "(!{0})",
    "neg": "(-({R}){0})",
}
_SIGNED = {
    **_REAL,
    # Overflow must wrap. If it were undefined, as in C, a constant could change the result.
    **{name: f"({{R}})((u64){{0}} {symbol} (u64){{1}})" for name, symbol in _ARITHMETIC.items()},
    **{f"exact_{name}": _REAL[name] for name in _ARITHMETIC},
    "floordiv": "int_floordiv<{R}>({0}, {1})",
    "mod": "int_mod<{R}>({0}, {1})",
    "fmod": "int_fmod<{R}>({0}, {1})",
    "pow": "({R})int_pow({0}, {1})",
    "reciprocal": "int_reciprocal<{R}>({0})",
    "lshift": "shift_left<{R}>({0}, {1})",
    "rshift": "shift_right<{R}>({0}, {1})",
    "neg": "({R})({T})(0 - (u64){0})",
    "invert": "({R})({T})~{0}",
    "abs": "int_abs<{T}>({0})",
    "wrap": "wrap<{R}>({0}, {1})",
    **dict.fromkeys(["isnan", "isinf"], "false"),
    "isfinite": "true",
}
_UNSIGNED = {
    **_SIGNED,
    "floordiv": "int_quotient<{R}>({0}, {1})",
    **dict.fromkeys(["mod", "fmod"], "int_rest<{R}>({0}, {1})"),
}
_NARROW_SHIFTS = {"lshift": "(int)((unsigned){0} << {1})", "rshift": "({0} >> {1})"}
_FLOAT = {
    **_REAL,
    **{n: f"{n}{{f}}({{0}})" for n in (*rules.REAL_FUNCTIONS, "rint", "rsqrt", "exp10")},
    **{
        name: f"{name}{{f}}({{0}}, {{1}})"
        for name in "atan2 hypot copysign nextafter pow fmod remainder ldexp fmax fmin".split()
    },
    **{name: f"{name}{{f}}({{0}})" for name in ("floor", "ceil", "trunc")},
    **{name: f"(bool){name}({{0}})" for name in ("isnan", "isinf", "isfinite", "signbit")},
    **{name: f"real_{name}({{0}})" for name in ("significand", "exponent", "fraction")},
    **{name: f"real_{name}({{0}}, {{1}})" for name in ("floordiv", "mod", "quotient")},
    **{name: f"{name}({{0}}, {{1}})" for name in ("minimum", "maximum")},
    "gamma": "tgamma{f}({0})",
    "degrees": f"({{0}} * ({{T}}){180 / math.pi!r})",
    "radians": f"({{0}} * ({{T}}){math.pi / 180!r})",
    "round": "to_int64(rint{f}({0}))",
    "round_to": "({R})real_round_to({0}, {1})",
    "reciprocal": "(1 / {0})",
    "abs": "fabs{f}({0})",
    "neg": "(-{0})",
    "complex": "{R}{{{0}, {1}}}",
    "rect": "complex_rect({0}, {1})",
}
_COMPLEX = {"real": "{0}.re", "imag": "{0}.im", "pos": "{0}", "at_run_time": "{0}"}
_BY_KIND = {"b": _BOOL, "i": _SIGNED, "u": _UNSIGNED, "f": _FLOAT, "c": _COMPLEX}
_INTRINSICS = {
    name: row.cuda
    for name, row in intrinsic_table.PRIMITIVES.items()
    if isinstance(row.rule, intrinsic_table.PureRule) and isinstance(row.cuda, str)
}


def c_type(kind: ir.Kind) -> str:
    """Return the C type for a type of the IR."""
    if isinstance(kind, Scalar):
        return C_TYPES[kind.name]
    if isinstance(kind, Record):
        return f"Record<{kind.size}, {kind.alignment}>"
    return c_type(kind.item) + "*"


def operation(name: str, result: ir.Kind, types: Sequence[ir.Kind], operands: Sequence[str]) -> str:
    """Return the C expression for an operation, given its operands' types and C expressions."""
    if name in _UNTYPED:
        return _UNTYPED[name].format(*operands, R=c_type(result))
    if name.startswith(ir.LIBDEVICE):
        return f"{name}({', '.join(operands)})"
    first = types[0]
    assert isinstance(first, Scalar) and isinstance(result, Scalar)
    if first.half:
        return _on_halves(name, result, types, operands)
    if name == "pow" and first.kind == "f" and types[1] is not first:
        return f"real_int_pow({operands[0]}, {operands[1]})"
    if result is INT32 and name in _NARROW_SHIFTS:
        return _NARROW_SHIFTS[name].format(*operands)
    pattern = _BY_KIND[first.kind].get(name) or _INTRINSICS.get(name)
    if pattern is None:
        assert first.kind == "c", name
        return f"complex_{name}({', '.join(operands)})"
    return pattern.format(
        *operands,
        R=C_TYPES[result.name],
        T=C_TYPES[first.name],
        W=WORDS.get(first.bits),
        f="f" if first is FLOAT32 else "",
        ll="ll" if first.bits == 64 else "",
        padding=-first.bits % 32,
    )


def _on_halves(name: str, result: Scalar, types: Sequence[ir.Kind], operands: Sequence[str]) -> str:
    """Return an operation on 16-bit floats. Most are computed in float32 and rounded back."""
    # float32 has so many more bits that rounding twice changes no sum, product or quotient.
    if result is FLOAT16 and name in (*_ARITHMETIC, "fma"):
        return f"f16_{name}({', '.join(operands)})"
    wide = [FLOAT32 if kind is types[0] else kind for kind in types]
    inner = FLOAT32 if result.half else result
    return cast(result, inner, operation(name, inner, wide, list(map(cast, wide, types, operands))))


def cast(to: ir.Kind, given: ir.Kind, operand: str) -> str:
    """Return the C expression that converts `operand` from the type `given` to the type `to`."""
    if to == given:
        return operand
    if isinstance(to, Scalar) and isinstance(given, Scalar):
        if given.half:
            return cast(to, FLOAT32, f"from_{C_TYPES[given.name]}({operand})")
        if to.half:
            fits = given is FLOAT32 or given.bits <= 16
            near = f"(float){operand}" if fits else f"round_to_odd({operand})"
            return f"to_{C_TYPES[to.name]}({near})"
        if given in PARTS:
            if to is BOOL:
                return f"complex_nonzero({operand})"
            return f"complex_cast<{c_type(PARTS[to])}>({operand})"
        if to in PARTS:
            return f"{c_type(to)}{{{cast(PARTS[to], given, operand)}, 0}}"
        if given.kind == "f" and to.integral:
            return f"to_{to.name}({operand})"
    return f"({c_type(to)}){operand}"


def constant(kind: Scalar, value: Any) -> str:
    """Return the C expression for a number, which keeps all its bits."""
    if kind is INT32 and value > -(2**31):
        text = str(int(value))
    elif kind is INT64:
        text = f"{int(value)}LL" if value != -(2**63) else "-9223372036854775807LL - 1"
    elif kind.integral:
        return f"{int(value)}ULL" if kind is UINT64 else f"({c_type(kind)}){int(value)}LL"
    elif kind is BOOL:
        return "true" if value else "false"
    elif kind.half:
        return f"{c_type(kind)}{{{int(np.asarray(value).view(np.uint16))}}}"
    elif kind in PARTS:
        parts = (constant(PARTS[kind], part) for part in (value.real, value.imag))
        return f"{c_type(kind)}{{{', '.join(parts)}}}"
    elif math.isfinite(value):
        suffix = "f" if kind is FLOAT32 else ""
        text = repr(float(value)) + suffix  # NumPy's own repr depends on its print options.
    else:
        bits = hex(kind.dtype.type(value).view(f"u{kind.size}"))
        return (
            f"__uint_as_float({bits}U)" if kind is FLOAT32 else f"__longlong_as_double({bits}ULL)"
        )
    return f"({text})" if text.startswith("-") else text


def string(text: str) -> str:
    """Return a C string literal, escaping all that C could take for anything but text."""
    data = text.encode(errors="backslashreplace")
    parts = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
    return '"' + "".join(parts) + '"'
