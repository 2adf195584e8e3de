"""Searches the layers and the remote when the cache folder misses, and stores new entries.

Nothing here raises for a fault of the cache: it warns, and the program goes on.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from warmjit._base import stats
from warmjit._base.errors import ConfigError, message, warn_nonfatal
from warmjit._base.settings import Settings, read_only_home_cache
from warmjit._cache import entry_file
from warmjit._cache.entry_file import StoredEntry, Verifier
from warmjit._cache.key import KeyDigest, LookupDigest
from warmjit._cache.layers import Layer, ReadOnlyHome
from warmjit._cache.store import FoundEntry, Source, Store, file_name


def layers_of(settings: Settings) -> list[Store]:
    """Return the read-only folders that follow the cache folder, in the order of the search."""
    is_signed = bool(settings.trusted_keys)
    layers = [Layer(folder, settings.group_shared, is_signed) for folder in settings.layers]
    home = read_only_home_cache(settings)
    return [ReadOnlyHome(home, settings.group_shared), *layers] if home else [*layers]


def find_in(
    sources: Iterable[Source],
    settings: Settings,
    lookup: LookupDigest,
    likely_key: KeyDigest,
    accepts: Callable[[StoredEntry], bool],
) -> FoundEntry | None:
    """Return the first match that `Source.find` gives in any of the sources.

    If the settings have trusted keys, only an entry that one of them signed can match, in a
    source that needs signatures.
    """
    for source, verify in with_verifiers(sources, settings):
        if found := source.find(lookup, likely_key, accepts, verify):
            return found
    return None


def with_verifiers(
    sources: Iterable[Source], settings: Settings
) -> Iterator[tuple[Source, Verifier | None]]:
    """Yield each source with the check of signatures that it needs, until that check fails."""
    for source in sources:
        verify = None
        if settings.trusted_keys and source.needs_signatures:
            from warmjit._cache import signing

            try:
                verify = signing.make_verifier(settings.trusted_keys)
            except ConfigError as error:
                result = "Until then, no layer, remote or package's entry is used."
                warn_nonfatal("trusted_keys", f"{error}\n{result}")
                return
        yield source, verify


def find_remotely(
    settings: Settings,
    lookup: LookupDigest,
    likely_key: KeyDigest,
    accepts: Callable[[StoredEntry], bool],
) -> FoundEntry | None:
    """Search the remote that the settings name, as `find_in` does."""
    from warmjit._cache.remote.client import remote_of

    remote = remote_of(settings)
    found = find_in([remote], settings, lookup, likely_key, accepts)
    if found:
        remote.credit(found.entry.timings["total"])
    return found


def publish(store: Store, settings: Settings, entry: StoredEntry, data: bytes) -> None:
    """Sign a new entry, write it to the cache folder and upload it, as far as the settings ask."""
    if not settings.may_write:
        return
    data, may_upload = sign(settings, data)
    store_locally(store, settings, entry, data)
    if settings.remote and may_upload and not settings.remote_readonly:
        from warmjit._cache.remote.client import remote_of

        if len(data) <= entry_file.MAX_SIZE:
            remote_of(settings).upload(file_name(entry), data)


def sign(settings: Settings, data: bytes) -> tuple[bytes, bool]:
    """Sign an entry if there is a key. Return its bytes, and whether they may be uploaded."""
    if settings.signing_key:
        from warmjit._cache import signing

        try:
            return signing.sign(data, settings.signing_key), True
        except ConfigError as error:
            warn_nonfatal("signing_key", f"{error}\nUntil then, nothing is signed or uploaded.")
            return data, False
    if settings.signing_key == "" and settings.remote and not settings.remote_readonly:
        what = "it is set but empty, so nothing is signed or uploaded."
        fix = "give it the key, set it to `none` to go without, or set WARMJIT_REMOTE_READONLY=1."
        warn_nonfatal("signing_key", message("WARMJIT_SIGNING_KEY", what, fix))
        return data, False
    # Where signatures are expected, an unsigned entry is of no use, and could replace a signed one.
    return data, not settings.trusted_keys


def store_locally(store: Store, settings: Settings, entry: StoredEntry, data: bytes) -> None:
    """Write an entry to the cache folder, and evict others if that passes the size cap."""
    from warmjit._cache import writing
    from warmjit._cache.usage import eviction

    if not settings.may_write:
        return
    name = file_name(entry)
    limit = min(settings.max_size or entry_file.MAX_SIZE, entry_file.MAX_SIZE)
    if len(data) > limit:
        stats.count("store_errors")
        what = (
            f"the entry for `{entry.name}` is not kept: it has {len(data):,} bytes, and the limit "
            f"is {limit:,}."
        )
        is_size_cap = limit < entry_file.MAX_SIZE
        fix = "raise WARMJIT_MAX_SIZE." if is_size_cap else "pass tables as arguments."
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
