"""The entry points of the CPU compiler. `compile_request` is the main one."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Mapping
from typing import Any

from numba.core.registry import cpu_target

from warmjit._base.errors import CompileError
from warmjit._base.protection import checkpoint, protected
from warmjit._base.timeline import span
from warmjit._cache.entry_file import StoredEntry
from warmjit._cache.records import encode_names
from warmjit._numba import compiler_lock, plugins
from warmjit._numba.compiler import (
    building,
    debugging,
    errors,
    libraries,
    packaging,
    pointers,
    python_calls,
    reuse,
    signatures,
    timing,
)
from warmjit._numba.compiler.install import install
from warmjit._numba.compiler.records import encoding
from warmjit._numba.compiler.records.cache import NotRecorded, RecordAccess, RecordCache
from warmjit._numba.compiler.session import (
    DEFERRED,
    PLAIN_ADDRESSES,
    CompilationSession,
    NeedsEveryCompile,
    any_session,
)
from warmjit._numba.compiler.units import UnitBuilder
from warmjit._numba.extensions import conditions, stored_queries
from warmjit._program import values
from warmjit._program.freezing import Describer
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import CompileResult, Request
from warmjit._specialize import residual


class _OutdatedSession(Exception):
    """An extension that a compile read only as it went has changed since the session first did."""


class _DisplacedRecords(Exception):
    """The code cannot be stored, and has linked records that are right only in stored code."""


def compile_request(
    request: Request, settings: Mapping[str, str], access: RecordAccess | None
) -> CompileResult:
    """Compile a request with numba. Only compiles with equal `settings` share a session."""
    try:
        return _compile_in_session(request, settings, access)
    except CompileError:
        if not pointers.has_integer_address(request.program):
            raise
    reason = request.uncacheable_reason or "it needs the value of a raw address while it compiles"
    request = request._replace(uncacheable_reason=reason, afresh=True)
    return _compile_in_session(request, {**settings, PLAIN_ADDRESSES: "yes"}, None)


def _compile_in_session(
    request: Request, settings: Mapping[str, str], access: RecordAccess | None
) -> CompileResult:
    start = time.perf_counter()
    with span("wait"), compiler_lock(), span("codegen"):
        with span("key"):
            install()
            plugins.activate()
            if setting := reuse.setting_changed_too_late(settings):
                reason = f"{setting} was changed after numba's first compile"
                reason = request.uncacheable_reason or reason
                request, access = request._replace(uncacheable_reason=reason, afresh=True), None
            session, extensions = reuse.choose_session(request, settings)
        has_extensions = extensions.registrations or request.program.extension_hasher
        describer = request.program.describer
        watch = python_calls.redirected(describer) if has_extensions else contextlib.nullcontext()
        records = access and RecordCache(access, request, session, extensions)
        try:
            with session.entered(), timing.timed(request.function.wrapper), watch:
                compiled = _compile(request, session, extensions, records, start)
                checkpoint()  # In case numba has swallowed an interrupt.
                return compiled
        except errors.NeedsLiterals as needs:
            return CompileResult(literals=needs.args, uncacheable_reason=request.uncacheable_reason)
        except _OutdatedSession:
            pass  # That session is tainted, so the next is a new one.
        except NeedsEveryCompile:
            session.is_tainted = True
            request, access = request._replace(afresh=True), None
        except _DisplacedRecords:
            request, access = (
                request._replace(afresh=True),
                access and access._replace(may_read=False),
            )
        return _compile_in_session(request, settings, access)


def _compile(
    request: Request,
    session: CompilationSession,
    extensions: conditions.Extensions,
    records: RecordCache | None,
    start: float,
) -> CompileResult:
    """Specialize, compile and package a request, inside its session."""
    nodes, log = extensions.hasher.nodes, session.current_log
    try:
        with session.compiling(extensions, records) as tally:
            built = building.build(request, session)
            code = packaging.machine_code(request, built)
    finally:
        # Code that no fingerprint describes must not reach a later entry. Only a compile that
        # succeeds can show that the extensions which it has read are described.
        was_tainted = session.is_tainted
        session.is_tainted |= bool(nodes)
    building.check(request, built)
    debugging.report_lines_as_written(request, built, session)
    compiled_at = time.perf_counter()
    queries = stored_queries.store(log.encoded(extensions.encoder))
    found: dict[str, str] = {}
    new_records: list[StoredEntry] = []
    try:
        queries, found = _settle(queries, request.program, session, extensions)
        session.is_tainted = was_tainted or extensions.has_exposed_objects
        if records and not was_tainted and not session.uncacheable_reasons:
            with span("store"):
                new_records = records.new_records()
        if reason := request.uncacheable_reason or next(iter(session.uncacheable_reasons), None):
            raise values.Uncacheable(reason)
        has_extensions = bool(found or request.program.extension_hasher)
        package = packaging.for_storing(code, built, session, has_extensions)
        if not extensions.has_patches:
            package = _with_plugins_conditions(package, found, request.program)
    except values.Uncacheable as error:
        if encoding.has_displaced_pickles(code.library):
            raise _DisplacedRecords from None
        package = packaging.for_this_process(code, built, str(error))
    artifacts = package.artifacts | packaging.adoption_artifacts(built, session, log)
    artifacts |= {"questions": queries}  # The stored name of the typing queries.
    return_type = signatures.plain_type(built.result.signature.return_type)
    counts = residual.total_counts(u.residual for _, u in built.units.reached() if u.residual)
    return CompileResult(
        source=built.specialized_source(),
        return_type=values.without_addresses(str(return_type)),
        artifacts=artifacts | encode_names(log.all_records()),
        for_loader=debugging.for_debugger(package)._asdict(),
        ir_digest=package.ir_digest,
        timings={
            "specialize": built.specialized_at - start,
            "numba": compiled_at - built.specialized_at,
            "package": time.perf_counter() - compiled_at,
        },
        report=counts,
        conditions=found,
        uncacheable_reason=package.uncacheable_reason,
        loaded=package.loaded,
        built=built if request.function.is_adopted else None,
        records=new_records,
        reuse=tally.report(built.root.clone.overloads[built.result.signature.args].library),
    )


def _settle(
    queries: bytes, program: Program, session: CompilationSession, extensions: conditions.Extensions
) -> tuple[bytes, dict[str, str]]:
    """Return a compile's queries with their tags, and its conditions. Raises Uncacheable."""
    tags_from = functools.partial(session.history.tags, extensions.hasher)
    settled = extensions.settle(queries, program, tags_from)
    if python_calls.depend_on_own_functions(program, session):
        queries = stored_queries.store(session.current_log.encoded(extensions.encoder))
        settled = extensions.settle(queries, program, tags_from)
    if not session.agrees_with([*extensions.hasher.nodes.values()]):
        if extensions.hasher.is_current():
            raise _OutdatedSession
        raise values.Uncacheable("its extensions changed both before and while it compiled")
    return settled


