"""`warmjit prune` and `warmjit clear`, which delete only files that warmjit wrote."""

from __future__ import annotations

import os
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence

from warmjit._base.settings import Settings, refuse_changes
from warmjit._cache import inventory
from warmjit._cache.inventory import File
from warmjit._cache.usage import eviction
from warmjit._tools.cli import folder
from warmjit._tools.cli.reports import Report, count_files, files_text


def prune(options: Namespace, settings: Settings) -> Report:
    """Remove entries by size, by age, or because a run did not use them.

    An entry goes if any option says so. With none, the size cap is applied. After a run that
    failed or is still going, no entry counts as unused.
    """
    is_read_only = options.dry_run and not settings.may_write
    store = folder.to_read(settings) if is_read_only else folder.to_change(settings, "prune")
    if not os.path.isdir(store.path("entries")):
        return _report([], [], options.dry_run)
    is_by_run = options.unused or options.run is not None
    used = None
    if is_by_run:
        used = folder.entries_in_use(options, store, settings, "no entry is removed as unused")
    size = options.max_size
    if size is None and not is_by_run and options.older_than is None:
        size = settings.max_size or None
    since = 0 if options.older_than is None else time.time() - options.older_than

    def choose(ordered: Sequence[File], times: Mapping[str, float]) -> list[File]:
        """Return the files to remove, given all of them in order of use, and their last uses."""
        kept = [f for f in ordered if times[f.name] >= since and (used is None or f.name in used)]
        staying = set(kept)
        if size is not None:
            staying -= set(eviction.excess(kept, size))
        return [file for file in ordered if file not in staying]

    if options.dry_run:
        chosen = choose(
            *eviction.by_use(store, inventory.entries_and_records(store), settings.may_write)
        )
        return _report(chosen, chosen, is_dry_run=True)
    return _report(*eviction.prune(store, choose), is_dry_run=False)


def clear(options: Namespace, settings: Settings) -> Report:
    """Remove every entry, and the record of runs."""
    refuse_changes(settings, "clear")
    return _report(*eviction.clear(folder.to_read(settings)), is_dry_run=False)


def _report(chosen: Sequence[File], removed: Sequence[File], is_dry_run: bool) -> Report:
    size, failed = sum(file.size for file in removed), len(chosen) - len(removed)
    names = [file.name for file in removed]
    text = f"{'Would remove' if is_dry_run else 'Removed'} {files_text(names, size)}."
    if failed:
        left = files_text([file.name for file in {*chosen} - {*removed}])
        text += f"\n{left} could not be removed.\nFix: check the folder's permissions."
    counts = count_files(names)
    data = {"removed": counts["entries"], "records": counts["records"], "size": size}
    data |= {"failed": failed, "dry_run": is_dry_run}
    return Report(text, data, status=1 if failed else 0)
