"""Models numba's own branch pruning, so that a kernel gets the types that numba would give it.

numba prunes a branch whose test is a constant, or one operator between two constants. It sees a
constant in a literal, a global, a variable that was directly assigned one, and an argument's `ndim`
or length.
"""

from __future__ import annotations

import ast
import itertools
import sys

from warmjit._program.types import rules
from warmjit._specialize import arithmetic, literals, scopes
from warmjit._specialize.state import PassState

# numba reads bytecode, so what it sees depends on how Python compiles the source.
#: Whether a `while` loop has a copy of its test at its entry, where numba sees the first values.
TESTS_AT_LOOP_ENTRY = sys.version_info < (3, 14)
#: Whether `a, b = 1, 2` unpacks a constant tuple, in whose items numba sees no constants.
UNPACKS_LITERAL_TUPLES = sys.version_info < (3, 14)


def is_numba_constant(state: PassState, node: ast.expr) -> bool:
    """Whether numba would see a constant in the residual expression `node`."""
    if node not in state.values:
        return False
    if isinstance(node, ast.Attribute):
        return node.attr == "ndim"
    if isinstance(node, ast.Call):
        return state.values.get(node.func) is len
    if isinstance(node, ast.Name):
        return node not in state.computed_nodes
    return bool(literals.value_of(node))


def outcome(state: PassState, test: ast.expr) -> bool | None:
    """Return the outcome of `test`, if numba would prune on it.

    Return None if numba keeps both branches, or if dropping the test could lose an effect.
    """
    if is_numba_constant(state, test):
        return arithmetic.truth(state.values[test])
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = outcome(state, test.operand)
        return None if inner is None else not inner
    if isinstance(test, ast.BoolOp):
        parts = [outcome(state, part) for part in test.values]
        decisive = isinstance(test.op, ast.Or)
    elif isinstance(test, ast.Compare):
        sides = itertools.pairwise([test.left, *test.comparators])
        parts = [
            _comparison_outcome(state, op, *pair) for op, pair in zip(test.ops, sides, strict=True)
        ]
        decisive = False
    else:
        seen = (
            isinstance(test, ast.BinOp)
            and is_numba_constant(state, test.left)
            and is_numba_constant(state, test.right)
        )
        return arithmetic.truth(state.values[test]) if seen and test in state.values else None
    if None not in parts:
        return decisive in parts if decisive else decisive not in parts
    calls = (n for n in scopes.walk([test]) if isinstance(n, ast.Call) and n not in state.values)
    return decisive if decisive in parts and not any(calls) else None


def _comparison_outcome(
    state: PassState, op: ast.cmpop, left: ast.expr, right: ast.expr
) -> bool | None:
    are_constants = is_numba_constant(state, left) and is_numba_constant(state, right)
    if isinstance(op, (ast.In, ast.NotIn)) or not are_constants:
        return None
    a, b = state.values[left], state.values[right]
    if isinstance(op, (ast.Is, ast.IsNot)):
        same = arithmetic.identical(a, b)
        return None if same is None else same == isinstance(op, ast.Is)
    return arithmetic.compare(rules.OPERATORS[type(op)], a, b, state.single)
