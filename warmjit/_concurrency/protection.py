"""Runs compiles, and the imports of compilers, such that no fork or signal cuts them short.

numba cannot recover from an exception at an arbitrary point: it may keep a half-imported module, a
half-filled registry or a lock. So Ctrl-C is held back until a point at which compile errors are
raised too.
"""

from __future__ import annotations

import logging  # noqa: F401 - See the call of `register` below.
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from warmjit._concurrency import forks
from warmjit._concurrency.single_flight import holds_compiler_lock

_Result = TypeVar("_Result")
#: The signals whose handlers commonly raise an exception.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)
]
_COMPILERS = ("numba", "llvmlite", "warmjit")
#: An exception in these modules, or in what they call, would leave a lock held.
_FRAGILE = ("llvmlite.binding.ffi", "numba.core.event")
#: A signal that comes again after this many seconds is handled at once, in case numba is stuck.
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
            for number in self._handlers:
                signal.signal(number, self._receive)
            _state.signals = self
            return _compile(work, *args)
        finally:
            _state.signals = None
            for number, handler in self._handlers.items():
                if signal.getsignal(number) == self._receive:  # Or the work has set another.
                    signal.signal(number, handler)
            self._run_handlers()
            if self.error:
                raise self.error from None

    def deliver(self) -> None:
        """Run the handlers of the signals that were held back. Raises Interrupted."""
        self._run_handlers()
        if self.error:
            raise Interrupted

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if _state.signals is not self:  # The work has just ended, or has not begun.
            self._handlers[number](number, frame)
            return
        waited = time.monotonic() - self.pending.setdefault(number, time.monotonic())
        if _may_raise_at(frame, even_in_compiler=waited > _PATIENCE):
            self.deliver()

    def _run_handlers(self) -> None:
        while self.pending:
            number, _ = self.pending.popitem()
            try:
                self._handlers[number](number, sys._getframe())
            except BaseException as error:
                self.error = error
                vars(error)[_MARK] = True


class _State(threading.local):
    signals: _Signals | None = None


_state = _State()


def protected(work: Callable[..., _Result], *args: Any) -> _Result:
    """Call `work`. Another thread's fork waits for it, and signals wait for a `checkpoint`."""
    if any(frame.f_code is _compile.__code__ for frame in forks.stack(sys._getframe())):
        return work(*args)
    if not holds_compiler_lock():
        forks.wait_for_fork()
    if threading.current_thread() is threading.main_thread():
        return _Signals().run(work, *args)
    return _compile(work, *args)


def checkpoint() -> None:
    """Handle the signals that were held back. Call it where the compiler may fail anyway."""
    signals = _state.signals
    if signals and (signals.pending or signals.error):
        if _may_raise_at(sys._getframe(), even_in_compiler=True):
            signals.deliver()


def is_from_signal(error: BaseException) -> bool:
    """Tell whether a signal's handler has raised this. Then it is no fault of the cache's."""
    return _MARK in vars(error)


def _compile(work: Callable[..., _Result], *args: Any) -> _Result:
    """This frame marks a thread's stack as that of protected work."""
    return work(*args)


def _may_raise_at(frame: FrameType | None, even_in_compiler: bool) -> bool:
    """Tell whether an exception is safe here: in the user's own code, such as an overload.

    With `even_in_compiler`, it is enough that no import is under way and no lock is changing hands.
    """
    packages: list[str] = []
    for each in forks.stack(frame):
        if each.f_code is _compile.__code__:
            innermost = next((p for p in packages if p not in sys.stdlib_module_names), "warmjit")
            return even_in_compiler or innermost not in _COMPILERS
        module = str(each.f_globals.get("__name__", "numba"))
        if forks.module_being_imported(each) or module in _FRAGILE:
            break
        packages.append(module.partition(".")[0])
    return False


forks.COMPILING.add(_compile.__code__)
# A fork takes logging's lock, which a compile needs. So it must wait for compiles before that.
forks.register()
