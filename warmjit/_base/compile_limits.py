"""Gives a compile room: a higher recursion limit, fewer collections, and one large stack."""

import _thread
import gc
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from warmjit._base.protection import protected

_Result = TypeVar("_Result")


class _CompileLimits:
    """A context manager that keeps both limits raised for as long as any thread is inside it.

    The compilers recurse over syntax, and a generated sum can have hundreds of terms. At the usual
    threshold, an eighth of a compile by numba goes to collections that free little. Both limits
    belong to the whole process, so the last thread to leave restores them.
    """

    _RECURSION_LIMIT = 8000
    _GC_THRESHOLD = 100_000

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._compiles = self._saved_limit = self._saved_threshold = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._compiles:
                self._saved_limit = sys.getrecursionlimit()
                self._saved_threshold = gc.get_threshold()[0]
                sys.setrecursionlimit(max(self._saved_limit, self._RECURSION_LIMIT))
                if 0 < self._saved_threshold < self._GC_THRESHOLD:
                    gc.set_threshold(self._GC_THRESHOLD)
            self._compiles += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._compiles -= 1
            if not self._compiles:
                sys.setrecursionlimit(self._saved_limit)
                # Keep a threshold that the program has chosen in the meantime.
                if gc.get_threshold()[0] == self._GC_THRESHOLD:
                    gc.set_threshold(self._saved_threshold)


room_to_compile = _CompileLimits()


def run_compiler(compiler: Callable[..., _Result], *args: Any) -> _Result:
    """Call a compiler with the limits raised, and protected from forks and signals."""
    result: _Result = protected(_run_with_room, compiler, args)
    return result


def _run_with_room(compiler: Callable[..., _Result], args: tuple[Any, ...]) -> _Result:
    with room_to_compile:
        return compiler(*args)


# CPython keeps frames in chunks of 16 KiB. It maps and unmaps one whenever a call crosses the end
# of the last, which can take a tenth of a compile. Chunks double until a frame fits, so this frame
# of just over 256 KiB leaves as much again for the compiler's frames.
_run_with_room.__code__ = _run_with_room.__code__.replace(co_stacksize=2**15)
