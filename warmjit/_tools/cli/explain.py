"""`warmjit explain`."""

from __future__ import annotations

import contextlib
import fnmatch
import math
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from warmjit._base.errors import message, printable
from warmjit._base.events import call_text
from warmjit._base.formatting import counted, short
from warmjit._base.settings import Settings
from warmjit._cache import inventory
from warmjit._cache.entry_file import UnreadableEntry
from warmjit._cache.store import Store
from warmjit._cache.usage import runs
from warmjit._engine import call_encoding
from warmjit._engine.explain import UNCACHED, causes, differences
from warmjit._tools.cli import folder
from warmjit._tools.cli.reports import Report

_MOST_LINES = 8
# These say only that nothing better was found nearby.
_VAGUE = (causes.FIRST, "new constant ", "new type of ")


def explain(options: Namespace, settings: Settings) -> Report:
    """Tell why each compile of the last run was not a hit.

    It says how the key differed from that of the nearest stored entry.
    """
    store = folder.to_read(settings)
    run = folder.run_to_show(options.run, store, settings)
    uses = [use for use in run.uses if use["event"] == "compile"] + run.uncached
    past = [use for each in runs.recorded(store) for use in each.uses if use["event"] != "skipped"]
    first_uses = {use["entry"]: use["time"] for use in sorted(past, key=lambda use: -use["time"])}
    own = {use["entry"] for use in uses if "entry" in use}
    misses = []
    for use in (use for use in uses if _matches(use, options.name)):
        why = _causes(use)
        if not why[0].startswith(("entry ", "WARMJIT_", UNCACHED)):
            if first_uses.get(use["entry"], math.inf) < use["time"]:
                why = [causes.REMOVED]
            elif settings.remote and any(cause.startswith(_VAGUE) for cause in why):
                why = _from_remote(store, settings, use, own) or why
        misses.append(_described(use, why))
    hits, compiles = run.count("hit") + run.count("remote"), sum(u.get("count", 1) for u in uses)
    top = f"Run {run.label}: {counted(compiles, 'compile')}, {counted(hits, 'hit')}."
    if not misses:
        top += " Nothing missed." if not uses else f" None was of {options.name!r}."
    text = "\n\n".join([top, *_groups(misses, None if options.all else _MOST_LINES)])
    facts = {"run": run.label, "hits": hits, "compiles": compiles, "misses": misses}
    return Report(text, facts, remarks=_unrecorded(settings))


def _unrecorded(settings: Settings) -> list[str]:
    if settings.may_write:
        return []
    name = "disable" if settings.disable else "readonly"
    what = f"runs under the setting `{name}` leave no record, so this may be an older one."
    return [message(settings.cache_dir, what, "run the program with WARMJIT_EXPLAIN=1.")]


def _matches(use: runs.Use, pattern: str | None) -> bool:
    name = use["function"]
    names = (name, name.rpartition(".")[2], f"{use['module']}.{name}")
    return pattern is None or any(fnmatch.fnmatchcase(each, pattern) for each in names)


def _causes(use: runs.Use) -> list[str]:
    if use["event"] == "uncached":
        return [UNCACHED + use["reason"]]
    found = use.get("causes")
    return [*map(str, found)] if isinstance(found, list) and found else ["no cause is on record"]


def _from_remote(store: Store, settings: Settings, use: runs.Use, own: set[str]) -> list[str]:
    with contextlib.suppress(UnreadableEntry, OSError):
        made = differences.summary_of(inventory.examine(store, use["entry"])[0])
        return causes.from_remote(settings, made, own, _causes(use) != [causes.FIRST])
    return []


def _described(use: runs.Use, why: list[str]) -> dict[str, Any]:
    arguments, constants = _mapping(use.get("arguments")), _mapping(use.get("constants"))
    seconds, count = use.get("seconds"), use.get("count", 1)
    return {
        "function": f"{use['module']}.{use['function']}",
        "target": use.get("target", "cpu"),
        "signature": [call_encoding.show(each, True) for each in arguments.values()],
        "constants": {text: call_encoding.show(value, False) for text, value in constants.items()},
        "count": count,
        "seconds": seconds * count if isinstance(seconds, int | float) else 0.0,
        "causes": why,
    }


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _groups(misses: Sequence[dict[str, Any]], most: int | None) -> list[str]:
    """Those with the same causes together, and the costliest first. New values are one group."""
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for miss in sorted(misses, key=lambda miss: -miss["seconds"]):
        why = (c.partition("=")[0] if c.startswith("new constant") else c for c in miss["causes"])
        groups.setdefault(tuple(why), []).append(miss)
    blocks = []
    for kinds, found in sorted(groups.items(), key=lambda g: -sum(m["seconds"] for m in g[1])):
        count, seconds = (sum(miss[name] for miss in found) for name in ("count", "seconds"))
        titles = found[0]["causes"] if len(found) == 1 else kinds
        lines = [f"{'; '.join(titles)}  ({counted(count, 'compile')}, {seconds:.2f} s)"]
        lines += [f"  {miss['seconds']:6.2f} s  {_call(miss)}" for miss in found[:most]]
        if most and len(found) > most:
            lines.append(f"  and {len(found) - most:,} more; --all lists them")
        blocks.append("\n".join(map(printable, lines)))
    return blocks


def _call(miss: dict[str, Any]) -> str:
    if miss["causes"][0].startswith(UNCACHED):
        return str(miss["function"])
    kinds = (short(", ".join(miss["signature"]), 80),) if miss["signature"] else ()
    return call_text(miss["function"], kinds, {k: short(v) for k, v in miss["constants"].items()})
