"""This process's counters, and the receivers of its events: listeners, profiles and trace files.

Every process loads this module, so the public `Stats` record is in `totals`.
"""

from __future__ import annotations

import _thread
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

TRACE_VARIABLE = "_WARMJIT_TRACE"
#: The files that every event is appended to. The profiler and the pytest plugin name them in
#: TRACE_VARIABLE, one on each line, and read them afterwards.
TRACE_FILES = [*filter(None, os.environ.get(TRACE_VARIABLE, "").split("\n"))]
#: The events so far of each open `with warmjit.profile()` block, by the profile's id.
PROFILES: dict[int, list[dict[str, Any]]] = {}
LISTENERS: list[Callable[[Any], object]] = []
#: The levels of `logging`, which is slow to import.
DEBUG, INFO = 10, 20


_lock = _thread.allocate_lock()
_totals: defaultdict[str, float] = defaultdict(float)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def counters() -> dict[str, float]:
    """Return a consistent copy of the counters. One that was never counted is absent."""
    with _lock:
        return dict(_totals)


def count(counter: str, amount: float = 1) -> None:
    """Add `amount` to a counter, which is named like a field of `Stats`."""
    with _lock:
        _totals[counter] += amount


def logger() -> Any:
    """Return warmjit's logger, or None if the program has not imported `logging`."""
    get = getattr(sys.modules.get("logging"), "getLogger", None)
    return get and get("warmjit")


def is_watched(level: int) -> bool:
    """Whether a listener, a profile, a trace file or the logger wants events of this level."""
    if LISTENERS or PROFILES or TRACE_FILES:
        return True
    if "logging" not in sys.modules:
        return False
    found = logger()
    return bool(found and found.isEnabledFor(level))


def trace_into(path: str) -> Callable[[], None]:
    """Start appending events to a file, in child processes too. Return a function that stops it."""

    def set_files(paths: list[str]) -> None:
        TRACE_FILES[:] = paths
        os.environ[TRACE_VARIABLE] = "\n".join(paths)

    set_files([*TRACE_FILES, path])
    return lambda: set_files([other for other in TRACE_FILES if other != path])


def trace(event: Mapping[str, Any]) -> None:
    """Append one event to each trace file, as a line of JSON.

    The line is a single unbuffered write, so that neither concurrent processes nor `os._exit` lose
    any event.
    """
    import json

    for path in TRACE_FILES:
        try:
            with open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
                line = json.dumps(event).encode() + b"\n"
                if sys.platform == "win32":
                    from warmjit._base import windows

                    windows.append(file, line)
                else:
                    file.write(line)
        except OSError:
            pass  # The file's reader has finished, and this process has outlived it.


def events_in(traced: bytes) -> list[dict[str, Any]]:
    """Parse the content of a trace file into events, skipping damaged lines."""
    import json

    found = []
    for line in traced.splitlines():
        try:
            found.append(json.loads(line))
        except ValueError:
            continue  # A full disk or a kill leaves part of a line.
    return found
