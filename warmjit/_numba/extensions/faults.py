"""Finds the extension code that has read something which no key describes, and says where."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from warmjit._numba.extensions import places
from warmjit._numba.extensions.hasher import ExtensionHasher, Fingerprint
from warmjit._numba.extensions.reads import Reads
from warmjit._program.values import Uncacheable


def find(
    hasher: ExtensionHasher,
    roots: tuple[Any, ...],
    objects: list[Any],
    ran: Container[int],
    hidden: Mapping[int, str],
) -> str | None:
    """Return why a compile cannot be stored, given its extensions and the objects in them.

    `ran` has the id of each code that ran, and `hidden` how it used hidden state.
    """
    active = [each for each in objects if type(each) is Reads and id(each.code) in ran]
    names = Fingerprint("", active).names() if hasher.faults else set()
    if not names.isdisjoint(["getattr", "vars", "__dict__", "attrgetter"]):
        # The name of an attribute may then come from a table.
        tables = (hasher.nodes[id(each)] for each in objects if type(each) in (Reads, list, dict))
        names.update(word for node in tables for word in re.findall(r"\w+", node.text))
    seen: set[tuple[int, bool]] = set()
    for item in active:
        if what := hidden.get(id(item.code)):
            return _describe(item, what, [*re.findall(r"\w+", what)[::-1], "loads", "load"])
        if reason := hasher.fault_in(item, seen, names):
            return _describe(item, *_culprit(item, hasher, names, reason))
    reason = hasher.fault_in(roots, seen, names)
    return reason and f"an extension {reason}"


def _culprit(
    item: Reads, hasher: ExtensionHasher, names: set[str], reason: str
) -> tuple[str, Iterable[str]]:
    """Return what is wrong with the first bad value that code reads, and the names that it has."""
    with contextlib.suppress(Uncacheable):
        for path, value in item.items():
            try:
                hasher.read(value)
                fault = hasher.fault_in(value, set(), names)
            except Uncacheable as error:
                fault = str(error)
            if fault:
                return _what_is_read(".".join(path), fault), path[::-1]
    return reason, reason.split("`")[1:2]  # The fault is in the code itself, and quotes its name.


def _what_is_read(name: str, fault: str) -> str:
    """Say what is wrong with reading a name, given the fault of an object that it leads to."""
    if not fault.startswith(("uses", "calls")) or "(in " in fault:
        return f"reads `{name}`, which {fault},"
    return f"uses `{name}`" if "._" in fault else fault  # A private class would tell a user little.


def _describe(item: Reads, what: str, names: Iterable[str]) -> str:
    place = places.of_code(item.code, item.scope, names)
    return f"the extension code `{item.code.co_name}` {what} while it compiles, {place}"
