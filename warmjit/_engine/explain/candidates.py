"""Finds stored entries of functions with a given name. Their lookups start alike."""

from __future__ import annotations

import collections
import contextlib
import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from warmjit._cache import inventory
from warmjit._cache.entry_file import StoredEntry, UnreadableEntry
from warmjit._cache.key import CALL_DIGITS, NAME_DIGITS
from warmjit._cache.store import SUFFIX, Source, Store, lookup_folder
from warmjit._engine.explain.differences import KeySummary, summary_of

if TYPE_CHECKING:
    from warmjit._cache.remote.client import Remote

#: How many shelves of one folder are read for a miss, and how many entries of a remote.
_MOST, _MOST_REMOTE = 16, 4
_MAX_SKETCHES = 4096
#: A listing serves for this many times as long as it took, so that it costs a large cache little.
_SHELF_LIFE = 100
_sketches: dict[tuple[str, str], KeySummary | None] = {}


class _Listing:
    """The shelves of one name in one folder, the latest first."""

    def __init__(self, store: Store, lookup: str) -> None:
        start, shelves = time.perf_counter(), []
        folder, _, digits = lookup_folder(lookup[:NAME_DIGITS]).rpartition("/")
        for leaf in (leaf for leaf in store.names(folder) if leaf.startswith(digits)):
            with contextlib.suppress(OSError):
                shelves.append((os.stat(store.path(f"{folder}/{leaf}")).st_mtime, leaf))
        self.latest: collections.deque[str] = collections.deque(maxlen=_MOST)
        self.by_call: dict[str, list[str]] = {}
        for _, leaf in sorted(shelves):
            self.add(lookup[:2] + leaf)
        self.expiry = start + _SHELF_LIFE * (time.perf_counter() - start)

    def add(self, lookup: str) -> None:
        self.latest.appendleft(lookup_folder(lookup))
        self.by_call.setdefault(lookup[:CALL_DIGITS], []).insert(0, lookup_folder(lookup))


_listings: dict[tuple[str, str], _Listing] = {}


def in_folder(store: Store, lookup: str) -> list[KeySummary]:
    """Those for the same call if there are any, and otherwise the latest."""
    place = store.folder, lookup[:NAME_DIGITS]
    listing = _listings.get(place)
    if listing is None or listing.expiry < time.perf_counter():
        listing = _listings[place] = _Listing(store, lookup)
    same = [lookup_folder(lookup), *listing.by_call.get(lookup[:CALL_DIGITS], ())[:_MOST]]
    return _read(store, _on(store, same)) or _read(store, _on(store, [*listing.latest]))


def in_remote(remote: Remote, lookup: str, skipped: Iterable[str]) -> list[KeySummary]:
    unwanted = set(skipped)
    for digits in (CALL_DIGITS, NAME_DIGITS):
        names = [n for n in remote.starting(lookup_folder(lookup[:digits])) if n not in unwanted]
        if found := _read(remote, names[:_MOST_REMOTE]):
            return found
    return []


def note(store: Store, record: StoredEntry) -> None:
    """Of an entry that this process has stored."""
    if listing := _listings.get((store.folder, record.lookup[:NAME_DIGITS])):
        listing.add(record.lookup)


def _on(store: Store, shelves: Iterable[str]) -> list[str]:
    names = (f"{shelf}/{leaf}" for shelf in dict.fromkeys(shelves) for leaf in store.names(shelf))
    return [name for name in names if name.endswith(SUFFIX)]


def _read(source: Source, names: Iterable[str]) -> list[KeySummary]:
    if len(_sketches) > _MAX_SKETCHES:
        _sketches.clear()
    found = []
    for name in names:
        sketch = _sketches.get((source.where, name))
        with contextlib.suppress(UnreadableEntry):
            if sketch is None and (data := source.read(name)):
                record = inventory.checked(data)
                sketch = summary_of(record) if record.has_code else None
        _sketches[source.where, name] = sketch
        found += [sketch] if sketch else []
    return found
