"""Encodes a call's types and constants as JSON, for a journal (docs/formats.md).

`_api.precompile.call_decoding` reads them back.
"""

from __future__ import annotations

import enum
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from warmjit._program import arguments, constants
from warmjit._program.function import is_jitted
from warmjit._program.request import Call
from warmjit._program.vocabulary import bfloat16

if TYPE_CHECKING:
    from warmjit._engine.target import TargetFamily


def of_call(call: Call, target: TargetFamily) -> dict[str, Any]:
    """Return the fields of a journal's line that describe a call."""

    def typed(value: Any) -> Any:
        return _or_unknown(lambda: _of_type(value, target), value)

    def constant(value: Any) -> Any:
        return _or_unknown(lambda: _of_value(value), value)

    return {
        "arguments": {name: typed(value) for name, value in call.arguments.items()},
        "constants": {text: constant(value) for text, value in call.constants.items()},
        "released": call.dynamic,
        "returns": [*map(typed, call.returns)],
    }


def show(encoded: Any, is_type: bool) -> str:
    """Return an encoded type or constant as text for people. This imports nothing that it names."""
    match encoded:
        case str() if is_type:
            return encoded
        case ["tuple", [*items]] | ["record", _, [*items]]:
            return f"({', '.join(show(item, is_type) for item in items)})"
        case ["float", _, text] | ["unknown", text] | ["name", _, text] | ["member", _, text]:
            return str(text)
        case ["typed", inner]:
            return show(inner, True)
        case ["numba", name, _] | ["instance", [_, _, name]]:
            return str(name)
        case ["literal", value]:
            return f"Literal({show(value, False)})"
        case [kind, *_]:
            return str(kind)
    return repr(encoded)


def _or_unknown(make: Callable[[], Any], value: Any) -> Any:
    try:
        return make()
    except Exception:  # A value that cannot be encoded must not make the call fail.
        return ["unknown", type(value).__name__]


def _of_type(value: Any, target: TargetFamily) -> Any:
    """Encode the type of an argument. The result holds none of the argument's data."""
    identity = target.describe(value)[0]
    if type(identity) is str:
        return identity
    if isinstance(value, np.ndarray):
        shape = (value.ndim, arguments.layout_of(value), value.flags.writeable)
        return ["array", str(value.dtype), *shape]
    if isinstance(value, tuple) and constants.is_tuple_class(type(value)):
        return _of_items(value, lambda item: _of_type(item, target))
    if isinstance(value, arguments.Placeholder):
        return _of_placeholder(value, target)
    if isinstance(value, np.generic):
        return ["zero", str(value.dtype)]
    if isinstance(value, slice):
        return ["slice", 1 if value.step in (None, 1) else 2]
    return _of_value(next(iter(type(value))) if isinstance(value, enum.Enum) else value)


def _of_placeholder(value: Any, target: TargetFamily) -> Any:
    """Encode a type that has no ordinary value as its example. Only the CPU has such types."""
    from warmjit._numba.arguments import Literal, Omitted

    if isinstance(value, Literal):
        return ["literal", _of_value(value.value)]
    if isinstance(value, Omitted):
        return ["omitted"]
    from warmjit._numba import type_encoding

    return ["typed", type_encoding.encode(value, lambda example: _of_type(example, target))]


def _of_value(value: Any) -> Any:
    """Encode a constant exactly, or as "unknown" if it has no encoding."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return ["float", struct.pack("<d", value).hex(), repr(value)]
    if kind is complex:
        return ["complex", _of_value(value.real), _of_value(value.imag)]
    if kind is bytes:
        return ["bytes", value.hex()]
    if isinstance(value, enum.Enum):
        return ["member", _of_value(kind), value.name]
    if isinstance(value, np.generic):
        return ["scalar", str(value.dtype), value.tobytes().hex()]
    if isinstance(value, np.dtype):
        return ["dtype", str(value)]
    if kind is slice or kind is range:
        return [kind.__name__, value.start, value.stop, value.step]
    if kind is np.ndarray:
        return ["values", str(value.dtype), value.shape, value.tobytes().hex()]
    if kind is constants.ConstantDict:
        return ["dict", [*map(_of_value, value.keys)], [*map(_of_value, value.values)]]
    if value is bfloat16:
        return ["name", "warmjit.gpu", "bfloat16"]
    if isinstance(value, type) or is_jitted(value):
        return ["name", value.__module__, value.__qualname__]
    if constants.items_of(value) is None:
        return ["unknown", kind.__name__]
    return _of_items(value, _of_value)


def _of_items(value: Any, of_item: Callable[[Any], Any]) -> Any:
    """Encode a tuple, named tuple or dataclass, with `of_item` for each of its items."""
    items = [*map(of_item, constants.items_of(value) or ())]
    return ["tuple", items] if type(value) is tuple else ["record", _of_value(type(value)), items]
