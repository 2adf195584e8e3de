"""`warmjit ls` and `warmjit stats`, which give an overview of the cache."""

from __future__ import annotations

import collections
import fnmatch
import os
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from warmjit._base.errors import warn_once
from warmjit._base.formatting import short, size_text
from warmjit._base.settings import Settings
from warmjit._base.settings_parsers import without_secrets
from warmjit._cache import inventory
from warmjit._cache.usage import eviction, runs
from warmjit._tools.cli import entries, folder
from warmjit._tools.cli.reports import (
    Report,
    cell_text,
    count_files,
    entries_text,
    table,
    time_text,
)

_SHOWN_RUNS = 5
#: For each count of a run in the JSON, the journal's event that it counts.
_RUN_COUNTS = {
    "hits": "hit",
    "remote_hits": "remote",
    "compiles": "compile",
    "uncached": "uncached",
    "numba_cache_hits": "numba cache",
}
#: For each list of functions in the JSON, the journal's event that it lists, and its heading.
_FUNCTION_LISTS = {
    "uncached": ("uncached", "uncached in the last run"),
    "numba_cache": ("numba cache", "from numba's own cache in the last run"),
}


def ls(options: Namespace, settings: Settings) -> Report:
    """List the entries, the last used first."""
    store = folder.to_read(settings)
    files = inventory.entries(store)
    may_write = settings.may_write and folder.trust_fault(store) is None
    _, last_used = eviction.by_use(store, files, may_write)
    if options.last_run or options.run is not None:
        used = folder.run_to_show(options.run, store, settings).entries()
        files = [file for file in files if file.name in used]
    listed: list[dict[str, Any]] = [
        entries.describe(store, each) | {"last_used": last_used[each.file.name]}
        for each in entries.readable(store, files)
        if options.name is None or fnmatch.fnmatchcase(each.entry.name, options.name)
    ]
    if not listed:
        return Report(f"No entries in {store.folder}", listed)
    listed.sort(key=lambda each: -each["last_used"])
    headings = ("key", "function", "target", "arguments", "constants", "size", "last used")
    text = table([headings, *map(_entry_row, listed)], numeric={headings.index("size")})
    total = entries_text(len(listed), sum(each["size"] for each in listed))
    return Report(f"{text}\n{total}", listed)


def _entry_row(entry: Mapping[str, Any]) -> tuple[str, ...]:
    constants = [f"{name}={value}" for name, value in entry["constants"].items()]
    target = entry["arch"] or entry["target"]
    return (
        entry["key"][:12],
        short(entry["name"]),
        short(f"triton {target}" if entry["target"] == "triton" and entry["arch"] else target),
        short(", ".join(entry["signature"])),
        short(
            ", ".join([f"tuning: {entry['winner']}", *constants] if entry["winner"] else constants)
        ),
        size_text(entry["size"]),
        time_text(entry["last_used"]),
    )


def stats(options: Namespace, settings: Settings) -> Report:
    """Show the cache's size, its settings and its latest runs."""
    store = folder.to_read(settings)
    files, recorded = inventory.entries_and_records(store), runs.recorded(store)
    readable = entries.readable(store, [file for file in files if not file.is_record])
    targets: collections.Counter[str] = collections.Counter()
    compile_times = {}
    for each in readable:
        targets[each.entry.target] += 1
        compile_times[each.file.name] = each.entry.timings.get("total", 0.0)
    if trust_fault := folder.trust_fault(store, files):
        warn_once("untrusted", trust_fault)
    remote = settings.remote
    overview = {
        "folder": store.folder,
        **count_files([file.name for file in files]),
        "size": sum(file.size for file in files),
        "max_size": settings.max_size or None,
        "targets": dict(targets),
        "layers": settings.layers,
        "remote": without_secrets(remote) if remote and "://" in remote else remote,
        "cpu": settings.cpu or "native",
        "readonly": settings.readonly,
    }
    history = [_describe_run(run, compile_times) for run in reversed(recorded)]
    tables = [_overview_table(overview)]
    if history:
        tables.append(_history_table(history[:_SHOWN_RUNS]))
    lists = {}
    for name, (event, heading) in _FUNCTION_LISTS.items():
        lists[name] = recorded[-1].reasons(event) if recorded else {}
        if lists[name]:
            tables.append(table([(heading, "because"), *lists[name].items()]))
    return Report("\n\n".join(tables), overview | {"runs": history} | lists)


def _describe_run(run: runs.Run, compile_times: Mapping[str, float]) -> dict[str, Any]:
    counts = {name: run.count(event) for name, event in _RUN_COUNTS.items()}
    hits = (use for use in run.uses if use["event"] in ("hit", "remote"))
    saved = sum(use.get("count", 1) * compile_times.get(use["entry"], 0.0) for use in hits)
    return {"name": run.label, "end": run.end, **counts, "seconds_saved": saved}


def _overview_table(overview: dict[str, Any]) -> str:
    shown = overview | {
        "size": size_text(overview["size"]),
        "max_size": size_text(overview["max_size"]) if overview["max_size"] else "none",
        "layers": [p if os.path.isdir(p) else f"{p} (missing)" for p in overview["layers"]],
    }
    names = [name for name, value in shown.items() if value or name == "entries"]
    return table([(name.replace("_", " "), cell_text(shown[name])) for name in names])


def _history_table(history: Sequence[Mapping[str, Any]]) -> str:
    headings = ["run", "ended", *(name.replace("_", " ") for name in _RUN_COUNTS)]
    rows = [
        [run["name"], time_text(run["end"]), *(str(run[name]) for name in _RUN_COUNTS)]
        for run in history
    ]
    return table([headings, *rows], numeric=range(2, len(headings)))
