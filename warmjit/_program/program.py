"""Takes a snapshot of a function and of everything that it reads, and describes that for the key.

The compilers see only snapshots, so what they compile is what the key describes. This module
follows each function's names to their values, and `freezing` deals with the values.
"""

from __future__ import annotations

import functools
import os
import sys
from types import FunctionType, ModuleType
from typing import Any, Protocol

from warmjit._program import bytecode, constants, library, options
from warmjit._program.freezing import Describer, Freezer, PassedModule
from warmjit._program.function import Function
from warmjit._program.request import Call, Request
from warmjit._program.snapshot import MISSING, Holder, Live, Snapshot, View, look_up, resolved
from warmjit._program.values import joined


class Reach(Protocol):
    """The user's functions and objects that some stored code names by their places."""

    snapshots: list[Snapshot]
    objects: list[Any]
    referents: dict[str, list[Any]]

    def place_of(self, value: object) -> tuple[str, int] | None:
        """Return the group and the index under which `referents` has this very object."""

    def passed_modules(self) -> list[ModuleType]:
        """Return the user's modules that the code uses as values."""


class ArgumentTyper(Protocol):
    """What a snapshot needs of a family of targets."""

    @property
    def describer(self) -> Describer:
        """The object that answers for numba's objects among a function's globals."""

    def describe(self, value: Any) -> tuple[Any, str]:
        """Return the values that identify an argument's type in a key, and the type's name."""


class Program:
    """The snapshots of one lookup, and the text that describes each value in them."""

    def __init__(
        self, function: Function, describer: Describer, binds_tables: bool = False
    ) -> None:
        self.describer = describer
        self._freezer = Freezer(function, describer, binds_tables)
        self._reader = _FunctionReader(self._freezer, describer)
        #: The holder of the values that the call supplies.
        self._call = Holder()
        #: The snapshot of the function that is called, and then those of its callees.
        self.snapshots = self._freezer.snapshots
        self.root = self.snapshots[0]
        #: The classes, large arrays and other objects that compiled code names by their place.
        self.objects = self._freezer.objects
        #: The lists in which compiled code finds objects: `objects` under "", and one list for each
        #: extension that an entry's conditions name.
        self.referents = {"": self.objects}
        self._reader.read_all()

    @property
    def uncacheable_reason(self) -> str | None:
        """Why the key cannot describe the program, if it cannot. The program then runs uncached."""
        return next(iter(self._freezer.uncacheable_reasons), None)

    @property
    def has_untracked_dependency(self) -> bool:
        """Whether something that could not be read may lead the compiler to more code."""
        return self._freezer.has_untracked_dependency

    @property
    def extension_hasher(self) -> Any:
        """The hasher that has read the extension code which the program names, or None."""
        return self._freezer.extension_hasher

    def add(self, label: str, value: Any) -> tuple[Any, str]:
        """Freeze and describe a value that the call supplies."""
        result = self._freezer.freeze(label, value, self._call)
        self._reader.read_all()
        return result

    def parts(self) -> dict[str, str]:
        """Return the description of every snapshot, by labels that a person can read."""
        parts = self.root.parts | self._call.parts
        callees = self.callees()
        for callee, snapshot in callees.items():
            for label, text in snapshot.parts.items():
                parts[f"{callee}: {label}"] = text
        # Where a function or class is used, its text does not say which one it is. Its number does,
        # and the order of the callees' labels ties those numbers to their parts.
        number = {id(x): i for i, x in enumerate([*self.snapshots, *self.objects])}
        links = [[*map(number.get, map(id, each.links))] for each in (self._call, *self.snapshots)]
        places, fingerprints = self._freezer.places, self._freezer.fingerprints
        extensions = [[places[id(item)] for item in each.objects] for each in fingerprints]
        parts["links"] = repr([links, extensions, *callees])
        return parts

    def variables(self) -> str:
        """Describe the names of each function's parameters and variables, which `parts` omits."""
        return ascii([each.reading.variables for each in self.snapshots])

    def lines(self) -> str:
        """Describe the line of each instruction, for the key of code with debug information."""
        return repr([[line for _, _, line in each.code.co_lines()] for each in self.snapshots])

    def files(self) -> str:
        """Describe the file of each function, for the key of code with debug information."""
        return repr([os.path.abspath(each.code.co_filename) for each in self.snapshots])

    def callees(self) -> dict[str, Snapshot]:
        """Return each callee by the start of its parts' labels. Equal names are numbered."""
        found, counts = {}, dict[str, int]()
        for snapshot in self.snapshots[1:]:
            count = counts[snapshot.__name__] = counts.get(snapshot.__name__, 0) + 1
            found[f"callee {snapshot.__name__}" + (f"#{count}" if count > 1 else "")] = snapshot
        return found

    def snapshot_of(self, jitted: Any) -> Snapshot | None:
        """Return the snapshot of a jitted function, if the program has one."""
        return self._freezer.snapshot_of(jitted)

    def place_of(self, value: object) -> tuple[str, int] | None:
        """Return the group and the index under which `referents` has this very object."""
        if id(value) in self._freezer.places:
            return "", self._freezer.places[id(value)]
        for group, objects in self.referents.items():
            for index, other in enumerate(objects if group else ()):
                if other is value:
                    return group, index
        return None

    def has_same_objects(self, other: Program) -> bool:
        """Whether the functions of two programs with one key refer to the very same objects."""
        return self._linked_ids() == other._linked_ids()

    def _linked_ids(self) -> list[int]:
        links = (link for holder in (self._call, *self.snapshots) for link in holder.links)
        return [id(link) for link in links if not isinstance(link, Snapshot)]

    def passed_modules(self) -> list[ModuleType]:
        """Return the user's modules that the program uses as values."""
        return [each.module for each in self._freezer.modules]

    def extension_names(self) -> set[str]:
        """Return the names in the extension code that the program leads to."""
        return self._freezer.extension_names()

    def reads(self, name: str) -> bool:
        """Whether the program uses the toolchain's function of this name."""
        return name in self._freezer.library_names


