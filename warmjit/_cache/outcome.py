"""Finds out whether this process ends successfully.

A process that has not succeeded keeps a marker file in the cache folder (see `journal`), and
success removes it. So a kill, a crash, `os._exit` and any ending that we cannot judge all count
as failures. Every program that imports warmjit imports this module, so it imports nothing costly.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
import warnings
from types import FrameType

#: When this process imported warmjit.
START = time.time()
#: The paths of this process's marker files.
markers: set[str] = set()
#: Whether this process has noted a lookup in a journal.
has_journal = False
#: Whether this process was forked, or is running its exit handlers.
is_late = False
#: Whether the exit handler has run, after which nothing would remove a new marker.
has_ended = False
_has_failed = _tests_passed = _is_ignored = False


def fail() -> None:
    """Makes this process count as failed, whatever its exit status."""
    global _has_failed
    _has_failed = True


def note_tests(passed: bool) -> None:
    """Records the result of a pytest session, which `pytest.main` does not make an exit status."""
    global _tests_passed
    _tests_passed = passed
    if not passed:
        fail()


def ignore() -> None:
    """Declares that this process is no step of a run, unless it looks an entry up."""
    global _is_ignored
    _is_ignored = True


def is_step() -> bool:
    """Whether a failure of this process makes its run incomplete."""
    return has_journal or not _is_ignored


def add_marker(path: str, is_worker: bool) -> None:
    """Arranges for the file at `path` to be removed if this process succeeds."""
    markers.add(path)
    if is_worker and not isinstance(os._exit, _ForkedExit):
        os._exit = _ForkedExit()  # type: ignore[assignment]


class _ForkedExit:
    """Wraps `os._exit` in a worker, for which that is the normal way to end."""

    def __init__(self) -> None:
        self._exit = os._exit

    def __call__(self, status: int) -> None:
        if status == 0 and not _has_failed:
            _remove_markers()
        self._exit(status)


def _remove_markers() -> None:
    while markers:
        with contextlib.suppress(OSError):
            os.unlink(markers.pop())


def _outermost_frame() -> FrameType | None:
    """Returns the frame that the program runs in, unless this is another thread or start-up."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    return frame if frame.f_globals.get("__name__") in ("__main__", "runpy") else None


def _has_returned(frame: FrameType | None) -> bool:
    """Whether a finished frame ran to its end. Otherwise an exception such as SystemExit did."""
    import opcode

    return bool(frame and opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_"))


def _remove_markers_if_status_is_zero() -> bool:
    """Leaves the decision to the C library, since Python hides the exit status from its handlers.

    Returns False where that is not possible: it needs the C extension, and glibc.
    """
    try:
        import warmjit._base._native as native
    except ImportError:
        return False
    unlink_on_success = getattr(native, "unlink_on_success", None)
    if unlink_on_success is None or os.environ.get("_WARMJIT_NO_NATIVE"):
        return False
    for path in markers:
        unlink_on_success(os.fsencode(path))
    return True


def _at_exit() -> None:
    global is_late, has_ended, _program
    is_late, frame, _program = True, _program, None
    # An interactive session survives an uncaught exception. pytest sets this for an xfail too.
    if hasattr(sys, "last_value") and not _tests_passed:
        fail()
    has_returned = _has_returned(frame)
    seems_well = has_returned or _tests_passed
    if has_journal or (is_step() and (_has_failed or not seems_well)):
        # A wrong setting must not add noise to the end of a program that never needed it.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            from warmjit._cache import journal

            journal.flush()
            if _has_failed or not has_returned:
                journal.mark_unfinished()
    has_ended = True
    if _has_failed or not markers:
        return
    if has_returned or (not _remove_markers_if_status_is_zero() and _tests_passed):
        _remove_markers()


def _after_fork() -> None:
    global is_late, has_journal, _has_failed, _is_ignored
    # The parent answers for a child that looks nothing up.
    is_late, has_journal, _has_failed, _is_ignored = True, False, False, True
    markers.clear()


_program = _outermost_frame()
atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
