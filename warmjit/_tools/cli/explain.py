"""`warmjit explain`, which lists the compiles of a run by their causes."""

from __future__ import annotations

import contextlib
import fnmatch
import math
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from warmjit._base.errors import message, printable
from warmjit._base.events import call_text
from warmjit._base.formatting import counted, short
from warmjit._base.reuse import Reuse
from warmjit._base.settings import Settings
from warmjit._cache import inventory
from warmjit._cache.entry_file import UnreadableEntry
from warmjit._cache.store import Store
from warmjit._cache.usage import runs
from warmjit._engine import call_encoding
from warmjit._engine.explain import UNCACHED, causes, differences
from warmjit._tools.cli import folder
from warmjit._tools.cli.reports import Report

_MAX_LINES_PER_GROUP = 8
#: These causes mean only that the local folders had no closer entry, so the remote may have one.
_VAGUE_CAUSES = (causes.FIRST_SEEN, "new constant ", "new type of ")
#: Causes that start like this do not come from comparing keys, so no later comparison helps.
_FINAL_CAUSES = ("entry ", "WARMJIT_", UNCACHED)


@dataclass(frozen=True)
class _Miss:
    """A call that was compiled in the run."""

    function: str
    target: str
    signature: list[str]
    constants: dict[str, str]
    #: How often it was compiled, and the time of all those compiles.
    count: int
    seconds: float
    causes: list[str]
    reuse: Reuse

    def as_json(self) -> dict[str, Any]:
        """Return the fields, with those of `reuse` among them."""
        return {k: v for k, v in vars(self).items() if k != "reuse"} | self.reuse.as_json()


def explain(options: Namespace, settings: Settings) -> Report:
    """Tell why each compile of the last run was not a hit.

    It says how the key differed from that of the nearest stored entry.
    """
    store = folder.to_read(settings)
    run = folder.run_to_show(options.run, store, settings)
    uses = [use for use in run.uses + run.uncached if use["event"] in ("compile", "uncached")]
    misses = _misses(store, settings, uses, options.name)
    hits = run.count("hit") + run.count("remote")
    compiles = sum(use.get("count", 1) for use in uses)
    headline = f"Run {run.label}: {counted(compiles, 'compile')}, {counted(hits, 'hit')}."
    if not misses:
        headline += f" None was of {options.name!r}." if uses else " Nothing missed."
    max_lines = None if options.all else _MAX_LINES_PER_GROUP
    text = "\n\n".join([headline, *_groups(misses, max_lines)])
    data = {
        "run": run.label,
        "hits": hits,
        "compiles": compiles,
        "misses": [*map(_Miss.as_json, misses)],
    }
    return Report(text, data, remarks=_unrecorded(settings))


def _misses(
    store: Store, settings: Settings, uses: Sequence[runs.Use], pattern: str | None
) -> list[_Miss]:
    """Return the compiles that match `pattern`, with the best causes that can be found now.

    To save time, a miss usually asks neither the journals nor the remote. This asks both.
    """
    past = [use for run in runs.recorded(store) for use in run.uses if use["event"] != "skipped"]
    first_uses = {use["entry"]: use["time"] for use in sorted(past, key=lambda use: -use["time"])}
    compiled = {use["entry"] for use in uses if "entry" in use}
    misses = []
    for use in uses:
        if not _matches(use, pattern):
            continue
        why = _recorded_causes(use)
        if not why[0].startswith(_FINAL_CAUSES):
            if first_uses.get(use["entry"], math.inf) < use["time"]:
                why = [causes.REMOVED]
            elif settings.remote and any(cause.startswith(_VAGUE_CAUSES) for cause in why):
                why = _from_remote(store, settings, use, compiled) or why
        misses.append(_miss(use, why))
    return misses


def _unrecorded(settings: Settings) -> list[str]:
    """Return a remark if the settings keep runs from being recorded."""
    if settings.may_write:
        return []
    name = "disable" if settings.disable else "readonly"
    what = f"runs under the setting `{name}` leave no record, so this may be an older one."
    return [message(settings.cache_dir, what, "run the program with WARMJIT_EXPLAIN=1.")]


def _matches(use: runs.Use, pattern: str | None) -> bool:
    name = use["function"]
    names = (name, name.rpartition(".")[2], f"{use['module']}.{name}")
    return pattern is None or any(fnmatch.fnmatchcase(each, pattern) for each in names)


def _recorded_causes(use: runs.Use) -> list[str]:
    if use["event"] == "uncached":
        return [UNCACHED + use["reason"]]
    found = use.get("causes")
    return [*map(str, found)] if isinstance(found, list) and found else ["no cause is on record"]


def _from_remote(store: Store, settings: Settings, use: runs.Use, compiled: set[str]) -> list[str]:
    """Return how a compile differs from the remote's entries, other than those in `compiled`."""
    with contextlib.suppress(UnreadableEntry, OSError):
        entry, _ = inventory.examine(store, use["entry"])
        same_call_only = _recorded_causes(use) != [causes.FIRST_SEEN]
        return causes.from_remote(settings, differences.summary_of(entry), compiled, same_call_only)
    return []


def _miss(use: runs.Use, why: list[str]) -> _Miss:
    arguments, constants = _mapping(use.get("arguments")), _mapping(use.get("constants"))
    seconds, count = use.get("seconds"), use.get("count", 1)
    return _Miss(
        function=f"{use['module']}.{use['function']}",
        target=use.get("target", "cpu"),
        signature=[call_encoding.show(each, True) for each in arguments.values()],
        constants={text: call_encoding.show(value, False) for text, value in constants.items()},
        count=count,
        seconds=seconds * count if isinstance(seconds, int | float) else 0.0,
        causes=why,
        reuse=Reuse.from_fields(use),
    )


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _groups(misses: Sequence[_Miss], max_lines: int | None) -> list[str]:
    """Return a block of text for each set of causes, with the costliest first.

    All the new values of one constant make one group.
    """
    groups: dict[tuple[str, ...], list[_Miss]] = {}
    for miss in sorted(misses, key=lambda miss: -miss.seconds):
        why = (c.partition("=")[0] if c.startswith("new constant") else c for c in miss.causes)
        groups.setdefault(tuple(why), []).append(miss)
    by_cost = sorted(groups, key=lambda why: -sum(miss.seconds for miss in groups[why]))
    return [_group_text(why, groups[why], max_lines) for why in by_cost]


def _group_text(why: Sequence[str], misses: Sequence[_Miss], max_lines: int | None) -> str:
    count, seconds = sum(miss.count for miss in misses), sum(miss.seconds for miss in misses)
    title = "; ".join(misses[0].causes if len(misses) == 1 else why)
    lines = [f"{title}  ({counted(count, 'compile')}, {seconds:.2f} s)"]
    for miss in misses[:max_lines]:
        lines.append(f"  {miss.seconds:6.2f} s  {_call_text(miss)}")
        if reuse := miss.reuse.text(is_whole=max_lines is None):
            lines.append(f"{'':14}{reuse}")
    if max_lines and len(misses) > max_lines:
        lines.append(f"  and {len(misses) - max_lines:,} more; --all lists them")
    return "\n".join(map(printable, lines))


def _call_text(miss: _Miss) -> str:
    if miss.causes[0].startswith(UNCACHED):
        return miss.function
    types = (short(", ".join(miss.signature), 80),) if miss.signature else ()
    return call_text(miss.function, types, {k: short(v) for k, v in miss.constants.items()})
