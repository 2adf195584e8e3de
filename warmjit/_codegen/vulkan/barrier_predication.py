"""Predicates a kernel's control flow, so that all threads of a block reach every barrier.

On CUDA, a thread that has returned holds up no barrier. On Vulkan, every thread of a block must
reach each barrier, or the device can hang. So in a kernel where some threads might miss one,
nothing jumps past a barrier. Instead a thread records why it is idle, skips all other work, and
follows the rest of its block through the barriers.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from warmjit._codegen.passes import divergence
from warmjit._codegen.vulkan import lowering
from warmjit._infer import ir
from warmjit._infer.values import select, test
from warmjit._program.types.model import BOOL, INT32

#: Why the thread is idle, or 0 if it is active. Each branch and each jump has a reason of its own,
#: which is cleared where the thread would have resumed.
_IDLE = ir.Var(INT32, "idle reason")
_ACTIVE, _RETURNED = ir.Const(INT32, 0), ir.Const(INT32, 1)
_IS_ACTIVE, _IS_IDLE = test("eq", _IDLE, _ACTIVE), test("ne", _IDLE, _ACTIVE)

_Reasons = dict[ir.Jump, ir.Const]


@ir.kernel_pass
def predicated(root: ir.Function) -> ir.Function:
    """Return the kernel with every function that contains a barrier predicated.

    `root` must be lowered, and have a barrier. Each predicated device function gets one more
    parameter, which says whether the calling thread is idle.
    """
    site = next(effect.site for effect in ir.effects(root) if divergence.is_barrier(effect))
    with_barriers: set[ir.Function] = set()

    def rewrite(old: ir.Function, is_root: bool) -> ir.Function:
        function = _Predicator(old, with_barriers, site)
        if not any(map(function.has_barrier, old.body)):
            return old
        body = [*function.block(old.body, {}), ir.Return(function.results, site)]
        parameters = old.parameters if is_root else [*old.parameters, _IDLE]
        new = replace(old, parameters=parameters, body=body)
        with_barriers.add(new)
        return new

    return ir.rewrite_functions(root, rewrite)


def _switch(old: ir.Const, new: ir.Const, otherwise: ir.Expr = _IDLE) -> ir.Expr:
    """Return an expression that is `new` if the idle reason is `old`."""
    return select(test("eq", _IDLE, old), new, otherwise)


def _returns(node: ir.Stmt) -> bool:
    return any(isinstance(each, ir.Return) for each in ir.statements([node]))


def _jumps_out(node: ir.Stmt) -> bool:
    outside_loops = ir.statements([node], into_loops=False)
    return any(isinstance(each, ir.Jump) for each in outside_loops) or _returns(node)


class _Predicator:
    """Rewrites the blocks of one function."""

    def __init__(
        self, function: ir.Function, with_barriers: set[ir.Function], site: ir.Site
    ) -> None:
        self.results = tuple(ir.Var(k, f"result {n}") for n, k in enumerate(function.results))
        self._with_barriers = with_barriers
        self._site = site
        self._reasons = (ir.Const(INT32, number) for number in itertools.count(2))

    def has_barrier(self, node: ir.Stmt) -> bool:
        """Whether a statement contains a barrier, or calls a function that does."""
        return any(
            each.function in self._with_barriers
            if isinstance(each, ir.Call)
            else divergence.is_barrier(each)
            for each in ir.statements([node])
        )

    def _if(self, condition: ir.Expr, *then: ir.Stmt) -> ir.If:
        return ir.If(condition, list(then), [], self._site)

    def _unless(self, condition: ir.Expr, reason: ir.Const) -> ir.Stmt:
        """Return a statement that makes an active thread idle, unless a condition holds."""
        return self._if(test("and", _IS_ACTIVE, test("not", condition)), ir.Assign(_IDLE, reason))

    def block(self, block: list[ir.Stmt], reasons: _Reasons) -> list[ir.Stmt]:
        """Return a block in which only active threads run the statements between the barriers.

        `reasons` has the idle reasons for a `break` and a `continue` of the innermost loop.
        """
        result: list[ir.Stmt] = []
        branch = None
        for node in block:
            if self.has_barrier(node):
                result += self._with_barrier(node, reasons)
                branch = None
                continue
            if branch is None:
                result.append(branch := self._if(_IS_ACTIVE))
            if _jumps_out(node):
                branch.then.extend(self._without_jumps(node, reasons))
                branch = None
            else:
                branch.then.append(node)
        return result

    def _without_jumps(self, node: ir.Stmt, reasons: _Reasons) -> list[ir.Stmt]:
        """Return a statement that has no barrier, with its outward jumps turned into idling."""
        if isinstance(node, ir.If):
            return [ir.map_blocks(node, lambda inner: self.block(inner, reasons))]
        if isinstance(node, (ir.For, ir.Loop)):
            return [ir.map_blocks(node, self._without_returns)]
        if isinstance(node, ir.Return):
            return [*map(ir.Assign, self.results, node.values), ir.Assign(_IDLE, _RETURNED)]
        assert isinstance(node, ir.Jump)
        return [ir.Assign(_IDLE, reasons[node])]

    def _without_returns(self, block: list[ir.Stmt]) -> list[ir.Stmt]:
        """Rewrite the body of a loop without a barrier, so that a `return` idles and breaks."""
        result: list[ir.Stmt] = []
        for node in block:
            if not _returns(node):
                result.append(node)
            elif isinstance(node, ir.If):
                result.append(ir.map_blocks(node, self._without_returns))
            else:
                leave = ir.BREAK if isinstance(node, ir.Return) else self._if(_IS_IDLE, ir.BREAK)
                result += [*self._without_jumps(node, {}), leave]
        return result

    def _with_barrier(self, node: ir.Stmt, reasons: _Reasons) -> list[ir.Stmt]:
        """Return a statement that contains a barrier, in a form that idle threads run too."""
        if isinstance(node, ir.Call):
            arguments = (*node.arguments, select(_IS_ACTIVE, _ACTIVE, _RETURNED))
            return [replace(node, arguments=arguments)]
        if isinstance(node, ir.Effect):
            word, abstains = (
                ("or", _IS_IDLE) if node.name == "syncthreads_and" else ("and", _IS_ACTIVE)
            )
            return [ir.map_inputs(node, lambda vote: test(word, abstains, vote))]
        if isinstance(node, ir.If):
            other_branch = next(self._reasons)
            return [
                self._unless(node.test, other_branch),
                *self.block(node.then, reasons),
                ir.Assign(_IDLE, _switch(other_branch, _ACTIVE, _switch(_ACTIVE, other_branch))),
                *self.block(node.otherwise, reasons),
                ir.Assign(_IDLE, _switch(other_branch, _ACTIVE)),
            ]
        assert isinstance(node, (ir.For, ir.Loop))
        return self._loop(node)

    def _loop(self, node: ir.For | ir.Loop) -> list[ir.Stmt]:
        """Return a loop that the whole block repeats while any of its threads is active in it."""
        broke, continued = next(self._reasons), next(self._reasons)
        anyone = ir.Var(INT32, "%anyone")
        start: list[ir.Stmt] = []
        body = [
            ir.Effect(anyone, "syncthreads_or", (_IS_ACTIVE,), self._site),
            self._if(test("not", ir.Cast(BOOL, anyone)), ir.BREAK),
            *self.block(node.body, {ir.BREAK: broke, ir.CONTINUE: continued}),
            ir.Assign(_IDLE, _switch(continued, _ACTIVE)),
        ]
        if isinstance(node, ir.For):
            induction, inside, following = lowering.counter_of(node)
            start.append(ir.Assign(induction, node.start))
            count = self._if(_IS_ACTIVE, lowering.assign_counter(node, induction))
            body = [self._unless(inside, broke), count, *body, ir.Assign(induction, following)]
        return [*start, ir.Loop(body), ir.Assign(_IDLE, _switch(broke, _ACTIVE))]
