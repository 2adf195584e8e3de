"""Has numba compile the function of a request, and checks that the result may be used."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
from numba.core import errors, types

from warmjit._base.errors import CompileError, Refusal, WarmjitError, message
from warmjit._base.timeline import span
from warmjit._numba.arguments import Literal, with_snapshots
from warmjit._numba.compiler import functions, pipeline
from warmjit._numba.compiler.errors import translate
from warmjit._numba.compiler.session import CompilationSession
from warmjit._numba.compiler.units import Unit, UnitBuilder
from warmjit._numba.declared import Declared
from warmjit._program.program import Program
from warmjit._program.request import Request
from warmjit._program.types.model import type_of
from warmjit._specialize import narrowing, residual, source
from warmjit._specialize.carrying import Variant


class NeedsLiterals(Exception):
    """numba can compile the function only for known values of the parameters named in `args`."""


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
            own = self.root.residual or residual.specialize(self.root.variant, kernel=False)
        callees = [
            (name, unit.residual) for name, unit in self.units.reached()[1:] if unit.residual
        ]
        return residual.source_text(own, callees) if own else None


def build(request: Request, session: CompilationSession) -> Built:
    """Specialize a request's function and compile it. Raises CompileError or NeedsLiterals."""
    program, call = request.program, request.call
    units = UnitBuilder(session, program)
    with translated_errors(request):
        # Only specializing reads the types. Without them, callers and callees share one unit.
        is_specialized = source.is_needed(program.root)
        kinds = {name: type_of(v) for name, v in call.arguments.items()} if is_specialized else {}
        returns = numba.typeof(call.returns[0]) if call.returns else None
        with span("specialize"):
            root = units.build(Variant(program.root, request.constants, kinds), returns)
        examples = tuple(with_snapshots(each, program) for each in call.arguments.values())
        signature = units.signature(Declared(examples, call.returns), root.variant)
        specialized_at = time.perf_counter()
        args = getattr(signature, "args", signature)
        try:
            if root.clone._can_compile:
                root.clone.compile(signature)
            else:  # Its declared signatures were compiled when its unit was built.
                session.depend_on(root.clone.py_func)
        except errors.ForceLiteralArg as error:
            names = [list(call.arguments)[position] for position in sorted(error.requested_args)]
            if any(isinstance(call.arguments[name], Literal) for name in names):
                raise errors.CompilerError("Repeated literal typing request.") from None
            raise NeedsLiterals(*names) from None
        except errors.TypingError:
            _try_literal_defaults(root.clone, args, request)
            raise
    return Built(program, root.clone.overloads[args], units, root, specialized_at)


def check(request: Request, built: Built) -> None:
    """Refuse code that returns a dataclass, or unspecialized code that may change a result."""
    function = request.program.root.function
    parts = _types_within(built.result.signature.return_type)
    if any(functions.stands_for_dataclass(getattr(p, "instance_class", None)) for p in parts):
        what = f"`{function.name}` returns a dataclass, which compiled code cannot build."
        raise CompileError(message(function.where, what, "return its fields, or a named tuple."))
    if request.call.dynamic and any(_could_differ(unit) for _, unit in built.units.reached()):
        raise narrowing.WouldDiffer


@contextlib.contextmanager
def translated_errors(request: Request) -> Iterator[None]:
    """Turn what numba raises in the block into a CompileError that points at the user's line."""
    try:
        with warnings.catch_warnings():
            # numba says this of any tuple of jitted functions, even one that it never builds.
            warnings.filterwarnings("ignore", "First-class function type feature is experimental")
            yield
    except (WarmjitError, NeedsLiterals, Warning):
        raise
    except Refusal as refusal:
        function = request.program.root.function
        what = f"{request.call_text()} cannot be compiled: {refusal.what}"
        raise CompileError(message(function.where, what, refusal.fix)) from None
    except Exception as error:  # numba reports faults in user code with many classes.
        raise translate(error, request) from None


def _try_literal_defaults(clone: Any, args: tuple[Any, ...], request: Request) -> None:
    """Raise NeedsLiterals if the function compiles once its defaults are literals.

    In numba an omitted argument is a literal, so it can index a tuple of mixed types.
    """
    function = request.program.root.function
    kinds = dict(zip(request.call.arguments, args, strict=True))
    defaults = {
        name: types.literal(value)
        for name, value in function.defaults().items()
        if type(value) in (bool, int, str) and type(request.call.arguments.get(name)) is type(value)
    }
    if defaults and not (function.frozen or function.loop or function.is_adopted):
        with contextlib.suppress(errors.NumbaError):
            clone.compile(tuple((kinds | defaults).values()))
            raise NeedsLiterals(*defaults)


def _could_differ(unit: Unit) -> bool:
    """Whether a unit's unspecialized code could give other results than specialized code."""
    options = unit.variant.snapshot.function.options
    if options["fastmath"]:
        return True  # A constant lets the optimizer round differently.
    unknown = [narrowing.UNNAMED]
    results = unit.clone.overloads.values()
    unified = {name for each in results for name in each.metadata.get(pipeline.UNIFIED, unknown)}
    if options["inline"] != "never":
        unified.add(narrowing.UNNAMED)  # It is typed as part of its caller, under other names.
    return unit.residual is not None and narrowing.could_narrow(unit.residual, unified)


def _types_within(kind: Any) -> Iterator[Any]:
    """Yield a numba type, and every type inside it."""
    yield kind
    inner = [getattr(kind, name, None) for name in ("dtype", "type", "value_type", "yield_type")]
    for item in kind if isinstance(kind, types.BaseTuple) else inner:
        if isinstance(item, types.Type) and item is not kind:
            yield from _types_within(item)
