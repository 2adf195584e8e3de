"""Constant folding of the constants that numba has no literals for: dicts, ranges and slices."""

from __future__ import annotations

import ast
from typing import Any

from warmjit._program.constants import ConstantDict
from warmjit._program.types.model import is_integer
from warmjit._specialize.abstract_values import AbstractValue, abstract_tuple, static
from warmjit._specialize.state import PassState, ResidualExpr, copy_with, locate

_VIEWS = ("keys", "values", "items")


def item(state: PassState, owner: AbstractValue, key: AbstractValue) -> AbstractValue | None:
    """Return `owner[key]` for a constant dict or range, if the key is static and is in it."""
    container = owner.value
    if type(container) is range and is_integer(key.value):
        is_inside = -len(container) <= key.value < len(container)
        return _folded(state, container[int(key.value)]) if is_inside else None
    if type(container) is ConstantDict and key.is_static and container.has(key.value):
        return _folded(state, container.as_dict()[key.value])
    return None


def method(state: PassState, callee: ast.expr, args: list[AbstractValue]) -> AbstractValue | None:
    """Return the result of calling `get` on a constant dict, if that is static."""
    mapping = state.values.get(callee.value) if isinstance(callee, ast.Attribute) else None
    if type(mapping) is not ConstantDict or not isinstance(callee, ast.Attribute):
        return None
    if callee.attr == "get" and 1 <= len(args) <= 2 and all(each.is_static for each in args):
        key, *default = (each.value for each in args)
        return _folded(state, mapping.as_dict()[key] if mapping.has(key) else [*default, None][0])
    return None


def as_iterable(state: PassState, expr: ResidualExpr) -> ResidualExpr:
    """Return the items of a constant dict or of one of its views, or else the expression.

    A view becomes a tuple only here, since elsewhere it would not behave like one.
    """
    mapping, view = expr.abstract.value, "keys"
    match expr.node:
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=[]) if name in _VIEWS:
            mapping, view = state.values.get(owner), name
    if type(mapping) is not ConstantDict:
        return expr
    return state.lift(tuple(getattr(mapping.as_dict(), view)()), expr.node)


def for_lookup(state: PassState, node: ast.expr) -> ast.expr:
    """Write out a constant dict that is read by a key which is known only at run time."""
    mapping = state.values.get(node)
    if type(mapping) is not ConstantDict:
        return node
    state.stats.unroll_demands += 1  # In a loop over its keys, unrolling makes the key static.
    columns = mapping.keys, mapping.values
    keys, values = ([state.lift(each, node).node for each in column] for column in columns)
    return locate(ast.Dict([*keys], values), node)


def for_method(state: PassState, callee: ast.expr) -> ast.expr:
    """Do what `for_lookup` does for the dict in `d.get`. No other method may see a copy."""
    if isinstance(callee, ast.Attribute) and callee.attr == "get":
        if (owner := for_lookup(state, callee.value)) is not callee.value:
            return copy_with(callee, value=owner)
    return callee


def with_slices_written(state: PassState, index: ResidualExpr) -> ResidualExpr:
    """Return an index in which each constant slice is written as `start:stop:step`."""
    node, abstract = index
    if not abstract.specialized and not state.kernel and not isinstance(node, ast.Tuple):
        return index
    if type(abstract.value) is slice:
        return ResidualExpr(_written(state, abstract.value, node), AbstractValue(specialized=True))
    items = abstract.items() or ()
    is_wanted = [type(x.value) is slice and (x.specialized or state.kernel) for x in items]
    if not any(is_wanted) or not (isinstance(node, ast.Tuple) or type(abstract.value) is tuple):
        return index
    if not isinstance(node, ast.Tuple):
        node = locate(ast.Tuple([state.lift(x.value, node).node for x in items], ast.Load()), node)
    parts = [
        with_slices_written(state, ResidualExpr(*each)) if wanted else ResidualExpr(*each)
        for each, wanted in zip(zip(node.elts, items, strict=True), is_wanted, strict=True)
    ]
    result = copy_with(node, elts=[each.node for each in parts])
    return ResidualExpr(result, abstract_tuple([each.abstract for each in parts]))


def _written(state: PassState, value: slice, at: ast.expr) -> ast.expr:
    # numba types a slice whose step is 1 like one that has none.
    bounds = value.start, value.stop, None if value.step == 1 else value.step
    lower, upper, step = (None if each is None else state.lift(each, at).node for each in bounds)
    return locate(ast.Slice(lower, upper, step), at)


def _folded(state: PassState, value: Any) -> AbstractValue:
    state.stats.folded += 1
    return static(value, specialized=True)
