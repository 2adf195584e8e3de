"""Hooks that change the code which numba generates. They apply `overflow` and `folding`.

They act on the functions that are compiled by warmjit's rules, which `session` describes.
"""

from __future__ import annotations

from typing import Any

from warmjit._numba.compiler import folding, hiding, overflow
from warmjit._numba.compiler.hooks import CompilerHooks
from warmjit._numba.compiler.numba_ir import TypedBody
from warmjit._numba.compiler.session import CompilationSession
from warmjit._program.vocabulary import AS_VARIABLE

HOOKS = CompilerHooks()

#: Marks the sum that numba writes for a literal negative bound of a slice under `parallel=True`.
#: For `x[-8:]` on six items that sum is -2, which would count from the end a second time.
_SLICE_BOUND = "is_slice_bound"


class _Adjustments:
    """What warmjit changes in the lowering of one function."""

    def __init__(self, lower: Any) -> None:
        body = TypedBody(lower)
        self.never_overflowing = overflow.never_overflowing(body, lower.context.enable_boundscheck)
        self.hidden = {} if lower.context.fastmath else folding.hidden_operands(body)


@HOOKS.in_session("numba.core.lowering:Lower.lower_function_body")
def _lower_body(session: CompilationSession, original: Any, lower: Any) -> Any:
    code = lower.func_ir.func_id.code
    if session.has_our_rules or AS_VARIABLE in (*code.co_names, *code.co_freevars):
        lower.adjustments = _Adjustments(lower)
    return original(lower)


@HOOKS.replaces("numba.core.lowering:Lower.lower_inst")
def _lower_statement(original: Any, lower: Any, statement: Any) -> Any:
    """Lower a statement, with the operands that `folding` chose hidden from LLVM."""
    names = hasattr(lower, "adjustments") and lower.adjustments.hidden.get(id(statement))
    if not names:
        return original(lower, statement)
    load = lower.loadvar

    def load_hidden(name: str) -> Any:
        value = load(name)
        if name not in names:
            return value
        return hiding.hide(lower.context, lower.builder, lower.typeof(name), value)

    lower.loadvar = load_hidden
    try:
        return original(lower, statement)
    finally:
        del lower.loadvar


@HOOKS.replaces("numba.core.lowering:Lower.lower_binop")
def _lower_operator(original: Any, lower: Any, kind: Any, expression: Any, operation: Any) -> Any:
    """Lower a binary operator. Apply `overflow`, and clamp a marked slice bound at 0."""
    result = original(lower, kind, expression, operation)
    if not hasattr(lower, "adjustments"):
        return result
    builder = lower.builder
    result = overflow.adjust(builder, result, id(expression) in lower.adjustments.never_overflowing)
    if _SLICE_BOUND in expression._kws:
        zero = result.type(0)
        return builder.select(builder.icmp_signed("<", result, zero), zero, result)
    return result


@HOOKS.in_session("numba.parfors.array_analysis:ArrayAnalysis.gen_explicit_neg")
def _mark_slice_bound(session: CompilationSession, original: Any, *args: Any) -> Any:
    *_, statements, _ = args
    result = original(*args)
    setattr(statements[-1].value, _SLICE_BOUND, True)
    return result


@HOOKS.in_session(
    "numba.cpython.numbers:_int_arith_flags", "numba.np.math.numbers:_int_arith_flags"
)
def _overflow_flags(session: CompilationSession, original: Any, kind: Any) -> Any:
    """Drop numba's promise to LLVM that signed arithmetic never overflows."""
    return [] if session.has_our_rules else original(kind)


@HOOKS.in_session("numba.core.generators:LowerYield.__init__")
def _sort_live_variables(
    session: CompilationSession, original: Any, self: Any, lower: Any, point: Any, live_vars: Any
) -> None:
    original(self, lower, point, sorted(live_vars))  # A set's order would follow the hash seed.
