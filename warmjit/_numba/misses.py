"""Runs the CPU compiler on a miss, and decides whether its result may be stored."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from warmjit._base import host
from warmjit._base.imports import import_whole
from warmjit._base.timeline import span
from warmjit._numba import (
    environment,
    monkeypatches,
    plugins,
    processor,
    support,
    validity,
    variable_names,
)
from warmjit._numba.loader import CpuManifest
from warmjit._program.request import CompileResult, Request

if TYPE_CHECKING:
    from warmjit._numba.compiler.records.cache import RecordAccess

#: How many compiles proved unfit to store only after they had used the shared session.
_tainted_sessions = 0


def compile_request(request: Request) -> CompileResult:
    """Compile a request with numba, and find its conditions or why it cannot be stored."""
    global _tainted_sessions
    with span("import"):
        unknown = support.fault_after_import()
    if unknown:
        return _compile_publicly(request, unknown)
    with span("import"):
        from warmjit._numba.compiler import compiler
        from warmjit._numba.extensions import order, volatile
    with span("specialize"):
        lacking = validity.lacking_source(request.program)
    with span("import"), plugins.recording(request.program):
        order.fill_registries()
    with span("key"):
        before = monkeypatches.present()
    if patched := before.reason_not_to_store():
        # Code from a patched toolchain gets a session of its own, which no entry shares.
        reason = request.uncacheable_reason or patched
        request = request._replace(uncacheable_reason=reason, afresh=True)
    # What was compiled without a patch must not be reused under it, nor the other way round.
    settings = _session_settings(request) | {"patches": repr((before.names, before.keyed))}
    access = _record_access(request, before)
    late_reasons: list[str] = []
    try:
        with volatile.watching(request.program, late_reasons):
            compiled = compiler.compile_request(request, settings, access)
        if not patched:
            with span("key"):
                compiled = _guard_against_patches(compiled, request, before, late_reasons)
    finally:
        _tainted_sessions += bool(late_reasons)
    reasons = [request.uncacheable_reason, *late_reasons, compiled.uncacheable_reason]
    first_reason = next(filter(None, reasons), None)
    named = variable_names.used_by(compiled, request)
    conditions = {**compiled.conditions, **lacking}
    conditions |= variable_names.conditions(named, request.program)
    if not first_reason and not compiled.literals:
        imports = CpuManifest(**compiled.for_loader).imports
        labels = environment.used_by(compiled.artifacts["questions"], imports)
        conditions |= environment.conditions(labels)
    records = () if late_reasons else compiled.records
    return compiled._replace(
        conditions=conditions, uncacheable_reason=first_reason, records=records
    )


def result_in_record(request: Request, is_callable: bool) -> Any:
    """Return the compile result in a request's record, for numba's own compile to link, or None.

    With `is_callable`, Python can call its entry point too.
    """
    from warmjit._numba.compiler import compiler
    from warmjit._numba.extensions import volatile

    patches = monkeypatches.present()
    access = _record_access(request, patches)
    if access is None or patches.reason_not_to_store() or environment.reason_to_compile():
        return None
    with volatile.watching(request.program, []):
        return compiler.result_in_record(request, _session_settings(request), access, is_callable)


def _record_access(request: Request, patches: monkeypatches.Patches) -> RecordAccess | None:
    """Return how a compile may use records, or None if it must not."""
    from warmjit._numba.compiler.records.cache import RecordAccess

    # If the reason lies in a value that the program reads, its other functions are not affected.
    reason = request.uncacheable_reason
    is_spoilt = reason and (request.afresh or reason != request.program.uncacheable_reason)
    if request.record_store is None or is_spoilt:
        return None
    cpu = request.cpu_level or processor.describe()
    parts = {"python": host.python(), "warmjit": host.own_compiler("cpu"), "cpu": cpu}
    parts |= environment.settings()
    return RecordAccess(request.record_store, parts, patches, not request.afresh, not reason)


def _guard_against_patches(
    compiled: CompileResult, request: Request, before: monkeypatches.Patches, reasons: list[str]
) -> CompileResult:
    """Add to `reasons` if a patch could have shaped new code, or else record what it read."""
    from warmjit._numba.extensions import conditions

    names: set[str] = set()
    if not compiled.literals:
        names = conditions.names_read(compiled.artifacts["questions"], request.program)
    # The compile may have imported more of numba, or another thread may have patched it meanwhile.
    after = monkeypatches.present()
    reason = before.reason_not_to_store(names) or after.reason_not_to_store(names)
    if changed := sorted({*before.keyed} ^ {*after.keyed}):
        reason = reason or f"`{changed[0][0]}` is monkeypatched while it compiles"
    if reason:
        reasons.append(reason)
    if reason or compiled.literals:
        return compiled
    return compiled._replace(
        artifacts={**compiled.artifacts, **monkeypatches.entry_artifacts(names)}
    )


def _compile_publicly(request: Request, reason: str) -> CompileResult:
    from warmjit._numba.public import compiler

    support.warn(reason)
    validity.lacking_source(request.program)  # It warns of each function that cannot be pruned.
    return compiler.compile_request(request)._replace(uncacheable_reason=reason)


def numba_result(request: Request) -> Any:
    """Compile a request again, and return numba's own result."""
    if support.fault_after_import():
        return import_whole("warmjit._numba.public.compiler").numba_result(request)
    from warmjit._numba.compiler import compiler

    return compiler.numba_result(request, _session_settings(request))


def _session_settings(request: Request) -> dict[str, str]:
    """Return what a compilation session must have in common with a request to serve it."""
    settings = environment.settings() | ({"level": request.cpu_level} if request.cpu_level else {})
    settings |= {"spoiled": str(_tainted_sessions), "BLAS": str(environment.settled_blas())}
    observer = environment.reason_to_compile()
    settings |= {"observer": observer} if observer else {"deferred": "yes"}
    return settings | ({"adopted": "yes"} if request.program.root.function.is_adopted else {})
