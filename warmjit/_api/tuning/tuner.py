"""Gives a call the winner of its tuning: from this process's memo, the cache, or new trials."""

from __future__ import annotations

import time
from collections.abc import Hashable

from warmjit._api.tuning.query import Query, fetch
from warmjit._api.tuning.sites import Choice, Site
from warmjit._base.errors import message, warn_once
from warmjit._base.protection import holds_compiler_lock, protected, unprotected
from warmjit._base.settings import current
from warmjit._base.single_flight import SingleFlight
from warmjit._engine import pipeline

_MAX_MEMO = 4096
#: Trials that ran at the same time would spoil each other's times, even for different functions.
_flight = SingleFlight()


class Tuner:
    """The tunings of one function in this process."""

    def __init__(self) -> None:
        self._by_site: dict[Hashable, Choice] = {}
        #: These outlast `forget_calls`, so that nothing is timed twice where the cache is off.
        self._by_key: dict[str, Choice] = {}

    def forget_calls(self) -> None:
        """Have each call read the globals again, and so look for its tuning again."""
        self._by_site = {}

    def remembered(self, identity: Hashable) -> Choice | None:
        """Return the choice for a call, if one has been remembered under this identity."""
        return self._by_site.get(identity)

    def remember(self, identity: Hashable, choice: Choice) -> None:
        """Remember a choice under an identity, if it is final."""
        if len(self._by_site) >= _MAX_MEMO:
            self.forget_calls()
        if choice.is_final:
            self._by_site[identity] = choice

    def choose(self, site: Site) -> Choice:
        """Return the values for a call."""
        identity, table = site.identity(), site.table
        if choice := self.remembered(identity):
            return choice
        reference = Choice(site.candidates[0])
        if len(site.candidates) == 1 or not table.limit.admits_tuning(
            table.constant_set(site.example(reference.values)[0]), table.function
        ):
            return reference
        choice = protected(self._look_up, site) or reference
        table.limit.seen.add(table.constant_set(site.example(choice.values)[0]))
        self.remember(identity, choice)
        for observer in pipeline.OBSERVERS:
            observer.tuned(site, choice)
        return choice

    def _look_up(self, site: Site) -> Choice | None:
        start = time.perf_counter()
        query = Query(site, current())
        key = query.arguments()[1]
        if choice := self._by_key.get(key) or fetch(query, start):
            return self._by_key.setdefault(key, choice)
        if not query.lookup.settings.tune:
            return None
        if site.is_captured() or holds_compiler_lock():
            _warn_of_capture(site)
            return Choice(site.candidates[0], is_final=False)
        return _flight.run(self._measure, query, key, start)

    def _measure(self, query: Query, key: str, start: float) -> Choice:
        from warmjit._api.tuning import measuring

        choice = self._by_key.get(key) or unprotected(measuring.tune_once, query, start)
        return self._by_key.setdefault(key, choice) if choice.is_final else choice


def _warn_of_capture(site: Site) -> None:
    function = site.table.function
    during = "a graph is being recorded" if site.is_captured() else "numba is compiling"
    what = f"`{function.name}` cannot be tuned while {during}, so its first candidate is used."
    fix = "make one such call beforehand."
    warn_once(("tuning", function.where, during), message(function.where, what, fix))
