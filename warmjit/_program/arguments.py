"""Helps the targets to type arguments: it names scalars and tuples, and makes example arrays.

A type is held as an example, which is a value of that type with none of the user's data in it.
A token is a hashable value that is equal for arguments of the same type.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._program import constants

_PLAIN = {
    bool: "bool",
    float: "float64",
    complex: "complex128",
    str: "unicode_type",
    bytes: "bytes",
    type(None): "none",
}
# The names are put together here, because NumPy takes 10 microseconds to name a dtype.
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_SCALARS = {d.type: f"{_KINDS[d.kind]}{8 * d.itemsize}" for d in map(np.dtype, "bBhHiIlLqQfdFD")}
#: The name of the type of each class of scalars. That of an `int` depends on its value.
TYPE_NAMES = _PLAIN | _SCALARS | {np.bool_: "bool"}


class Placeholder:
    """The base class of examples for types that no ordinary value has. Only the CPU has any."""

    #: Whether the type stands for one particular value, as numba's literal types do.
    is_literal = False


def type_name(value: Any) -> str:
    """Return the name of the type of an `int`, or of a value whose class is in TYPE_NAMES."""
    if type(value) is not int:
        return TYPE_NAMES[type(value)]
    if -(2**63) <= value < 2**63:
        return "int64"
    constants.check_integer(value)
    return "uint64"


def example_array(dtype: np.dtype[Any], ndim: int, layout: str, writeable: bool = True) -> Any:
    """Return a small array of a type. `layout` is "C", "F", or "A" for any strides."""
    shape = (4, 2, *[1] * ndim)[:ndim]
    array = np.zeros(shape, dtype, "F" if layout == "F" else "C")
    array = array[::2] if layout == "A" and ndim else array
    array.flags.writeable = writeable
    return array


def layout_of(array: Any) -> str:
    """Return "C" or "F" for a contiguous array, and otherwise "A"."""
    return "C" if array.flags.c_contiguous else "F" if array.flags.f_contiguous else "A"


def tuple_token(value: Any, depth: int, of_item: Callable[[Any, int], Hashable]) -> Hashable:
    """Return the token of a tuple, given how to get that of an item at some depth."""
    if depth == 0 or len(value) > constants.MAX_ITEMS:
        limits = f"{constants.MAX_ITEMS} items and {constants.MAX_DEPTH} levels"
        raise Refusal(f"a tuple is limited to {limits}.", "pass the data in an array.")
    return type(value), *[of_item(item, depth - 1) for item in value]


def describe_tuple(value: Any, of_item: Callable[[Any], tuple[Any, str]]) -> tuple[Any, str]:
    """Return the identity and the name of a tuple's type, given how to get those of an item."""
    items = [of_item(item) for item in value]
    name = f"{type(value).__name__}({', '.join(name for _, name in items)})"
    return (type(value), *[key for key, _ in items]), name
