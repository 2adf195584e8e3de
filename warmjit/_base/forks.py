"""Lets a process fork while its other threads look up, compile or import.

A child has only the thread that forked. The locks of the others stay held in it, and their work
stays half done. So a fork first waits for that work to end, and the child clears away what is left.

A signal whose handler raises, such as Ctrl-C, ends the wait as the timeout does. A hook cannot stop
a fork, so the child is still made, and the parent gets the exception when `os.fork` returns.
"""

from __future__ import annotations

import _thread
import importlib
import os
import sys
import time
from types import FrameType
from typing import Any

from warmjit._base.signals import PostponedError

#: How many seconds a fork waits for other threads. One may be waiting for the thread that forks.
TIMEOUT = 10.0
#: The protected work that is under way, by thread. Threads enter it here themselves, because one
#: cannot safely read another's stack without the GIL.
WORK: dict[int, Work] = {}
#: Locks that are only ever held briefly, and that no other thread may hold during a fork.
LOCKS: list[Any] = []
#: How many forks lie between the first process and this one. A fork may count more than once.
generation = 0

#: The packages that a child may import afresh, whichever thread of its parent was importing them.
_REIMPORTABLE = sys.stdlib_module_names | {"warmjit", "numba", "llvmlite", "scipy"}
#: Weak references to Python's lock for each module that is being imported.
_MODULE_LOCKS: dict[str, Any] = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
#: A fork holds this, so that no new work starts while it waits.
_gate: Any = _thread.RLock()
#: The locks that the fork under way has taken.
_held: list[Any] = []
#: Whether the fork under way has waited. It runs our hooks once for each call of `register`.
_has_waited = False
#: Keeps what signal handlers raise, while the main thread is forking.
_postponed: PostponedError | None = None
#: The identity of that thread.
_postponing_thread = 0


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


class Work:
    """The protected work of the thread that makes this object."""

    def __init__(self) -> None:
        self.thread = _thread.get_ident()
        #: Whether a fork must wait for it, which is so except in its unprotected parts.
        self.is_busy = False
        #: The modules that the program was importing when the work began.
        self.outer_imports = _imports_by_thread().get(self.thread, [])

    def proceed(self) -> None:
        """Wait while another thread is forking, and then make later forks wait."""
        if compiler.is_compiling():  # The fork is waiting for this thread.
            self.is_busy = True
            return
        with _gate:
            self.is_busy = True


def wait_for_fork() -> None:
    """Wait while another thread is forking."""
    if _gate._is_owned():
        return
    try:  # In Python 3.14, a signal's exception at the start of a `with` leaves the lock held.
        _gate.acquire()
    finally:
        try:
            _gate.release()
        except RuntimeError:  # The wait was interrupted.
            pass


def register() -> None:
    """Have our fork hook run before those of all the modules imported so far."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_prepare, after_in_parent=_resume_parent, after_in_child=_start_child
        )


def module_being_imported(frame: FrameType) -> str | None:
    """Return a module's name, if this is the frame in which Python imports that module."""
    code = frame.f_code
    is_import = code.co_name == "_find_and_load" and "importlib" in code.co_filename
    return frame.f_locals["name"] if is_import else None


def is_initializing(module: object) -> bool:
    """Whether some thread is still running a module's body."""
    return bool(getattr(getattr(module, "__spec__", None), "_initializing", False))


def _prepare() -> None:
    """Before a fork, wait until other threads have no work under way, and keep it so."""
    global _has_waited
    if not _gate._is_owned():
        _postpone_errors(sys._getframe().f_back)
    _gate.acquire()
    deadline = time.monotonic() + TIMEOUT
    while not _has_waited and not _stop_others(time.monotonic() > deadline or _is_interrupted()):
        _release_locks()
        time.sleep(0.005)
    _has_waited = True


def _postpone_errors(caller: FrameType | None) -> None:
    """Keep signal handlers from raising inside fork hooks, where Python ignores exceptions."""
    global _postponed, _postponing_thread
    if caller and (postponed := PostponedError(caller)).is_on_main_thread:
        _postponed, _postponing_thread = postponed, _thread.get_ident()
        postponed.start()


def _own_postponed() -> PostponedError | None:
    return _postponed if _postponing_thread == _thread.get_ident() else None


def _is_interrupted() -> bool:
    postponed = _own_postponed()
    return postponed is not None and postponed.is_pending


def _stop_others(is_late: bool) -> bool:
    """Take the locks that a child needs. Return whether the fork may go ahead.

    Past the timeout it waits only for calls into LLVM and NVRTC, whose state no child could repair.
    """
    own = _thread.get_ident()
    others = [work for work in [*WORK.values()] if work.thread != own]
    is_busy = not _take(compiler.compile_lock()) or any(work.is_busy for work in others)
    if is_busy and not is_late:
        return False
    tops = [top for thread, top in sys._current_frames().items() if thread != own]
    is_in_nvrtc = any(_module_of(top).endswith("cuda.nvrtc") for top in tops)
    return not is_in_nvrtc and all(map(_take, [compiler.library_lock(), *LOCKS]))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _take(lock: Any) -> bool:
    """Take a lock for the fork without waiting. Return False if another thread holds it."""
    if lock is None:
        return True
    is_taken: bool = lock.acquire(blocking=False)
    if is_taken:
        _held.append(lock)
    return is_taken


def _release_locks() -> None:
    while _held:
        _held.pop().release()


def _resume_parent() -> None:
    """After a fork, let other threads go on, and pass on what a signal's handler has raised."""
    global _postponed
    _finish()
    if not _gate._is_owned() and (postponed := _own_postponed()):
        _postponed = None
        postponed.finish()


def _finish() -> None:
    """Undo one call of `_prepare`."""
    global _has_waited
    if _gate._is_owned():  # A hook that is registered during a fork runs only after it.
        _has_waited = False
        _release_locks()
        _gate.release()


def _start_child() -> None:
    """Clear away what the parent's other threads left, and give back the signal handlers."""
    global generation, _postponed
    generation += 1
    if not _take(compiler.compile_lock()):
        compiler.abandon_compile()
    _abandon_imports()
    for thread in WORK.keys() - {_thread.get_ident()}:
        del WORK[thread]
    _finish()
    # If another thread forked, the main thread may have been waiting for its turn.
    if _postponed and not _gate._is_owned():
        postponed, _postponed = _postponed, None
        postponed.cancel()


def _abandon_imports() -> None:
    """Let modules be imported again, although threads that are gone were importing them."""
    imports = _imports_by_thread()
    imports.pop(_thread.get_ident(), None)
    for thread, names in imports.items():
        work, is_for_warmjit = WORK.get(thread or 0), False
        for name in names:
            package = name.partition(".")[0]
            is_for_warmjit |= package == "warmjit" or bool(work and name not in work.outer_imports)
            if is_for_warmjit or package in _REIMPORTABLE:
                _abandon_import(name)


def _abandon_import(name: str) -> None:
    _MODULE_LOCKS.pop(name, None)
    if is_initializing(sys.modules.get(name)):
        for each in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
            del sys.modules[each]


def _imports_by_thread() -> dict[int | None, list[str]]:
    """Return the modules whose locks each thread holds, outermost first. Free ones are at None."""
    found: dict[int | None, list[str]] = {}
    for name, reference in _MODULE_LOCKS.copy().items():
        found.setdefault(getattr(reference(), "owner", None), []).append(name)
    return found


register()
