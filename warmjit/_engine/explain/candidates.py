"""Finds the candidate entries that a miss is compared with.

A lookup begins with a hash of the function's name, and goes on with a hash of its types and
constants. So listing those prefixes finds the function's other entries.
"""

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

#: How many lookup folders are read in each cache folder or layer to explain one miss.
_MAX_LOOKUP_FOLDERS = 16
_MAX_REMOTE_ENTRIES = 4
_MAX_SUMMARIES = 4096
#: A listing is reused for this many times as long as it took to make. So listing takes only a
#: small share of the time, even in a large cache.
_LISTING_LIFETIME = 100
#: The summaries read so far, by source and file name. None marks a file that gave no summary.
_summaries: dict[tuple[str, str], KeySummary | None] = {}


class _Listing:
    """The lookup folders for one function name in one store, with the latest first."""

    def __init__(self, store: Store, lookup: str) -> None:
        start, dated = time.perf_counter(), []
        parent, _, prefix = lookup_folder(lookup[:NAME_DIGITS]).rpartition("/")
        for leaf in store.names(parent):
            if leaf.startswith(prefix):
                with contextlib.suppress(OSError):
                    dated.append((os.stat(store.path(f"{parent}/{leaf}")).st_mtime, leaf))
        self.latest: collections.deque[str] = collections.deque(maxlen=_MAX_LOOKUP_FOLDERS)
        #: The folders by the digits of their lookup that identify the types and constants.
        self.by_call: dict[str, list[str]] = {}
        for _, leaf in sorted(dated):
            self.add(lookup[:2] + leaf)  # The parent folder is named after the first two digits.
        self.expiry = start + _LISTING_LIFETIME * (time.perf_counter() - start)

    def add(self, lookup: str) -> None:
        """List the folder of `lookup` as the latest."""
        self.latest.appendleft(lookup_folder(lookup))
        self.by_call.setdefault(lookup[:CALL_DIGITS], []).insert(0, lookup_folder(lookup))


#: By cache folder, and the digits of a lookup that identify the function's name.
_listings: dict[tuple[str, str], _Listing] = {}


def in_folder(store: Store, lookup: str) -> list[KeySummary]:
    """Return a store's entries for the same types and constants, or else the name's latest."""
    listing_key = store.folder, lookup[:NAME_DIGITS]
    listing = _listings.get(listing_key)
    if listing is None or listing.expiry < time.perf_counter():
        listing = _listings[listing_key] = _Listing(store, lookup)
    same_call = listing.by_call.get(lookup[:CALL_DIGITS], [])[:_MAX_LOOKUP_FOLDERS]
    found = _summarize(store, _entry_names(store, [lookup_folder(lookup), *same_call]))
    return found or _summarize(store, _entry_names(store, [*listing.latest]))


def in_remote(remote: Remote, lookup: str, skipped: Iterable[str]) -> list[KeySummary]:
    """Return a few of a remote's entries for the same types and constants, or else the same name.

    The entries named in `skipped` are left out.
    """
    unwanted = set(skipped)
    for digits in (CALL_DIGITS, NAME_DIGITS):
        names = [n for n in remote.starting(lookup_folder(lookup[:digits])) if n not in unwanted]
        if found := _summarize(remote, names[:_MAX_REMOTE_ENTRIES]):
            return found
    return []


def note(store: Store, entry: StoredEntry) -> None:
    """Add an entry that this process has just stored to the listing that is being reused."""
    if listing := _listings.get((store.folder, entry.lookup[:NAME_DIGITS])):
        listing.add(entry.lookup)


def _entry_names(store: Store, folders: Iterable[str]) -> list[str]:
    return [
        f"{folder}/{leaf}"
        for folder in dict.fromkeys(folders)
        for leaf in store.names(folder)
        if leaf.endswith(SUFFIX)
    ]


def _summarize(source: Source, names: Iterable[str]) -> list[KeySummary]:
    """Return the summaries of the named entries, except those that are unreadable or lack code."""
    if len(_summaries) > _MAX_SUMMARIES:
        _summaries.clear()
    found = []
    for name in names:
        summary = _summaries.get((source.where, name))
        with contextlib.suppress(UnreadableEntry):
            if summary is None and (data := source.read(name)):
                entry = inventory.checked(data)
                summary = summary_of(entry) if entry.has_code else None
        _summaries[source.where, name] = summary
        if summary:
            found.append(summary)
    return found
