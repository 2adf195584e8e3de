"""numba's typing rules for operations on scalars. The tests compare every rule with numba."""

from __future__ import annotations

import ast
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from warmjit._program.types.model import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    SCALARS,
    UINT8,
    UINT64,
    Scalar,
)


class Signature(NamedTuple):
    """The types of one overload of an operation."""

    result: Scalar
    #: The types that the arguments are converted to first.
    operands: tuple[Scalar, ...]


#: The name of the operation for each operator. These are the names in the `operator` module.
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow",
    ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")

#: The functions of one real argument that return a float.
REAL_FUNCTIONS = tuple(
    """exp exp2 expm1 log log1p log2 log10 sqrt fabs sin cos tan sinh cosh tanh asin acos atan
    asinh acosh atanh erf erfc gamma lgamma degrees radians""".split()
)

_SIGNED, _UNSIGNED, _FLOATS, _COMPLEX = (
    [scalar for scalar in SCALARS.values() if scalar.kind == kind] for kind in "iufc"
)
_MACHINE_PAIRS = list(itertools.product([INT64, UINT64], repeat=2))
_REALS = [INT64, UINT64, *_FLOATS]


def _widest(*integers: Scalar) -> Scalar:
    """Return the 64-bit type that numba widens `integers` to. It is signed if any of them is."""
    return INT64 if any(integer.kind == "i" for integer in integers) else UINT64


def _homogeneous(
    scalars: Sequence[Scalar], arity: int, result: Scalar | None = None
) -> list[Signature]:
    """Return an overload for each of `scalars`, in which all operands have that type."""
    return [Signature(result or scalar, (scalar,) * arity) for scalar in scalars]


_INTEGER = [Signature(_widest(*pair), pair) for pair in _MACHINE_PAIRS]
_ARITHMETIC = _INTEGER + _homogeneous(_FLOATS + _COMPLEX, 2)
_WIDENING = [Signature(_widest(scalar), (scalar,)) for scalar in _UNSIGNED + _SIGNED]
_ORDERED = _homogeneous([BOOL, *_SIGNED, *_UNSIGNED, *_FLOATS], 2, BOOL)
_SHIFT = [Signature(_widest(a), (a, b)) for a in _SIGNED + _UNSIGNED for b in (UINT64, INT64)]
_POWER = [Signature(a, (a, b)) for a in _FLOATS for b in (INT32, INT64, UINT64)]
_REAL_FUNCTION = _homogeneous([INT64, UINT64], 1, FLOAT64) + _homogeneous(_FLOATS, 1)

