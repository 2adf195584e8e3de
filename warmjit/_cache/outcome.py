"""Identifies this process, and finds out whether it ends successfully.

A process that has not succeeded keeps a marker file in the cache folder (see `journal`), and
success removes it. So a kill, a crash, `os._exit` and any ending that we cannot judge all count
as failures. Every program that imports warmjit imports this module, so it imports nothing costly.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from types import FrameType

#: Carries a marker across the `exec` of `warmjit run`, as the process id, a colon and the path.
_MARKER_VARIABLE = "_WARMJIT_MARKER"
#: When this process imported warmjit.
START = time.time()
#: The paths of this process's marker files.
markers: set[str] = set()
#: Whether this process has recorded a use in a journal.
has_journal = False
#: Whether this process is known to have failed, whatever its exit status.
has_failed = False
#: Whether no later exit handler can be relied on: this process was forked, or is already exiting.
may_skip_exit_handlers = False
#: Whether the exit handler has run, after which nothing would remove a new marker.
has_ended = False
_tests_passed = False
_is_ignored = False


def process_id(pid: int) -> str:
    """Return a name for a process of this machine that does not reveal the machine's name."""
    from hashlib import sha256

    machine = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    return f"{sha256(os.fsencode(machine)).hexdigest()[:12]}:{pid}"


def fail() -> None:
    """Make this process count as failed, whatever its exit status."""
    global has_failed
    has_failed = True


def record_tests(passed: bool) -> None:
    """Record the result of a pytest session, which `pytest.main` does not make an exit status."""
    global _tests_passed
    _tests_passed = passed
    if not passed:
        fail()


def ignore() -> None:
    """Declare that this process is not a step of a run, unless it looks an entry up."""
    global _is_ignored
    _is_ignored = True


def is_step() -> bool:
    """Whether a failure of this process makes its run incomplete."""
    return has_journal or not _is_ignored


def add_marker(path: str, is_worker: bool) -> None:
    """Arrange for the file at `path` to be removed if this process succeeds."""
    markers.add(path)
    if is_worker and not isinstance(os._exit, _WorkerExit):
        os._exit = _WorkerExit()  # type: ignore[assignment]


def pass_marker_through_exec(path: str) -> None:
    """Make the Python program that replaces this process responsible for a marker."""
    os.environ[_MARKER_VARIABLE] = f"{os.getpid()}:{path}"


def inherited_marker() -> str | None:
    """Return the path of the marker that `warmjit run` wrote for this very process, if it did."""
    pid, _, path = os.environ.get(_MARKER_VARIABLE, "").partition(":")
    return path if pid == str(os.getpid()) else None


def begin_exit(program_frame: FrameType | None) -> bool:
    """Start the exit. Return whether the program ran to its end without an exception.

    `program_frame` is used if this module could not find the program's frame when it was imported.
    """
    global may_skip_exit_handlers, _program_frame
    may_skip_exit_handlers = True
    frame, _program_frame = _program_frame or program_frame, None
    # An interactive session survives an uncaught exception. pytest sets this for an xfail too.
    if hasattr(sys, "last_value") and not _tests_passed:
        fail()
    return _has_returned(frame)


def has_something_to_record(has_returned: bool) -> bool:
    """Whether the exiting process has used entries, or is a step that may have failed."""
    seems_successful = has_returned or _tests_passed
    return has_journal or (is_step() and (has_failed or not seems_successful))


def finish_exit(has_returned: bool) -> None:
    """Remove the markers if this process has succeeded, or have its exit status decide."""
    global has_ended
    has_ended = True
    _restore_unhandled_interrupt()
    if has_failed or not markers:
        return
    if has_returned or (not _remove_markers_if_status_is_zero() and _tests_passed):
        remove_markers()


def remove_markers() -> None:
    """Remove this process's markers, which declares that it has succeeded."""
    while markers:
        with contextlib.suppress(OSError):
            os.unlink(markers.pop())


class _WorkerExit:
    """A wrapper of `os._exit` for a worker process, for which that is the normal way to end."""

    def __init__(self) -> None:
        self._exit = os._exit

    def __call__(self, status: int) -> None:
        if status == 0 and not has_failed:
            remove_markers()
        self._exit(status)


def _restore_unhandled_interrupt() -> None:
    """If Ctrl-C ended the program, keep Python's intention to end the process by SIGINT.

    CPython forgets that intention whenever it evaluates a string, as our imports at exit do for
    each named tuple. It would then exit with status 1, and a shell's loop would not stop.
    """
    traceback = getattr(sys, "last_traceback", None)
    ended_program = traceback and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")
    if ended_program and type(getattr(sys, "last_value", None)) is KeyboardInterrupt:
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _outermost_frame() -> FrameType | None:
    """Return the frame that the program runs in, or None on another thread or during start-up."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    return frame if frame.f_globals.get("__name__") in ("__main__", "runpy") else None


def _has_returned(frame: FrameType | None) -> bool:
    """Whether a finished frame ended with a return, and not an exception such as SystemExit."""
    import opcode

    return bool(frame and opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_"))


def _remove_markers_if_status_is_zero() -> bool:
    """Leave the decision to the C library, since Python hides the exit status from its handlers.

    Return False where that is not possible: it needs the C extension, and glibc.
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


def _reset_after_fork() -> None:
    global may_skip_exit_handlers, has_journal, has_failed, _is_ignored
    may_skip_exit_handlers = True
    has_journal = has_failed = False
    _is_ignored = True  # If the child looks nothing up, only the parent's outcome counts.
    markers.clear()


_program_frame = _outermost_frame()
if _inherited := inherited_marker():
    markers.add(_inherited)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
