"""Where an entry is looked for when the folder lacks it, and where a new one goes.

Nothing here raises for a fault of the cache: it warns, and the program goes on.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable

from warmjit._base import stats
from warmjit._base.errors import ConfigError, message, warn_nonfatal
from warmjit._base.settings import Settings
from warmjit._cache import entry_file
from warmjit._cache.entry_file import StoredEntry
from warmjit._cache.layers import Layer
from warmjit._cache.store import FoundEntry, Source, Store, name_of


def layers_of(settings: Settings) -> list[Layer]:
    is_signed = bool(settings.trusted_keys)
    return [Layer(folder, settings.group_shared, is_signed) for folder in settings.layers]


def find_in(
    sources: Iterable[Source],
    settings: Settings,
    lookup: str,
    likely_key: str,
    accepts: Callable[[StoredEntry], bool],
) -> FoundEntry | None:
    """With trusted keys, only what one of them has signed."""
    for source in sources:
        vet = None
        if settings.trusted_keys:
            from warmjit._cache import signing

            try:
                vet = signing.checker(settings.trusted_keys)
            except ConfigError as error:
                result = "Until then, no layer, remote or package's entry is used."
                warn_nonfatal("trusted_keys", f"{error}\n{result}")
                return None
        if found := source.find(lookup, likely_key, accepts, vet):
            return found
    return None


def find_remotely(
    settings: Settings, lookup: str, likely_key: str, accepts: Callable[[StoredEntry], bool]
) -> FoundEntry | None:
    from warmjit._cache.remote.client import remote_of

    remote = remote_of(settings)
    found = find_in([remote], settings, lookup, likely_key, accepts)
    if found:
        remote.credit(found.entry.timings["total"])
    return found


def make_way_for_journal(store: Store, settings: Settings) -> None:
    """A journal makes no cache folder by itself."""
    if settings.may_write and not os.path.isdir(store.folder):
        from warmjit._cache import writing

        with contextlib.suppress(OSError):
            writing.make_folder(store, store.folder)


def publish(store: Store, settings: Settings, record: StoredEntry, data: bytes) -> None:
    """Sign, keep and upload a new entry, as far as the settings ask."""
    if not settings.may_write:
        return
    # Where signatures are expected, an unsigned entry is of no use, and could replace a signed one.
    is_wanted = not settings.trusted_keys
    if settings.signing_key:
        from warmjit._cache import signing

        try:
            data, is_wanted = signing.sign(data, settings.signing_key), True
        except ConfigError as error:
            is_wanted = False
            warn_nonfatal("signing_key", f"{error}\nUntil then, nothing is signed or uploaded.")
    elif settings.signing_key == "" and settings.remote and not settings.remote_readonly:
        is_wanted = False
        what = "it is set but empty, so nothing is signed or uploaded."
        fix = "give it the key, set it to `none` to go without, or set WARMJIT_REMOTE_READONLY=1."
        warn_nonfatal("signing_key", message("WARMJIT_SIGNING_KEY", what, fix))
    keep(store, settings, record, data)
    if settings.remote and is_wanted and not settings.remote_readonly:
        from warmjit._cache.remote.client import remote_of

        if len(data) <= entry_file.MAX_SIZE:
            remote_of(settings).upload(name_of(record.lookup, record.key), data)


def keep(store: Store, settings: Settings, record: StoredEntry, data: bytes) -> None:
    """Write an entry to the folder, and make room for it."""
    from warmjit._cache import writing
    from warmjit._cache.usage import eviction

    if not settings.may_write:
        return
    name, limit = name_of(record.lookup, record.key), settings.max_size or entry_file.MAX_SIZE
    if len(data) > min(limit, entry_file.MAX_SIZE):
        stats.count("store_errors")
        what = (
            f"the entry for `{record.name}` is not kept: it has {len(data):,} bytes, and the limit "
            f"is {min(limit, entry_file.MAX_SIZE):,}."
        )
        fix = (
            "raise WARMJIT_MAX_SIZE."
            if limit < entry_file.MAX_SIZE
            else "pass tables as arguments."
        )
        warn_nonfatal(("size", store.folder), message(store.folder, what, fix))
        return
    if not store.is_usable():
        stats.count("store_errors")
        return
    try:
        writing.write(store, name, data)
    except OSError as error:
        stats.count("store_errors")
        what = f"the cache cannot be written ({error.strerror}), so later runs compile again."
        fix = "set WARMJIT_CACHE_DIR to a folder that you can write to, or WARMJIT_READONLY to 1."
        warn_nonfatal(("store", store.folder), message(store.folder, what, fix))
        return
    with contextlib.suppress(Exception):  # The next write tries again.
        eviction.account(store, len(data), settings.max_size, {name})
