"""What a lookup does when the cache folder lacks its entry: look further, or compile and store."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Sequence
from types import FunctionType
from typing import Any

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
    warn_of_fault,
    warn_once,
)
from warmjit._base.imports import import_logging
from warmjit._base.protection import holds_compiler_lock, is_from_signal
from warmjit._base.settings import Settings
from warmjit._base.timeline import Watch, span
from warmjit._cache import entry_file as records
from warmjit._cache import journal, tiers
from warmjit._cache.entry_file import Record
from warmjit._cache.key import entry_key
from warmjit._cache.layers import shipped_with
from warmjit._cache.store import Found, name_of, store_at
from warmjit._engine.explain import UNCACHED, candidates, causes, parts
from warmjit._engine.lookup import Lookup, Specialization, has_code
from warmjit._program import constants as constant_values
from warmjit._program.request import Compiled, Unloadable


class Miss:
    """A lookup that is being compiled. Leaving it tells those who watch what came of it."""

    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup
        self.causes: Sequence[str] = ()
        #: The event's kind, its entry and further facts. Without one, no code was kept.
        self.outcome: tuple[str, Record | None, dict[str, Any]] = ("discarded", None, {})
        self._watch = Watch(lookup.spent) if stats.is_watched(stats.INFO) else None

    def __enter__(self) -> Miss:
        self.lookup.miss = self
        if self._watch:
            self._watch.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.lookup.miss, self.lookup.spent = None, []
        if self._watch:
            self._watch.__exit__()
            from warmjit._engine import emit

            kind, record, facts = self.outcome
            facts.setdefault("causes", tuple(self.causes))
            emit.of_lookup(kind, self.lookup, record, self._watch.stretches, **facts)

    @functools.cached_property
    def parts(self) -> dict[str, str]:
        return parts.of(self.lookup)

    def explain(self) -> None:
        lookup = self.lookup
        if gaps := lookup.request.program.gaps:
            self.causes = [UNCACHED + gaps[0]]
            return
        if lookup.unloadable:
            self.causes = [f"entry could not be loaded: {lookup.unloadable[-1][1]}"]
            return
        try:
            self.causes = causes.of_miss(lookup, self.parts)
        except Exception as error:  # No fault of the cache may fail the program.
            self.causes = [f"unknown, as warmjit met {error!r}"]


def fetch_elsewhere(lookup: Lookup) -> Specialization | None:
    """From the layers, the function's own package, or the remote."""
    start = time.perf_counter()
    found, place = _find_elsewhere(lookup)
    lookup.spent.append(("fetch", start, time.perf_counter()))
    return lookup.hit(found, place) if found else None


def _find_elsewhere(lookup: Lookup) -> tuple[Found | None, str]:
    settings = lookup.settings
    shipped = shipped_with(lookup.function.py_func.__globals__, settings.cache_dir)
    found = tiers.find_in([*tiers.layers_of(settings), *shipped], settings, *lookup.wanted())
    # Those who install a package do not know which level of CPU it was built for.
    for arch in lookup.target.also_runs(lookup.request) if shipped else ():
        found = found or tiers.find_in(shipped, settings, *lookup.for_arch(arch).wanted())
    if found:
        tiers.make_way_for_journal(lookup.store, settings)
        return found, "layer"
    found = tiers.find_remotely(settings, *lookup.wanted()) if settings.remote else None
    if found:
        tiers.keep(lookup.store, settings, *found)
    return found, "remote"


def compile_once(lookup: Lookup) -> Specialization:
    from warmjit._cache import locks

    import_logging()
    settings, gaps = lookup.settings, lookup.request.program.gaps
    miss = Miss(lookup)
    if settings.forbid_compile:
        miss.explain()
        raise forbidden(lookup.function.py_func, lookup.request.call_text(), miss.causes, settings)
    with miss:
        if gaps or not settings.may_write or not lookup.store.is_usable():
            return _compile_and_keep(miss)
        turn = locks.turn(lookup.store, lookup.key.lookup, not holds_compiler_lock())
        with span("wait"), turn as is_in_time, span("fetch"):
            if not is_in_time:
                what = f"another process has been compiling `{lookup.function.name}` for too long."
                fix = "none is needed: it is compiled here too. Look for a process that is stopped."
                warn_of_fault("patience", message(lookup.function.where, what, fix))
            return lookup.fetch_local() or _compile_and_keep(miss)


