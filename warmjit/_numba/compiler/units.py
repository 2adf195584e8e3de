"""Builds private numba functions from snapshots.

A world shares them between compiles by content, so a common callee is compiled once, and one whose
globals have changed is never reused. Each is kept on the user's function, and is freed with it.
Call everything here with numba's compiler lock held.
"""

from __future__ import annotations

import ast
import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba

from warmjit._base.errors import CompileError, message
from warmjit._base.timeline import span
from warmjit._numba import plugins
from warmjit._numba.compiler import arrays, loops, numba_hooks
from warmjit._numba.compiler.world import (
    ADOPTED,
    Keeper,
    Private,
    SharedResults,
    World,
    copied_options,
)
from warmjit._program import bytecode, constants, vocabulary
from warmjit._program.arguments import Omitted
from warmjit._program.declared import Declared
from warmjit._program.program import Program
from warmjit._program.snapshot import Live, Snapshot, View, is_read_in_place
from warmjit._program.types.model import Scalar, type_of
from warmjit._specialize import scopes, source, variables
from warmjit._specialize.carrying import Variant
from warmjit._specialize.residual import Residual, specialize

#: How often a chain of calls may come back to the same functions with other constants.
_MAX_RETURNS = 64
#: The attribute of a user's function that holds its Keepers.
_KEEPERS = "_warmjit_units"
# The default of a required keyword that follows optional ones. numba refuses to type it.
_REQUIRED = object()


@dataclass(eq=False)
class Unit:
    variant: Variant
    dispatcher: Any
    #: None where the function is compiled from its bytecode.
    residual: Residual | None
    callees: list[tuple[str, Unit]] = field(default_factory=list)
    #: What compiled code calls in place of `dispatcher`, if the function is vectorized.
    ufunc: Any = None
    results: SharedResults | None = None
    #: The most calls with constants that lie on a path from it, itself included.
    height: int = 0


#: Those that other numba code calls. No entry is made from them.
_lent: weakref.WeakValueDictionary[Hashable, Unit] = weakref.WeakValueDictionary()
_stand_ins: dict[type, type] = {}


