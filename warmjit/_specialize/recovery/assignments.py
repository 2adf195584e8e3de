"""Builds one assignment from the stores that together empty the stack."""

from __future__ import annotations

import ast
import copy
from typing import Any, NamedTuple

from warmjit._specialize.recovery.instructions import Step
from warmjit._specialize.recovery.nodes import at, spanning
from warmjit._specialize.recovery.values import InPlace


class Unpacked(ast.expr):
    """An item that unpacking or a `for` loop has pushed, and that has yet to be stored."""


class Store(NamedTuple):
    """A value and where it goes."""

    value: ast.expr
    #: A target, or None for a value that Python drops because the same name is assigned again.
    target: ast.expr | None
    #: The items of the value, if it is unpacked.
    items: tuple[Unpacked, ...] = ()
    #: The index of the item that has a star.
    star: int | None = None


def target(step: Step, operands: list[Any], context: ast.expr_context) -> ast.expr:
    """Return what a step stores to or deletes. The operands do not include the stored value."""
    if step.op.endswith("ATTR"):
        return at(ast.Attribute(operands[0], step.arg, context), step.position)
    if step.op.endswith("SUBSCR"):
        return at(ast.Subscript(operands[0], operands[1], context), step.position)
    return at(ast.Name(step.arg.name, context), step.position)


def statement(stores: tuple[Store, ...], order: tuple[ast.expr, ...]) -> ast.stmt:
    """Return the statement that makes these stores.

    `order` is the stack before the first store or swap. It gives the order of the values in
    `a, b = x, y`, for which Python builds no tuple and may reverse the stores.
    """
    value, first = stores[0].value, stores[0].target
    if isinstance(value, InPlace) and first:
        assert isinstance(first, ast.Name | ast.Attribute | ast.Subscript)
        return ast.copy_location(ast.AugAssign(first, value.op, value.right), value)
    targets = _targets(stores)
    values = [each for each in dict.fromkeys(order) if each in targets]
    if len(values) > 1:
        parts = [targets[each][0] for each in values]
        written: list[ast.expr] = [spanning(ast.Tuple(parts, ast.Store()), *parts)]
        value = spanning(ast.Tuple(values, ast.Load()), *values)
    else:
        written, named = targets[value], []
        while isinstance(value, ast.NamedExpr):  # `a = b = c` compiles as `b = (a := c)` does.
            named.append(value.target)
            value = value.value
        written = [*reversed(named), *written]
    return spanning(ast.Assign(written, value), *written, value)


def _targets(stores: tuple[Store, ...]) -> dict[ast.expr, list[ast.expr]]:
    """Return the targets of each value."""
    targets: dict[ast.expr, list[ast.expr]] = {}
    name = next(
        (each.target for each in reversed(stores) if isinstance(each.target, ast.Name)), None
    )
    for store in reversed(stores):
        if isinstance(store.target, ast.Tuple):
            parts = [targets[each][0] for each in store.items]
            if store.star is not None:
                starred = parts[store.star]
                parts[store.star] = ast.copy_location(ast.Starred(starred, ast.Store()), starred)
            node: ast.expr = ast.copy_location(ast.Tuple(parts, ast.Store()), store.target)
        elif store.target:
            node = store.target
            name = node if isinstance(node, ast.Name) else name
        else:
            assert name
            node = copy.copy(name)
        targets.setdefault(store.value, []).insert(0, node)
    return targets
