"""The causes of a miss: as it happens, and with what is found out later."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from warmjit._base.errors import MAIN, function_name, module_of
from warmjit._base.settings import Settings
from warmjit._cache import store as stores
from warmjit._cache import tiers
from warmjit._cache.entry_file import Origin, UnreadableEntry
from warmjit._cache.key import CALL_DIGITS
from warmjit._cache.layers import shipped_with
from warmjit._cache.store import Store, lookup_folder
from warmjit._engine.explain import UNCACHED, candidates, differences, parts
from warmjit._engine.explain.differences import KeySummary

if TYPE_CHECKING:
    from warmjit._engine.lookup import Lookup

FIRST = "first time seen"
REMOVED = "entry was evicted, pruned or not restored"
_STARTED = time.time()


def of_miss(lookup: Lookup) -> list[str]:
    """Return why a lookup missed. This never raises."""
    if reason := lookup.request.uncacheable_reason:
        return [UNCACHED + reason]
    if lookup.unloadable:
        return [f"entry could not be loaded: {lookup.unloadable[-1][1]}"]
    try:
        return _compare_with_stored(lookup)
    except Exception as error:  # No fault of the cache may fail the program.
        return [f"unknown, as warmjit met {error!r}"]


def _compare_with_stored(lookup: Lookup) -> list[str]:
    """If someone is waiting to read the causes, this also asks the remote and earlier runs."""
    settings, store = lookup.settings, lookup.store
    if settings.disable:
        return ["the cache is disabled"]
    digests, shown = differences.split(parts.of(lookup))
    miss = KeySummary(
        lookup=lookup.key.lookup,
        target=lookup.target.name,
        digests=digests,
        shown=shown,
        toolchain=lookup.target.toolchain(),
        conditions=None,
        **origin_of(lookup)._asdict(),
    )
    if reason := stores.REJECTED.pop(lookup_folder(miss.lookup), None):
        verdict = "damaged" if type(reason) is UnreadableEntry else "refused"
        return [f"entry was {verdict}: {reason}"]
    if not store.is_usable():
        return ["the cache folder is not trusted"]
    shipped = shipped_with(lookup.request.function.py_func.__globals__, settings.cache_dir)
    folders = [store, *tiers.layers_of(settings), *shipped]
    stored = [sketch for each in folders for sketch in candidates.in_folder(each, miss.lookup)]
    is_read = settings.explain or settings.forbid_compile
    if is_read and settings.remote and not any(is_same_call(each, miss) for each in stored):
        stored += _remotely(settings, miss, ())
    old = nearest(stored, miss)
    if old and old.lookup == miss.lookup:
        miss = miss._replace(conditions=_conditions(lookup, folders, old))
        return differences.between(old, miss) or ["entry is there, but was not accepted"]
    if is_read and lookup_folder(miss.lookup) in _shelves_once_used(store):
        return [REMOVED]
    return (old and differences.between(old, miss)) or [FIRST]


def from_remote(
    settings: Settings, miss: KeySummary, skipped: Iterable[str], same_call: bool
) -> list[str]:
    """For an entry that has been made since: how it differs from the remote's older ones."""
    older = [each for each in _remotely(settings, miss, skipped) if each.time < miss.time]
    old = nearest(older, miss)
    is_telling = old and (is_same_call(old, miss) or not same_call)
    return differences.between(old, miss) if old and is_telling else []


def origin_of(lookup: Lookup) -> Origin:
    """Return the origin of an entry that is compiled now."""
    py_func = lookup.request.function.py_func
    module, file = module_of(py_func), py_func.__globals__.get("__file__")
    script = os.path.basename(str(file)) if file and module in MAIN else ""
    return Origin(f"{module}.{function_name(py_func)}", script, time.time())


def is_same_call(old: KeySummary, new: KeySummary) -> bool:
    return old.lookup[:CALL_DIGITS] == new.lookup[:CALL_DIGITS]


def nearest(stored: Iterable[KeySummary], miss: KeySummary) -> KeySummary | None:
    related = (each for each in stored if each.target == miss.target and _is_related(each, miss))
    return min(related, key=lambda each: differences.distance(each, miss), default=None)


def _is_related(old: KeySummary, new: KeySummary) -> bool:
    """With other code, a namesake in another module is a stranger, as is a lambda of this run."""
    if old.digests.get("code") == new.digests.get("code"):
        return True
    is_sibling = new.function.endswith("<lambda>") and old.time >= _STARTED
    return (old.function, old.script) == (new.function, new.script) and not is_sibling


def _remotely(settings: Settings, miss: KeySummary, skipped: Iterable[str]) -> list[KeySummary]:
    from warmjit._cache.remote.client import remote_of

    return candidates.in_remote(remote_of(settings), miss.lookup, skipped)


def _conditions(lookup: Lookup, folders: list[Store], old: KeySummary) -> Mapping[str, str] | None:
    """The present ones, for the questions that the old entry's compile asked."""
    for folder in folders:
        found = folder.find(old.lookup, old.lookup, lambda r: r.conditions == old.conditions)
        if found:
            return lookup.target.conditions(found.entry, lookup.request)
    return None


@functools.cache
def _shelves_once_used(store: Store) -> set[str]:
    from warmjit._cache import inventory
    from warmjit._cache.usage import runs

    return {name.rpartition("/")[0] for name in runs.read(store, inventory.journals(store))[1]}