class Builder:
    """Builds the units of one program."""

    def __init__(self, world: World | None, program: Program) -> None:
        self._world = world
        self._units = world.units if world else _lent
        self._new: dict[Hashable, Unit] = {}
        #: The new units whose globals are still to be filled, and the calls with constants on
        #: the way to each. It is a list, since a chain of calls can be longer than the stack.
        self._unlinked: list[tuple[Unit, dict[str, Any], int]] = []
        self._describe = functools.cache(_describe)
        self._identify = functools.cache(functools.partial(_identify, describe=self._describe))
        self._depth, self._max_depth = 0, len(program.snapshots) + _MAX_RETURNS
        self._root = program.root
        self._roots: list[tuple[str, Unit]] = []

    def build(self, variant: Variant, result: Any) -> Unit:
        """`result` is the declared return type: numba keeps one for each set of argument types."""
        unit = self._unit(variant, None if variant.snapshot.signatures else result)
        self._roots.append((variant.snapshot.__name__, unit))
        self._publish()
        return unit

    def lend(self, snapshot: Snapshot) -> Any:
        """Return a function for other numba code to call. That code holds no reference to it."""
        private = self.argument(snapshot)
        unit = self._roots[0][1]
        if self._world:
            self._world.lent.add(unit)
        elif unit not in (kept := _keeper(snapshot, "lent").units):
            kept.append(unit)
        return private

    def argument(self, value: Any) -> Any:
        """`value`, with a private numba function in place of each Snapshot."""
        converted = self._convert(value, "", self._roots)
        self._publish()
        return converted

    def reached(self) -> list[tuple[str, Unit]]:
        """Every unit that what was built can call, with the name that it is called by."""
        found = list(self._roots)
        seen = {unit for _, unit in found}
        for _, unit in found:
            found += [pair for pair in unit.callees if pair[1] not in seen]
            seen.update(callee for _, callee in unit.callees)
        return found

    def twins(self, snapshots: Sequence[Snapshot]) -> dict[int, int]:
        """By the id of each numba function that was reached, the index of its snapshot."""
        indices = {self._identify(snapshot): index for index, snapshot in enumerate(snapshots)}
        pairs = ((unit, self._identify(unit.variant.snapshot)) for _, unit in self.reached())
        return {
            id(unit.dispatcher): indices[identity]
            for unit, identity in pairs
            if identity in indices and not unit.variant.constants
        }

    def signature(self, declared: Declared, variant: Variant) -> Any:
        """A numba signature; a tuple of types if it has no return type."""
        function = variant.snapshot.function
        kinds = [numba.typeof(self.argument(value)) for value in declared.arguments]
        if function.variadic and function.parameters[-1] in variant.parameters:
            kinds[-1] = numba.types.StarArgTuple(tuple(kinds[-1]))
        return numba.typeof(declared.returns[0])(*kinds) if declared.returns else tuple(kinds)

    def _publish(self) -> None:
        while self._unlinked:
            self._link(*self._unlinked.pop())
        new, self._new = self._new, {}
        for unit in _callees_first([*new.values()]):
            variant, snapshot = unit.variant, unit.variant.snapshot
            below = max((callee.height for _, callee in unit.callees), default=0)
            unit.height = below + bool(variant.constants)
            self._check_depth(snapshot, unit.height)
            if snapshot.signatures and not variant.constants and not variant.types:
                target = unit.ufunc or unit.dispatcher
                for declared in snapshot.signatures:
                    signature = self.signature(declared, variant)
                    (target.add if unit.ufunc else target.compile)(signature)
                if snapshot.function.loop:
                    target.build_ufunc()
                if snapshot.frozen:
                    target.disable_compile()
        self._units.update(new)
        for unit in new.values():
            self._keep(unit)

    def _keep(self, unit: Unit) -> None:
        """Keep a unit for later compiles, unless it would keep a function that was passed in."""
        world, snapshot = self._world, unit.variant.snapshot
        if world and world.is_reused and not _holds_function((*unit.variant.constants.values(),)):
            keeper, reading = _keeper(snapshot, ADOPTED in world.settings), self._identify(snapshot)
            if keeper.reading != reading:
                keeper.reading, keeper.units = reading, []
            keeper.units.append(unit)
            world.keepers.add(keeper)

    def _check_depth(self, snapshot: Snapshot, depth: int) -> None:
        if depth > self._max_depth:
            what = f"calls come back to `{snapshot.__name__}` with ever new constants."
            fix = "take the argument that changes at each call out of `specialize`."
            raise CompileError(message(snapshot.function.where, what, fix))

    def _unit(self, variant: Variant, result: Any = None) -> Unit:
        key = variant.key(self._identify), result
        if unit := self._units.get(key) or self._new.get(key):
            return unit
        snapshot = variant.snapshot
        depth = self._depth + bool(variant.constants)
        _check(snapshot)
        self._check_depth(snapshot, depth)
        with span("specialize", None if snapshot is self._root else snapshot.__name__):
            residual = specialize(variant, kernel=False) if source.is_needed(snapshot) else None
        function, names = _function_and_names(variant, residual)
        unit = self._new[key] = Unit(variant, None, residual)
        if not variant.constants:
            self._set_defaults(function, unit)
        options = copied_options(snapshot.function.options)
        pinned, pipeline = options.pop("locals"), options.pop("pipeline_class")
        # An explicit False would override NUMBA_BOUNDSCHECK or NUMBA_DEBUGINFO.
        options |= {"nopython": True, "boundscheck": options["boundscheck"] or None}
        options["debug"] = options["debug"] or bool(numba.config.DEBUGINFO_DEFAULT)
        pipeline = pipeline or numba_hooks.Pipeline
        options["no_cpython_wrapper"] = bool(
            snapshot.function.loop or snapshot.function.is_callback
        )
        unit.dispatcher = Private(function, pinned, options, pipeline, self._world)
        unit.dispatcher.original = snapshot.function.wrapper
        unit.dispatcher._inherits = () if snapshot.signatures else snapshot.function.inherits
        is_acyclic = not any(link is snapshot for s in snapshot.reachable() for link in s.links)
        unit.dispatcher._is_acyclic = is_acyclic
        is_generic = not variant.constants and not variant.types
        # Otherwise its code could tell the defaults and signatures that it is called with.
        if self._world and is_generic and is_acyclic and not snapshot.passes_module:
            body = self._identify_body(snapshot)
            unit.results = self._world.results.setdefault(body, SharedResults())
            unit.dispatcher._shared = weakref.ref(unit.results)
        self._unlinked.append((unit, names, depth))
        return unit

    def _link(self, unit: Unit, names: dict[str, Any], depth: int) -> None:
        """Fill in the globals and closure cells of a unit's function."""
        function, self._depth = unit.dispatcher.py_func, depth
        closure = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name, value in sorted(names.items()):
            converted = self._convert(value, name, unit.callees)
            if name in closure:
                closure[name].cell_contents = converted
            else:
                function.__globals__[name] = converted
        self._depth = 0

    def _identify_body(self, snapshot: Snapshot) -> Hashable:
        """Like `_identify`, but for its defaults and signatures."""
        parts, links = snapshot.body
        return (
            id(snapshot.code),
            snapshot.module,
            frozenset(itertools.islice(snapshot.parts.items(), parts)),
            *[self._identify(x) if type(x) is Snapshot else id(x) for x in snapshot.links[:links]],
            source.is_lacking(snapshot),
        )

    def _set_defaults(self, function: FunctionType, unit: Unit) -> None:
        snapshot = unit.variant.snapshot
        given = snapshot.defaults or {}
        defaults = {name: self._convert(value, name, unit.callees) for name, value in given.items()}
        names = snapshot.function.parameters[: function.__code__.co_argcount]
        optional = itertools.dropwhile(lambda name: name not in defaults, names)
        function.__defaults__ = tuple(defaults.get(name, _REQUIRED) for name in optional)

    def _convert(self, value: Any, name: str, callees: list[tuple[str, Unit]]) -> Any:
        if isinstance(value, (Snapshot, Variant)):
            unit = self._unit(value if isinstance(value, Variant) else Variant(value, {}, {}))
            callees.append((name, unit))
            function = unit.variant.snapshot.function
            if function.loop and unit.ufunc is None:
                unit.ufunc = loops.callable_ufunc(unit.dispatcher.py_func, function)
            return unit.ufunc or unit.dispatcher
        if isinstance(value, Omitted):
            return Omitted(self._convert(value.value, name, callees))
        if isinstance(value, Live):
            return value.value
        if isinstance(value, View):
            module = ModuleType(value.__name__)
            for attribute, item in value.attributes.items():
                vars(module)[attribute] = self._convert(item, attribute, callees)
            vars(module)["__getattr__"] = functools.partial(_unforeseen, value.origin, self._world)
            return module
        items = constants.items_of(value)
        if items is not None and not plugins.has_own_type(type(value)):
            kind = type(value) if isinstance(value, tuple) else _stand_in(type(value))
            return tuple.__new__(kind, [self._convert(item, name, callees) for item in items])
        if self._world and type(value) in constants.ARRAYS and not value.dtype.hasobject:
            return arrays.alias_of(value) if is_read_in_place(value, "cpu") else value
        if value is vocabulary.prange:
            return numba.prange
        return numba_hooks.at_run_time if value is vocabulary.at_run_time else value


