"""Room on Python's stack for the compilers."""

import _thread
import sys


class _DeepStack:
    """Raises Python's recursion limit while any thread compiles.

    The compilers recurse over syntax, and a generated sum can have hundreds of terms.
    """

    _FRAMES = 8000

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._users = self._before = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self._before, self._FRAMES))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setrecursionlimit(self._before)


deep_stack = _DeepStack()
