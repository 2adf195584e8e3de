"""The commands that look at entries. None runs or unpickles anything."""

from __future__ import annotations

import collections
import fnmatch
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from warmjit._base.errors import ConfigError, message, warn_once
from warmjit._base.formatting import short, size_text
from warmjit._base.settings import Settings, refuse_changes
from warmjit._base.settings_parsers import without_secrets
from warmjit._cache import inventory, signing, trust
from warmjit._cache.entry_file import NewerFormat, StoredEntry, UnreadableEntry
from warmjit._cache.inventory import File
from warmjit._cache.store import Store
from warmjit._cache.usage import eviction, runs
from warmjit._tools.cli import bundles, folder
from warmjit._tools.cli.reports import Report, entries_text, table, time_text

_SHOWN_RUNS = 5


def ls(options: Namespace, settings: Settings) -> Report:
    """List the entries, the last used first."""
    store = folder.to_read(settings)
    files = inventory.entries(store)
    may_write = settings.may_write and _objection(store) is None
    times = eviction.by_use(store, files, may_write)[1]
    if options.last_run or options.run is not None:
        used = folder.run_to_show(options.run, store, settings).entries()
        files = [file for file in files if file.name in used]
    found: list[dict[str, Any]] = [
        summary(store, file, record) | {"last_used": times[file.name]}
        for file, record, _ in whole(store, files)
        if options.name is None or fnmatch.fnmatchcase(record.name, options.name)
    ]
    found.sort(key=lambda each: -each["last_used"])
    rows: list[Sequence[str]] = [
        ("key", "function", "target", "arguments", "constants", "size", "last used")
    ]
    for each in found:
        cells = (each["name"], each["arch"] or each["target"], ", ".join(each["signature"]))
        constants = ", ".join(f"{name}={value}" for name, value in each["constants"].items())
        use = (size_text(each["size"]), time_text(each["last_used"]))
        rows.append((each["key"][:12], *map(short, (*cells, constants)), *use))
    total = entries_text(len(found), sum(each["size"] for each in found))
    return Report(
        f"{table(rows, {5})}\n{total}" if found else f"No entries in {store.folder}", found
    )


def stats(options: Namespace, settings: Settings) -> Report:
    """Show the cache's size, its settings and its latest runs."""
    store = folder.to_read(settings)
    files, recorded = inventory.entries(store), runs.recorded(store)
    targets = collections.Counter(record.target for _, record, _ in whole(store, files))
    size, cap, remote = sum(file.size for file in files), settings.max_size, settings.remote
    if objection := _objection(store, files):
        warn_once("objection", objection)
    facts: dict[str, Any] = {
        "folder": store.folder,
        "entries": len(files),
        "size": size,
        "max_size": cap or None,
        "targets": dict(targets),
        "layers": settings.layers,
        "remote": without_secrets(remote) if remote and "://" in remote else remote,
        "cpu": settings.cpu or "native",
        "readonly": settings.readonly,
    }
    shown = facts | {"size": size_text(size), "max_size": size_text(cap) if cap else "none"}
    shown["layers"] = [path + " (missing)" * (not os.path.isdir(path)) for path in settings.layers]
    rows = [(n.replace("_", " "), flat(v)) for n, v in shown.items() if v or n == "entries"]
    counts = {"hits": "hit", "remote_hits": "remote", "compiles": "compile"}
    counts["uncached"] = "uncached"
    facts["runs"] = [
        {"name": run.label, "end": run.end, **{n: run.count(event) for n, event in counts.items()}}
        for run in reversed(recorded)
    ]
    history = [["run", "ended", "hits", "remote hits", "compiles", "uncached"]] + [
        [run["name"], time_text(run["end"]), *(str(run[name]) for name in counts)]
        for run in facts["runs"][:_SHOWN_RUNS]
    ]
    facts["uncached"] = reasons = recorded[-1].reasons() if recorded else {}
    tables = [table(rows), *([table(history, {2, 3, 4, 5})] if recorded else [])]
    tables += [table([("uncached in the last run", "because"), *reasons.items()])] * bool(reasons)
    return Report("\n\n".join(tables), facts)


def verify(options: Namespace, settings: Settings) -> Report:
    """Check that every entry is whole, in the folder or in a bundle."""
    if options.signed and not settings.trusted_keys:
        what = "no key is trusted, so no signature can be."
        raise ConfigError(message("--signed", what, "set WARMJIT_TRUSTED_KEYS."))
    if options.bundle is not None:
        return bundles.verify(options.bundle, settings)
    store = folder.to_read(settings)
    if options.remove:
        refuse_changes(settings, "remove entries")
    files = inventory.entries(store)
    vet = signing.checker(settings.trusted_keys) if options.signed else None
    faults = {file: fault for file in files if (fault := _fault(store, file, vet))}
    hopeless = [f for f, fault in faults.items() if not isinstance(fault, NewerFormat | OSError)]
    removed = inventory.remove(store, hopeless) if options.remove else []
    reasons = {store.path(f.name): getattr(e, "strerror", str(e)) for f, e in faults.items()}
    lines = [f"{path}: {reason}" for path, reason in reasons.items()]
    lines += [objection] if (objection := _objection(store, files)) else []
    lines.append(
        f"{entries_text(len(files))} checked, {len(faults)} failed, {len(removed)} removed."
    )
    facts = {"entries": len(files), "failed": reasons, "removed": len(removed)}
    is_sound = len(faults) == len(removed) and not objection
    return Report("\n".join(lines), facts | {"trusted": not objection}, int(not is_sound))


def _fault(store: Store, file: File, vet: Callable[[bytes], None] | None) -> Exception | None:
    try:
        data = inventory.examine(store, file.name)[1]
        if vet:
            vet(data)
    except FileNotFoundError:
        pass  # It has just been evicted.
    except (UnreadableEntry, OSError) as fault:
        return fault
    return None


def _objection(store: Store, files: Sequence[File] = ()) -> str | None:
    try:
        trust.insist(store, (file.name for file in files))
    except ConfigError as error:
        return str(error)
    return None


def whole(store: Store, files: Sequence[File]) -> Iterator[tuple[File, StoredEntry, bytes]]:
    for file in files:
        try:
            yield file, *inventory.examine(store, file.name)
        except FileNotFoundError:
            continue
        except (UnreadableEntry, OSError):
            what = "some entries cannot be read, and are left out."
            warn_once("unreadable", message(store.folder, what, "run `warmjit verify`."))


def summary(store: Store, file: File, record: StoredEntry) -> dict[str, Any]:
    return {
        "key": record.key,
        "name": record.name,
        "target": record.target,
        "arch": record.manifest.arch,
        "signature": record.signature,
        "constants": record.constants,
        "return_type": record.return_type if record.has_code else None,
        "size": file.size,
        "path": store.path(file.name),
    }


def flat(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={flat(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(flat, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)
