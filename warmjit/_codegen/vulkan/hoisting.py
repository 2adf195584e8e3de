"""Moves loads ahead of the branches before them, so that their latencies overlap.

A driver moves no load past a branch, and every float division and maths function contains branches.
A hoisted load keeps its condition, so a thread reads nothing that it would not have read. The pass
works on *runs*: sequences of assignments, loads, stores and branches.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from warmjit._codegen.vulkan import load_vectorization, maths
from warmjit._codegen.vulkan.forward_substitution import ForwardSubstitution
from warmjit._infer import ir
from warmjit._program.types.model import BOOL

#: The most loads to hoist from one run. Each one occupies a register until its value is used.
_MAX_LOADS = 12


class _Split(NamedTuple):
    """Some statements, divided into what can go ahead of their run and what stays in place."""

    early: ir.Block
    late: ir.Block


@ir.kernel_pass
def hoisted(root: ir.Function, is_read_only: Callable[[ir.Expr], bool]) -> ir.Function:
    """Return the kernel with its loads from read-only arrays hoisted.

    `is_read_only` tells whether an address lies in an array that the kernel never writes to.
    """
    numbers = itertools.count()

    def variable(kind: ir.Kind) -> ir.Var:
        return ir.Var(kind, f"early {next(numbers)}")

    def rewritten(block: list[ir.Stmt]) -> list[ir.Stmt]:
        marks = (n for n, node in enumerate(block) if isinstance(node, ir.VectorHint))
        in_vectors = {mark + 1 + item for mark in marks for item in range(load_vectorization.WIDTH)}
        result: list[ir.Stmt] = []
        for is_run, pairs in itertools.groupby(
            enumerate(block), lambda pair: pair[0] not in in_vectors and _is_plain(pair[1])
        ):
            nodes = [node for _, node in pairs]
            nodes = [ir.map_blocks(node, rewritten) for node in nodes]
            result += _RunHoister(is_read_only, variable).rewritten(nodes) if is_run else nodes
        return result

    return replace(root, body=rewritten(root.body))


def _is_plain(node: ir.Stmt) -> bool:
    """Whether a statement can be in a run: it has no loop, jump, call or effect."""
    return all(isinstance(s, (ir.Assign, ir.Load, ir.Store, ir.If)) for s in ir.statements([node]))


def _branches(node: ir.Stmt) -> bool:
    """Whether the SPIR-V for a statement has a branch."""
    return isinstance(node, ir.If) or any(map(maths.is_long, ir.expressions(ir.inputs(node))))


class _RunHoister:
    """Hoists the loads of one run to its start."""

    def __init__(
        self, is_read_only: Callable[[ir.Expr], bool], variable: Callable[[ir.Kind], ir.Var]
    ) -> None:
        self._is_read_only = is_read_only
        self._variable = variable
        self._count = 0
        self._has_branched = self._is_profitable = False

    def rewritten(self, run: list[ir.Stmt]) -> list[ir.Stmt]:
        """Return the run with its loads first, or unchanged if no branch lies between two loads."""
        split = self._block(run, ForwardSubstitution(), enters=True)
        return split.early + split.late if self._is_profitable else run

    def _block(
        self, block: list[ir.Stmt], substitution: ForwardSubstitution, enters: bool = False
    ) -> _Split:
        """Split a block. With `enters`, also split its branches, but not the branches in those."""
        early: list[ir.Stmt] = []
        late: list[ir.Stmt] = []
        for node in block:
            is_if = isinstance(node, ir.If)
            self._has_branched |= self._count > 0 and is_if
            split = _Split([], [node])
            if enters or not is_if:
                split = self._statement(node, substitution)
            early += split.early
            late += split.late
            self._has_branched |= self._count > 0 and _branches(node)
            substitution.follow(node)
        return _Split(early, late)

    def _statement(self, node: ir.Stmt, substitution: ForwardSubstitution) -> _Split:
        """Split a load, or a branch that has loads. Any other statement stays in place."""
        if self._count == _MAX_LOADS:
            return _Split([], [node])
        if isinstance(node, ir.Load) and self._is_read_only(node.address):
            if address := substitution.input_of(node):
                self._count += 1
                self._is_profitable |= self._has_branched
                held = self._variable(node.target.type)
                return _Split([ir.Load(held, address)], [ir.Assign(node.target, held)])
        if isinstance(node, ir.If) and (test := substitution.input_of(node)):
            then, otherwise = (self._block(each, substitution.copy()) for each in ir.blocks(node))
            if then.early or otherwise.early:
                holds = self._variable(BOOL)
                early = ir.If(holds, then.early, otherwise.early, node.site)
                late = ir.If(holds, then.late, otherwise.late, node.site)
                return _Split([ir.Assign(holds, test), early], [late])
        return _Split([], [node])
