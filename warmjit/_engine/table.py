"""What a process remembers about one function's specializations. `pipeline` fills it."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import message, warn_once
from warmjit._base.single_flight import SingleFlight
from warmjit._engine.binding import Binder
from warmjit._engine.lookup import Trace
from warmjit._program import constants
from warmjit._program.function import Function, Jitted, keep_on, serial_of, shortest_lived

if TYPE_CHECKING:
    from warmjit._engine.specialization import Specialization
    from warmjit._engine.target import TargetFamily
    from warmjit._program.request import Call, Request

#: One token for the value of each item of `specialize`.
ConstantSet = tuple[Hashable, ...]


class Slot:
    """The specializations for one set of types and constants, which all see the same globals.

    A CPU function has one. A kernel has a guarded version, a fallback version, or both.
    """

    def __init__(self, function: Function, family: TargetFamily, call: Call) -> None:
        self.function = function
        self.target = family.on(call.context.arch)
        self.call = call
        #: The snapshot of the globals, once it has been taken.
        self.request: Request | None = None
        #: Whether the globals may have changed since then, so that the next use must look again.
        self.is_in_doubt = False
        #: The specializations, by whether each is the fallback version.
        self.versions: dict[bool, Specialization] = {}
        self.trace = Trace()
        #: Threads that need this slot take turns. Those that need other slots do not wait.
        self.lock = SingleFlight()
        types = [family.describe(example)[0] for example in call.arguments.values()]
        values = map(constants.identity, call.constants.values())
        #: Equal for calls that share a slot. It is coarser than a token of the memo, which tells
        #: apart arrays that are both C and F ordered.
        self.identity: Hashable = *types, *values, call.dynamic, call.context.arch


class Memo:
    """What has been looked up since the function's globals were last read.

    No lock guards it. Each slot keeps threads from repeating one lookup, and where two race
    anyway, the first result to be entered serves both.
    """

    def __init__(self, slots: dict[Hashable, Slot]) -> None:
        #: The slots, by identity. One that stays empty is removed, so that a call after a failed
        #: compile reads the globals again.
        self.slots = slots
        #: The specialization for each token of a call.
        self.by_token: dict[Hashable, Specialization] = {}
        #: The table that takes each call for which numba needs literals.
        self.redirects: dict[Hashable, SpecializationTable] = {}
        #: Past `max_variants`: the unspecialized code, or None where it would change results.
        self.unspecialized: dict[Hashable, Specialization | None] = {}
        #: For each token whose code is being built in the background, what serves it meanwhile.
        self.deferred: dict[Hashable, tuple[Specialization, Binder]] = {}


class Limit:
    """Counts a function's sets of constants against `max_variants`."""

    def __init__(self, maximum: int) -> None:
        self.maximum = maximum
        #: Each set of constants that has an entry of its own.
        self.seen: set[ConstantSet] = set()
        self._choices: list[tuple[str, ...]] | None = None

    def is_exceeded_by(self, values: ConstantSet) -> bool:
        """Whether a call with these constants would be one too many."""
        return bool(values) and values not in self.seen and len(self.seen) >= self.maximum

    def admits_tuning(self, values: ConstantSet, function: Function) -> bool:
        """Whether there is room for these constants. The tuned ones among them do not count."""
        others = [at for at, spec in enumerate(function.specs) if spec.text not in function.tuned]
        return len(self.seen) < self.maximum or any(
            all(values[at] == seen[at] for at in others) for seen in [*self.seen]
        )

    def choices(self, function: Function, values: ConstantSet) -> list[tuple[str, ...]]:
        """Return the sets of items to make dynamic, in the order to try them. It warns once."""
        if self._choices is None:
            texts = tuple(spec.text for spec in function.specs)
            columns = zip(texts, zip(values, *[*self.seen], strict=True), strict=True)
            most_varied = max(columns, key=lambda column: len(set(column[1])))[0]
            self._choices = [*dict.fromkeys([texts, (most_varied,)])]
            what = (
                f"`{function.name}` has more than {self.maximum} specializations, most of them for "
                f"`{most_varied}`. Further values run generic code where that changes no result; "
                "otherwise each still compiles."
            )
            fix = f"take {most_varied!r} out of `specialize`, or raise `max_variants`."
            warn_once(object(), message(function.where, what, fix))
        return self._choices


