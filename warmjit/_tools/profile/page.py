"""Renders a profile as one HTML page, from page.html, page.css and page.js.

Apart from the escaped title, text from the profiled program reaches the page only as JSON, and the
script inserts it only as text. So no name or source can inject markup.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template
from typing import Any

from warmjit._base.errors import place, printable
from warmjit._tools import tunings
from warmjit._tools.profile import findings, tables
from warmjit._tools.profile.recording import SIDES
from warmjit._tools.profile.summary import Cost, ProfileSummary, Row

#: Source code and generated code are cut to this many characters.
_MAX_TEXT = 200_000


def render(summary: ProfileSummary) -> str:
    """Return a profile as an HTML page that needs no other file."""
    files = resources.files(__package__)
    style, script = (files / "page.css").read_text("utf-8"), (files / "page.js").read_text("utf-8")
    # With "<" escaped, no text in the data can end its script element.
    data = json.dumps(_page_data(summary), separators=(",", ":")).replace("<", "\\u003c")
    return Template((files / "page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(summary.title)),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=data,
    )


def _hash(source: str) -> str:
    """Return the hash by which the page's content security policy allows a script or a style."""
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _page_data(summary: ProfileSummary) -> dict[str, Any]:
    """Return the data that page.js draws. All times in it are milliseconds, except in findings."""
    # Rows refer to their texts by index, since the specializations of a function share its source.
    texts: dict[str, int] = {}
    row_indices = {row: index for index, row in enumerate(summary.rows)}
    rows = [_row(row, texts) for row in summary.rows]
    return {
        "headline": tables.headline(summary) if rows else tables.empty_headline(summary),
        "phases": {name: tables.PHASE_NAMES.get(name, name) for name in summary.phases()},
        "totals": {side: _cost(summary.totals[side]) for side in SIDES},
        "timelines": {side: _timeline(summary, side, row_indices) for side in SIDES},
        "findings": [vars(each) for each in findings.of(summary)],
        "tunings": [
            {"title": tables.tuning_line(each), "trials": tunings.trials(each.tuning or {})}
            for each in summary.tunings.values()
        ],
        "rows": rows,
        "texts": [*texts],
    }


def _row(row: Row, texts: dict[str, int]) -> dict[str, Any]:
    return {
        "name": row.name,
        "place": place(row.file, row.line),
        "target": row.arch or row.target,
        "types": ", ".join(row.signature),
        "constants": tables.constants_text(row),
        "returns": row.return_type or "",
        "size": row.size or 0,
        "note": row.note,
        "texts": {
            stage: texts.setdefault(_cut(text), len(texts)) for stage, text in row.texts.items()
        },
        **{side: _cost(row.side(side)) for side in SIDES},
    }


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}\n[cut short]"


def _cost(cost: Cost) -> dict[str, Any]:
    return {
        "ms": _ms(cost.seconds),
        "own": _ms(cost.own_seconds),
        "outcome": cost.outcome,
        "phases": {name: _ms(seconds) for name, seconds in cost.phases.items()},
        "callees": {name: _ms(seconds) for name, seconds in cost.callees.items()},
        "causes": cost.causes,
        "reuse": cost.reuse.text(is_whole=True),
    }


def _timeline(summary: ProfileSummary, side: str, row_indices: dict[Row, int]) -> dict[str, Any]:
    """Return one side's timeline, with a lane for each thread and a bar for each span.

    A bar is a list and not an object, because a page can have tens of thousands of them.
    """
    recording = summary.recordings[side]
    lanes: dict[tuple[int, int], int] = {}
    bars = []
    for row, event in summary.events[side]:
        lane = lanes.setdefault((event.process, event.thread), len(lanes))
        for span in event.spans:
            start, length = _ms(span.start - recording.start), _ms(span.end - span.start)
            bars.append([row_indices[row], lane, span.phase, span.callee, start, length])
    return {"ms": _ms(recording.seconds), "lanes": len(lanes), "bars": bars}


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
