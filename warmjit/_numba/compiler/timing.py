"""Turns numba's events into spans of the timeline, which show a compile's phases and callees."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import event
from numba.core.registry import cpu_target

from warmjit._base import timeline

#: What is compiled from these files is part of numba, and is not shown as a callee.
_NUMBA_FILES = (os.path.join(os.path.dirname(numba.__file__), ""), "<string>")
#: The phase and the function of a span. None leaves either as it is in the enclosing span.
_Label = tuple[str | None, str | None]


class _SpanListener(event.Listener):  # type: ignore[misc]
    """Opens a span for each event of one kind. It ignores the events of other threads."""

    def __init__(self, current: timeline.Timeline, label: Callable[[Any], _Label]) -> None:
        self._timeline, self._label = current, label
        self._depths: list[int] = []

    def on_start(self, started: Any) -> None:
        """Open the event's span."""
        if timeline.current() is self._timeline:
            self._depths.append(self._timeline.push(*self._label(started.data)))

    def on_end(self, ended: Any) -> None:
        """Close the event's span."""
        # numba can skip a listener while another thread removes one, so a start may be missing.
        if timeline.current() is self._timeline and self._depths:
            self._timeline.back_to(self._depths.pop())


@contextlib.contextmanager
def timed(root: Any) -> Iterator[None]:
    """Record the compiles in the block on this thread's timeline, if it has one.

    `root` is the decorated function that is being compiled. Any other is shown as a callee.
    """
    current = timeline.current()
    if current is None:
        yield
        return

    def function(data: Any) -> _Label:
        dispatcher = data["dispatcher"]
        original = getattr(dispatcher, "original", None) or dispatcher
        py_func = getattr(dispatcher, "py_func", None)
        if original is root:
            return "infer", ""
        if py_func is None or py_func.__code__.co_filename.startswith(_NUMBA_FILES):
            return "infer", None
        return "infer", getattr(original, "__name__", py_func.__name__)

    def compiler_pass(data: Any) -> _Label:
        is_late = data["name"].startswith(("native_", "nopython_backend", "object_mode_back"))
        return "codegen" if is_late else "infer", None

    labels = {"compile": function, "run_pass": compiler_pass, "llvm_lock": lambda _: ("llvm", None)}
    with timeline.span("import"):  # numba imports most of itself at its first compile.
        cpu_target.typing_context.refresh()
        cpu_target.target_context.refresh()
    with contextlib.ExitStack() as stack:
        for kind, label in labels.items():
            stack.enter_context(
                event.install_listener(f"numba:{kind}", _SpanListener(current, label))
            )
        yield