def _compile_and_keep(miss: Miss) -> Specialization:
    lookup = miss.lookup
    miss.explain()
    announce(lookup.function.py_func, lookup.request.call_text(), miss.causes, lookup.settings)
    with span("codegen"):
        return _keep(miss, *_compile(miss))


def replace_unloadable(found: Specialization, error: Exception) -> Specialization:
    """Treat an entry that failed to load as a miss. Raises if this process has just compiled it."""
    if is_from_signal(error):
        raise error
    lookup, record = found.lookup, found.record
    reason = error.what if isinstance(error, Refusal) else repr(error)
    if isinstance(error, Unloadable):
        lookup.request.program.gaps.append(str(error))
        lookup.request.program.is_obscure = True
    elif not found.is_hit and all(record is not other for other, _ in lookup.unloadable):
        if not isinstance(error, Refusal):
            raise error
        what = f"`{record.name}` cannot be loaded: {reason}"
        raise ConfigError(message(lookup.function.where, what, error.fix)) from None
    if found.counted:
        stats.count(found.counted[0], -1)
        stats.count("seconds_saved", -found.counted[1])
        found.counted = None
    lookup.unloadable += ((record, reason),)
    return lookup.fetch() or lookup.compile()


def announce(py_func: FunctionType, call: str, why: Sequence[str], settings: Settings) -> None:
    if settings.explain and sys.stderr:
        line = printable(f"warmjit: compiling {module_of(py_func)}.{call}: {'; '.join(why)}")
        with contextlib.suppress(OSError, ValueError):
            print(line, file=sys.stderr, flush=True)


def verify(lookup: Lookup, stored: Record) -> Specialization:
    """Compile again. Where that differs from the hit, say so and take the new code."""
    request = lookup.request
    if stored.lookup != lookup.key.lookup:
        return Specialization(lookup, stored)  # It was built for another level of CPU.
    if not request.suits(stored.manifest.get("fast_if", ())):
        return Specialization(lookup, stored)  # The call will not run it.
    outer = lookup.miss  # The hit may have come after a wait for another's compile.
    try:
        with Miss(lookup) as miss, span("codegen"):
            miss.causes = ["WARMJIT_VERIFY is set"]
            return _verify(miss, stored)
    finally:
        lookup.miss = outer


def _verify(miss: Miss, stored: Record) -> Specialization:
    lookup, request = miss.lookup, miss.lookup.request
    fresh, compiled = _compile(miss, afresh=True)
    if "missing" in {fresh.conditions[k] for k in fresh.conditions.keys() - stored.conditions}:
        return Specialization(lookup, stored)  # It was made from source that this process lacks.
    differences = []
    if fresh.return_type != stored.return_type:
        differences.append(f"return type ({stored.return_type}, now {fresh.return_type})")
    # An entry may list more than it needs, if it shared work with other signatures.
    changed = [
        label
        for label, text in fresh.conditions.items()
        if not set(text.split()) <= set(stored.conditions.get(label, "").split())
    ]
    if changed or compiled.gap:
        differences.append(f"dependencies ({compiled.gap or ', '.join(sorted(changed))})")
    if not compiled.gap and fresh.manifest["ir"] != stored.manifest["ir"]:
        differences.append("IR")
    if not differences:
        return Specialization(lookup, stored)
    path = lookup.store.path(name_of(stored.lookup, stored.key))
    what = (
        f"WARMJIT_VERIFY: the entry for {request.call_text()} differs from a new compile in "
        f"its {' and '.join(differences)}. The new code is used.\n    {path}"
    )
    fix = "look for compile-time code that depends on more than the key covers."
    warn_once(("verify", path), message(lookup.function.where, what, fix))
    miss.causes = [f"WARMJIT_VERIFY found a difference in its {' and '.join(differences)}"]
    return _keep(miss, fresh, compiled)


