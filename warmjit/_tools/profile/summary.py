"""Sums up the events of a cold and a warm run, one row for each specialization."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from warmjit._base.events import call_text
from warmjit._base.reuse import Reuse
from warmjit._base.timeline import PHASES
from warmjit._tools.profile.recording import SIDES, RecordedEvent, SideRecording

#: The outcome of a row on one side is the first of these kinds that it has an event of.
_OUTCOMES = ("uncached", "compile", "hit", "discarded", "load")
# The notes that mark a row whose cost recurs in every run.
CANNOT_BE_CACHED = "cannot be cached"
MISSED_WHEN_WARM = "missed when warm"
ALWAYS_FAILS = "fails in every run"


@dataclass
class Cost:
    """The time that one side spent, on one specialization or on all of them."""

    seconds: float = 0.0
    phases: dict[str, float] = field(default_factory=dict)
    #: The part of `seconds` that went to each function that it calls.
    callees: dict[str, float] = field(default_factory=dict)
    #: The number of events of each kind.
    kinds: Counter[str] = field(default_factory=Counter)
    causes: list[str] = field(default_factory=list)
    reuse: Reuse = field(default_factory=Reuse)

    def add(self, event: RecordedEvent) -> None:
        """Count an event and its times."""
        self.seconds += event.seconds
        self.kinds[event.kind] += 1
        self.reuse = self.reuse.plus(Reuse.from_fields(vars(event)))
        for totals, times in [(self.phases, event.phases), (self.callees, event.callees)]:
            for name, seconds in times.items():
                totals[name] = totals.get(name, 0.0) + seconds
        self.phases = {name: self.phases[name] for name in PHASES if name in self.phases}

    @property
    def own_seconds(self) -> float:
        """The time that did not go to callees."""
        return self.seconds - sum(self.callees.values())

    @property
    def compiles(self) -> int:
        """The number of compiles that gave code, whether or not it could be cached."""
        return self.kinds["compile"] + self.kinds["uncached"]

    @property
    def outcome(self) -> str | None:
        """The kind of event that matters most here, or None if there was no event."""
        return next((kind for kind in _OUTCOMES if self.kinds[kind]), None)


@dataclass(eq=False)
class Row:
    """One specialization, with its cold and warm costs. `Event` describes the first fields."""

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
    #: The function's code by stage: "original", "specialized", "cuda" and "ptx".
    texts: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The function's name, with its module unless that is the main script or is unknown."""
        return self.function if self.module in ("__main__", "None") else self.full_name

    @property
    def full_name(self) -> str:
        """The function's module and qualified name."""
        return f"{self.module}.{self.function}"

    @property
    def call(self) -> str:
        """The specialization written like a call, as in `fir(float32, n=8)`."""
        return call_text(self.name, self.signature, self.constants)

    @property
    def speed_up(self) -> float | None:
        """The cold time divided by the warm time, or None if either side is missing."""
        cold, warm = self.cold.seconds, self.warm.seconds
        return cold / warm if cold and warm else None

    @property
    def note(self) -> str:
        """A few words on why the cache did not help this row, or nothing if it did."""
        if "uncached" in (self.cold.outcome, self.warm.outcome):
            return CANNOT_BE_CACHED
        if self.warm.compiles:
            return MISSED_WHEN_WARM
        if self.warm.outcome == "discarded":
            return ALWAYS_FAILS
        return "gave no code" if self.cold.outcome == "discarded" else ""

    def side(self, name: str) -> Cost:
        """Return the cost on the side "cold" or "warm"."""
        return self.cold if name == "cold" else self.warm

    def add(self, side: str, event: RecordedEvent) -> None:
        """Count an event on one side, and take from it the details that the row still lacks."""
        self.return_type = self.return_type or event.return_type
        self.size = self.size or event.size
        self.texts = self.texts or dict(event.texts)
        cost = self.side(side)
        cost.causes += [cause for cause in event.causes if cause not in cost.causes]
        cost.add(event)


class ProfileSummary:
    """The costs of a profile: a row for each specialization, and the totals of each side.

    With `is_rerun`, the sides are two runs of a program. Otherwise they are the compiles and the
    hits of a single run.
    """

    def __init__(self, title: str, recordings: Mapping[str, SideRecording], is_rerun: bool) -> None:
        self.title = title
        self.recordings = recordings
        self.is_rerun = is_rerun
        self.totals = {side: Cost() for side in SIDES}
        #: The events of each side, each with its row.
        self.events: dict[str, list[tuple[Row, RecordedEvent]]] = {side: [] for side in SIDES}
        #: The first event of each tuning. Its time includes that of compiles, so it is in no total.
        self.tunings: dict[str | None, RecordedEvent] = {}
        for event in (each for side in SIDES for each in recordings[side].events if each.tuning):
            self.tunings.setdefault(event.key, event)
        rows_by_label: dict[Hashable, dict[str | None, Row]] = {}
        for side in SIDES:
            sides_of_run = [side] if is_rerun else SIDES
            keys = {event.key for each in sides_of_run for event in recordings[each].events}
            for event in (each for each in recordings[side].events if not each.tuning):
                row = _row_for(event, rows_by_label.setdefault(_label(event), {}), keys)
                row.add(side, event)
                self.totals[side].add(event)
                self.events[side].append((row, event))
        rows = dict.fromkeys(row for side in SIDES for row, _ in self.events[side])
        #: The costliest row comes first.
        self.rows = sorted(rows, key=lambda row: -row.cold.seconds - row.warm.seconds)

    def phases(self) -> list[str]:
        """Return the phases that took place on either side, in their usual order."""
        return [name for name in PHASES if any(name in t.phases for t in self.totals.values())]


def _label(event: RecordedEvent) -> Hashable:
    """Return all that a reader can see of which specialization an event is for."""
    call = event.signature, tuple(event.constants.items())
    return event.module, event.function, event.line, event.target, event.arch, call


def _row_for(
    event: RecordedEvent, rows_by_key: dict[str | None, Row], keys_of_run: set[str | None]
) -> Row:
    """Return an event's row among those with the same label, and add one if it has none.

    Two closures can differ in their keys alone, and then each needs a row. But a function's key can
    also change between the runs. So a new key takes over a row whose key this run never uses.
    """
    if event.key not in rows_by_key:
        unused = [key for key in rows_by_key if key not in keys_of_run]
        rows_by_key[event.key] = rows_by_key.pop(unused[0]) if unused else _new_row(event)
    return rows_by_key[event.key]


def _new_row(event: RecordedEvent) -> Row:
    return Row(
        module=event.module,
        function=event.function,
        file=event.file,
        line=event.line,
        target=event.target,
        arch=event.arch,
        signature=event.signature,
        constants=event.constants,
    )
