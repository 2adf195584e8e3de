"""Folds attributes and subscripts whose parts have already been folded."""

from __future__ import annotations

import ast
import enum
import math
from types import ModuleType
from typing import Any

import numpy as np

from warmjit._program import constants, library
from warmjit._program.snapshot import View
from warmjit._program.types.model import INT32, INT64, Array, Tuple, dtype_of, is_integer, type_of
from warmjit._program.vocabulary import Intrinsic
from warmjit._specialize import arithmetic, scopes
from warmjit._specialize.context import Context, Term, edit
from warmjit._specialize.facts import UNKNOWN, Fact, common_type, known, tuple_fact

NOTHING = object()
_PLAIN_ATTRIBUTES: list[tuple[Any, tuple[str, ...]]] = [
    (enum.Enum, ("name", "value")),
    (np.dtype, ("type", "kind", "itemsize")),
    ((float, complex, np.inexact), ("real", "imag")),
]


def global_fact(value: Any, derived: bool = False) -> Fact:
    if isinstance(value, np.ndarray):
        return Fact(type_of(value))
    if isinstance(value, Intrinsic) and not value.members:
        if value.is_register:
            return Fact(INT32)
        if value.name == "warpsize":
            return known(np.int32(32))
    return known(arithmetic.plain(value), derived)


def is_effect_free(node: ast.expr) -> bool:
    """Whether dropping `node` loses nothing: it is a name, or an attribute of one."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name)


def attribute(cx: Context, node: ast.Attribute, owner: Term) -> Term:
    fact = UNKNOWN
    if owner.fact.known:
        value = attribute_value(owner.fact.value, node.attr)
        if value is not NOTHING:
            if isinstance(owner.fact.value, (View, ModuleType, enum.Enum)):
                value = cx.written(value)
            fact = global_fact(value, owner.fact.derived)
    elif isinstance(owner.fact.type, Array) and not owner.fact.type.is_record:
        fact = _array_attribute(owner.fact, node.attr)
    elif isinstance(owner.fact.type, Tuple) and node.attr in owner.fact.type.fields:
        fact = Fact(owner.fact.type.items[owner.fact.type.fields.index(node.attr)])
    return cx.term(edit(node, value=owner.node), through(owner, fact))


def through(owner: Term, fact: Fact) -> Fact:
    """`fact`, about a part of `owner`, without a value if `owner` must still be evaluated."""
    return fact if owner.fact.known or is_effect_free(owner.node) else Fact(fact.type)


def attribute_value(owner: Any, name: str) -> Any:
    """An attribute of a constant, or NOTHING if compiled code cannot count on it."""
    if isinstance(owner, View):
        return owner.attributes.get(name, NOTHING)
    if isinstance(owner, Intrinsic):
        return owner.members.get(name, NOTHING)
    if isinstance(owner, enum.EnumType):
        return owner.__members__.get(name, NOTHING)
    readable = (
        (isinstance(owner, ModuleType) and library.is_library_module(owner))
        or name in constants.field_names(type(owner))
        or any(isinstance(owner, kind) and name in names for kind, names in _PLAIN_ATTRIBUTES)
    )
    return getattr(owner, name, NOTHING) if readable else NOTHING


def _array_attribute(array: Fact, name: str) -> Fact:
    assert isinstance(array.type, Array)
    shape = tuple_fact(array.extents() or ())
    if name == "size":
        return known(math.prod(shape.value), shape.derived) if shape.known else Fact(INT64)
    if name == "dtype":
        return known(dtype_of(array.type.item))
    if name == "ndim":
        return known(array.type.ndim)
    return shape if name == "shape" else UNKNOWN


def subscript(cx: Context, node: ast.Subscript, owner: Term, index: Term) -> Term:
    fact = UNKNOWN
    items = owner.fact.items()
    position = _position(cx, index)
    if isinstance(owner.fact.type, Array):
        fact = _array_item(owner.fact.type, index.fact)
    elif isinstance(owner.fact.value, str) and position is not None:
        text = owner.fact.value
        if isinstance(position, slice) or -len(text) <= position < len(text):
            fact = known(text[position], owner.fact.derived or index.fact.derived)
    elif items is not None:
        if isinstance(position, slice):
            fact = tuple_fact(items[position])
        elif position is not None and -len(items) <= position < len(items):
            fact = items[position]
        else:
            # Out of range, the generic function raises when it gets there; numba would refuse
            # to compile the written index at all.
            index = cx.hide(index)
            fact = Fact(common_type(items) if index.fact.scalar else None)
            if common_type(items) is None:
                cx.ledger.demands += 1
        # An item of a tuple is the same under a literal index, which mixed types need.
        if position is not None:
            cx.derived.difference_update(scopes.walk([index.node]))
        fact = fact.as_derived() if index.fact.derived else fact
    if fact.known and fact.derived:
        cx.ledger.folded += 1
    return cx.term(edit(node, value=owner.node, slice=index.node), through(owner, fact))


def _position(cx: Context, index: Term) -> int | slice | None:
    """The index, if it is a constant integer or a slice of constant integers."""
    if isinstance(index.node, ast.Slice):
        nodes = (index.node.lower, index.node.upper, index.node.step)
        bounds = [node and cx.values.get(node, NOTHING) for node in nodes]
        start, stop, step = bounds
        valid = all(bound is None or is_integer(bound) for bound in bounds) and step != 0
        return slice(start, stop, step) if valid else None
    return int(index.fact.value) if is_integer(index.fact.value) else None


def _array_item(array: Array, index: Fact) -> Fact:
    indices = index.items() or (index,)
    ndim = array.ndim - len(indices)
    if ndim < 0 or not all(fact.scalar and fact.scalar.integral for fact in indices):
        return UNKNOWN
    return Fact(Array(array.item, ndim) if ndim else array.item)
