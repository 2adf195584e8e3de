"""Constant folding of operators and comparisons, whose operands have already been folded."""

from __future__ import annotations

import ast
from typing import Any

from warmjit._program import constants
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, NONE, Optional
from warmjit._specialize import arithmetic, containers
from warmjit._specialize.abstract_values import DYNAMIC, AbstractValue, abstract_tuple, static
from warmjit._specialize.state import PassState, ResidualExpr, copy_with


def fold_operation(
    state: PassState, operation: str, exprs: list[ResidualExpr]
) -> tuple[AbstractValue, list[ResidualExpr]]:
    """Return the abstract value of an operation from `rules`, and its residual operands.

    If the operation is not folded, operands are hidden where an optimizer could compute a different
    result from them than the unspecialized function does.
    """
    abstracts = [expr.abstract for expr in exprs]
    if all(each.is_static for each in abstracts):
        values = [each.value for each in abstracts]
        value = arithmetic.evaluate(operation, *values, single=state.single)
        if value is not None:
            return folded(state, value, abstracts), exprs
        if state.exact_floats or operation not in rules.REAL_FUNCTIONS:
            exprs = [state.hide(expr) for expr in exprs]
    elif operation in ("lshift", "rshift"):
        count = abstracts[1]
        if count.is_static and count.scalar and count.scalar.integral and not 0 <= count.value < 64:
            exprs = [exprs[0], state.hide(exprs[1])]
    elif operation in ("pow", "math_pow", "gpu_pow") and len(exprs) == 2:
        exprs = _guard_power(state, *exprs)
    scalars = [each.scalar for each in abstracts if each.scalar]
    if len(scalars) < len(abstracts):
        return DYNAMIC, exprs
    signature = rules.resolve(operation, *scalars, single=state.single)
    return AbstractValue(signature and signature.result), exprs


def folded(state: PassState, value: Any, operands: list[AbstractValue]) -> AbstractValue:
    """Return the abstract value of a result that was folded from `operands`, and count the fold."""
    specialized = any(each.specialized for each in operands)
    if specialized:
        state.stats.folded += 1
    return static(value, specialized)


def _guard_power(
    state: PassState, base: ResidualExpr, exponent: ResidualExpr
) -> list[ResidualExpr]:
    """Return the operands of a power, hidden where a constant would change the result."""
    # Optimizers turn pow(x, 0.5) into sqrt(x) and pow(2.0, x) into exp2(x), which round
    # differently; and numba's code for a written negative exponent overflows differently.
    power = exponent.abstract.scalar
    if not (power and power.integral):
        return [state.hide(base), state.hide(exponent)] if state.exact_floats else [base, exponent]
    small = exponent.abstract.is_static and 0 <= exponent.abstract.value <= 64
    return [base, exponent if small else state.hide(exponent)]


def unary(state: PassState, node: ast.UnaryOp, operand: ResidualExpr) -> ResidualExpr:
    """Fold the unary operation `node`, given its folded operand."""
    if isinstance(node.op, ast.Not):
        truth = truth_of(operand.abstract)
        if truth is None:
            abstract = AbstractValue(BOOL)
        else:
            abstract = folded(state, not truth, [operand.abstract])
    else:
        abstract, (operand,) = fold_operation(state, rules.OPERATORS[type(node.op)], [operand])
    return state.residualize(copy_with(node, operand=operand.node), abstract)


def binary(
    state: PassState, node: ast.BinOp, left: ResidualExpr, right: ResidualExpr, products: int = 0
) -> ResidualExpr:
    """Fold the binary operation `node`, given its folded operands.

    `products` is not 0 if a kernel may fuse this product with the sum around it. See
    `expressions.fold_binary`.
    """
    abstract = _concatenate(state, node, left.abstract, right.abstract)
    if abstract is None:
        operation = rules.OPERATORS.get(type(node.op), "matmul")
        abstract, (left, right) = fold_operation(state, operation, [left, right])
    if products and abstract.is_static and abstract.scalar and abstract.scalar.kind == "f":
        # Leave the product for run time if fusing it would round differently. Also leave it if the
        # sum has two products, because folding one would cause the other to be fused.
        factors = left.abstract.value, right.abstract.value
        if products > 1 or not arithmetic.is_exact(*factors, abstract.value):
            abstract = AbstractValue(abstract.type)
    if _divides_in_parallel(state, node, left.abstract, right.abstract):
        state.specialized_nodes.discard(right.node)
    expr = state.residualize(copy_with(node, left=left.node, right=right.node), abstract)
    if products:
        state.fused.add(expr.node)
    return expr


