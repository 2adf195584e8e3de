"""Makes a `numba.njit` function of each snapshot and set of constants, linked to its callees."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

import numba

from warmjit._base.timeline import span
from warmjit._numba import plugins
from warmjit._numba.arguments import Omitted
from warmjit._numba.compiler import functions, hiding, signatures
from warmjit._numba.compiler.identities import Identities
from warmjit._numba.declared import Declared
from warmjit._numba.public import intrinsics, rewriting, ufuncs
from warmjit._program import constants, options, vocabulary
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.snapshot import Live, Snapshot, View
from warmjit._specialize import source
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import Residual, specialize

#: One use of a constant: the key of its unit, and its number there.
Site = tuple[Hashable, int]
#: The attribute of a user's function that holds its units, by their keys.
_UNITS = "_warmjit_public_units"
#: The attribute of a unit's dispatcher that holds the user's function.
_ORIGINAL = "_warmjit_original"
#: numba inlines this before it infers types, so a literal stays one.
_as_literal = numba.njit(inline="always")(lambda value: value)


@dataclass(eq=False)
class Unit:
    """One function, specialized for some constants, as numba's dispatcher."""

    partial: PartialApplication
    #: The specialized source, or None if nothing in the function is specialized.
    residual: Residual | None
    dispatcher: Any
    #: What compiled code calls: the dispatcher, or a ufunc of numba's.
    called: Any
    #: The units that it calls, each with the name that it calls it by.
    callees: list[tuple[str, Unit]] = field(default_factory=list)

    @functools.cached_property
    def numba_type(self) -> Any:
        """The numba type of what compiled code calls."""
        is_plain = self.called is self.dispatcher
        return numba.typeof(self.called) if is_plain else ufuncs.type_of(self.called)

    def reached(self) -> list[tuple[str, Unit]]:
        """Return this unit and all that it leads to, each with the name that it is called by."""
        found, seen = [(self.partial.snapshot.__name__, self)], {self}
        for _, unit in found:
            found += [(name, callee) for name, callee in unit.callees if callee not in seen]
            seen.update(callee for _, callee in unit.callees)
        return found


