"""A lock that keeps two threads from doing the same lookup or compile."""

from __future__ import annotations

import _thread
from collections.abc import Callable
from typing import Any, TypeVar

from warmjit._base import forks
from warmjit._base.protection import holds_compiler_lock, protected, unprotected

_Result = TypeVar("_Result")


class SingleFlight:
    """Runs work on one thread at a time. It only saves work, so callers must be right without it.

    A thread that holds numba's compiler lock gives up waiting after 0.1 s, because the other
    thread may be waiting for that lock. A forked child starts with a lock that nobody holds.
    """

    def __init__(self) -> None:
        #: A lock for each generation of forks, of which a process uses only its own.
        self._locks: dict[int, Any] = {}

    def run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        """Call `work` with the lock held, and protected from forks and signals."""
        return protected(lambda: self._run(work, *args))

    def _run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        lock = self._locks.setdefault(forks.generation, _thread.RLock())
        try:
            if not lock.acquire(blocking=False):
                unprotected(_wait_for, lock)
            return work(*args)
        finally:
            try:
                lock.release()
            except RuntimeError:  # This thread gave up waiting, or was interrupted.
                pass


def _wait_for(lock: Any) -> None:
    """Take a lock, or give up if this thread holds the compiler lock. A signal can end the wait."""
    while not lock.acquire(timeout=0.1) and not holds_compiler_lock():
        pass
