"""Freezes a function with everything it reads, and describes that for the key.

The compilers see only snapshots, so what they compile is what the key describes.
"""

from __future__ import annotations

import builtins
import enum
import struct
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from warmjit._errors import Refusal
from warmjit._lean import sha256
from warmjit._program import bytecode, constants, library, options
from warmjit._program.function import Function, Jitted, is_jitted
from warmjit._program.vocabulary import Intrinsic, prange

# numba embeds a global array up to this size; of a larger one it embeds the address.
MAX_ARRAY_BYTES = 10**6
_MAX_NESTING = 64
_MISSING = object()


class View:
    """The attributes that a function reads from a module or class of the user's."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.attributes: dict[str, Any] = {}


class Snapshot:
    """A function and the values of its globals and closure cells at one moment.

    Among those values a jitted function appears as its Snapshot and a module as its View.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.__name__ = function.name
        self.code = function.py_func.__code__
        self.reading = bytecode.read(self.code)
        self.names: dict[str, Any] = {}
        self.defaults: dict[str, Any] | None = None  # Read only if compiled code can call it.
        self.parts: dict[str, str] = {}
        #: The snapshots, classes and unknown objects among its values, in order of appearance.
        self.links: list[object] = []

    def reachable(self) -> list[Snapshot]:
        """This snapshot, then every one that it can call."""
        found = [self]
        seen = {self}
        for snapshot in found:
            for link in snapshot.links:
                if isinstance(link, Snapshot) and link not in seen:
                    seen.add(link)
                    found.append(link)
        return found