class UnitBuilder:
    """Builds the units of one program, for one attempt to compile it.

    By default numba sees every constant as a variable, and units are shared with other compiles.
    With `literals`, which holds sites or is True for all of them, nothing is shared.
    """

    def __init__(self, program: Program, literals: frozenset[Site] | bool = False) -> None:
        self._literals = literals
        #: The sites in the units that this builder has made.
        self.sites: list[Site] = []
        self._identities = Identities()
        self._units: dict[Hashable, Unit] = {}
        #: The new units whose globals are still empty, each with its key and their values.
        self._unlinked: dict[Unit, tuple[Hashable, dict[str, Any]]] = {}
        self._max_depth = len(program.snapshots) + functions.MAX_RETURNS

    def build(self, partial: PartialApplication, return_type: Any = None) -> Unit:
        """Return a function's unit. Each declared `return_type` needs a unit of its own."""
        unit = self._unit(partial, None if partial.snapshot.signatures else return_type)
        self._finish()
        return unit

    def signature(self, declared: Declared, partial: PartialApplication) -> Any:
        """Return a numba signature, or a tuple of types if no return type is declared."""
        return signatures.numba_signature(declared, partial, self._argument)

    def _argument(self, value: Any) -> Any:
        converted = self._convert(value, "", [])
        self._finish()
        return converted

    def _unit(self, partial: PartialApplication, return_type: Any = None) -> Unit:
        snapshot = partial.snapshot
        key = partial.key(self._identities.of), return_type
        shared = {} if self._literals else _units_of(snapshot)
        if unit := self._units.get(key) or shared.get(key):
            return unit
        functions.check_compilable(snapshot)
        with span("specialize"):
            residual = specialize(partial, kernel=False) if source.is_needed(snapshot) else None
            function, names = self._make_function(partial, residual, key)
        callees: list[tuple[str, Unit]] = []
        if not partial.constants:  # numba reads the defaults when it decorates the function.
            defaults = {
                n: self._convert(v, n, callees) for n, v in (snapshot.defaults or {}).items()
            }
            functions.set_defaults(function, snapshot, defaults)
        dispatcher = numba.njit(**numba_options(snapshot.function))(function)
        vars(dispatcher)[_ORIGINAL] = snapshot.function.wrapper
        called = ufuncs.for_callers(function, snapshot.function) or dispatcher
        unit = self._units[key] = Unit(partial, residual, dispatcher, called, callees)
        self._unlinked[unit] = key, names
        return unit

    def _link(self, unit: Unit, depth: int = 0) -> list[tuple[Hashable, Unit]]:
        """Fill the globals of a new unit and its new callees. Return them by key, callees first.

        This is a step of its own, since a function that is a default may call back.
        """
        key, names = self._unlinked.pop(unit)
        depth += bool(unit.partial.constants)
        functions.check_depth(unit.partial.snapshot, depth, self._max_depth)
        converted = {n: self._convert(v, n, unit.callees) for n, v in names.items()}
        functions.fill(unit.dispatcher.py_func, converted)
        linked = []
        for _, callee in unit.callees:
            if callee in self._unlinked:
                linked += self._link(callee, depth)
        return [*linked, (key, unit)]

    def _make_function(
        self, partial: PartialApplication, residual: Residual | None, key: Hashable
    ) -> tuple[FunctionType, dict[str, Any]]:
        """Return the function for numba, and the values of its globals."""
        numbers = itertools.count()

        def is_literal() -> bool:
            site, literals = (key, next(numbers)), self._literals
            self.sites.append(site)
            return literals if isinstance(literals, bool) else site in literals

        written = residual or rewriting.as_written(partial)
        rewritten = written and rewriting.rewrite(written, is_literal)
        function, names = functions.make_function(partial, rewritten)
        if partial.constants and not written and is_literal():
            names[vocabulary.AS_VARIABLE] = _as_literal
        return function, names

    def _finish(self) -> None:
        """Link the new units, compile their declared signatures, and offer them for reuse."""
        units = []
        while self._unlinked:
            units += self._link(next(reversed(self._unlinked)))
        for _, unit in units:
            partial = unit.partial
            if partial.snapshot.signatures and not partial.constants and not partial.types:
                self._compile_declared(unit)
        for key, unit in units if not self._literals else ():
            # A function that is given as a constant must not live as long as its caller.
            if not functions.holds_function(tuple(unit.partial.constants.values())):
                _units_of(unit.partial.snapshot).setdefault(key, unit)

    def _compile_declared(self, unit: Unit) -> None:
        snapshot, called = unit.partial.snapshot, unit.called
        add_signature = called.add if snapshot.function.loop else called.compile
        for declared in snapshot.signatures:
            add_signature(self.signature(declared, unit.partial))
        if snapshot.function.loop:
            called.build_ufunc()
        if snapshot.frozen:
            called.disable_compile()

    def _convert(self, value: Any, name: str, callees: list[tuple[str, Unit]]) -> Any:
        """Return what numba sees for a snapshot's value. Add the units in it to `callees`."""
        if isinstance(value, (Snapshot, PartialApplication)):
            unit = self._unit(
                value
                if isinstance(value, PartialApplication)
                else PartialApplication(value, {}, {})
            )
            callees.append((name, unit))
            return unit.called
        if isinstance(value, Omitted):
            return Omitted(self._convert(value.value, name, callees))
        if isinstance(value, Live):
            return value.value
        if isinstance(value, View):
            module = ModuleType(value.__name__)
            vars(module)["__getattr__"] = lambda attribute: getattr(value.origin, attribute)
            for attribute, item in value.attributes.items():
                vars(module)[attribute] = self._convert(item, attribute, callees)
            return module
        items = constants.items_of(value)
        if items is not None and not plugins.has_own_type(type(value)):
            is_tuple = isinstance(value, tuple)
            kind = type(value) if is_tuple else functions.named_tuple_for(type(value))
            return tuple.__new__(kind, [self._convert(item, name, callees) for item in items])
        if value is vocabulary.prange:
            return numba.prange
        if value is vocabulary.as_variable:
            return intrinsics.hidden
        return hiding.at_run_time if value is vocabulary.at_run_time else value


def with_originals(result: Any) -> Any:
    """Return a function's result, with the user's function in place of each unit's dispatcher."""
    if isinstance(result, tuple):
        return tuple.__new__(type(result), map(with_originals, result))
    if type(result) is list:
        return [*map(with_originals, result)]
    return getattr(result, _ORIGINAL, result)


def _units_of(snapshot: Snapshot) -> dict[Hashable, Unit]:
    units: dict[Hashable, Unit] = vars(snapshot.function.wrapper).setdefault(_UNITS, {})
    return units


def numba_options(original: Function) -> dict[str, Any]:
    """Return the options of the user's function, for one of numba's decorators."""
    chosen = options.without_defaults("cpu", original.options)
    # A callee would otherwise take these from its first caller.
    chosen |= {name: original.options[name] for name in options.INHERITED}
    # numba empties a dictionary that it is given as `parallel`.
    return {k: dict(v) if type(v) is dict else v for k, v in chosen.items()}
