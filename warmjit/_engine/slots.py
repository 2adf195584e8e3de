"""The entries for one set of types and constants, which all see the same globals."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from warmjit._base.settings import Settings, current
from warmjit._base.single_flight import SingleFlight
from warmjit._engine.lookup import Call, Lookup, Specialization
from warmjit._program import constants
from warmjit._program.function import Function
from warmjit._program.request import Unsuited, suits

if TYPE_CHECKING:
    from warmjit._engine.target import Family


class Slot:
    """A CPU function has one variant. A kernel has a fast one, and may have a general one."""

    def __init__(
        self, function: Function, target: Family, call: Call, settings: Settings | None = None
    ) -> None:
        """`settings` take the place of the process's own."""
        self.call = call
        #: By whether it is the general one.
        self.variants: dict[bool, Specialization] = {}
        self._function = function
        self._target = target
        self._settings = settings
        self._lookup: Lookup | None = None
        #: Threads that need this slot's entries take turns. Those of other slots do not wait.
        self.flight = SingleFlight()
        types = [target.describe(value)[0] for value in call.arguments.values()]
        chosen = map(constants.identity, call.constants.values())
        #: Tokens are finer than this: they tell apart arrays that are both C and F ordered.
        self.identity: Hashable = *types, *chosen, call.released, call.arch

    def all(self) -> list[Specialization]:
        return [*self.variants.values()]

    def fetch_or_compile(self, broken: frozenset[str]) -> Specialization:
        return self.fetch(broken) or self.compile(broken)

    def fetch(self, broken: frozenset[str]) -> Specialization | None:
        for general in _choices(broken):
            found = self.variants.get(general) or self._search(broken, general).fetch()
            if found and _suits(found := self._keep(general, found), broken, general):
                return found
        return None

    def compile(self, broken: frozenset[str]) -> Specialization:
        """Only the compiler can tell whether the fast variant relies on what a call breaks."""
        for general in _choices(broken):
            try:
                found = self.variants.get(general) or self._search(broken, general).compile()
            except Unsuited:
                continue
            if _suits(found := self._keep(general, found), broken, general):
                return found
        raise AssertionError("one of the variants suits every call")

    def _search(self, broken: frozenset[str], general: bool) -> Lookup:
        settings = self._settings or current()
        if self._lookup:
            return self._lookup.variant(broken, general, settings)
        self._lookup = Lookup(self._function, self._target, self.call, broken, general, settings)
        return self._lookup

    def _keep(self, general: bool, found: Specialization) -> Specialization:
        found = self.variants.setdefault(general, found)
        function = self._function
        if function.frozen and not function.specs and not function.pinned:
            function.pinned = found.lookup.request.program.root.pins()
        return found


def _suits(found: Specialization, broken: frozenset[str], general: bool) -> bool:
    return suits(broken, general, found.manifest.get("fast_if", ()))


def _choices(broken: frozenset[str]) -> tuple[bool, ...]:
    return (False, True) if broken else (False,)
