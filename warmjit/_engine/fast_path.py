"""Tells the C extension which calls it may repeat without Python.

Each function has a memo, which holds a table of entries. An entry here is a tuple in memory, and
not a file of the cache: it pairs the fingerprint of a call's arguments with what to run. A call
that has no entry comes to `_call` or `_configure`, which do all the work and then add one.
`native/native.h` names the items of the tuples that are built here.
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
from warmjit._program.function import Function, Jitted, Left, keep_on

if TYPE_CHECKING:
    from warmjit._engine.specialization import Specialization
    from warmjit._engine.table import SpecializationTable

#: A table that reaches this size is emptied. Past `max_variants`, each new constant adds an entry.
MAX_ENTRIES = 4096
#: The first items of an entry are its fingerprint, and the very first is that fingerprint's hash.
_HASH, _FINGERPRINT = 0, slice(3)
#: In a launch's form, this bit has the extension tell sizes apart. See `start_launch` there.
PLANNED = 1 << 62
_SCALARS = {np.dtype(code).type: code.encode() for code in "?bBhHiIlLqQefdFD"}


class Kinds(dict[type, Any]):
    """How the extension reads a value of each class that is not one of Python's own."""

    def __init__(self, classify: Callable[[type], Any]) -> None:
        self._classify = classify

    def __missing__(self, kind: type) -> Any:
        found = self[kind] = self._classify(kind)
        return found


class Table(list[tuple[Any, ...]]):
    """A hash table of entries, as a list of buckets. The extension reads it without a lock."""

    def __init__(self) -> None:
        super().__init__([()])
        self._count = 0
        self._lock = _thread.allocate_lock()

    def add(self, entry: tuple[Any, ...]) -> None:
        """Add an entry in place of any with the same fingerprint, unless the table is busy."""
        # After a fork the lock's holder may be gone, and a call can do without an entry.
        if not self._lock.acquire(blocking=False):
            return
        try:
            if self._count >= MAX_ENTRIES:
                self[:], self._count = [()], 0
            if self._count >= len(self):
                size = 2 * len(self)
                self[:] = [
                    tuple(each for each in self[index % len(self)] if each[_HASH] % size == index)
                    for index in range(size)
                ]
            index = entry[_HASH] % len(self)
            others = [each for each in self[index] if each[_FINGERPRINT] != entry[_FINGERPRINT]]
            self._count += len(others) + 1 - len(self[index])
            self[index] = (entry, *others)
        finally:
            self._lock.release()


def classify(kind: type) -> Any:
    """Say how the extension reads a value of this class.

    The result is a one-byte code for `add_kind` in native/fingerprint.c, or a function that returns
    a token for the value. None leaves the value to its parameter's reader.
    """
    if kind in _SCALARS:
        return _SCALARS[kind]
    if kind in constants.ARRAYS:
        return b"["
    if constants.is_tuple_class(kind):
        return b"("
    if issubclass(kind, np.dtype):
        return b"="
    if issubclass(kind, Jitted):
        return weakref.ref  # An entry must not keep a closure alive.
    if kind is type or issubclass(kind, enum.Enum):
        return b"@"
    return None


def memo(
    function: Function,
    readers: Sequence[Callable[[Any], Hashable] | None],
    kinds: Kinds,
    limits: bytes | None = None,
) -> tuple[Any, ...] | None:
    """Return an empty memo for a function, or None if there is no extension.

    `readers` has, for each parameter, the function that returns the token of an argument which the
    extension cannot read. Only a kernel has `limits`.
    """
    if not extension:
        return None
    rules = []
    for name, reader in zip(function.parameters, readers, strict=True):
        axes = [spec.axis for spec in function.specs if spec.parameter == name and spec.on_shape]
        # An axis of None stands for the whole shape, which the extension is told by True.
        rules.append(
            (name in function.by_value, None in axes or tuple(axes), reader, name in function.tuned)
        )
    to_bind = (function.py_func, function.header, function.parameters)
    left_out = Left.OUT if function.tuned else None
    return *to_bind, tuple(rules), left_out, kinds, np.ndarray, limits, Table()


class PendingEntry:
    """A call's fingerprint, taken before Python looks for its code, which can become an entry.

    `threads` and `form` describe a launch. `is_wanted` is false if the extension cannot read the
    call.
    """

    def __init__(self, jitted: Any, args: Sequence[Any], threads: int = 0, form: int = 0) -> None:
        self._memo = jitted._memo
        self._call = (jitted, tuple(args), threads, form)
        self.fingerprint = self._memo and extension.fingerprint(*self._call)
        self.is_wanted = bool(self.fingerprint)

    def existing(self) -> tuple[tuple[int, ...], Any] | None:
        """Return the positions and the action of the entry that such a call has, if it has one."""
        if not self.is_wanted:
            return None
        buckets = [*self._memo[-1]]
        bucket = buckets[self.fingerprint[_HASH] % len(buckets)]
        return next((each[-2:] for each in bucket if each[_FINGERPRINT] == self.fingerprint), None)

    def keep(self, positions: tuple[int, ...], action: Any) -> None:
        """Add the entry, so that such a call applies `action` to the arguments at `positions`."""
        *_, kinds, _, _, table = self._memo
        # While the code was found, an argument or the meaning of its class could have changed.
        kinds.clear()
        if extension.fingerprint(*self._call) == self.fingerprint:
            table.add((*self.fingerprint, positions, action))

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
            return  # Past `max_variants`, a list is passed as a tuple, and a tuned value is added.
        code, owner = specialization.load(), table.owner(bound)
        if owner is not table.function.wrapper:  # The entry must not keep a closure alive.
            keep_on(owner, code)
            code = weakref.proxy(code)
        self.keep(positions, code)
