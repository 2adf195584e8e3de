"""How types, constants and operations are written in CUDA C."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from warmjit._types import rules
from warmjit._types.model import Scalar

C_TYPES = {
    "bool": "bool", "float32": "float", "float64": "double",
    "int8": "signed char", "int16": "short", "int32": "int", "int64": "i64",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned", "uint64": "u64",
}  # fmt: skip

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "and_": "&", "or_": "|", "xor": "^",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip

# In a pattern, {0}, {1} and {2} are the operands, {R} is the result's type, {T} the first
# operand's, and {f} the suffix of C's float32 functions.
_ANY = {
    **{name: f"({{0}} {symbol} {{1}})" for name, symbol in _INFIX.items()},
    "not": "(!{0})",
    "pos": "({R}){0}",
    "select": "({0} ? {1} : {2})",
    "min": "least<{R}>({0}, {1})",
    "max": "greatest<{R}>({0}, {1})",
    "at_run_time": "at_run_time<{R}>({0})",
    "in_range": "in_range<{T}>({0}, {1}, {2})",
    "advance": "advance<{T}>({0}, {1}, {2})",
}
_BOOL = {
    **{name: f"(bool)({{0}} {_INFIX[name]} {{1}})" for name in ("and_", "or_", "xor")},
    "invert": "(!{0})",
    "neg": "(-({R}){0})",
}
_INTEGER = {
    **{name: f"int_{name}({{0}}, {{1}})" for name in ("add", "sub", "mul")},
    "floordiv": "int_floordiv({0}, {1})",
    "mod": "int_mod({0}, {1})",
    "pow": "({R})int_pow({0}, {1})",
    # A count past the width is undefined in C and in numba; this is what x86-64 does.
    "lshift": "({R})((u64){0} << ({1} & 63))",
    "rshift": "(({R}){0} >> ({1} & 63))",
    "neg": "({R})({T})(0 - (u64){0})",
    "invert": "({R})({T})~{0}",
    "abs": "int_abs<{T}>({0})",
    **dict.fromkeys(["floor", "ceil", "trunc"], "{0}"),
    **dict.fromkeys(["isnan", "isinf"], "false"),
    "isfinite": "true",
}
_FLOAT = {
    **{name: f"{name}{{f}}({{0}})" for name in rules.REAL_FUNCTIONS},
    **{
        name: f"{name}{{f}}({{0}}, {{1}})"
        for name in ("atan2", "hypot", "copysign", "nextafter", "pow")
    },
    **{name: f"(i64){name}{{f}}({{0}})" for name in ("floor", "ceil", "trunc")},
    **{name: f"(bool){name}({{0}})" for name in ("isnan", "isinf", "isfinite")},
    **{name: f"{name}{{f}}({{0}}, {{1}})" for name in ("fmod", "remainder", "ldexp")},
    **{name: f"real_{name}({{0}})" for name in ("significand", "exponent", "fraction")},
    "whole": "trunc{f}({0})",
    "gamma": "tgamma{f}({0})",
    "degrees": f"({{0}} * ({{T}}){180 / math.pi!r})",
    "radians": f"({{0}} * ({{T}}){math.pi / 180!r})",
    "round": "(i64)rint{f}({0})",
    "abs": "fabs{f}({0})",
    "neg": "(-{0})",
    "fma": "fma{f}({0}, {1}, {2})",
    "floordiv": "real_floordiv({0}, {1})",
    "mod": "real_mod({0}, {1})",
}
_BY_KIND = {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT}
# Their operands keep their own types; all others compute in the type of the result.
_MIXED = ("pow", "lshift", "rshift", "neg", "invert", "select")


def operation(name: str, result: Scalar, types: Sequence[Scalar], operands: Sequence[str]) -> str:
    name = name.removeprefix("math_")
    if name == "select":
        return _ANY[name].format(*operands)
    if name == "pow" and result.kind == "f" and types[1].integral:
        return f"real_int_pow({operands[0]}, {operands[1]})"
    if name not in _MIXED and result.kind != "b" and types[0].integral:
        # Where int64 meets uint64, or an integer meets a float function, the result's type rules.
        pairs = zip(types, operands, strict=True)
        operands = [text if kind == result else cast(result, text) for kind, text in pairs]
        types = [result]
    first = types[0]
    pattern = _BY_KIND[first.kind].get(name) or _ANY[name]
    suffix = "f" if first.name == "float32" else ""
    return pattern.format(*operands, R=C_TYPES[result.name], T=C_TYPES[first.name], f=suffix)


def cast(to: Scalar, operand: str) -> str:
    return f"({C_TYPES[to.name]}){operand}"


def constant(kind: Scalar, value: Any) -> str:
    if kind.kind == "b":
        return "true" if value else "false"
    if kind.kind == "f":
        number = kind.dtype.type(value)
        if not np.isfinite(number):
            bits = hex(number.view(f"u{kind.bits // 8}"))
            return (
                f"__uint_as_float({bits}U)"
                if kind.bits == 32
                else f"__longlong_as_double({bits}ULL)"
            )
        text = repr(float(number)) + "f" * (kind.bits == 32)  # NumPy's own text has settings.
    elif kind.name == "int64":
        text = f"{int(value)}LL" if value != -(2**63) else "-9223372036854775807LL - 1"
    else:
        return f"{int(value)}ULL" if kind.name == "uint64" else cast(kind, f"{int(value)}LL")
    return f"({text})" if text.startswith("-") else text
