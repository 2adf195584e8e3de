"""Hands an event to logging, to listeners, and to profiles in this process and others."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Sequence
from types import CodeType, FunctionType, MappingProxyType
from typing import TYPE_CHECKING, Any

from warmjit._base import stats, timeline
from warmjit._base.errors import function_name, message, module_of, warn_of_fault
from warmjit._base.events import Event
from warmjit._base.timeline import Stretch
from warmjit._program.constants import show

if TYPE_CHECKING:
    from warmjit._cache.entry_file import Record
    from warmjit._engine.lookup import Lookup

_UNKNOWN: dict[str, Any] = dict.fromkeys(("arch", "return_type", "key", "size", "found_in"))
_UNKNOWN |= {"target": "cpu", "constants": MappingProxyType({}), "causes": (), "saved": 0.0}
_thread_state = threading.local()


def of_lookup(
    kind: str, lookup: Lookup, record: Record | None, stretches: list[Stretch], **facts: Any
) -> None:
    request = lookup.request
    constants = {text: show(value) for text, value in lookup.call.constants.items()}
    facts |= {"target": lookup.target.name, "arch": request.arch}
    facts["constants"] = MappingProxyType(constants)
    if record:
        facts |= {"key": record.key, "return_type": record.return_type or None}
    tell(kind, lookup.function.py_func, request.signature, record, stretches, **facts)


def tell(
    kind: str,
    py_func: FunctionType,
    signature: Sequence[str],
    record: Record | None,
    stretches: list[Stretch],
    **facts: Any,
) -> None:
    phases: dict[str, float] = {}
    callees: dict[str, float] = {}
    for phase, callee, start, end in stretches:
        phases[phase] = phases.get(phase, 0.0) + end - start
        callees[callee] = callees.get(callee, 0.0) + end - start
    callees.pop("", None)
    code = py_func.__code__
    event = Event(
        kind=kind,
        module=module_of(py_func),
        function=function_name(py_func),
        file=code.co_filename,
        line=code.co_firstlineno,
        signature=tuple(signature),
        seconds=sum(phases.values()),
        phases=MappingProxyType({name: phases[name] for name in timeline.PHASES if name in phases}),
        callees=MappingProxyType(callees),
        **_UNKNOWN | facts,
    )
    if stats.PROFILES or stats.TRACE_FILES:
        _keep(event, code, record, stretches)
    if not hasattr(_thread_state, "is_telling"):  # A listener may call a jitted function.
        _thread_state.is_telling = True
        try:
            _announce(event)
        finally:
            del _thread_state.is_telling
    if outer := timeline.current():
        outer.leave_out(stretches[0].start)


def _announce(event: Event) -> None:
    if logger := stats.logger():
        level = stats.DEBUG if event.kind in ("hit", "load") else stats.INFO
        logger.log(level, "%s", event, extra={"warmjit": event})
    for listener in [*stats.LISTENERS]:
        try:
            listener(event)
        except Exception as error:
            name = getattr(listener, "__qualname__", type(listener).__name__)
            text = message(name, f"this listener raised {error!r}.", "have it catch its errors.")
            warn_of_fault(("listener", id(listener)), text)


def _keep(event: Event, code: CodeType, record: Record | None, stretches: list[Stretch]) -> None:
    line = {k: dict(v) if isinstance(v, MappingProxyType) else v for k, v in vars(event).items()}
    line |= {"process": os.getpid(), "thread": threading.get_native_id()}
    line["stretches"] = [[*each] for each in timeline.coarse(stretches)]
    # Another process's profile has seen the compile of whatever hits.
    if event.kind != "load" and (event.kind != "hit" or stats.PROFILES):
        line["texts"] = _texts(code, record)
    for events in [*stats.PROFILES.values()]:
        events.append(line)
    if stats.TRACE_FILES:
        stats.trace(line)


def _texts(code: CodeType, record: Record | None) -> dict[str, str]:
    texts = {"original": _source(code, code.co_filename), "specialized": record and record.source}
    for name in ("cuda", "ptx"):
        data = record and record.artifacts.get(name)
        texts[name] = data.decode(errors="replace") if data else None
    return {name: text for name, text in texts.items() if text}


@functools.lru_cache(maxsize=256)
def _source(code: CodeType, file: str) -> str | None:
    import inspect
    import linecache
    import textwrap

    lines = linecache.getlines(file)[code.co_firstlineno - 1 :]
    try:
        return textwrap.dedent("".join(inspect.getblock(lines)))
    except Exception:  # A lambda can start in the middle of a statement.
        return lines[0].strip() if lines else None
