"""Records a function, and the values that it reads, as they are at one moment.

`program` and `freezing` fill in these records.
"""

from __future__ import annotations

import builtins
import inspect
import sys
import types
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from warmjit._program import bytecode, constants
from warmjit._program.function import Function, is_jitted

if TYPE_CHECKING:
    import ast

# numba embeds a global array up to this size; of a larger one it embeds the address.
MAX_ARRAY_BYTES = 10**6
#: The value of a name that is not bound.
MISSING = object()


class View:
    """The attributes that a function reads from a module or class of the user's."""

    def __init__(self, origin: Any) -> None:
        #: The module or class itself.
        self.origin = origin
        self.__name__ = origin.__name__
        self.attributes: dict[str, Any] = {}


class Live:
    """One of the user's own objects, for code that runs in object mode."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Holder:
    """Something that refers to values: a function, or the call itself."""

    def __init__(self) -> None:
        #: The text that describes each of its values in the key, by label.
        self.parts: dict[str, str] = {}
        #: The snapshots and other objects with an identity among its values, in order.
        self.links: list[object] = []
        #: Whether it uses a module as a value, so that the rest of the program adds to it.
        self.passes_module = False
        #: Whether it has a value that no text describes.
        self.has_unknown_value = False
        #: The value behind each fingerprint of an extension, with the index of its link.
        self.extensions: list[tuple[int, object]] = []


class Snapshot(Holder):
    """A function and the values of its globals and closure cells at one moment.

    Among those values a jitted function appears as its Snapshot and a module as its View.
    """

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.__name__ = function.name
        self.code = function.py_func.__code__
        self.reading = bytecode.read(self.code)
        #: The frozen value of each global and closure name that it reads.
        self.names: dict[str, Any] = {}
        #: The user's own objects that `names` was made from, by their paths.
        self.read: dict[tuple[str, ...], Any] = {}
        #: The name of the module in which its object-mode blocks look up globals, if it has any.
        self.module: str | None = None
        #: How many of its parts, and of its links, come from its body and options alone.
        self.body = (0, 0)
        # These three are filled in only if compiled code can call the function.
        self.defaults: dict[str, Any] | None = None
        self.signatures: list[Any] = []
        self.frozen = False
        #: For a function that is defined inside a kernel: its definition, and the program's
        #: snapshot that it lies in. It shares that snapshot's `code` and `names`.
        self.inner: tuple[ast.FunctionDef, Snapshot] | None = None
        #: For such a function, the variables that it reads from the functions around it.
        self.captured: dict[str, Any] = {}

    @property
    def outermost(self) -> Snapshot:
        """This snapshot or, for an inner function, that of the jitted function around it."""
        return self.inner[1] if self.inner else self

    def reachable(self) -> list[Snapshot]:
        """Return this snapshot, and then those of all its direct and indirect callees."""
        found = [self]
        seen = {self}
        for snapshot in found:
            for link in snapshot.links:
                if isinstance(link, Snapshot) and link not in seen:
                    seen.add(link)
                    found.append(link)
        return found

    def pins(self) -> dict[tuple[str, ...], Any]:
        """Return the values that the function read, by path, with their small arrays copied."""
        return {path: copy_arrays(value) for path, value in self.read.items()}


def copy_arrays(value: Any) -> Any:
    """Return a value in which each array that CPU code would embed is replaced by a copy."""
    if isinstance(value, np.ndarray) and not is_read_in_place(value, "cpu"):
        return value.copy(order="A")
    is_tuple = constants.is_tuple_class(type(value))
    return constants.map_items(value, copy_arrays) if is_tuple else value


def is_read_in_place(array: np.ndarray[Any, Any], target: str) -> bool:
    """Whether compiled code holds a global array's address rather than its contents."""
    return array.nbytes > MAX_ARRAY_BYTES or (target == "cpu" and not array.flags.forc)


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Return the value of each closure cell that is filled, by its name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


def resolved(value: Any) -> Any:
    """Return a value from a module's dictionary as code sees it: a `lazy import` is carried out."""
    is_lazy = sys.version_info >= (3, 15) and type(value) is types.LazyImportType
    return value.resolve() if is_lazy else value


def annotations_of(owner: FunctionType | type) -> dict[str, Any]:
    """Return a function's or a class's own annotations. They may name what is not defined."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def look_up(function: Function, name: str) -> Any:
    """Return what a closure variable, global or built-in name stands for now, or MISSING."""
    py_func = function.py_func
    if name in py_func.__code__.co_freevars:
        value = closure_of(py_func).get(name, MISSING)
    else:
        value = resolved(py_func.__globals__.get(name, getattr(builtins, name, MISSING)))
    if function.frozen and name == function.name:
        # A function with signatures compiles inside its decorator. Its own name is then unbound,
        # or still stands for an earlier definition.
        other: Any = getattr(value, "py_func", None) if is_jitted(value) else None
        redefined = other not in (None, py_func) and other.__globals__ is py_func.__globals__
        if value is MISSING or value is py_func or (redefined and other.__name__ == name):
            return function.wrapper
    return value
