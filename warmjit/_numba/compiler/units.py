"""Builds compilation units: a clone for each snapshot and set of constants, linked to its callees.

A session shares units between compiles by content. So a common callee is compiled once, and a
callee whose globals have changed is never reused. A unit is kept on the user's function, and is
freed with it. Call everything here with numba's compiler lock held.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

import numba

from warmjit._base.timeline import span
from warmjit._numba import plugins
from warmjit._numba.arguments import Omitted
from warmjit._numba.compiler import arrays, functions, hiding, loops, pointers, signatures
from warmjit._numba.compiler.clones import Clone, SharedResults, copy_options
from warmjit._numba.compiler.identities import Identities
from warmjit._numba.compiler.pipeline import Pipeline
from warmjit._numba.compiler.session import CompilationSession, UnitHolder
from warmjit._numba.declared import Declared
from warmjit._program import constants, vocabulary
from warmjit._program.pointers import Address
from warmjit._program.program import Program
from warmjit._program.snapshot import Live, Snapshot, View, is_read_in_place
from warmjit._specialize import source
from warmjit._specialize.carrying import PartialApplication
from warmjit._specialize.residual import Residual, specialize

#: The attribute of a user's function that holds its UnitHolders.
_HOLDERS = "_warmjit_units"


@dataclass(eq=False)
class Unit:
    """A compilation unit: one function, specialized for some constants, in the form of a clone."""

    partial: PartialApplication
    #: The specialized source, or None if the function is compiled from its bytecode.
    residual: Residual | None
    clone: Any = None
    #: The units that it calls, each with the name that it calls it by.
    callees: list[tuple[str, Unit]] = field(default_factory=list)
    #: What compiled code calls in place of `clone`, if the function is vectorized.
    ufunc: Any = None
    #: The results that the clone shares with others. The clone refers to them only weakly.
    shared_results: SharedResults | None = None
    #: The most calls with constants that lie on a path from this unit, itself included.
    height: int = 0

    def reachable(self) -> list[Unit]:
        """Return this unit, and then all that it calls directly or through others."""
        found = {self: None}
        for unit in (waiting := [self]):
            new = {callee: None for _, callee in unit.callees if callee not in found}
            found |= new
            waiting += new
        return waiting


class UnitBuilder:
    """Builds the units of one program, or finds them among those that the session has."""

    def __init__(
        self, session: CompilationSession, program: Program, specializes: bool = True
    ) -> None:
        """Unless `specializes`, the functions stay as written, and need a session of their own."""
        self._session, self._specializes = session, specializes
        self._units = session.units
        #: The units that are not finished yet, and that no other compile may see.
        self._new: dict[Hashable, Unit] = {}
        #: Each new unit whose globals are still to be filled, with their values and its depth.
        #: This is a work list, since a chain of calls can be longer than Python's stack.
        self._unlinked: list[tuple[Unit, dict[str, Any], int]] = []
        self._identities = Identities()
        #: The number of calls with constants on the way to the unit that is being linked.
        self._depth, self._max_depth = 0, len(program.snapshots) + functions.MAX_RETURNS
        #: Whether that unit is compiled by warmjit's rules, which then cover its callees too.
        self._has_our_rules = session.has_our_rules
        self._root = program.root
        self._roots: list[tuple[str, Unit]] = []

    def build(self, partial: PartialApplication, return_type: Any) -> Unit:
        """Return the unit of the function that is being compiled.

        numba keeps one result for each set of argument types, so each declared `return_type`
        needs a unit of its own.
        """
        unit = self._unit(partial, None if partial.snapshot.signatures else return_type)
        self._roots.append((partial.snapshot.__name__, unit))
        self._finish_new_units()
        return unit

    def build_for_external_caller(self, snapshot: Snapshot) -> Any:
        """Return a clone for code outside the program: an extension, or a compile of numba's.

        That code holds no reference to the clone, so the session or the user's function does.
        """
        clone = self._argument(snapshot)
        _, unit = self._roots[0]
        if not self._session.is_external:
            self._session.external_units.add(unit)
        elif unit not in (kept := _holder(snapshot, "external").units):
            kept.append(unit)
        return clone

    def reached(self) -> list[tuple[str, Unit]]:
        """Return the units that were built and all that they call, each with its name there."""
        found = list(self._roots)
        seen = {unit for _, unit in found}
        for _, unit in found:
            found += [(name, callee) for name, callee in unit.callees if callee not in seen]
            seen.update(callee for _, callee in unit.callees)
        return found

    def snapshot_indices(self, snapshots: Sequence[Snapshot]) -> dict[int, int]:
        """Map the id of each reached clone without constants to the index of its snapshot."""
        identify = self._identities.of
        indices = {identify(snapshot): index for index, snapshot in enumerate(snapshots)}
        pairs = ((unit, identify(unit.partial.snapshot)) for _, unit in self.reached())
        return {
            id(unit.clone): indices[identity]
            for unit, identity in pairs
            if identity in indices and not unit.partial.constants
        }

    def signature(self, declared: Declared, partial: PartialApplication) -> Any:
        """Return a numba signature, or a tuple of types if no return type is declared."""
        return signatures.numba_signature(declared, partial, self._argument)

    def _argument(self, value: Any) -> Any:
        """Convert an argument for numba, and finish the units of the functions in it."""
        converted = self._convert(value, "", self._roots)
        self._finish_new_units()
        return converted

    def _unit(self, partial: PartialApplication, return_type: Any = None) -> Unit:
        """Find a unit, or start a new one whose globals `_finish_new_units` will fill."""
        snapshot = partial.snapshot
        has_our_rules = self._has_our_rules or not snapshot.function.is_adopted
        # Code that numba inlines would be compiled by the rules of its caller.
        may_inline = has_our_rules == self._has_our_rules
        is_kept_apart = not may_inline and snapshot.function.options["inline"] != "never"
        key = partial.key(self._identities.of), return_type, has_our_rules, is_kept_apart
        if unit := self._units.get(key) or self._new.get(key):
            return unit
        depth = self._depth + bool(partial.constants)
        functions.check_compilable(snapshot)
        functions.check_depth(snapshot, depth, self._max_depth)
        needs_source = self._specializes and source.is_needed(snapshot)
        with span("specialize", None if snapshot is self._root else snapshot.__name__):
            residual = specialize(partial, kernel=False) if needs_source else None
        function, names = functions.make_function(partial, residual)
        if snapshot.function.options["debug"] or numba.config.DEBUGINFO_DEFAULT:
            functions.name_for_debugger(function, snapshot)
        unit = self._new[key] = Unit(partial, residual)  # First, since a default may lead back.
        if not partial.constants:
            self._set_defaults(function, unit)
        unit.clone = _make_clone(function, snapshot, self._session, has_our_rules)
        unit.clone._unit = weakref.ref(unit)
        if is_kept_apart:
            unit.clone.targetoptions["inline"] = "never"
        self._share_results(unit)
        self._unlinked.append((unit, names, depth))
        return unit

    def _share_results(self, unit: Unit) -> None:
        """Share a unit's results with the units that differ only in defaults or signatures."""
        partial, clone = unit.partial, unit.clone
        is_plain = not (partial.constants or partial.types or partial.snapshot.passes_module)
        # Otherwise its code could depend on the defaults and signatures that it is called with.
        if is_plain and clone._is_acyclic:
            body = self._identities.of_body(partial.snapshot)
            key = body, clone._has_our_rules, clone.targetoptions["inline"] == "never"
            unit.shared_results = self._session.shared_results.setdefault(key, SharedResults())
            clone._shared = weakref.ref(unit.shared_results)

    def _finish_new_units(self) -> None:
        """Link the new units, compile their declared signatures, and offer them for reuse."""
        while self._unlinked:
            self._link(*self._unlinked.pop())
        new, self._new = self._new, {}
        for unit in _callees_first([*new.values()]):
            partial, snapshot = unit.partial, unit.partial.snapshot
            below = max((callee.height for _, callee in unit.callees), default=0)
            unit.height = below + bool(partial.constants)
            functions.check_depth(snapshot, unit.height, self._max_depth)
            if snapshot.signatures and not partial.constants and not partial.types:
                self._compile_declared(unit)
        self._units.update(new)
        for unit in new.values():
            self._keep(unit)

    def _compile_declared(self, unit: Unit) -> None:
        snapshot, target = unit.partial.snapshot, unit.ufunc or unit.clone
        add_signature = target.add if unit.ufunc else target.compile
        for declared in snapshot.signatures:
            add_signature(self.signature(declared, unit.partial))
        if snapshot.function.loop:
            target.build_ufunc()
        if snapshot.frozen:
            target.disable_compile()

    def _keep(self, unit: Unit) -> None:
        """Keep a unit for later compiles, unless it would keep a function that was passed in."""
        session, snapshot = self._session, unit.partial.snapshot
        has_function = functions.holds_function(tuple(unit.partial.constants.values()))
        if session.is_reused and not has_function:
            holder = _holder(snapshot, session.is_for_adopted)
            identity = self._identities.of(snapshot)
            if holder.identity != identity:
                holder.identity, holder.units = identity, []
            holder.units.append(unit)
            session.holders.add(holder)

    def _link(self, unit: Unit, names: dict[str, Any], depth: int) -> None:
        """Fill in the globals and closure cells of a unit's function."""
        self._depth, self._has_our_rules = depth, unit.clone._has_our_rules
        converted = {n: self._convert(v, n, unit.callees) for n, v in sorted(names.items())}
        functions.fill(unit.clone.py_func, converted)
        self._depth, self._has_our_rules = 0, self._session.has_our_rules

    def _set_defaults(self, function: FunctionType, unit: Unit) -> None:
        snapshot = unit.partial.snapshot
        given = snapshot.defaults or {}
        defaults = {name: self._convert(value, name, unit.callees) for name, value in given.items()}
        functions.set_defaults(function, snapshot, defaults)

    def _convert(self, value: Any, name: str, callees: list[tuple[str, Unit]]) -> Any:
        """Return what numba sees for a snapshot's value. Add the units in it to `callees`."""
        if isinstance(value, (Snapshot, PartialApplication)):
            unit = self._unit(
                value
                if isinstance(value, PartialApplication)
                else PartialApplication(value, {}, {})
            )
            callees.append((name, unit))
            function = unit.partial.snapshot.function
            if function.loop and unit.ufunc is None:
                unit.ufunc = loops.callable_ufunc(unit.clone, function)
            return unit.ufunc or unit.clone
        if isinstance(value, Omitted):
            return Omitted(self._convert(value.value, name, callees))
        if isinstance(value, Address) and self._session.hides_addresses:
            return pointers.opaque(value)
        if isinstance(value, Live):
            return value.value
        if isinstance(value, View):
            module = ModuleType(value.__name__)
            for attribute, item in value.attributes.items():
                vars(module)[attribute] = self._convert(item, attribute, callees)
            fallback = functools.partial(_untracked_attribute, value.origin, self._session)
            vars(module)["__getattr__"] = fallback
            return module
        items = constants.items_of(value)
        if items is not None and not plugins.has_own_type(type(value)):
            is_tuple = isinstance(value, tuple)
            kind = type(value) if is_tuple else functions.named_tuple_for(type(value))
            return tuple.__new__(kind, [self._convert(item, name, callees) for item in items])
        if type(value) in constants.ARRAYS and not value.dtype.hasobject:
            # Code that numba links keeps no array alive but through the functions that it has seen.
            needs_alias = is_read_in_place(value, "cpu") and not self._session.is_external
            return arrays.alias_of(value) if needs_alias else value
        if value is vocabulary.prange:
            return numba.prange
        return hiding.at_run_time if value is vocabulary.at_run_time else value


