"""Remembers the lookups whose compile turned out to be of no use to the cache.

Some reasons show only during a compile. If the function or a callee has `cache=True`, numba can do
better, and a *reminder* sends later processes to numba without compiling first. It is an entry
without code, under a lookup of its own, so it never hides an entry that has code. It is not
uploaded, because a reason can be true of one machine alone.
"""

from __future__ import annotations

from warmjit._cache import entry_file, journal, tiers
from warmjit._cache.entry_file import Manifest, StoredEntry
from warmjit._cache.key import CALL_DIGITS, LookupDigest, digest, entry_key
from warmjit._engine import uses
from warmjit._engine.lookup import Lookup
from warmjit._numba import refusals
from warmjit._numba.target import Cpu

_KIND = "reminder"


def find(lookup: Lookup) -> str | None:
    """Return why an earlier compile of the lookup could not be stored, if that is still so."""
    if lookup.settings.disable:
        return None
    name = _digest(lookup)
    found = lookup.store.find(
        name, name, lambda entry: refusals.still_refuses(entry, lookup.request)
    )
    if found is None:
        return None
    uses.record_without_call(lookup, _KIND, found.entry, at_once=True)
    return str(found.entry.report.get("reason"))


def store(lookup: Lookup, reason: str, compiled: StoredEntry | None) -> None:
    """Store a reminder. `compiled` is what the compile made, or None if it failed."""
    if not lookup.settings.may_write:
        return
    request, name, toolchain = lookup.request, _digest(lookup), Cpu().toolchain()
    conditions = refusals.conditions_of_refusal(reason, compiled, request)
    entry = StoredEntry(
        key=entry_key(name, toolchain, conditions),
        lookup=name,
        parts={},
        toolchain=toolchain,
        conditions=conditions,
        name=request.function.name,
        target=lookup.target.name,
        signature=request.signature,
        constants={},
        source=None,
        return_type="",
        timings={"total": 0.0},
        report={"reason": reason},
        manifest=Manifest(_KIND, arch=request.arch_name),
        artifacts=refusals.queries_of(compiled) if compiled else {},
    )
    journal.ensure_folder(lookup.store, lookup.settings)
    uses.record_without_call(lookup, _KIND, entry, at_once=True)
    tiers.store_locally(lookup.store, lookup.settings, entry, entry_file.encode(entry))


def _digest(lookup: Lookup) -> LookupDigest:
    own = lookup.key.lookup
    return own[:CALL_DIGITS] + digest({_KIND: own})[CALL_DIGITS:]
