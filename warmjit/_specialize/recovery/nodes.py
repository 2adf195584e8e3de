"""Helpers that make syntax trees."""

from __future__ import annotations

import ast
import math
from typing import Any, TypeVar

from warmjit._specialize.recovery.instructions import Position

_Node = TypeVar("_Node", bound=ast.AST)
_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}


def at(node: _Node, position: Position) -> _Node:
    """Give a node its position, and return the node."""
    vars(node).update(zip(position._fields, position, strict=True))
    return node


def constant(value: Any, position: Position) -> ast.expr:
    """Return the expression that a user would write for a constant, such as `(-1, 2)`."""
    node: ast.expr
    if isinstance(value, tuple):
        node = ast.Tuple([constant(each, position) for each in value], ast.Load())
    elif isinstance(value, frozenset):
        node = ast.Set([constant(each, position) for each in sorted(value, key=repr)])
    elif isinstance(value, slice):
        parts = value.start, value.stop, value.step
        node = ast.Slice(
            *(None if each is None else at(ast.Constant(each), position) for each in parts)
        )
    elif _is_negative(value):
        node = ast.UnaryOp(ast.USub(), constant(-value, position))
    else:
        node = ast.Constant(value)
    return at(node, position)


def _is_negative(value: object) -> bool:
    if isinstance(value, float):
        return not math.isnan(value) and math.copysign(1, value) < 0
    return isinstance(value, int) and value < 0


def is_none(node: ast.AST | None) -> bool:
    """Whether a node is the constant None."""
    return isinstance(node, ast.Constant) and node.value is None


def negated(test: ast.expr) -> ast.expr:
    """Return a test with the opposite truth. Its value may be of any type."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.Compare(left, [op], right) if type(op) in _OPPOSITES:
            return ast.copy_location(ast.Compare(left, [_OPPOSITES[type(op)]()], right), test)
        case ast.BoolOp(op, parts) if 2 * sum(map(_is_negation, parts)) >= len(parts):
            other = ast.Or() if isinstance(op, ast.And) else ast.And()
            return ast.copy_location(ast.BoolOp(other, [negated(each) for each in parts]), test)
    return ast.copy_location(ast.UnaryOp(ast.Not(), test), test)


def _is_negation(test: ast.expr) -> bool:
    return isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)


def joined(op: ast.boolop, *operands: ast.expr) -> ast.expr:
    """Return the operands joined by `and` or `or`, with nested uses of that operator flattened."""
    parts: list[ast.expr] = []
    for each in operands:
        is_same = isinstance(each, ast.BoolOp) and type(each.op) is type(op)
        parts += each.values if is_same and isinstance(each, ast.BoolOp) else [each]
    return spanning(ast.BoolOp(op, parts), parts[0], parts[-1]) if parts[1:] else parts[0]


def spanning(node: _Node, *parts: ast.expr) -> _Node:
    """Give a node the position that covers all the parts, and return the node."""
    line, column = min((each.lineno, each.col_offset) for each in parts)
    end_line, end_column = max((each.end_lineno or 0, each.end_col_offset or 0) for each in parts)
    return at(node, Position(line, end_line, column, end_column))
