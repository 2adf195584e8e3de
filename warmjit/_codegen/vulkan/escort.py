"""Keeps the threads that have left a kernel coming to its barriers.

On CUDA such a thread holds up no barrier. On Vulkan every thread of a block must reach each one, or
the device can hang. So in a kernel where some might not, nothing jumps past a barrier. A thread
notes why it is idle, skips all other work, and goes wherever the rest of its block goes.
"""

from __future__ import annotations

import itertools

from warmjit._codegen.passes import divergence
from warmjit._codegen.vulkan import lowering
from warmjit._infer import ir
from warmjit._infer.values import select, test
from warmjit._program.types.model import BOOL, INT32

#: Why the thread is idle. Each branch and jump has a reason of its own, which ends where it leads.
_IDLE = ir.Var(INT32, "%idle")
_AT_WORK, _RETURNED = ir.Const(INT32, 0), ir.Const(INT32, 1)
_WORKS, _RESTS = test("eq", _IDLE, _AT_WORK), test("ne", _IDLE, _AT_WORK)

_Reasons = dict[ir.Jump, ir.Const]


def escorted(root: ir.Function) -> ir.Function:
    """`root` has been lowered, and has a barrier."""
    site = next(effect.site for effect in ir.effects(root) if divergence.is_barrier(effect))
    done: dict[ir.Function, ir.Function] = {}
    for old in ir.functions(root):
        function = _Function(old, done, site)
        if any(map(function.waits, old.body)):
            body = [*function.block(old.body, {}), ir.Return(function.results, site)]
            parameters = old.parameters + [_IDLE] * (old is not root)
            done[old] = lowering.rebuilt(old, parameters, old.results, body)
    return done[root]


def _switch(old: ir.Const, new: ir.Const, otherwise: ir.Expr = _IDLE) -> ir.Expr:
    return select(test("eq", _IDLE, old), new, otherwise)


def _returns(node: ir.Stmt) -> bool:
    return any(isinstance(each, ir.Return) for each in ir.statements([node]))


def _jumps_out(node: ir.Stmt) -> bool:
    if isinstance(node, ir.If):
        return any(map(_jumps_out, node.then + node.otherwise))
    return isinstance(node, ir.Jump) or _returns(node)


class _Function:
    def __init__(
        self, function: ir.Function, done: dict[ir.Function, ir.Function], site: ir.Site
    ) -> None:
        self.results = tuple(ir.Var(k, f"%result{n}") for n, k in enumerate(function.results))
        self._done = done
        self._site = site
        self._reasons = (ir.Const(INT32, number) for number in itertools.count(2))

    def waits(self, node: ir.Stmt) -> bool:
        return any(
            each.function in self._done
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
            then, otherwise = self.block(node.then, reasons), self.block(node.otherwise, reasons)
            return [ir.If(node.test, then, otherwise, node.site)]
        if isinstance(node, (ir.For, ir.Loop)):
            return [node._replace(body=self._without_returns(node.body))]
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
                then, otherwise = map(self._without_returns, (node.then, node.otherwise))
                result.append(ir.If(node.test, then, otherwise, node.site))
            else:
                leave = ir.BREAK if isinstance(node, ir.Return) else self._if(_RESTS, ir.BREAK)
                result += [*self._without_jumps(node, {}), leave]
        return result

    def _together(self, node: ir.Stmt, reasons: _Reasons) -> list[ir.Stmt]:
        if isinstance(node, ir.Call):
            arguments = (*node.arguments, select(_WORKS, _AT_WORK, _RETURNED))
            return [ir.Call(node.targets, self._done[node.function], arguments)]
        if isinstance(node, ir.Effect):
            word, abstains = ("or", _RESTS) if node.name == "syncthreads_and" else ("and", _WORKS)
            return [node._replace(operands=tuple(test(word, abstains, v) for v in node.operands))]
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
