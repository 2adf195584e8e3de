"""Rewrites an expression in terms of earlier values, so that it can be evaluated earlier."""

from __future__ import annotations

from collections.abc import Iterable

from warmjit._codegen.vulkan import maths
from warmjit._infer import ir

#: The most nodes that an expression may have after substitution.
_MAX_NODES = 64


class ForwardSubstitution:
    """The value of each variable that has been assigned, in terms of the values at the start."""

    def __init__(self, changed: Iterable[ir.Var] = ()) -> None:
        """`changed` are the variables whose values at the start must not be used."""
        self._changed = set(changed)
        self._known: dict[ir.Var, ir.Expr] = {}

    def copy(self) -> ForwardSubstitution:
        """Return an independent copy, with which to follow one branch."""
        other = ForwardSubstitution(self._changed)
        other._known = dict(self._known)
        return other

    def input_of(self, node: ir.Assign | ir.Load | ir.If) -> ir.Expr | None:
        """Return the next statement's value, address or test, as an expression for the start.

        Return None if there is no such expression, or if it would be costly to evaluate twice.
        """
        (given,) = ir.inputs(node)
        if not ir.variables([given]) & self._changed <= self._known.keys():
            return None
        whole = ir.substitute(given, self._known)
        parts = ir.expressions([whole])
        return None if len(parts) > _MAX_NODES or any(map(maths.is_long, parts)) else whole

    def follow(self, node: ir.Stmt) -> None:
        """Take account of the next statement."""
        value = self.input_of(node) if isinstance(node, ir.Assign) else None
        for target in ir.targets_in([node]):
            self._changed.add(target)
            self._known.pop(target, None)
            if value:
                self._known[target] = value
