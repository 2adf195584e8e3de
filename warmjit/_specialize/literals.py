"""Evaluates literal expressions as Python's own compiler folds them.

Python folds an expression such as `1 << 63` by its own rules before numba sees it, so the rules of
compiled arithmetic do not apply to it.
"""

from __future__ import annotations

import ast
import dis
import functools

from warmjit._specialize import scopes
from warmjit._specialize.abstract_values import AbstractValue, static
from warmjit._specialize.source import compile_quietly

_LITERAL_PARTS = (ast.Constant, ast.UnaryOp, ast.Tuple, ast.Subscript)
#: The `kind` of a constant that Python has not combined with the operator that is applied to it.
UNFOLDED = "unfolded"


def value_of(node: ast.expr) -> AbstractValue | None:
    """Return the abstract value of `node`, if Python compiles it to a single constant."""
    if isinstance(node, ast.Constant):
        return static(node.value)
    return _folded_by_python(node) if is_literal(node) else None


def is_literal(node: ast.AST) -> bool:
    """Whether `node` consists only of constants, operators, tuples and subscripts."""
    if isinstance(node, ast.Constant) and node.kind == UNFOLDED:
        return False
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
        return is_literal(node.value) and all(map(is_literal, scopes.children(node.slice)))
    if isinstance(node, ast.BinOp):
        return is_literal(node.right) and is_literal(node.left)
    return isinstance(node, _LITERAL_PARTS) and all(map(is_literal, scopes.children(node)))


@functools.lru_cache(maxsize=4096)
def _folded_by_python(node: ast.expr) -> AbstractValue | None:
    """Compile `_ = node`, and return the constant if the bytecode only loads and stores one."""
    assignment = ast.Assign([ast.Name("_", ast.Store())], node)
    code = compile_quietly(ast.fix_missing_locations(ast.Module([assignment], [])), "<literal>")
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("RESUME", "NOP")]
    load, following, *_ = steps
    return static(load.argval) if following.opname == "STORE_NAME" else None
