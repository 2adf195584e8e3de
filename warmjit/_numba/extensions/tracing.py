"""Reports the calls of foreign code that one thread makes, at the least cost that Python allows.

From Python 3.12 on, `sys.monitoring` stops reporting numba's own functions after their first call,
so it costs little and stays on. Before that, a tracer slows every call, so it can be paused.
"""

from __future__ import annotations

import _thread
import builtins
import functools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from warmjit._numba.extensions import purity

#: The ids of `sys.monitoring` that Python does not set aside for a kind of tool.
_TOOLS = (3, 4)


class Tracer:
    """Calls back for foreign code that starts to run on this thread, or that unpickles a global."""

    def __init__(
        self, on_call: Callable[[FrameType], bool], on_unpickle: Callable[[FrameType, str], None]
    ) -> None:
        """`on_call` returns whether it wants to hear of further calls of the same code."""
        self._on_call, self._on_unpickle = on_call, on_unpickle
        self._thread = _thread.get_ident()
        #: The code that needs no more reports, by its id.
        self._done: dict[int, CodeType] = {}
        self._remove: Callable[[], None] | None = None
        self._can_pause = False
        #: Python's `__import__` and the hook that has taken its place, once there is one.
        self._importers: tuple[Any, Any] | None = None

    def start(self) -> bool:
        """Turn the reports on. Return False if other tools have taken every means to get them."""
        if self._remove is None:
            self._remove = self._monitor() or self._trace()
        return self._remove is not None

    def pause(self) -> None:
        """Turn the reports off, if that is cheaper than leaving them on."""
        if self._can_pause:
            self._stop_calls()

    def report_unpickling(self) -> None:
        """Call `on_unpickle` with each foreign module that a pickle names, until `stop`."""
        if self._importers:
            return
        original = builtins.__import__

        def hook(name: str, *args: Any, **kwargs: Any) -> Any:
            # C code gives a list of names, and an `import` statement a tuple or None.
            if args[2:3] == ([],) and _thread.get_ident() == self._thread:
                if purity.is_foreign_code({"__name__": name}):
                    self._on_unpickle(sys._getframe(1), name)
            return original(name, *args, **kwargs)

        self._importers, builtins.__import__ = (original, hook), hook

    def stop(self) -> None:
        """Turn all reports off."""
        self._stop_calls()
        if self._importers and builtins.__import__ is self._importers[1]:
            builtins.__import__ = self._importers[0]

    def _stop_calls(self) -> None:
        if self._remove:
            self._remove()
            self._remove = None

    def _report(self, frame: FrameType) -> None:
        if not purity.is_foreign_code(frame.f_globals) or not self._on_call(frame):
            self._done[id(frame.f_code)] = frame.f_code

    def _monitor(self) -> Callable[[], None] | None:
        monitoring: Any = getattr(sys, "monitoring", None)
        free = (tool for tool in _TOOLS if monitoring and monitoring.get_tool(tool) is None)
        if (tool := next(free, None)) is None:
            return None

        def on_start(code: CodeType, _: int) -> Any:
            if id(code) not in self._done:
                frame = sys._getframe(1)
                if not purity.is_foreign_code(frame.f_globals):
                    return monitoring.DISABLE
                if _thread.get_ident() == self._thread:
                    self._report(frame)
            return None

        def remove() -> None:
            monitoring.set_events(tool, 0)
            monitoring.register_callback(tool, monitoring.events.PY_START, None)
            monitoring.free_tool_id(tool)

        monitoring.use_tool_id(tool, "warmjit")
        monitoring.register_callback(tool, monitoring.events.PY_START, on_start)
        monitoring.set_events(tool, monitoring.events.PY_START)
        return remove

    def _trace(self) -> Callable[[], None] | None:
        done, report = self._done, self._report

        def on_event(frame: FrameType, event: str, _: object) -> None:
            if id(frame.f_code) not in done and event == "call":
                report(frame)

        # A tracer costs less than a profiler. But one that is already set may be written in C, and
        # then could not be put back.
        if sys.gettrace() and sys.getprofile():
            return None
        install: Any = sys.setprofile if sys.gettrace() else sys.settrace
        self._can_pause = not hasattr(sys, "monitoring")
        install(on_event)
        return functools.partial(install, None)
