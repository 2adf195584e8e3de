"""Keeps branches from nesting deeply, since lavapipe ignores every condition past the 80th level.

A driver nests whatever follows a conditional `return` or `continue`, so a long row of them is as
deep as a long chain of `elif`. In a kernel with either, each run of statements gets one branch of
its own, whose condition stands for all those around it.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from warmjit._codegen.vulkan.spirv import too_large
from warmjit._infer import ir
from warmjit._infer.values import TRUE, test
from warmjit._program.types.model import BOOL, INT32

#: The other levels are for the branches inside atomics and the maths library.
_MAX_DEPTH = 56

#: Which jump the thread is amid, if any.
_JUMP = ir.Var(INT32, "%jump")
_NONE, _RETURN, _CONTINUE = (ir.Const(INT32, number) for number in range(3))


def is_too_deep(root: ir.Function) -> bool:
    depths: dict[ir.Function, int] = {}
    for function in ir.functions(root):
        depths[function] = _depth(function.body, depths)
    return depths[root] > _MAX_DEPTH


def _jumps(node: ir.Stmt) -> int:
    """Count the `return` and `continue` statements in a statement that skip what follows it."""
    returns = sum(isinstance(each, ir.Return) for each in ir.statements([node]))
    return returns + sum(each is ir.CONTINUE for each in ir.statements([node], into_loops=False))


def _depth(block: list[ir.Stmt], callees: dict[ir.Function, int]) -> int:
    deepest = level = 0
    for node in block:
        if isinstance(node, ir.Call):
            inner = callees[node.function]
        else:
            inner = max((1 + _depth(each, callees) for each in ir.blocks(node)), default=0)
        deepest = max(deepest, level + inner)
        level += _jumps(node)
    return deepest


@ir.kernel_pass
def flattened(root: ir.Function) -> ir.Function:
    """`root` has been lowered, and is too deep."""
    statements = (node for function in ir.functions(root) for node in function.statements)
    site = next((node.site for node in statements if isinstance(node, (ir.If, ir.For))), None)
    if site:
        root = ir.rewrite_functions(root, lambda each, _: _Function(each, site).flattened())
    if is_too_deep(root):
        raise too_large(f"its loops and calls nest over {_MAX_DEPTH // 2} deep")
    return root


class _Function:
    def __init__(self, function: ir.Function, site: ir.Site) -> None:
        self._function = function
        self._site = site
        self._results = tuple(ir.Var(k, f"kept {n}") for n, k in enumerate(function.results))
        self._flags = (ir.Var(BOOL, f"%taken{number}") for number in itertools.count())

    def flattened(self) -> ir.Function:
        """Return the function with no branch directly within another."""
        block = self._block(self._function.body, TRUE)
        body = [ir.Assign(_JUMP, _NONE), *block, ir.Return(self._results, self._site)]
        return replace(self._function, body=body)

    def _block(self, block: list[ir.Stmt], is_taken: ir.Expr) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        runs, guard = test("and", is_taken, test("eq", _JUMP, _NONE)), None
        for node in block:
            if isinstance(node, ir.If):
                then, otherwise = next(self._flags), next(self._flags)
                result.append(ir.Assign(then, test("and", runs, node.test)))
                result.append(ir.Assign(otherwise, test("and", runs, test("not", then))))
                result += self._block(node.then, then) + self._block(node.otherwise, otherwise)
            else:
                if guard is None:
                    result.append(guard := ir.If(runs, [], [], self._site))
                guard.then.extend(self._plain(node))
            if isinstance(node, ir.If) or _jumps(node):
                guard = None
        return result

    def _plain(self, node: ir.Stmt) -> list[ir.Stmt]:
        if isinstance(node, (ir.For, ir.Loop)):
            leave = ir.If(test("eq", _JUMP, _RETURN), [ir.BREAK], [], self._site)
            body = [*self._block(node.body, TRUE), leave, ir.Assign(_JUMP, _NONE)]
            return [replace(node, body=body)]
        if isinstance(node, ir.Return):
            return [*map(ir.Assign, self._results, node.values), ir.Assign(_JUMP, _RETURN)]
        return [ir.Assign(_JUMP, _CONTINUE) if node is ir.CONTINUE else node]
