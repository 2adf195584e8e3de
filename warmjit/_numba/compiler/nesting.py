"""Compiles a chain of calls of any length on a stack of bounded depth.

numba compiles a callee in the middle of typing its caller, at some fifty Python frames a call. A
program that calls its functions from the bottom up never nests deeply under numba. Under warmjit
those calls may have been hits, which leaves the whole chain to one compile. So when the stack grows
too deep we unwind it, compile a function from the middle of the chain first, and start again.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from warmjit._numba.thread_state import temporarily


@dataclass(frozen=True)
class Task:
    """The compile of one function for one signature."""

    key: Hashable
    run: Callable[[], Any]
    #: Whether it can run before its callers. A recursive function is typed together with them.
    may_go_first: bool


class _GoFirst(BaseException):
    """Unwinds the compiles under way, so that the task in `args` can run before them.

    It is no Exception, because numba would take that for a type error.
    """


class _Chain:
    """The compiles that one outermost compile has led to."""

    def __init__(self, max_depth: int) -> None:
        self._max_depth = max_depth
        self._stack: list[Task] = []
        #: What each task that went first has raised, or None.
        self._errors: dict[Hashable, Exception | None] = {}

    def run_outermost(self, task: Task) -> Any:
        """Run a task. Whenever another must go first, run that one and then start again."""
        waiting: list[Task] = []
        while True:
            try:
                result = self.run_nested(task)
                if not waiting:
                    return result
            except _GoFirst as request:
                waiting.append(task)
                task = request.args[0]
                self._errors[task.key] = None
                continue
            except Exception as error:
                if not waiting:
                    raise
                self._errors[task.key] = error  # Its caller may be able to do without it.
            task = waiting.pop()

    def run_nested(self, task: Task) -> Any:
        """Run a task inside those under way, or raise _GoFirst if they are too many."""
        if error := self._errors.get(task.key):
            raise error
        if len(self._stack) >= self._max_depth:
            for middle in self._stack[self._max_depth // 2 :]:
                if middle.may_go_first and middle.key not in self._errors:
                    raise _GoFirst(middle)
        self._stack.append(task)
        try:
            return task.run()
        finally:
            self._stack.pop()


class _CurrentChain(threading.local):
    """The chain of compiles that is under way on each thread."""

    chain: _Chain | None = None


_thread = _CurrentChain()


def run(task: Task, max_depth: int) -> Any:
    """Run a compile, such that at most about `max_depth` compiles are nested at any time."""
    if _thread.chain:
        return _thread.chain.run_nested(task)
    with isolated():
        _thread.chain = _Chain(max_depth)
        return _thread.chain.run_outermost(task)


def isolated() -> contextlib.AbstractContextManager[None]:
    """Keep the compiles in the block from unwinding those that are under way around it."""
    return temporarily(_thread, "chain", None)
