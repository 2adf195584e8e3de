"""One function's specializations in this process, and what happens past `max_variants`."""

from __future__ import annotations

import _thread
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from warmjit._errors import CompileError, Refusal, message, warn_once
from warmjit._pipeline import Lookup, Specialization
from warmjit._program import constants
from warmjit._program.function import Function, Spec
from warmjit._program.request import Occasion, Unsuited
from warmjit._targets import Target

_Reader = Callable[[Any], Hashable]
_PLAIN = Occasion()


class _Plan:
    """A choice of which items of `specialize` stay constant."""

    def __init__(self, function: Function, target: Target, released: tuple[str, ...]) -> None:
        self.function = function
        self.target = target
        self.released = released
        self.specs = [spec for spec in function.specs if spec.text not in released]
        self.by_value = {spec.parameter for spec in self.specs if not spec.on_shape}
        #: For each parameter, what turns its argument into a token.
        self.readers = [self._reader(name) for name in function.parameters]

    def _reader(self, name: str) -> _Reader:
        token = self.target.token
        if name in self.by_value:
            return constants.identity
        if name in self.released:
            return lambda value: token(_passable(value))
        specs = [spec for spec in self.specs if spec.parameter == name]
        if specs:
            return lambda value: (token(value), *[_extent(spec, value) for spec in specs])
        return token

    def token(self, args: Sequence[Any], occasion: Occasion) -> Hashable:
        tokens: list[Hashable] = [occasion]
        for reader, value in zip(self.readers, args, strict=True):
            try:
                tokens.append(reader(value))
            except Refusal as refusal:
                function = self.function
                name = function.parameters[len(tokens) - 1]
                what = f"argument `{name}` of `{function.name}`: {refusal.what}"
                raise CompileError(message(function.where, what, refusal.fix)) from None
        return tuple(tokens)

    def constants(self, args: Sequence[Any]) -> dict[str, Any]:
        given = dict(zip(self.function.parameters, args, strict=True))
        return {
            spec.text: _extent(spec, value) if spec.on_shape else constants.freeze(value)
            for spec in self.specs
            for value in [given[spec.parameter]]
        }

    def lookups(self, args: Sequence[Any], occasion: Occasion) -> list[Lookup]:
        """The fast variant; then, if the call breaks what that may assume, the general one."""
        given = zip(self.function.parameters, self.passed(args), strict=True)
        arguments = {name: value for name, value in given if name not in self.by_value}
        common = (self.function, self.target, self.constants(args), arguments, self.released)
        choices = (False, True) if occasion.broken else (False,)
        return [Lookup(*common, occasion, general) for general in choices]

    def passed(self, args: Sequence[Any]) -> Sequence[Any]:
        """`args` as the code takes them: a released list is still frozen."""
        pairs = zip(self.function.parameters, args, strict=True)
        return [
            constants.freeze(value) if name in self.released else value for name, value in pairs
        ]


def _passable(value: Any) -> Any:
    constants.identity(value)  # What is refused below the cap is refused above it too.
    return constants.freeze(value)


def _extent(spec: Spec, array: Any) -> Any:
    shape = getattr(array, "shape", None)
    if not isinstance(shape, tuple):
        what = f"`specialize` names {spec.text!r}, but this {type(array).__name__} has no shape."
        raise Refusal(what, "pass an array.")
    if spec.axis is not None and not -len(shape) <= spec.axis < len(shape):
        what = f"`specialize` names {spec.text!r}, but the array has {len(shape)} dimensions."
        raise Refusal(what, "pass an array with more dimensions, or name another axis.")
    return shape if spec.axis is None else shape[spec.axis]


