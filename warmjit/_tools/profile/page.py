"""A profile as one page. Users' text reaches it only as JSON, and its script sets only text."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template
from typing import Any

from warmjit._base.errors import place, printable
from warmjit._tools.profile import findings, tables
from warmjit._tools.profile.summary import SIDES, Cost, Row, Summary

#: Of a longer text, the page has the start.
MAX_TEXT = 200_000


def text(summary: Summary) -> str:
    files = resources.files(__package__)
    frame, style, script = ((files / f"page.{k}").read_text("utf-8") for k in ("html", "css", "js"))
    facts = json.dumps(_facts(summary), separators=(",", ":")).replace("<", "\\u003c")
    title = html.escape(printable(summary.title))
    hashes = {"style_hash": _hash(style), "script_hash": _hash(script)}
    return Template(frame).substitute(hashes, title=title, style=style, script=script, facts=facts)


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _facts(summary: Summary) -> dict[str, Any]:
    texts: dict[str, int] = {}  # The specializations of a function share its source.
    numbers = {row: number for number, row in enumerate(summary.rows)}
    rows = [_row(row, texts) for row in summary.rows]
    return {
        "headline": tables.headline(summary) if rows else tables.nothing(summary),
        "phases": {name: tables.PHASE_NAMES.get(name, name) for name in summary.phases()},
        "totals": {side: _cost(summary.totals[side]) for side in SIDES},
        "timelines": {side: _timeline(summary, side, numbers) for side in SIDES},
        "findings": [vars(each) for each in findings.of(summary)],
        "rows": rows,
        "texts": [*texts],
    }


def _row(row: Row, texts: dict[str, int]) -> dict[str, Any]:
    cut = {k: v[:MAX_TEXT] + "\n[cut short]" * (len(v) > MAX_TEXT) for k, v in row.texts.items()}
    return {
        "name": row.name,
        "place": place(row.file, row.line),
        "target": row.arch or row.target,
        "types": ", ".join(row.signature),
        "constants": tables.constants(row),
        "returns": row.return_type or "",
        "size": row.size or 0,
        "note": row.note,
        "texts": {stage: texts.setdefault(each, len(texts)) for stage, each in cut.items()},
        **{side: _cost(row.side(side)) for side in SIDES},
    }


def _cost(cost: Cost) -> dict[str, Any]:
    phases, callees = ({k: _ms(v) for k, v in each.items()} for each in (cost.phases, cost.callees))
    facts = {"ms": _ms(cost.seconds), "own": _ms(cost.own), "outcome": cost.outcome}
    return facts | {"phases": phases, "callees": callees, "causes": cost.causes}


def _timeline(summary: Summary, side: str, numbers: dict[Row, int]) -> dict[str, Any]:
    """Each bar is its row, lane, phase, callee, start and length. A lane is one thread."""
    run, lanes = summary.runs[side], dict[tuple[int, int], int]()
    bars = [
        [
            *(numbers[row], lanes.setdefault((event["process"], event["thread"]), len(lanes))),
            *(phase, callee, _ms(start - run.start), _ms(end - start)),
        ]
        for row, event in summary.placed[side]
        for phase, callee, start, end in event["spans"]
    ]
    return {"ms": _ms(run.end - run.start), "lanes": len(lanes), "bars": bars}


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
