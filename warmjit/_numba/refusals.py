"""Describes why a compile could not be stored, so that a later process need not try it again.

Adoption keeps this in a *reminder*, and leaves the function to numba's cache while it holds.
"""

from __future__ import annotations

from warmjit._cache.entry_file import StoredEntry
from warmjit._numba import monkeypatches, validity
from warmjit._program.request import Request

#: The artifacts that hold nearly all the bytes of an entry's code.
_CODE = ("object", "image")
#: The labels of two conditions under which a compile cannot be stored.
_PATCH, _UNKEYED = "monkeypatch", "an extension without a fingerprint"


def queries_of(entry: StoredEntry) -> dict[str, bytes]:
    """Return an entry's artifacts without its code. They tell what its compile asked for."""
    return {name: data for name, data in entry.artifacts.items() if name not in _CODE}


def conditions_of_refusal(
    reason: str, compiled: StoredEntry | None, request: Request
) -> dict[str, str]:
    """Return what must change, besides the key, before another compile could be stored."""
    patches = monkeypatches.present()
    causes = [name for name in patches.names if f"`{name}`" in reason]
    causes += [reason] if reason == patches.failure else []
    found = {_PATCH: causes[0]} if causes else {}
    if compiled:
        # The compile's own conditions are best, since it may have changed the extensions.
        present = validity.of_present_extensions({}, compiled, request.program)
        found |= validity.of_extensions(compiled.conditions) or present or {}
        found |= {_UNKEYED: "present"} if present is None else {}
    return found


def still_refuses(reminder: StoredEntry, request: Request) -> bool:
    """Whether the `conditions_of_refusal` hold that were stored with some `queries_of`."""
    if reminder.toolchain != validity.toolchain():
        return False
    from warmjit._numba.extensions import order

    order.fill_registries()  # A compile would do so, and numba's cache is about to.
    conditions = reminder.conditions
    if _PATCH in conditions:
        patches = monkeypatches.present()
        return conditions[_PATCH] in (*patches.names, patches.failure)
    if not reminder.artifacts:
        return True
    expected = validity.of_extensions(conditions)
    present = validity.of_present_extensions(expected, reminder, request.program)
    return present is None or (present == expected and _UNKEYED not in conditions)