class SpecializationTable:
    """The specializations of one function.

    Two kinds of calls go to tables nested in the function's own: those for which numba needs
    arguments as literals, and those that pass a closure.
    """

    def __init__(
        self,
        function: Function,
        family: TargetFamily,
        limit: Limit,
        literals: tuple[str, ...] = (),
        is_nested: bool = False,
    ) -> None:
        self.function = function
        self.family = family
        self.limit = limit
        self.is_nested = is_nested
        self.binder = Binder(function, family, (), literals)
        self.memo = Memo({})
        self._unspecialized_binders: list[Binder] = []
        self._for_literals: dict[tuple[str, ...], SpecializationTable] = {}
        #: By the closure's serial number. Each table is kept on its closure, because a
        #: specialization refers to the functions that it was given.
        self._for_closures: dict[int, weakref.ref[SpecializationTable]] = {}

    def all(self) -> list[Specialization]:
        """Return every specialization that has code, in nested tables too."""
        return _with_code(self._all_slots())

    def in_use(self) -> list[Specialization]:
        """Return the specializations that a call would run without reading the globals again."""
        return _with_code([slot for slot in self._all_slots() if not slot.is_in_doubt])

    def _all_slots(self) -> list[Slot]:
        nested = [slot for table in self.nested() for slot in table._all_slots()]
        return [*self.memo.slots.values(), *nested]

    def nested(self) -> list[SpecializationTable]:
        """Return the tables for literals and for closures."""
        for_closures = [reference() for reference in [*self._for_closures.values()]]
        return [*self._for_literals.values(), *filter(None, for_closures)]

    def forget_calls(self) -> None:
        """Keep the specializations, but make each call choose among them again."""
        self.memo = Memo(self.memo.slots)
        for table in self.nested():
            table.forget_calls()

    def doubt(self) -> None:
        """Have the next call of each specialization check it against the present globals."""
        for slot in self._all_slots():
            slot.is_in_doubt = True
        self.forget_calls()

    def constant_set(self, args: Sequence[Any]) -> ConstantSet:
        """Return the tokens of the constants among a call's arguments."""
        return tuple(map(constants.identity, self.binder.constants(args).values()))

    def unspecialized_binders(self, values: ConstantSet) -> list[Binder]:
        """Return the binders to try for a call that exceeds `max_variants`, and otherwise none."""
        if not self.limit.is_exceeded_by(values):
            return []
        if not self._unspecialized_binders:
            self._unspecialized_binders = [
                self.binder.with_dynamic(dynamic)
                for dynamic in self.limit.choices(self.function, values)
            ]
        return self._unspecialized_binders

    def owner(self, args: Sequence[Any]) -> Any:
        """Return the jitted function that keeps the specialization for these arguments alive."""
        pairs = zip(self.function.parameters, args, strict=True)
        values = [constants.freeze(v) if n in self.function.by_value else v for n, v in pairs]
        passed, own = constants.functions_in(tuple(values)), self.function.wrapper
        return shortest_lived([own, *passed]) if passed else own

    def for_literals(self, names: Sequence[str]) -> SpecializationTable:
        """Return the table in which these parameters are literals too."""
        literals = (*self.binder.literals, *names)
        limit = Limit(self.limit.maximum)
        table = SpecializationTable(self.function, self.family, limit, literals, is_nested=True)
        return self._for_literals.setdefault(literals, table)

    def for_closure_in(self, args: Sequence[Any]) -> SpecializationTable | None:
        """Return the table of the closure among the arguments, if one is passed."""
        if self.is_nested or (owner := self.owner(args)) is self.function.wrapper:
            return None
        tables, serial = self._for_closures, serial_of(owner)
        if serial not in tables:
            table = SpecializationTable(self.function, self.family, self.limit, is_nested=True)
            keep_on(owner, table)
            tables.setdefault(serial, weakref.ref(table, lambda _: tables.pop(serial, None)))
        return tables[serial]()


def _with_code(slots: Sequence[Slot]) -> list[Specialization]:
    return [each for slot in slots for each in [*slot.versions.values()] if not each.needs_literals]


class TableOwner(Jitted):
    """Base of the jitted functions that users call, for code that needs only their state."""

    __qualname__: str
    _table: SpecializationTable
    #: A random name for the function with the globals that it has read, which its copies in other
    #: processes share.
    _serial: bytes

    def _forget_fast_path(self) -> None:
        """Have the next call of each kind go through Python again."""
