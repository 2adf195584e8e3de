"""Builds the expression that a step computes from the expressions of its operands."""

from __future__ import annotations

import ast
import sys
from typing import Any

from warmjit._specialize import literals
from warmjit._specialize.recovery.instructions import Step
from warmjit._specialize.recovery.nodes import at, constant, is_none, spanning

#: Python collects the operands of a larger call or display one by one.
_MOST_ON_STACK = 30
_BINARY: dict[str, type[ast.operator]] = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod,
    "**": ast.Pow, "<<": ast.LShift, ">>": ast.RShift, "&": ast.BitAnd, "|": ast.BitOr,
    "^": ast.BitXor, "@": ast.MatMult,
}  # fmt: skip
_COMPARISONS: dict[str, type[ast.cmpop]] = {
    "<": ast.Lt, "<=": ast.LtE, "==": ast.Eq, "!=": ast.NotEq, ">": ast.Gt, ">=": ast.GtE,
    "is": ast.Is, "is not": ast.IsNot, "in": ast.In, "not in": ast.NotIn,
}  # fmt: skip
_UNARY: dict[str, type[ast.unaryop]] = {
    "UNARY_NOT": ast.Not,
    "UNARY_NEGATIVE": ast.USub,
    "UNARY_POSITIVE": ast.UAdd,
    "UNARY_INVERT": ast.Invert,
}


class InPlace(ast.BinOp):
    """The result of an operator such as `+=`, which is about to be stored."""


class AssertionClass(ast.Name):
    """The class of the exception that a failed `assert` raises."""


class _Chain(ast.Compare):
    """A chained comparison that still lacks its last link."""


def compute(step: Step, operands: list[Any]) -> ast.expr:
    """Return the expression for a step that pushes one value."""
    if step.op == "CONST":
        return constant(step.arg, step.position)
    node = at(_operator(step, operands) or _display(step, operands), step.position)
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Subscript) and not isinstance(node, InPlace):
        if all(map(_is_plain_literal, operands)) and literals.value_of(node):
            _keep_unfolded(node)
    match node:
        # Python would turn this into an f-string, which it did not do in the original.
        case ast.BinOp(ast.Constant(str()), ast.Mod(), ast.Tuple()):
            _keep_unfolded(node)
    return node


def _is_plain_literal(node: ast.expr) -> bool:
    return not isinstance(node, ast.BinOp) and literals.is_literal(node)


def _keep_unfolded(node: ast.BinOp | ast.UnaryOp | ast.Subscript) -> None:
    """Mark an operation on constants that Python has left for run time, though it can fold it."""
    field = node._fields[1] if isinstance(node, ast.UnaryOp) else node._fields[0]
    setattr(node, field, _unfolded(getattr(node, field)))


def _unfolded(node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Constant(ast.literal_eval(node), literals.UNFOLDED), node)


def _operator(step: Step, operands: list[Any]) -> ast.expr | None:
    match step.op, operands:
        case "LOAD", []:
            return ast.Name(step.arg.name, ast.Load())
        case "ASSERTION_ERROR", []:
            return AssertionClass("AssertionError", ast.Load())
        case "LOAD_ATTR", [owner]:
            return ast.Attribute(owner, step.arg, ast.Load())
        case "BINARY_SUBSCR", [owner, index]:
            return ast.Subscript(owner, index, ast.Load())
        case "BINARY_OP", [left, right]:
            kind = InPlace if step.arg.endswith("=") else ast.BinOp
            return kind(left, _BINARY[step.arg.removesuffix("=")](), right)
        case (("COMPARE" | "CHAIN"), [left, right]):
            result, op = _Chain if step.op == "CHAIN" else ast.Compare, _COMPARISONS[step.arg]()
            if isinstance(left, _Chain):
                return result(left.left, [*left.ops, op], [*left.comparators, right])
            return result(left, [op], [right])
        case name, [operand] if name in _UNARY:
            return ast.UnaryOp(_UNARY[name](), operand)
        case "CALL", [callee, *arguments]:
            count = len(arguments) - len(step.arg)
            named = zip(step.arg, arguments[count:], strict=True)
            return ast.Call(callee, arguments[:count], [_keyword(*each) for each in named])
        case "CALL_FUNCTION_EX", [callee, arguments, *named_arguments]:
            return _starred_call(callee, arguments, *named_arguments)
        case "BUILD_SLICE", _:
            return _slice(operands)
    return None