class Program:
    """The snapshots of one lookup, and the text that describes each value in them."""

    def __init__(self, function: Function) -> None:
        self.snapshots: list[Snapshot] = []
        #: The user's classes. Compiled code names them by their place in this list.
        self.classes: list[type] = []
        #: The toolchain's functions that are read.
        self.library: list[Any] = []
        #: Why the key cannot be trusted. With any, the function runs uncached.
        self.gaps: list[str] = []
        self._snapshots: dict[int, Snapshot] = {}
        self._pending: list[tuple[Snapshot, Any]] = []
        self._links: list[object] = []
        self._call_links: list[object] = []
        self._label = ""
        self.root = self._snapshot(function, function)
        self._read_pending()

    def add(self, label: str, value: Any) -> tuple[Any, str]:
        """Freeze and describe a value that the call supplies."""
        result = self._freeze_as(label, value, self._call_links)
        self._read_pending()
        return result

    def with_snapshots(self, value: Any) -> Any:
        """An argument that was added, with its Snapshot in place of each jitted function."""
        if isinstance(value, tuple) and constants.items_of(value) is not None:
            return constants.map_items(value, self.with_snapshots)
        return self._snapshots.get(id(_owner(value)), value) if is_jitted(value) else value

    def parts(self) -> dict[str, str]:
        """The description of every snapshot, by a label that a person can read."""
        parts = dict(self.root.parts)
        names = [snapshot.__name__ for snapshot in self.snapshots]
        for index, snapshot in enumerate(self.snapshots[1:], 1):
            name = snapshot.__name__
            name += f"#{index}" if names.count(name) > 1 else ""
            parts |= {f"callee {name}: {label}": text for label, text in snapshot.parts.items()}
        # Two functions or classes can be described alike, so say which one stands in each place.
        number = {id(x): i for i, x in enumerate([*self.snapshots, *self.classes])}
        groups = [self._call_links, *(snapshot.links for snapshot in self.snapshots)]
        parts["links"] = repr([[number.get(id(link)) for link in group] for group in groups])
        return parts

    def _snapshot(self, function: Function, owner: object) -> Snapshot:
        snapshot = self._snapshots[id(owner)] = Snapshot(function)
        self.snapshots.append(snapshot)
        self._pending.append((snapshot, self._read_names))
        return snapshot

    def _read_pending(self) -> None:
        # A queue, not recursion: chains of callees can be longer than Python's stack.
        for snapshot, read in self._pending:
            read(snapshot)
        self._pending.clear()

    def _read_names(self, snapshot: Snapshot) -> None:
        function = snapshot.function
        specs = [spec.text for spec in function.specs]
        settings = (function.target, function.device, specs, function.options)
        snapshot.parts["code"] = snapshot.reading.digest
        snapshot.parts["options"] = self._describe_setting(settings, snapshot)
        cells = dict(
            zip(snapshot.code.co_freevars, function.py_func.__closure__ or (), strict=True)
        )
        for path in snapshot.reading.paths:
            name = path[0]
            if name in cells:
                try:
                    value = cells[name].cell_contents
                except ValueError:
                    value = _MISSING
            else:
                value = function.py_func.__globals__.get(name, getattr(builtins, name, _MISSING))
            self._read_path(snapshot, "closure" if name in cells else "global", path, value)

    def _read_path(self, snapshot: Snapshot, scope: str, path: tuple[str, ...], value: Any) -> None:
        holder = snapshot.names
        taken = 1
        while taken < len(path) and _is_namespace(value):
            name = path[taken - 1]
            if isinstance(value, ModuleType) and library.is_library_module(value):
                # numba knows these modules by identity, so they stay as they are.
                holder[name], holder = value, {}
            else:
                view = holder.get(name)
                if not isinstance(view, View):
                    view = holder[name] = View(value.__name__)
                holder = view.attributes
            value = getattr(value, path[taken], _MISSING)
            taken += 1
        label = f"{scope} {'.'.join(path[:taken])}"
        if value is _MISSING:
            snapshot.parts[label] = "missing"
        elif label not in snapshot.parts:
            frozen, snapshot.parts[label] = self._freeze_as(label, value, snapshot.links)
            holder[path[taken - 1]] = frozen

    def _read_defaults(self, snapshot: Snapshot) -> None:
        assert snapshot.defaults is not None
        by_value = [spec.parameter for spec in snapshot.function.specs if not spec.on_shape]
        for name, value in snapshot.function.defaults().items():
            label = f"default {name}"
            value = constants.freeze(value) if name in by_value else value
            frozen, snapshot.parts[label] = self._freeze_as(label, value, snapshot.links)
            snapshot.defaults[name] = frozen

    def _describe_setting(self, value: Any, snapshot: Snapshot) -> str:
        if isinstance(value, dict):
            value = sorted(value.items())
        elif isinstance(value, set):
            value = sorted(value)
        if isinstance(value, (list, tuple)):
            return _joined(self._describe_setting(item, snapshot) for item in value)
        return self._freeze_as("an option", value, snapshot.links)[1]

    def _freeze_as(self, label: str, value: Any, links: list[object]) -> tuple[Any, str]:
        self._label, self._links = label, links
        return self._freeze(value, _MAX_NESTING)

    def _freeze(self, value: Any, depth: int) -> tuple[Any, str]:
        text = _describe_plain(value)
        if text is not None:
            return value, text
        if depth == 0:
            return value, self._gap(value, "nests too deeply")
        if is_jitted(value):
            return self._freeze_function(value)
        if isinstance(value, np.ndarray):
            return self._freeze_array(value)
        if isinstance(value, enum.Enum):
            return value, self._joined((type(value), value.value), depth)
        if constants.items_of(value) is not None:
            texts = [self._freeze(type(value), depth - 1)[1]]

            def freeze_item(item: Any) -> Any:
                frozen, text = self._freeze(item, depth - 1)
                texts.append(text)
                return frozen

            return constants.map_items(value, freeze_item), _joined(texts)
        return value, self._describe_object(value, depth)

    def _describe_object(self, value: Any, depth: int) -> str:
        if isinstance(value, ModuleType):
            if library.is_library_module(value):
                return f"module {value.__name__}"
            return self._gap(value, "is a module that is used as a value")
        if name := library.library_name(value):
            self.library.append(value)
            return name
        if isinstance(value, type) and (traits := _class_traits(value)):
            self._links.append(value)
            if value not in self.classes:
                self.classes.append(value)
            return self._joined((value.__name__, *traits), depth)
        if key := library.numba_type_key(value):
            return "numba type" + self._joined(key, depth)
        return self._gap(value, f"is of type {type(value).__name__}")

    def _joined(self, values: Iterable[Any], depth: int) -> str:
        return _joined(self._freeze(value, depth - 1)[1] for value in values)

    def _freeze_function(self, value: Any) -> tuple[Any, str]:
        owner = _owner(value)
        snapshot = self._snapshots.get(id(owner))
        if snapshot is None:
            try:
                function = owner if isinstance(owner, Function) else _adopt(owner)
            except Refusal as refusal:
                return value, self._gap(value, refusal.what)
            snapshot = self._snapshot(function, owner)
        if snapshot.defaults is None:
            snapshot.defaults = {}
            self._pending.append((snapshot, self._read_defaults))
        self._links.append(snapshot)
        return snapshot, "function"

    def _freeze_array(self, array: np.ndarray[Any, Any]) -> tuple[Any, str]:
        if type(array) is not np.ndarray or array.dtype.hasobject:
            return array, self._gap(array, "is not a plain array of numbers")
        if array.nbytes > MAX_ARRAY_BYTES or not array.flags.forc:
            return array, self._gap(array, "is an array that is strided or larger than 1 MB")
        copy = array.copy(order="A")
        digest = sha256(copy.tobytes(order="A")).hexdigest()
        return copy, f"array {copy.dtype!r} {copy.shape} {copy.flags.c_contiguous} {digest}"

    def _gap(self, value: object, reason: str) -> str:
        self.gaps.append(f"{self._label} {reason}")
        self._links.append(value)
        return "unknown"


