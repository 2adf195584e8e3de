"""Recovers a definition from a code object, and checks it."""

from __future__ import annotations

import ast
import functools
import inspect
from types import CodeType
from typing import Any

from warmjit._base.errors import Refusal
from warmjit._specialize import source
from warmjit._specialize.recovery import blocks, conditions, equivalence, flow, loops, structure
from warmjit._specialize.recovery.instructions import (
    ANNOTATIONS,
    DEFAULTS,
    KEYWORD_DEFAULTS,
    Position,
    Step,
    refusal,
)
from warmjit._specialize.recovery.model import in_order
from warmjit._specialize.recovery.nodes import at


# Code objects compare by their contents, which include the positions.
@functools.lru_cache(maxsize=256)
def recover(code: CodeType) -> ast.FunctionDef:
    """Return a definition that is proven to do what the code does, or raise `Refusal`.

    The definition has no defaults, decorators or annotations. It already shows what Python has
    folded, and no two of its calls start at the same position. It is cached, so callers must not
    change it.
    """
    try:
        definition = _define(code)
        _separate_calls(definition)
        line = equivalence.first_difference(definition, code)
    except RecursionError:
        raise refusal("the deeply nested function", code.co_firstlineno) from None
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Bytecode that Python's compiler did not write can break any assumption about its shape.
        raise refusal("the function", code.co_firstlineno) from error
    if line is not None:
        raise refusal("the code", line)
    return definition


def _define(code: CodeType) -> ast.FunctionDef:
    position = Position(code.co_firstlineno, code.co_firstlineno, 0, 0)
    entry = flow.graph(code)
    body = [at(each, position) for each in _declarations(entry)] + _body(entry, position)
    start = at(ast.Pass(), position)
    name = code.co_name if code.co_name.isidentifier() else "anonymous"
    return source.define(name, _parameters(code, position), body or [start], start)


def _body(entry: Step, position: Position) -> list[ast.stmt]:
    """Return the statements. The graph is rearranged only if it does not nest as it is."""
    start, end = blocks.build(entry, _inner_function)
    loops.merge_repeated_tests(in_order(start))
    conditions.join_tests(in_order(start))
    for rearrange in (loops.separate_nested_loops, structure.postpone_shared_exits):
        try:
            return structure.statements(start, end, position)
        except Refusal:
            rearrange(in_order(start))
    return structure.statements(start, end, position)


def _declarations(entry: Step) -> list[ast.stmt]:
    """Return the `global` and `nonlocal` statements that the code needs."""
    steps = flow.reachable(entry)
    changed = sorted({step.arg for step in steps if step.op in ("STORE", "DELETE")})
    return [
        kind(names)
        for scope, kind in (("global", ast.Global), ("free", ast.Nonlocal))
        if (names := [each.name for each in changed if each.scope == scope])
    ]


def _parameters(code: CodeType, position: Position) -> ast.arguments:
    names = (at(ast.arg(name), position) for name in code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    named = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = next(names) if code.co_flags & inspect.CO_VARARGS else None
    named_rest = next(names) if code.co_flags & inspect.CO_VARKEYWORDS else None
    only, either = positional[: code.co_posonlyargcount], positional[code.co_posonlyargcount :]
    return ast.arguments(only, either, rest, named, [None] * len(named), named_rest, [])


def _inner_function(step: Step, operands: list[Any]) -> ast.FunctionDef | ast.Lambda:
    code, flags = step.arg
    present = [flag for flag in (DEFAULTS, KEYWORD_DEFAULTS, ANNOTATIONS) if flags & flag]
    parts = dict(zip(present, operands, strict=True))
    definition = at(_define(code), step.position)
    header = definition.args
    if DEFAULTS in parts:
        header.defaults = parts[DEFAULTS].elts
    if named := parts.get(KEYWORD_DEFAULTS):
        defaults = {key.value: value for key, value in zip(named.keys, named.values, strict=True)}
        header.kw_defaults = [defaults.get(each.arg) for each in header.kwonlyargs]
    if ANNOTATIONS in parts:
        items = parts[ANNOTATIONS].elts
        annotations = {key.value: value for key, value in zip(items[::2], items[1::2], strict=True)}
        definition.returns = annotations.get("return")
        for each in ast.iter_child_nodes(header):
            if isinstance(each, ast.arg):
                each.annotation = annotations.get(each.arg)
    if code.co_name != "<lambda>":
        return definition
    return at(ast.Lambda(header, _result(definition.body, step.position)), step.position)


def _result(body: list[ast.stmt], position: Position) -> ast.expr:
    """Return the expression of a lambda, which may have come back as `if` and `return`."""
    match body:
        case [ast.If(test, first, second), *rest]:
            arms = (_result(each + rest, position) for each in (first, second))
            return at(ast.IfExp(test, *arms), position)
        case [ast.Return(ast.expr() as value), *_]:
            return value
    return at(ast.Constant(None), position)


def _separate_calls(definition: ast.FunctionDef) -> None:
    """Move calls that start at the same position apart, since a position identifies an array."""
    calls = [node for node in ast.walk(definition) if isinstance(node, ast.Call)]
    unused = max((call.col_offset for call in calls), default=0)
    taken = set()
    for call in calls:
        if (call.lineno, call.col_offset) in taken:
            call.col_offset = unused = unused + 1
            call.end_col_offset = max(call.end_col_offset or 0, unused)
        taken.add((call.lineno, call.col_offset))
