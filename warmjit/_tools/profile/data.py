"""A profile for programs: its JSON, and a trace for Perfetto (docs/profiling.md)."""

from __future__ import annotations

import dataclasses
from typing import Any

from warmjit._tools.profile import findings
from warmjit._tools.profile.summary import SIDES, Cost, Summary

VERSION = 1


def facts(summary: Summary) -> dict[str, Any]:
    totals = {}
    for side in SIDES:
        cost, run = summary.totals[side], summary.runs[side]
        counts = {"compiles": cost.compiles, "hits": cost.kinds["hit"]}
        totals[side] = {**counts, "process_seconds": run.end - run.start, **_times(cost)}
    named = ("module", "function", "file", "line", "target", "arch", "return_type", "size")
    rows = [
        {
            **{name: getattr(row, name) for name in named},
            "signature": [*row.signature],
            "constants": dict(row.constants),
            "speed_up": row.speed_up,
            **{side: _side(row.side(side)) for side in SIDES},
        }
        for row in summary.rows
    ]
    advice = [*map(dataclasses.asdict, findings.of(summary))]
    return {"version": VERSION, "title": summary.title, **totals, "rows": rows, "findings": advice}


def _times(cost: Cost) -> dict[str, Any]:
    return {"seconds": cost.seconds, "own_seconds": cost.own, "phases": dict(cost.phases)}


def _side(cost: Cost) -> dict[str, Any] | None:
    if cost.outcome is None:
        return None
    more = {"callees": dict(cost.callees), "causes": [*cost.causes]}
    return {"outcome": cost.outcome, "compiles": cost.compiles, **_times(cost), **more}


def trace(summary: Summary) -> dict[str, Any]:
    """In the Trace Event Format. Each run starts at zero, so that the two line up."""
    found: list[dict[str, Any]] = []
    numbers: dict[tuple[str, int], int] = {}
    for side in SIDES:
        origin = summary.runs[side].start
        for row, event in summary.placed[side]:
            label = side if summary.is_rerun else "this run"
            if (label, event["process"]) not in numbers:
                number = numbers[label, event["process"]] = len(numbers) + 1
                name = {"name": f"{label}: process {event['process']}"}
                found.append({"ph": "M", "name": "process_name", "pid": number, "args": name})
            place = {"ph": "X", "pid": numbers[label, event["process"]], "tid": event["thread"]}
            spans = event["spans"]
            about = {name: event[name] for name in ("kind", "return_type", "causes", "phases")}
            whole = _interval(spans[0][2], spans[-1][3], origin)
            found.append(place | whole | {"name": row.call, "cat": event["kind"], "args": about})
            for phase, callee, start, end in spans:
                title = {"name": f"{phase} {callee}".rstrip(), "cat": "phase"}
                found.append(place | _interval(start, end, origin) | title)
    return {"traceEvents": found, "displayTimeUnit": "ms"}


def _interval(start: float, end: float, origin: float) -> dict[str, int]:
    """Whole microseconds, so that rounding cannot push a slice out of its parent."""
    first, last = (round((moment - origin) * 1e6) for moment in (start, end))
    return {"ts": first, "dur": last - first}
