"""Hands an event to logging, to listeners, and to profiles in this process and others."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Sequence
from types import CodeType, FunctionType, MappingProxyType
from typing import TYPE_CHECKING, Any

from warmjit._base import stats, timeline
from warmjit._base.errors import function_name, message, module_of, warn_nonfatal
from warmjit._base.events import Event
from warmjit._base.timeline import Span
from warmjit._cache.entry_file import TUNING
from warmjit._program.constants import show

if TYPE_CHECKING:
    from warmjit._cache.entry_file import StoredEntry
    from warmjit._engine.lookup import Lookup, Outcome

#: The fields of an event that its emitter may leave out.
_DEFAULTS: dict[str, Any] = dict.fromkeys(("arch", "return_type", "key", "size", "found_in"))
_DEFAULTS |= {"target": "cpu", "constants": MappingProxyType({}), "causes": (), "saved": 0.0}
_thread_state = threading.local()


def hit(lookup: Lookup, outcome: Outcome, phases: Sequence[tuple[str, float, float]]) -> None:
    """Emit the event of a lookup that found its entry at once."""
    miss(lookup, outcome, timeline.Timeline(phases).spans, ())


def miss(lookup: Lookup, outcome: Outcome | None, spans: list[Span], causes: Sequence[str]) -> None:
    """Emit the event of a lookup that set out to compile. Without code, it was discarded."""
    if outcome is None or not outcome.entry.has_code:
        _of_lookup("discarded", lookup, None, spans, causes=tuple(causes))
        return
    fields = {"size": outcome.size, "found_in": outcome.found_in, "saved": outcome.saved}
    fields |= outcome.reuse._asdict() if outcome.reuse else {}
    _of_lookup(outcome.kind, lookup, outcome.entry, spans, causes=tuple(causes), **fields)


def load(lookup: Lookup, entry: StoredEntry, start: float, end: float) -> None:
    """Emit the event of code that was loaded into the process, or into a device."""
    _of_lookup("load", lookup, entry, [Span("load", "", start, end)])


def tuning(lookup: Lookup, entry: StoredEntry, start: float, found_in: str | None) -> None:
    """Emit the event of a tuning that was found, or else measured."""
    spans = [Span("fetch" if found_in else "tune", "", start, time.perf_counter())]
    fields = {"key": entry.key, "found_in": found_in, "tuning": MappingProxyType(entry.report)}
    _of_lookup(TUNING, lookup, None, spans, **fields)


def _of_lookup(
    kind: str, lookup: Lookup, entry: StoredEntry | None, spans: list[Span], **fields: Any
) -> None:
    request = lookup.request
    constants = {text: show(value) for text, value in request.call.constants.items()}
    fields |= {"target": lookup.target.name, "arch": request.arch_name}
    fields["constants"] = MappingProxyType(constants)
    if entry:
        fields |= {"key": entry.key, "return_type": entry.return_type or None}
    about_function(kind, request.function.py_func, request.signature, entry, spans, **fields)


def about_function(
    kind: str,
    py_func: FunctionType,
    signature: Sequence[str],
    entry: StoredEntry | None,
    spans: list[Span],
    **fields: Any,
) -> None:
    """Emit an event about a function. `spans` give its times, and `fields` the rest of `Event`."""
    code = py_func.__code__
    fields |= {"module": module_of(py_func), "function": function_name(py_func)}
    fields |= {"file": code.co_filename, "line": code.co_firstlineno}
    _emit(kind, code, entry, spans, signature=tuple(signature), **fields)


def about_entry(
    kind: str, module: str, entry: StoredEntry, spans: list[Span], **fields: Any
) -> None:
    """Emit an event about another compiler's entry, whose Python function is unknown."""
    fields |= {"module": module, "function": entry.name, "file": "", "line": 0, "key": entry.key}
    fields |= {"target": entry.target, "arch": entry.manifest.arch}
    fields["constants"] = MappingProxyType(dict(entry.constants))
    _emit(kind, None, entry, spans, signature=tuple(entry.signature), **fields)


def _emit(
    kind: str, code: CodeType | None, entry: StoredEntry | None, spans: list[Span], **fields: Any
) -> None:
    phases: dict[str, float] = {}
    callees: dict[str, float] = {}
    for phase, callee, start, end in spans:
        phases[phase] = phases.get(phase, 0.0) + end - start
        callees[callee] = callees.get(callee, 0.0) + end - start
    callees.pop("", None)
    event = Event(
        kind=kind,
        seconds=sum(phases.values()),
        phases=MappingProxyType({name: phases[name] for name in timeline.PHASES if name in phases}),
        callees=MappingProxyType(callees),
        **_DEFAULTS | fields,
    )
    if stats.PROFILES or stats.TRACE_FILES:
        _add_to_profiles(event, code, entry, spans)
    if not hasattr(_thread_state, "is_announcing"):  # A listener may call a jitted function.
        _thread_state.is_announcing = True
        try:
            _announce(event)
        finally:
            del _thread_state.is_announcing
    # If this lookup ran inside another function's compile, its time must not count twice.
    if outer := timeline.current():
        outer.leave_out(spans[0].start)


def _announce(event: Event) -> None:
    """Log an event and call the listeners. An error in a listener becomes a warning."""
    if logger := stats.logger():
        level = stats.DEBUG if event.found_in or event.kind == "load" else stats.INFO
        logger.log(level, "%s", event, extra={"warmjit": event})
    for listener in [*stats.LISTENERS]:
        try:
            listener(event)
        except Exception as error:
            name = getattr(listener, "__qualname__", type(listener).__name__)
            text = message(name, f"this listener raised {error!r}.", "have it catch its errors.")
            warn_nonfatal(("listener", id(listener)), text)


def _add_to_profiles(
    event: Event, code: CodeType | None, entry: StoredEntry | None, spans: list[Span]
) -> None:
    """Add an event, as JSON data, to this process's profiles and to the trace files."""
    line = {k: dict(v) if isinstance(v, MappingProxyType) else v for k, v in vars(event).items()}
    line |= {"process": os.getpid(), "thread": threading.get_native_id()}
    line["spans"] = [[*each] for each in timeline.coarse(spans)]
    # A trace file needs no texts with a hit, since its profile has seen the compile.
    if event.kind != "load" and (event.kind != "hit" or stats.PROFILES):
        line["texts"] = _texts(code, entry)
    for events in [*stats.PROFILES.values()]:
        events.append(line)
    if stats.TRACE_FILES:
        stats.trace(line)


def _texts(code: CodeType | None, entry: StoredEntry | None) -> dict[str, str]:
    """Return the source texts that a profile shows for an entry, by stage."""
    texts = {"original": _source(code, code.co_filename) if code else None}
    if entry:
        texts["specialized"] = entry.source
        for name in ("cuda", "ptx"):
            texts[name] = entry.artifacts.get(name, b"").decode(errors="replace")
    return {name: text for name, text in texts.items() if text}


@functools.lru_cache(maxsize=256)
def _source(code: CodeType, file: str) -> str | None:
    """Return a function's source. `file` tells apart equal code objects in two files."""
    import inspect
    import linecache
    import textwrap

    lines = linecache.getlines(file)[code.co_firstlineno - 1 :]
    try:
        return textwrap.dedent("".join(inspect.getblock(lines)))
    except Exception:  # A lambda can start in the middle of a statement.
        return lines[0].strip() if lines else None
