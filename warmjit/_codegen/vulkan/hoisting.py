"""Moves loads up, ahead of the branches before them, so that their delays overlap.

A driver moves no load past a branch, and there are some in every division and maths function. A
load keeps its condition, so a thread reads nothing that it would not have read.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from warmjit._codegen.vulkan import maths, quads
from warmjit._codegen.vulkan.foresight import Foresight
from warmjit._infer import ir
from warmjit._program.types.model import BOOL

#: Of a run of statements. Each holds a register until it is used.
_MAX_LOADS = 12

#: What can go ahead of a run, and what is then left of it.
_Parts = tuple[list[ir.Stmt], list[ir.Stmt]]


@ir.kernel_pass
def hoisted(root: ir.Function, is_steady: Callable[[ir.Expr], bool]) -> ir.Function:
    """`is_steady` tells whether an address lies in an array that the kernel never writes to."""
    numbers = itertools.count()

    def variable(kind: ir.Kind) -> ir.Var:
        return ir.Var(kind, f"early {next(numbers)}")

    def rewritten(block: list[ir.Stmt]) -> list[ir.Stmt]:
        marks = (n for n, node in enumerate(block) if isinstance(node, ir.VectorHint))
        in_quads = {mark + 1 + item for mark in marks for item in range(quads.WIDTH)}
        result: list[ir.Stmt] = []
        for is_run, pairs in itertools.groupby(
            enumerate(block), lambda pair: pair[0] not in in_quads and _is_plain(pair[1])
        ):
            nodes = [node for _, node in pairs]
            nodes = [ir.map_blocks(node, rewritten) for node in nodes]
            result += _Run(is_steady, variable).rewritten(nodes) if is_run else nodes
        return result

    return replace(root, body=rewritten(root.body))


def _is_plain(node: ir.Stmt) -> bool:
    """Whether a thread that gets to it is sure to get past it, and soon."""
    return all(isinstance(s, (ir.Assign, ir.Load, ir.Store, ir.If)) for s in ir.statements([node]))


def _branches(node: ir.Stmt) -> bool:
    return isinstance(node, ir.If) or any(map(maths.is_long, ir.expressions(ir.inputs(node))))


class _Run:
    def __init__(
        self, is_steady: Callable[[ir.Expr], bool], variable: Callable[[ir.Kind], ir.Var]
    ) -> None:
        self._is_steady = is_steady
        self._variable = variable
        self._count = 0
        self._has_branched = self._pays = False

    def rewritten(self, run: list[ir.Stmt]) -> list[ir.Stmt]:
        """As it was, unless a branch lies between two of the loads."""
        early, late = self._block(run, Foresight(), enters=True)
        return early + late if self._pays else run

    def _block(self, block: list[ir.Stmt], foresight: Foresight, enters: bool = False) -> _Parts:
        """With `enters`, it looks into branches, though not into theirs."""
        early: list[ir.Stmt] = []
        late: list[ir.Stmt] = []
        for node in block:
            is_if = isinstance(node, ir.If)
            self._has_branched |= self._count > 0 and is_if
            ahead, rest = self._statement(node, foresight) if enters or not is_if else ([], [node])
            early += ahead
            late += rest
            self._has_branched |= self._count > 0 and _branches(node)
            foresight.follow(node)
        return early, late

    def _statement(self, node: ir.Stmt, foresight: Foresight) -> _Parts:
        if self._count == _MAX_LOADS:
            return [], [node]
        if isinstance(node, ir.Load) and self._is_steady(node.address):
            if address := foresight.input_of(node):
                self._count += 1
                self._pays |= self._has_branched
                held = self._variable(node.target.type)
                return [ir.Load(held, address)], [ir.Assign(node.target, held)]
        if isinstance(node, ir.If) and (test := foresight.input_of(node)):
            then, otherwise = (self._block(each, foresight.copy()) for each in ir.blocks(node))
            if then[0] or otherwise[0]:
                holds = self._variable(BOOL)
                early, late = (ir.If(holds, then[n], otherwise[n], node.site) for n in (0, 1))
                return [ir.Assign(holds, test), early], [late]
        return [], [node]
