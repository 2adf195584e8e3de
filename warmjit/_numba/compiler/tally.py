"""Counts the functions that one compile has compiled, and those whose code it has reused."""

from __future__ import annotations

from collections.abc import Hashable
from types import FunctionType

from warmjit._base.reuse import Reuse
from warmjit._program import library


class Tally:
    """What became of each function that a compile needed, for each of its sets of types."""

    def __init__(self) -> None:
        #: The name of each function, or None for one of numba's, and whether it was reused.
        self._outcomes: dict[Hashable, tuple[str | None, bool]] = {}

    def add(self, identity: Hashable, function: FunctionType, is_reused: bool) -> None:
        """Count a function for one set of types, unless it has been counted."""
        if identity not in self._outcomes:
            is_numbas = library.is_toolchain(function) or function.__name__.startswith("__numba")
            self._outcomes[identity] = None if is_numbas else function.__name__, is_reused

    def report(self, root: Hashable) -> Reuse:
        """Sum up all the functions but the one that was asked for."""
        outcomes = [each for identity, each in self._outcomes.items() if identity != root]
        sides = [[name for name, each in outcomes if each == is_reused] for is_reused in (0, 1)]
        compiled, reused = (tuple(sorted({*filter(None, names)})) for names in sides)
        return Reuse(compiled, reused, *(names.count(None) for names in sides))
