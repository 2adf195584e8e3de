"""Visits the parts of expressions, statements and functions. `rewriting` rebuilds them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from warmjit._infer.ir.nodes import (
    Assign,
    Block,
    Buffer,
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

if TYPE_CHECKING:
    from warmjit._infer.ir.function import Function


def operands(node: Expr) -> tuple[Expr, ...]:
    """Return the expressions directly within an expression."""
    if isinstance(node, Operation):
        return node.operands
    if isinstance(node, Offset):
        return (node.base, *(factor for term in node.terms for factor in term))
    return (node.operand,) if isinstance(node, Cast) else ()


def expressions(nodes: Iterable[Expr]) -> list[Expr]:
    """Return the expressions and all that are within them, as often as each occurs."""
    found = list(nodes)
    for node in found:
        found += operands(node)
    return found


def variables(nodes: Iterable[Expr]) -> set[Var]:
    """Return the variables that the expressions read."""
    return {node for node in expressions(nodes) if isinstance(node, Var)}


def inputs(statement: Stmt) -> tuple[Expr, ...]:
    """Return the expressions that a statement evaluates itself, without those in its blocks."""
    match statement:
        case Assign(value=value) | Load(address=value) | If(test=value):
            return (value,)
        case Effect(operands=values) | Call(arguments=values) | Return(values=values):
            return values
        case Store():
            return statement.address, statement.value
        case For():
            return statement.start, statement.stop, statement.step
    return ()


def targets(statement: Stmt) -> tuple[Var, ...]:
    """Return the variables that a statement sets itself. A loop's counter is not among them."""
    if isinstance(statement, (Assign, Load, Effect)):
        return (statement.target,) if statement.target else ()
    return statement.targets if isinstance(statement, Call) else ()


def blocks(statement: Stmt) -> tuple[Block, ...]:
    """Return the blocks directly within a statement: both branches, a loop's body, or none."""
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, (Loop, For)) else ()


def statements(block: Block, *, into_loops: bool = True) -> Iterator[Stmt]:
    """Yield the statements of a block at any depth, each before those within it.

    Without `into_loops`, a loop is yielded but its body is not.
    """
    pending = block[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if into_loops or isinstance(statement, If):
            for inner in reversed(blocks(statement)):
                pending += reversed(inner)


def expressions_in(block: Block) -> list[Expr]:
    """Return every expression in a block, at any depth, as often as each occurs."""
    return expressions(node for statement in statements(block) for node in inputs(statement))


def targets_in(block: Block) -> set[Var]:
    """Return the `targets` of all statements in a block, at any depth."""
    return {target for statement in statements(block) for target in targets(statement)}


def functions(root: Function) -> list[Function]:
    """Return `root` and all functions that it calls, each after its callees."""
    order: dict[Function, None] = {}

    def visit(function: Function) -> None:
        for statement in function.statements:
            if isinstance(statement, Call) and statement.function not in order:
                visit(statement.function)
        order[function] = None

    visit(root)
    return list(order)


def effects(root: Function) -> list[Effect]:
    """Return the effects of `root` and of all functions that it calls."""
    return [s for each in functions(root) for s in each.statements if isinstance(s, Effect)]


def buffers(root: Function, space: str) -> list[Buffer]:
    """Return the buffers in one space that `root` and its callees declare, each once."""
    found = (buffer for function in functions(root) for buffer in function.buffers)
    return list(dict.fromkeys(buffer for buffer in found if buffer.space == space))
