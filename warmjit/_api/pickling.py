"""Sends a jitted function to another process, where it finds its entries in the cache."""

from __future__ import annotations

import collections
import functools
import importlib
import io
import linecache
import marshal
import pickle
import weakref
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from warmjit._cache.key import digest
from warmjit._engine.table import TableOwner
from warmjit._program import arguments, constants, library
from warmjit._program.function import Function
from warmjit._program.program import Program

#: The functions that this process has sent or received, by serial. A worker gets the same function
#: with every task, and should look up its entries only once.
_known: weakref.WeakValueDictionary[bytes, TableOwner] = weakref.WeakValueDictionary()
#: This keeps the last received functions alive between tasks.
_recent: collections.deque[TableOwner] = collections.deque(maxlen=128)


def reduce(jitted: TableOwner) -> str | tuple[Any, ...]:
    """Return the result of `__reduce__` for a jitted function.

    As in numba, the function is pickled whole, with its globals. If that fails, and the function
    can be imported, it is pickled by name.
    """
    _known[jitted._serial] = jitted
    named = library.is_named(jitted)
    file = io.BytesIO()
    try:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(jitted)
    # From Python 3.14 on, reading a function's annotations can raise NameError.
    except (pickle.PicklingError, TypeError, ValueError, NameError):
        if named:
            return jitted.__qualname__
        raise
    contents = _contents(jitted) if named else None
    importable = (jitted.__module__, jitted.__qualname__, contents) if contents else None
    return _receive, (jitted._serial, importable, file.getvalue())


def _contents(jitted: TableOwner) -> str | None:
    """Return a digest of the function with its globals and its declared signatures.

    The result is None if the function uses objects of a numba that warmjit cannot look into.
    """
    program = Program(jitted._function, jitted._table.family.describer)
    program.add("function", jitted)
    if program.has_untracked_dependency and jitted._function.target == "cpu":
        from warmjit._numba import support

        if support.fault():
            return None
    declared = tuple(each.identity() for each in jitted._function.signatures)
    parts = program.parts() | {"declared": program.add("a signature", declared)[1]}
    return digest(parts | {"variables": program.variables()})


def _receive(serial: bytes, importable: tuple[str, str, str] | None, data: bytes) -> Any:
    """Unpickle a function, unless this process has it already or can import the same one."""
    found = (
        _known.get(serial)
        or (importable and _import_same(serial, *importable))
        or pickle.loads(data)
    )
    _known[serial] = found
    _recent.append(found)
    return found


def _import_same(serial: bytes, module: str, name: str, contents: str) -> TableOwner | None:
    """Return this process's own function of that name, if it has the same contents.

    Unlike an unpickled copy, that function refers to this process's own classes.
    """
    try:
        own: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        return None
    if not isinstance(own, TableOwner) or _contents(own) != contents:
        return None
    # If the function has made lookups of its own, they may have used globals that have since
    # changed, and `contents` covers only the present ones.
    forked = own._serial == serial
    return own if forked or own._function.pinned or not own._table.all() else None


def dumps(
    jitted: TableOwner, values: Any, examples: Sequence[Any], by_value: bool = False
) -> bytes:
    """Pickle a function, constants and example arguments. Example arrays keep only their types.

    With `by_value`, the other process does not import the function's module, which could have
    effects.
    """
    file, pickler = io.BytesIO(), _Pickler if by_value else cloudpickle.Pickler
    pickler(file, pickle.HIGHEST_PROTOCOL).dump((jitted, values, _with_layouts(tuple(examples))))
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles as cloudpickle does, but takes jitted functions apart."""

    def reducer_override(self, value: Any) -> Any:
        """Return how to pickle a value."""
        if type(value) is CodeType:  # cloudpickle would drop the name of the source file.
            return marshal.loads, (marshal.dumps(value),)
        if not isinstance(value, TableOwner):
            return super().reducer_override(value)
        # The object is made first and filled later, since its globals can lead back to it.
        return object.__new__, (type(value),), _state(value), None, None, _restore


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


class _PickledFunction(NamedTuple):
    """What a pickle holds of a jitted function."""

    py_func: Any
    #: The keyword arguments of `Function`.
    settings: dict[str, Any]
    signatures: list[Any]
    frozen: bool
    pinned: dict[tuple[str, ...], Any]
    max_variants: int
    serial: bytes
    #: The entry in `linecache`, if the source is in no file.
    source: Any


def _state(jitted: TableOwner) -> _PickledFunction:
    function = jitted._function
    filename = function.py_func.__code__.co_filename
    cached = linecache.cache.get(filename, ())
    # A notebook's cell is in no file that the other process could read.
    source = cached if len(cached) == 4 and cached[1] is None else None
    names = ("target", "backend", "device", "options", "loop", "candidates", "background")
    settings = {name: getattr(function, name) for name in names}
    settings["specialize"] = [spec.text for spec in function.specs]
    return _PickledFunction(
        py_func=function.py_func,
        settings=settings,
        signatures=[*map(_with_layouts, function.signatures)],
        frozen=function.frozen,
        pinned=function.pinned,
        max_variants=jitted._table.limit.maximum,
        serial=jitted._serial,
        source=source,
    )


def _restore(jitted: Any, state: _PickledFunction) -> None:
    if state.source:
        linecache.cache.setdefault(state.py_func.__code__.co_filename, state.source)
    function = Function(state.py_func, **state.settings)
    function.signatures = state.signatures
    function.frozen, function.pinned = state.frozen, state.pinned
    jitted.__init__(function, state.max_variants)
    jitted._serial = state.serial
    _known.setdefault(state.serial, jitted)
