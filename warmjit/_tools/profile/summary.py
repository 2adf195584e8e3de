"""Sums up the events of a cold and a warm run, one row for each specialization."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from warmjit._base.events import call_text
from warmjit._base.timeline import PHASES

SIDES = ("cold", "warm")
#: An event, as `telling` keeps it.
Line = Mapping[str, Any]
_IDENTITY = ("module", "function", "line", "target", "arch", "signature", "constants")
# Of a row's events in one run, the first of these kinds gives its outcome.
_OUTCOMES = ("uncached", "compile", "hit", "discarded", "load")


@dataclass
class Cost:
    """What one run spent, on one specialization or on all."""

    seconds: float = 0.0
    phases: dict[str, float] = field(default_factory=dict)
    #: The part of `seconds` that went to each function that it calls.
    callees: dict[str, float] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)
    causes: list[str] = field(default_factory=list)

    def add(self, event: Line) -> None:
        self.seconds += event["seconds"]
        self.kinds[event["kind"]] += 1
        for own, name in [(self.phases, "phases"), (self.callees, "callees")]:
            for label, seconds in event[name].items():
                own[label] = own.get(label, 0.0) + seconds
        self.phases = {name: self.phases[name] for name in PHASES if name in self.phases}

    @property
    def own(self) -> float:
        return self.seconds - sum(self.callees.values())

    @property
    def compiles(self) -> int:
        return self.kinds["compile"] + self.kinds["uncached"]

    @property
    def outcome(self) -> str | None:
        return next((kind for kind in _OUTCOMES if self.kinds[kind]), None)


@dataclass(eq=False)
class Row:
    module: str
    function: str
    file: str
    line: int
    target: str
    arch: str | None
    signature: tuple[str, ...]
    constants: Mapping[str, str]
    return_type: str | None = None
    size: int | None = None
    cold: Cost = field(default_factory=Cost)
    warm: Cost = field(default_factory=Cost)
    #: By stage: "original", "specialized", "cuda" and "ptx".
    texts: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.function if self.module in ("__main__", "None") else self.full_name

    @property
    def full_name(self) -> str:
        return f"{self.module}.{self.function}"

    @property
    def call(self) -> str:
        return call_text(self.name, self.signature, self.constants)

    @property
    def speed_up(self) -> float | None:
        return (
            self.cold.seconds / self.warm.seconds
            if self.cold.seconds and self.warm.seconds
            else None
        )

    @property
    def note(self) -> str:
        if "uncached" in (self.cold.outcome, self.warm.outcome):
            return "cannot be cached"
        if self.warm.compiles:
            return "missed when warm"
        if self.warm.outcome == "discarded":
            return "fails in every run"
        return "gave no code" if self.cold.outcome == "discarded" else ""

    def side(self, name: str) -> Cost:
        return self.cold if name == "cold" else self.warm


@dataclass
class Run:
    #: By `time.perf_counter`.
    start: float
    end: float
    events: Sequence[Line]


class Summary:
    def __init__(self, title: str, runs: Mapping[str, Run], is_rerun: bool) -> None:
        """Without `is_rerun` there was one run, whose compiles are cold and whose hits warm."""
        self.title, self.runs, self.is_rerun = title, runs, is_rerun
        self.totals = {side: Cost() for side in SIDES}
        #: For each side, the row of each of its events.
        self.placed: dict[str, list[tuple[Row, Line]]] = {side: [] for side in SIDES}
        twins: dict[str, dict[str | None, Row]] = {}
        for side in SIDES:
            events = runs[side].events
            peers = events if is_rerun else [e for run in runs.values() for e in run.events]
            keys = {event["key"] for event in peers}
            for event in events:
                shown = json.dumps([*map(event.get, _IDENTITY)])
                row = _row_for(event, twins.setdefault(shown, {}), keys)
                row.return_type = row.return_type or event["return_type"]
                row.size = row.size or event["size"]
                row.texts = row.texts or dict(event.get("texts", {}))
                cost = row.side(side)
                cost.causes += [cause for cause in event["causes"] if cause not in cost.causes]
                cost.add(event)
                self.totals[side].add(event)
                self.placed[side].append((row, event))
        rows = dict.fromkeys(row for side in SIDES for row, _ in self.placed[side])
        self.rows = sorted(rows, key=lambda row: -row.cold.seconds - row.warm.seconds)

    @property
    def size(self) -> int:
        return sum(row.size or 0 for row in self.rows)

    def phases(self) -> list[str]:
        return [name for name in PHASES if any(name in t.phases for t in self.totals.values())]


def _row_for(event: Line, twins: dict[str | None, Row], keys: set[str | None]) -> Row:
    """Closures can differ in their keys alone, and a key can change between the runs.

    So a new key takes over a row whose own key this run never uses.
    """
    key = event["key"]
    if key not in twins:
        unused = [old for old in twins if old not in keys]
        fields = {name: event[name] for name in (*_IDENTITY, "file")}
        fields["signature"] = tuple(event["signature"])
        twins[key] = twins.pop(unused[0]) if unused else Row(**fields)
    return twins[key]


def split(events: Iterable[Line], start: float, end: float) -> dict[str, Run]:
    """Of one run. A load goes where its entry's lookup went."""
    sides: dict[str, list[Line]] = {side: [] for side in SIDES}
    by_key: dict[str | None, str] = {}
    for event in events:
        if event["kind"] != "load":
            by_key[event["key"]] = "warm" if event["kind"] == "hit" else "cold"
        sides[by_key.get(event["key"], "warm")].append(event)
    return {side: Run(start, end, found) for side, found in sides.items()}