def _owner(jitted: Any) -> Any:
    return jitted._function if isinstance(jitted, Jitted) else jitted


def _joined(texts: Iterable[str]) -> str:
    return "(" + "".join(f"{len(text)}:{text}" for text in texts) + ")"


def _describe_plain(value: Any) -> str | None:
    kind = type(value)
    if value is None or value is Ellipsis or kind in (bool, str, bytes):
        return ascii(value)
    if kind is int:
        return hex(value)
    if kind in (float, complex):
        return f"{kind.__name__} {struct.pack('<dd', value.real, value.imag).hex()}"
    if constants.is_numpy_scalar(value) or kind in (np.str_, np.bytes_):
        return f"{value.dtype} {value.tobytes().hex()}"
    if isinstance(value, (np.dtype, Intrinsic)):
        return repr(value)
    return "prange" if value is prange else None


def _class_traits(kind: Any) -> tuple[Any, ...]:
    """All that compiled code can depend on in a class; nothing if we cannot know."""
    if issubclass(kind, enum.Enum):
        members = tuple((name, member.value) for name, member in kind.__members__.items())
        return "enum", issubclass(kind, enum.IntEnum), members
    if constants.is_named_tuple_class(kind):
        return "named tuple", kind._fields, kind.__new__.__defaults__
    if constants.is_frozen_dataclass(kind):
        return "dataclass", constants.field_names(kind)
    return ("exception",) if issubclass(kind, BaseException) else ()


def _is_namespace(value: object) -> bool:
    if isinstance(value, type):
        return not library.library_name(value) and not _class_traits(value)
    return isinstance(value, ModuleType)


def _adopt(dispatcher: Any) -> Function:
    """A `numba.njit` callee, to be compiled anew: its own code may have frozen older globals."""
    if dispatcher._compiler.pipeline_class.__module__ != "numba.core.compiler":
        raise Refusal("is a numba function with a pipeline of its own", "")
    try:
        chosen = options.complete("cpu", {**dispatcher.targetoptions, "locals": dispatcher.locals})
    except Refusal:
        raise Refusal("is a numba function with options that warmjit does not know", "") from None
    if not dispatcher._can_compile:
        chosen["signatures"] = [(s.return_type, s.args) for s in dispatcher.nopython_signatures]
    return Function(dispatcher.py_func, options=chosen)
