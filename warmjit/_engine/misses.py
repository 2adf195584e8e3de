"""What happens when the cache folder lacks an entry: search elsewhere, or compile and store."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Sequence
from types import FunctionType

from warmjit._base import stats
from warmjit._base.errors import (
    CompileError,
    CompileForbidden,
    ConfigError,
    Refusal,
    function_name,
    message,
    module_of,
    place_of,
    printable,
    warn_nonfatal,
)
from warmjit._base.imports import import_logging
from warmjit._base.protection import holds_compiler_lock, is_from_signal
from warmjit._base.settings import Settings
from warmjit._base.timeline import Timeline, span
from warmjit._cache import entry_file, journal, tiers
from warmjit._cache.entry_file import Manifest, StoredEntry
from warmjit._cache.key import entry_key
from warmjit._cache.layers import shipped_with
from warmjit._cache.records import RecordStore, built_from
from warmjit._cache.store import FoundEntry, file_name
from warmjit._engine import uncached, uses
from warmjit._engine.explain import UNCACHED, advice, candidates, causes, parts
from warmjit._engine.lookup import (
    Lookup,
    Outcome,
    Trace,
    count_hit,
    find_in_folder,
    make_lookup,
    record_hit,
)
from warmjit._program.constants import show
from warmjit._program.request import CompileResult, Unloadable


def find_elsewhere(lookup: Lookup, trace: Trace) -> Outcome | None:
    """Search the layers, the function's own package, and the remote."""
    start = time.perf_counter()
    found, place = search_elsewhere(lookup, lookup.query())
    trace.add("fetch", start)
    return record_hit(lookup, found, place, trace) if found else None


def search_elsewhere(
    lookup: Lookup, query: tuple[str, str, Callable[[StoredEntry], bool]]
) -> tuple[FoundEntry | None, str]:
    """Return what a query finds outside the cache folder, and "layer" or "remote"."""
    if found := _find_in_layers(lookup, query):
        journal.ensure_folder(lookup.store, lookup.settings)
        return found, "layer"
    if lookup.settings.remote and (found := tiers.find_remotely(lookup.settings, *query)):
        tiers.store_locally(lookup.store, lookup.settings, *found)
    return found, "remote"


def _find_in_layers(
    lookup: Lookup, query: tuple[str, str, Callable[[StoredEntry], bool]]
) -> FoundEntry | None:
    request, target, settings = lookup.request, lookup.target, lookup.settings
    shipped = shipped_with(request.function.py_func.__globals__, settings.cache_dir)
    found = tiers.find_in([*tiers.layers_of(settings), *shipped], settings, *query)
    # Those who install a package do not know which level of CPU it was built for.
    for level in target.lower_levels(request) if shipped and "cpu" in lookup.key.texts else ():
        if found:
            break
        lower = make_lookup(request._replace(cpu_level=level), target, settings)
        query = lower._replace(unloadable=lookup.unloadable).query()
        found = tiers.find_in(shipped, settings, *query)
    return found


def compile_once(lookup: Lookup, trace: Trace) -> Outcome:
    """Compile and store an entry. If another process is compiling it, wait for that one's."""
    import_logging()
    request, settings = lookup.request, lookup.settings
    if settings.forbid_compile:
        why = causes.of_miss(lookup)
        raise forbidden(request.function.py_func, request.call_text(), why, settings)
    outcome = traced(lookup, trace, _compile_in_turn)
    assert outcome is not None
    return outcome


def _compile_in_turn(lookup: Lookup, trace: Trace) -> Outcome:
    from warmjit._cache import locks

    request, store = lookup.request, lookup.store
    if request.uncacheable_reason or not lookup.settings.may_write or not store.is_usable():
        return _compile_and_store(lookup, trace)
    lock = locks.single_flight(store, lookup.key.lookup, not holds_compiler_lock())
    with span("wait"), lock as is_in_time, span("fetch"):
        if not is_in_time:
            what = f"another process has been compiling `{request.function.name}` for too long."
            fix = "none is needed: it is compiled here too. Look for a process that is stopped."
            warn_nonfatal("lock timeout", message(request.function.where, what, fix))
        return find_in_folder(lookup, trace) or _compile_and_store(lookup, trace)


def _compile_and_store(lookup: Lookup, trace: Trace) -> Outcome:
    request = lookup.request
    trace.causes = causes.of_miss(lookup)
    announce(request.function.py_func, request.call_text(), trace.causes, lookup.settings)
    with span("codegen"):
        return store_entry(lookup, trace, *compile_entry(lookup))


def traced(
    lookup: Lookup, trace: Trace, work: Callable[[Lookup, Trace], Outcome | None]
) -> Outcome | None:
    """Run a step that may compile, and then emit one event for it, even if it fails."""
    timeline = Timeline(trace.phases) if stats.is_watched(stats.INFO) else None
    outcome = None
    try:
        with timeline or contextlib.nullcontext():
            outcome = work(lookup, trace)
        return outcome
    finally:
        why, trace.causes, trace.phases = trace.causes, (), []
        if timeline:
            from warmjit._engine import emit

            emit.miss(lookup, outcome, timeline.spans, why)


