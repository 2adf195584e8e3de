"""Shows how far a tuning has come, on a terminal and only once it has taken a while."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time

from warmjit._base.errors import printable

_QUIET_SECONDS = 1.0
_ERASE_LINE = "\r\x1b[K"


class Progress:
    """One line on standard error, which is erased at the end."""

    def __init__(self, name: str) -> None:
        self._name, self._start = name, time.perf_counter()
        self._is_shown = False

    def show(self, text: str) -> None:
        """Replace the line."""
        if time.perf_counter() - self._start > _QUIET_SECONDS:
            line = printable(f"warmjit: tuning {self._name}: {text}")
            self._is_shown = _write(line[: shutil.get_terminal_size().columns - 1])

    def close(self) -> None:
        """Erase the line."""
        if self._is_shown:
            _write("")


def _write(line: str) -> bool:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.stderr.isatty():
            print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
            return True
    return False