def snapshot_call(function: Function, target: ArgumentTyper, call: Call) -> Request:
    """Take a snapshot of the globals that a function and its callees read, for one call."""
    program = Program(function, target.describer, call.binds_tables)
    values, descriptions, signature = {}, {}, []
    for text, value in call.constants.items():
        values[text], descriptions[f"constant {text}"] = program.add(f"constant {text}", value)
    for at, (name, example) in enumerate(call.arguments.items()):
        identity, type_name = target.describe(example)
        descriptions[f"argument {at}"] = program.add(f"the type of argument {name}", identity)[1]
        signature.append(type_name)
    for example in call.returns:
        descriptions["returns"] = program.add("the return type", target.describe(example)[0])[1]
    reason = program.uncacheable_reason
    return Request(program, call, values, (*signature,), descriptions, uncacheable_reason=reason)


class _FunctionReader:
    """Fills in each snapshot that a freezer makes, which can lead the freezer to more of them."""

    def __init__(self, freezer: Freezer, describer: Describer) -> None:
        self._freezer, self._describer = freezer, describer

    def read_all(self) -> None:
        """Read until nothing is left. A chain of callees can be longer than Python's stack."""
        unread = self._freezer.unread
        while unread or self._read_passed_modules():
            while unread:
                snapshot, part = unread.popleft()
                if part == "body":
                    self._read_body(snapshot)
                else:
                    self._read_as_callee(snapshot)

    def _read_body(self, snapshot: Snapshot) -> None:
        """Describe a function's code and options, and freeze what its names stand for."""
        function = snapshot.function
        parts = snapshot.parts
        # The closure's values are labelled by name, so those names belong to the code.
        parts["code"] = " ".join((snapshot.reading.structure, *snapshot.code.co_freevars))
        parts["decorator"] = ascii((function.target, function.device, function.loop))
        if function.specs:
            parts["specialize"] = ascii([spec.text for spec in function.specs])
        chosen = options.without_defaults(function.target, function.options)
        if function.is_adopted:
            parts["decorator"] += ascii(("adopted", function.is_callback))
            # An option that is set, even to its default, no longer follows the caller's.
            own = [name for name in options.INHERITED if name not in function.inherits]
            chosen |= {name: function.options[name] for name in own}
        for name in sorted(chosen):
            parts[f"option {name}"] = self._describe_option(chosen[name], snapshot)
        self._read_paths(snapshot)
        snapshot.body = len(snapshot.parts), len(snapshot.links)

    def _read_paths(self, snapshot: Snapshot) -> None:
        """Freeze each name that a function reads, except for live objects in object mode."""
        paths = snapshot.reading.paths
        if snapshot.reading.has_with:
            outside, inside = bytecode.around_with(snapshot.code)
            for path in (path for path in paths if path in outside):
                self._read_path(snapshot, path)
            if self._describer.enters_only_object_mode(snapshot.read.values()):
                self._read_object_mode(snapshot, sorted({path[0] for path in inside}))
                return
            paths = tuple(path for path in paths if path not in outside)
        for path in paths:
            self._read_path(snapshot, path)

    def _read_object_mode(self, snapshot: Snapshot, names: list[str]) -> None:
        """Read the names in `objmode` blocks, which run as Python on the user's live objects."""
        py_func = snapshot.function.py_func
        if getattr(sys.modules.get(py_func.__module__), "__dict__", None) is py_func.__globals__:
            snapshot.module = py_func.__module__
            names = [name for name in names if name in snapshot.code.co_freevars]
        else:
            self._freezer.uncacheable_reasons.append(
                "it enters object mode, and its globals are not those of a module"
            )
        for name in names:
            value = look_up(snapshot.function, name)
            if value is MISSING or type(value) in (bool, int, float, complex, str, type(None)):
                self._read_path(snapshot, (name,))
                continue
            if name in snapshot.names:
                self._freezer.uncacheable_reasons.append(
                    f"it reads `{name}` both inside and outside object mode"
                )
                self._freezer.has_untracked_dependency = True
            snapshot.names[name], snapshot.parts[f"object {name}"] = Live(value), "live"
            self._freezer.refer_to(value, snapshot)

    def _read_path(self, snapshot: Snapshot, path: tuple[str, ...]) -> None:
        """Follow a dotted name through modules and classes, and freeze the value at its end."""
        pinned = snapshot.function.pinned
        holder = snapshot.names
        value = pinned[path[:1]] if path[:1] in pinned else look_up(snapshot.function, path[0])
        taken = 1
        while taken < len(path) and self._freezer.is_namespace(value):
            snapshot.read[path[:taken]] = value
            name = path[taken - 1]
            if isinstance(value, ModuleType) and library.is_library_module(value):
                # numba knows these modules by identity, so they stay as they are.
                holder[name], holder = value, {}
            else:
                view = holder.get(name)
                if not isinstance(view, View):
                    view = holder[name] = View(value)
                holder = view.attributes
            taken += 1
            value = pinned.get(path[:taken], getattr(value, path[taken - 1], MISSING))
        scope = "closure" if path[0] in snapshot.code.co_freevars else "global"
        label = f"{scope} {'.'.join(path[:taken])}"
        if value is MISSING:
            snapshot.parts[label] = "missing"
        elif label not in snapshot.parts:
            frozen, snapshot.parts[label] = self._freezer.freeze(label, value, snapshot)
            holder[path[taken - 1]] = frozen
            snapshot.read[path[:taken]] = value

    def _read_passed_modules(self) -> bool:
        """Freeze each attribute of a passed module that any function names.

        Return whether that led to more code, which may name further attributes.
        """
        if not self._freezer.modules:
            return False
        known = len(self._freezer.fingerprints)
        codes = [snapshot.code for snapshot in self._freezer.snapshots]
        names = self._freezer.extension_names().union(*map(bytecode.mentions, codes))
        for each in self._freezer.modules:
            for name in sorted(names & vars(each.module).keys() - each.view.attributes.keys()):
                self._read_attribute(each, name)
        return bool(self._freezer.unread) or len(self._freezer.fingerprints) > known

    def _read_attribute(self, passed: PassedModule, name: str) -> None:
        """Freeze an attribute of a passed module, unless it leads back to an enclosing module."""
        value, label = resolved(vars(passed.module)[name]), f"{passed.label}.{name}"
        if any(value is outer for outer in passed.within):
            return
        count = len(self._freezer.modules)
        frozen, text = self._freezer.freeze(label, value, passed.holder)
        passed.view.attributes[name], passed.holder.parts[label] = frozen, text
        for inner in self._freezer.modules[count:]:
            inner.within.extend(passed.within)

    def _read_as_callee(self, snapshot: Snapshot) -> None:
        """Read what matters only to compiled code that calls the function."""
        assert snapshot.defaults is not None
        function = snapshot.function
        for name, value in function.defaults().items():
            label = f"default {name}"
            value = constants.freeze(value) if name in function.by_value else value
            frozen, snapshot.parts[label] = self._freezer.freeze(label, value, snapshot)
            snapshot.defaults[name] = frozen
        snapshot.frozen = function.frozen
        snapshot.signatures = [s for s in function.signatures if s.returns or function.frozen]
        if snapshot.signatures:
            declared = (function.frozen, *[each.identity() for each in snapshot.signatures])
            _, text = self._freezer.freeze("a signature", declared, snapshot)
            snapshot.parts["signatures"] = text

    def _describe_option(self, value: Any, snapshot: Snapshot) -> str:
        """Return the text for an option's value, whatever the order of a set or a dict in it."""
        if isinstance(value, dict):
            value = sorted(value.items())
        elif isinstance(value, set):
            value = sorted(value)
        if isinstance(value, (list, tuple)):
            return joined(self._describe_option(item, snapshot) for item in value)
        if isinstance(value, FunctionType):  # A cost model, which the compiler runs.
            value = functools.partial(value)
        return self._freezer.freeze("an option", value, snapshot)[1]
