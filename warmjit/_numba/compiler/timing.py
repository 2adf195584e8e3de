"""Follows numba's own events, to tell a watch which phase and callee a compile is in."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import event
from numba.core.registry import cpu_target

from warmjit._base import timeline

#: What is compiled from these files is numba's own vocabulary, and no callee.
_NUMBAS = (os.path.join(os.path.dirname(numba.__file__), ""), "<string>")
_Step = tuple[str | None, str | None]


class _Follower(event.Listener):  # type: ignore[misc]
    def __init__(self, own: timeline.Timeline, step: Callable[[Any], _Step]) -> None:
        self._watch, self._step = own, step
        self._depths: list[int] = []

    def on_start(self, started: Any) -> None:
        if timeline.current() is self._watch:
            self._depths.append(self._watch.push(*self._step(started.data)))

    def on_end(self, ended: Any) -> None:
        # numba can skip a listener while another thread removes one, so a start may be missing.
        if timeline.current() is self._watch and self._depths:
            self._watch.back_to(self._depths.pop())


@contextlib.contextmanager
def followed(root: Any) -> Iterator[None]:
    """`root` is what the decorator made of the function that is being compiled."""
    own = timeline.current()
    if own is None:
        yield
        return

    def function(data: Any) -> _Step:
        dispatcher = data["dispatcher"]
        original = getattr(dispatcher, "original", None) or dispatcher
        py_func = getattr(dispatcher, "py_func", None)
        if original is root:
            return "infer", ""
        if py_func is None or py_func.__code__.co_filename.startswith(_NUMBAS):
            return "infer", None
        return "infer", getattr(original, "__name__", py_func.__name__)

    def compiler_pass(data: Any) -> _Step:
        is_late = data["name"].startswith(("native_", "nopython_backend", "object_mode_back"))
        return "codegen" if is_late else "infer", None

    steps = {"compile": function, "run_pass": compiler_pass, "llvm_lock": lambda _: ("llvm", None)}
    with timeline.span("import"):  # numba imports most of itself at its first compile.
        cpu_target.typing_context.refresh()
        cpu_target.target_context.refresh()
    with contextlib.ExitStack() as stack:
        for kind, step in steps.items():
            stack.enter_context(event.install_listener(f"numba:{kind}", _Follower(own, step)))
        yield
