"""Keeps the threads that have left a kernel coming to its barriers.

On CUDA such a thread holds up no barrier. On Vulkan every thread of a block must reach each one, or
the device can hang. So in a kernel where some might not, nothing jumps past a barrier. A thread
notes why it is idle, skips all other work, and goes wherever the rest of its block goes.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from warmjit._codegen.passes import divergence
from warmjit._codegen.vulkan import lowering
from warmjit._infer import ir
from warmjit._infer.values import select, test
from warmjit._program.types.model import BOOL, INT32

#: Why the thread is idle. Each branch and jump has a reason of its own, which ends where it leads.
_IDLE = ir.Var(INT32, "idle reason")
_AT_WORK, _RETURNED = ir.Const(INT32, 0), ir.Const(INT32, 1)
_WORKS, _RESTS = test("eq", _IDLE, _AT_WORK), test("ne", _IDLE, _AT_WORK)

_Reasons = dict[ir.Jump, ir.Const]


@ir.kernel_pass
def escorted(root: ir.Function) -> ir.Function:
    """`root` has been lowered, and has a barrier."""
    site = next(effect.site for effect in ir.effects(root) if divergence.is_barrier(effect))
    with_barriers: set[ir.Function] = set()

    def rewrite(old: ir.Function, is_root: bool) -> ir.Function:
        function = _Function(old, with_barriers, site)
        if not any(map(function.waits, old.body)):
            return old
        body = [*function.block(old.body, {}), ir.Return(function.results, site)]
        parameters = old.parameters if is_root else [*old.parameters, _IDLE]
        new = replace(old, parameters=parameters, body=body)
        with_barriers.add(new)
        return new

    return ir.rewrite_functions(root, rewrite)


def _switch(old: ir.Const, new: ir.Const, otherwise: ir.Expr = _IDLE) -> ir.Expr:
    return select(test("eq", _IDLE, old), new, otherwise)


def _returns(node: ir.Stmt) -> bool:
    return any(isinstance(each, ir.Return) for each in ir.statements([node]))


def _jumps_out(node: ir.Stmt) -> bool:
    outside_loops = ir.statements([node], into_loops=False)
    return any(isinstance(each, ir.Jump) for each in outside_loops) or _returns(node)


class _Function:
    def __init__(
        self, function: ir.Function, with_barriers: set[ir.Function], site: ir.Site
    ) -> None:
        self.results = tuple(ir.Var(k, f"result {n}") for n, k in enumerate(function.results))
        self._with_barriers = with_barriers
        self._site = site
        self._reasons = (ir.Const(INT32, number) for number in itertools.count(2))

    def waits(self, node: ir.Stmt) -> bool:
        return any(
            each.function in self._with_barriers
            if isinstance(each, ir.Call)
            else divergence.is_barrier(each)
            for each in ir.statements([node])
        )

    def _if(self, condition: ir.Expr, *then: ir.Stmt) -> ir.If:
        return ir.If(condition, list(then), [], self._site)

    def _unless(self, condition: ir.Expr, reason: ir.Const) -> ir.Stmt:
        return self._if(test("and", _WORKS, test("not", condition)), ir.Assign(_IDLE, reason))

    def block(self, block: list[ir.Stmt], reasons: _Reasons) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        guard = None
        for node in block:
            if self.waits(node):
                result += self._together(node, reasons)
                guard = None
                continue
            if guard is None:
                result.append(guard := self._if(_WORKS))
            if _jumps_out(node):
                guard.then.extend(self._without_jumps(node, reasons))
                guard = None
            else:
                guard.then.append(node)
        return result

    def _without_jumps(self, node: ir.Stmt, reasons: _Reasons) -> list[ir.Stmt]:
        if isinstance(node, ir.If):
            return [ir.map_blocks(node, lambda branch: self.block(branch, reasons))]
        if isinstance(node, (ir.For, ir.Loop)):
            return [ir.map_blocks(node, self._without_returns)]
        if isinstance(node, ir.Return):
            return [*map(ir.Assign, self.results, node.values), ir.Assign(_IDLE, _RETURNED)]
        assert isinstance(node, ir.Jump)
        return [ir.Assign(_IDLE, reasons[node])]

    def _without_returns(self, block: list[ir.Stmt]) -> list[ir.Stmt]:
        """For the body of a loop that has no barrier, which a thread may leave by itself."""
        result: list[ir.Stmt] = []
        for node in block:
            if not _returns(node):
                result.append(node)
            elif isinstance(node, ir.If):
                result.append(ir.map_blocks(node, self._without_returns))
            else:
                leave = ir.BREAK if isinstance(node, ir.Return) else self._if(_RESTS, ir.BREAK)
                result += [*self._without_jumps(node, {}), leave]
        return result

    def _together(self, node: ir.Stmt, reasons: _Reasons) -> list[ir.Stmt]:
        if isinstance(node, ir.Call):
            arguments = (*node.arguments, select(_WORKS, _AT_WORK, _RETURNED))
            return [replace(node, arguments=arguments)]
        if isinstance(node, ir.Effect):
            word, abstains = ("or", _RESTS) if node.name == "syncthreads_and" else ("and", _WORKS)
            return [ir.map_inputs(node, lambda vote: test(word, abstains, vote))]
        if isinstance(node, ir.If):
            aside = next(self._reasons)
            return [
                self._unless(node.test, aside),
                *self.block(node.then, reasons),
                ir.Assign(_IDLE, _switch(aside, _AT_WORK, _switch(_AT_WORK, aside))),
                *self.block(node.otherwise, reasons),
                ir.Assign(_IDLE, _switch(aside, _AT_WORK)),
            ]
        assert isinstance(node, (ir.For, ir.Loop))
        return self._loop(node)

    def _loop(self, node: ir.For | ir.Loop) -> list[ir.Stmt]:
        """It goes on while any thread is at work in it."""
        broke, continued = next(self._reasons), next(self._reasons)
        anyone = ir.Var(INT32, "%anyone")
        start: list[ir.Stmt] = []
        body = [
            ir.Effect(anyone, "syncthreads_or", (_WORKS,), self._site),
            self._if(test("not", ir.Cast(BOOL, anyone)), ir.BREAK),
            *self.block(node.body, {ir.BREAK: broke, ir.CONTINUE: continued}),
            ir.Assign(_IDLE, _switch(continued, _AT_WORK)),
        ]
        if isinstance(node, ir.For):
            lap, inside, following = lowering.counting(node)
            start.append(ir.Assign(lap, node.start))
            count = self._if(_WORKS, lowering.next_count(node, lap))
            body = [self._unless(inside, broke), count, *body, ir.Assign(lap, following)]
        return [*start, ir.Loop(body), ir.Assign(_IDLE, _switch(broke, _AT_WORK))]
