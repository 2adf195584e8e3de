"""Has numba compile the function of a request, and checks that the result may be used."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numba
from numba.core import errors

from warmjit._base.timeline import span
from warmjit._numba.arguments import with_snapshots
from warmjit._numba.compiler import generality, signatures
from warmjit._numba.compiler.errors import literals_needed, translated_errors, try_literal_defaults
from warmjit._numba.compiler.session import CompilationSession
from warmjit._numba.compiler.units import Unit, UnitBuilder
from warmjit._numba.declared import Declared
from warmjit._numba.extensions import c_functions
from warmjit._numba.loader import ONLY_FOR_C
from warmjit._program.program import Program
from warmjit._program.request import Request
from warmjit._program.types.model import type_of
from warmjit._specialize import narrowing, residual, source
from warmjit._specialize.carrying import PartialApplication


class Built(NamedTuple):
    """A function that numba has compiled, with the units that went into it."""

    program: Program
    #: numba's compile result.
    result: Any
    units: UnitBuilder
    #: The unit of the function itself.
    root: Unit
    #: When specializing ended and numba began, by `time.perf_counter`.
    specialized_at: float

    def specialized_source(self) -> str | None:
        """Return the specialized source of the function and its callees, for people to read."""
        with span("specialize"):
            own = self.root.residual or residual.specialize(self.root.partial, kernel=False)
        callees = [
            (name, unit.residual) for name, unit in self.units.reached()[1:] if unit.residual
        ]
        return residual.source_text(own, callees) if own else None


def build(request: Request, session: CompilationSession) -> Built:
    """Specialize a request's function and compile it. Raises CompileError or NeedsLiterals."""
    built, function = build_unwrapped(request, session), request.function
    is_for_c = function.is_adopted or function.is_callback or ONLY_FOR_C in function.options
    with translated_errors(request), c_functions.watching_calls(session.uncacheable_reasons):
        result = built.root.clone.with_wrappers(built.result.signature.args, is_for_c)
    return built._replace(result=result)


def build_unwrapped(request: Request, session: CompilationSession) -> Built:
    """Like `build`, but the result may lack the wrappers through which Python and C call it."""
    program, call = request.program, request.call
    units = UnitBuilder(session, program)
    with translated_errors(request), c_functions.watching_calls(session.uncacheable_reasons):
        # Only specializing reads the types. Without them, callers and callees share one unit.
        is_specialized = source.is_needed(program.root)
        kinds = {name: type_of(v) for name, v in call.arguments.items()} if is_specialized else {}
        returns = numba.typeof(call.returns[0]) if call.returns else None
        with span("specialize"):
            root = units.build(PartialApplication(program.root, request.constants, kinds), returns)
        examples = tuple(with_snapshots(each, program) for each in call.arguments.values())
        signature = units.signature(Declared(examples, call.returns), root.partial)
        specialized_at = time.perf_counter()
        args = getattr(signature, "args", signature)
        try:
            if root.clone._can_compile:
                root.clone.compile(signature)
            else:  # Its declared signatures were compiled when its unit was built.
                session.depend_on(root.clone.py_func)
        except errors.ForceLiteralArg as error:
            raise literals_needed(error, request) from None
        except errors.TypingError:
            try_literal_defaults(root.clone, args, request)
            raise
    return Built(program, root.clone.overloads[args], units, root, specialized_at)


def check(request: Request, built: Built) -> None:
    """Refuse code that returns a dataclass, or unspecialized code that may change a result."""
    signatures.check_result(request.function, built.result.signature.return_type)
    if request.call.dynamic and any(
        generality.could_differ(unit) for _, unit in built.units.reached()
    ):
        raise narrowing.WouldDiffer
