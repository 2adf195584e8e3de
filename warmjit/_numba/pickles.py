"""Rebuilds the Python objects that machine code uses, such as exceptions to raise and types.

numba's own pickles hold absolute paths and copies of classes. An entry's pickles refer instead to
the classes and lines of the process that loads them.
"""

from __future__ import annotations

import ctypes
import io
import os
import pickle
import weakref
from collections.abc import Callable, Hashable
from hashlib import sha256
from typing import Any

from warmjit._base.imports import import_whole
from warmjit._program import bytecode
from warmjit._program.program import Reach

# The kinds of reference that a pickle or a cell of the code leaves to the process that loads it.
OBJECT = "object"
DATA = "data"
FUNCTION = "function"
PY_FUNC = "Python function"
BOX = "Python class of a jitclass"
NEW_NAME = "new name"
SYMBOL = "symbol"
POINTER = "pointer"
CYTHON_EXPORT = "Cython export"
AGREEING = "agreeing"
PLACE = "place"
RUN_TIME_VALUE = "run-time value"

#: Stands for an argument of an exception that is computed at run time.
PLACEHOLDER = object()
#: The objects of all code that other code can call through a pointer, by their ids.
_called_by_pointer: weakref.WeakValueDictionary[int, Objects] = weakref.WeakValueDictionary()


class Objects(dict[tuple[int, int], Any]):
    """Maps the address and size of a pickle in the loaded code to the object that it stands for."""

    def __init__(self, embedded: dict[bytes, Any], environments: dict[str, list[Any]]) -> None:
        self._embedded = embedded
        #: The constants of each compiled function, by the name of its environment symbol.
        self.environments = environments

    def __missing__(self, span: tuple[int, int]) -> Any:
        found = self[span] = self._find(ctypes.string_at(*span))
        return found

    def complete_exception(self, data: bytes, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Put the values that were computed at run time among an exception's arguments."""
        kind, args, place = self._find(data)
        supply = iter(values)
        return kind, tuple(next(supply) if _is_placeholder(arg) else arg for arg in args), place

    def _find(self, data: bytes) -> Any:
        # An exception can come from other code, which was called through a pointer.
        name = name_of(data)
        if name in self._embedded:
            return self._embedded[name]
        for reference in reversed(_called_by_pointer.valuerefs()):
            if (other := reference()) is not None and name in other._embedded:
                return other._embedded[name]
        return pickle.loads(data)

    def share(self) -> None:
        """Let other code find these objects, since it may call this code by its address."""
        _called_by_pointer[id(self)] = self


class Callbacks:
    """What one copy of machine code calls to get its objects. It does not keep them alive."""

    def __init__(self) -> None:
        self._objects: Callable[[], Objects | None] = lambda: None

    def bind(self, objects: Objects) -> None:
        """Serve these objects from now on."""
        self._objects = weakref.ref(objects)

    def unpickle(self, address: int, size: int) -> Any:
        """Return the object for the pickle at this place in the code."""
        return self._current()[address, size]

    def complete_exception(self, data: bytes, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return an exception's class, arguments and place, given its run-time values."""
        return self._current().complete_exception(data, values)

    def _current(self) -> Objects:
        objects = self._objects()  # A finalizer can run the code after this has been cleared.
        return Objects({}, {}) if objects is None else objects


class References:
    """A record of what a pickle has taken from the program that loads it."""

    def __init__(self) -> None:
        self.objects: list[object] = []
        #: The function's name, the file and the line of each exception.
        self.places: list[tuple[str, str, int]] = []
        #: Equal for two programs that would get the same objects, while those are alive.
        self.identities: list[Hashable] = []
        #: The names of the modules that it has imported.
        self.modules: list[str] = []


def _is_placeholder(value: object) -> bool:
    return value is PLACEHOLDER or str(type(value).__module__).startswith("llvmlite.ir.")


def name_of(data: bytes) -> bytes:
    """Return the digest under which an entry files the object for a pickle in its code."""
    return bytes(sha256(data).digest())


def load(data: bytes, program: Reach) -> tuple[Objects, References]:
    """Unpickle an entry's objects, taking classes and lines from the program."""
    reader = _Reader(data, program)
    return Objects(*reader.load()), reader.references


def read(data: bytes, program: Reach) -> Any:
    """Unpickle one value, taking classes and lines from the program."""
    return _Reader(data, program).load()


def read_with_references(data: bytes, program: Reach) -> tuple[Any, References]:
    """Like `read`, but also return what the value has taken from the program."""
    reader = _Reader(data, program)
    return reader.load(), reader.references


class _Reader(pickle.Unpickler):
    """An unpickler that resolves references to a program's objects, and records them."""

    def __init__(self, data: bytes, program: Reach) -> None:
        super().__init__(io.BytesIO(data))
        self._program = program
        self.references = References()

    def find_class(self, module: str, name: str) -> Any:
        """Import a class or function, and record that the pickle uses it."""
        self.references.modules.append(module)
        if module.partition(".")[0] == "numba":
            import_whole("numba")
        found = super().find_class(module, name)
        self.references.identities.append(id(found))  # Its module may have been reloaded.
        return found

    def persistent_load(self, reference: Any) -> Any:
        """Return the program's object that a reference stands for."""
        kind, *details = reference
        if kind == OBJECT:
            return self._take(self._program.referents[details[0]][details[1]])
        if kind == PY_FUNC:
            return self._take(self._program.snapshots[details[0]].function.py_func)
        if kind == NEW_NAME:
            return os.urandom(16).hex()
        if kind == PLACE:
            name, owner, ordinal = details
            if isinstance(owner, int):
                code = self._program.snapshots[owner].code
            else:
                code = self._program.referents[owner[0]][owner[1]].__code__
            lines = bytecode.lines(code)
            # numba crashes if it puts a name that is not valid UTF-8 into a traceback.
            file = os.fsencode(code.co_filename).decode(errors="backslashreplace")
            place = name, file, lines[min(ordinal, len(lines) - 1)]
            self.references.places.append(place)
            self.references.identities.append(place)
            return place
        return PLACEHOLDER

    def _take(self, value: object) -> object:
        self.references.objects.append(value)
        self.references.identities.append(id(value))
        return value
