"""Follows the static extents of arrays through indices and slices."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from warmjit._program import constants
from warmjit._program.types.model import INT64, Array, is_integer
from warmjit._specialize import arithmetic, scopes
from warmjit._specialize.abstract_values import DYNAMIC, AbstractValue, static
from warmjit._specialize.state import PassState, ResidualExpr

#: A kernel's index that has none of these can be left unevaluated.
_EFFECTS = (ast.Call, ast.NamedExpr)


def of_subscript(state: PassState, array: AbstractValue, index: ResidualExpr) -> AbstractValue:
    """Return what is known about `array[index]`."""
    assert isinstance(array.type, Array)
    indices, extents = index.abstract.items() or (index.abstract,), array.extents() or ()
    if len(indices) > len(extents) or scopes.contains([index.node], ast.Starred):
        return DYNAMIC
    if (found := _static_item(array, indices)) is not None:
        return static(arithmetic.plain(found), specialized=True)
    nodes = index.node.elts if isinstance(index.node, ast.Tuple) else [index.node] * len(indices)
    sliced = []
    for node, each, extent in zip(nodes, indices, extents, strict=False):
        if isinstance(node, ast.Slice):
            sliced.append(_sliced(extent, bounds_of(state, node), each.specialized))
        elif not (each.scalar and each.scalar.integral):
            return DYNAMIC
    left = (*sliced, *extents[len(indices) :])
    # A slice can have another layout, which the types here do not tell. So it stays unknown
    # unless there is an extent to keep.
    if sliced and not any(each.is_static for each in left):
        return DYNAMIC
    return with_extents(array.type, left)


def with_extents(array: Array, extents: Sequence[AbstractValue]) -> AbstractValue:
    """Return the abstract value of a view of an array, or of its item if it has no extents."""
    if not extents:
        return AbstractValue(array.item)
    return AbstractValue(Array(array.item, len(extents)), parts=tuple(extents))


def is_droppable(state: PassState, expr: ResidualExpr) -> bool:
    """Whether a kernel need not evaluate an expression that selects a view, or takes its shape."""
    is_view = isinstance(expr.abstract.type, Array) or getattr(expr.node, "attr", "") == "shape"
    return state.kernel and is_view and not scopes.contains([expr.node], *_EFFECTS)


def bounds_of(state: PassState, node: ast.Slice) -> slice | None:
    """Return a slice, if its bounds are static integers."""
    bounds = [each and state.values.get(each, ...) for each in (node.lower, node.upper, node.step)]
    is_valid = all(each is None or is_integer(each) for each in bounds) and bounds[2] != 0
    return slice(*bounds) if is_valid else None


def _sliced(extent: AbstractValue, bounds: slice | None, is_specialized: bool) -> AbstractValue:
    if bounds is None or not extent.is_static:
        return AbstractValue(INT64)
    if any(each and each >= 2**63 for each in (bounds.start, bounds.stop, bounds.step)):
        return AbstractValue(INT64)  # numba takes such a bound for a negative one.
    return static(len(range(extent.value)[bounds]), extent.specialized or is_specialized)


def _static_item(array: AbstractValue, indices: Sequence[AbstractValue]) -> Any:
    """Return the item or the row of a constant array at static indices, or else None."""
    table = array.value
    # Only a small, contiguous array is sure to have its contents in the key.
    if not (array.specialized and type(table) is np.ndarray and table.dtype.kind in "biufc"):
        return None
    if table.size > constants.MAX_ITEMS or not table.flags.c_contiguous:
        return None
    pairs = zip(indices, table.shape, strict=False)
    if not all(is_integer(each.value) and -size <= each.value < size for each, size in pairs):
        return None
    return table[tuple(int(each.value) for each in indices)]
