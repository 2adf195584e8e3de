"""Answers a call that has a new constant with unspecialized code, while a worker builds its own.

That code is used only where the compiler has proved that it gives the same results, and only if it
was made from the same globals as the specialization will be. So no answer depends on timing.
"""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

from warmjit._api.workers import process
from warmjit._base.errors import (
    CompileError,
    ConfigError,
    caller,
    message,
    warn_nonfatal,
    warn_once,
)
from warmjit._base.protection import protected
from warmjit._base.settings import current
from warmjit._cache.key import digest
from warmjit._cache.remote.failures import TransportError
from warmjit._engine import pipeline
from warmjit._engine.binding import Binder
from warmjit._engine.lookup import Lookup, Trace
from warmjit._engine.specialization import Specialization, compile_and_store, find
from warmjit._engine.table import Memo, Slot, SpecializationTable, TableOwner
from warmjit._program.function import Function
from warmjit._program.request import LaunchContext

MAX_QUEUED = 128
#: After so many workers have failed in a row, no more are started.
_MAX_FAILURES = 3
_NICENESS = 10


class _Task(NamedTuple):
    """A specialization that calls are waiting for."""

    memo: Memo
    token: Hashable
    #: It holds the snapshot of the globals that the first such call saw.
    slot: Slot
    context: LaunchContext


def defer(
    table: SpecializationTable,
    token: Hashable,
    slot: Slot,
    bound: Sequence[Any],
    context: LaunchContext,
) -> tuple[Specialization, Binder] | None:
    """Return unspecialized code for a call, or None if the call is to find or compile its own."""
    memo, function, settings = table.memo, table.function, current()
    if settings.forbid_compile or settings.verify or process.IS_WORKER:
        return None
    slot = memo.slots.setdefault(slot.identity, slot)
    if pipeline.fill(memo, slot, [_find_on_this_machine], context):
        return None
    assert slot.request is not None
    if reason := slot.request.uncacheable_reason:
        _warn_of_waiting(function, f"it cannot be cached, as {reason}")
        return None
    binder = table.binder.with_dynamic(tuple(spec.text for spec in function.specs))
    generic = _unspecialized(table, binder, digest(slot.request.program.parts()), bound, context)
    if generic is None:
        return None
    memo.deferred[token] = generic, binder
    if not _queue.add(_Task(memo, token, slot, context)):
        del memo.deferred[token]  # So a later call asks again.
    return generic, binder


def _find_on_this_machine(lookup: Lookup, trace: Trace) -> Specialization | None:
    """Search all but the remote, which a call must not wait for."""
    return find(lookup._replace(settings=lookup.settings._replace(remote=None)), trace)


def _unspecialized(
    table: SpecializationTable,
    binder: Binder,
    globals_read: str,
    bound: Sequence[Any],
    context: LaunchContext,
) -> Specialization | None:
    """Return the code that takes all constants as arguments, or None after a warning."""
    function, known = table.function, table.memo.unspecialized
    try:
        key = binder.dynamic, binder.token(bound, context), globals_read
    except CompileError as error:
        _warn_of_waiting(function, _reason_in(error))
        return None
    if key not in known:
        slot, found = Slot(function, table.family, binder.call(bound, context)), None
        try:
            found = slot.lock.run(pipeline.find_or_compile, slot, slot.call, current())
            if found and found.needs_literals:
                raise CompileError(f"numba needs the value of `{found.needs_literals[0]}`")
        except CompileError as error:
            # The call's own compile may fail too, and its error is then all that the user needs.
            steps = find, compile_and_store
            own = Slot(function, table.family, table.binder.call(bound, context))
            pipeline.fill(table.memo, own, steps)
            _warn_of_waiting(function, _reason_in(error))
            found = None
        known[key] = found
    return known[key]


def _reason_in(error: CompileError) -> str:
    from warmjit._specialize.narrowing import WouldDiffer

    if isinstance(error, WouldDiffer):
        return (
            "generic code could give other results, as with `fastmath` or branches of other types"
        )
    return f"generic code does not compile: {str(error).splitlines()[0].rstrip('.')}"


