"""Copies the arguments of a call on the CPU, so that trials can change and restore them."""

from __future__ import annotations

import contextlib
import copy
import enum
import os
import sys
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warmjit._base.errors import Refusal
from warmjit._program import constants
from warmjit._program.function import is_jitted

#: A copy starts as far into a page as its original, since alignment changes speed.
_PAGE = 4096
#: The working copy, the reference's results, and one candidate's.
_COPIES_AT_ONCE = 3
_IMMUTABLE = (int, float, complex, str, bytes, slice, range, type, enum.Enum, np.dtype)


class _Region:
    """The memory of one writable array, or of several that overlap, and a copy of it."""

    def __init__(self, arrays: Sequence[Any], low: int, high: int) -> None:
        self.low, self.high = low, high
        layout = {"version": 3, "data": (low, True), "shape": (high - low,), "typestr": "|u1"}
        # The arrays keep the memory alive.
        self.original = np.asarray(SimpleNamespace(__array_interface__=layout, arrays=arrays))

    def allocate(self) -> None:
        """Make the copy."""
        room = np.empty(self.original.size + _PAGE, np.uint8)
        self.copy = room[(self.low - room.ctypes.data) % _PAGE :][: self.original.size]
        self.copy[:] = self.original

    def view_for(self, array: Any) -> Any:
        """Return an array in the copy with the place and the layout of one in the original."""
        offset = array.ctypes.data - self.low
        view = np.ndarray(array.shape, array.dtype, self.copy, offset, array.strides)
        view.flags.writeable = array.flags.writeable
        return view


class Copies:
    """Copies of some named values. Arrays that share memory have copies that do so too."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        """Raises Refusal if a value cannot be copied, or if the copies would not fit."""
        self._named = named
        self._arrays: list[Any] = []
        #: Whether there are lists or the like, which are made anew for each run.
        self._has_containers = False
        for name, value in named.items():
            self._collect(name, value, constants.MAX_DEPTH)
        self._regions = _regions(self._arrays)
        size = sum(each.high - each.low for each in self._regions)
        try:
            if size * _COPIES_AT_ONCE > _available_memory():
                raise MemoryError
            for region in self._regions:
                region.allocate()
        except MemoryError:
            what = f"copies of its {size:,} bytes of writable arrays would not fit in memory."
            raise Refusal(what, "make the arrays that it only reads read-only.") from None
        self._views = {id(each): self._view_of(each) for each in self._arrays}
        self._changed: list[_Region] = []
        self._values: list[Any] | None = None

    def restored(self) -> list[Any]:
        """Return the copies, with the contents that the originals have."""
        for region in self._changed:
            region.copy[:] = region.original
        if self._has_containers or self._values is None:
            known: dict[int, Any] = {}
            self._values = [self._copy(value, known) for value in self._named.values()]
        return self._values

    def changes(self) -> dict[str, Any]:
        """Return a copy of what the copies hold now, by name. Unchanged arrays are not copied."""
        self._changed += [
            each
            for each in self._regions
            if each not in self._changed and not np.array_equal(each.copy, each.original)
        ]
        pairs = zip(self._named.items(), self._values or (), strict=True)
        return {f"`{name}`": self.snapshot(now, before) for (name, before), now in pairs}

    def snapshot(self, value: Any, original: Any = None) -> Any:
        """Return a value in plain containers, such that no later run changes it."""
        if isinstance(value, np.ndarray):
            is_touched = any(np.may_share_memory(value, each.copy) for each in self._changed)
            is_same = self._views.get(id(original)) is value and not is_touched
            return original if is_same else value.copy()
        if isinstance(value, np.random.Generator):
            return value.bit_generator.state
        if isinstance(value, Mapping):
            return {key: self.snapshot(item) for key, item in value.items()}
        if isinstance(value, tuple | MutableSequence):
            return [*map(self.snapshot, value)]
        return None if is_jitted(value) else copy.copy(value)

    def _collect(self, name: str, value: Any, depth: int) -> None:
        """Find the arrays in a value, and refuse what cannot be copied."""
        items: Any = ()
        if type(value) in constants.ARRAYS and not value.dtype.hasobject:
            self._arrays.append(value)
        elif constants.is_tuple_class(type(value)):
            items = value
        elif _is_container(value) or isinstance(value, np.random.Generator | np.void):
            self._has_containers = True
            items = (
                value.values()
                if isinstance(value, Mapping)
                else value
                if _is_container(value)
                else ()
            )
        elif not (
            value is None or isinstance(value, (*_IMMUTABLE, np.generic)) or is_jitted(value)
        ):
            depth = 0
        if not depth:
            what = f"`{name}` holds a {type(value).__name__}, which cannot be copied for trials."
            raise Refusal(what, "pass its arrays and numbers as arguments of their own.")
        for item in items:
            self._collect(name, item, depth - 1)

    def _view_of(self, array: Any) -> Any:
        low, high = byte_bounds(array)
        homes = (each for each in self._regions if each.low <= low and high <= each.high)
        region = next(homes, None) if array.size else None
        return region.view_for(array) if region else array

    def _copy(self, value: Any, known: dict[int, Any]) -> Any:
        if isinstance(value, np.ndarray):  # A typed container makes a new object at each read.
            return self._views[id(value)] if id(value) in self._views else self._view_of(value)
        if constants.is_tuple_class(type(value)):
            return constants.map_items(value, lambda item: self._copy(item, known))
        if id(value) not in known:
            if _is_container(value):
                made = value.copy()
                keys = value if isinstance(value, Mapping) else range(len(value))
                for key in () if isinstance(value, set | bytearray) else keys:
                    if not isinstance(item := value[key], _IMMUTABLE):
                        made[key] = self._copy(item, known)
            elif isinstance(value, np.random.Generator | np.void):
                made = copy.deepcopy(value)
            else:
                return value
            known[id(value)] = value, made  # The original must keep its id.
        return known[id(value)][1]


def _is_container(value: Any) -> bool:
    return isinstance(value, MutableSequence | MutableMapping | set) and hasattr(value, "copy")


def _regions(arrays: Sequence[Any]) -> list[_Region]:
    """Join the arrays whose addresses overlap. Return the regions that have a writable one."""
    groups: list[tuple[int, int, list[Any]]] = []
    for array in sorted((each for each in arrays if each.size), key=byte_bounds):
        low, high = byte_bounds(array)
        members = [array]
        if groups and low < groups[-1][1]:
            low, end, others = groups.pop()
            high, members = max(high, end), [*others, array]
        groups.append((low, high, members))
    writable = (each for each in groups if any(array.flags.writeable for array in each[2]))
    return [_Region(members, low, high) for low, high, members in writable]


def _available_memory() -> float:
    """Return the bytes that this process can take without being killed, as far as Linux tells."""
    if sys.platform != "linux":
        return float("inf")
    limits = [float("inf")]
    with contextlib.suppress(OSError, ValueError, IndexError), open("/proc/meminfo") as file:
        limits.append(1024 * int(file.read().split("MemAvailable:")[1].split()[0]))
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:
        with open("/proc/self/statm") as own:
            resident = int(own.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        limits.append(int(file.read()) - resident)
    return min(limits)
