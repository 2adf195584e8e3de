"""Sends a jitted function to another process, where it finds its entries in the cache."""

from __future__ import annotations

import collections
import functools
import importlib
import io
import linecache
import pickle
import weakref
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from warmjit._cache.key import digest
from warmjit._engine.table import TableOwner
from warmjit._program import arguments, constants, library
from warmjit._program.function import Function
from warmjit._program.program import Program

#: A worker gets the same function with every task, and should look up its entries only once.
_known: weakref.WeakValueDictionary[bytes, TableOwner] = weakref.WeakValueDictionary()
_recent: collections.deque[TableOwner] = collections.deque(maxlen=128)


def reduce(jitted: TableOwner) -> str | tuple[Any, ...]:
    """Whole, with its globals, as numba sends it."""
    _known[jitted._serial] = jitted
    named = library.is_named(jitted)
    file = io.BytesIO()
    try:
        _pickler()(file, pickle.HIGHEST_PROTOCOL).dump(jitted)
    except (pickle.PicklingError, TypeError, ValueError):
        if named:
            return jitted.__qualname__
        raise
    namesake = (jitted.__module__, jitted.__qualname__, _contents(jitted)) if named else None
    return _receive, (jitted._serial, namesake, file.getvalue())


def _contents(jitted: TableOwner) -> str:
    program = Program(jitted._function, jitted._table.family.describer)
    program.add("function", jitted)
    declared = tuple(each.identity() for each in jitted._function.signatures)
    return digest(program.parts() | {"declared": program.add("a signature", declared)[1]})


def _receive(serial: bytes, namesake: tuple[str, str, str] | None, data: bytes) -> Any:
    found = _known.get(serial) or (namesake and _own(serial, *namesake)) or pickle.loads(data)
    _known[serial] = found
    _recent.append(found)
    return found


def _own(serial: bytes, module: str, name: str, contents: str) -> TableOwner | None:
    """This process's function of that name, if it is the same. Its classes are then ours too."""
    try:
        own: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        return None
    if not isinstance(own, TableOwner) or _contents(own) != contents:
        return None
    # Having looked something up by itself, it may have read globals that it no longer shows.
    forked = own._serial == serial
    return own if forked or own._function.pinned or not own._table.all() else None


def dumps(jitted: TableOwner, examples: Sequence[Any]) -> bytes:
    """For `pickle.loads`, which gives the pair. Example arrays keep their layouts."""
    return bytes(_cloudpickle().dumps((jitted, _with_layouts(tuple(examples)))))


def _cloudpickle() -> ModuleType:
    try:
        return importlib.import_module("cloudpickle")
    except ImportError:  # With numba's copy, the other process has to import numba.
        from warmjit._numba import runtime

        return runtime.vendored_cloudpickle()


@functools.cache
def _pickler() -> Any:
    class Pickler(_cloudpickle().Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, TableOwner):
                return super().reducer_override(value)
            # In two steps, since the function's globals can lead back to it.
            return object.__new__, (type(value),), _state(value), None, None, _restore

    return Pickler


class _Example:
    """An example array, whose layout a plain pickle would lose."""

    def __init__(self, array: Any) -> None:
        self._parts = (array.dtype, array.ndim, arguments.layout_of(array), array.flags.writeable)

    def __reduce__(self) -> tuple[Any, ...]:
        return arguments.example_array, self._parts


def _with_layouts(value: Any) -> Any:
    if isinstance(value, tuple):
        return constants.map_items(value, _with_layouts)
    return _Example(value) if isinstance(value, np.ndarray) else value


def _state(jitted: TableOwner) -> tuple[Any, ...]:
    function = jitted._function
    filename = function.py_func.__code__.co_filename
    cached = linecache.cache.get(filename, ())
    # A notebook's cell is in no file that the other process could read.
    source = cached if len(cached) == 4 and cached[1] is None else None
    names = ("target", "backend", "device", "options", "loop")
    settings = {name: getattr(function, name) for name in names}
    settings["specialize"] = [spec.text for spec in function.specs]
    signatures = [*map(_with_layouts, function.signatures)]
    confined = (signatures, function.frozen, function.pinned)
    return function.py_func, settings, confined, jitted._table.limit.maximum, jitted._serial, source


def _restore(jitted: Any, state: tuple[Any, ...]) -> None:
    py_func, settings, confined, limit, serial, source = state
    if source:
        linecache.cache.setdefault(py_func.__code__.co_filename, source)
    function = Function(py_func, **settings)
    function.signatures, function.frozen, function.pinned = confined
    jitted.__init__(function, limit)
    jitted._serial = serial
    _known.setdefault(serial, jitted)