def compile_entry(lookup: Lookup) -> tuple[StoredEntry, CompileResult]:
    """Run the target's compiler, and make an entry of its result."""
    from warmjit._base.compile_limits import run_compiler

    start, request, target = time.perf_counter(), lookup.request, lookup.target
    records = record_store(lookup)
    try:
        result = run_compiler(target.compile, request._replace(record_store=records))
    except RecursionError:
        what = f"`{request.function.name}` nests too deeply to compile."
        fix = "split its longest expression or chain of `elif`."
        raise CompileError(message(request.function.where, what, fix)) from None
    toolchain = target.toolchain()
    entry = StoredEntry(
        key=entry_key(lookup.key.lookup, toolchain, result.conditions),
        lookup=lookup.key.lookup,
        parts=parts.of(lookup),
        toolchain=toolchain,
        conditions=result.conditions,
        name=request.function.name,
        target=target.name,
        signature=request.signature,
        constants={text: show(value) for text, value in request.call.constants.items()},
        source=result.source,
        return_type=result.return_type,
        timings={**result.timings, "total": time.perf_counter() - start},
        report=result.report,
        manifest=Manifest(
            kind="literals" if result.literals else "code",
            origin=causes.origin_of(lookup),
            arch=request.arch_name,
            literals=result.literals,
            guards=result.guards,
            ir_digest=result.ir_digest,
            for_loader=result.for_loader,
        ),
        artifacts=result.artifacts,
    )
    stats.count("compiles", entry.has_code)
    return entry, result._replace(record_store=records)


def record_store(lookup: Lookup) -> RecordStore | None:
    """Return the records for a lookup's compile, or None if it uses none."""
    request, target, settings = lookup.request, lookup.target, lookup.settings
    if target.name != "cpu" or settings.disable:
        return None
    py_func = request.function.py_func
    parts = {name: lookup.key.texts[name] for name in ("python", "warmjit", "cpu")}
    parts |= {"function": f"{module_of(py_func)}.{function_name(py_func)}", **target.toolchain()}
    parts |= {"types": " ".join(request.signature)}
    return RecordStore(lookup.store, settings, request.function.name, parts)


def store_entry(lookup: Lookup, trace: Trace, entry: StoredEntry, result: CompileResult) -> Outcome:
    """Store a new entry and upload it, or else report why it cannot be cached."""
    function, store, settings = lookup.request.function, lookup.store, lookup.settings
    seconds = entry.timings["total"]
    if reason := result.uncacheable_reason or lookup.request.uncacheable_reason:
        if entry.has_code:
            trace.causes = [UNCACHED + reason]
            uncached.record("uncached", function.py_func, reason, settings, seconds)
            if not function.is_adopted:  # Adoption warns once it knows what numba's cache can do.
                uncached.warn(function.py_func, reason, lookup.request.program)
        _store_records(entry, result)
        outcome = Outcome("uncached", entry, uncacheable_reason=reason)
        return outcome._replace(loaded=result.loaded, built=result.built, reuse=result.reuse)
    with span("store"):
        data = entry_file.encode(entry)
        entry = entry_file.decode(data)  # A cold call runs on what a warm one would read.
        # The use is written first, so that no pruner sees the new entry without one.
        journal.ensure_folder(store, settings)
        fields = {"causes": [*trace.causes], "seconds": round(seconds, 3)}
        fields |= {k: v for k, v in result.reuse.as_json().items() if v} if result.reuse else {}
        uses.record(lookup, "compile", entry, True, **fields)
        tiers.publish(store, settings, entry, data)
        candidates.note(store, entry)
    _store_records(entry, result)
    return Outcome("compile", entry, len(data), reuse=result.reuse)


def _store_records(entry: StoredEntry, result: CompileResult) -> None:
    """Store the records that a compile has made, and upload those that it was built from."""
    if result.record_store:
        with span("store"):
            result.record_store.save(result.records)
            # A function's own record comes last, and is of no use once that function is edited.
            own = [file_name(each) for each in result.records[-1:] if each.name == entry.name]
            result.record_store.upload(name for name in built_from(entry) if name not in own)


def without_unloadable(lookup: Lookup, outcome: Outcome, error: Exception) -> Lookup:
    """Return the lookup to try next, after its entry failed to load.

    This raises instead if the process has just compiled that entry, since compiling again would
    not help.
    """
    if is_from_signal(error):
        raise error
    request, entry = lookup.request, outcome.entry
    reason = error.what if isinstance(error, Refusal) else repr(error)
    is_new = all(entry is not other for other, _ in lookup.unloadable)
    if isinstance(error, Unloadable):
        request = request._replace(uncacheable_reason=str(error), afresh=True)
    elif outcome.kind != "hit":
        if not isinstance(error, Refusal):
            raise error
        what = f"`{entry.name}` cannot be loaded: {reason}"
        raise ConfigError(message(request.function.where, what, error.fix)) from None
    if outcome.kind == "hit" and is_new:
        count_hit(outcome, -1)
    return lookup._replace(request=request, unloadable=(*lookup.unloadable, (entry, reason)))


def announce(py_func: FunctionType, call: str, why: Sequence[str], settings: Settings) -> None:
    """Print why a function is about to compile, if WARMJIT_EXPLAIN is set."""
    if settings.explain and sys.stderr:
        line = printable(f"warmjit: compiling {module_of(py_func)}.{call}: {'; '.join(why)}")
        with contextlib.suppress(OSError, ValueError):
            print(line, file=sys.stderr, flush=True)


def forbidden(
    py_func: FunctionType, call: str, why: Sequence[str], settings: Settings
) -> CompileForbidden:
    """Return the error for a miss while WARMJIT_FORBID_COMPILE is set."""
    fix = "run once without that variable, with the same WARMJIT_CACHE_DIR."
    if why[0].startswith(UNCACHED):
        what, excerpt = f"{call} {why[0]}, and WARMJIT_FORBID_COMPILE is set.", ""
        fix = advice.advice_for(why[0])
    else:
        what = f"{call} is not in {settings.cache_dir}, and WARMJIT_FORBID_COMPILE is set."
        excerpt = "".join(f"    {printable(cause)}\n" for cause in why)
    error = CompileForbidden(message(place_of(py_func), what, fix, excerpt))
    error.causes = tuple(why)
    return error