def _unforeseen(module: Any, world: World | None, name: str) -> Any:
    """Extension code that is handed a module can ask it for anything."""
    if name.startswith("__"):
        raise AttributeError(name)
    value = getattr(module, name)
    if world:
        world.gaps.append(f"an extension is handed `{module.__name__}` and reads its `{name}`")
    return value


def _identify(snapshot: Snapshot, describe: Callable[[Snapshot], Hashable]) -> Hashable:
    """Equal for snapshots of the same code objects and classes that read the same values."""
    reachable = snapshot.reachable()
    number = {id(other): index for index, other in enumerate(reachable)}
    return tuple(
        (describe(other), *[number.get(id(link), id(link)) for link in other.links])
        for other in reachable
    )


def _describe(snapshot: Snapshot) -> Hashable:
    parts = frozenset(snapshot.parts.items())
    return id(snapshot.code), snapshot.module, parts, source.is_lacking(snapshot)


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


def _keeper(snapshot: Snapshot, purpose: Hashable) -> Keeper:
    keepers: dict[Hashable, Keeper] = vars(snapshot.function.wrapper).setdefault(_KEEPERS, {})
    return keepers.setdefault(purpose, Keeper())


def _holds_function(value: Any) -> bool:
    return isinstance(value, Snapshot) or any(map(_holds_function, constants.items_of(value) or ()))


