"""Evaluates operations on constants exactly as compiled code would.

A function here returns None if the operation would raise, if its result is undefined, or if we
cannot be sure of the last bit. The caller then leaves the operation for run time.
"""

from __future__ import annotations

import enum
import math
import operator
from typing import Any

import numpy as np

from warmjit._program import constants
from warmjit._program.snapshot import Snapshot
from warmjit._program.types import rules
from warmjit._program.types.model import INT64, Scalar, scalar_of, type_of
from warmjit._program.vocabulary import bfloat16

#: NumPy's codes for the types that numba gives to Python's bool, int, float and complex.
_PYTHON_TYPES = {code for code in "?lqdD" if code != "l" or np.dtype(code).itemsize == 8}
_ROUNDINGS: dict[str, Any] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
}
_ON_FLOATS = {"add", "sub", "mul", "truediv", "neg", "pos", "abs"}
_ON_INTEGERS = _ON_FLOATS | {"floordiv", "mod", "pow", "lshift", "rshift", "and_", "or_", "xor"}


def cast(value: Any, to: Scalar) -> Any:
    """Return the scalar `value` converted to the type `to`."""
    given = type_of(value)
    if not isinstance(given, Scalar) or (given.kind == "c" and to.kind != "c"):
        return None
    if given.half or to.half:
        return None
    if given is to and (type(value) is int or type(value) is float):
        return value
    if given.kind == "f" and to.integral and not (math.isfinite(value) and to.holds(int(value))):
        return None
    with np.errstate(all="ignore"):
        return plain(np.array(value, given.dtype).astype(to.dtype)[()])


def plain(value: Any) -> Any:
    """Convert a NumPy scalar to Python's own, if that has the same type in compiled code.

    Any other value is returned unchanged.
    """
    if isinstance(value, np.generic) and value.dtype.char in _PYTHON_TYPES:
        return value.item()
    return value


def evaluate(operation: str, *values: Any, single: bool = False) -> Any:
    """Return the result of an operation on scalars, which is named as in `rules`."""
    types = [kind for kind in map(type_of, values) if isinstance(kind, Scalar)]
    signature = rules.resolve(operation, *types, single=single)
    if signature is None or len(types) != len(values):
        return None
    operands = [cast(value, to) for value, to in zip(values, signature.operands, strict=True)]
    result, first = signature.result, signature.operands[0]
    if any(operand is None for operand in operands):
        return None
    if operation in rules.COMPARISONS:
        return bool(getattr(operator, operation)(*operands))
    if operation in ("bool", "int", "float"):
        return cast(operands[0], result)
    if operation in ("min", "max"):
        left, right = operands
        right_wins = right < left if operation == "min" else right > left
        return right if right_wins else left
    if operation in ("isnan", "isinf", "isfinite"):
        return getattr(math, operation)(operands[0])
    if operation in _ROUNDINGS:
        if first.integral:  # numba converts the integer to a float first.
            return operands[0] if abs(int(operands[0])) <= 2**53 else None
        finite = math.isfinite(operands[0])
        return _fit_integer(_ROUNDINGS[operation](float(operands[0])), result) if finite else None
    if result.kind == "b":
        return not operands[0] if operation == "invert" else getattr(operator, operation)(*operands)
    if result.integral:
        return _on_integers(operation, operands, first, result)
    if result.kind == "f" and first.kind != "c":
        return _on_floats(operation, operands, result)
    return None


def _fit_integer(number: int, result: Scalar) -> Any:
    """Return `number` as a value of type `result`. Only an unsigned type wraps around."""
    if result.kind == "u":
        number %= 2**result.bits
    if not result.holds(number):
        return None
    return number if result is INT64 else result.dtype.type(number)


def _on_integers(operation: str, operands: list[Any], first: Scalar, result: Scalar) -> Any:
    if operation == "invert" or (operation == "neg" and first.kind != "b"):
        # numba negates and inverts in the operand's own width, and widens afterwards.
        number = int(operands[0])
        narrow = _fit_integer(~number if operation == "invert" else -number, first)
        return None if narrow is None else cast(narrow, result)
    if operation not in _ON_INTEGERS:
        return None
    if operation == "pow":
        base, exponent = map(int, operands)
        in_range = result.holds(base) and 0 <= exponent <= 64
        return _fit_integer(base**exponent, result) if in_range else None
    numbers = [int(cast(operand, result)) for operand in operands]
    if operation in ("floordiv", "mod") and numbers[1] == 0:
        return None
    if operation in ("lshift", "rshift") and not 0 <= numbers[1] < result.bits:
        return None
    number = getattr(operator, operation)(*numbers)
    if operation == "lshift":
        return cast(np.uint64(number % 2**64), result)  # Bits shifted out are lost.
    return _fit_integer(number, result)


