"""This process's counters, and who is watching its lookups."""

from __future__ import annotations

import _thread
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

TRACE_VARIABLE = "_WARMJIT_TRACE"
#: The files that the profiler and the pytest plugin read, if they started this process.
TRACE_FILES = [*filter(None, os.environ.get(TRACE_VARIABLE, "").split("\n"))]
#: The events of each `warmjit.profile()` that is open.
PROFILES: dict[int, list[dict[str, Any]]] = {}
LISTENERS: list[Callable[[Any], object]] = []
DEBUG, INFO = 10, 20


@dataclass(frozen=True, kw_only=True)
class Stats:
    compiles: int
    disk_hits: int
    remote_hits: int
    numba_loads: int
    uncached: int
    store_errors: int
    seconds_saved: float


_lock = _thread.allocate_lock()
_totals: defaultdict[str, float] = defaultdict(float)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def stats() -> Stats:
    """What the cache has done in this process so far."""
    with _lock:
        return Stats(
            compiles=int(_totals["compiles"]),
            disk_hits=int(_totals["disk_hits"]),
            remote_hits=int(_totals["remote_hits"]),
            numba_loads=int(_totals["numba_loads"]),
            uncached=int(_totals["uncached"]),
            store_errors=int(_totals["store_errors"]),
            seconds_saved=_totals["seconds_saved"],
        )


def count(counter: str, amount: float = 1) -> None:
    with _lock:
        _totals[counter] += amount


def logger() -> Any:
    """A program that has not imported logging has not asked for any."""
    get = getattr(sys.modules.get("logging"), "getLogger", None)
    return get and get("warmjit")


def is_watched(level: int) -> bool:
    """Whether anyone wants an event that is logged at this level."""
    if LISTENERS or PROFILES or TRACE_FILES:
        return True
    return "logging" in sys.modules and bool((found := logger()) and found.isEnabledFor(level))


def trace_into(path: str) -> Callable[[], None]:
    """Trace into one more file, in child processes too. Gives what ends that."""

    def follow(paths: list[str]) -> None:
        TRACE_FILES[:] = paths
        os.environ[TRACE_VARIABLE] = "\n".join(paths)

    follow([*TRACE_FILES, path])
    return lambda: follow([other for other in TRACE_FILES if other != path])


def trace(event: Mapping[str, Any]) -> None:
    """Append one event to each of the trace's files.

    Each is one appending write, so that child processes and `os._exit` lose nothing.
    """
    import json

    for path in TRACE_FILES:
        try:
            with open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
                file.write(json.dumps(event).encode() + b"\n")
        except OSError:
            pass  # Its reader has finished, and this process has outlived it.


def events_in(traced: bytes) -> list[dict[str, Any]]:
    import json

    found = []
    for line in traced.splitlines():
        try:
            found.append(json.loads(line))
        except ValueError:
            continue  # A full disk or a kill leaves part of a line.
    return found