def _slice(parts: list[ast.expr]) -> ast.Slice:
    # From 3.14 on, Python makes one constant of a slice whose parts are written as constants.
    if sys.version_info >= (3, 14) and all(isinstance(each, ast.Constant) for each in parts):
        parts = [each if is_none(each) else _unfolded(each) for each in parts]
    lower, upper = (None if is_none(each) else each for each in parts[:2])
    return ast.Slice(lower, upper, parts[2] if parts[2:] else None)


def _keyword(name: str | None, value: ast.expr) -> ast.keyword:
    return ast.copy_location(ast.keyword(name, value), value)


def _starred(value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Starred(value, ast.Load()), value)


def _starred_call(callee: ast.expr, arguments: ast.expr, named: Any = None) -> ast.Call:
    pairs = zip(named.keys, named.values, strict=True) if named else ()
    keywords = [_keyword(key and key.value, value) for key, value in pairs]
    if isinstance(arguments, ast.Tuple):
        items = arguments.elts
        has_mapping = any(each.arg is None for each in keywords)
        has_star = len(items) > 1 and any(isinstance(each, ast.Starred) for each in items)
        if has_mapping or has_star or len(items) + 2 * len(keywords) > _MOST_ON_STACK:
            return ast.Call(callee, items, keywords)
    return ast.Call(callee, [_starred(arguments)], keywords)


def _display(step: Step, operands: list[Any]) -> ast.expr:
    """Return a tuple, list, set, dictionary or f-string."""
    match step.op, operands:
        case "BUILD_TUPLE", _:
            return ast.Tuple(operands, ast.Load())
        case "BUILD_LIST", _:
            return ast.List(operands, ast.Load())
        case "BUILD_SET", _:
            return ast.Set(operands)
        case "LIST_TO_TUPLE", [items]:
            return ast.Tuple(items.elts, ast.Load())
        case (("LIST_APPEND" | "SET_ADD"), [items, item]):
            return _with_items(items, [item])
        case (("LIST_EXTEND" | "SET_UPDATE"), [items, more]):
            is_display = isinstance(more, ast.Tuple | ast.Set) and len(more.elts) > 2
            if is_display and not items.elts and all(map(literals.is_literal, more.elts)):
                return _with_items(items, more.elts)
            return _with_items(items, [_starred(more)])
        case "BUILD_MAP", _:
            return ast.Dict(operands[::2], operands[1::2])
        case "BUILD_CONST_KEY_MAP", [*items, keys]:
            return ast.Dict(keys.elts, items)
        case "MAP_ADD", [items, key, item]:
            return ast.Dict([*items.keys, key], [*items.values, item])
        case (("DICT_MERGE" | "DICT_UPDATE"), [items, more]):
            if isinstance(more, ast.Dict) and more.keys and _continues(step, items, more):
                return ast.Dict(items.keys + more.keys, items.values + more.values)
            return ast.Dict([*items.keys, None], [*items.values, more])
    return _formatted(step, operands)


def _continues(step: Step, items: ast.Dict, more: ast.Dict) -> bool:
    """Whether a dictionary that is merged into another holds further items of the same display."""
    if step.op == "DICT_MERGE" and not all(isinstance(key, ast.Constant) for key in more.keys):
        return False
    is_open = items.keys[-1:] == [None] or 2 * len(items.keys) > _MOST_ON_STACK
    return is_open and None not in more.keys


def _with_items(display: ast.List | ast.Set, items: list[ast.expr]) -> ast.expr:
    items = display.elts + items
    return ast.Set(items) if isinstance(display, ast.Set) else ast.List(items, ast.Load())


def _formatted(step: Step, operands: list[Any]) -> ast.expr:
    if step.op == "CONVERT_VALUE":
        return ast.FormattedValue(operands[0], step.arg, None)
    if step.op == "BUILD_STRING":
        return ast.JoinedStr([part for each in operands for part in _text_parts(each)])
    value, conversion = operands[0], step.arg or -1
    if isinstance(value, ast.FormattedValue):
        conversion, value = value.conversion, value.value
    spec = spanning(ast.JoinedStr(_text_parts(operands[1])), operands[1]) if operands[1:] else None
    return ast.JoinedStr([at(ast.FormattedValue(value, conversion, spec), step.position)])


def _text_parts(text: ast.expr) -> list[ast.expr]:
    return text.values if isinstance(text, ast.JoinedStr) else [text]
