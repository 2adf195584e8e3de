"""Lets a process fork while its other threads look up, compile or import.

A child has only the thread that forked. The locks of the others stay held in it, and their work
stays half done. So a fork first waits for that work to end, and the child clears away what is left.
"""

from __future__ import annotations

import _thread
import importlib
import os
import sys
import time
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

#: How many seconds a fork waits for other threads. One may be waiting for the thread that forks.
TIMEOUT = 10.0
#: The innermost of these functions on a thread's stack says whether a fork must wait for it.
MARKERS: dict[CodeType, bool] = {}
#: Locks that are only ever held briefly, and that no other thread may hold during a fork.
LOCKS: list[Any] = []
#: How many forks lie between the first process and this one, or more.
generation = 0

#: A child can import these afresh, whichever thread of its parent was importing them.
_NEEDED = sys.stdlib_module_names | {"warmjit", "numba", "llvmlite", "scipy"}
#: A fork holds this, so that no new work starts while it waits.
_gate: Any = _thread.RLock()
#: The locks that the fork under way has taken.
_held: list[Any] = []
#: The modules that other threads were importing for warmjit when the fork began.
_importing: set[str] = set()
_has_waited = False


class CompilerLocks:
    """The process-wide locks of a compiler that warmjit runs in Python, such as numba.

    This class describes a process without one. A subclass in `compiler` replaces it. Its methods
    are called during forks and from signal handlers, so they must neither import nor wait.
    """

    def compile_lock(self) -> Any:
        """Return the lock that a thread holds for a whole compile, or None."""

    def library_lock(self) -> Any:
        """Return the lock that a thread holds for one call into native code, or None."""

    def is_compiling(self) -> bool:
        """Whether this thread holds the compile lock."""
        return False

    def is_fragile(self, frame: FrameType) -> bool:
        """Whether an exception in this frame, or in what it calls, would leave a lock held."""
        return False

    def abandon_compile(self) -> None:
        """In a forked child, forget the compile of a thread that the child does not have."""


#: The CPU target puts numba's locks here.
compiler = CompilerLocks()


def wait_for_fork() -> None:
    """Wait while another thread is forking."""
    with _gate:
        pass


def register() -> None:
    """Have our handler run before those of all the modules that are imported by now."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_prepare, after_in_parent=_finish, after_in_child=_start_child)


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and then its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def module_being_imported(frame: FrameType) -> str | None:
    """Return a module's name, if this is the frame in which Python imports that module."""
    code = frame.f_code
    is_import = code.co_name == "_find_and_load" and "importlib" in code.co_filename
    return frame.f_locals["name"] if is_import else None


def is_initializing(module: object) -> bool:
    """Tell whether some thread is still running a module's body."""
    return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))


def _prepare() -> None:
    global _has_waited
    _gate.acquire()
    deadline = time.monotonic() + TIMEOUT
    while not _has_waited and not _stop_others(is_late=time.monotonic() > deadline):
        _release_locks()
        time.sleep(0.005)
    _has_waited = True


def _stop_others(is_late: bool) -> bool:
    """Take the locks that a child needs. Return whether the fork may go ahead.

    Past the timeout it waits only for calls into LLVM and NVRTC, whose state no child could repair.
    """
    own = _thread.get_ident()
    stacks = [[*stack(top)] for thread, top in sys._current_frames().items() if thread != own]
    is_busy = not _take(compiler.compile_lock()) or any(map(_is_protected, stacks))
    if is_busy and not is_late:
        return False
    _importing.update(*map(_imported_for_warmjit, stacks))
    is_in_nvrtc = any(_module_of(frames[0]).endswith("cuda.nvrtc") for frames in stacks)
    return not is_in_nvrtc and all(map(_take, [compiler.library_lock(), *LOCKS]))


def _is_protected(frames: list[FrameType]) -> bool:
    return next((MARKERS[each.f_code] for each in frames if each.f_code in MARKERS), False)


def _imported_for_warmjit(frames: list[FrameType]) -> Iterator[str]:
    ours = [at for at, frame in enumerate(frames) if _module_of(frame).startswith("warmjit")]
    return filter(None, map(module_being_imported, frames[: max(ours, default=0)]))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _take(lock: Any) -> bool:
    if lock is None:
        return True
    is_taken: bool = lock.acquire(blocking=False)
    if is_taken:
        _held.append(lock)
    return is_taken


def _release_locks() -> None:
    while _held:
        _held.pop().release()


def _finish() -> None:
    global _has_waited
    if _gate._is_owned():  # A handler that is registered during a fork runs only after it.
        _has_waited = False
        _importing.clear()
        _release_locks()
        _gate.release()


def _start_child() -> None:
    global generation
    generation += 1
    if not _take(compiler.compile_lock()):
        compiler.abandon_compile()
    _abandon_imports()
    _finish()


def _abandon_imports() -> None:
    """Let modules be imported again, although threads that are gone were importing them."""
    locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
    for name, reference in locks.copy().items():
        is_ours = getattr(reference(), "owner", None) == _thread.get_ident()
        if not is_ours and (name in _importing or name.partition(".")[0] in _NEEDED):
            locks.pop(name, None)
            if is_initializing(sys.modules.get(name)):
                for each in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
                    del sys.modules[each]


register()
