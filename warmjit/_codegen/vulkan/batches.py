"""Runs four laps at a time of a loop that reads arrays, with the loads of all four first.

A GPU hides a load's delay only behind other loads. A driver cannot unroll such a loop by itself,
since in SPIR-V its counter could wrap, and the hint that asks for it does not survive naga.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from warmjit._codegen.vulkan import lowering, maths
from warmjit._codegen.vulkan.foresight import Foresight
from warmjit._infer import ir
from warmjit._infer.values import test
from warmjit._program.types.model import SCALARS, Scalar

_LAPS = 4
#: Of a lap.
_MAX_STATEMENTS = 24
#: Of the laps that are copied in one kernel: their statements, and their calls of maths functions.
_MAX_COPIED, _MAX_CALLS = 128, 2


@ir.kernel_pass
def batched(root: ir.Function, is_steady: Callable[[ir.Expr], bool]) -> ir.Function:
    """`is_steady` tells whether an address lies in an array that the kernel never writes to."""
    copied: list[ir.Stmt] = []

    def fits(loop: ir.For) -> bool:
        laps = copied + loop.body
        return len([*ir.statements(laps)]) <= _MAX_COPIED and maths.calls_in(laps) <= _MAX_CALLS

    def replacement(node: ir.Stmt) -> ir.Block | None:
        if not isinstance(node, ir.For):
            return None
        ahead = _loads_ahead(node, is_steady)
        if not (ahead and fits(node)):
            return None
        copied.extend(node.body)
        return _in_batches(node, ahead)

    return replace(root, body=ir.rewrite_statements(root.body, replacement))


def _is_plain(node: ir.Stmt) -> bool:
    if isinstance(node, ir.Effect):
        return node.name.startswith("atomic.")
    return isinstance(node, (ir.Assign, ir.Load, ir.Store, ir.If))


def _loads_ahead(loop: ir.For, is_steady: Callable[[ir.Expr], bool]) -> dict[int, ir.Expr]:
    """The address of each load that every lap makes and no lap can affect, by its position."""
    body = list(ir.statements(loop.body))
    is_fixed = all(isinstance(each, ir.Const) for each in ir.inputs(loop))
    if is_fixed or loop.direction <= 0 or len(body) > _MAX_STATEMENTS:
        return {}
    if not all(map(_is_plain, body)) or maths.calls_in(loop.body) > 1:
        return {}
    foresight = Foresight(ir.targets_in(loop.body))
    found = {}
    for position, node in enumerate(loop.body):
        if isinstance(node, ir.Load) and is_steady(node.address):
            if address := foresight.input_of(node):
                found[position] = address
        foresight.follow(node)
    return found


def _in_batches(loop: ir.For, ahead: Mapping[int, ir.Expr]) -> list[ir.Stmt]:
    """The loop itself comes last, for the laps that are left."""
    kind, name = loop.start.type, loop.counter.name
    assert isinstance(kind, Scalar)
    first = ir.Var(kind, f"batch {name}")

    def count(lap: int) -> ir.Expr:
        distance = ir.Operation(kind, "mul", (loop.step, ir.Const(kind, lap)))
        return ir.Operation(kind, "add", (first, distance))

    loads: list[ir.Stmt] = []
    laps: list[ir.Stmt] = []
    for lap in range(_LAPS):
        counting = lowering.next_count(loop, count(lap))
        laps.append(counting)
        for position, node in enumerate(loop.body):
            if position in ahead:
                assert isinstance(node, ir.Load)
                early = ir.Var(node.target.type, f"%ahead {name} {lap} {position}")
                address = ir.substitute(ahead[position], {loop.counter: counting.value})
                loads.append(ir.Load(early, address))
                node = ir.Assign(node.target, early)
            laps.append(node)
    leave = ir.If(test("not", _has_room(loop, first)), [ir.BREAK], [], loop.site)
    batches = ir.Loop([leave, *loads, *laps, ir.Assign(first, count(_LAPS))])
    return [ir.Assign(first, loop.start), batches, replace(loop, start=first)]


def _has_room(loop: ir.For, first: ir.Var) -> ir.Expr:
    """Whether a batch's last lap is in range. No step is so large as to wrap this."""
    kind = first.type
    assert isinstance(kind, Scalar)
    word, steps = SCALARS[f"uint{kind.bits}"], _LAPS - 1
    most = ir.Const(word, word.limits[1] // steps)
    step = ir.Operation(word, "min", (ir.Cast(word, loop.step), most))
    reach = ir.Operation(word, "mul", (step, ir.Const(word, steps)))
    left = ir.Cast(word, ir.Operation(kind, "sub", (loop.stop, first)))
    return test("and", test("lt", first, loop.stop), test("gt", left, reach))