def _warn_of_waiting(function: Function, reason: str) -> None:
    what = (
        f"calls of `{function.name}` with new constants wait for their compiles, because {reason}."
    )
    fix = "remove that cause, or drop `background=True`."
    warn_once(("background", function.where), message(function.where, what, fix))


class _Queue:
    """The tasks of all functions. One thread at a time hands them to one worker, in order."""

    def __init__(self) -> None:
        #: The first is the one being built.
        self._tasks: collections.deque[_Task] = collections.deque()
        self._failures = 0
        self.reset()

    def reset(self) -> None:
        """Forget the thread and the worker, which a forked child does not have."""
        self._lock, self._is_running = threading.Lock(), False
        self._worker: process.Worker | None = None
        self._idle = threading.Event()
        self._idle.set()

    def add(self, task: _Task) -> bool:
        """Queue a task, and return True, unless the queue is full."""
        if has_room := len(self._tasks) < MAX_QUEUED:
            self._tasks.append(task)
        protected(self._resume)
        return has_room

    def wait(self, timeout: float | None) -> bool:
        """Wait until no task is left, and return whether that is so."""
        protected(self._resume)
        return self._idle.wait(timeout)

    def _resume(self) -> None:
        with self._lock:
            if self._tasks and not self._is_running:
                try:
                    threading.Thread(target=self._run, name="warmjit", daemon=True).start()
                except RuntimeError:  # The program is ending, or may have no more threads.
                    return
                self._is_running = True
                self._idle.clear()

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._tasks:
                    self._is_running = False
                    self._idle.set()
                    return
            task = self._tasks[0]
            try:
                self._build(task)
            except Exception as error:
                _warn_of_failure(task.slot.function, error)
            self._tasks.popleft()
            del task

    def _build(self, task: _Task) -> None:
        memo, token, slot, context = task
        owner = cast(TableOwner, slot.function.wrapper)
        found = pipeline.fill(memo, slot, [find], context)
        if found is None:
            data = process.task_for(owner, slot.call._replace(context=context), current())
            built = self._on_worker(data, slot.target.name)
            found = pipeline.fill(memo, slot, [process.installing(built)], context)
        if found is None:
            raise TransportError("what it built does not serve this process")
        found.load()
        memo.by_token[token] = found
        memo.deferred.pop(token, None)
        owner._forget_fast_path()

    def _on_worker(self, task: bytes, target: str) -> Sequence[Any]:
        """Have the worker build a task. One that has ended is replaced, as an idle one does end."""
        if self._worker:
            try:
                return self._worker.build(task)
            except TransportError:
                self._worker.close()
        if self._failures >= _MAX_FAILURES:
            raise TransportError("it keeps failing")
        self._failures += 1
        self._worker, worker = None, process.Worker()
        try:
            worker.start(target, _NICENESS)
            built = worker.build(task)
        except TransportError:
            worker.close()
            raise
        self._worker, self._failures = worker, 0
        return built


def _warn_of_failure(function: Function, error: Exception) -> None:
    cause = str(error) if isinstance(error, TransportError) else repr(error)
    what = (
        f"the worker could not build `{function.name}` ({cause}), so calls go on with generic code."
    )
    fix = "keep its extensions in modules that can be imported, or drop `background=True`."
    warn_nonfatal(("background worker", function.where), message(function.where, what, fix))


_queue = _Queue()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queue.reset)


def wait(timeout: float | None = None) -> bool:
    """Wait for the specializations that are being built in the background.

    A program that ends drops those that are unfinished, so call this first to have them cached.

    Args:
        timeout: The most seconds to wait, or None for no limit.

    Returns:
        Whether none is left. Later calls then run their own specializations.

    Raises:
        ConfigError: `timeout` is no number of seconds.
    """
    is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
    if timeout is not None and not (is_number and timeout >= 0):
        what = f"`timeout` cannot be {timeout!r}."
        raise ConfigError(message(caller(), what, "pass a number of seconds, or None."))
    return _queue.wait(timeout and min(timeout, threading.TIMEOUT_MAX))
