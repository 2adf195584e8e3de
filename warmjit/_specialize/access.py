"""Constant folding of attributes and subscripts, whose operands have already been folded."""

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
from warmjit._specialize import arithmetic, containers, scopes, views
from warmjit._specialize.abstract_values import (
    DYNAMIC,
    AbstractValue,
    abstract_tuple,
    common_type,
    static,
)
from warmjit._specialize.state import PassState, ResidualExpr, copy_with

#: Marks a missing value where None is a valid one.
NOTHING = object()
_PLAIN_ATTRIBUTES: list[tuple[Any, tuple[str, ...]]] = [
    (enum.Enum, ("name", "value")),
    (np.dtype, ("type", "kind", "itemsize")),
    ((float, complex, np.inexact), ("real", "imag")),
]


def abstract_global(value: Any, specialized: bool = False) -> AbstractValue:
    """Return the abstract value of a global, a default, or an attribute of a constant.

    Arrays and a thread's registers, such as `gpu.threadIdx.x`, are dynamic.
    """
    if isinstance(value, np.ndarray):
        return AbstractValue(type_of(value))
    if isinstance(value, Intrinsic) and not value.members:
        if value.is_register:
            return AbstractValue(INT32)
        if value.name == "warpsize":
            return static(np.int32(32))
    return static(arithmetic.plain(value), specialized)


def is_effect_free(node: ast.expr) -> bool:
    """Whether `node` is a name or an attribute of one, so that dropping it loses no effect."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name)


def attribute(state: PassState, node: ast.Attribute, owner: ResidualExpr) -> ResidualExpr:
    """Fold the attribute `node`, given its folded `owner`."""
    abstract = DYNAMIC
    is_array = isinstance(owner.abstract.type, Array) and not owner.abstract.type.is_record
    if is_array and (owner.abstract.specialized or not owner.abstract.is_static):
        abstract = _array_attribute(owner.abstract, node.attr)
    elif owner.abstract.is_static:
        value = attribute_value(owner.abstract.value, node.attr)
        if value is not NOTHING:
            if isinstance(owner.abstract.value, (View, ModuleType, enum.Enum)):
                value = state.apply_float_mode(value)
            abstract = abstract_global(value, owner.abstract.specialized)
    elif isinstance(owner.abstract.type, Tuple) and node.attr in owner.abstract.type.fields:
        kind = owner.abstract.type
        abstract = AbstractValue(kind.items[kind.fields.index(node.attr)])
    return state.residualize(copy_with(node, value=owner.node), part_of(state, owner, abstract))


def part_of(state: PassState, owner: ResidualExpr, abstract: AbstractValue) -> AbstractValue:
    """Return `abstract`, which describes a part of `owner`, if `owner` may be dropped.

    If `owner` must still be evaluated for its effects, return only the type, so that the expression
    is not replaced by a constant.
    """
    if owner.abstract.is_static or is_effect_free(owner.node) or views.is_droppable(state, owner):
        return abstract
    return AbstractValue(abstract.type)


def attribute_value(owner: Any, name: str) -> Any:
    """Return an attribute of a constant, or NOTHING if compiled code cannot rely on its value."""
    if isinstance(owner, View):
        return owner.attributes.get(name, NOTHING)
    if isinstance(owner, Intrinsic):
        return owner.members.get(name, NOTHING)
    if isinstance(owner, enum.EnumType):
        return owner.__members__.get(name, NOTHING)
    if isinstance(owner, slice | range):  # numba has numbers for the bounds that are left out.
        is_bound = name in ("start", "stop", "step") and getattr(owner, name) is not None
        return getattr(owner, name) if is_bound else NOTHING
    readable = (
        (isinstance(owner, ModuleType) and library.is_library_module(owner))
        or name in constants.field_names(type(owner))
        or any(isinstance(owner, kind) and name in names for kind, names in _PLAIN_ATTRIBUTES)
    )
    return getattr(owner, name, NOTHING) if readable else NOTHING


def _array_attribute(array: AbstractValue, name: str) -> AbstractValue:
    assert isinstance(array.type, Array)
    shape = abstract_tuple(array.extents() or ())
    if name == "size":
        if shape.is_static:
            return static(math.prod(shape.value), shape.specialized)
        return AbstractValue(INT64)
    if name == "dtype":
        return static(dtype_of(array.type.item))
    if name == "ndim":
        return static(array.type.ndim)
    if name == "T" and any(each.is_static for each in array.extents() or ()):
        return views.with_extents(array.type, (array.extents() or ())[::-1])
    return shape if name == "shape" else DYNAMIC


def subscript(
    state: PassState, node: ast.Subscript, owner: ResidualExpr, index: ResidualExpr
) -> ResidualExpr:
    """Fold the subscript `node`, given its folded `owner` and `index`."""
    abstract = DYNAMIC
    items = owner.abstract.items()
    position = _position(state, index)
    if isinstance(owner.abstract.type, Array):
        abstract = views.of_subscript(state, owner.abstract, index)
    elif found := containers.item(state, owner.abstract, index.abstract):
        return state.residualize(copy_with(node, value=owner.node, slice=index.node), found)
    elif isinstance(owner.abstract.value, str) and position is not None:
        text = owner.abstract.value
        if isinstance(position, slice) or -len(text) <= position < len(text):
            specialized = owner.abstract.specialized or index.abstract.specialized
            abstract = static(text[position], specialized)
    elif items is not None:
        if isinstance(position, slice):
            abstract = abstract_tuple(items[position])
        elif position is not None and -len(items) <= position < len(items):
            abstract = items[position]
        else:
            # With an index out of range, the unspecialized function raises only when it gets there.
            # numba would refuse to compile the same index as a literal, so it is hidden.
            index = state.hide(index)
            abstract = AbstractValue(common_type(items) if index.abstract.scalar else None)
            if common_type(items) is None:
                state.stats.unroll_demands += 1
        # Let numba see this index as a literal. That cannot change the item, and a tuple of mixed
        # types needs it.
        if position is not None:
            state.specialized_nodes.difference_update(scopes.walk([index.node]))
        abstract = abstract.as_specialized() if index.abstract.specialized else abstract
    if abstract.is_static and abstract.specialized:
        state.stats.folded += 1
    result = copy_with(node, value=containers.for_lookup(state, owner.node), slice=index.node)
    return state.residualize(result, part_of(state, owner, abstract))


def _position(state: PassState, index: ResidualExpr) -> int | slice | None:
    """Return the index, if it is a static integer or a slice of static integers."""
    if isinstance(index.node, ast.Slice):
        return views.bounds_of(state, index.node)
    return int(index.abstract.value) if is_integer(index.abstract.value) else None
