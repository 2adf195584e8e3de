"""Stands in for a program's signal handlers for a while, and leaves them as they were.

A signal has two handlers. The operating system calls a C function, which is usually Python's own.
That function only sets a flag, and the main thread later calls the Python handler. This module
replaces Python handlers alone. The C function and its flags may be someone else's, such as those of
`faulthandler.register`, of `signal.siginterrupt` or of a program that embeds Python.
"""

from __future__ import annotations

import _thread
import ctypes
import os
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import signal
else:  # The wrappers in `signal` try to make an enum of each result, which every lookup would pay.
    import _signal as signal

Handler = Callable[[int, FrameType | None], Any]

#: The signals whose handlers commonly raise an exception.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)
]
#: Space for a `struct sigaction`, which we only copy. It has 152 bytes on Linux.
_Disposition = ctypes.c_uint64 * 64
_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *args: -1


class Interceptor:
    """Sends the signals that have Python handlers to one function, between two calls.

    Python runs handlers only on the main thread, so on any other thread this does nothing.
    """

    def __init__(self) -> None:
        numbers = _SIGNALS if _runs_handlers() else []
        handlers = {number: signal.getsignal(number) for number in numbers}
        #: The program's own handler of each signal that is intercepted.
        self.handlers = {number: each for number, each in handlers.items() if callable(each)}

    def install(self, receive: Handler) -> None:
        """Have `receive` called in the place of each handler."""
        for number in self.handlers:
            _set_python_handler(number, receive)

    def uninstall(self, receive: Handler) -> None:
        """Put back each handler, unless the program has set another in the meantime."""
        # A handler that is back can raise and end this loop. So SIGINT, the likeliest, comes last.
        for number, handler in reversed(self.handlers.items()):
            if signal.getsignal(number) == receive:
                _set_python_handler(number, handler)


class _Flags:
    """`_FLAGS[number]` sets the flag of a signal, as the signal's arrival would.

    Python checks those flags after each call, but not after a subscript. So a handler that ends
    with this expression is called again at the next check in the code that it interrupted.
    """

    __getitem__ = staticmethod(_thread.interrupt_main)


_FLAGS: Any = _Flags()


class PostponedError:
    """Catches what signal handlers raise during a call, and raises it where the call returns.

    This serves calls such as `os.fork`, which run Python hooks and ignore the hooks' exceptions.
    The handlers themselves run at once.
    """

    def __init__(self, caller: FrameType) -> None:
        self._caller, self._instruction = caller, caller.f_lasti
        self._interceptor = Interceptor()
        #: The last signal whose handler has raised, and the exception.
        self._caught: tuple[int, BaseException] | None = None
        #: That signal's Python handler, while `_raise_in_caller` has its place.
        self._replaced: Any = None

    @property
    def is_on_main_thread(self) -> bool:
        """Whether the call is on the main thread, and the program has handlers that could raise."""
        return bool(self._interceptor.handlers)

    @property
    def is_pending(self) -> bool:
        """Whether a handler has raised an exception."""
        return self._caught is not None

    def start(self) -> None:
        """Begin to catch the handlers' exceptions."""
        self._interceptor.install(self._catch)

    def cancel(self) -> None:
        """Stop catching exceptions, and raise none."""
        self._interceptor.uninstall(self._catch)

    def finish(self) -> None:
        """Stop catching exceptions. If there was one, the caller gets it once the call returns."""
        if not self.is_pending:
            self.cancel()
        if self._caught:  # A signal may also have come during `cancel`.
            number = self._caught[0]
            self._replaced = signal.getsignal(number)
            _set_python_handler(number, self._raise_in_caller)
            _FLAGS[number]

    def _catch(self, number: int, frame: FrameType | None) -> None:
        try:
            self._interceptor.handlers[number](number, frame)
        except BaseException as error:
            self._caught = number, error

    def _raise_in_caller(self, number: int, frame: FrameType | None) -> None:
        """Handle a signal by raising the exception, or inside the call by signalling again."""
        is_below_caller = frame is not self._caller and self._caller in stack(frame)
        if is_below_caller and self._caller.f_lasti == self._instruction:
            _FLAGS[number]
            return
        assert self._caught
        _set_python_handler(number, self._replaced)
        self.cancel()
        raise self._caught[1]


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and then its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def _runs_handlers() -> bool:
    """Whether this is the thread on which Python runs signal handlers.

    `threading.main_thread` can be wrong: it is whichever thread first imported `threading`.
    """
    try:
        signal.signal(signal.SIGINT, None)  # Python checks the thread before it refuses None.
    except (TypeError, ValueError) as error:
        return isinstance(error, TypeError)
    return True


def _set_python_handler(number: int, handler: Any) -> None:
    """Replace a signal's Python handler, and keep its C handler, flags and mask.

    `signal.signal` resets those, so Python's own are in force until the next line restores them.
    """
    disposition = _Disposition()
    is_saved = _sigaction(number, None, disposition) == 0
    try:
        signal.signal(number, handler)
    finally:  # No handler can raise between the start of this block and the end of its call.
        if is_saved:
            _sigaction(number, disposition, None)