def _compile(miss: Miss, afresh: bool = False) -> tuple[Record, Compiled]:
    from warmjit._base.compile_limits import run_compiler

    start, lookup = time.perf_counter(), miss.lookup
    function, key, target = lookup.function, lookup.key, lookup.target
    try:
        compiled = run_compiler(target.compile, lookup.request, afresh)
    except RecursionError:
        what = f"`{function.name}` nests too deeply to compile."
        fix = "split its longest expression or chain of `elif`."
        raise CompileError(message(function.where, what, fix)) from None
    toolchain = target.toolchain()
    record = Record(
        key=entry_key(key.lookup, toolchain, compiled.conditions),
        lookup=key.lookup,
        parts=miss.parts,
        toolchain=toolchain,
        conditions=compiled.conditions,
        name=function.name,
        target=target.name,
        signature=lookup.request.signature,
        constants={text: constant_values.show(v) for text, v in lookup.call.constants.items()},
        source=compiled.source,
        return_type=compiled.return_type,
        timings={**compiled.timings, "total": time.perf_counter() - start},
        report=compiled.report,
        manifest={**compiled.manifest, "made": causes.origin_of(lookup)},
        artifacts=compiled.artifacts,
    )
    stats.count("compiles", has_code(record))
    return record, compiled


def _keep(miss: Miss, record: Record, compiled: Compiled) -> Specialization:
    lookup = miss.lookup
    gap = compiled.gap or next(iter(lookup.request.program.gaps), None)
    if not gap:
        with span("store"):
            data = records.encode(record)
            record = records.decode(data)  # A cold call runs on what a warm one would read.
            # The use comes first, so that no pruner sees the new entry without one.
            tiers.make_way_for_journal(lookup.store, lookup.settings)
            seconds = round(record.timings["total"], 3)
            lookup.note("compile", record, True, causes=[*miss.causes], seconds=seconds)
            tiers.publish(lookup.store, lookup.settings, record, data)
            candidates.note(lookup.store, record)
        if has_code(record):
            lookup.tell("compile", record, size=len(data))
    elif has_code(record):
        miss.causes, function = [UNCACHED + gap], lookup.function
        lookup.tell("uncached", record)
        seconds = record.timings["total"]
        note_uncached(function.py_func, gap, lookup.settings, function.is_adopted, seconds)
    return Specialization(lookup, record, compiled.runner, gap)


def note_uncached(
    py_func: FunctionType, gap: str, settings: Settings, is_adopted: bool, seconds: float
) -> None:
    stats.count("uncached")
    if settings.may_write:
        store = store_at(settings.cache_dir, settings.group_shared, True)
        use = {"event": "uncached", "time": time.time(), "seconds": round(seconds, 3)}
        use |= {"module": module_of(py_func), "function": function_name(py_func), "reason": gap}
        tiers.make_way_for_journal(store, settings)
        journal.note(store, settings.run, use, at_once=True)
    what = f"`{py_func.__name__}` is compiled in every process, because {gap}."
    fix = "pass such values as arguments, or keep that part in a small function of its own."
    if gap.endswith("is monkeypatched"):
        fix = "undo the patch before jitted code is first called, or write an `overload` instead."
    elif is_adopted:
        fix = f"none is needed. To leave it to numba, exclude {module_of(py_func)}."
    text = message(place_of(py_func), what, fix)
    # A program that knows nothing of warmjit must run as before, even under `-W error`.
    (warn_of_fault if is_adopted else warn_once)(("uncached", py_func.__code__), text)


def forbidden(
    py_func: FunctionType, call: str, why: Sequence[str], settings: Settings
) -> CompileForbidden:
    if why[0].startswith(UNCACHED):
        what, excerpt = f"{call} {why[0]}, and WARMJIT_FORBID_COMPILE is set.", ""
    else:
        what = f"{call} is not in {settings.cache_dir}, and WARMJIT_FORBID_COMPILE is set."
        excerpt = "".join(f"    {printable(cause)}\n" for cause in why)
    fix = "run once without that variable, with the same WARMJIT_CACHE_DIR."
    error = CompileForbidden(message(place_of(py_func), what, fix, excerpt))
    error.causes = tuple(why)
    return error
