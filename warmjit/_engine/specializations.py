"""One function's specializations in this process, and what happens past `max_variants`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from warmjit._base.errors import CompileError, message, warn_once
from warmjit._engine.binding import Plan
from warmjit._engine.lookup import Call, Specialization
from warmjit._engine.slots import Slot
from warmjit._program import constants
from warmjit._program.function import Function, keep_on, serial_of, shortest_lived
from warmjit._program.request import Occasion

if TYPE_CHECKING:
    from warmjit._engine.target import Family

_PLAIN = Occasion()
_Chosen = tuple[Hashable, ...]


class _Tables:
    """What has been looked up since the globals were last read.

    No lock guards it. Each slot keeps threads from repeating one lookup, and where two race
    anyway, the first result to be entered serves both.
    """

    def __init__(self, slots: dict[Hashable, Slot]) -> None:
        #: By their identities. One that stays empty is removed, so that a call after a failed
        #: compile reads the globals again.
        self.slots = slots
        self.memo: dict[Hashable, Specialization] = {}
        #: Where the calls go for which numba wants literals.
        self.redirects: dict[Hashable, Variants] = {}
        #: Past the limit, what each plan gave; None if it would not do.
        self.generic: dict[Hashable, Specialization | None] = {}


class _Limit:
    """Counts a function's sets of constants against `max_variants`."""

    def __init__(self, most: int) -> None:
        self.most = most
        #: Each set of constants that has an entry of its own, as one token per spec.
        self.seen: set[_Chosen] = set()
        #: Past the limit, the choices of constants to release, in the order to try them.
        self.choices: list[tuple[str, ...]] | None = None

    def is_passed_by(self, chosen: _Chosen) -> bool:
        return bool(chosen) and chosen not in self.seen and len(self.seen) >= self.most


