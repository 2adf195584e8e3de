"""Reads and describes entry files for the commands. Nothing here runs or unpickles an entry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from warmjit._base.errors import message, warn_once
from warmjit._cache import inventory
from warmjit._cache.entry_file import TUNING, StoredEntry, UnreadableEntry
from warmjit._cache.inventory import File
from warmjit._cache.store import Store
from warmjit._tools import tunings


class EntryOnDisk(NamedTuple):
    """An entry's file, with its decoded content and its bytes."""

    file: File
    entry: StoredEntry
    data: bytes


def readable(store: Store, files: Sequence[File]) -> Iterator[EntryOnDisk]:
    """Yield each of the files that holds a sound entry, and warn once if some do not."""
    for file in files:
        try:
            entry, data = inventory.examine(store, file.name)
        except FileNotFoundError:
            continue  # It has just been evicted.
        except (UnreadableEntry, OSError):
            what = "some entries cannot be read, and are left out."
            warn_once("unreadable", message(store.folder, what, "run `warmjit verify`."))
        else:
            yield EntryOnDisk(file, entry, data)


def describe(store: Store, found: EntryOnDisk) -> dict[str, Any]:
    """Return the JSON fields that both `ls` and `show` give for an entry."""
    entry = found.entry
    return {
        "key": entry.key,
        "name": entry.name,
        "target": entry.target,
        "arch": entry.manifest.arch,
        "signature": entry.signature,
        "constants": entry.constants,
        "return_type": entry.return_type if entry.has_code else None,
        "winner": tunings.winner(entry.report) if entry.manifest.kind == TUNING else None,
        "size": found.file.size,
        "path": store.path(found.file.name),
    }