def _make_clone(
    function: FunctionType, snapshot: Snapshot, session: CompilationSession, has_our_rules: bool
) -> Clone:
    """Return a clone that compiles `function` with the options of the snapshot's function."""
    original = snapshot.function
    options = copy_options(original.options)
    local_types, pipeline = options.pop("locals"), options.pop("pipeline_class")
    # An explicit False would override NUMBA_BOUNDSCHECK or NUMBA_DEBUGINFO.
    options |= {"nopython": True, "boundscheck": options["boundscheck"] or None}
    options["debug"] = options["debug"] or bool(numba.config.DEBUGINFO_DEFAULT)
    options.setdefault("no_cpython_wrapper", bool(original.loop or original.is_callback))
    clone = Clone(function, local_types, options, pipeline or Pipeline, session, has_our_rules)
    clone.original = original.wrapper
    clone._inherits = () if snapshot.signatures or has_our_rules else original.inherits
    clone._is_acyclic = not any(link is snapshot for s in snapshot.reachable() for link in s.links)
    return clone


def _untracked_attribute(module: Any, session: CompilationSession, name: str) -> Any:
    """Read an attribute that no snapshot holds, as extension code that is handed a module may."""
    if name.startswith("__"):
        raise AttributeError(name)
    value = getattr(module, name)
    if not session.is_external:
        reason = f"an extension is handed `{module.__name__}` and reads its `{name}`"
        session.uncacheable_reasons.append(reason)
    return value


def _callees_first(units: list[Unit]) -> list[Unit]:
    """Order units such that each follows those that it calls, as far as recursion allows."""
    ordered: list[Unit] = []
    left, stack = set(units), [(unit, False) for unit in reversed(units)]
    while stack:
        unit, is_expanded = stack.pop()
        if is_expanded:
            ordered.append(unit)
        elif unit in left:
            left.remove(unit)
            stack += [(unit, True), *[(callee, False) for _, callee in reversed(unit.callees)]]
    return ordered


def _holder(snapshot: Snapshot, purpose: Hashable) -> UnitHolder:
    """Return a function's holder for one of the two shared sessions, or for external callers."""
    holders: dict[Hashable, UnitHolder] = vars(snapshot.function.wrapper).setdefault(_HOLDERS, {})
    return holders.setdefault(purpose, UnitHolder())
