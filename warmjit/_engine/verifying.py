"""WARMJIT_VERIFY: compiles again what the cache holds, and reports any difference."""

from __future__ import annotations

import functools

from warmjit._base.errors import message, warn_once
from warmjit._base.timeline import span
from warmjit._cache.entry_file import StoredEntry
from warmjit._cache.store import name_of
from warmjit._engine import misses
from warmjit._engine.lookup import Lookup, Outcome, Trace


def verify(lookup: Lookup, hit: Outcome) -> Outcome:
    """Compile a hit again. If the result differs, warn, store it and return it instead."""
    if hit.entry.lookup != lookup.key.lookup:
        return hit  # It was built for another level of CPU, or another GPU.
    if not lookup.request.matches(hit.entry.manifest.guards):
        return hit  # The call will run the kernel's other version.
    return misses.traced(lookup, Trace(), functools.partial(_replacement, hit.entry)) or hit


def _replacement(stored: StoredEntry, lookup: Lookup, trace: Trace) -> Outcome | None:
    request = lookup.request
    trace.causes = ["WARMJIT_VERIFY is set"]
    with span("codegen"):
        fresh, result = misses.compile_entry(lookup._replace(request=request._replace(afresh=True)))
        differences = " and ".join(_differences(stored, fresh, result.uncacheable_reason))
        if not differences:
            return None
        path = lookup.store.path(name_of(stored.lookup, stored.key))
        what = (
            f"WARMJIT_VERIFY: the entry for {request.call_text()} differs from a new compile in "
            f"its {differences}. The new code is used.\n    {path}"
        )
        fix = "look for compile-time code that depends on more than the key covers."
        warn_once(("verify", path), message(request.function.where, what, fix))
        trace.causes = [f"WARMJIT_VERIFY found a difference in its {differences}"]
        return misses.store_entry(lookup, trace, fresh, result)


def _differences(
    stored: StoredEntry, fresh: StoredEntry, uncacheable_reason: str | None
) -> list[str]:
    added = fresh.conditions.keys() - stored.conditions
    if any(fresh.conditions[label] == "missing" for label in added):
        return []  # The stored entry was made from source that this process lacks.
    differences = []
    if fresh.return_type != stored.return_type:
        differences.append(f"return type ({stored.return_type}, now {fresh.return_type})")
    # An entry may list more than it needs, if it shared work with other signatures.
    changed = [
        label
        for label, text in fresh.conditions.items()
        if not set(text.split()) <= set(stored.conditions.get(label, "").split())
    ]
    if changed or uncacheable_reason:
        differences.append(f"dependencies ({uncacheable_reason or ', '.join(sorted(changed))})")
    if not uncacheable_reason and fresh.manifest.ir_digest != stored.manifest.ir_digest:
        differences.append("IR")
    return differences
