"""Freezes a function with everything it reads, and describes that for the key.

The compilers see only snapshots, so what they compile is what the key describes.
"""

from __future__ import annotations

import enum
import functools
import os
import sys
from collections.abc import Iterable
from hashlib import sha256
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from warmjit._numba import plugins
from warmjit._program import bytecode, constants, library, options, values
from warmjit._program.addresses import is_pointer
from warmjit._program.arguments import Omitted
from warmjit._program.function import Function, Jitted, is_jitted
from warmjit._program.names import MISSING, class_traits, is_extended, is_namespace, look_up
from warmjit._program.snapshot import Holder, Live, Snapshot, View, is_read_in_place
from warmjit._program.values import Uncacheable, joined

if TYPE_CHECKING:
    from warmjit._numba.extensions.survey import Finding, Survey

_MAX_NESTING = 64
#: Most of what functions read is a few of the toolchain's values. These are their names, by id.
_library_values: dict[int, tuple[object, str]] = {}


class _Module(NamedTuple):
    """A module of the user's that is used as a value."""

    module: ModuleType
    view: View
    label: str
    holder: Holder
    #: It and the modules that it was reached through.
    within: list[ModuleType]


class Program:
    """The snapshots of one lookup, and the text that describes each value in them."""

    def __init__(self, function: Function) -> None:
        self.snapshots: list[Snapshot] = []
        #: The classes, large arrays and other objects that compiled code names by their place.
        self.objects: list[Any] = []
        #: That list under "", and one for each extension that an entry's conditions name.
        self.referents = {"": self.objects}
        self._uncacheable_reasons: list[str] = []
        #: What was read of numba's extensions, if the program names any.
        self.survey: Survey | None = None
        #: Whether something that could not be read may lead the compiler to more code.
        self.has_untracked_dependency = False
        self._findings: list[Finding] = []
        self._numbers: dict[int, int] = {}
        self._library: set[str] = set()
        self._surveyed: list[list[int]] = []
        self._snapshots: dict[int, Snapshot] = {}
        self._pending: list[tuple[Snapshot, Any]] = []
        self._modules: list[_Module] = []
        self._call = self._holder = Holder()
        self._label = ""
        self.root = self._snapshot(function, function.wrapper if function.is_adopted else function)
        self._read_pending()

    @property
    def uncacheable_reason(self) -> str | None:
        """Why the key cannot describe the program, if it cannot. It then runs uncached."""
        return next(iter(self._uncacheable_reasons), None)

    def add(self, label: str, value: Any) -> tuple[Any, str]:
        """Freeze and describe a value that the call supplies."""
        result = self._freeze_as(label, value, self._call)
        self._read_pending()
        return result

    def with_snapshots(self, value: Any) -> Any:
        """An argument that was added, with its Snapshot in place of each jitted function."""
        if type(value) is Omitted:
            return Omitted(self.with_snapshots(value.value))
        if isinstance(value, tuple) and constants.items_of(value) is not None:
            return constants.map_items(value, self.with_snapshots)
        return self._snapshots.get(id(_owner(value)), value) if is_jitted(value) else value

    def place_of(self, value: object) -> tuple[str, int] | None:
        """Where `referents` has this very object."""
        if id(value) in self._numbers:
            return "", self._numbers[id(value)]
        for group, objects in self.referents.items():
            for index, other in enumerate(objects if group else ()):
                if other is value:
                    return group, index
        return None

    def extension_names(self) -> set[str]:
        """The names in the extension code that the program leads to."""
        return {name for finding in self._findings for name in finding.names()}

    def exposed_to(self, names: set[str]) -> tuple[Any, ...]:
        """What extension code with these names can take out of numba's types, and so read whole."""
        found: list[Any] = []
        if names & {"instance_class", "exc_class"}:
            found += [each for each in self.objects if isinstance(each, type)]
        if "typing_key" in names:
            found += [each for each in self.objects if isinstance(each, FunctionType)]
        if "dispatcher" in names:
            found += [s.function.wrapper for s in self.snapshots if s.defaults is not None]
        if "pymod" in names:
            found += [(each.module.__name__, each.module) for each in self._modules]
        return tuple(found)

    def reads(self, name: str) -> bool:
        """Whether the program uses the toolchain's function of this name."""
        return name in self._library

    def lines(self) -> str:
        return repr([[line for _, _, line in each.code.co_lines()] for each in self.snapshots])

    def files(self) -> str:
        return repr([os.path.abspath(each.code.co_filename) for each in self.snapshots])

    def callees(self) -> dict[str, Snapshot]:
        """By how the labels of their parts start. Namesakes are numbered."""
        found, counts = {}, dict[str, int]()
        for snapshot in self.snapshots[1:]:
            count = counts[snapshot.__name__] = counts.get(snapshot.__name__, 0) + 1
            found[f"callee {snapshot.__name__}" + (f"#{count}" if count > 1 else "")] = snapshot
        return found

    def parts(self) -> dict[str, str]:
        """The description of every snapshot, by a label that a person can read."""
        parts = self.root.parts | self._call.parts
        callees = self.callees()
        for callee, snapshot in callees.items():
            for label, text in snapshot.parts.items():
                parts[f"{callee}: {label}"] = text
        # Where a function or class is used, its text does not say which one it is. Its number does,
        # and the order of the callees' labels ties those numbers to their parts.
        number = {id(x): i for i, x in enumerate([*self.snapshots, *self.objects])}
        links = [[*map(number.get, map(id, each.links))] for each in (self._call, *self.snapshots)]
        parts["links"] = repr([links, self._surveyed, *callees])
        return parts

    def _snapshot(self, function: Function, owner: object) -> Snapshot:
        snapshot = self._snapshots[id(owner)] = Snapshot(function)
        self.snapshots.append(snapshot)
        self._pending.append((snapshot, self._read_names))
        return snapshot

    def _read_pending(self) -> None:
        # A queue, not recursion: chains of callees can be longer than Python's stack.
        while self._pending or self._read_modules():
            for snapshot, read in self._pending:
                read(snapshot)
            self._pending.clear()

    def _read_names(self, snapshot: Snapshot) -> None:
        function = snapshot.function
        parts = snapshot.parts
        parts["code"] = snapshot.reading.digest
        parts["decorator"] = ascii((function.target, function.device, function.loop))
        if function.specs:
            parts["specialize"] = ascii([spec.text for spec in function.specs])
        chosen = options.without_defaults(function.target, function.options)
        if function.is_adopted:  # To set one of these at all keeps it from following the caller's.
            parts["decorator"] += ascii(("adopted", function.is_callback))
            chosen |= {
                n: function.options[n] for n in options.INHERITED if n not in function.inherits
            }
        for name in sorted(chosen):
            parts[f"option {name}"] = self._describe_setting(chosen[name], snapshot)
        self._read_paths(snapshot)
        snapshot.body = len(snapshot.parts), len(snapshot.links)

    def _read_paths(self, snapshot: Snapshot) -> None:
        paths = snapshot.reading.paths
        if snapshot.reading.has_with:
            outside, inside = bytecode.around_with(snapshot.code)
            for path in (path for path in paths if path in outside):
                self._read_path(snapshot, path)
            if library.enters_only_object_mode(snapshot.read.values()):
                self._read_object_mode(snapshot, sorted({path[0] for path in inside}))
                return
            paths = tuple(path for path in paths if path not in outside)
        for path in paths:
            self._read_path(snapshot, path)

    def _read_object_mode(self, snapshot: Snapshot, names: list[str]) -> None:
        """Such a block runs as Python does, on the module's live globals and the user's objects."""
        py_func = snapshot.function.py_func
        if getattr(sys.modules.get(py_func.__module__), "__dict__", None) is py_func.__globals__:
            snapshot.module = py_func.__module__
            names = [name for name in names if name in snapshot.code.co_freevars]
        else:
            self._uncacheable_reasons.append(
                "it enters object mode, and its globals are not those of a module"
            )
        for name in names:
            value = look_up(snapshot.function, name)
            if value is MISSING or type(value) in (bool, int, float, complex, str, type(None)):
                self._read_path(snapshot, (name,))
                continue
            if name in snapshot.names:
                self._uncacheable_reasons.append(
                    f"it reads `{name}` both inside and outside object mode"
                )
                self.has_untracked_dependency = True
            snapshot.names[name], snapshot.parts[f"object {name}"] = Live(value), "live"
            self._holder = snapshot
            self._refer_to(value)

    def _read_path(self, snapshot: Snapshot, path: tuple[str, ...]) -> None:
        pinned = snapshot.function.pinned
        holder = snapshot.names
        value = pinned[path[:1]] if path[:1] in pinned else look_up(snapshot.function, path[0])
        taken = 1
        while taken < len(path) and is_namespace(value):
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
            frozen, snapshot.parts[label] = self._freeze_as(label, value, snapshot)
            holder[path[taken - 1]] = frozen
            snapshot.read[path[:taken]] = value

    def _read_modules(self) -> bool:
        """Of a module that is passed around, any function can take any attribute that it names."""
        if not self._modules:
            return False
        findings = len(self._findings)
        codes = [snapshot.code for snapshot in self.snapshots]
        names = self.extension_names().union(*map(bytecode.mentions, codes))
        for each in self._modules:
            for name in sorted(names & vars(each.module).keys() - each.view.attributes.keys()):
                value = vars(each.module)[name]
                label = f"{each.label}.{name}"
                if not any(value is outer for outer in each.within):
                    count = len(self._modules)
                    frozen, each.holder.parts[label] = self._freeze_as(label, value, each.holder)
                    each.view.attributes[name] = frozen
                    for inner in self._modules[count:]:
                        inner.within.extend(each.within)
        return bool(self._pending) or len(self._findings) > findings

    def _read_as_callee(self, snapshot: Snapshot) -> None:
        """Read what matters only to compiled code that calls the function."""
        assert snapshot.defaults is not None
        function = snapshot.function
        for name, value in function.defaults().items():
            label = f"default {name}"
            value = constants.freeze(value) if name in function.by_value else value
            frozen, snapshot.parts[label] = self._freeze_as(label, value, snapshot)
            snapshot.defaults[name] = frozen
        snapshot.frozen = function.frozen
        snapshot.signatures = [s for s in function.signatures if s.returns or function.frozen]
        if snapshot.signatures:
            declared = (function.frozen, *[each.identity() for each in snapshot.signatures])
            snapshot.parts["signatures"] = self._freeze_as("a signature", declared, snapshot)[1]

    def _describe_setting(self, value: Any, snapshot: Snapshot) -> str:
        if isinstance(value, dict):
            value = sorted(value.items())
        elif isinstance(value, set):
            value = sorted(value)
        if isinstance(value, (list, tuple)):
            return joined(self._describe_setting(item, snapshot) for item in value)
        if isinstance(value, FunctionType):  # A cost model, which the compiler runs.
            value = functools.partial(value)
        return self._freeze_as("an option", value, snapshot)[1]

    def _freeze_as(self, label: str, value: Any, holder: Holder) -> tuple[Any, str]:
        self._label, self._holder = label, holder
        return self._freeze(value, _MAX_NESTING)

    def _freeze(self, value: Any, depth: int) -> tuple[Any, str]:
        try:
            return self._freeze_or_refuse(value, depth)
        except Uncacheable as reason:
            self._uncacheable_reasons.append(f"{self._label} {reason}")
            self.has_untracked_dependency |= not isinstance(
                value, (int, np.integer)
            ) and not is_pointer(value)
            self._holder.links.append(value)
            return value, "unknown"

    def _freeze_or_refuse(self, value: Any, depth: int) -> tuple[Any, str]:
        kind = type(value)
        if id(value) in _library_values:
            self._library.add(name := _library_values[id(value)][1])
            return value, name
        if is_jitted(value):
            return self._freeze_function(value)
        if (text := values.describe_plain(value)) is not None:
            return value, text
        if depth == 0:
            raise Uncacheable("nests too deeply")
        if kind in constants.ARRAYS and not value.dtype.hasobject:
            return self._freeze_array(value)
        if isinstance(value, ModuleType):
            return self._freeze_module(value)
        is_container = constants.items_of(value) is not None
        if (is_container or isinstance(value, enum.Enum)) and plugins.has_own_type(kind):
            return value, self._survey(value)
        if isinstance(value, enum.Enum):
            return value, self._joined((kind, value.value), depth)
        if is_container:
            texts = [self._freeze(kind, depth - 1)[1]]

            def freeze_item(item: Any) -> Any:
                frozen, text = self._freeze(item, depth - 1)
                texts.append(text)
                return frozen

            return constants.map_items(value, freeze_item), joined(texts)
        return value, self._describe_object(value, depth)

    def _describe_object(self, value: Any, depth: int) -> str:
        if name := library.library_name(value):
            _library_values[id(value)] = value, name
            self._library.add(name)
            return name
        if isinstance(value, type) and (traits := class_traits(value)):
            self._refer_to(value)
            extended = self.root.function.target == "cpu" and is_extended(value)
            whole = self._survey(value) if extended else ""
            return self._joined((value.__name__, *traits), depth) + whole
        if key := library.numba_type_key(value):
            return "numba type" + self._joined(key, depth)
        if library.is_object_mode(value):
            return "objmode"
        if isinstance(value, slice):
            return "slice" + self._joined((value.start, value.stop, value.step), depth)
        if self.root.function.target != "cpu":
            return f"a {type(value).__name__}"  # A kernel compiles only if it never uses this.
        return self._survey(value)

    def _survey(self, value: Any) -> str:
        """Whatever else numba can compile, it can through its extension API."""
        if self.survey is None:
            from warmjit._numba.extensions.survey import Survey

            plugins.activate()
            self.survey = Survey()
        finding = self.survey.of_global(value)
        self._findings.append(finding)
        self._refer_to(value)
        self._surveyed.append([self._number(item) for item in finding.objects])
        return f"extension {finding.digest}"

    def _refer_to(self, value: object) -> None:
        self._holder.links.append(value)
        self._number(value)

    def _number(self, value: object) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        return self._numbers[id(value)]

    def _joined(self, items: Iterable[Any], depth: int) -> str:
        return joined(self._freeze(item, depth - 1)[1] for item in items)

    def _freeze_function(self, value: Any) -> tuple[Any, str]:
        owner = _owner(value)
        snapshot = self._snapshots.get(id(owner))
        if snapshot is None:
            function = owner
            if not isinstance(owner, Function):
                from warmjit._numba import dispatchers

                function = dispatchers.function_of(owner, self.root.function.is_adopted)
            snapshot = self._snapshot(function, owner)
        if snapshot.defaults is None:
            snapshot.defaults = {}
            self._pending.append((snapshot, self._read_as_callee))
        self._holder.links.append(snapshot)
        return snapshot, "function"

    def _freeze_module(self, module: ModuleType) -> tuple[Any, str]:
        if library.is_library_module(module):
            return module, f"module {module.__name__}"
        view, self._holder.passes_module = View(module), True
        label = f"{self._label}#{sum(each.holder is self._holder for each in self._modules)}"
        self._modules.append(_Module(module, view, label, self._holder, [module]))
        return view, "module"

    def _freeze_array(self, array: np.ndarray[Any, Any]) -> tuple[Any, str]:
        text = f"array {array.dtype!r} {array.shape}"
        if is_read_in_place(array, self.root.function.target):
            self._refer_to(array)
            return array, f"{text} in place {array.strides} {array.flags.writeable}"
        copy = np.array(array, order="A")
        return copy, f"{text} {copy.flags.c_contiguous} {sha256(values.contents(copy)).hexdigest()}"


def _owner(jitted: Any) -> Any:
    return jitted._function if isinstance(jitted, Jitted) else jitted
