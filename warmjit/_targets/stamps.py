"""Tells in microseconds that none of thousands of dictionaries and functions has changed.

Comparing what they hold would take longer than a lookup. But CPython gives each dictionary a
version that changes with every assignment (PEP 509), and NumPy can gather those, and each
function's pointers to its code and defaults, in one step.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from warmjit._targets.modules import are_identical

_WORD = 8
# Where the fields lie in `PyDictObject` and `PyFunctionObject`, in words.
_VERSION, _CODE, _DEFAULTS = 3, 6, 7


class Stamp:
    """The state of some containers and functions at one moment. It keeps them alive."""

    def __init__(self, containers: Sequence[Any], functions: Sequence[FunctionType]) -> None:
        tables = [each for each in containers if type(each) is dict]
        self._others = [each for each in containers if type(each) is not dict]
        self._alive = tables, functions
        starts = _places(functions)
        self._places = np.concatenate(
            [_places(tables) + _VERSION, starts + _CODE, starts + _DEFAULTS]
        )
        self._words = _memory()[self._places].tobytes()
        self._items = gc.get_referents(*self._others)

    def holds(self) -> bool:
        """Whether nothing has been assigned to any of them since."""
        is_same = are_identical(gc.get_referents(*self._others), self._items)
        return is_same and _memory()[self._places].tobytes() == self._words


@functools.cache
def is_supported() -> bool:
    """Whether this interpreter lays its objects out as expected. Python 3.14 has no versions."""
    is_usual = sys.maxsize > 2**32 and object.__basicsize__ == 2 * _WORD
    return is_usual and sys.implementation.name == "cpython" and sys.version_info < (3, 14)


def _places(objects: Sequence[object]) -> np.ndarray[Any, Any]:
    """Gives each object's index in `_memory`."""
    return np.fromiter(map(id, objects), np.int64, len(objects)) // _WORD - 1


@functools.cache
def _memory() -> np.ndarray[Any, Any]:
    """Gives the address space as an array of words. It starts after the null pointer."""
    words = np.asarray((ctypes.c_uint64 * 1).from_address(_WORD))
    return np.lib.stride_tricks.as_strided(words, (2**57,), (_WORD,), writeable=False)
