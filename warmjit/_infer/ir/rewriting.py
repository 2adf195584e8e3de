"""Rebuilds expressions, statements and functions with some parts replaced.

Nothing here changes the nodes that it is given.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from warmjit._infer.ir.function import Function
from warmjit._infer.ir.nodes import (
    Assign,
    Block,
    Call,
    Cast,
    Effect,
    Expr,
    For,
    If,
    Load,
    Loop,
    Offset,
    Operation,
    Return,
    Stmt,
    Store,
    Var,
)
from warmjit._infer.ir.walking import functions


def map_operands(node: Expr, rewrite: Callable[[Expr], Expr]) -> Expr:
    """Return the expression with `rewrite` applied to each of its `operands`."""
    if isinstance(node, Operation):
        return Operation(node.type, node.name, tuple(map(rewrite, node.operands)))
    if isinstance(node, Offset):
        base = rewrite(node.base)
        terms = tuple((rewrite(index), rewrite(stride)) for index, stride in node.terms)
        return Offset(node.type, base, terms)
    return Cast(node.type, rewrite(node.operand)) if isinstance(node, Cast) else node


def substitute(node: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Return the expression with each variable in `values` replaced by its value."""

    def rewrite(each: Expr) -> Expr:
        return values.get(each, each) if isinstance(each, Var) else map_operands(each, rewrite)

    return rewrite(node)


def map_inputs(statement: Stmt, rewrite: Callable[[Expr], Expr]) -> Stmt:
    """Return the statement with `rewrite` applied to each of its `inputs`."""
    match statement:
        case Assign():
            return Assign(statement.target, rewrite(statement.value))
        case Load():
            return Load(statement.target, rewrite(statement.address))
        case Store():
            return Store(rewrite(statement.address), rewrite(statement.value), statement.site)
        case Effect():
            return replace(statement, operands=tuple(map(rewrite, statement.operands)))
        case Call():
            return replace(statement, arguments=tuple(map(rewrite, statement.arguments)))
        case Return():
            return replace(statement, values=tuple(map(rewrite, statement.values)))
        case If():
            return replace(statement, test=rewrite(statement.test))
        case For():
            start, stop, step = map(rewrite, (statement.start, statement.stop, statement.step))
            return replace(statement, start=start, stop=stop, step=step)
    return statement


def map_blocks(statement: Stmt, rewrite: Callable[[Block], Block]) -> Stmt:
    """Return the statement with `rewrite` applied to each of its `blocks`."""
    if isinstance(statement, If):
        then, otherwise = rewrite(statement.then), rewrite(statement.otherwise)
        return If(statement.test, then, otherwise, statement.site)
    if isinstance(statement, (Loop, For)):
        return replace(statement, body=rewrite(statement.body))
    return statement


def rewrite_statements(block: Block, replacement: Callable[[Stmt], Block | None]) -> Block:
    """Return the block with statements replaced at any depth, from the outside in.

    `replacement` returns the statements that take a statement's place, and these are not visited.
    Where it returns None, the statement stays and its blocks are visited.
    """

    def rewrite(old: Block) -> Block:
        new: Block = []
        for statement in old:
            found = replacement(statement)
            new += [map_blocks(statement, rewrite)] if found is None else found
        return new

    return rewrite(block)


def rewrite_functions(root: Function, rewrite: Callable[[Function, bool], Function]) -> Function:
    """Apply `rewrite` to `root` and to all that it calls, callees first, and return the new root.

    `rewrite` takes a function, and whether that is the root. The calls in that function already
    lead to the rewritten callees, so `rewrite` must adapt them if it has changed a signature.
    """
    rewritten: dict[Function, Function] = {}

    def redirect(statement: Stmt) -> Block | None:
        if isinstance(statement, Call):
            return [replace(statement, function=rewritten[statement.function])]
        return None

    for old in functions(root):
        function = old
        if any(isinstance(statement, Call) for statement in old.statements):
            function = replace(old, body=rewrite_statements(old.body, redirect))
        rewritten[old] = rewrite(function, old is root)
    return rewritten[root]
