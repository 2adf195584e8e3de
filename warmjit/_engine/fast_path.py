"""Tells the C extension which calls it may repeat without Python.

A call that the extension has no record of comes to `_call` or `_configure`, which do all the work
and then leave a record. `native/native.h` names the items of the tuples that are built here.
"""

from __future__ import annotations

import _thread
import enum
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from warmjit._base.native import extension
from warmjit._program import constants
from warmjit._program.function import Function, Jitted, keep_on

if TYPE_CHECKING:
    from warmjit._engine.specialization import Specialization
    from warmjit._engine.table import SpecializationTable

#: Past `max_variants`, every new constant leaves a record.
_MAX_RECORDS = 4096
_SCALARS = {np.dtype(code).type: code.encode() for code in "?bBhHiIlLqQefdFD"}


class Kinds(dict[type, Any]):
    """How the extension reads a value of each class that is not one of Python's own."""

    def __init__(self, classify: Callable[[type], Any]) -> None:
        self._classify = classify

    def __missing__(self, kind: type) -> Any:
        found = self[kind] = self._classify(kind)
        return found


class Table(list[tuple[Any, ...]]):
    """Records, in buckets by their hash. The extension reads it without a lock, at any moment."""

    def __init__(self) -> None:
        super().__init__([()])
        self._count = 0
        self._lock = _thread.allocate_lock()

    def add(self, record: tuple[Any, ...]) -> None:
        # It never waits: after a fork the holder may be gone, and a call can do without a record.
        if not self._lock.acquire(blocking=False):
            return
        try:
            if self._count >= _MAX_RECORDS:
                self[:], self._count = [()], 0
            if self._count >= len(self):
                size = 2 * len(self)
                self[:] = [
                    tuple(each for each in self[index % len(self)] if each[0] % size == index)
                    for index in range(size)
                ]
            index = record[0] % len(self)
            others = [each for each in self[index] if each[:3] != record[:3]]
            self._count += len(others) + 1 - len(self[index])
            self[index] = (record, *others)
        finally:
            self._lock.release()


def classify(kind: type) -> Any:
    """A code for the extension, a function that gives a token, or None to ask the parameter's."""
    if kind in _SCALARS:
        return _SCALARS[kind]
    if kind in constants.ARRAYS:
        return b"["
    if constants.is_tuple_class(kind):
        return b"("
    if issubclass(kind, np.dtype):
        return b"="
    if issubclass(kind, Jitted):
        return weakref.ref  # A record must not keep a closure alive.
    if kind is type or issubclass(kind, enum.Enum):
        return b"@"
    return None


def memo(
    function: Function,
    readers: Sequence[Callable[[Any], Hashable] | None],
    kinds: Kinds,
    limits: bytes | None = None,
) -> tuple[Any, ...] | None:
    """An empty memo. A reader gives the token of an argument that the extension cannot read."""
    if not extension:
        return None
    rules = []
    for name, reader in zip(function.parameters, readers, strict=True):
        axes = [spec.axis for spec in function.specs if spec.parameter == name and spec.on_shape]
        rules.append((name in function.by_value, None in axes or tuple(axes), reader))
    to_bind = (function.py_func, function.header, function.parameters)
    return *to_bind, tuple(rules), kinds, np.ndarray, limits, Table()


class PendingEntry:
    """A call as the extension saw it, before Python looked for its code."""

    def __init__(
        self,
        front: Any,
        args: Sequence[Any],
        threads: int = 0,
        form: int = 0,
    ) -> None:
        self._memo = front._memo
        self._call = (front, tuple(args), threads, form)
        self._print = self._memo and extension.fingerprint(*self._call)
        self.is_wanted = bool(self._print)

    def keep(self, positions: tuple[int, ...], action: Any) -> None:
        """From now on, such a call applies `action` to the arguments at these positions."""
        *_, kinds, _, _, table = self._memo
        # While the code was found, an argument or the meaning of its class could have changed.
        kinds.clear()
        if extension.fingerprint(*self._call) == self._print:
            table.add((*self._print, positions, action))

    def add_call(
        self,
        table: SpecializationTable,
        specialization: Specialization,
        bound: Sequence[Any],
        passed: Sequence[Any],
    ) -> None:
        """Let the extension repeat a call of a CPU function, unless it needs Python's help."""
        if not self.is_wanted or specialization.takes_literals:
            return
        positions = specialization.positions
        if any(bound[at] is not value for at, value in zip(positions, passed, strict=True)):
            return  # Past `max_variants`, a list is passed as a tuple.
        code, owner = specialization.load(), table.owner(bound)
        if owner is not table.function.wrapper:  # The entry must not keep a closure alive.
            keep_on(owner, code)
            code = weakref.proxy(code)
        self.keep(positions, code)
