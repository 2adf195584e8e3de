"""Finds and stores tunings, which are entries without code that say which candidate is fastest.

Timings differ from run to run, so two processes can choose differently. A tuning is therefore never
replaced: the first to be published holds for all.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from warmjit._base.settings import Settings
from warmjit._cache import entry_file, tiers, writing
from warmjit._cache.entry_file import StoredEntry
from warmjit._cache.key import LookupDigest
from warmjit._cache.store import FoundEntry, Source, Store, file_name


def others(store: Store, settings: Settings, lookup: LookupDigest) -> list[StoredEntry]:
    """Return the tunings of the same call with other candidates, wherever they are stored."""
    found: list[StoredEntry] = []

    def collect(entry: StoredEntry) -> bool:
        found.append(entry)
        return False

    sources: list[Source] = [*tiers.layers_of(settings)]
    if settings.remote:
        from warmjit._cache.remote.client import remote_of

        sources.append(remote_of(settings))
    store.find(lookup, lookup, collect)
    tiers.find_in(sources, settings, lookup, lookup, collect)
    return found


def publish(
    store: Store, settings: Settings, entry: StoredEntry, accepts: Callable[[StoredEntry], bool]
) -> StoredEntry:
    """Store a new tuning unless another process has just done so, and return the one that holds."""
    data, may_upload = tiers.sign(settings, entry_file.encode(entry))
    found, query = FoundEntry(entry, data), (entry.lookup, entry.key, accepts)
    if settings.remote:
        from warmjit._cache.remote.client import remote_of

        if may_upload and settings.may_write and not settings.remote_readonly:
            remote_of(settings).create(file_name(entry), data)
        found = tiers.find_remotely(settings, *query) or found
    if settings.may_write and store.is_usable():
        from warmjit._cache.usage import eviction

        with contextlib.suppress(OSError):  # Storing the winner's entry has reported the fault.
            writing.write(store, file_name(found.entry), found.data, may_replace=False)
            eviction.account(store, len(found.data), settings.max_size, [file_name(found.entry)])
    return (store.find(*query) or found).entry
