"""Sends a jitted function to another process, where it finds its entries in the cache."""

from __future__ import annotations

import collections
import functools
import importlib
import io
import linecache
import pickle
import sys
import weakref
from types import ModuleType
from typing import Any

import numpy as np

from warmjit._cache.key import digest
from warmjit._dispatcher import Dispatcher
from warmjit._program import arguments, constants, library
from warmjit._program.declared import Declared
from warmjit._program.function import Function
from warmjit._program.program import Program

#: A worker gets the same function with every task, and should look up its entries only once.
_known: weakref.WeakValueDictionary[bytes, Dispatcher] = weakref.WeakValueDictionary()
_recent: collections.deque[Dispatcher] = collections.deque(maxlen=128)


def reduce(jitted: Dispatcher) -> str | tuple[Any, ...]:
    """By name where the other process can import it. Otherwise whole, as numba sends it."""
    if _is_importable(jitted):
        return jitted.__qualname__
    _known[jitted._serial] = jitted
    # A child of multiprocessing has its own `__main__`, whose classes its results must be of.
    namesake = (jitted.__qualname__, _contents(jitted)) if library.is_named(jitted) else None
    file = io.BytesIO()
    try:
        _pickler()(file, pickle.HIGHEST_PROTOCOL).dump(jitted)
    except (pickle.PicklingError, TypeError, ValueError):
        if namesake:
            return jitted.__qualname__
        raise
    return _receive, (jitted._serial, namesake, file.getvalue())


def _is_importable(jitted: Dispatcher) -> bool:
    module = sys.modules.get(jitted.__module__)
    by_value: set[str] = getattr(
        sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", set
    )()
    inside = any(f"{jitted.__module__}.".startswith(f"{name}.") for name in by_value)
    main = module is sys.modules.get("__main__") or jitted.__module__ == "__mp_main__"
    return library.is_named(jitted) and not main and not inside


def _contents(jitted: Dispatcher) -> str:
    program = Program(jitted._function)
    program.add("function", jitted)
    return digest(program.parts())


def _receive(serial: bytes, namesake: tuple[str, str] | None, data: bytes) -> Any:
    found = _known.get(serial)
    if found is None and namesake:
        own: Any = functools.reduce(
            lambda owner, name: getattr(owner, name, None),
            namesake[0].split("."),
            sys.modules.get("__main__"),
        )
        # Having looked something up, it may have read globals that it no longer shows.
        if isinstance(own, Dispatcher) and _contents(own) == namesake[1]:
            if own._serial == serial or own._function.pinned or not own._variants.all():
                found = _known[serial] = own
    found = found or pickle.loads(data)
    _recent.append(found)
    return found


@functools.cache
def _pickler() -> Any:
    cloudpickle: ModuleType
    try:
        cloudpickle = importlib.import_module("cloudpickle")
    except ImportError:  # With numba's copy, the other process has to import numba.
        cloudpickle = importlib.import_module("numba.cloudpickle")

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined,misc]
        def reducer_override(self, value: Any) -> Any:
            if type(value) is Declared:
                return Declared, tuple(map(_with_layouts, value))
            if not isinstance(value, Dispatcher) or _is_importable(value):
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


def _state(jitted: Dispatcher) -> tuple[Any, ...]:
    function = jitted._function
    filename = function.py_func.__code__.co_filename
    cached = linecache.cache.get(filename, ())
    # A notebook's cell is in no file that the other process could read.
    source = cached if len(cached) == 4 and cached[1] is None else None
    settings = {name: getattr(function, name) for name in ("target", "device", "options", "loop")}
    settings["specialize"] = [spec.text for spec in function.specs]
    confined = (function.signatures, function.frozen, function.pinned)
    return function.py_func, settings, confined, jitted._variants.limit, jitted._serial, source


def _restore(jitted: Any, state: tuple[Any, ...]) -> None:
    py_func, settings, confined, limit, serial, source = state
    if source:
        linecache.cache.setdefault(py_func.__code__.co_filename, source)
    function = Function(py_func, **settings)
    function.signatures, function.frozen, function.pinned = confined
    jitted.__init__(function, limit)
    jitted._serial = serial
    _known.setdefault(serial, jitted)
