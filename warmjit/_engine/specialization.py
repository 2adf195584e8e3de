"""The three steps from a key to code that can run: find, compile and store, and load."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base import stats
from warmjit._base.single_flight import SingleFlight
from warmjit._engine.lookup import Lookup, Outcome, Trace, find_in_folder
from warmjit._program.arguments import Placeholder
from warmjit._program.constants import thaw

if TYPE_CHECKING:
    from warmjit._cache.entry import Entry
    from warmjit._cache.entry_file import StoredEntry
    from warmjit._program.request import Call, Request

    _OnMiss = Callable[[Lookup, Trace], "Specialization"]


def find(lookup: Lookup, trace: Trace) -> Specialization | None:
    """Search the cache folder, and then the layers, the function's package and the remote.

    A launch on CUDA then searches them for other code that its GPU can run.
    """
    if lookup.request.uncacheable_reason or lookup.settings.disable:
        return None
    outcome = find_in_folder(lookup, trace)
    if outcome is None:
        from warmjit._engine import misses

        outcome = misses.find_elsewhere(lookup, trace)
    if outcome is None and lookup.request.call.context.driver:
        from warmjit._engine import substitutes

        outcome = substitutes.find(lookup, trace)
    if outcome is None:
        return None
    phases = trace.take_phases()
    if outcome.entry.has_code and stats.is_watched(stats.DEBUG):
        from warmjit._engine import emit

        emit.hit(lookup, outcome, phases)
    return Specialization(lookup, _verified(lookup, outcome))


def compile_and_store(lookup: Lookup, trace: Trace) -> Specialization:
    """Compile an entry and store it, unless another process or thread does so first."""
    from warmjit._engine import misses

    return Specialization(lookup, _verified(lookup, misses.compile_once(lookup, trace)))


def load(lookup: Lookup, entry: StoredEntry) -> Any:
    """Return the object that runs an entry. Cold and warm calls both load stored bytes."""
    start = time.perf_counter()
    code = lookup.target.load(entry, lookup.request.program)
    if hasattr(code, "on_load"):  # A kernel is loaded later, into each device that it runs on.
        code.on_load = functools.partial(_emit_load, lookup, entry)
    else:
        _emit_load(lookup, entry, start)
    return code


def _verified(lookup: Lookup, outcome: Outcome) -> Outcome:
    if lookup.settings.verify and outcome.kind == "hit" and outcome.entry.has_code:
        from warmjit._engine import verifying

        return verifying.verify(lookup, outcome)
    return outcome


def _emit_load(lookup: Lookup, entry: StoredEntry, start: float) -> None:
    end = time.perf_counter()
    if stats.is_watched(stats.DEBUG):
        from warmjit._engine import emit

        emit.load(lookup, entry, start, end)


class Specialization:
    """A function's code for one set of types and constants, in this process.

    The code is loaded when it first runs. If that fails, another entry takes this one's place.
    """

    def __init__(self, lookup: Lookup, outcome: Outcome) -> None:
        self.lookup = lookup
        self.outcome = outcome
        #: The positions, among the function's parameters, of the arguments that the code takes.
        self.positions = tuple(map(lookup.request.function.parameters.index, self.call.arguments))
        #: numba's own compile result, once someone has asked to inspect it.
        self.inspected: Any = None
        self._code = outcome.loaded
        self._views: dict[str, Entry] = {}
        self._loading = SingleFlight()

    @property
    def call(self) -> Call:
        """The types and constants that the code is for."""
        return self.lookup.request.call

    @property
    def stored(self) -> StoredEntry:
        """The entry as its file holds it."""
        return self.outcome.entry

    @property
    def entry(self) -> Entry:
        """The entry as users see it."""
        from warmjit._cache.entry import entry_of

        stored = self.stored
        return self._views.get(stored.key) or self._views.setdefault(
            stored.key, entry_of(stored, {k: thaw(v) for k, v in self.call.constants.items()})
        )

    @property
    def is_hit(self) -> bool:
        """Whether the code came from the cache."""
        return self.outcome.kind == "hit"

    @property
    def needs_literals(self) -> Sequence[str]:
        """If there is no code, the parameters whose values must be part of the lookup."""
        return self.stored.manifest.literals

    @property
    def takes_literals(self) -> bool:
        """Whether the values of some arguments, and not only their types, led to this code."""
        examples = self.call.arguments.values()
        return any(isinstance(each, Placeholder) and each.is_literal for each in examples)

    def serves(self, request: Request) -> bool:
        """Whether this is also the code for another request of its slot.

        A launch may have taken a substitute, which is not what `entry(arch=...)` asks for. And that
        method may have built code that the driver cannot run.
        """
        if request.call.context.driver == self.call.context.driver:
            return True
        is_exact = self.stored.manifest.arch == request.arch_name
        return is_exact and self.lookup.target.accepts(self.stored, request)

    def load(self, on_miss: _OnMiss = compile_and_store) -> Any:
        """Return the object that runs the code. `on_miss` is called if no entry can be loaded."""
        return self._code or self._loading.run(self._load, on_miss)

    def _load(self, on_miss: _OnMiss) -> Any:
        while not self._code:
            try:
                self._code = load(self.lookup, self.stored)
            except Exception as error:  # Unpickling runs the user's code, and imports modules.
                from warmjit._engine import misses

                self.lookup = misses.without_unloadable(self.lookup, self.outcome, error)
                trace = Trace()
                other = find(self.lookup, trace) or on_miss(self.lookup, trace)
                self.outcome, self._code = other.outcome, other._code
        return self._code
