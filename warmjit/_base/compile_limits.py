"""Room for the compilers, on Python's stack and between its garbage collections."""

import _thread
import gc
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from warmjit._base.protection import protected

_Result = TypeVar("_Result")


class _Room:
    """Raises Python's recursion limit and its collector's threshold while any thread compiles.

    The compilers recurse over syntax, and a generated sum can have hundreds of terms. And at the
    usual threshold, an eighth of a compile by numba goes to collections that free little.
    """

    _FRAMES, _OBJECTS = 8000, 100_000

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._users = self._frames = self._objects = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._frames, self._objects = sys.getrecursionlimit(), gc.get_threshold()[0]
                sys.setrecursionlimit(max(self._frames, self._FRAMES))
                if 0 < self._objects < self._OBJECTS:
                    gc.set_threshold(self._OBJECTS)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setrecursionlimit(self._frames)
                if gc.get_threshold()[0] == self._OBJECTS:  # Or the program has chosen another.
                    gc.set_threshold(self._objects)


room_to_compile = _Room()


def run_compiler(compiler: Callable[..., _Result], *args: Any) -> _Result:
    """Call a compiler with room to work, and such that no fork or signal cuts it short."""

    def with_room() -> _Result:
        with room_to_compile:
            return compiler(*args)

    return protected(with_room)
