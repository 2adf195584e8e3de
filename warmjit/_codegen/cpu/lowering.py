"""Applies `overflow` and `folding` as numba lowers each statement.

Adopted functions, and all code outside a world, keep numba's own meaning.
"""

from __future__ import annotations

from typing import Any

from warmjit._codegen.cpu import folding, numba_hooks, overflow
from warmjit._codegen.cpu.numba_ir import Body

#: Marks the sum that numba writes for a literal negative bound of a slice under `parallel=True`.
#: For `x[-8:]` on six items that is -2, which would count from the end a second time.
SLICE_BOUND = "is_slice_bound"


class Adjustments:
    """What warmjit changes in the lowering of one function."""

    def __init__(self, lower: Any) -> None:
        body = Body(lower)
        self._lower = lower
        self._unwrapped = overflow.never_overflowing(body, lower.context.enable_boundscheck)
        self._hidden = {} if lower.context.fastmath else folding.hidden_operands(body)

    def statement(self, method: Any, statement: Any) -> None:
        """Lower a statement with numba's `method`, hiding the operands that must be hidden."""
        lower, names = self._lower, self._hidden.get(id(statement))
        if not names:
            method(lower, statement)
            return
        load = lower.loadvar

        def load_hidden(name: str) -> Any:
            value = load(name)
            if name not in names:
                return value
            return numba_hooks.hide(lower.context, lower.builder, lower.typeof(name), value)

        lower.loadvar = load_hidden
        try:
            method(lower, statement)
        finally:
            del lower.loadvar

    def binary(self, expression: Any, result: Any) -> Any:
        """The result of a binary operator, given the one that numba has lowered."""
        builder = self._lower.builder
        result = overflow.adjust(builder, result, id(expression) in self._unwrapped)
        if SLICE_BOUND in expression._kws:
            zero = result.type(0)
            return builder.select(builder.icmp_signed("<", result, zero), zero, result)
        return result