# The overloads of each operation. Where two fit equally well the first wins, so their order
# matters.
_TABLE: list[tuple[Sequence[str], list[Signature]]] = [
    (["add", "sub", "mul"], _ARITHMETIC),
    (["floordiv", "mod"], _INTEGER + _homogeneous(_FLOATS, 2)),
    (
        ["truediv"],
        [Signature(FLOAT64, p) for p in _MACHINE_PAIRS] + _homogeneous(_FLOATS + _COMPLEX, 2),
    ),
    (["pow"], _INTEGER + _POWER + _homogeneous(_FLOATS + _COMPLEX, 2)),
    (["lshift", "rshift"], _SHIFT),
    (["and_", "or_", "xor"], _homogeneous([BOOL], 2) + _INTEGER),
    (["invert"], _homogeneous([BOOL], 1) + _WIDENING),
    (
        ["neg", "pos"],
        _WIDENING + _homogeneous(_FLOATS + _COMPLEX, 1) + _homogeneous([BOOL], 1, INT64),
    ),
    (["lt", "le", "gt", "ge"], _ORDERED),
    (["eq", "ne"], _ORDERED + _homogeneous(_COMPLEX, 2, BOOL)),
    (
        ["abs"],
        _homogeneous(_SIGNED + _UNSIGNED + _FLOATS, 1)
        + [Signature(a, (b,)) for a, b in zip(_FLOATS, _COMPLEX, strict=True)],
    ),
    (["round"], _homogeneous(_FLOATS, 1, INT64)),
    (["round_to"], [Signature(a, (a, INT64)) for a in _FLOATS]),
    (["range"], [s for arity in (1, 2, 3) for s in _homogeneous([INT32, INT64, UINT64], arity)]),
    (REAL_FUNCTIONS, _REAL_FUNCTION),
    (
        ["floor", "ceil", "trunc"],
        _homogeneous([INT64, UINT64], 1) + _homogeneous(_FLOATS, 1, INT64),
    ),
    (["isnan", "isinf", "isfinite"], _homogeneous(_REALS, 1, BOOL)),
    (["atan2", "hypot"], _homogeneous([INT64, UINT64], 2, FLOAT64) + _homogeneous(_FLOATS, 2)),
    (["copysign"], _homogeneous(_FLOATS, 2)),
    (["nextafter"], _homogeneous([FLOAT64, FLOAT32], 2)),
    (
        ["math_pow"],
        [Signature(FLOAT64, (FLOAT64, b)) for b in _REALS[:2]] + _homogeneous(_FLOATS, 2),
    ),
    # numba has these on the GPU alone, or types them differently there.
    (["gpu_floor", "gpu_ceil", "gpu_trunc"], _REAL_FUNCTION),
    (["gpu_pow"], _homogeneous(_FLOATS, 2) + [Signature(a, (a, INT32)) for a in _FLOATS]),
    (["gpu_divmod"], _homogeneous(_REALS, 2)),
    (["gpu_modf"], _homogeneous([FLOAT64, FLOAT32], 1)),
    (["gpu_fmod", "gpu_remainder", "gpu_nextafter"], _homogeneous(_FLOATS, 2)),
    (["gpu_cbrt", "gpu_frexp"], _homogeneous(_FLOATS, 1)),
    (["gpu_fma"], _homogeneous(_FLOATS, 3)),
    (["gpu_ldexp"], [Signature(a, (a, INT32)) for a in _FLOATS]),
]
#: The overloads of each operation in the table, by its name.
CASES = {name: cases for names, cases in _TABLE for name in names}
_EXACT_ON_INTEGERS = (
    *COMPARISONS,
    *"min max round round_to unify gpu_floor gpu_ceil gpu_trunc gpu_divmod".split(),
)
#: The operations that numba.cuda computes in float16. For all others it converts to float32.
_ON_FLOAT16 = frozenset(
    [
        *"""add sub mul truediv neg pos abs min max unify float sin cos tanh sqrt log log2 log10 exp
        exp2 fabs gpu_floor gpu_ceil gpu_trunc""".split(),
        *COMPARISONS,
    ]
)
_NO_UNSAFE_CASTS = ("lshift", "rshift", "and_", "or_", "xor", "invert")

#: The name of the operation for each built-in and `math` function.
FUNCTIONS: dict[Any, str] = {
    **{getattr(math, name): name for name in CASES if hasattr(math, name)},
    **{function: function.__name__ for function in (abs, round, pow, min, max, int, float, bool)},
    math.pow: "math_pow",
}

_BY_ID = {id(function): name for function, name in FUNCTIONS.items()}
_BY_ID_IN_KERNELS = _BY_ID | {
    id(getattr(math, name)): f"gpu_{name}"
    for name in "floor ceil trunc pow nextafter fmod remainder ldexp cbrt".split()
}

#: numba's kinds of conversion, from best to worst.
_PROMOTE, _SAFE, _UNSAFE = 2, 1, 0


def operation_of(function: Any, *, kernel: bool) -> str | None:
    """Return the operation that a built-in or `math` function performs, as `resolve` names it."""
    return (_BY_ID_IN_KERNELS if kernel else _BY_ID).get(id(function))


def skips_nan(operation: str, arguments: Sequence[Scalar | None]) -> bool:
    """Whether a call in a kernel is a `min` or `max` that ignores a NaN, and orders the zeros.

    numba.cuda does that only for two floats. Every other call compares as Python's does.
    """
    are_floats = all(each in _FLOATS for each in arguments)
    return operation in ("min", "max") and len(arguments) == 2 and are_floats


