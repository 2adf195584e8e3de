"""Translates between numba's types and those of kernels, for the names that numba.cuda has.

Every function here imports numba. Launches never come here.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._base.imports import import_whole
from warmjit._numba import declared
from warmjit._program import library, signature_parser


def parse(signature: Any, arity: int | None = None) -> tuple[tuple[Any, ...], Any]:
    """Return the types of a signature's parameters, and its result's or None. Raises Refusal."""

    def evaluated(parsed: signature_parser.ParsedType) -> Any:
        source = parsed.source
        return declared.evaluate(source, signature) if isinstance(source, ast.expr) else source

    listed = tuple(signature) if isinstance(signature, list) else signature
    parameters, result = signature_parser.parse(listed, arity)
    return tuple(map(evaluated, parameters)), result and evaluated(result)


def example(kind: Any, make_array: Callable[[np.dtype[Any], int, bool], Any]) -> Any:
    """Return a value of a type. `make_array` gets the dtype, the rank and whether it is C order."""
    numba = import_whole("numba")
    types = numba.types
    if isinstance(kind, types.Array):
        return make_array(_dtype_of(kind.dtype), kind.ndim, kind.is_c_contig or not kind.ndim)
    if isinstance(kind, types.Record):
        return make_array(_dtype_of(kind), 0, True)
    if isinstance(kind, types.BaseTuple):
        items = [example(item, make_array) for item in kind]
        return kind.instance_class(*items) if hasattr(kind, "fields") else tuple(items)
    return None if kind == types.none else _dtype_of(kind).type(0)


def _dtype_of(kind: Any) -> np.dtype[Any]:
    if name := library.numba_number_name(kind):
        return np.dtype(name)
    if library.is_numba_class(type(kind), "Record"):
        record: np.dtype[Any] = kind.dtype
        return record
    raise Refusal(f"a kernel cannot take {kind}.", "use arrays, numbers, and tuples of these.")


def named(name: str) -> Any:
    """Return the type of a number or of None, by its name. Any other is only a name."""
    types = import_whole("numba").types
    return getattr(types, "boolean" if name == "bool" else name, None) or types.Opaque(name)


def of_value(value: Any) -> Any:
    """Return the type of a number or of None."""
    if isinstance(value, np.generic):
        return named(value.dtype.name)
    return import_whole("numba").typeof(value)


def array(dtype: np.dtype[Any], ndim: int, is_contiguous: bool) -> Any:
    """Return the type of an array. A record by itself is an array without dimensions."""
    numba = import_whole("numba")
    item = numba.from_dtype(dtype) if dtype.names else named(dtype.name)
    is_record = dtype.names and not ndim
    return item if is_record else numba.types.Array(item, ndim, "C" if is_contiguous else "A")


def tuple_of(items: list[Any], kind: type) -> Any:
    """Return the type of a tuple of the class `kind`."""
    return import_whole("numba").types.BaseTuple.from_types(items, kind)
