"""Which tests numba decides by itself, so that a kernel gets the types that it would.

numba drops a branch whose test is a constant, or one operator between two. It sees a constant in a
literal, a global, a variable that was plainly given one, and an argument's `ndim` or length.
"""

from __future__ import annotations

import ast
import itertools

from warmjit._program.types import rules
from warmjit._specialize import arithmetic, literals, scopes
from warmjit._specialize.context import Context


def is_plain(cx: Context, node: ast.expr) -> bool:
    """Whether `node` is a constant that numba sees."""
    if node not in cx.values:
        return False
    if isinstance(node, ast.Attribute):
        return node.attr == "ndim"
    if isinstance(node, ast.Call):
        return cx.values.get(node.func) is len
    return node not in cx.computed if isinstance(node, ast.Name) else bool(literals.value_of(node))


def outcome(cx: Context, test: ast.expr) -> bool | None:
    """None if numba keeps both branches, or if leaving out the test could lose an effect."""
    if is_plain(cx, test):
        return arithmetic.truth(cx.values[test])
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = outcome(cx, test.operand)
        return None if inner is None else not inner
    if isinstance(test, ast.BoolOp):
        parts, decisive = [outcome(cx, part) for part in test.values], isinstance(test.op, ast.Or)
    elif isinstance(test, ast.Compare):
        sides = itertools.pairwise([test.left, *test.comparators])
        parts = [_link(cx, op, *pair) for op, pair in zip(test.ops, sides, strict=True)]
        decisive = False
    else:
        seen = isinstance(test, ast.BinOp) and is_plain(cx, test.left) and is_plain(cx, test.right)
        return arithmetic.truth(cx.values[test]) if seen and test in cx.values else None
    if None not in parts:
        return decisive in parts if decisive else decisive not in parts
    calls = (n for n in scopes.walk([test]) if isinstance(n, ast.Call) and n not in cx.values)
    return decisive if decisive in parts and not any(calls) else None


def _link(cx: Context, op: ast.cmpop, left: ast.expr, right: ast.expr) -> bool | None:
    if isinstance(op, (ast.In, ast.NotIn)) or not (is_plain(cx, left) and is_plain(cx, right)):
        return None
    a, b = cx.values[left], cx.values[right]
    if isinstance(op, (ast.Is, ast.IsNot)):
        same = arithmetic.identical(a, b)
        return None if same is None else same == isinstance(op, ast.Is)
    return arithmetic.compare(rules.OPERATORS[type(op)], a, b, cx.single)
