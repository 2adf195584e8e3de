"""Reads the journals, and groups their processes into runs."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from warmjit._base.errors import ConfigError, message
from warmjit._cache import inventory
from warmjit._cache.store import JOURNAL_VERSION, Store

_MAX_FILE_SIZE = 64 * 2**20
#: A merged journal keeps this many of its run's latest uses.
_MAX_USES = 50_000
_ENTRY = re.compile(inventory.ENTRY)
#: The fields of text that every use of an entry has, beside the entry's name.
_TEXT_FIELDS = ("event", "module", "function", "file", "target")
#: One use of an entry, as the JSON object in a journal. docs/formats.md lists its fields.
Use = dict[str, Any]


class NoSuchRun(ConfigError):
    """No journal records the run that a command asked for."""


@dataclass
class Run:
    """The processes that count as one run, such as a CI job, and the entries that they used."""

    #: None unless a setting or the CI service named it.
    name: str | None
    #: An id that a program shares with its workers.
    family: str
    start: float
    end: float
    uses: list[Use] = field(default_factory=list)
    #: The signatures that could not be cached: their compiles, and their loads from numba's cache.
    uncached: list[Use] = field(default_factory=list)
    #: The parents of the run's processes, as `outcome.process_id` names them.
    parents: set[str] = field(default_factory=set)

    @property
    def label(self) -> str:
        """What commands call the run: its name, or else the time at which it started."""
        started = datetime.fromtimestamp(self.start, UTC).isoformat(timespec="milliseconds")
        return self.name or started.replace("+00:00", "Z")

    def entries(self) -> set[str]:
        """Return the names of the entries that the run used."""
        return {use["entry"] for use in self.uses}

    def count(self, event: str) -> int:
        """Return how often an event, such as "hit" or "compile", happened in the run."""
        uses = self.uses + self.uncached
        return sum(use.get("count", 1) for use in uses if use["event"] == event)

    def merge(self, other: Run) -> None:
        """Extend this run with the uses, parents and time span of another."""
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.uses += other.uses
        self.uncached += other.uncached
        self.parents |= other.parents

    def reasons(self, event: str) -> dict[str, str]:
        """Return the uncacheable reason of each function with this event, by its full name."""
        uses = (use for use in self.uncached if use["event"] == event)
        return {f"{use['module']}.{use['function']}": use["reason"] for use in uses}

    def as_line(self) -> bytes:
        """Return the run as one line of a journal, in which repeated uses are counted together."""
        merged: dict[tuple[str, ...], Use] = {}
        for use in sorted(self.uses + self.uncached, key=lambda use: use["time"]):
            identity = tuple(str(use.get(name)) for name in ("entry", *_TEXT_FIELDS))
            before = merged[identity]["count"] if identity in merged else 0
            merged[identity] = use | {"count": before + use.get("count", 1)}
        latest = sorted(merged.values(), key=lambda use: use["time"])[-_MAX_USES:]
        line = {
            "version": JOURNAL_VERSION,
            "run": self.name,
            "family": self.family,
            "start": self.start,
            "end": self.end,
            "uses": latest,
            "parents": sorted(self.parents),
        }
        return json.dumps(line, separators=(",", ":")).encode() + b"\n"


class JournalContents(NamedTuple):
    """The runs and the times of last use that some journals hold."""

    #: Sorted by the time at which each ended.
    runs: list[Run]
    #: When each entry was last used, by its name.
    last_uses: dict[str, float]


def last_uses_line(uses: Mapping[str, float]) -> bytes:
    """Return a line of a journal that holds only times of last use, and belongs to no run."""
    return json.dumps({"version": JOURNAL_VERSION, "last_uses": uses}).encode() + b"\n"


def recorded(store: Store) -> list[Run]:
    """Return the runs in all of a folder's journals, sorted by the time at which each ended."""
    return read(store, inventory.journals(store)).runs


