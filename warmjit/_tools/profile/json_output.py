"""Turns a profile into its JSON, and into a trace for Perfetto. See docs/profiling.md."""

from __future__ import annotations

import dataclasses
from typing import Any

from warmjit._tools.profile import findings
from warmjit._tools.profile.recording import SIDES, RecordedEvent
from warmjit._tools.profile.summary import Cost, ProfileSummary, Row

#: The version of the JSON's layout. A baseline must have the same one.
VERSION = 1


def as_dict(summary: ProfileSummary) -> dict[str, Any]:
    """Return all the figures of a profile, as `warmjit profile --json` prints them."""
    return {
        "version": VERSION,
        "title": summary.title,
        **{side: _total(summary, side) for side in SIDES},
        "rows": [_row(row) for row in summary.rows],
        "tunings": [_tuning(each) for each in summary.tunings.values()],
        "findings": [dataclasses.asdict(each) for each in findings.of(summary)],
    }


def _total(summary: ProfileSummary, side: str) -> dict[str, Any]:
    cost = summary.totals[side]
    return {
        "compiles": cost.compiles,
        "hits": cost.kinds["hit"],
        "process_seconds": summary.recordings[side].seconds,
        **_times(cost),
    }


def _row(row: Row) -> dict[str, Any]:
    return {
        "module": row.module,
        "function": row.function,
        "file": row.file,
        "line": row.line,
        "target": row.target,
        "arch": row.arch,
        "return_type": row.return_type,
        "size": row.size,
        "signature": [*row.signature],
        "constants": dict(row.constants),
        "speed_up": row.speed_up,
        **{side: _side_of_row(row.side(side)) for side in SIDES},
    }


def _tuning(event: RecordedEvent) -> dict[str, Any]:
    names = ("module", "function", "target", "found_in", "seconds")
    call = {"signature": [*event.signature], "constants": dict(event.constants)}
    return {name: getattr(event, name) for name in names} | call | {**(event.tuning or {})}


def _side_of_row(cost: Cost) -> dict[str, Any] | None:
    if cost.outcome is None:
        return None
    return {
        "outcome": cost.outcome,
        "compiles": cost.compiles,
        **_times(cost),
        "callees": dict(cost.callees),
        **cost.reuse.as_json(),
        "causes": [*cost.causes],
    }


def _times(cost: Cost) -> dict[str, Any]:
    return {"seconds": cost.seconds, "own_seconds": cost.own_seconds, "phases": dict(cost.phases)}


def as_trace(summary: ProfileSummary) -> dict[str, Any]:
    """Return a profile in the Trace Event Format. Each run starts at zero, so the two line up."""
    items: list[dict[str, Any]] = []
    # Processes are numbered anew, since both runs could have one with the same id.
    pids: dict[str, int] = {}
    for side in SIDES:
        for row, event in summary.events[side]:
            name = f"{side if summary.is_rerun else 'this run'}: process {event.process}"
            if name not in pids:
                pid = pids[name] = len(pids) + 1
                items.append(
                    {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
                )
            items += _slices(row, event, pids[name], summary.recordings[side].start)
    return {"traceEvents": items, "displayTimeUnit": "ms"}


def _slices(row: Row, event: RecordedEvent, pid: int, origin: float) -> list[dict[str, Any]]:
    """Return a slice of the trace for a whole event, and one inside it for each span."""
    track = {"ph": "X", "pid": pid, "tid": event.thread}
    details = {
        "kind": event.kind,
        "return_type": event.return_type,
        "causes": [*event.causes],
        "phases": dict(event.phases),
    }
    whole = _interval(event.spans[0].start, event.spans[-1].end, origin)
    slices = [track | whole | {"name": row.call, "cat": event.kind, "args": details}]
    for span in event.spans:
        title = {"name": f"{span.phase} {span.callee}".rstrip(), "cat": "phase"}
        slices.append(track | _interval(span.start, span.end, origin) | title)
    return slices


def _interval(start: float, end: float, origin: float) -> dict[str, int]:
    """Return the start and duration of a slice, in whole microseconds since `origin`.

    Both ends are rounded, and not the duration, so that no slice sticks out of its parent.
    """
    first, last = (round((moment - origin) * 1e6) for moment in (start, end))
    return {"ts": first, "dur": last - first}
