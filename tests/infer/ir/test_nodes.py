"""The IR's nodes, and the shared ways to walk and rewrite them."""

import dataclasses

import pytest

from warmjit._infer import ir
from warmjit._infer.values import ONE, TRUE, ZERO
from warmjit._program.types.model import INT32, INT64

SITE = None
A, B, P = ir.Var(INT64, "a"), ir.Var(INT64, "b"), ir.Var(ir.Pointer(INT64), "p")
FIRST, SECOND, THIRD = (ir.Assign(A, ir.Const(INT64, number)) for number in range(3))
LOOP = ir.Loop([SECOND])
BRANCH = ir.If(TRUE, [FIRST, LOOP], [THIRD], SITE)
LEAF = ir.Function("leaf", [], [], [FIRST])


def test_a_node_equals_only_its_own_kind():
    assert ir.Assign(A, B) == ir.Assign(A, B) and len({A, ir.Var(INT64, "a")}) == 1
    assert ir.Assign(A, B) != ir.Load(A, B) and ir.Assign(A, B) != (A, B)
    assert ir.Var(INT32, "a") != A


def test_nodes_and_functions_are_frozen():
    for record in (A, LEAF):
        with pytest.raises(dataclasses.FrozenInstanceError):
            record.name = "other"


def test_statements_come_in_the_order_of_the_source():
    assert list(ir.statements([BRANCH])) == [BRANCH, FIRST, LOOP, SECOND, THIRD]
    assert list(ir.statements([BRANCH], into_loops=False)) == [BRANCH, FIRST, LOOP, THIRD]


def statements_that_read(value):
    address = ir.Offset(P.type, P, ((value, ONE), (ONE, ir.Cast(INT64, value))))
    return [
        ir.Assign(A, ir.Operation(INT64, "add", (value, value))),
        ir.Load(A, address),
        ir.Store(address, value, SITE),
        ir.Effect(A, "atomic.add", (address, value), SITE),
        ir.Call((A,), LEAF, (value,)),
        ir.If(value, [FIRST], [], SITE),
        ir.For(A, value, value, value, [FIRST], SITE, direction=1),
        ir.Return((value,), SITE),
        LOOP,
        ir.BREAK,
    ]


def test_rewriting_reaches_every_input_and_keeps_the_rest():
    rewritten = [
        ir.map_inputs(statement, lambda node: ir.substitute(node, {B: ZERO}))
        for statement in statements_that_read(B)
    ]
    assert rewritten == statements_that_read(ZERO)
    assert ir.expressions_in(statements_that_read(B)).count(B) == 16


def test_statements_are_replaced_at_any_depth_and_only_once():
    def replacement(statement):
        return [] if statement == FIRST else [SECOND, FIRST] if statement == SECOND else None

    expected = ir.If(TRUE, [ir.Loop([SECOND, FIRST])], [THIRD], SITE)
    assert ir.rewrite_statements([BRANCH], replacement) == [expected]
    assert BRANCH.then == [FIRST, ir.Loop([SECOND])]


def test_each_function_is_rewritten_once_and_calls_follow():
    call = ir.Call((), LEAF, ())
    root, seen = ir.Function("root", [], [], [call, ir.Loop([call])]), []

    def rename(function, is_root):
        seen.append((function.name, is_root))
        return dataclasses.replace(function, name=function.name.upper())

    new = ir.rewrite_functions(root, rename)
    assert seen == [("leaf", False), ("root", True)]
    assert [each.name for each in ir.functions(new)] == ["LEAF", "ROOT"]
    assert ir.functions(root) == [LEAF, root]
