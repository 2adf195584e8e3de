"""Runs lookups, loads and compiles such that no fork or signal cuts them short.

An exception at an arbitrary point could leave a half-imported module, a half-filled registry or a
held lock, in numba or in warmjit. So Ctrl-C is held back until the work ends, waits for something,
or comes to a point at which the compiler could fail anyway.
"""

from __future__ import annotations

import _thread
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from warmjit._base import forks

_Result = TypeVar("_Result")
#: The signals whose handlers commonly raise an exception.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)
]
#: Code in any other package, apart from the standard library, counts as the user's own.
_TOOLCHAIN = ("numba", "llvmlite", "numpy", "warmjit", "diskcache")
#: A signal that comes again after this many seconds is handled at once, in case the work is stuck.
_PATIENCE = 3.0
_MARK = "_warmjit_from_signal"


class Interrupted(BaseException):
    """Carries a signal handler's exception through numba, which would take it for a type error."""


class _Signals:
    """Takes the place of the main thread's signal handlers during protected work."""

    def __init__(self) -> None:
        handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._handlers = {number: each for number, each in handlers.items() if callable(each)}
        #: When each signal that is held back first came.
        self.pending: dict[int, float] = {}
        #: What a handler has raised.
        self.error: BaseException | None = None

    def run(self, work: Callable[..., _Result], *args: Any) -> _Result:
        try:
            self._install()
            return _run_protected(work, *args)
        finally:
            self._uninstall()

    def deliver(self) -> None:
        """Run the handlers of the signals that were held back. Raises Interrupted."""
        self._run_handlers()
        if self.error:
            raise Interrupted

    def _install(self) -> None:
        try:
            for number in self._handlers:
                signal.signal(number, self._receive)
        except ValueError:  # This is not the main thread, so no handler runs on it.
            self._handlers = {}
        _state.signals = self

    def _uninstall(self) -> None:
        _state.signals = None
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._receive:  # Or the work has set another.
                signal.signal(number, handler)
        self._run_handlers()
        if self.error:
            raise self.error from None

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if _state.signals is not self:  # The work has just ended, or has not begun.
            self._handlers[number](number, frame)
            return
        waited = time.monotonic() - self.pending.setdefault(number, time.monotonic())
        if _may_raise_at(frame, even_in_toolchain=waited > _PATIENCE):
            self.deliver()

    def _run_handlers(self) -> None:
        while self.pending:
            number, _ = self.pending.popitem()
            try:
                self._handlers[number](number, sys._getframe())
            except BaseException as error:
                self.error = error
                vars(error)[_MARK] = True


class _State(_thread._local):
    signals: _Signals | None = None
    is_protected = False


_state = _State()


def protected(work: Callable[..., _Result], *args: Any) -> _Result:
    """Call `work`. Another thread's fork waits for it, and signals wait for a `checkpoint`."""
    if _state.is_protected:
        return work(*args)
    _wait_for_fork()
    return _run_protected(work, *args) if _state.signals else _Signals().run(work, *args)


def unprotected(work: Callable[..., _Result], *args: Any) -> _Result:
    """Within protected work, call something that may take long and that can be cut short."""
    was_protected, _state.is_protected = _state.is_protected, False
    try:
        checkpoint()
        return work(*args)
    finally:
        _state.is_protected = was_protected
        if was_protected:
            _wait_for_fork()


def checkpoint() -> None:
    """Handle the signals that were held back. Call it where the work may fail anyway."""
    signals = _state.signals
    if signals and (signals.pending or signals.error):
        if _may_raise_at(sys._getframe(), even_in_toolchain=True):
            signals.deliver()


def is_from_signal(error: BaseException) -> bool:
    """Tell whether a signal's handler has raised this. Then it is no fault of the cache's."""
    return _MARK in vars(error)


def holds_compiler_lock() -> bool:
    """Tell whether this thread holds numba's compiler lock, as it does inside an overload."""
    return forks.compiler.is_compiling()


def compiler_lock() -> Any:  # MOVED to warmjit._numba
    """Return `warmjit._numba.compiler_lock()`."""
    return sys.modules["warmjit._numba"].compiler_lock()


def _run_protected(work: Callable[..., _Result], *args: Any) -> _Result:
    _state.is_protected = True
    try:
        return work(*args)
    finally:
        _state.is_protected = False


def _wait_for_fork() -> None:
    if not holds_compiler_lock():  # Otherwise the fork is waiting for this thread.
        forks.wait_for_fork()


def _may_raise_at(frame: FrameType | None, even_in_toolchain: bool) -> bool:
    """Tell whether an exception is safe here: in a wait, or in user code such as an overload.

    With `even_in_toolchain`, it is enough that no import is under way and no lock changes hands.
    """
    packages: list[str] = []
    for each in forks.stack(frame):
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


forks.MARKERS.update({_run_protected.__code__: True, unprotected.__code__: False})
