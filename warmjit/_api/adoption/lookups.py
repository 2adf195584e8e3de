"""Connects adopted functions to the engine, which finds, compiles and reports their entries."""

from __future__ import annotations

import contextlib
import copy
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from warmjit._base import stats
from warmjit._base.settings import Settings, current
from warmjit._engine.explain import UNCACHED
from warmjit._engine.lookup import Lookup, Trace, make_lookup, make_request
from warmjit._engine.specialization import Specialization, compile_and_store, find
from warmjit._numba.adoption.interface import (
    CachedCode,
    LeftToNumba,
    MissingLiterals,
    PendingLookup,
    Unstored,
)
from warmjit._numba.declared import Declared
from warmjit._numba.target import Cpu
from warmjit._program.function import Function
from warmjit._program.request import Call, Request

if TYPE_CHECKING:
    from warmjit._cache.entry_file import StoredEntry
    from warmjit._engine.uncached import NumbaCache


def lookup_of(function: Function, call: Call, settings: Settings) -> Lookup:
    """Return the lookup for a call of an adopted function.

    A call with a return type counts as a declared signature, which recursive calls can then use.
    """
    function = copy.copy(function)
    if call.returns:
        declared = Declared(tuple(call.arguments.values()), call.returns)
        function.signatures = [*function.signatures, declared]
    return make_lookup(make_request(function, Cpu(), call, settings), Cpu(), settings)


class _PendingLookup:
    """The `PendingLookup` of an `EngineCache`."""

    def __init__(
        self, lookup: Lookup, trace: Trace, on_served: Callable[[Specialization], None]
    ) -> None:
        self._lookup, self._trace, self._on_served = lookup, trace, on_served
        self.request = lookup.request

    def finish(self, has_disk_cache: bool) -> CachedCode | MissingLiterals | Unstored:
        """Find or compile the entry, and load it."""
        on_miss = _compile_unless_reminded if has_disk_cache else compile_and_store
        try:
            found = find(self._lookup, self._trace) or on_miss(self._lookup, self._trace)
            if found.needs_literals:
                return MissingLiterals(found.needs_literals)
            code = found.load(on_miss)  # First, since an entry that fails to load is replaced.
        except _Reminded as reminded:
            return Unstored(str(reminded))
        self._on_served(found)
        request, outcome = found.lookup.request, found.outcome
        unstored = outcome.uncacheable_reason, outcome.built
        return CachedCode(code, found.stored, request, found.is_hit, *unstored)

    def leave_reminder(self, reason: str, compiled: StoredEntry | None) -> None:
        """Spare later processes the compile that has found this reason."""
        from warmjit._api.adoption import reminders

        reminders.store(self._lookup, reason, compiled)


class _Reminded(Exception):
    """A reminder says that the compile would be of no use. The text is the uncacheable reason."""


def _compile_unless_reminded(lookup: Lookup, trace: Trace) -> Specialization:
    from warmjit._api.adoption import reminders

    if reason := reminders.find(lookup):
        raise _Reminded(reason)
    return compile_and_store(lookup, trace)


class EngineCache:
    """The `CodeCache` that adoption's hooks use. It calls `on_served` with each entry it loads."""

    def __init__(self, on_served: Callable[[Specialization], None]) -> None:
        self._on_served = on_served

    def start_lookup(self, function: Function, call: Call) -> PendingLookup:
        """Take a snapshot of a function's globals, and make the key for a call of it."""
        trace, start = Trace(), time.perf_counter()
        lookup = lookup_of(function, call, current())
        trace.add("key", start)
        return _PendingLookup(lookup, trace, self._on_served)

    def records_for(self, request: Request) -> Any:
        """Return the `RecordStore` that a compile of the request would use, or None."""
        from warmjit._engine import misses

        settings = current()
        return (
            None if settings.verify else misses.record_store(make_lookup(request, Cpu(), settings))
        )

    def run_uncached(self, left: LeftToNumba, compile_it: Callable[[], Any]) -> Any:
        """Return the result of numba's own compile, which is counted and recorded with a reason."""
        from warmjit._base.timeline import Timeline, span
        from warmjit._engine import emit, misses, uncached

        settings, (py_func, signature, reason, _) = current(), left
        call, causes = f"{py_func.__name__}({', '.join(signature)})", (UNCACHED + reason,)
        if settings.forbid_compile:
            raise misses.forbidden(py_func, call, causes, settings)
        misses.announce(py_func, call, causes, settings)
        timeline = Timeline(()) if stats.is_watched(stats.INFO) else None
        start = time.perf_counter()
        with timeline or contextlib.nullcontext(), span("codegen"):
            result = compile_it()
        stats.count("compiles")
        uncached.record("uncached", py_func, reason, settings, time.perf_counter() - start)
        if timeline:
            emit.about_function("uncached", py_func, signature, None, timeline.spans, causes=causes)
        return result

    def record_load(self, left: LeftToNumba, start: float) -> None:
        """Count and record a load from numba's disk cache. Its event is a hit."""
        from warmjit._engine import uncached

        end = time.perf_counter()
        uncached.record("numba cache", left.py_func, left.reason, current(), end - start)
        if stats.is_watched(stats.DEBUG):
            from warmjit._base.timeline import Span
            from warmjit._engine import emit

            spans = [Span("fetch", "", start, end)]
            fields = {"found_in": "numba cache", "causes": (UNCACHED + left.reason,)}
            emit.about_function("hit", left.py_func, left.signature, None, spans, **fields)

    def warn(self, left: LeftToNumba, numba_cache: NumbaCache) -> None:
        """Warn once of a function that was compiled and not stored."""
        from warmjit._engine import uncached

        uncached.warn(left.py_func, left.reason, left.program, numba_cache)