def _with_plugins_conditions(
    package: packaging.Package, found: Mapping[str, str], program: Program
) -> packaging.Package:
    """Let a hit do without numba, if the only extensions are those that every compile has."""
    if program.extension_hasher or not conditions.ALWAYS_PRESENT.issuperset(found):
        return package
    references = package.artifacts["pickles"] + repr(package.manifest.cells).encode()
    if any(group and group.encode() in references for group in program.referents):
        return package  # The code needs objects of theirs.
    known = plugins.with_conditions(package.manifest.plugins, found, program)
    return package._replace(manifest=package.manifest._replace(plugins=known))


def result_in_record(
    request: Request, settings: Mapping[str, str], access: RecordAccess, is_callable: bool
) -> Any:
    """Return the compile result in a request's record, or None. Hold numba's compiler lock."""
    install()
    if reuse.setting_changed_too_late(settings):
        return None
    session, extensions = reuse.choose_session(request._replace(afresh=True), settings)
    records = RecordCache(access._replace(may_be_displaced=False), request, session, extensions)
    with session.entered(), session.compiling(extensions, records):
        try:
            with records.without_compiling():
                built = building.build_unwrapped(request, session)
        except NotRecorded:
            return None
        result = built.result
        if is_callable:
            result = built.root.clone.executable(result.signature.args)
        else:  # The clone's own entry point is forgotten when the clone is.
            result = result._replace(entry_point=libraries.NoEntryPoint())
    result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
    for environment in libraries.environments(result.library):
        # numba's own cache restores a caller's environments only if they belong to a module.
        environment.globals.setdefault("__name__", "__main__")
    return result


def numba_result(request: Request, settings: Mapping[str, str]) -> Any:
    """Compile a request again, and return numba's own compile result for people to inspect."""
    install()
    plugins.activate()
    # Options and extensions may have changed since the program was read, so nothing is shared.
    eager = {name: value for name, value in settings.items() if name != DEFERRED}
    session = CompilationSession({**eager, PLAIN_ADDRESSES: "yes"})
    with compiler_lock(), session.entered():
        return building.build(request, session).result


def lend(function: Function, describer: Describer) -> Any:
    """Return the numba type through which code that numba compiles calls a `@jit` function.

    It is the type of a clone that has the function's present globals.
    """
    return protected(_type_of_clone, function, describer)


def _type_of_clone(function: Function, describer: Describer) -> Any:
    install()
    with compiler_lock(), any_session() as session:
        program = Program(function, describer)
        snapshot = program.add("function", function.wrapper)[0]
        clone = UnitBuilder(session, program).build_for_external_caller(snapshot)
        return cpu_target.typing_context.resolve_value_type(clone)
