"""Connects adopted functions to the engine, which finds, compiles and reports their entries."""

from __future__ import annotations

import contextlib
import copy
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from warmjit._base import stats
from warmjit._base.settings import Settings, current
from warmjit._engine.explain import UNCACHED
from warmjit._engine.lookup import Lookup, Trace, make_lookup, make_request
from warmjit._engine.specialization import Specialization, compile_and_store, find
from warmjit._numba.adoption.interface import CachedCode, MissingLiterals, PendingLookup
from warmjit._numba.declared import Declared
from warmjit._numba.target import Cpu
from warmjit._program.function import Function
from warmjit._program.request import Call


def lookup_of(function: Function, call: Call, settings: Settings) -> Lookup:
    """Return the lookup for a call of an adopted function.

    A call with a return type counts as a declared signature, which recursive calls can then use.
    """
    function = copy.copy(function)
    if call.returns:
        declared = Declared(tuple(call.arguments.values()), call.returns)
        function.signatures = [*function.signatures, declared]
    return make_lookup(make_request(function, Cpu(), call, settings), Cpu(), settings)


class EngineCache:
    """The `CodeCache` that adoption's hooks use. It calls `on_served` with each entry it loads."""

    def __init__(self, on_served: Callable[[Specialization], None]) -> None:
        self._on_served = on_served

    def start_lookup(self, function: Function, call: Call) -> PendingLookup:
        """Take a snapshot of a function's globals, and make the key for a call of it."""
        trace, start = Trace(), time.perf_counter()
        lookup = lookup_of(function, call, current())
        trace.add("key", start)
        return PendingLookup(lookup.request.program, functools.partial(self._finish, lookup, trace))

    def _finish(self, lookup: Lookup, trace: Trace) -> CachedCode | MissingLiterals:
        found = find(lookup, trace) or compile_and_store(lookup, trace)
        if found.needs_literals:
            return MissingLiterals(found.needs_literals)
        code = found.load()  # First, since another entry takes the place of one that fails to load.
        self._on_served(found)
        return CachedCode(code, found.stored, found.lookup.request, found.is_hit)

    def run_uncached(
        self, py_func: Any, signature: Sequence[str], reason: str, compile_it: Callable[[], Any]
    ) -> Any:
        """Return the result of numba's own compile, which is counted and reported with a reason."""
        from warmjit._base.timeline import Timeline, span
        from warmjit._engine import emit, misses

        settings = current()
        call, causes = f"{py_func.__name__}({', '.join(signature)})", (UNCACHED + reason,)
        if settings.forbid_compile:
            raise misses.forbidden(py_func, call, causes, settings)
        misses.announce(py_func, call, causes, settings)
        timeline = Timeline(()) if stats.is_watched(stats.INFO) else None
        start = time.perf_counter()
        with timeline or contextlib.nullcontext(), span("codegen"):
            result = compile_it()
        stats.count("compiles")
        misses.note_uncached(py_func, reason, settings, True, time.perf_counter() - start)
        if timeline:
            emit.about_function("uncached", py_func, signature, None, timeline.spans, causes=causes)
        return result
