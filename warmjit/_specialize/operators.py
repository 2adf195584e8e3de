"""Folds operators and comparisons whose operands have already been folded."""

from __future__ import annotations

import ast
from typing import Any

from warmjit._program import constants
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, NONE
from warmjit._specialize import arithmetic
from warmjit._specialize.context import Context, Term, edit
from warmjit._specialize.facts import UNKNOWN, Fact, known, tuple_fact


def operate(cx: Context, operation: str, terms: list[Term]) -> tuple[Fact, list[Term]]:
    """What is known about an operation from `rules`, and the operands to write if it stays."""
    facts = [term.fact for term in terms]
    if all(fact.known for fact in facts):
        value = arithmetic.evaluate(operation, *(fact.value for fact in facts), single=cx.single)
        if value is not None:
            return folded(cx, value, facts), terms
        if cx.exact or operation not in rules.REAL_FUNCTIONS:
            terms = [cx.hide(term) for term in terms]
    elif operation in ("lshift", "rshift"):
        count = facts[1]
        if count.known and count.scalar and count.scalar.integral and not 0 <= count.value < 64:
            terms = [terms[0], cx.hide(terms[1])]
    elif operation in ("pow", "math_pow") and len(terms) == 2:
        terms = _guard_power(cx, *terms)
    scalars = [fact.scalar for fact in facts if fact.scalar]
    if len(scalars) < len(facts):
        return UNKNOWN, terms
    signature = rules.resolve(operation, *scalars, single=cx.single)
    return Fact(signature and signature.result), terms


def folded(cx: Context, value: Any, operands: list[Fact]) -> Fact:
    derived = any(fact.derived for fact in operands)
    if derived:
        cx.ledger.folded += 1
    return known(value, derived)


def _guard_power(cx: Context, base: Term, exponent: Term) -> list[Term]:
    # Optimizers turn pow(x, 0.5) into sqrt(x) and pow(2.0, x) into exp2(x), which round
    # differently; and numba's code for a written negative exponent overflows differently.
    power = exponent.fact.scalar
    if not (power and power.integral):
        return [cx.hide(base), cx.hide(exponent)] if cx.exact else [base, exponent]
    small = exponent.fact.known and 0 <= exponent.fact.value <= 64
    return [base, exponent if small else cx.hide(exponent)]


def unary(cx: Context, node: ast.UnaryOp, operand: Term) -> Term:
    if isinstance(node.op, ast.Not):
        truth = truth_of(operand.fact)
        fact = Fact(BOOL) if truth is None else folded(cx, not truth, [operand.fact])
    else:
        fact, (operand,) = operate(cx, rules.OPERATORS[type(node.op)], [operand])
    return cx.term(edit(node, operand=operand.node), fact)


def binary(cx: Context, node: ast.BinOp, left: Term, right: Term, products: int = 0) -> Term:
    """With `products`, a kernel may compute this product together with the sum around it."""
    fact = _concatenate(cx, node, left.fact, right.fact)
    if fact is None:
        operation = rules.OPERATORS.get(type(node.op), "matmul")
        fact, (left, right) = operate(cx, operation, [left, right])
    if products and fact.known and fact.scalar and fact.scalar.kind == "f":
        # Folding one of two products would hand the fusing to the other.
        if products > 1 or not arithmetic.is_exact(left.fact.value, right.fact.value, fact.value):
            fact = Fact(fact.type)
    if _divides_in_parallel(cx, node, left.fact, right.fact):
        cx.derived.discard(right.node)
    term = cx.term(edit(node, left=left.node, right=right.node), fact)
    if products:
        cx.fused.add(term.node)
    return term


def _divides_in_parallel(cx: Context, node: ast.BinOp, left: Fact, right: Fact) -> bool:
    """Whether a positive integer may divide an array under `parallel=True`.

    numba moves only a literal into the loop that it makes, and a variable divisor is far slower.
    It draws no conclusions from a literal divisor, so this one can stay a literal.
    """
    is_division = isinstance(node.op, (ast.Div, ast.FloorDiv, ast.Mod))
    is_positive = type(right.value) is int and right.value > 0
    return is_division and is_positive and not left.scalar and cx.is_parallel


def _concatenate(cx: Context, node: ast.BinOp, left: Fact, right: Fact) -> Fact | None:
    kind = type(left.value)
    if not isinstance(node.op, ast.Add) or kind is not type(right.value):
        return None
    limit = constants.MAX_ITEMS if kind is tuple else constants.MAX_TEXT
    if kind not in (tuple, str) or len(left.value) + len(right.value) > limit:
        return None
    return folded(cx, left.value + right.value, [left, right])


def truth_of(fact: Fact) -> bool | None:
    return arithmetic.truth(fact.value) if fact.known else None


def comparison(cx: Context, node: ast.Compare, terms: list[Term]) -> Term:
    facts = [term.fact for term in terms]
    outcomes = [_compare(cx, op, *terms[i : i + 2]) for i, op in enumerate(node.ops)]
    fact = Fact(BOOL) if all(fact.scalar for fact in facts) else UNKNOWN
    if None not in outcomes:
        fact = folded(cx, all(outcomes), facts)
        if any(isinstance(term.node, (ast.List, ast.Set)) for term in terms):
            fact = fact.as_derived()
    first, *rest = (term.node for term in terms)
    return cx.term(edit(node, left=first, comparators=rest), fact)


def _compare(cx: Context, op: ast.cmpop, left: Term, right: Term) -> bool | None:
    negated = isinstance(op, (ast.IsNot, ast.NotIn))
    a, b = left.fact, right.fact
    if isinstance(op, (ast.In, ast.NotIn)):
        b = display_as_tuple(cx, right)
    outcome = None
    if isinstance(op, (ast.Is, ast.IsNot)):
        if a.known and b.known:
            outcome = arithmetic.identical(a.value, b.value)
        elif _is_typed_and_droppable(left) and _is_typed_and_droppable(right):
            outcome = False if (a.type == NONE) != (b.type == NONE) else None
    elif a.known and b.known:
        if isinstance(op, (ast.In, ast.NotIn)):
            outcome = arithmetic.contains(b.value, a.value, cx.single)
        else:
            outcome = arithmetic.compare(rules.OPERATORS[type(op)], a.value, b.value, cx.single)
    return None if outcome is None else outcome != negated


def _is_typed_and_droppable(term: Term) -> bool:
    return bool(term.fact.type) and (term.fact.known or isinstance(term.node, ast.Name))


def display_as_tuple(cx: Context, term: Term) -> Fact:
    """The fact for `term`, reading a list or set of constants written in place as a tuple."""
    if isinstance(term.node, (ast.List, ast.Set)) and all(n in cx.values for n in term.node.elts):
        return tuple_fact([known(cx.values[item]) for item in term.node.elts])
    return term.fact
