"""Compares snapshots by content, so that different compiles can share what was built from one."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from warmjit._program.snapshot import Snapshot
from warmjit._specialize import source


class Identities:
    """Computes the identities of one program's snapshots, each of them once."""

    def __init__(self) -> None:
        self._identities: dict[Snapshot, Hashable] = {}
        self._descriptions: dict[Snapshot, Hashable] = {}

    def of(self, snapshot: Snapshot) -> Hashable:
        """Return a value that is equal for snapshots of the same code, classes and values."""
        if snapshot not in self._identities:
            reachable = snapshot.reachable()
            number = {id(other): index for index, other in enumerate(reachable)}
            self._identities[snapshot] = tuple(
                (self._describe(other), *[number.get(id(link), id(link)) for link in other.links])
                for other in reachable
            )
        return self._identities[snapshot]

    def of_body(self, snapshot: Snapshot) -> Hashable:
        """Like `of`, but ignoring the function's own defaults and declared signatures."""
        parts, links = snapshot.body
        return (
            id(snapshot.code),
            snapshot.module,
            frozenset(itertools.islice(snapshot.parts.items(), parts)),
            *[self.of(x) if type(x) is Snapshot else id(x) for x in snapshot.links[:links]],
            source.is_lacking(snapshot),
        )

    def _describe(self, snapshot: Snapshot) -> Hashable:
        """Describe one snapshot without its callees."""
        if snapshot not in self._descriptions:
            parts, is_lacking = frozenset(snapshot.parts.items()), source.is_lacking(snapshot)
            self._descriptions[snapshot] = id(snapshot.code), snapshot.module, parts, is_lacking
        return self._descriptions[snapshot]
