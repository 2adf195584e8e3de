"""`warmjit show`, which prints an entry without running or unpickling any of it."""

from __future__ import annotations

import difflib
import os
import re
from argparse import Namespace
from typing import Any

from warmjit._base.errors import ConfigError, message, printable
from warmjit._base.events import call_text
from warmjit._base.formatting import short
from warmjit._base.settings import Settings
from warmjit._cache import inventory, signing, stages
from warmjit._cache.entry_file import TUNING, StoredEntry
from warmjit._cache.store import Store
from warmjit._engine.explain import differences
from warmjit._tools import tunings
from warmjit._tools.cli import entries, folder
from warmjit._tools.cli.entries import EntryOnDisk
from warmjit._tools.cli.reports import Report, cell_text, table, time_text

_MAX_LISTED = 8


def show(options: Namespace, settings: Settings) -> Report:
    """Show an entry, one of its stages, or how two entries differ.

    ENTRY is the start of a key or a function's name. Narrow a name down by constants, types or
    an architecture, as in fir:n=8:float32:sm_90. A function's tunings are fir:tuning.
    """
    store = folder.to_read(settings)
    found = _matching(store, options.entry)
    if options.diff:
        others = _matching(store, options.diff)
        _require_count(store, options.entry, found, 1)
        _require_count(store, options.diff, others, 1)
        return _diff(found[0].entry, others[0].entry, options.stage or "source")
    if options.diff is not None:  # A bare --diff compares the two entries that ENTRY matches.
        _require_count(store, options.entry, found, 2)
        return _diff(found[0].entry, found[1].entry, options.stage or "source")
    _require_count(store, options.entry, found, 1)
    if options.artifact is not None:
        return _artifact(found[0].entry, options.artifact)
    if options.stage:
        return _stage(found[0].entry, options.stage)
    return _overview(store, found[0])


def _artifact(entry: StoredEntry, name: str) -> Report:
    if name not in entry.artifacts:
        fix = f"choose among: {', '.join(entry.artifacts)}."
        raise ConfigError(message(entry.key[:12], f"it has no artifact {name!r}.", fix))
    return Report("", None, raw=entry.artifacts[name])


def _stage(entry: StoredEntry, stage: str) -> Report:
    text = stages.text(entry, stage)
    data = {"key": entry.key, "stage": stage, "text": text}
    return Report(text, data, styled=[_highlighted(text, stages.LANGUAGES[stage])])


def _overview(store: Store, found: EntryOnDisk) -> Report:
    entry = found.entry
    data = entries.describe(store, found) | {
        "stages": stages.available(entry),
        "artifacts": {name: len(content) for name, content in entry.artifacts.items()},
        "signed_by": signing.signer_of(found.data, entry),
        "toolchain": entry.toolchain,
        "conditions": entry.conditions,
        "timings": entry.timings,
        "report": entry.report,
    }
    shown, candidates = {**data}, ""
    if entry.manifest.kind == TUNING:
        shown["report"] = {name: entry.report.get(name) for name in ("device", "sizes")}
        candidates = "\n\n" + table(tunings.lines(entry.report), numeric={1, 2})
    heading = table([(k.replace("_", " "), cell_text(v)) for k, v in shown.items() if v])
    heading += candidates
    data |= {"parts": entry.parts, "source": entry.source}
    source = stages.text(entry, "source") if entry.source else ""
    return _with_code(heading, source, "python", data)


def _matching(store: Store, wanted: str) -> list[EntryOnDisk]:
    """Return the entries that `wanted` selects: by name, oldest first, or else by key."""
    files = inventory.entries(store)
    by_key = [file for file in files if os.path.basename(file.name).startswith(wanted[:32])]
    # A short name, such as `add`, can be the start of a key too. Then the name wins.
    if len(wanted) < 12 or not by_key:
        name, *words = wanted.split(":")
        named = [e for e in entries.readable(store, files) if _is_named(e.entry, name, words)]
        if named:
            return sorted(named, key=lambda each: differences.summary_of(each.entry).time)
    return [each for each in entries.readable(store, by_key) if each.entry.key.startswith(wanted)]


def _is_named(entry: StoredEntry, name: str, words: list[str]) -> bool:
    """Whether an entry is of function `name`, with each constant, type or target in `words`."""
    traits = {
        *map("=".join, entry.constants.items()),
        entry.target,
        entry.manifest.kind,
        str(entry.manifest.arch),
    }
    traits |= {*entry.signature, *re.findall(r"\w+", " ".join(entry.signature))}
    traits |= {trait.replace("'", "") for trait in traits}
    is_shown = entry.manifest.kind == (TUNING if TUNING in words else "code")
    names = (entry.name, differences.summary_of(entry).function)
    return name in names and is_shown and traits.issuperset(words)


def _require_count(store: Store, wanted: str, found: list[EntryOnDisk], count: int) -> None:
    """Raise ConfigError, with a list of the matches, unless `wanted` matched `count` entries."""
    if len(found) != count:
        amount = "1 entry matches" if len(found) == 1 else f"{len(found) or 'no'} entries match"
        lines = [f"    {_title(each.entry)}\n" for each in found[:_MAX_LISTED]]
        fix = "give a key from `warmjit ls`, or narrow the name down, as in fir:n=8."
        fix = fix if count == 1 else "name the other entry after --diff."
        raise ConfigError(message(store.folder, f"{amount} {wanted!r}.", fix, "".join(lines)))


def _title(entry: StoredEntry) -> str:
    summary = differences.summary_of(entry)
    call = call_text(summary.function, tuple(entry.signature), entry.constants)
    where = entry.manifest.arch or entry.target
    return printable(f"{entry.key[:12]} {short(call, 100)} on {where}, {time_text(summary.time)}")


def _diff(old: StoredEntry, new: StoredEntry, stage: str) -> Report:
    changes = differences.between(*map(differences.summary_of, (old, new)))
    before, after = (stages.text(entry, stage).split("\n") for entry in (old, new))
    lines = [*difflib.unified_diff(before, after, _title(old), _title(new), lineterm="")]
    heading = [*map(printable, changes)]
    if not lines:
        heading.append(f"Their {stage} is the same.")
    data = {"keys": [old.key, new.key], "stage": stage, "changes": changes, "diff": lines}
    return _with_code("\n".join(heading), "\n".join(lines), "diff", data)


def _with_code(heading: str, code: str, language: str, data: Any) -> Report:
    """Return a report of some text above code, which is highlighted on a terminal."""
    from rich.text import Text

    styled = [Text(heading), *([Text(), _highlighted(code, language)] if code else [])]
    return Report(f"{heading}\n\n{code}".strip("\n"), data, styled=styled)


def _highlighted(code: str, language: str) -> Any:
    from rich.syntax import Syntax

    safe = "\n".join(map(printable, code.split("\n")))
    return Syntax(safe, language, theme="ansi_dark", background_color="default", word_wrap=True)
