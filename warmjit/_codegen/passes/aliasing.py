"""Keeps the careful form of an array assignment only where its two sides could overlap."""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import NamedTuple

from warmjit._codegen.passes import writes
from warmjit._infer import ir


class Resolved(NamedTuple):
    """A kernel without `ir.OVERLAP_RISK` tests, and what it assumes about its parameters."""

    function: ir.Function
    #: The pairs of arrays that must not overlap.
    apart: set[frozenset[ir.Var]]
    #: The arrays whose items must not interleave.
    nested: set[ir.Var]


def resolve(root: ir.Function, strided: Collection[ir.Var], general: bool) -> Resolved:
    """Chooses a branch of each such test. `strided` are the arrays that are not contiguous.

    With `general`, it assumes nothing.
    """
    functions = ir.functions(root)
    if not any(ir.is_overlap_risk(node) for each in functions for node in each.statements):
        return Resolved(root, set(), set())
    chooser = _Chooser(writes.overlap_risks(root), strided, general)
    for function in functions:
        chooser.rewrite(function)
    return Resolved(chooser.done[root], chooser.apart, chooser.nested)


class _Chooser:
    def __init__(
        self, risks: dict[int, set[writes.Risk]], strided: Collection[ir.Var], general: bool
    ) -> None:
        self.done: dict[ir.Function, ir.Function] = {}
        self.apart: set[frozenset[ir.Var]] = set()
        self.nested: set[ir.Var] = set()
        self._risks = risks
        self._strided = strided
        self._general = general

    def rewrite(self, old: ir.Function) -> None:
        new = self.done[old] = copy.copy(old)
        new.body = self._block(old.body)
        new.statements = list(ir.statements(new.body))
        used = ir.expressions(each for node in new.statements for each in ir.inputs(node))
        staging = (each for each in used if isinstance(each, ir.Buffer) and each.key == ir.STAGING)
        new.buffers = [*old.buffers, *dict.fromkeys(staging)]

    def _block(self, block: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for node in block:
            if isinstance(node, ir.If) and ir.is_overlap_risk(node):
                result += self._block(node.then if self._needs_care(node) else node.otherwise)
            elif isinstance(node, ir.If):
                then, otherwise = self._block(node.then), self._block(node.otherwise)
                result.append(ir.If(node.test, then, otherwise, node.site))
            elif isinstance(node, (ir.For, ir.Loop)):
                result.append(node._replace(body=self._block(node.body)))
            elif isinstance(node, ir.Call):
                result.append(node._replace(function=self.done[node.function]))
            else:
                result.append(node)
        return result

    def _needs_care(self, node: ir.If) -> bool:
        """If the answer is no only because of an assumption, that assumption is noted."""
        apart, nested = set(), set()
        for target, source in self._risks.get(id(node), ()):
            if source is None:
                if isinstance(target, ir.Var) and target in self._strided:
                    nested.add(target)
            elif target == source or (_is_dynamic(target) and _is_dynamic(source)):
                return True
            elif isinstance(target, ir.Var) and isinstance(source, ir.Var):
                apart.add(frozenset([target, source]))
        if self._general:
            return bool(apart or nested)
        self.apart |= apart
        self.nested |= nested
        return False


def _is_dynamic(origin: writes.Origin) -> bool:
    """All dynamic shared arrays start at the same address."""
    return isinstance(origin, ir.Buffer) and origin.space == "dynamic"
