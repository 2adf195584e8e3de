"""Writes an expression in terms of what held some statements earlier, to evaluate it there."""

from __future__ import annotations

from collections.abc import Iterable

from warmjit._codegen.vulkan import maths
from warmjit._infer import ir

#: Of an expression, once the variables that those statements set are written out in it.
_MAX_NODES = 64


class Foresight:
    def __init__(self, changed: Iterable[ir.Var] = ()) -> None:
        """`changed` are the variables whose earlier values are of no use."""
        self._changed = set(changed)
        self._known: dict[ir.Var, ir.Expr] = {}

    def copy(self) -> Foresight:
        other = Foresight(self._changed)
        other._known = dict(self._known)
        return other

    def input_of(self, node: ir.Assign | ir.Load | ir.If) -> ir.Expr | None:
        """Its value, address or test, if that is cheap and certain. It must be the next one."""
        (given,) = ir.inputs(node)
        if not ir.variables([given]) & self._changed <= self._known.keys():
            return None
        whole = ir.substitute(given, self._known)
        parts = ir.expressions([whole])
        return None if len(parts) > _MAX_NODES or any(map(maths.is_long, parts)) else whole

    def follow(self, node: ir.Stmt) -> None:
        """Takes note of the next statement."""
        value = self.input_of(node) if isinstance(node, ir.Assign) else None
        for target in ir.targets_in([node]):
            self._changed.add(target)
            self._known.pop(target, None)
            if value:
                self._known[target] = value