class Variants:
    def __init__(self, function: Function, target: Target, limit: int) -> None:
        self._function = function
        self._target = target
        self._limit = limit
        self._full = _Plan(function, target, ())
        self._memo: dict[Hashable, Specialization] = {}
        self._by_lookup: dict[Hashable, Specialization] = {}
        #: Each set of constants that has an entry of its own, as one token per spec.
        self._seen: set[tuple[Hashable, ...]] = set()
        #: Past the limit: the plans to try, and what each gave (None if it would not do).
        self._fallbacks: list[_Plan] | None = None
        self._generic: dict[Hashable, Specialization | None] = {}
        self._lock = _thread.RLock()

    def resolve(
        self, args: Sequence[Any], occasion: Occasion = _PLAIN
    ) -> tuple[Specialization, Sequence[Any]]:
        """The specialization for one argument per parameter, and the arguments to run it on."""
        token = self._full.token(args, occasion)
        found = self._memo.get(token)
        if found is None:
            with self._lock:
                found, args = self._miss(token, args, occasion)
        return found, [args[position] for position in found.positions]

    def _miss(
        self, token: Hashable, args: Sequence[Any], occasion: Occasion
    ) -> tuple[Specialization, Sequence[Any]]:
        if token in self._memo:  # Another thread was first.
            return self._memo[token], args
        chosen = tuple(map(constants.identity, self._full.constants(args).values()))
        plans = []
        if chosen and chosen not in self._seen and len(self._seen) >= self._limit:
            plans = self._plans(chosen)
        generic = {(plan.released, token): plan for plan, token in _tokens(plans, args, occasion)}
        for slot, plan in generic.items():
            if found := self._generic.get(slot):
                return found, plan.passed(args)
        # Every candidate is looked for before any is compiled: an earlier process may have
        # found that a generic one would not do, and that leaves no entry.
        lookups = self._full.lookups(args, occasion)
        found = self._fetch(lookups)
        if found is None:
            untried = {slot: plan for slot, plan in generic.items() if slot not in self._generic}
            if outcome := self._go_generic(untried, args, occasion):
                return outcome
            found = self._compile(lookups)
        self._seen.add(chosen)
        self._memo[token] = found
        return found, args

    def _go_generic(
        self, plans: dict[Any, _Plan], args: Sequence[Any], occasion: Occasion
    ) -> tuple[Specialization, Sequence[Any]] | None:
        lookups = {slot: plan.lookups(args, occasion) for slot, plan in plans.items()}
        for attempt in (self._fetch, self._compile):
            for slot, candidates in lookups.items():
                try:
                    found = attempt(candidates)
                except CompileError:
                    found = self._generic[slot] = None
                if found:
                    self._generic[slot] = found
                    return found, plans[slot].passed(args)
        return None

    def _fetch(self, lookups: list[Lookup]) -> Specialization | None:
        for lookup in lookups:
            # Tokens are finer than keys: they tell apart arrays that are both C and F ordered.
            identity = _identity(lookup)
            if found := self._by_lookup.get(identity) or lookup.fetch():
                self._by_lookup[identity] = found
                if lookup.request.suits(found.manifest.get("fast_if", ())):
                    return found
        return None

    def _compile(self, lookups: list[Lookup]) -> Specialization:
        """Only the compiler can tell whether the fast variant relies on what a call breaks."""
        first, *rest = [lookup for lookup in lookups if _identity(lookup) not in self._by_lookup]
        try:
            found = self._by_lookup[_identity(first)] = first.compile()
        except Unsuited:
            return self._compile(rest)
        return found

    def _plans(self, chosen: tuple[Hashable, ...]) -> list[_Plan]:
        if self._fallbacks is None:
            function = self._function
            texts = tuple(spec.text for spec in function.specs)
            columns = zip(texts, zip(chosen, *self._seen, strict=True), strict=True)
            worst = max(columns, key=lambda column: len(set(column[1])))[0]
            choices = dict.fromkeys([texts, (worst,)])
            self._fallbacks = [_Plan(function, self._target, released) for released in choices]
            what = (
                f"`{function.name}` has more than {self._limit} specializations, most of them for "
                f"`{worst}`. Further values run generic code where that changes no result; "
                "otherwise each still compiles."
            )
            fix = f"take {worst!r} out of `specialize`, or raise `max_variants`."
            warn_once(self, message(function.where, what, fix))
        return self._fallbacks


def _tokens(
    plans: list[_Plan], args: Sequence[Any], occasion: Occasion
) -> list[tuple[_Plan, Hashable]]:
    """The plans whose released constants the target can take as arguments."""
    found = []
    for plan in plans:
        try:
            found.append((plan, plan.token(args, occasion)))
        except CompileError:
            continue
    return found


def _identity(lookup: Lookup) -> Hashable:
    """Equal when one loaded entry serves both: the key cannot tell twin classes apart."""
    program = lookup.request.program
    if program.gaps:
        return lookup
    return (
        lookup.key.lookup,
        tuple(program.classes),
        *map(constants.identity, lookup.constants.values()),
    )
