"""Applies `overflow` and `folding` as numba lowers each statement.

Adopted functions and numba's own keep numba's meaning, even where they call a function of ours.
"""

from __future__ import annotations

from typing import Any

from numba.core.lowering import Lower

from warmjit._numba.compiler import folding, numba_hooks, overflow, world
from warmjit._numba.compiler.hooks import everywhere
from warmjit._numba.compiler.numba_ir import Body
from warmjit._program.vocabulary import AS_VARIABLE

#: Marks the sum that numba writes for a literal negative bound of a slice under `parallel=True`.
#: For `x[-8:]` on six items that is -2, which would count from the end a second time.
SLICE_BOUND = "is_slice_bound"


class _Adjustments:
    """What warmjit changes in the lowering of one function."""

    def __init__(self, lower: Any) -> None:
        body = Body(lower)
        self.never_overflowing = overflow.never_overflowing(body, lower.context.enable_boundscheck)
        self.hidden = {} if lower.context.fastmath else folding.hidden_operands(body)


def _is_ours(lower: Any) -> bool:
    """Whether the function is one of warmjit's, or is compiled for a call from one."""
    here = world.entered()
    if here is None:  # Only a function that is lent to other numba code has our pipeline then.
        return numba_hooks.UNIFIED in (lower.metadata or ())
    code = lower.func_ir.func_id.code
    is_specialized = AS_VARIABLE in (*code.co_names, *code.co_freevars)
    return is_specialized or world.ADOPTED not in here.settings


@everywhere(Lower, "lower_function_body")
def _function_body(method: Any, lower: Any) -> Any:
    if _is_ours(lower):
        lower.adjustments = _Adjustments(lower)
    return method(lower)


@everywhere(Lower, "lower_inst")
def _statement(method: Any, lower: Any, statement: Any) -> Any:
    names = hasattr(lower, "adjustments") and lower.adjustments.hidden.get(id(statement))
    if not names:
        return method(lower, statement)
    load = lower.loadvar

    def load_hidden(name: str) -> Any:
        value = load(name)
        if name not in names:
            return value
        return numba_hooks.hide(lower.context, lower.builder, lower.typeof(name), value)

    lower.loadvar = load_hidden
    try:
        return method(lower, statement)
    finally:
        del lower.loadvar


@everywhere(Lower, "lower_binop")
def _binary(method: Any, lower: Any, kind: Any, expression: Any, operation: Any) -> Any:
    result = method(lower, kind, expression, operation)
    if not hasattr(lower, "adjustments"):
        return result
    builder = lower.builder
    result = overflow.adjust(builder, result, id(expression) in lower.adjustments.never_overflowing)
    if SLICE_BOUND in expression._kws:
        zero = result.type(0)
        return builder.select(builder.icmp_signed("<", result, zero), zero, result)
    return result
