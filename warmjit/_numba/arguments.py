"""The types of a CPU call's arguments, found without importing numba wherever possible.

Compiled code checks almost nothing about its arguments. So two values may share a token here
only if numba gives them the same type.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._base.imports import import_whole
from warmjit._numba import plugins
from warmjit._program import constants, library, values
from warmjit._program.arguments import (
    TYPE_NAMES,
    Placeholder,
    describe_tuple,
    example_array,
    layout_of,
    tuple_token,
    type_name,
)
from warmjit._program.function import is_jitted
from warmjit._program.program import Program

_C_CONTIGUOUS, _F_CONTIGUOUS, _WRITEABLE = 0x1, 0x2, 0x400
_ARRAY_FLAGS = _C_CONTIGUOUS | _F_CONTIGUOUS | _WRITEABLE


class Typed(Placeholder):
    """An example that stands for any value of one of numba's types."""

    def __init__(self, numba_type: Any) -> None:
        self._numba_type_ = numba_type


class Literal(Placeholder):
    """An argument whose value numba wants as part of its type."""

    is_literal = True

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def _numba_type_(self) -> Any:
        return import_whole("numba").types.literal(self.value)


class Omitted(Placeholder):
    """A default that a call to one of numba's functions leaves out. Its value is in its type."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def _numba_type_(self) -> Any:
        return import_whole("numba").types.Omitted(self.value)


def token(value: Any, depth: int = constants.MAX_DEPTH) -> Hashable:
    """Return a cheap value that is equal only for arguments of the same type."""
    kind = type(value)
    if kind in constants.ARRAYS:
        return value.dtype, value.ndim, value.flags.num & _ARRAY_FLAGS
    if name := TYPE_NAMES.get(kind):
        return name
    if kind is int:
        return type_name(value)
    if _is_plain_tuple(kind):
        return tuple_token(value, depth, token)
    return constants.identity(value) if is_jitted(value) else _other_type(value)


def describe(value: Any) -> tuple[Any, str]:
    """Return the values that identify the argument's type in a key, and its name for people."""
    kind = type(value)
    if kind in constants.ARRAYS:
        access = "" if value.flags.writeable else "readonly "
        dtype = value.dtype
        plain = dtype.isnative and not dtype.names and TYPE_NAMES.get(dtype.type)
        name = f"{access}array({plain or dtype}, {value.ndim}d, {layout_of(value)})"
        return name if plain else (name, dtype), name
    if kind is int or kind in TYPE_NAMES:
        return type_name(value), type_name(value)
    if _is_plain_tuple(kind):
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
    """Return a value of the same type that keeps none of the user's data alive."""
    kind = type(value)
    if kind in constants.ARRAYS:
        return example_array(value.dtype, value.ndim, layout_of(value), value.flags.writeable)
    if kind in (str, bytes):
        return kind()
    if kind is int or kind in TYPE_NAMES or kind is Literal:
        return value
    if _is_plain_tuple(kind):
        return constants.map_items(value, stand_in)
    sort, identity = _other_type(value)
    if sort == "scalar of":
        return np.zeros((), identity)[()]
    return Typed(identity) if sort == "value of" else value


def with_snapshots(value: Any, program: Program) -> Any:
    """Return an example in which the program's snapshots replace the jitted functions."""
    if type(value) is Omitted:
        return Omitted(with_snapshots(value.value, program))
    if isinstance(value, tuple) and constants.items_of(value) is not None:
        return constants.map_items(value, lambda item: with_snapshots(item, program))
    snapshot = program.snapshot_of(value) if is_jitted(value) else None
    return value if snapshot is None else snapshot


def is_typed_by_extension(kind: type) -> bool:
    """Whether this is a named tuple or an enum for which an extension has a `typeof` rule."""
    is_ours_to_type = constants.is_tuple_class(kind) or issubclass(kind, enum.Enum)
    return is_ours_to_type and plugins.has_own_type(kind)


def type_getter(kind: type) -> Callable[[Any], Hashable] | None:
    """For the class of numba's typed lists or dicts, return a function that gives one's type."""
    is_container = library.is_numba_class(kind, "List", "Dict") and hasattr(kind, "_numba_type_")
    return operator.attrgetter("_numba_type_") if is_container else None


def numba_type(value: Any) -> Any:
    """Return numba's own type for a value. This imports numba. Raises Refusal."""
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


def _is_plain_tuple(kind: type) -> bool:
    return kind is tuple or (constants.is_tuple_class(kind) and not plugins.has_own_type(kind))


def _other_type(value: Any) -> tuple[str, Any]:
    """Return the sort of an unusual value, and what identifies its type among that sort."""
    if issubclass(type(value), enum.Enum) and not plugins.has_own_type(type(value)):
        return "member of", type(value)
    if isinstance(value, (np.datetime64, np.timedelta64, np.void)):
        return "scalar of", value.dtype
    if isinstance(value, slice):
        return "slice", slice if value.step in (None, 1) else range
    if isinstance(value, np.dtype) or constants.is_scalar_class(value) or is_jitted(value):
        return "dtype" if isinstance(value, np.dtype) else "itself", value
    return "value of", numba_type(value)
