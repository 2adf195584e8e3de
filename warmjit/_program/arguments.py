"""The types of a CPU call's arguments, told without numba wherever possible.

Compiled code checks almost nothing about its arguments. So two values may share a token here
only if numba gives them the same type.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._base.imports import import_whole
from warmjit._numba import plugins
from warmjit._program import constants, values
from warmjit._program.function import is_jitted

_PLAIN = {
    bool: "bool",
    float: "float64",
    complex: "complex128",
    str: "unicode_type",
    bytes: "bytes",
    type(None): "none",
}
_C_CONTIGUOUS, _F_CONTIGUOUS, _WRITEABLE = 0x1, 0x2, 0x400
_ARRAY_FLAGS = _C_CONTIGUOUS | _F_CONTIGUOUS | _WRITEABLE
# NumPy takes 10 microseconds to name a dtype.
_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_SCALARS = {d.type: f"{_KINDS[d.kind]}{8 * d.itemsize}" for d in map(np.dtype, "bBhHiIlLqQfdFD")}
_NAMES = _PLAIN | _SCALARS | {np.bool_: "bool"}


class Typed:
    """Stands for any value of one of numba's types."""

    def __init__(self, numba_type: Any) -> None:
        self._numba_type_ = numba_type


class Literal:
    """An argument whose value numba wants as part of its type."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def _numba_type_(self) -> Any:
        return import_whole("numba").types.literal(self.value)


class Omitted:
    """A default that a call to one of numba's functions leaves out. Its value is in its type."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def _numba_type_(self) -> Any:
        return import_whole("numba").types.Omitted(self.value)


def token(value: Any, depth: int = constants.MAX_DEPTH) -> Hashable:
    kind = type(value)
    if kind in constants.ARRAYS:
        return value.dtype, value.ndim, value.flags.num & _ARRAY_FLAGS
    if kind is int:
        if -(2**63) <= value < 2**63:
            return "int64"
        constants.check_integer(value)
        return "uint64"
    if name := _NAMES.get(kind):
        return name
    if is_plain_tuple(kind):
        return tuple_token(value, depth, token)
    return constants.identity(value) if is_jitted(value) else _other_type(value)


def describe(value: Any) -> tuple[Any, str]:
    """Values that identify the argument's type in a key, and its name for people."""
    kind = type(value)
    if kind in constants.ARRAYS:
        access = "" if value.flags.writeable else "readonly "
        dtype = value.dtype
        plain = dtype.isnative and not dtype.names and _NAMES.get(dtype.type)
        name = f"{access}array({plain or dtype}, {value.ndim}d, {layout_of(value)})"
        return name if plain else (name, dtype), name
    if kind is int or kind in _NAMES:
        return token(value), str(token(value))
    if is_plain_tuple(kind):
        return describe_tuple(value, describe)
    if kind is Literal:
        return ("literal", type(value.value), value.value), f"Literal({value.value!r})"
    if kind is Omitted:
        # The name is stored and listed, and a text or an array could be a secret.
        is_plain = type(value.value) in (bool, int, float, type(None))
        name = repr(value.value) if is_plain else type(value.value).__name__
        return ("omitted", value.value), f"omitted({name})"
    identity = _other_type(value)
    return identity, values.without_addresses(constants.show(identity[1]))


def stand_in(value: Any) -> Any:
    """A value of the same type that keeps none of the user's data alive."""
    kind = type(value)
    if kind in constants.ARRAYS:
        return example_array(value.dtype, value.ndim, layout_of(value), value.flags.writeable)
    if kind in (str, bytes):
        return kind()
    if kind is int or kind in _NAMES or kind is Literal:
        return value
    if is_plain_tuple(kind):
        return constants.map_items(value, stand_in)
    sort, identity = _other_type(value)
    if sort == "scalar of":
        return np.zeros((), identity)[()]
    return Typed(identity) if sort == "value of" else value


def example_array(dtype: np.dtype[Any], ndim: int, layout: str, writeable: bool = True) -> Any:
    shape = (4, 2, *[1] * ndim)[:ndim]
    array = np.zeros(shape, dtype, "F" if layout == "F" else "C")
    array = array[::2] if layout == "A" and ndim else array
    array.flags.writeable = writeable
    return array


def layout_of(array: Any) -> str:
    return "C" if array.flags.c_contiguous else "F" if array.flags.f_contiguous else "A"


def is_plain_tuple(kind: type) -> bool:
    return kind is tuple or (constants.is_tuple_class(kind) and not plugins.has_own_type(kind))


def is_plain_enum(kind: type) -> bool:
    return issubclass(kind, enum.Enum) and not plugins.has_own_type(kind)


def tuple_token(value: Any, depth: int, of_item: Callable[[Any, int], Hashable]) -> Hashable:
    if depth == 0 or len(value) > constants.MAX_ITEMS:
        limits = f"{constants.MAX_ITEMS} items and {constants.MAX_DEPTH} levels"
        raise Refusal(f"a tuple is limited to {limits}.", "pass the data in an array.")
    return type(value), *[of_item(item, depth - 1) for item in value]


def describe_tuple(value: Any, of_item: Callable[[Any], tuple[Any, str]]) -> tuple[Any, str]:
    items = [of_item(item) for item in value]
    name = f"{type(value).__name__}({', '.join(name for _, name in items)})"
    return (type(value), *[key for key, _ in items]), name


def _other_type(value: Any) -> tuple[str, Any]:
    if is_plain_enum(type(value)):
        return "member of", type(value)
    if isinstance(value, (np.datetime64, np.timedelta64, np.void)):
        return "scalar of", value.dtype
    if isinstance(value, slice):
        return "slice", slice if value.step in (None, 1) else range
    if isinstance(value, np.dtype) or constants.is_scalar_class(value) or is_jitted(value):
        return "dtype" if isinstance(value, np.dtype) else "itself", value
    return "value of", numba_type(value)


def numba_type(value: Any) -> Any:
    numba = import_whole("numba")
    plugins.activate()
    try:
        return numba.typeof(value)
    except (ValueError, RecursionError, numba.core.errors.NumbaError) as error:
        frozen = constants.is_frozen_dataclass(type(value))
        raise Refusal(
            f"numba has no type for this {type(value).__name__} ({str(error).strip()}).",
            "name it in `specialize`." if frozen else "pass arrays, scalars or tuples of them.",
        ) from None
