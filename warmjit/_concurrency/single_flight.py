"""A lock that keeps two threads from doing the same lookup or compile."""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from warmjit._concurrency import forks

_Result = TypeVar("_Result")


class SingleFlight:
    """Runs work on one thread at a time. It only saves work, so callers must be right without it.

    A thread that holds numba's compiler lock gives up waiting after 0.1 s, because the other
    thread may be waiting for that lock. A forked child starts with a lock that nobody holds.
    """

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}

    def run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        """Call `work` with the lock held.

        This is no context manager, since an interrupt at the end of `__enter__` or the start of
        `__exit__` would leave the lock held.
        """
        lock = self._locks.setdefault(forks.generation, _thread.RLock())
        try:
            while not lock.acquire(True, 0.1) and not holds_compiler_lock():
                pass
            return work(*args)
        finally:
            try:
                lock.release()
            except RuntimeError:  # This thread gave up waiting, or was interrupted.
                pass


def holds_compiler_lock() -> bool:
    """Tell whether this thread holds numba's compiler lock, as it does inside an overload."""
    lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    return lock is not None and bool(lock.is_locked())