def _divides_in_parallel(
    state: PassState, node: ast.BinOp, left: AbstractValue, right: AbstractValue
) -> bool:
    """Whether `node` may divide an array by a positive integer under `parallel=True`.

    numba moves only a literal into the parallel loop that it generates, and a variable divisor is
    far slower. A literal divisor changes no result, so this one need not become a variable.
    """
    is_division = isinstance(node.op, (ast.Div, ast.FloorDiv, ast.Mod))
    is_positive = type(right.value) is int and right.value > 0
    return is_division and is_positive and not left.scalar and state.is_parallel


def _concatenate(
    state: PassState, node: ast.BinOp, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    kind = type(left.value)
    if not isinstance(node.op, ast.Add) or kind is not type(right.value):
        return None
    limit = constants.MAX_ITEMS if kind is tuple else constants.MAX_TEXT
    if kind not in (tuple, str) or len(left.value) + len(right.value) > limit:
        return None
    return folded(state, left.value + right.value, [left, right])


def truth_of(abstract: AbstractValue) -> bool | None:
    """Return the truth of a static value, or None if it is not known."""
    return arithmetic.truth(abstract.value) if abstract.is_static else None


def comparison(state: PassState, node: ast.Compare, exprs: list[ResidualExpr]) -> ResidualExpr:
    """Fold the comparison `node`, which may be chained, given all its folded operands."""
    abstracts = [expr.abstract for expr in exprs]
    outcomes = [_compare(state, op, *exprs[i : i + 2]) for i, op in enumerate(node.ops)]
    abstract = AbstractValue(BOOL) if all(each.scalar for each in abstracts) else DYNAMIC
    if None not in outcomes:
        abstract = folded(state, all(outcomes), abstracts)
        if any(isinstance(expr.node, (ast.List, ast.Set)) for expr in exprs):
            abstract = abstract.as_specialized()
    elif isinstance(node.ops[-1], (ast.In, ast.NotIn)):
        exprs = [*exprs[:-1], containers.as_iterable(state, exprs[-1])]
    first, *rest = (expr.node for expr in exprs)
    return state.residualize(copy_with(node, left=first, comparators=rest), abstract)


def _compare(
    state: PassState, op: ast.cmpop, left: ResidualExpr, right: ResidualExpr
) -> bool | None:
    negated = isinstance(op, (ast.IsNot, ast.NotIn))
    a, b = left.abstract, right.abstract
    if isinstance(op, (ast.In, ast.NotIn)):
        b = display_as_tuple(state, right)
    outcome = None
    if isinstance(op, (ast.Is, ast.IsNot)):
        if a.is_static and b.is_static:
            outcome = arithmetic.identical(a.value, b.value)
        elif _is_typed_and_droppable(left) and _is_typed_and_droppable(right):
            outcome = False if (a.type == NONE) != (b.type == NONE) else None
    elif a.is_static and b.is_static:
        if isinstance(op, (ast.In, ast.NotIn)):
            outcome = arithmetic.contains(b.value, a.value, state.single)
        else:
            outcome = arithmetic.compare(rules.OPERATORS[type(op)], a.value, b.value, state.single)
    return None if outcome is None else outcome != negated


def _is_typed_and_droppable(expr: ResidualExpr) -> bool:
    is_typed = expr.abstract.type and not isinstance(expr.abstract.type, Optional)
    return bool(is_typed) and (expr.abstract.is_static or isinstance(expr.node, ast.Name))


def display_as_tuple(state: PassState, expr: ResidualExpr) -> AbstractValue:
    """Return the abstract value of `expr`, taking a list or set of static items for a tuple."""
    node = expr.node
    if isinstance(node, (ast.List, ast.Set)) and all(item in state.values for item in node.elts):
        return abstract_tuple([static(state.values[item]) for item in node.elts])
    return expr.abstract
