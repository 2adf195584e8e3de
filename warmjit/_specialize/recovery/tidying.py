"""Writes `if` and `assert` statements, and removes the jumps that nesting makes needless."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Collection

from warmjit._specialize.recovery.nodes import joined, negated

#: Later passes recurse into `else` clauses, so a longer series of `if` statements stays flat.
_DEEPEST = 100


def branch(test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> ast.stmt:
    """Return the statement that runs `body` if the test holds, and `orelse` if it does not."""
    match body, orelse:
        case [ast.Assert(ast.Constant(False)) as failure], []:
            return _assertion(test, copy.copy(failure))
    return ast.copy_location(ast.If(test, body or [_pass(test)], orelse), test)


def _assertion(fails: ast.expr, node: ast.Assert) -> ast.stmt:
    """Give an `assert` its test. Tests from earlier lines belong to an `if` around it."""
    if isinstance(fails, ast.UnaryOp) and isinstance(inner := fails.operand, ast.BoolOp):
        if isinstance(fails.op, ast.Not) and isinstance(inner.op, ast.Or):
            fails = joined(ast.And(), *map(negated, inner.values))
    is_conjunction = isinstance(fails, ast.BoolOp) and isinstance(fails.op, ast.And)
    parts = fails.values if is_conjunction and isinstance(fails, ast.BoolOp) else [fails]
    count = next((i for i, each in enumerate(parts) if each.lineno >= node.lineno), len(parts))
    if parts[count:]:
        node.test = negated(joined(ast.And(), *parts[count:]))
    if not count:
        return node
    return ast.copy_location(ast.If(joined(ast.And(), *parts[:count]), [node], []), fails)


def function_body(body: list[ast.stmt], implicit: Collection[ast.stmt]) -> list[ast.stmt]:
    """Return a function's body without those implicit `return` statements that can be avoided."""
    return _without_last_jumps(body, implicit.__contains__, _DEEPEST)


def loop_body(body: list[ast.stmt], loop: ast.stmt) -> list[ast.stmt]:
    """Return a loop's body without those `continue` statements that can be avoided."""
    tidied = _without_last_jumps(body, lambda each: isinstance(each, ast.Continue), _DEEPEST)
    return tidied or [_pass(loop)]


def _without_last_jumps(
    body: list[ast.stmt], is_jump: Callable[[ast.stmt], bool], room: int
) -> list[ast.stmt]:
    """Remove the jumps to the end of a body, by moving what they skip into `else` clauses."""
    if body and is_jump(body[-1]):
        body = body[:-1]
    for index, each in enumerate(body if room else ()):
        if isinstance(each, ast.If) and not each.orelse and is_jump(each.body[-1]):
            body, each.orelse = body[: index + 1], body[index + 1 :]
            break
    last = body[-1] if body else None
    if isinstance(last, ast.If | ast.For | ast.While):
        last.orelse = _without_last_jumps(last.orelse, is_jump, max(room - 1, 0))
    if not isinstance(last, ast.If):
        return body
    first = _without_last_jumps(last.body, is_jump, max(room - 1, 0))
    if not first and last.orelse:
        return [*body[:-1], branch(negated(last.test), last.orelse, [])]
    last.body = first or [_pass(last)]
    return body


def _pass(near: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Pass(), near)
