"""Reads the markers of processes that have not succeeded, to tell whether a run is complete."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from warmjit._cache import inventory, outcome
from warmjit._cache.store import Store
from warmjit._cache.usage import runs

_KEPT_MARKERS = 16


@dataclass(frozen=True)
class Marker:
    """What is known of a process that failed, was killed, or is still running."""

    file: inventory.File
    #: The name of its run, if that has one.
    run: str | None
    #: As `outcome.process_id` gives it. It is empty if the marker cannot be read.
    process: str
    program: str
    start: float
    #: The last time at which the process is known to have been running.
    end: float
    #: Whether the process had looked nothing up.
    is_idle: bool

    def is_running(self) -> bool:
        """Whether the process is known to be alive, which it can be only on this machine."""
        pid = self.process.rpartition(":")[2]
        return (
            pid.isdecimal() and _exists(int(pid)) and self.process == outcome.process_id(int(pid))
        )


def why_incomplete(store: Store, run: runs.Run, as_last: bool) -> str | None:
    """Return why a run may have missed entries that it needs, or None if it is complete.

    With `as_last`, the run was chosen for being the last, so a later failure counts against it:
    a process that fails early leaves a marker, but no run.
    """
    for marker in sorted(_read_markers(store), key=lambda marker: -marker.end):
        if not _belongs_to_caller(marker) and _concerns(marker, run, as_last):
            state = "is still running" if marker.is_running() else "did not finish successfully"
            return f"{marker.program} {state}"
    # GitLab tells `after_script` how the job went, which covers steps that are not Python's.
    status = os.environ.get("CI_JOB_STATUS")
    if status in ("failed", "canceled"):
        return f"the job's status is {status}"
    return None


def remove_old(store: Store, kept_runs: Collection[str | None]) -> None:
    """Remove all markers except the latest, and those of live processes or of the named runs."""
    old = sorted(_read_markers(store), key=lambda marker: marker.end)[:-_KEPT_MARKERS]
    needless = [each for each in old if not (each.run and each.run in kept_runs)]
    inventory.remove(store, (each.file for each in needless if not each.is_running()))


def _exists(pid: int) -> bool:
    if sys.platform == "win32":  # There, signal 0 is Ctrl-C.
        from warmjit._base import windows

        return windows.is_running(pid)
    try:
        os.kill(pid, 0)
    except PermissionError:
        pass  # It is another user's.
    except (OSError, OverflowError):
        return False
    return True


def _belongs_to_caller(marker: Marker) -> bool:
    """Whether a marker is this process's own, or that of a parent which only runs the steps."""
    if marker.process == outcome.process_id(os.getppid()):
        return marker.is_idle
    if os.path.basename(marker.file.name) == os.path.basename(outcome.inherited_marker() or ""):
        return True
    return (marker.process, marker.start) == (outcome.process_id(os.getpid()), outcome.START)


def _concerns(marker: Marker, run: runs.Run, as_last: bool) -> bool:
    """Whether a marker makes this run incomplete."""
    if as_last and marker.end >= run.end:
        return True
    if not marker.process:  # A full disk has left it empty, so it may be any run's.
        return marker.end >= run.start
    if run.name or marker.run:
        return marker.run == run.name
    # Without a name, a run takes in the processes that ran at the same time.
    lasted_into_run = (
        marker.end >= run.start or marker.process in run.parents or marker.is_running()
    )
    return lasted_into_run and marker.start <= run.end


def _read_markers(store: Store) -> Iterator[Marker]:
    """Yield each marker in a folder, as its last readable line describes it."""
    for file in inventory.markers(store):
        latest = Marker(file, None, "", "a process", file.written, file.written, False)
        for line in runs.lines_of(store, file):
            match line:
                case {
                    "run": str() | None as run,
                    "start": int() | float() as start,
                    "end": int() | float() as end,
                    "unfinished": {"process": str(process), "program": str(program), "idle": idle},
                }:
                    latest = Marker(file, run, process, program, start, end, bool(idle))
        # A process may have just succeeded. A time far ahead would count against every later run.
        if os.path.exists(store.path(file.name)) and runs.is_time(latest.end):
            yield latest
