"""numba's typing rules for NumPy's ufuncs and `cmath` on scalars. Tests compare them with numba."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, COMPLEX128, FLOAT32, PARTS, SCALARS, Scalar
from warmjit._program.types.rules import Signature

_INTEGERS, _REALS, _INEXACT = "bBhHiIqQ", "fd", "fdFD"
_ORDERED, _NUMBERS = _INTEGERS + _REALS, _INTEGERS + _INEXACT

# The ufuncs, grouped by the types that they have a loop for, in NumPy's type codes and order. The
# table is written out so that a kernel means the same under every version of NumPy. In
# `name:operation`, the second part is the name in `rules`, where that differs.
_LOOPS = {
    _INEXACT: """sin cos tan sinh cosh tanh arcsin:asin arccos:acos arctan:atan arcsinh:asinh
        arccosh:acosh arctanh:atanh exp log log2 log10 sqrt divide:truediv""",
    _REALS: """arctan2:atan2 hypot exp2 expm1 log1p cbrt fabs rint copysign nextafter signbit
        deg2rad:radians radians rad2deg:degrees degrees""",
    "dD": "float_power:pow",
    _INTEGERS: "left_shift:lshift right_shift:rshift",
    _ORDERED: "floor_divide:floordiv remainder:mod fmod sign",
    _NUMBERS: "subtract:sub negative:neg positive:pos power:pow square reciprocal conjugate",
    "?" + _INTEGERS: "bitwise_and:and_ bitwise_or:or_ bitwise_xor:xor invert",
    "?" + _ORDERED: "floor ceil trunc",
    "?" + _NUMBERS: """add multiply:mul absolute:abs equal:eq not_equal:ne less:lt less_equal:le
        greater:gt greater_equal:ge maximum minimum fmax fmin isnan isinf isfinite logical_and
        logical_or logical_xor logical_not""",
}
_PREDICATES = (*rules.COMPARISONS, "isnan", "isinf", "isfinite", "signbit")

#: The operation and the type codes of the loops of each ufunc, by its name.
UFUNCS = {
    name: (operation or name, letters)
    for letters, words in _LOOPS.items()
    for name, _, operation in (word.partition(":") for word in words.split())
}

#: The functions of `cmath` that kernels support.
CMATH = tuple(
    """exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh isnan isinf
    isfinite phase polar rect""".split()
)
_ALWAYS_DOUBLE = ("tanh", "acosh", "log10")


def is_ufunc(function: Any) -> bool:
    """Whether `function` is one of NumPy's own ufuncs that `UFUNCS` lists."""
    name = getattr(function, "__name__", "")
    return isinstance(function, np.ufunc) and name in UFUNCS and getattr(np, name) is function


@functools.cache
def resolve_ufunc(name: str, *arguments: Scalar, single: bool = False) -> Signature | None:
    """Return the signature of the first loop of the ufunc that accepts `arguments`, if any does."""
    operation, letters = UFUNCS[name]
    given = [FLOAT32 if argument.half else argument for argument in arguments]
    # Unlike NumPy, numba ignores the integer arguments when another argument is a float.
    inexact = [argument for argument in given if argument.kind in "fc"]
    # A float loop may only stand in for an integer type that holds both int64 and uint64. It must
    # not be narrowed then.
    replaces_integer = not inexact and "q" in letters
    for letter in letters:
        if all(np.can_cast(argument.dtype, letter) for argument in inexact or given):
            loop = SCALARS[np.dtype(letter).name]
            result = PARTS.get(loop, loop) if operation == "abs" else loop
            is_predicate = operation in _PREDICATES or operation.startswith("logical")
            signature = Signature(BOOL if is_predicate else result, (loop,) * len(given))
            return rules.adapt(name, signature, arguments, single and not replaces_integer)
    return None


def complex_for(name: str, *arguments: Scalar, single: bool = False) -> Scalar:
    """Return the complex type in which the `cmath` function with this name computes."""
    narrow = name not in _ALWAYS_DOUBLE and all(
        # A uint16 would fit, but numba converts it by way of int32.
        argument.half or (np.can_cast(argument.dtype, "F") and argument.name != "uint16")
        for argument in arguments
    )
    kind = SCALARS["complex64"] if narrow else COMPLEX128
    return rules.adapt(name, Signature(kind, (kind,) * len(arguments)), arguments, single).result
