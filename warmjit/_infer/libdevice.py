"""Lowers calls of `gpu.libdevice`. Those that the IR has operations for run on Vulkan too."""

from __future__ import annotations

import ast

from warmjit._infer import ir, values
from warmjit._infer.frame import Frame
from warmjit._infer.values import Value, convert
from warmjit._program import libdevice_table
from warmjit._program.architectures import CudaArch
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, NAMED, UINT32, UINT64, Scalar

_SAME_NAME = """cbrt ceil floor trunc rint rsqrt exp10 atan2 copysign fmax fmin fmod hypot nextafter
    pow remainder fma ldexp""".split()
#: The operation for each result of a function that has versions for both precisions.
_ON_FLOATS = {
    **{name: name for name in (*rules.REAL_FUNCTIONS, *_SAME_NAME)},
    "tgamma": "gamma",
    "nearbyint": "rint",
    "scalbn": "ldexp",
    "powi": "pow",
    "llrint": "round",
    "frexp": "significand exponent",
    "modf": "fraction trunc",
    "sincos": "sin cos",
    "remquo": "remainder quotient",
}
_OPERATIONS = {
    **_ON_FLOATS,
    **{f"{name}f": operations for name, operations in _ON_FLOATS.items()},
    **{f"{width}{name}": name for width in ("", "ll") for name in ("abs", "min", "max")},
    **{f"{name}{width}": name for width in ("", "ll") for name in ("popc", "clz", "ffs", "brev")},
    **{f"{name}{width}": name for width in "df" for name in ("isnan", "isinf", "signbit")},
    **dict.fromkeys(["finitef", "isfinited"], "isfinite"),
    **{name: "bitcast" for name in libdevice_table.FUNCTIONS if "_as_" in name},
}
#: The functions with several results that are each another function of libdevice.
_PAIRS = {
    "sincospi": "sinpi cospi",
    "sincospif": "sinpif cospif",
    "fast_sincosf": "fast_sinf fast_cosf",
}
_TESTS = ("isnan", "isinf", "isfinite", "signbit")


def call(frame: Frame, node: ast.Call, full_name: str, args: list[Value]) -> Value:
    """Return the result of a function such as "libdevice.sinf"."""
    name = full_name.removeprefix("libdevice.")
    parameters, results = libdevice_table.FUNCTIONS[name]
    if len(args) != len(parameters):
        usage = f"write {ast.unparse(node.func)}({', '.join(parameters)})."
        raise frame.error(node, "this call has the wrong arguments.", usage)
    pairs = zip(args, parameters, strict=True)
    operands = tuple(frame.share(frame.cast(node, each, NAMED[kind])) for each, kind in pairs)
    names = _operations(frame, node, name)
    parts = [_apply(each, NAMED[kind], operands) for each, kind in zip(names, results, strict=True)]
    return parts[0] if len(parts) == 1 else values.pack(parts)


def _operations(frame: Frame, node: ast.Call, name: str) -> list[str]:
    """Return the name in the IR of the operation for each of a function's results."""
    if isinstance(frame.context.arch, CudaArch):
        own = [ir.LIBDEVICE + each for each in _PAIRS.get(name, name).split()]
        return _OPERATIONS[name].split() if name in _OPERATIONS else own
    found = _OPERATIONS.get(name.removeprefix("fast_"), "").split()
    if not found or "quotient" in found:
        fix = "write it with `math` or NumPy's functions."
        raise frame.error(node, f"Vulkan does not have libdevice's `{name}`.", fix)
    return found


def _apply(name: str, result: Scalar, operands: tuple[ir.Expr, ...]) -> ir.Expr:
    first = operands[0].type
    assert isinstance(first, Scalar)
    if name == "brev":
        first = UINT64 if first.bits == 64 else UINT32
        operands = (convert(operands[0], first),)
    computed = BOOL if name in _TESTS else first if name in ("popc", "clz", "brev") else result
    return convert(ir.Operation(computed, name, operands), result)