class Variants:
    """Finds, and remembers, the specialization of one function for each call."""

    def __init__(
        self, function: Function, target: Family, limit: int, literal: tuple[str, ...] = ()
    ) -> None:
        self._function = function
        self.target = target
        self._limit = _Limit(limit)
        self._full = Plan(function, target, (), literal)
        #: For each parameter, what turns its argument into a token.
        self.readers = self._full.readers
        self._tables = _Tables({})
        self._plans: list[Plan] = []
        #: Those that take the calls for which numba wants literals, by those parameters.
        self._literal: dict[tuple[str, ...], Variants] = {}
        #: Those that take the calls which pass a closure, by its serial number. Each is kept on
        #: its closure, since a specialization refers to the functions that it was given.
        self._for_closures: dict[int, weakref.ref[Variants]] = {}
        self._is_outermost = not literal

    @property
    def limit(self) -> int:
        return self._limit.most

    def resolve(
        self, args: Sequence[Any], occasion: Occasion = _PLAIN
    ) -> tuple[Specialization, Sequence[Any]]:
        """The specialization for one argument per parameter, and the arguments to run it on."""
        tables, token = self._tables, self._full.token(args, occasion)
        found = tables.memo.get(token)
        if found is None:
            if other := tables.redirects.get(token) or self._for_closure_in(args):
                return other.resolve(args, occasion)
            found, args = self._miss(tables, token, args, occasion)
            if found.needs_literals:
                other = tables.redirects[token] = self._for_literals(found.needs_literals)
                return other.resolve(args, occasion)
        return found, [args[position] for position in found.positions]

    def owner(self, args: Sequence[Any]) -> Any:
        """Return the jitted function that keeps the specialization for these arguments alive."""
        pairs = zip(self._function.parameters, args, strict=True)
        values = [constants.freeze(v) if n in self._function.by_value else v for n, v in pairs]
        passed, own = constants.functions_in(tuple(values)), self._function.wrapper
        return shortest_lived([own, *passed]) if passed else own

    def admit(self, args: Sequence[Any], occasion: Occasion) -> Call:
        """The call for these arguments, which gets an entry of its own whatever the limit."""
        self._full.token(args, occasion)  # It refuses what a call would.
        self._limit.seen.add(self._chosen(args))
        return self._full.call(args, occasion.arch)

    def prepare(self, types: Sequence[Any], returns: tuple[Any, ...]) -> Specialization:
        """The specialization for a declared signature, of a function that has no constants."""
        call = Call({}, dict(zip(self._function.parameters, types, strict=True)), (), returns)
        slot = Slot(self._function, self.target, call)
        found = _attempt(self._tables, Slot.fetch_or_compile, slot, _PLAIN)
        assert found is not None
        return found

    def all(self) -> list[Specialization]:
        slots = [*self._tables.slots.values()]
        own = [each for slot in slots for each in slot.all() if not each.needs_literals]
        return own + [each for other in self._others() for each in other.all()]

    def recompile(self) -> None:
        """Look everything up again, from the present globals. A failure changes nothing."""
        function = self._function
        pinned, function.pinned = function.pinned, {}
        try:
            slots = [self._renewed(slot) for slot in [*self._tables.slots.values()]]
            for other in self._others():
                other.recompile()
        except BaseException:
            function.pinned = pinned
            raise
        # A lookup that is still under way goes into the old tables, with its old globals.
        self._tables = _Tables({slot.identity: slot for slot in slots if slot.all()})

    def forget_calls(self) -> None:
        """The entries stay, but each call chooses among them anew."""
        self._tables = _Tables(self._tables.slots)
        for other in self._others():
            other.forget_calls()

    def _others(self) -> list[Variants]:
        for_closures = [reference() for reference in [*self._for_closures.values()]]
        return [*self._literal.values(), *filter(None, for_closures)]

    def _renewed(self, old: Slot) -> Slot:
        slot = Slot(self._function, self.target, old.call)
        for each in old.all():
            try:
                slot.fetch_or_compile(each.lookup.request.broken)
            except CompileError:
                if not old.call.released:  # Otherwise generic code will no longer do.
                    raise
        return slot

    def _for_literals(self, names: Sequence[str]) -> Variants:
        literal = (*self._full.literal, *names)
        made = Variants(self._function, self.target, self.limit, literal)
        return self._literal.setdefault(literal, made)

    def _for_closure_in(self, args: Sequence[Any]) -> Variants | None:
        if not self._is_outermost or (owner := self.owner(args)) is self._function.wrapper:
            return None
        table, serial = self._for_closures, serial_of(owner)
        if serial not in table:
            made = Variants(self._function, self.target, self.limit)
            made._limit, made._is_outermost = self._limit, False
            keep_on(owner, made)
            table.setdefault(serial, weakref.ref(made, lambda _: table.pop(serial, None)))
        return table[serial]()

    def _miss(
        self, tables: _Tables, token: Hashable, args: Sequence[Any], occasion: Occasion
    ) -> tuple[Specialization, Sequence[Any]]:
        chosen = self._chosen(args)
        plans = self._fallbacks(chosen) if self._limit.is_passed_by(chosen) else []
        generic = {(plan.released, token): plan for plan, token in _tokens(plans, args, occasion)}
        for place, plan in generic.items():
            if found := tables.generic.get(place):
                return found, plan.passed(args)
        # Every candidate is looked for before any is compiled: an earlier process may have
        # found that a generic one would not do, and that leaves no entry.
        slot = Slot(self._function, self.target, self._full.call(args, occasion.arch))
        found = _attempt(tables, Slot.fetch, slot, occasion) if generic else None
        if found is None:
            if outcome := self._go_generic(tables, generic, args, occasion):
                return outcome
            found = _attempt(tables, Slot.fetch_or_compile, slot, occasion)
        assert found is not None
        if not plans or self._is_outermost:  # Otherwise each closure would leave a token behind.
            self._limit.seen.add(chosen)
        return found if found.needs_literals else tables.memo.setdefault(token, found), args

    def _chosen(self, args: Sequence[Any]) -> _Chosen:
        return tuple(map(constants.identity, self._full.constants(args).values()))

    def _go_generic(
        self, tables: _Tables, plans: dict[Any, Plan], args: Sequence[Any], occasion: Occasion
    ) -> tuple[Specialization, Sequence[Any]] | None:
        slots = {
            place: Slot(self._function, self.target, plan.call(args, occasion.arch))
            for place, plan in plans.items()
        }
        for attempt in (Slot.fetch, Slot.compile):
            for place, slot in slots.items():
                if place in tables.generic and tables.generic[place] is None:
                    continue
                try:
                    found = _attempt(tables, attempt, slot, occasion)
                except CompileError:
                    found = tables.generic[place] = None
                if found and found.needs_literals:  # It is not generic after all.
                    tables.generic[place] = None
                elif found:
                    tables.generic[place] = found
                    return found, plans[place].passed(args)
        return None

    def _fallbacks(self, chosen: _Chosen) -> list[Plan]:
        function, limit = self._function, self._limit
        if limit.choices is None:
            texts = tuple(spec.text for spec in function.specs)
            columns = zip(texts, zip(chosen, *[*limit.seen], strict=True), strict=True)
            worst = max(columns, key=lambda column: len(set(column[1])))[0]
            limit.choices = [*dict.fromkeys([texts, (worst,)])]
            what = (
                f"`{function.name}` has more than {self.limit} specializations, most of them for "
                f"`{worst}`. Further values run generic code where that changes no result; "
                "otherwise each still compiles."
            )
            fix = f"take {worst!r} out of `specialize`, or raise `max_variants`."
            warn_once(object(), message(function.where, what, fix))
        if not self._plans:
            literal = self._full.literal
            self._plans = [Plan(function, self.target, each, literal) for each in limit.choices]
        return self._plans


def _attempt(
    tables: _Tables, attempt: Callable[..., Specialization | None], slot: Slot, occasion: Occasion
) -> Specialization | None:
    """Fetch or compile in the slot that all threads share for these types and constants."""
    slot = tables.slots.setdefault(slot.identity, slot)
    try:
        return slot.flight.run(attempt, slot, occasion.broken)
    finally:
        if slot.all():
            tables.slots.setdefault(slot.identity, slot)
        elif tables.slots.get(slot.identity) is slot:
            tables.slots.pop(slot.identity, None)


def _tokens(
    plans: list[Plan], args: Sequence[Any], occasion: Occasion
) -> list[tuple[Plan, Hashable]]:
    """The plans whose released constants the target can take as arguments."""
    found = []
    for plan in plans:
        try:
            found.append((plan, plan.token(args, occasion)))
        except CompileError:
            continue
    return found
