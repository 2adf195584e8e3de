"""Keeps the careful form of an array assignment only where its two sides could overlap."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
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


@ir.kernel_pass
def resolve(root: ir.Function, strided: Collection[ir.Var], general: bool) -> Resolved:
    """Chooses a branch of each such test. `strided` are the arrays that are not contiguous.

    With `general`, it assumes nothing.
    """
    functions = ir.functions(root)
    if not any(ir.is_overlap_risk(node) for each in functions for node in each.statements):
        return Resolved(root, set(), set())
    chooser = _Chooser(writes.overlap_risks(root), strided, general)
    function = ir.rewrite_functions(root, chooser.rewrite)
    return Resolved(function, chooser.apart, chooser.nested)


class _Chooser:
    def __init__(
        self, risks: dict[int, set[writes.Risk]], strided: Collection[ir.Var], general: bool
    ) -> None:
        self.apart: set[frozenset[ir.Var]] = set()
        self.nested: set[ir.Var] = set()
        self._risks = risks
        self._strided = strided
        self._general = general

    def rewrite(self, function: ir.Function, _is_root: bool) -> ir.Function:
        """Return the function with one branch of each test, and the staging buffers they use."""
        body = ir.rewrite_statements(function.body, self._chosen_branch)
        used = (each for each in ir.expressions_in(body) if isinstance(each, ir.Buffer))
        staging = dict.fromkeys(buffer for buffer in used if buffer.key == ir.STAGING)
        return replace(function, body=body, buffers=[*function.buffers, *staging])

    def _chosen_branch(self, node: ir.Stmt) -> ir.Block | None:
        if not (isinstance(node, ir.If) and ir.is_overlap_risk(node)):
            return None
        branch = node.then if self._needs_care(node) else node.otherwise
        return ir.rewrite_statements(branch, self._chosen_branch)

    def _needs_care(self, node: ir.If) -> bool:
        """If the answer is no only because of an assumption, that assumption is noted."""
        apart, nested = set(), set()
        for target, source in self._risks.get(id(node.test), ()):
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