def _on_floats(operation: str, operands: list[Any], result: Scalar) -> Any:
    numbers = [result.dtype.type(cast(operand, result)) for operand in operands]
    if operation in ("truediv", "floordiv", "mod") and numbers[1] == 0:
        return None
    with np.errstate(all="ignore"):
        if operation in _ON_FLOATS:
            number = getattr(operator, operation)(*numbers)
        elif operation in ("floordiv", "mod") and result.bits == 64:
            number = np.float64(getattr(operator, operation)(*map(float, numbers)))
        elif operation in ("sqrt", "fabs", "copysign"):  # IEEE 754 fixes every bit of these.
            number = getattr(np, operation)(*numbers)
        elif operation in ("gpu_floor", "gpu_ceil", "gpu_trunc"):
            number = getattr(np, operation.removeprefix("gpu_"))(*numbers)
        elif operation == "log2" and result.bits == 64 and math.frexp(numbers[0])[0] == 0.5:
            number = np.float64(math.frexp(numbers[0])[1] - 1)
        else:
            return None
    # Hardware and compilers disagree on the sign of a NaN.
    return None if np.isnan(number) else plain(number)


def is_exact(left: Any, right: Any, product: Any) -> bool:
    """Whether a float product was not rounded, so that fusing it with a sum changes nothing."""
    if not math.isfinite(product):
        return False
    (a, b), (c, d), (e, f) = (float(x).as_integer_ratio() for x in (left, right, product))
    return a * c * f == e * b * d


def truth(value: Any) -> bool | None:
    """Return the truth of a scalar, a string, a plain tuple, a dict or None."""
    if value is None or isinstance(value, (str, bytes)) or type(value) is tuple:
        return bool(value)
    if type(value) is constants.ConstantDict:
        return bool(value.keys)
    return bool(value) if isinstance(type_of(value), Scalar) else None


def compare(operation: str, left: Any, right: Any, single: bool) -> bool | None:
    """Return the result of a comparison of two constants, which is named as in `rules`."""
    if type(left) is not type(right):
        left, right = (x.value if isinstance(x, enum.IntEnum) else x for x in (left, right))
    result: bool | None = evaluate(operation, left, right, single=single)
    if result is not None:
        return result
    if type(left) is type(right) and isinstance(left, (str, bytes, enum.IntEnum)):
        return bool(getattr(operator, operation)(left, right))
    equal = _equal(left, right, single) if operation in ("eq", "ne") else None
    return None if equal is None else equal == (operation == "eq")


def _equal(left: Any, right: Any, single: bool) -> bool | None:
    if left is bfloat16 or right is bfloat16:
        return scalar_of(left) is scalar_of(right)
    if all(isinstance(x, np.dtype) or constants.is_scalar_class(x) for x in (left, right)):
        return bool(left == right)
    lefts, rights = constants.items_of(left), constants.items_of(right)
    if lefts is not None and rights is not None and type(left) is type(right):
        pairs = [compare("eq", a, b, single) for a, b in zip(lefts, rights, strict=False)]
        return None if None in pairs else len(lefts) == len(rights) and all(pairs)
    return identical(left, right)


def identical(left: Any, right: Any) -> bool | None:
    """Return `left is right`, for the values whose identity compiled code preserves."""
    if left is None or right is None:
        return left is right
    kinds = (bool, enum.Enum, Snapshot, type)
    return left is right if type(left) is type(right) and isinstance(left, kinds) else None


def contains(container: Any, item: Any, single: bool) -> bool | None:
    """Return `item in container`, for a string, a tuple, a dict or a range."""
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    if type(container) is constants.ConstantDict:
        return bool(container.has(item))
    if type(container) is range:
        return item in container if type(item) is int else None
    if not isinstance(container, tuple):
        return None
    matches = [compare("eq", item, member, single) for member in container]
    return None if None in matches else any(matches)
