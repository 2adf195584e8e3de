"""Finds the conditions on which the first two threads of every block are certain to disagree."""

from __future__ import annotations

import collections
import operator

from warmjit._infer import ir
from warmjit._program.types import rules
from warmjit._program.types.model import BOOL, Scalar

_OPERATIONS = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "and_", "or_", "xor", *rules.COMPARISONS)
    },
    "mod": lambda a, b: a % b if b else 0,
    "not": operator.not_,
}


class Neighbours:
    """Evaluates one function's integers for the threads whose `threadIdx.x` is 0 and 1."""

    def __init__(self, function: ir.Function) -> None:
        writes = collections.Counter(v for node in function.statements for v in ir.targets(node))
        writes.update(function.parameters)
        #: The two values of each variable that is set only once, if they are known.
        self._known: dict[ir.Expr, tuple[int, int]] = {}
        for node in function.body:
            if isinstance(node, ir.Assign) and writes[node.target] == 1:
                if pair := self._evaluate(node.value):
                    self._known[node.target] = pair

    def disagree_on(self, test: ir.Expr) -> bool:
        """Whether a condition is certain to hold in exactly one of the two threads."""
        pair = self._evaluate(test)
        return pair is not None and pair[0] != pair[1]

    def _evaluate(self, node: ir.Expr) -> tuple[int, int] | None:
        kind = node.type
        if not (isinstance(kind, Scalar) and kind.kind in "biu"):
            return None
        if isinstance(node, ir.Const):
            return int(node.value), int(node.value)
        if isinstance(node, ir.Register):
            return (0, 1) if node.full_name == "threadIdx.x" else None
        if isinstance(node, ir.Cast):
            apply = bool if kind is BOOL else int
        elif isinstance(node, ir.Operation) and node.name in _OPERATIONS:
            apply = _OPERATIONS[node.name]
        else:
            return self._known.get(node)
        pairs = [pair for pair in map(self._evaluate, ir.operands(node)) if pair]
        if len(pairs) < len(ir.operands(node)):
            return None
        first, second = map(apply, *pairs)
        return (first, second) if kind.holds(first) and kind.holds(second) else None
