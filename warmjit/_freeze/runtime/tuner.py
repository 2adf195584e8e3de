"""Gives a call the candidate that won when its package was frozen. Nothing is timed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from warmjit._api.tuning.sites import Choice, Site
from warmjit._freeze import keys
from warmjit._freeze.runtime import shelf


class Tuner:
    """The tunings of one function in this process."""

    def __init__(self) -> None:
        self._by_site: dict[Hashable, Choice] = {}

    def forget_calls(self) -> None:
        """Have each call look for its tuning again."""
        self._by_site = {}

    def remembered(self, identity: Hashable) -> Choice | None:
        """Return the choice for a call, if one has been remembered under this identity."""
        return self._by_site.get(identity)

    def remember(self, identity: Hashable, choice: Choice) -> None:
        """Remember a choice under an identity."""
        self._by_site[identity] = choice

    def choose(self, site: Site) -> Choice:
        """Return the winner for the nearest sizes, among the tunings of the most similar calls."""
        identity, table, sizes = site.identity(), site.table, site.sizes()
        if choice := self.remembered(identity):
            return choice
        call = table.binder.call(*site.example(site.candidates[0]))
        key = keys.key_of(table.function, table.family, call)
        rows = [row for row in shelf.rows(table.function.name) if not row.arch]
        rows = [row for row in rows if row.content[1] < len(site.candidates)]
        best = min(
            rows,
            key=lambda row: (
                row.key != key.digest,
                row.layouts != key.layouts,
                _distance(row.content[0], sizes),
            ),
            default=None,
        )
        self.remember(identity, choice := Choice(site.candidates[best.content[1] if best else 0]))
        return choice


def _distance(first: Sequence[int], second: Sequence[int]) -> int:
    """Return how many doublings lie between two calls' sizes."""
    return sum(abs(a.bit_length() - b.bit_length()) for a, b in zip(first, second, strict=False))
