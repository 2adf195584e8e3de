"""A call's types and constants as JSON, for a journal, and back again (docs/formats.md).

A recipe is data: reading one imports the modules that it names, and unpickles nothing.
"""

from __future__ import annotations

import ast
import enum
import importlib
import re
import struct
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from warmjit._program import architectures, arguments, constants, library
from warmjit._program.function import is_jitted
from warmjit._program.request import Call, LaunchContext
from warmjit._program.vocabulary import bfloat16

if TYPE_CHECKING:
    from warmjit._engine.target import TargetFamily

_PLAIN = {"none": None, "unicode_type": "", "bytes": b"", "bool": False}
_ARRAY = r"(readonly )?array\((.*), (\d\d?)d, ([CFA])\)"
# For each of numba's classes that a recipe can hold, the attributes that its constructor takes.
_NUMBA = {
    "List": ("dtype", "reflected"),
    "Set": ("dtype", "reflected"),
    "ListType": ("item_type",),
    "SetType": ("key_type",),
    "DictType": ("key_type", "value_type"),
    "Optional": ("type",),
    "NumPyRandomGeneratorType": ("name",),
}


class Unreachable(Exception):
    """The text says what could not be made again."""


def of_call(call: Call, target: TargetFamily) -> dict[str, Any]:
    def typed(value: Any) -> Any:
        return _guarded(lambda: _of_type(value, target), value)

    def constant(value: Any) -> Any:
        return _guarded(lambda: _of_value(value), value)

    return {
        "arguments": {name: typed(value) for name, value in call.arguments.items()},
        "constants": {text: constant(value) for text, value in call.constants.items()},
        "released": call.dynamic,
        "returns": [*map(typed, call.returns)],
    }


def call_of(use: Mapping[str, Any], find: Callable[[str, str], Any]) -> Call:
    """`find` gives what a module holds under a qualified name. Raises Unreachable."""
    reader = _Reader(use["target"] != "cpu", find)
    try:
        return Call(
            {text: reader.value(each) for text, each in use["constants"].items()},
            {name: reader.example(each) for name, each in use["arguments"].items()},
            tuple(use.get("released", ())),
            tuple(map(reader.example, use.get("returns", ()))),
            LaunchContext(
                architectures.parse(use["arch"]) if use["target"] != "cpu" else None,
                frozenset(map(str, use.get("broken", ()))),
            ),
            {
                name: value
                for name, value in use.items()
                if name not in ("count", "causes", "seconds")
            },
        )
    except Unreachable:
        raise
    except Exception as error:
        raise Unreachable(f"its record cannot be read ({error!r})") from None


def show(recipe: Any, is_type: bool) -> str:
    """For people, without importing anything."""
    match recipe:
        case str() if is_type:
            return recipe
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
    return repr(recipe)


def _guarded(make: Callable[[], Any], value: Any) -> Any:
    try:
        return make()
    except Exception:  # No value may fail a call for the sake of the journal.
        return ["unknown", type(value).__name__]


def _of_type(value: Any, target: TargetFamily) -> Any:
    """It holds none of the argument's data."""
    identity = target.describe(value)[0]
    if type(identity) is str:
        return identity
    if isinstance(value, np.ndarray):
        shape = (value.ndim, arguments.layout_of(value), value.flags.writeable)
        return ["array", str(value.dtype), *shape]
    if isinstance(value, tuple) and constants.is_tuple_class(type(value)):
        return _of_items(value, lambda item: _of_type(item, target))
    if isinstance(value, arguments.Literal):
        return ["literal", _of_value(value.value)]
    if isinstance(value, arguments.Omitted):
        return ["omitted"]
    if isinstance(value, arguments.Typed):
        return ["typed", _of_numba_type(value._numba_type_, target)]
    if isinstance(value, np.generic):
        return ["zero", str(value.dtype)]
    if isinstance(value, slice):
        return ["slice", 1 if value.step in (None, 1) else 2]
    return _of_value(next(iter(type(value))) if isinstance(value, enum.Enum) else value)


def _of_numba_type(kind: Any, target: TargetFamily) -> Any:
    from warmjit._program import declared

    name = type(kind).__name__
    if library.is_numba_class(type(kind), *_NUMBA):
        parts = [getattr(kind, attribute) for attribute in _NUMBA[name]]
        is_type = library.is_numba_type
        return ["numba", name, [[_of_numba_type(p, target)] if is_type(p) else p for p in parts]]
    if library.is_numba_class(type(kind), "ClassInstanceType"):
        method = next(iter(kind.class_type.jit_methods.values())).py_func
        return ["instance", ["name", method.__module__, kind.classname]]
    example = declared.from_numba((kind,)).arguments[0]
    return ["unknown", str(kind)] if type(example) is arguments.Typed else _of_type(example, target)


