"""Keeps a folder's journals and markers few, without losing the time of any entry's last use."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

from warmjit._cache import inventory, locks, writing
from warmjit._cache.store import MAX_JOURNALS, Store, new_journal_name
from warmjit._cache.usage import runs, unfinished

_KEPT_RUNS = 16
_KEPT_LAST_USES = 20_000


def compact(store: Store) -> None:
    """Remove old markers and merge the journals, if either are too many. Raises OSError.

    The merge leaves one journal for each of the latest runs, and one with the times of last use.
    Nothing is done while another process holds the maintenance lock.
    """
    with locks.locked_file(store, inventory.MAINTENANCE_LOCK, 0) as lock:
        if lock is None:
            return
        if len(inventory.markers(store)) > MAX_JOURNALS:
            unfinished.remove_old(store, {run.name for run in runs.recorded(store)})
        files = inventory.journals(store)
        if len(files) <= MAX_JOURNALS:
            return
        recorded, last_uses = runs.read(store, files)
        merge_with_index(store, last_uses, None, lock)
        for run in recorded[-_KEPT_RUNS:]:
            writing.write(store, new_journal_name(), run.as_line())
        # The index has all of these times, but it is ignored in a copy of the folder.
        latest = sorted(last_uses, key=last_uses.__getitem__)[-_KEPT_LAST_USES:]
        present = {name: last_uses[name] for name in latest if os.path.exists(store.path(name))}
        writing.write(store, new_journal_name(), runs.last_uses_line(present))
        # A journal that has grown since it was read no longer compares equal, and so it stays.
        inventory.remove(store, set(files) & set(inventory.journals(store)))


def merge_with_index(
    store: Store, last_uses: Mapping[str, float], present: Collection[str] | None, lock: int | None
) -> Mapping[str, float]:
    """Call `index.update` if the index can be used. Otherwise return `last_uses` as it is.

    `lock` is what `locks.locked_file` gave for the maintenance lock, which the index needs.
    """
    if lock in (None, locks.NO_FILE):
        return last_uses
    try:
        from warmjit._cache.usage import index
    except ImportError:  # Python can be built without SQLite.
        return last_uses
    return index.update(store, last_uses, present)
