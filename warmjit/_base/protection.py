"""Runs lookups, loads and compiles such that no fork or signal cuts them short.

An exception at an arbitrary point could leave a half-imported module, a half-filled registry or a
held lock, in numba or in warmjit. So Ctrl-C is held back until the work ends, waits for something,
or comes to a point at which the compiler could fail anyway.
"""

from __future__ import annotations

import _thread
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from warmjit._base import forks
from warmjit._base.signals import Interceptor, stack

_Result = TypeVar("_Result")
#: Code in any other package, apart from the standard library, counts as the user's own.
_TOOLCHAIN = ("numba", "llvmlite", "numpy", "warmjit", "diskcache")
#: A signal that comes again after this many seconds is handled at once, in case the work is stuck.
_TIMEOUT = 3.0
#: The attribute that marks an exception as one that a signal's handler has raised.
_MARK = "_warmjit_from_signal"


class Interrupted(BaseException):
    """Carries a signal handler's exception through numba, which would take it for a type error."""


class _HeldSignals:
    """Holds back the main thread's signals during protected work."""

    def __init__(self) -> None:
        self._interceptor = Interceptor()
        #: When each signal that is held back first came.
        self.pending: dict[int, float] = {}
        #: What a handler has raised.
        self.error: BaseException | None = None

    def run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        """Call `work`, and then handle the signals that are still held back."""
        try:
            _state.signals = self
            self._interceptor.install(self._receive)
            return _run_protected(work, *args)
        finally:
            try:
                self._interceptor.uninstall(self._receive)
            finally:
                _state.signals = None
                self._run_handlers()
            if self.error:
                raise self.error from None

    def deliver(self) -> None:
        """Run the handlers of the signals that were held back. Raises Interrupted."""
        self._run_handlers()
        if self.error:
            raise Interrupted

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if _state.signals is not self:  # The work has ended, or is that of a fork's parent.
            self._interceptor.handlers[number](number, frame)
            return
        waited = time.monotonic() - self.pending.setdefault(number, time.monotonic())
        if _may_raise_at(frame, even_in_toolchain=waited > _TIMEOUT):
            self.deliver()

    def _run_handlers(self) -> None:
        while self.pending:
            number, _ = self.pending.popitem()
            try:
                self._interceptor.handlers[number](number, sys._getframe())
            except BaseException as error:
                self.error = error
                vars(error)[_MARK] = True


class _State(_thread._local):
    """What each thread knows about its own protected work."""

    #: The signals that the outermost protected work holds back.
    signals: _HeldSignals | None = None
    #: Whether the thread is in protected work, and not in an `unprotected` part of it.
    is_protected = False


_state = _State()


def protected(work: Callable[..., _Result], *args: Any) -> _Result:
    """Call `work`. Another thread's fork waits for it, and signals wait for a `checkpoint`."""
    if _state.is_protected:
        return work(*args)
    if not holds_compiler_lock():  # Otherwise a fork is waiting for this thread.
        forks.wait_for_fork()  # A signal can end this wait, unlike that in `_run_protected`.
    return _run_protected(work, *args) if _state.signals else _HeldSignals().run(work, *args)


def unprotected(work: Callable[..., _Result], *args: Any) -> _Result:
    """Within protected work, call something that may take long and that can be cut short."""
    was_protected, _state.is_protected = _state.is_protected, False
    paused = forks.WORK.get(_thread.get_ident()) if was_protected else None
    try:
        if paused:
            paused.is_busy = False
        checkpoint()
        return work(*args)
    finally:
        _state.is_protected = was_protected
        if paused:
            paused.proceed()


def checkpoint() -> None:
    """Handle the signals that were held back. Call it where the work may fail anyway."""
    signals = _state.signals
    if signals and (signals.pending or signals.error):
        if _may_raise_at(sys._getframe(), even_in_toolchain=True):
            signals.deliver()


def is_from_signal(error: BaseException) -> bool:
    """Whether a signal's handler raised an exception, which is then no fault of the cache's."""
    return _MARK in vars(error)


def holds_compiler_lock() -> bool:
    """Whether this thread holds numba's compiler lock, as it does inside an overload."""
    return forks.compiler.is_compiling()


def _run_protected(work: Callable[..., _Result], *args: Any) -> _Result:
    """Call `work`. Signals recognize protected work by this frame on the stack."""
    outer = forks.WORK.get(_thread.get_ident())
    own = outer or forks.Work()
    try:
        _state.is_protected = True
        forks.WORK[own.thread] = own
        own.proceed()
        return work(*args)
    finally:
        _state.is_protected = own.is_busy = False
        if not outer:
            forks.WORK.pop(own.thread, None)


def _may_raise_at(frame: FrameType | None, even_in_toolchain: bool) -> bool:
    """Whether an exception is safe in a frame: in a wait, or in user code such as an overload.

    With `even_in_toolchain`, it is enough that no import is under way and no lock changes hands.
    """
    packages: list[str] = []
    for each in stack(frame):
        if forks.compiler.is_fragile(each) or forks.module_being_imported(each):
            break
        if each.f_code is unprotected.__code__ and not _state.is_protected:
            return True
        if each.f_code is _run_protected.__code__:
            innermost = next((p for p in packages if p not in sys.stdlib_module_names), "warmjit")
            return even_in_toolchain or innermost not in _TOOLCHAIN
        # Code whose module has no name was generated by the toolchain.
        packages.append(str(each.f_globals.get("__name__", "warmjit")).partition(".")[0])
    return False
