"""Converts Python lists of numbers to arrays for a kernel, and writes results back to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from warmjit._base.errors import Refusal
from warmjit._program import constants

_FIX = "pass a flat list of int, float or bool, or a NumPy array."
_KINDS = {bool: "b", int: "i", float: "f"}


class ListArray(np.ndarray[Any, Any]):
    """An array of a list's items, which remembers that list as `source`."""

    source: list[Any]


def to_array(items: list[Any], dtype: np.dtype[Any] | None, single: bool = False) -> ListArray:
    """Return a list's items as an array, or raise `Refusal`.

    Without `dtype`, the type is the first of bool, int64 and float64 that holds every item. With
    `single`, float32 takes the place of float64.
    """
    kinds = {_kind_of(kind) for kind in set(map(type, items))}
    widest = next((kind for kind in "fib" if kind in kinds), None)
    if dtype is None:
        dtype = np.dtype({"b": "?", "i": "i8"}.get(widest or "f", "f4" if single else "f8"))
    elif widest and "bif".index(widest) > "bif".index(dtype.kind.replace("u", "i")):
        what = f"this list holds {'a float' if widest == 'f' else 'an int'}, and must be {dtype}."
        raise Refusal(what, "convert its items.")
    try:
        with np.errstate(over="ignore"):
            array = np.array(items, dtype).view(ListArray)
    except OverflowError:
        raise Refusal(f"an integer in this list does not fit in {dtype}.", _FIX) from None
    array.source = items
    return array


def _kind_of(kind: type) -> str:
    if found := _KINDS.get(kind):
        return found
    if issubclass(kind, np.generic) and (letter := np.dtype(kind).kind) in "biuf":
        return letter.replace("u", "i")
    raise Refusal(f"a kernel cannot take a list that holds a {kind.__name__}.", _FIX)


def write_back(items: list[Any], array: np.ndarray[Any, Any]) -> None:
    """Replace a list's items with those of an array. Refuse a list whose length has changed."""
    if len(items) != len(array):
        what = (
            f"this list had {len(array)} items when it went to the GPU, and now has {len(items)}."
        )
        raise Refusal(what, "keep its length until the results are back.")
    values = array.tolist()
    # An item that the upload rounded, and the kernel left alone, keeps its exact value.
    if array.dtype.kind == "f":
        for index in _unchanged_indices(items, array):
            if items[index] != values[index]:
                values[index] = items[index]
    items[:] = values


def _unchanged_indices(items: list[Any], array: np.ndarray[Any, Any]) -> Iterable[int]:
    """Return the indices at which converting the list again gives the very bits of `array`."""
    try:
        bits = to_array(items, array.dtype).view(f"u{array.itemsize}")
    except Refusal:
        return ()
    return np.flatnonzero(bits == array.view(bits.dtype))


class Converter:
    """A converter of one launch's lists, by which a list that is passed twice becomes one array."""

    def __init__(self, single: bool) -> None:
        self._single = single
        self._made: dict[int, ListArray] = {}

    def __call__(self, items: list[Any], dtype: np.dtype[Any] | None = None) -> ListArray:
        if id(items) not in self._made:
            self._made[id(items)] = to_array(items, dtype, self._single)
        made = self._made[id(items)]
        if dtype is not None and made.dtype != dtype:
            what = f"this list is passed both as {made.dtype} and as {dtype}."
            raise Refusal(what, "pass a copy of it for one of them.")
        return made

    def within(self, value: Any, depth: int = constants.MAX_DEPTH) -> Any:
        """Return `value` with an array in place of each list in it."""
        if isinstance(value, list):
            return self(value)
        if depth and constants.is_tuple_class(type(value)) and _has_list(value, depth):
            return constants.map_items(value, lambda item: self.within(item, depth - 1))
        return value


def _has_list(items: Sequence[Any], depth: int) -> bool:
    return any(
        isinstance(item, list) or (depth and isinstance(item, tuple) and _has_list(item, depth - 1))
        for item in items
    )
