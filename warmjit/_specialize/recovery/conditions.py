"""Joins the tests of neighbouring blocks into `and`, `or` and conditional expressions."""

from __future__ import annotations

import ast
import copy

from warmjit._specialize.recovery.model import Block, Edge
from warmjit._specialize.recovery.nodes import joined, negated, spanning


def join_tests(blocks: list[Block]) -> None:
    """Join all the tests that can be joined. The blocks are in the order of the code."""
    for block in reversed(blocks):
        while block.test and block.edges and _absorb(block):
            pass


def join_values(meeting: Block) -> None:
    """Join the alternatives that meet at a block into as few expressions as possible."""
    region: set[Block] = set()
    waiting = list(meeting.sources)
    while waiting:
        block = waiting.pop()
        if block.test and block not in region:
            if all(each is meeting or each in region for each in block.targets):
                region.add(block)
                waiting += block.sources
    for block in sorted(region, key=lambda each: -each.order):
        while len(meeting.sources) > 1 and block.edges and _absorb(block, in_value=True):
            pass


def after(test: ast.expr, value: ast.expr) -> ast.expr:
    """Return an expression that evaluates a test, and then gives the value whatever the outcome."""
    return ast.copy_location(ast.IfExp(_with_outcome(test, True), value, copy.copy(value)), value)


def _absorb(block: Block, in_value: bool = False) -> bool:
    """Make the test of a block that follows a part of this block's test, if that is possible."""
    return _short_circuit(block) or _conditional(block) or _constant_outcome(block, in_value)


def _operand(block: Block, edge: Edge) -> ast.expr | None:
    """Return the test at the end of an edge, if nothing else leads to it or comes with it."""
    other = edge.target
    if edge.keeps or other.sources != {block} or other.order <= block.order:
        return None
    return other.test if (other.stack, other.stores) == (block.stack, block.stores) else None


def _replace(block: Block, test: ast.expr, edges: list[Edge], *absorbed: Block) -> bool:
    block.test = test
    block.link(edges)
    for each in absorbed:
        each.link([])
    return True


def _short_circuit(block: Block) -> bool:
    assert block.test
    for side in (0, 1):
        onward, out = block.edges[side], block.edges[1 - side]
        second, other = _operand(block, onward), onward.target
        if second is None or out not in other.edges:
            continue
        # The side at which both tests leave decides between `and` and `or`.
        shared = 1 - side if other.edges[1 - side] == out else side
        if shared == side and out.keeps:
            continue
        first = negated(block.test) if shared == side else block.test
        test = joined(ast.And() if shared else ast.Or(), first, second)
        return _replace(block, test, other.edges, other)
    return False


def _conditional(block: Block) -> bool:
    assert block.test
    one, other = block.targets
    body, orelse = (_operand(block, edge) for edge in block.edges)
    if body is None or orelse is None or one is other:
        return False
    edges = one.edges
    if _has_fixed_outcome(one, other):
        body, edges = _with_outcome(body, one.edges[0] == other.edges[0]), other.edges
    elif _has_fixed_outcome(other, one):
        orelse = _with_outcome(orelse, one.edges[0] == other.edges[0])
    elif _agrees(one, other):
        edges = other.edges
    elif one.edges != other.edges and not _agrees(other, one):
        if one.edges != other.edges[::-1] or any(edge.keeps for edge in edges):
            return False
        orelse = negated(orelse)
    test = block.test
    if one.order > other.order:
        test, body, orelse = negated(test), orelse, body
    return _replace(block, spanning(ast.IfExp(test, body, orelse), body, orelse), edges, one, other)


def _has_fixed_outcome(block: Block, other: Block) -> bool:
    """Whether both edges of a block are one of the two different edges of another."""
    edge = block.edges[0]
    return edge == block.edges[1] and not edge.keeps and other.edges.count(edge) == 1


def _with_outcome(test: ast.expr, truth: bool) -> ast.expr:
    """Return `test or True`, or `test and False`."""
    outcome = ast.copy_location(ast.Constant(truth), test)
    return joined(ast.Or() if truth else ast.And(), test, outcome)


def _agrees(constant: Block, other: Block) -> bool:
    """Whether a block's test is a constant that leads where the same value does in another."""
    try:
        side = 0 if ast.literal_eval(constant.test or "") else 1
    except (ValueError, TypeError):
        return False
    return constant.edges[side] == other.edges[side] and constant.edges[side].keeps


def _constant_outcome(block: Block, in_value: bool) -> bool:
    """Absorb what follows a test such as `a or True`, whose edges both lead to the same block."""
    assert block.test
    edge = block.edges[0]
    second = _operand(block, edge)
    if second is None or edge != block.edges[1]:
        return False
    if not in_value and second.lineno != block.test.lineno:
        return False
    always = _with_outcome(block.test, True)
    return _replace(block, joined(ast.And(), always, second), edge.target.edges, edge.target)
