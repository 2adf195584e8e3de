"""Encodes as JSON the types of numba's that have no ordinary example, and decodes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from warmjit._base.imports import import_whole
from warmjit._numba import declared
from warmjit._numba.arguments import Typed, numba_type
from warmjit._program import library

#: For each class of types that can be encoded, the attributes that its constructor takes.
CLASSES = {
    "List": ("dtype", "reflected"),
    "Set": ("dtype", "reflected"),
    "ListType": ("item_type",),
    "SetType": ("key_type",),
    "DictType": ("key_type", "value_type"),
    "Optional": ("type",),
    "NumPyRandomGeneratorType": ("name",),
}


def encode(typed: Typed, encode_example: Callable[[Any], Any]) -> Any:
    """Return the JSON for a type. `encode_example` does so for the ordinary types within it."""
    kind = typed._numba_type_
    name = type(kind).__name__
    if library.is_numba_class(type(kind), *CLASSES):
        parts = [getattr(kind, attribute) for attribute in CLASSES[name]]
        encoded = [
            [encode(Typed(part), encode_example)] if library.is_numba_type(part) else part
            for part in parts
        ]
        return ["numba", name, encoded]
    if library.is_numba_class(type(kind), "ClassInstanceType"):
        method = next(iter(kind.class_type.jit_methods.values())).py_func
        return ["instance", ["name", method.__module__, kind.classname]]
    example = declared.example_of(kind)
    return ["unknown", str(kind)] if type(example) is Typed else encode_example(example)


def decode(name: str, parts: Sequence[Any], decode_example: Callable[[Any], Any]) -> Typed:
    """Return the type of one of CLASSES, given the parts that `encode` listed."""
    given = [numba_type(decode_example(*part)) if type(part) is list else part for part in parts]
    return Typed(getattr(import_whole("numba").types, name)(*given))


def instance_of(jitclass: Any) -> Typed:
    """Return the type of a jitclass's instances."""
    return Typed(jitclass.class_type.instance_type)
