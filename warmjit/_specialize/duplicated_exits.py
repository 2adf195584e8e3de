"""Rewrites a function to mean what its bytecode does, where Python has folded across a branch.

From 3.14 on, Python copies the last few instructions of a function into each branch that jumps to
them, and folds constants afterwards. So in `return (2 if c else 4) ** -1` the first branch becomes
0.5, by Python's arithmetic, and the second is left to compiled arithmetic, which gives 0. numba
compiles that bytecode and the key describes it, so the specializer has to follow it too.
"""

from __future__ import annotations

import ast
import copy
import dis
import sys
from collections.abc import Iterator
from types import CodeType

from warmjit._program import bytecode
from warmjit._specialize import literals
from warmjit._specialize.source import compile_quietly
from warmjit._specialize.state import copy_with

_Operator = ast.BinOp | ast.UnaryOp


def as_compiled(definition: ast.FunctionDef) -> ast.FunctionDef:
    """Return the definition, or a copy in which such operators are moved into the branches."""
    if sys.version_info < (3, 14) or not any(map(_conditional_operand, ast.walk(definition))):
        return definition
    try:
        code = compile_quietly(ast.Module([definition], []), "<source>")
    except SyntaxError:  # It has a `nonlocal`, which the compilers refuse in their own words.
        return definition
    loaded = set(_loaded_spans(code))
    result: ast.FunctionDef = _Distributor(loaded).visit(copy.deepcopy(definition))
    return result if loaded else definition  # `-X no_debug_ranges` leaves nothing to go by.


class _Distributor(ast.NodeTransformer):
    """Moves an operator into the branches of its operand, if Python has folded it into any."""

    def __init__(self, loaded: set[tuple[int | None, ...]]) -> None:
        self._loaded = loaded

    def visit(self, node: ast.AST) -> ast.AST:
        """Rewrite the node's children, and then the node."""
        node = self.generic_visit(node)
        if isinstance(node, _Operator) and (operand := _conditional_operand(node)):
            if any(self._is_folded(node, branch) for branch in _branches(operand)):
                return self._applied(node, operand)
        return node

    def _is_folded(self, operator: _Operator, branch: ast.expr) -> bool:
        """Whether the bytecode never loads a literal branch, but the operator's result for it."""
        span = branch.lineno, branch.end_lineno, branch.col_offset, branch.end_col_offset
        return span not in self._loaded and bool(literals.value_of(_with_operand(operator, branch)))

    def _applied(self, operator: _Operator, branch: ast.expr) -> ast.expr:
        if isinstance(branch, ast.IfExp):
            body, orelse = (self._applied(operator, each) for each in (branch.body, branch.orelse))
            return copy_with(branch, body=body, orelse=orelse)
        if not self._is_folded(operator, branch) and (literal := literals.value_of(branch)):
            branch = ast.copy_location(ast.Constant(literal.value, literals.UNFOLDED), branch)
        return _with_operand(operator, branch)


def _conditional_operand(node: ast.AST) -> ast.IfExp | None:
    """Return the operand of `-(a if c else b)` or `(a if c else b) * 2`, or else None."""
    match node:
        case ast.UnaryOp(ast.Invert() | ast.USub() | ast.UAdd(), ast.IfExp() as operand):
            return operand
        case ast.BinOp(ast.IfExp() as operand, _, right) if literals.is_literal(right):
            return operand
    return None


def _branches(node: ast.expr) -> list[ast.expr]:
    """Return the results of a conditional expression. A literal test leaves none to fold into."""
    if not isinstance(node, ast.IfExp):
        return [node]
    return [] if literals.is_literal(node.test) else _branches(node.body) + _branches(node.orelse)


def _with_operand(operator: _Operator, operand: ast.expr) -> ast.expr:
    field = "left" if isinstance(operator, ast.BinOp) else "operand"
    return copy_with(operator, **{field: operand})


def _loaded_spans(code: CodeType) -> Iterator[tuple[int | None, ...]]:
    """Yield the place in the source of each value that the code, or code within it, loads."""
    for step in dis.get_instructions(code):
        if step.opname.startswith("LOAD_") and step.positions and step.positions.end_col_offset:
            yield tuple(step.positions)
    for inner in bytecode.nested(code):
        yield from _loaded_spans(inner)