def _check(snapshot: Snapshot) -> None:
    function, name = snapshot.function, snapshot.__name__
    if function.target != "cpu":
        what, fix = f"`{name}` is a GPU function, but CPU code calls it.", "declare it with @jit."
    elif function.variadic and snapshot.code.co_kwonlyargcount:
        what, fix = "numba cannot compile parameters after `*args`.", "move them before it."
    else:
        return
    raise CompileError(message(function.where, what, fix))


def _function_and_names(
    variant: Variant, residual: Residual | None
) -> tuple[FunctionType, dict[str, Any]]:
    """The Python function for numba to compile, and the values for its globals and cells."""
    snapshot = variant.snapshot
    names, module = snapshot.names, snapshot.module
    if residual:
        names = {**names, **residual.bound}
        names = {name: names[name] for name in scopes.loads([residual.tree]) & names.keys()}
        cells = names.keys() & {*residual.bound, *snapshot.code.co_freevars} if module else ()
        function = _function_of(residual.tree, snapshot, cells)
    elif variant.constants:
        (function, names), module = _wrapper(variant), None
    else:
        # numba binds keyword-only parameters wrongly, so they become ordinary ones.
        count = snapshot.code.co_argcount + snapshot.code.co_kwonlyargcount
        function = _unbound(snapshot.code.replace(co_argcount=count, co_kwonlyargcount=0))
    # numba imports the function's module by name, and in object mode looks for globals there.
    function.__module__ = module  # type: ignore[assignment]
    function.__qualname__ = function.__name__  # It goes into the code, but is not in the key.
    return function, names


def _function_of(
    tree: ast.FunctionDef, snapshot: Snapshot, cells: Collection[str] = ()
) -> FunctionType:
    if cells:
        header = ast.arguments(
            [], [ast.arg(name) for name in sorted(cells)], None, [], [], None, []
        )
        body: list[ast.stmt] = [tree] if tree.name in cells else [ast.Global([tree.name]), tree]
        tree = ast.fix_missing_locations(source.define("outer", header, body, tree))
    (code,) = bytecode.nested(
        source.compile_quietly(ast.Module([tree], []), snapshot.code.co_filename)
    )
    return _unbound(bytecode.nested(code)[0] if cells else code)


def _unbound(code: CodeType) -> FunctionType:
    return FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))


def _wrapper(variant: Variant) -> tuple[FunctionType, dict[str, Any]]:
    """For a function with no source: one that calls it, unpruned, with the constants."""
    snapshot = variant.snapshot
    function = snapshot.function
    names: dict[str, Any] = {"generic": snapshot, "hide": vocabulary.at_run_time}
    prefix = "_" * max(map(len, function.parameters))  # Longer than any parameter's name.
    header, args = [], []
    for index, name in enumerate(function.parameters):
        star = "*" if function.variadic and name == function.parameters[-1] else ""
        value = name
        if name in variant.constants:
            names[f"constant{index}"] = constant = variant.constants[name]
            value = f"{prefix}constant{index}"
            if isinstance(type_of(constant), Scalar):
                value = f"{prefix}hide({value})"
            elif variables.can_vary(constant):
                value = f"{vocabulary.AS_VARIABLE}({value})"
        else:
            header.append(star + name)
        args.append(star + value)
    text = f"def specialized({', '.join(header)}): return {prefix}generic({', '.join(args)})"
    (tree,) = ast.increment_lineno(ast.parse(text), snapshot.code.co_firstlineno - 1).body
    assert isinstance(tree, ast.FunctionDef)
    names = {prefix + name: value for name, value in names.items()}
    return _function_of(tree, snapshot), names | {vocabulary.AS_VARIABLE: vocabulary.as_variable}


def _stand_in(dataclass_: type) -> Any:
    """A named tuple with the same fields, since numba knows no dataclasses."""
    if dataclass_ not in _stand_ins:
        make: Any = collections.namedtuple
        fields = constants.field_names(dataclass_)
        _stand_ins[dataclass_] = make(dataclass_.__name__, fields, rename=True)
    return _stand_ins[dataclass_]


def is_stand_in(kind: object) -> bool:
    return any(kind is stand_in for stand_in in _stand_ins.values())
