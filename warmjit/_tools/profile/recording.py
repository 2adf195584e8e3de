"""The events of a profiled run, as typed records."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warmjit._base.events import Event
from warmjit._base.reuse import Reuse
from warmjit._base.timeline import Span

#: The two sides that a profile compares.
SIDES = ("cold", "warm")


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordedEvent(Event):
    """An event, with the details that only a profile needs."""

    process: int
    thread: int
    spans: tuple[Span, ...]
    #: The function's code by stage: "original", "specialized", "cuda" and "ptx". Any may be absent.
    texts: Mapping[str, str]


@dataclass(frozen=True)
class SideRecording:
    """The events of one side of a profile, and the interval in which they were recorded."""

    #: Readings of `time.perf_counter`.
    start: float
    end: float
    events: Sequence[RecordedEvent]

    @property
    def seconds(self) -> float:
        """The time from start to end, which includes running the program."""
        return self.end - self.start


def decode(lines: Iterable[Mapping[str, Any]]) -> list[RecordedEvent]:
    """Return the events for the dictionaries that the engine writes to traces and profiles."""
    names = [field.name for field in dataclasses.fields(RecordedEvent)]
    events = []
    for line in lines:
        fields = {name: line[name] for name in names if name in line}
        fields["signature"] = tuple(line["signature"])
        fields["causes"] = tuple(line["causes"])
        fields |= Reuse.from_fields(line)._asdict()
        fields["spans"] = tuple(Span(*each) for each in line["spans"])
        fields.setdefault("texts", {})
        events.append(RecordedEvent(**fields))
    return events


def split_by_side(
    events: Iterable[RecordedEvent], start: float, end: float
) -> dict[str, SideRecording]:
    """Divide the events of a single run into cold compiles and warm hits.

    A load goes to the same side as the latest lookup of its entry.
    """
    sides: dict[str, list[RecordedEvent]] = {side: [] for side in SIDES}
    side_of_key: dict[str | None, str] = {}
    for event in events:
        if event.kind != "load":
            side_of_key[event.key] = "warm" if event.kind == "hit" or event.found_in else "cold"
        sides[side_of_key.get(event.key, "warm")].append(event)
    return {side: SideRecording(start, end, found) for side, found in sides.items()}