def read(store: Store, files: Iterable[inventory.File]) -> JournalContents:
    """Read journals, skipping whatever is malformed."""
    parts, times = [], []
    for file in files:
        for line in lines_of(store, file):
            if part := _run_of_line(line):
                parts.append(part)
                times += [(use["time"], use["entry"]) for use in part.uses]
            elif isinstance(uses := line.get("last_uses"), dict):
                times += [(moment, name) for name, moment in uses.items() if is_time(moment)]
    return JournalContents(_grouped(parts), {name: float(moment) for moment, name in sorted(times)})


def _grouped(parts: Iterable[Run]) -> list[Run]:
    """Join the lines of journals into whole runs.

    Processes with the same run name are one run. Processes without a name are one run if they are
    a program and its workers, or if they ran at the same time, as test workers do.
    """
    groups: dict[tuple[str | None, str], Run] = {}
    for part in parts:
        whole = groups.setdefault((part.name, "" if part.name else part.family), part)
        if whole is not part:
            whole.merge(part)
    runs: list[Run] = []
    for run in sorted((run for run in groups.values() if not run.name), key=lambda run: run.start):
        if runs and run.start < runs[-1].end:
            runs[-1].merge(run)
        else:
            runs.append(run)
    return sorted(runs + [run for run in groups.values() if run.name], key=lambda run: run.end)


def choose(store: Store, label: str | None, own: str | None) -> Run:
    """Return the run with this label. Raises NoSuchRun if there is none.

    Without a label, return the run named `own` if there is one, and otherwise the last run.
    """
    runs = recorded(store)
    wanted = own if label is None else label
    if matches := [run for run in runs if run.label == wanted]:
        return matches[-1]
    if runs and label is None:
        return runs[-1]
    if not runs:
        what, fix = "no run is recorded here.", "run your program first, with this cache folder."
    else:
        what, fix = f"no run is called {label!r}.", "`warmjit stats` lists them."
    raise NoSuchRun(message(store.folder, what, fix))


def substitution(run: Run, label: str | None, own: str | None) -> str | None:
    """Return a notice if `choose` returned the last run in place of the run named `own`."""
    if label is not None or own is None or run.name == own:
        return None
    return f"no run is called {own!r} yet, so this follows the last run, {run.label}."


def lines_of(store: Store, file: inventory.File) -> Iterator[dict[str, Any]]:
    """Yield the lines of a journal or marker that this release can read."""
    try:
        with open(store.path(file.name), "rb") as stream:
            lines = stream.read(_MAX_FILE_SIZE).splitlines()
    except OSError:
        return
    for line in lines:
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            continue  # A full disk or a kill leaves part of a line.
        if isinstance(fields, dict) and fields.get("version") == JOURNAL_VERSION:
            yield fields


def _run_of_line(fields: Mapping[str, Any]) -> Run | None:
    """Return the part of a run that one line holds, or None if it has no valid use."""
    match fields:
        case {"run": str() | None as name, "family": str(family), "uses": list(uses)}:
            start, end = fields.get("start", -1), fields.get("end", -1)
            uses, uncached = [*filter(_is_use, uses)], [*filter(_is_uncached, uses)]
            if (uses or uncached) and is_time(start) and is_time(end):
                listed = fields.get("parents")
                parents = {*map(str, listed)} if isinstance(listed, list) else set()
                return Run(name, family, start, end, uses, uncached, parents)
    return None


def _is_use(use: Any) -> bool:
    return _has_fields(use, "entry", *_TEXT_FIELDS) and bool(_ENTRY.fullmatch(use["entry"]))


def _is_uncached(use: Any) -> bool:
    has_fields = _has_fields(use, "event", "module", "function", "reason")
    return has_fields and use["event"] in ("uncached", "numba cache")


def _has_fields(use: Any, *texts: str) -> bool:
    """Whether a value is an object with these fields of text, and a valid time and count."""
    return (
        isinstance(use, dict)
        and all(isinstance(use.get(name), str) for name in texts)
        and is_time(use.get("time"))
        and isinstance(use.get("count", 1), int)
    )


def is_time(value: Any) -> bool:
    """Whether a value is a plausible time. A run dated far ahead would always be the last."""
    return isinstance(value, int | float) and 0 <= value < time.time() + 86400
