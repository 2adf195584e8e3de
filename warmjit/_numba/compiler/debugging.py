"""Lets debuggers and coverage tools see our code as they see numba's."""

from __future__ import annotations

from types import CodeType

from numba.core import ir
from numba.misc import coverage_support

from warmjit._numba.arguments import with_snapshots
from warmjit._numba.compiler.building import Built
from warmjit._numba.compiler.packaging import Package
from warmjit._numba.compiler.session import CompilationSession
from warmjit._numba.compiler.units import UnitBuilder
from warmjit._numba.declared import Declared
from warmjit._numba.loader import CpuManifest
from warmjit._program import bytecode
from warmjit._program.request import Request
from warmjit._specialize.carrying import PartialApplication

#: The end of the name of an object file's main section of debug information.
_DEBUG_SECTION = b"debug_info\0"


def for_debugger(package: Package) -> CpuManifest:
    """Return a package's manifest, such that LLVM loads the code if it has debug information.

    LLVM's linker relocates that information and announces it to the debugger. Our own does neither.
    """
    has_debug_information = _DEBUG_SECTION in package.artifacts["object"]
    return package.manifest._replace(layout=None) if has_debug_information else package.manifest


def report_lines_as_written(request: Request, built: Built, session: CompilationSession) -> None:
    """Under NUMBA_JIT_COVERAGE, report the lines that specializing has kept from numba.

    numba reports each line that it compiles, so it compiles the functions once more, unspecialized.
    Where that fails, as it does for branches of different types, all of their lines are reported.
    """
    specialized = [unit.partial.snapshot for _, unit in built.units.reached() if unit.residual]
    listeners = coverage_support.get_registered_loc_notify() if specialized else []
    if not listeners:
        return
    try:
        _compile_unspecialized(request, CompilationSession(session.settings))
    except Exception:
        for code in {snapshot.code for snapshot in specialized}:
            for line in _lines(code):
                for listener in listeners:
                    listener.notify(ir.Loc(code.co_filename, line))
    for listener in listeners:
        listener.close()


def _compile_unspecialized(request: Request, session: CompilationSession) -> None:
    program = request.program
    given = {name: with_snapshots(each, program) for name, each in request.call.arguments.items()}
    given |= request.constants
    examples = tuple(given[name] for name in request.function.parameters)
    with session.entered():
        units = UnitBuilder(session, program, specializes=False)
        root = units.build(PartialApplication(program.root, {}, {}), None)
        if root.clone._can_compile:
            root.clone.compile(units.signature(Declared(examples, ()), root.partial))


def _lines(code: CodeType) -> set[int]:
    """Return the lines that hold code of a function, or of one that is nested in it."""
    own = {line for _, _, line in code.co_lines() if line}
    return own.union(*map(_lines, bytecode.nested(code)))