@functools.cache
def resolve(operation: str, *arguments: Scalar, single: bool = False) -> Signature | None:
    """Return the overload that numba picks for these argument types, or None if it has none.

    `single` says that Python floats are float32. See `adapt`.
    """
    is_mixed = UINT8 in arguments and operation in ("add", "sub", "mul", "truediv")
    if FLOAT16 in arguments and (is_mixed or operation not in _ON_FLOAT16):
        signature = _resolve(operation, *(FLOAT32 if a is BFLOAT16 else a for a in arguments))
        arguments = tuple(FLOAT32 if a.half else a for a in arguments)
    else:
        signature = _resolve(operation, *(FLOAT32 if a.half else a for a in arguments))
    return signature and adapt(operation, signature, arguments, single)


def adapt(
    operation: str, signature: Signature, arguments: Sequence[Scalar], single: bool
) -> Signature:
    """Narrow a signature for half-precision arguments, and for `floats="single"`.

    `signature` was chosen with float32 in place of the half types. As in NumPy, a half type stays
    itself beside bools and 8-bit integers. With `single`, double precision never arises unless an
    argument has it.
    """
    narrower = {}
    # Where int64 meets uint64, float64 only stands in for an integer type that holds both, so it
    # must not be narrowed.
    is_exact_integer = operation in _EXACT_ON_INTEGERS and all(
        each.kind in "biu" for each in arguments
    )
    if single and not is_exact_integer and FLOAT64 not in arguments and COMPLEX128 not in arguments:
        narrower = {FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}
    pairs = zip(arguments, signature.operands, strict=True)
    wide = {given for given, taken in pairs if given.bits > 8 and not taken.integral}
    if len(wide) == 1 and (half := wide.pop()).half and not operation.endswith("nextafter"):
        narrower |= {FLOAT32: half}
    result, *operands = (narrower.get(t, t) for t in (signature.result, *signature.operands))
    return Signature(result, tuple(operands))


def _resolve(operation: str, *arguments: Scalar) -> Signature | None:
    """Pick the overload with the fewest unsafe conversions, then safe ones, then promotions."""
    if operation not in CASES:
        return _resolve_untabled(operation, arguments)
    ranked = []
    for case in CASES[operation]:
        if len(case.operands) != len(arguments):
            continue
        pairs = zip(arguments, case.operands, strict=True)
        casts = [_conversion(given, wanted) for given, wanted in pairs if given != wanted]
        if None not in casts and not (_UNSAFE in casts and operation in _NO_UNSAFE_CASTS):
            ranked.append(([casts.count(cast) for cast in (_UNSAFE, _SAFE, _PROMOTE)], case))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _resolve_untabled(operation: str, arguments: tuple[Scalar, ...]) -> Signature | None:
    """Resolve `min`, `max`, `bool`, `int` and `float`, which have no list of overloads."""
    if operation != "bool" and any(argument.kind == "c" for argument in arguments):
        return None
    if operation in ("min", "max") and len(arguments) == 2:
        common = unify(*arguments)
        return Signature(common, (common, common))
    if len(arguments) != 1:
        return None
    (argument,) = arguments
    if operation == "bool":
        return Signature(BOOL, arguments)
    if operation == "int":
        return Signature(argument if argument.integral else INT64, arguments)
    if operation == "float" and argument != BOOL:
        return Signature(argument if argument.kind == "f" else FLOAT64, arguments)
    return None


@functools.cache
def unify(first: Scalar, second: Scalar, single: bool = False) -> Scalar:
    """Return the type of a variable that holds `first` on one path and `second` on another."""
    common = SCALARS[np.result_type(*("f4" if t.half else t.name for t in (first, second))).name]
    return adapt("unify", Signature(common, (common, common)), (first, second), single).result


@functools.cache
def _conversion(given: Scalar, wanted: Scalar) -> int | None:
    """Return the kind of the conversion from `given` to `wanted`, or None if there is none."""
    if given.kind == wanted.kind:
        return _PROMOTE if wanted.bits > given.bits else _UNSAFE
    if given.kind == "c":
        return None
    if given.name == "uint16" and wanted.name in ("float32", "complex64"):
        return _UNSAFE  # The value would fit, but numba converts by way of int32.
    return _SAFE if np.can_cast(given.dtype, wanted.dtype) else _UNSAFE
