"""Makes a call again from what `_engine.call_encoding` wrote to a journal.

An encoded call is data: decoding one imports the modules that it names, and unpickles nothing.
"""

from __future__ import annotations

import ast
import importlib
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from warmjit._engine.call_encoding import show
from warmjit._numba import arguments, type_encoding
from warmjit._numba.callbacks import PointerExample
from warmjit._program import architectures, constants
from warmjit._program.arguments import example_array
from warmjit._program.constants import ConstantDict
from warmjit._program.request import Call, LaunchContext

#: An example of each type that is encoded as a plain name and is not a dtype.
_PLAIN = {"none": None, "unicode_type": "", "bytes": b"", "bool": False}
_ARRAY = r"(readonly )?array\((.*), (\d\d?)d, ([CFA])\)"


class Unreachable(Exception):
    """A recorded call cannot be made again. The text says why."""


def call_of(use: Mapping[str, Any], find: Callable[[str, str], Any]) -> Call:
    """Return the call that a journal's line describes, or raise `Unreachable`.

    `find` returns what a module holds under a qualified name.
    """
    decoder = _Decoder(use["target"] != "cpu", find)
    try:
        return Call(
            {text: decoder.value(each) for text, each in use["constants"].items()},
            {name: decoder.example(each) for name, each in use["arguments"].items()},
            tuple(use.get("released", ())),
            tuple(map(decoder.example, use.get("returns", ()))),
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


def for_parameters(call: Call, parameters: Sequence[str]) -> Call:
    """Return a recorded call under a function's present names, as generated code changes those.

    Parameters that have only changed places are not renamed, since their types would not follow.
    """
    if len(call.arguments) != len(parameters) or call.arguments.keys() == set(parameters):
        return call
    return call._replace(arguments=dict(zip(parameters, call.arguments.values(), strict=True)))


class _Decoder:
    """Makes examples and constants from their JSON."""

    def __init__(self, is_kernel: bool, find: Callable[[str, str], Any]) -> None:
        self._is_kernel = is_kernel
        self._find = find

    def example(self, encoded: Any) -> Any:
        """Return an example of an encoded type."""
        match encoded:
            case str() if encoded in _PLAIN:
                return _PLAIN[encoded]
            case str() if found := re.fullmatch(_ARRAY, encoded):
                return self._array(found[2], int(found[3]), found[4], not found[1])
            case str() if pointer := PointerExample.named(encoded):
                return pointer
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
                return type_encoding.instance_of(self.value(kind))
            case ["numba", name, parts] if name in type_encoding.CLASSES:
                return type_encoding.decode(name, parts, self.example)
        return self._common(encoded, self.example)

    def value(self, encoded: Any) -> Any:
        """Return an encoded constant."""
        match encoded:
            case None | bool() | int() | str():
                return encoded
            case ["float", bits, _]:
                return struct.unpack("<d", bytes.fromhex(bits))[0]
            case ["complex", real, imag]:
                return complex(self.value(real), self.value(imag))
            case ["bytes", data]:
                return bytes.fromhex(data)
            case ["scalar", dtype, data]:
                return np.frombuffer(bytes.fromhex(data), _dtype(dtype))[0]
            case ["slice", start, stop, step]:
                return slice(start, stop, step)
            case ["range", start, stop, step]:
                return range(start, stop, step)
            case ["values", dtype, shape, data]:
                return np.frombuffer(bytes.fromhex(data), _dtype(dtype)).reshape(shape)
            case ["dict", keys, values]:
                return ConstantDict(map(self.value, keys), map(self.value, values))
        return self._common(encoded, self.value)

    def _common(self, encoded: Any, item_of: Callable[[Any], Any]) -> Any:
        """Decode the forms that types and constants share. `item_of` decodes their items."""
        match encoded:
            case ["dtype", text]:
                return _dtype(text)
            case ["name", module, name]:
                return self._find(module, name)
            case ["member", kind, name]:
                return self.value(kind)[name]
            case ["tuple", items]:
                return tuple(map(item_of, items))
            case ["record", kind, items]:
                return _instance(self.value(kind), [*map(item_of, items)])
        raise Unreachable(f"a value of type {show(encoded, True)} cannot be recorded")

    def _array(self, dtype: str, ndim: int, layout: str, is_writeable: bool) -> Any:
        if not self._is_kernel:
            return example_array(_dtype(dtype), ndim, layout, is_writeable)
        from warmjit._driver.runtime.arguments import Example

        return Example(_dtype(dtype), ndim, layout == "C")


def _instance(kind: Any, items: list[Any]) -> Any:
    """Make a named tuple or a dataclass from its fields, without running the user's code."""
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
    """Return the dtype for which `str` gives this text."""
    if text == "bfloat16":
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    if text.startswith("(numpy.record, "):
        return np.dtype((np.record, _dtype(text.removeprefix("(numpy.record, ")[:-1])))
    return np.dtype(ast.literal_eval(text) if text.startswith(("[", "{", "(")) else text)
