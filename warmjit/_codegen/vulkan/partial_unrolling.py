"""Unrolls loops that read arrays four times, and puts the loads of all four iterations first.

A GPU hides the latency of a load only behind other loads. A driver cannot unroll such a loop by
itself, since in SPIR-V the counter could wrap, and naga drops the hint that asks for unrolling.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from warmjit._codegen.vulkan import lowering, maths
from warmjit._codegen.vulkan.forward_substitution import ForwardSubstitution
from warmjit._infer import ir
from warmjit._infer.values import test
from warmjit._program.types.model import SCALARS, Scalar

_FACTOR = 4
#: The most statements that the body of an unrolled loop may have.
_MAX_STATEMENTS = 24
#: The most statements, and calls of maths functions, in all unrolled bodies of one kernel.
_MAX_COPIED, _MAX_CALLS = 128, 2


@ir.kernel_pass
def partially_unrolled(root: ir.Function, is_read_only: Callable[[ir.Expr], bool]) -> ir.Function:
    """Return the kernel with its suitable `For` loops unrolled.

    `is_read_only` tells whether an address lies in an array that the kernel never writes to.
    """
    copied: list[ir.Stmt] = []

    def fits(loop: ir.For) -> bool:
        iterations = copied + loop.body
        return (
            len([*ir.statements(iterations)]) <= _MAX_COPIED
            and maths.calls_in(iterations) <= _MAX_CALLS
        )

    def replacement(node: ir.Stmt) -> ir.Block | None:
        if not isinstance(node, ir.For):
            return None
        ahead = _loads_ahead(node, is_read_only)
        if not (ahead and fits(node)):
            return None
        copied.extend(node.body)
        return _unroll(node, ahead)

    return replace(root, body=ir.rewrite_statements(root.body, replacement))


def _is_plain(node: ir.Stmt) -> bool:
    if isinstance(node, ir.Effect):
        return node.name.startswith("atomic.")
    return isinstance(node, (ir.Assign, ir.Load, ir.Store, ir.If))


def _loads_ahead(loop: ir.For, is_read_only: Callable[[ir.Expr], bool]) -> dict[int, ir.Expr]:
    """Return, by position, the address of each load that can move ahead of earlier iterations.

    Every iteration must make the load, and none may affect it. The result is empty for a loop that
    is not worth unrolling.
    """
    body = list(ir.statements(loop.body))
    is_fixed = all(isinstance(each, ir.Const) for each in ir.inputs(loop))
    if is_fixed or loop.direction <= 0 or len(body) > _MAX_STATEMENTS:
        return {}
    if not all(map(_is_plain, body)) or maths.calls_in(loop.body) > 1:
        return {}
    substitution = ForwardSubstitution(ir.targets_in(loop.body))
    found = {}
    for position, node in enumerate(loop.body):
        if isinstance(node, ir.Load) and is_read_only(node.address):
            if address := substitution.input_of(node):
                found[position] = address
        substitution.follow(node)
    return found


def _unroll(loop: ir.For, ahead: Mapping[int, ir.Expr]) -> list[ir.Stmt]:
    """Return the unrolled loop, followed by the original loop for the remaining iterations."""
    kind, name = loop.start.type, loop.counter.name
    assert isinstance(kind, Scalar)
    first = ir.Var(kind, f"first {name}")

    def count(iteration: int) -> ir.Expr:
        distance = ir.Operation(kind, "mul", (loop.step, ir.Const(kind, iteration)))
        return ir.Operation(kind, "add", (first, distance))

    loads: list[ir.Stmt] = []
    iterations: list[ir.Stmt] = []
    for iteration in range(_FACTOR):
        counting = lowering.assign_counter(loop, count(iteration))
        iterations.append(counting)
        for position, node in enumerate(loop.body):
            if position in ahead:
                assert isinstance(node, ir.Load)
                early = ir.Var(node.target.type, f"%ahead {name} {iteration} {position}")
                address = ir.substitute(ahead[position], {loop.counter: counting.value})
                loads.append(ir.Load(early, address))
                node = ir.Assign(node.target, early)
            iterations.append(node)
    leave = ir.If(test("not", _has_whole_group(loop, first)), [ir.BREAK], [], loop.site)
    unrolled = ir.Loop([leave, *loads, *iterations, ir.Assign(first, count(_FACTOR))])
    return [ir.Assign(first, loop.start), unrolled, replace(loop, start=first)]


def _has_whole_group(loop: ir.For, first: ir.Var) -> ir.Expr:
    """Return the test that four more iterations are in range. No step can make it overflow."""
    kind = first.type
    assert isinstance(kind, Scalar)
    word, steps = SCALARS[f"uint{kind.bits}"], _FACTOR - 1
    most = ir.Const(word, word.limits[1] // steps)
    step = ir.Operation(word, "min", (ir.Cast(word, loop.step), most))
    reach = ir.Operation(word, "mul", (step, ir.Const(word, steps)))
    left = ir.Cast(word, ir.Operation(kind, "sub", (loop.stop, first)))
    return test("and", test("lt", first, loop.stop), test("gt", left, reach))
