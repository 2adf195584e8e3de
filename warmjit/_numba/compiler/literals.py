"""Compiles calls of `as_variable`, and removes those where numba needs a literal.

The specializer wraps each constant in that call.
To numba, `as_variable(8)` is an int64 like any other, and to LLVM it is 8. But some code compiles
only with a literal: a field of a record, the step of a `prange`, an overload that asks for one.
Such code has no unspecialized form to differ from. So when a compile fails, it is tried again with
literals, and only those that it cannot do without are kept.

A callee with constants of its own can be where the literal must come from, as in `items[pick(n)]`.
So an attempt may also call a copy of the callee, which keeps the literals that reach its result.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from numba.core import errors, imputils, ir, ir_utils, types
from numba.core.typing import templates

from warmjit._numba.compiler.clones import Clone
from warmjit._numba.compiler.hooks import CompilerHooks
from warmjit._numba.compiler.pipeline import plain_type
from warmjit._program.vocabulary import AS_VARIABLE, as_variable

HOOKS = CompilerHooks()

#: One call of `as_variable` or one use of a callee: the code that holds it, and its number there.
Site = tuple[CodeType, int]
#: The functions of the copies that return literals where they can.
_returning_literals: weakref.WeakSet[FunctionType] = weakref.WeakSet()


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
    #: The callee at each of those sites that is the use of one.
    callees: dict[Site, Clone] = field(default_factory=dict)

    def sites(self) -> list[Site]:
        """Return the sites at which a literal could take the place of a variable."""
        callees = self.callees
        return [s for s in self.lines if s not in callees or _could_return_literal(callees[s])]


#: One for each function that numba is compiling, innermost last. Its compiler lock guards the list.
_compiling: list[_Attempts] = []


# Neither of these two hooks changes anything for code that does not lead to `as_variable`.
@HOOKS.replaces("numba.core.interpreter:Interpreter.interpret")
def _interpret_with_literals(interpret: Any, self: Any, bytecode: Any) -> Any:
    """Translate bytecode to IR, with literals at the sites that this attempt has chosen."""
    function = interpret(self, bytecode)
    if not _compiling:
        return function
    attempts, code = _compiling[-1], bytecode.func_id.code
    for number, assignment in enumerate(_site_assignments(function)):
        site, value = (code, number), assignment.value
        attempts.lines[site] = assignment.loc.line
        is_callee = isinstance(value, (ir.Global, ir.FreeVar))
        if is_callee:
            attempts.callees[site] = value.value
        if site in attempts.literals:
            if is_callee:
                value.value = value.value.copy_for("literal result")
                _returning_literals.add(value.value.py_func)
            else:
                assignment.value = value.args[0]
    if attempts.literals:
        function._definitions = ir_utils.build_definitions(function.blocks)
    return function


def _site_assignments(function: Any) -> list[Any]:
    """Return the assignments whose value is a call of `as_variable`, or is a clone."""
    assignments = [a for block in function.blocks.values() for a in block.find_insts(ir.Assign)]
    loads = [each for each in assignments if isinstance(each.value, (ir.Global, ir.FreeVar))]
    holders = {each.target.name for each in loads if each.value.name == AS_VARIABLE}
    calls = [
        each
        for each in assignments
        if isinstance(each.value, ir.Expr) and each.value.op == "call"
        if each.value.func.name in holders
    ]
    return calls + [each for each in loads if type(each.value.value) is Clone]


def _could_return_literal(callee: Clone) -> bool:
    """Whether a callee has compiled, and it or a function that it names has a constant."""
    if not callee._can_compile or not callee.results():
        return False
    clones = [callee]
    for clone in clones:
        function = clone.py_func
        if AS_VARIABLE in (*function.__code__.co_names, *function.__code__.co_freevars):
            return True
        values = [*function.__globals__.values(), *gc.get_referents(*function.__closure__ or ())]
        clones += [each for each in values if type(each) is Clone and each not in clones]
    return False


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
            if isinstance(error, (errors.ForceLiteralArg, Warning)) or not attempts.sites():
                raise
            return error

    _compiling.append(attempts)
    try:
        literals: frozenset[Site] = frozenset()
        while isinstance(result := attempt(literals), Exception):
            others = [site for site in attempts.sites() if site not in literals]
            if not others:
                raise result
            line = getattr(getattr(result, "loc", None), "line", None)
            literals |= {site for site in others if attempts.lines[site] == line} or set(others)
        if function in _returning_literals:
            if found := _with_literal_result(attempts.sites(), result, attempt):
                return found
        suspects = [site for site in attempts.lines if site in literals]
        return _without_needless(suspects, result, attempt)
    finally:
        _compiling.pop()


def _with_literal_result(
    sites: Sequence[Site], ordinary: Any, attempt: Callable[[frozenset[Site]], Any]
) -> Any:
    """Compile with the literals that change the `ordinary` result's type. None if none do."""
    result = attempt(frozenset(sites)) if sites else ordinary
    if isinstance(result, Exception):
        return None
    wanted = result.signature.return_type
    if wanted == ordinary.signature.return_type:
        return None

    def attempt_for_type(literals: frozenset[Site]) -> Any:
        outcome = attempt(literals)
        is_other = not isinstance(outcome, Exception) and outcome.signature.return_type != wanted
        return TypeError(f"the result is no {wanted}") if is_other else outcome

    return _without_needless(sites, result, attempt_for_type)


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
