"""Finds the causes of a miss, both as it happens and later for `warmjit explain`."""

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

FIRST_SEEN = "first time seen"
REMOVED = "entry was evicted, pruned or not restored"
_IMPORT_TIME = time.time()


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
    """Return the causes of a miss, from the state of the cache and its nearest entry.

    Asking the remote and reading the journals is slow. That is done only if a setting has the
    causes printed or raised at once.
    """
    settings, store = lookup.settings, lookup.store
    if settings.disable:
        return ["the cache is disabled"]
    miss = _summary_of_miss(lookup)
    if reason := stores.REJECTED.pop(lookup_folder(miss.lookup), None):
        verdict = "damaged" if type(reason) is UnreadableEntry else "refused"
        return [f"entry was {verdict}: {reason}"]
    if not store.is_usable():
        return ["the cache folder is not trusted"]
    shipped = shipped_with(lookup.request.function.py_func.__globals__, settings.cache_dir)
    folders = [store, *tiers.layers_of(settings), *shipped]
    stored = [summary for each in folders for summary in candidates.in_folder(each, miss.lookup)]
    is_requested = settings.explain or settings.forbid_compile
    if is_requested and settings.remote and not any(is_same_call(each, miss) for each in stored):
        stored += _remote_candidates(settings, miss, ())
    old = nearest(stored, miss)
    if old and old.lookup == miss.lookup:
        miss = miss._replace(conditions=_present_conditions(lookup, folders, old))
        return differences.between(old, miss) or ["entry is there, but was not accepted"]
    if is_requested and lookup_folder(miss.lookup) in _lookup_folders_in_journals(store):
        return [REMOVED]
    return (old and differences.between(old, miss)) or [FIRST_SEEN]


def _summary_of_miss(lookup: Lookup) -> KeySummary:
    digests, shown = differences.split(parts.of(lookup))
    return KeySummary(
        lookup=lookup.key.lookup,
        target=lookup.target.name,
        digests=digests,
        shown=shown,
        toolchain=lookup.target.toolchain(),
        conditions=None,
        **origin_of(lookup)._asdict(),
    )


def from_remote(
    settings: Settings, miss: KeySummary, skipped: Iterable[str], same_call_only: bool
) -> list[str]:
    """Return how an entry that was compiled after a miss differs from the remote's older entries.

    The entries named in `skipped` are ignored. With `same_call_only`, only an entry for the same
    types and constants counts. The result is empty if there is nothing to compare with.
    """
    older = [each for each in _remote_candidates(settings, miss, skipped) if each.time < miss.time]
    old = nearest(older, miss)
    is_relevant = old and (is_same_call(old, miss) or not same_call_only)
    return differences.between(old, miss) if old and is_relevant else []


def origin_of(lookup: Lookup) -> Origin:
    """Return the origin of an entry that is compiled now."""
    py_func = lookup.request.function.py_func
    module, file = module_of(py_func), py_func.__globals__.get("__file__")
    script = os.path.basename(str(file)) if file and module in MAIN else ""
    return Origin(f"{module}.{function_name(py_func)}", script, time.time())


def is_same_call(old: KeySummary, new: KeySummary) -> bool:
    """Whether two keys are for the same function name, types and constants."""
    return old.lookup[:CALL_DIGITS] == new.lookup[:CALL_DIGITS]


def nearest(stored: Iterable[KeySummary], miss: KeySummary) -> KeySummary | None:
    """Return the entry of the same function and target that best explains a miss, if any does."""
    related = (each for each in stored if each.target == miss.target and _is_related(each, miss))
    return min(related, key=lambda each: differences.distance(each, miss), default=None)


def _is_related(old: KeySummary, new: KeySummary) -> bool:
    """Whether two keys with the same function name are for versions of one function.

    They are if the code is the same, or else if the module and script are. All lambdas share one
    name, so a lambda with other code that was stored during this run is another function.
    """
    if old.digests.get("code") == new.digests.get("code"):
        return True
    is_sibling = new.function.endswith("<lambda>") and old.time >= _IMPORT_TIME
    return (old.function, old.script) == (new.function, new.script) and not is_sibling


def _remote_candidates(
    settings: Settings, miss: KeySummary, skipped: Iterable[str]
) -> list[KeySummary]:
    from warmjit._cache.remote.client import remote_of

    return candidates.in_remote(remote_of(settings), miss.lookup, skipped)


def _present_conditions(
    lookup: Lookup, folders: list[Store], old: KeySummary
) -> Mapping[str, str] | None:
    """Return what the conditions of the entry `old` evaluate to in this process."""
    for folder in folders:
        found = folder.find(old.lookup, old.lookup, lambda r: r.conditions == old.conditions)
        if found:
            return lookup.target.conditions(found.entry, lookup.request)
    return None


@functools.cache
def _lookup_folders_in_journals(store: Store) -> set[str]:
    """Return the lookup folders of all the entries that a recorded run has used."""
    from warmjit._cache import inventory
    from warmjit._cache.usage import runs

    used_entries = runs.read(store, inventory.journals(store))[1]
    return {name.rpartition("/")[0] for name in used_entries}
