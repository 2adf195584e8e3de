"""Parses the signatures that decorators are given, for every target, without importing numba.

A signature is a text, a signature object of numba's, or a tuple of numba's types. A text is
`result(parameters)`, or only the parameters. Each type in it may begin with `types.`, and is:

    float64, f8, double, int    a scalar, by any of NumPy's names or a few of numba's
    float64[:, ::1]             an array of such scalars
    UniTuple(int64, 2)          a tuple, which can also be written Tuple((int64, float32))
    void, unicode_type          no value, and a string; or none, and string

Any other expression is kept for the target to judge. `_numba.declared` turns the result into a
signature for the CPU, and `signatures` into one for a kernel.
"""

from __future__ import annotations

import ast
import re
from typing import Any, Literal, NamedTuple

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._program import constants, library

FIX = 'write it like "float64(float64[:], int64)" or "(float64[:], int64)".'
#: The names of scalars that NumPy lacks, or that numba gives another meaning.
_NUMBA_NAMES = {
    "bfloat16": "bfloat16",
    "boolean": "bool",
    "byte": "uint8",
    "char": "int8",
    "float_": "float32",
    "uchar": "uint8",
}
_MAX_DIMENSIONS = 32


class ParsedType(NamedTuple):
    """One type of a signature."""

    form: Literal["scalar", "array", "tuple", "none", "string", "other"]
    #: The syntax tree that the type was parsed from, or the type object of numba's.
    source: Any
    #: NumPy's name for a scalar, or for the items of an array.
    dtype: str = ""
    ndim: int = 0
    #: "C", "F" or "A" for an array whose axes are written in one of the three usual ways.
    layout: str | None = None
    items: tuple[ParsedType, ...] = ()


class ParsedSignature(NamedTuple):
    """The types of a function's parameters and of its result."""

    parameters: tuple[ParsedType, ...]
    #: None if the result is left to inference.
    result: ParsedType | None


def parse(given: Any, arity: int | None) -> ParsedSignature:
    """Parse the signature of a function that has `arity` parameters, if known. Raises Refusal."""
    found = _parse_text(given) if isinstance(given, str) else _parse_objects(given)
    if arity not in (None, len(found.parameters)):
        what = f"the signature {given!r} has {len(found.parameters)} parameters, not {arity}."
        raise Refusal(what, "give one type for each parameter, constants included.")
    return found


def not_a_signature(given: Any) -> Refusal:
    """Return the refusal of something that is no signature."""
    return Refusal(f"{given!r} is not a signature.", FIX)


def _parse_objects(given: Any) -> ParsedSignature:
    if isinstance(given, tuple):
        return ParsedSignature(tuple(map(_from_object, given)), None)
    if not (hasattr(given, "return_type") and hasattr(given, "args")):
        raise not_a_signature(given)
    result = None if given.return_type is None else _from_object(given.return_type)
    return ParsedSignature(tuple(map(_from_object, given.args)), result)


def _from_object(kind: Any) -> ParsedType:
    if not library.is_numba_type(kind):
        raise Refusal(f"{kind!r} is not one of numba's types.", FIX)
    if dtype := library.numba_number_name(kind):
        return ParsedType("scalar", kind, dtype)
    is_array = library.is_numba_class(type(kind), "Array")
    if is_array and (dtype := library.numba_number_name(kind.dtype)):
        return ParsedType("array", kind, dtype, kind.ndim, kind.layout)
    return ParsedType("other", kind)


def _parse_text(text: str) -> ParsedSignature:
    try:
        node = ast.parse(re.sub(r"\btypes\.", "", text.strip()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise not_a_signature(text) from None
    if isinstance(node, ast.Call) and not node.keywords:
        return ParsedSignature(tuple(map(_from_node, node.args)), _from_node(node.func))
    parameters = node.elts if isinstance(node, ast.Tuple) else [node]
    return ParsedSignature(tuple(map(_from_node, parameters)), None)


def _from_node(node: ast.expr) -> ParsedType:
    match node:
        case ast.Name("void" | "none"):
            return ParsedType("none", node)
        case ast.Name("unicode_type" | "string"):
            return ParsedType("string", node)
        case ast.Name(name) if dtype := dtype_named(name):
            return ParsedType("scalar", node, dtype)
        case ast.Subscript(ast.Name(name), index) if dtype := dtype_named(name):
            axes = index.elts if isinstance(index, ast.Tuple) else [index]
            return ParsedType("array", node, dtype, len(axes), _layout([*map(ast.unparse, axes)]))
        case ast.Call(ast.Name("UniTuple"), [item, ast.Constant(int(count))], []):
            if 0 < count <= constants.MAX_ITEMS:
                return ParsedType("tuple", node, items=(_from_node(item),) * count)
        case ast.Call(ast.Name("Tuple"), [ast.Tuple(items) | ast.List(items)], []):
            return ParsedType("tuple", node, items=tuple(map(_from_node, items)))
    return ParsedType("other", node)


def dtype_named(name: str) -> str | None:
    """Return NumPy's name for the scalar that a signature calls `name`, if there is one."""
    try:
        return _NUMBA_NAMES.get(name) or np.dtype(name).name
    except (TypeError, ValueError):
        return None


def _layout(axes: list[str]) -> str | None:
    free = [":"] * (len(axes) - 1)
    forms = {(*free, ":"): "A", ("::1", *free): "F", (*free, "::1"): "C"}
    return forms.get(tuple(axes)) if len(axes) <= _MAX_DIMENSIONS else None