def _of_value(value: Any) -> Any:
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
    if value is bfloat16:
        return ["name", "warmjit.gpu", "bfloat16"]
    if isinstance(value, type) or is_jitted(value):
        return ["name", value.__module__, value.__qualname__]
    if constants.items_of(value) is None:
        return ["unknown", kind.__name__]
    return _of_items(value, _of_value)


def _of_items(value: Any, of_item: Callable[[Any], Any]) -> Any:
    items = [*map(of_item, constants.items_of(value) or ())]
    return ["tuple", items] if type(value) is tuple else ["record", _of_value(type(value)), items]


class _Reader:
    def __init__(self, is_kernel: bool, find: Callable[[str, str], Any]) -> None:
        self._is_kernel = is_kernel
        self._find = find

    def example(self, recipe: Any) -> Any:
        """Any value of the type."""
        match recipe:
            case str() if recipe in _PLAIN:
                return _PLAIN[recipe]
            case str() if found := re.fullmatch(_ARRAY, recipe):
                return self._array(found[2], int(found[3]), found[4], not found[1])
            case str(dtype) | ["zero", dtype]:
                return np.zeros((), _dtype(dtype))[()]
            case ["array", dtype, ndim, layout, is_writeable]:
                return self._array(dtype, ndim, layout, is_writeable)
            case ["literal", value]:
                return arguments.Literal(self.value(value))
            case ["omitted"]:
                return arguments.Omitted(None)  # The function's default takes its place.
            case ["typed", inner]:
                return arguments.Typed(arguments.numba_type(self.example(inner)))
            case ["slice", step]:
                return slice(0, 1, step)
            case ["instance", kind]:
                return arguments.Typed(self.value(kind).class_type.instance_type)
            case ["numba", name, parts] if name in _NUMBA:
                return arguments.Typed(self._numba_type(name, parts))
        return self._common(recipe, self.example)

    def value(self, recipe: Any) -> Any:
        match recipe:
            case None | bool() | int() | str():
                return recipe
            case ["float", bits, _]:
                return struct.unpack("<d", bytes.fromhex(bits))[0]
            case ["complex", real, imag]:
                return complex(self.value(real), self.value(imag))
            case ["bytes", data]:
                return bytes.fromhex(data)
            case ["scalar", dtype, data]:
                return np.frombuffer(bytes.fromhex(data), _dtype(dtype))[0]
        return self._common(recipe, self.value)

    def _common(self, recipe: Any, item_of: Callable[[Any], Any]) -> Any:
        match recipe:
            case ["dtype", text]:
                return _dtype(text)
            case ["name", module, name]:
                return self._find(module, name)
            case ["member", kind, name]:
                return self.value(kind)[name]
            case ["tuple", items]:
                return tuple(map(item_of, items))
            case ["record", kind, items]:
                return _record(self.value(kind), [*map(item_of, items)])
        raise Unreachable(f"a value of type {show(recipe, True)} cannot be recorded")

    def _array(self, dtype: str, ndim: int, layout: str, is_writeable: bool) -> Any:
        if not self._is_kernel:
            return arguments.example_array(_dtype(dtype), ndim, layout, is_writeable)
        from warmjit._driver.runtime.arguments import Example

        return Example(_dtype(dtype), ndim, layout == "C")

    def _numba_type(self, name: str, parts: list[Any]) -> Any:
        from warmjit._program import declared

        given = [arguments.numba_type(self.example(*p)) if type(p) is list else p for p in parts]
        return declared.numba_class(name)(*given)


def _record(kind: Any, items: list[Any]) -> Any:
    """It runs no constructor of the user's."""
    names = constants.field_names(kind)
    if len(names) != len(items):
        raise Unreachable(f"the fields of {kind.__name__} have changed")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    made = object.__new__(kind)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(made, name, item)
    return made


def _dtype(text: str) -> Any:
    """From what `str` makes of one."""
    if text == "bfloat16":
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    if text.startswith("(numpy.record, "):
        return np.dtype((np.record, _dtype(text.removeprefix("(numpy.record, ")[:-1])))
    return np.dtype(ast.literal_eval(text) if text.startswith(("[", "{", "(")) else text)
