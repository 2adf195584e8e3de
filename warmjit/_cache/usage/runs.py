"""Reads the journals, and groups their processes into runs."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from warmjit._base.errors import ConfigError, message
from warmjit._cache import inventory, journal
from warmjit._cache.store import Store

_MAX_FILE, _MAX_USES = 64 * 2**20, 50_000
_ENTRY = re.compile(inventory.ENTRY)
_TEXTS = ("event", "module", "function", "file", "target")
Use = dict[str, Any]


@dataclass
class Run:
    #: None unless a setting or the CI service named it.
    name: str | None
    family: str
    start: float
    end: float
    uses: list[Use] = field(default_factory=list)
    #: The compiles that could leave no entry.
    uncached: list[Use] = field(default_factory=list)
    #: The processes that started its own, as `journal.process_id` names them.
    parents: set[str] = field(default_factory=set)

    @property
    def label(self) -> str:
        started = datetime.fromtimestamp(self.start, UTC).isoformat(timespec="milliseconds")
        return self.name or started.replace("+00:00", "Z")

    def entries(self) -> set[str]:
        return {use["entry"] for use in self.uses}

    def count(self, event: str) -> int:
        uses = self.uses + self.uncached
        return sum(use.get("count", 1) for use in uses if use["event"] == event)

    def absorb(self, other: Run) -> None:
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.uses += other.uses
        self.uncached += other.uncached
        self.parents |= other.parents

    def reasons(self) -> dict[str, str]:
        """Why each function that could not be cached could not."""
        return {f"{use['module']}.{use['function']}": use["reason"] for use in self.uncached}

    def as_line(self) -> bytes:
        """One line of a journal, in which like uses are counted together."""
        merged: dict[tuple[str, ...], Use] = {}
        for use in sorted(self.uses + self.uncached, key=lambda use: use["time"]):
            which = tuple(str(use.get(name)) for name in ("entry", *_TEXTS))
            before = merged[which]["count"] if which in merged else 0
            merged[which] = use | {"count": before + use.get("count", 1)}
        latest = sorted(merged.values(), key=lambda use: use["time"])[-_MAX_USES:]
        facts: dict[str, Any] = {
            "version": journal.VERSION,
            "run": self.name,
            "family": self.family,
        }
        line = facts | {"start": self.start, "end": self.end, "uses": latest}
        line["parents"] = sorted(self.parents)
        return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def line_of(uses: Mapping[str, float]) -> bytes:
    """A line of a journal that holds times alone, and is no run."""
    return json.dumps({"version": journal.VERSION, "last_uses": uses}).encode() + b"\n"


def recorded(store: Store) -> list[Run]:
    return read(store, inventory.journals(store))[0]


def read(store: Store, files: Iterable[inventory.File]) -> tuple[list[Run], dict[str, float]]:
    """The runs, of which the last to end comes last; and when each entry was last used."""
    parts, times = [], []
    for facts in (facts for file in files for facts in lines_of(store, file)):
        if part := _part(facts):
            parts.append(part)
            times += [(use["time"], use["entry"]) for use in part.uses]
        elif isinstance(uses := facts.get("last_uses"), dict):
            times += [(moment, name) for name, moment in uses.items() if is_time(moment)]
    return _grouped(parts), {name: float(moment) for moment, name in sorted(times)}


def _grouped(parts: Iterable[Run]) -> list[Run]:
    """Processes are one run if they have one name for it.

    Without names, they are if they are a program and its workers, or if they ran at the same time,
    as test workers do.
    """
    groups: dict[tuple[str | None, str], Run] = {}
    for part in parts:
        whole = groups.setdefault((part.name, "" if part.name else part.family), part)
        if whole is not part:
            whole.absorb(part)
    runs: list[Run] = []
    for run in sorted((run for run in groups.values() if not run.name), key=lambda r: r.start):
        if runs and run.start < runs[-1].end:
            runs[-1].absorb(run)
        else:
            runs.append(run)
    return sorted(runs + [run for run in groups.values() if run.name], key=lambda run: run.end)


def choose(store: Store, label: str | None, own: str | None) -> Run:
    """The run with this label. Without one, the run named `own` if there is one, or the last."""
    runs = recorded(store)
    found = [run for run in runs if run.label == (own if label is None else label)]
    if found := found or (runs if label is None else []):
        return found[-1]
    if not runs:
        what, fix = "no run is recorded here.", "run your program first, with this cache folder."
    else:
        what, fix = f"no run is called {label!r}.", "`warmjit stats` lists them."
    raise ConfigError(message(store.folder, what, fix))


def substitution(run: Run, label: str | None, own: str | None) -> str | None:
    """Says so if `choose` gave the last run in place of the run named `own`."""
    if label is not None or own is None or run.name == own:
        return None
    return f"no run is called {own!r} yet, so this follows the last run, {run.label}."


def lines_of(store: Store, file: inventory.File) -> Iterator[dict[str, Any]]:
    """Yields the lines of a journal or marker that this release can read."""
    try:
        with open(store.path(file.name), "rb") as stream:
            lines = stream.read(_MAX_FILE).splitlines()
    except OSError:
        return
    for line in lines:
        try:
            facts = json.loads(line)
        except (ValueError, RecursionError):
            continue  # A full disk or a kill leaves part of a line.
        if isinstance(facts, dict) and facts.get("version") == journal.VERSION:
            yield facts


def _part(facts: Mapping[str, Any]) -> Run | None:
    match facts:
        case {"run": str() | None as name, "family": str(family), "uses": list(uses)}:
            start, end = facts.get("start", -1), facts.get("end", -1)
            uses, uncached = [*filter(_is_use, uses)], [*filter(_is_uncached, uses)]
            if (uses or uncached) and is_time(start) and is_time(end):
                listed = facts.get("parents")
                parents = {*map(str, listed)} if isinstance(listed, list) else set()
                return Run(name, family, start, end, uses, uncached, parents)
    return None


def _is_use(use: Any) -> bool:
    return _has(use, "entry", *_TEXTS) and bool(_ENTRY.fullmatch(use["entry"]))


def _is_uncached(use: Any) -> bool:
    return _has(use, "event", "module", "function", "reason") and use["event"] == "uncached"


def _has(use: Any, *texts: str) -> bool:
    return (
        isinstance(use, dict)
        and all(isinstance(use.get(name), str) for name in texts)
        and is_time(use.get("time"))
        and isinstance(use.get("count", 1), int)
    )


def is_time(value: Any) -> bool:
    """Whether a value is a plausible time. One far ahead would be the last run's for ever."""
    return isinstance(value, int | float) and 0 <= value < time.time() + 86400
