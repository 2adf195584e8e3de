"""Writes out the laps of a short loop whose course does not depend on the launch.

A Vulkan driver keeps the `while` loop of a reduction or a scan, and so computes and checks each
shared index in every lap. It does unroll a `for` loop, but too late for loads to be hoisted.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

from warmjit._codegen.passes import intervals
from warmjit._codegen.passes.arithmetic import Rewriter, State, is_integer
from warmjit._codegen.vulkan import lowering, maths
from warmjit._codegen.vulkan.origins import unit_of
from warmjit._infer import ir
from warmjit._program.types.model import INT32, Record, Scalar

_MAX_LAPS = 12
#: How many statements the laps of all of a kernel's loops may have, and those of one `for` loop.
_MAX_STATEMENTS, _MAX_OF_FOR = 384, 64


@ir.kernel_pass
def unrolled(root: ir.Function, block: Sequence[int]) -> ir.Function:
    start: State = {
        ir.Register(INT32, "blockDim", axis): (ir.Const(INT32, size), (size, size))
        for axis, size in zip("xyz", block, strict=True)
    }
    unroller = _Unroller()

    def rewrite(function: ir.Function, _is_root: bool) -> ir.Function:
        return replace(function, body=unroller.block(function.body, start))

    return ir.rewrite_functions(root, rewrite)


def _number(node: ir.Expr, state: State) -> int | None:
    if not is_integer(node.type):
        return None
    rewrite = Rewriter(small_grid=False, small_arrays=False)
    rewrite.state = state
    low, high = rewrite(node)[1]
    return low if low == high else None


def _truth(test: ir.Expr, state: State) -> bool | None:
    numbers = [_number(operand, state) for operand in ir.operands(test)]
    if None in numbers:
        return None
    if isinstance(test, ir.Operation) and test.name in intervals.MIRRORED:
        return bool(getattr(operator, test.name)(*numbers))
    return bool(*numbers) if isinstance(test, ir.Cast) else None


def _follow(node: ir.Stmt, state: State) -> None:
    number = _number(node.value, state) if isinstance(node, ir.Assign) else None
    for target in ir.targets_in([node]):
        state.pop(target, None)
        if number is not None and isinstance(target.type, Scalar):
            state[target] = ir.Const(target.type, number), (number, number)


def _lap(block: list[ir.Stmt], state: State) -> list[ir.Stmt] | None:
    """The statements up to the first jump and with it, if it is certain which that is."""
    result: list[ir.Stmt] = []
    for node in block:
        if isinstance(node, ir.If) and any(type(s) is ir.Jump for s in ir.statements([node])):
            holds = _truth(node.test, state)
            taken = None if holds is None else _lap(node.then if holds else node.otherwise, state)
            if taken is None:
                return None
            result += taken
        else:
            _follow(node, state)
            result.append(node)
        if result and isinstance(result[-1], ir.Jump):
            break
    return result


def _heads(loop: ir.Loop | ir.For, state: State) -> list[list[ir.Stmt]]:
    """What starts each lap, or nothing for a loop that is to stay."""
    if isinstance(loop, ir.Loop):
        return [[]] * (_MAX_LAPS + 1)
    start, stop, step = (_number(bound, state) for bound in ir.inputs(loop))
    if start is None or stop is None or not step or not _has_loads_to_hoist(loop):
        return []
    kind, counts = loop.start.type, range(start, stop, step)[: _MAX_LAPS + 1]
    if len(counts) * len([*ir.statements(loop.body)]) > _MAX_OF_FOR:
        return []
    assert isinstance(kind, Scalar)
    steps: list[ir.Stmt] = [lowering.next_count(loop, ir.Const(kind, n)) for n in counts]
    return [[each] for each in (*steps, ir.BREAK)]


def _has_loads_to_hoist(loop: ir.For) -> bool:
    if any(isinstance(node, ir.Effect) for node in ir.statements(loop.body)):
        return False
    branches = (node for node in loop.body if isinstance(node, ir.If))
    return any(isinstance(each, ir.Load) for node in branches for each in node.then)


def _is_costly_to_copy(node: ir.Stmt) -> bool:
    """An atomic, or a store of less than a word or of a record, can hide a loop."""
    match node:
        case ir.Loop() | ir.For() | ir.Call():
            return True
        case ir.Effect() if node.name.startswith("atomic."):
            return True
        case ir.Store() if unit_of(node.address.type) < 4 or isinstance(node.value.type, Record):
            return True
    return any(map(maths.is_long, ir.expressions(ir.inputs(node))))


class _Unroller:
    def __init__(self) -> None:
        self._room = _MAX_STATEMENTS

    def block(self, block: list[ir.Stmt], known: State) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        state = dict(known)
        for node in block:
            if isinstance(node, (ir.Loop, ir.For)):
                if (laps := self._laps(node, after := dict(state))) is not None:
                    result += laps
                    state = after
                    continue
            before = dict(state) if isinstance(node, ir.If) else state
            _follow(node, state)
            result.append(ir.map_blocks(node, functools.partial(self.block, known=before)))
        return result

    def _laps(self, loop: ir.Loop | ir.For, state: State) -> list[ir.Stmt] | None:
        """It brings `state` up to date. That is of no use if there is no result."""
        if any(map(_is_costly_to_copy, ir.statements(loop.body))):
            return None
        laps: list[ir.Stmt] = []
        for head in _heads(loop, state)[: _MAX_LAPS + 1]:
            lap = _lap([*head, *loop.body, ir.CONTINUE], state)
            if lap is None:
                return None
            laps += lap[:-1]
            size = len([*ir.statements(laps)])
            if size > self._room:
                return None
            if lap[-1] == ir.BREAK:
                self._room -= size
                return laps
        return None
