"""Compiles calls of `as_variable`, and removes those where numba needs a literal.

The specializer wraps each constant in that call.
To numba, `as_variable(8)` is an int64 like any other, and to LLVM it is 8. But some code compiles
only with a literal: a field of a record, the step of a `prange`, an overload that asks for one.
Such code has no unspecialized form to differ from. So when a compile fails, it is tried again with
literals, and only those that it cannot do without are kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from numba.core import errors, imputils, ir, ir_utils, types
from numba.core.typing import templates

from warmjit._numba.compiler.hooks import CompilerHooks
from warmjit._numba.compiler.pipeline import plain_type
from warmjit._program.vocabulary import AS_VARIABLE, as_variable

HOOKS = CompilerHooks()

#: One call of `as_variable`: the code that holds it, and its number there.
Site = tuple[CodeType, int]


def register() -> None:
    """Tell numba how to type and lower `as_variable`, and that it has no side effect."""
    templates.infer_global(as_variable)(_AsVariable)
    imputils.lower_builtin(as_variable, types.Any)(_lower)
    ir_utils.remove_call_handlers.append(_has_no_effect)


class _AsVariable(templates.AbstractTemplate):  # type: ignore[misc]
    """The typing rule of `as_variable`."""

    def generic(self, args: Any, kws: Any) -> Any:
        """Return a signature that takes and returns the argument's type without literals."""
        kind = plain_type(args[0])
        return kind(kind)


def _lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return imputils.impl_ret_borrowed(context, builder, signature.return_type, args[0])


def _has_no_effect(value: Any, lives: Any, callee: list[Any]) -> bool:
    """Whether a call is of `as_variable`, which numba may move to fuse two parallel loops."""
    return len(callee) == 1 and callee[0] is as_variable


@dataclass
class _Attempts:
    """The compiles of one function, with more or fewer literals."""

    literals: frozenset[Site] = frozenset()
    #: The line of each site met so far, in the function and in what numba inlines into it.
    lines: dict[Site, int] = field(default_factory=dict)


#: One for each function that numba is compiling, innermost last. Its compiler lock guards the list.
_compiling: list[_Attempts] = []


# Neither of these two hooks changes anything for code that does not call `as_variable`.
@HOOKS.replaces("numba.core.interpreter:Interpreter.interpret")
def _interpret_with_literals(interpret: Any, self: Any, bytecode: Any) -> Any:
    """Translate bytecode to IR, without the calls that this attempt replaces by literals."""
    function = interpret(self, bytecode)
    code = bytecode.func_id.code
    if _compiling and AS_VARIABLE in (*code.co_names, *code.co_freevars):
        attempts = _compiling[-1]
        for number, call in enumerate(_calls(function)):
            attempts.lines[code, number] = call.loc.line
            if (code, number) in attempts.literals:
                call.value = call.value.args[0]
        function._definitions = ir_utils.build_definitions(function.blocks)
    return function


def _calls(function: Any) -> list[Any]:
    """Return the assignments whose value is a call of `as_variable`."""
    assignments = [a for block in function.blocks.values() for a in block.find_insts(ir.Assign)]
    holders = {
        each.target.name
        for each in assignments
        if isinstance(each.value, (ir.Global, ir.FreeVar)) and each.value.name == AS_VARIABLE
    }
    return [
        each
        for each in assignments
        if isinstance(each.value, ir.Expr) and each.value.op == "call"
        if each.value.func.name in holders
    ]


@HOOKS.replaces("numba.core.compiler:CompilerBase.compile_extra")
def _compile_with_fewest_literals(compile_extra: Any, pipeline: Any, function: Any) -> Any:
    """Compile a function. After each failure, make literals of the constants on the bad line."""
    state, attempts = pipeline.state, _Attempts()
    arguments = (state.typingctx, state.targetctx, state.library, state.args, state.return_type)

    def attempt(literals: frozenset[Site]) -> Any:
        """Return the compile result, or the error that other literals might avoid."""
        attempts.literals = literals
        # A pipeline can run only once.
        fresh = type(pipeline)(*arguments, state.flags, state.locals) if literals else pipeline
        try:
            return compile_extra(fresh, function)
        except Exception as error:  # An overload that expects a literal can raise anything.
            if not attempts.lines or isinstance(error, (errors.ForceLiteralArg, Warning)):
                raise
            return error

    _compiling.append(attempts)
    try:
        literals: frozenset[Site] = frozenset()
        while isinstance(result := attempt(literals), Exception):
            others = [site for site in attempts.lines if site not in literals]
            if not others:
                raise result
            line = getattr(getattr(result, "loc", None), "line", None)
            literals |= {site for site in others if attempts.lines[site] == line} or set(others)
        suspects = [site for site in attempts.lines if site in literals]
        return _without_needless(suspects, result, attempt)
    finally:
        _compiling.pop()


def _without_needless(
    sites: Sequence[Site], result: Any, attempt: Callable[[frozenset[Site]], Any]
) -> Any:
    """Given the `result` of compiling with all of `sites`, find the needed ones by bisection."""
    literals, groups = frozenset(sites), [sites] if sites else []
    while groups:
        group = groups.pop()
        fewer = literals.difference(group)
        if fewer and not isinstance(outcome := attempt(fewer), Exception):
            literals, result = fewer, outcome
        elif len(group) > 1:
            groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return result
