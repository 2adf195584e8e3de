"""The entry points of the compiler that uses only numba's public API."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numba

from warmjit._base.compile_limits import run_compiler
from warmjit._base.errors import WarmjitError
from warmjit._numba import loader
from warmjit._numba.arguments import with_snapshots
from warmjit._numba.compiler import errors, signatures
from warmjit._numba.declared import Declared
from warmjit._numba.public import ufuncs
from warmjit._numba.public.units import Site, Unit, UnitBuilder, numba_options, with_originals
from warmjit._program import values
from warmjit._program.freezing import Describer
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import CompileResult, Request
from warmjit._program.types.model import type_of
from warmjit._specialize import narrowing, residual, source
from warmjit._specialize.carrying import PartialApplication

#: No choice of literals avoids these.
_FINAL = (WarmjitError, errors.NeedsLiterals, Warning)


class _Built(NamedTuple):
    """A function that numba has compiled for one signature."""

    root: Unit
    #: numba's compile result.
    result: Any


def compile_request(request: Request) -> CompileResult:
    """Compile a request. The result holds code that is ready to run, and nothing to store."""
    try:
        with errors.translated_errors(request):
            built = _build_with_fewest_literals(request)
            loaded = _runner(request.function, built)
    except errors.NeedsLiterals as needs:
        return CompileResult(literals=needs.args)
    return_type = signatures.plain_type(built.result.signature.return_type)
    signatures.check_result(request.function, return_type)
    own = built.root.residual or residual.specialize(built.root.partial, kernel=False)
    residuals = [(name, unit.residual) for name, unit in built.root.reached() if unit.residual]
    callees = [(name, each) for name, each in residuals if each is not own]
    return CompileResult(
        source=residual.source_text(own, callees) if own else None,
        return_type=values.without_addresses(str(return_type)),
        report=residual.total_counts(each for _, each in residuals),
        loaded=loaded,
    )


def numba_result(request: Request) -> Any:
    """Return numba's own compile result for a request, for people to inspect."""
    with errors.translated_errors(request):
        return _build_with_fewest_literals(request).result


def lend(function: Function, describer: Describer) -> Any:
    """Return the numba type through which code that numba compiles calls a `@jit` function."""

    def build() -> Any:
        program = Program(function, describer)
        snapshot = program.add("function", function.wrapper)[0]
        return UnitBuilder(program).build(PartialApplication(snapshot, {}, {})).numba_type

    return run_compiler(build)


def _runner(function: Function, built: _Built) -> Any:
    """Return what runs the code, as `loader.load` does, or what `ufuncs.make_ufunc` needs."""
    if function.loop:
        py_func, signature = built.root.dispatcher.py_func, built.result.signature
        return ufuncs.pending_loop(py_func, signature, function.loop.layout is not None)
    if loader.ONLY_FOR_C in function.options:
        callback = numba.cfunc(built.result.signature, **numba_options(function))
        made = callback(built.root.dispatcher.py_func)
        return loader.LoadedCode(made.address, {"c": made.address}, (made, built.root), ())
    run = built.result.entry_point
    runner: Any = functools.partial(run)
    kinds = signatures.types_within(built.result.signature.return_type)
    if any(isinstance(kind, numba.types.Dispatcher) for kind in kinds):
        runner = functools.partial(lambda *args: with_originals(run(*args)))
    vars(runner)["unit"] = built.root  # The code can refer to the arrays among its globals.
    return runner


def _build_with_fewest_literals(request: Request) -> _Built:
    """Compile with each constant as a variable, but for those that numba needs as literals.

    Code that needs a literal has no unspecialized form to differ from.
    """
    try:
        return _build(request, UnitBuilder(request.program))
    except _FINAL:
        raise
    except Exception:  # An overload that expects a literal can raise anything.
        functions = [snapshot.function for snapshot in request.program.snapshots]
        if not any(each.specs or each.options["parallel"] for each in functions):
            raise
    everywhere = UnitBuilder(request.program, literals=True)
    built = _build(request, everywhere)
    literals: frozenset[Site] = frozenset(everywhere.sites)
    groups = [everywhere.sites]
    while groups:
        group = groups.pop()
        fewer = literals.difference(group)
        if fewer and (other := _attempt(request, fewer)):
            literals, built = fewer, other
        elif len(group) > 1:
            groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return built


def _attempt(request: Request, literals: frozenset[Site]) -> _Built | None:
    try:
        return _build(request, UnitBuilder(request.program, literals))
    except _FINAL:
        raise
    except Exception:
        return None


def _build(request: Request, units: UnitBuilder) -> _Built:
    program, call = request.program, request.call
    is_specialized = source.is_needed(program.root)
    kinds = {name: type_of(v) for name, v in call.arguments.items()} if is_specialized else {}
    returns = numba.typeof(call.returns[0]) if call.returns else None
    root = units.build(PartialApplication(program.root, request.constants, kinds), returns)
    if call.dynamic and any(_could_differ(unit) for _, unit in root.reached()):
        raise narrowing.WouldDiffer
    examples = tuple(with_snapshots(each, program) for each in call.arguments.values())
    signature = units.signature(Declared(examples, call.returns), root.partial)
    args, dispatcher = getattr(signature, "args", signature), root.dispatcher
    try:
        if args not in dispatcher.signatures:
            dispatcher.compile(signature)
    except numba.ForceLiteralArg as error:
        raise errors.literals_needed(error, request) from None
    except numba.TypingError:
        errors.try_literal_defaults(dispatcher, args, request)
        raise
    return _Built(root, dispatcher.overloads[args])


def _could_differ(unit: Unit) -> bool:
    """Whether a unit's unspecialized code could give other results than specialized code.

    numba does not tell which types it has unified, so any branch on a constant counts.
    """
    if unit.partial.snapshot.function.options["fastmath"]:
        return True
    return unit.residual is not None and narrowing.could_narrow(unit.residual, [narrowing.UNNAMED])
