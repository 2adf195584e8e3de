"""Compiles several specializations of one function at the same time.

NVRTC runs without the GIL, so CUDA needs only threads. numba and the compiler for Vulkan are mostly
Python, so they need worker processes. This thread compiles too, and so waits for none to start.
"""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, cast

from warmjit._api.workers import process
from warmjit._base.errors import CompileError, CompileForbidden
from warmjit._base.settings import current
from warmjit._engine import pipeline
from warmjit._engine.specialization import Specialization, compile_and_store, find
from warmjit._engine.table import Slot, SpecializationTable, TableOwner
from warmjit._program.request import Call, LaunchContext

#: Each worker for the CPU takes about 200 MB.
_MAX_WORKERS, _MAX_THREADS = 7, 15
#: With fewer builds for each worker, this thread would be done before the workers had started.
_BUILDS_PER_WORKER = 2


class _Build:
    """One specialization to make."""

    def __init__(self, table: SpecializationTable, call: Call) -> None:
        self.table, self.call = table, call
        slot = Slot(table.function, table.family, call)
        self.slot = table.memo.slots.setdefault(slot.identity, slot)
        self.result: Specialization | Exception | None = None
        #: What a worker has sent back.
        self.built: Sequence[Any] = ()

    def take(self, *steps: pipeline.Step) -> None:
        """Run steps of a lookup, unless there is a result already."""
        try:
            found = self.result or pipeline.fill(
                self.table.memo, self.slot, steps, self.call.context
            )
        except CompileForbidden:
            raise
        except CompileError as error:
            found = error
        if isinstance(found, Specialization) and found.needs_literals:
            found = CompileError(f"it needs `{found.needs_literals[0]}` to be in `specialize`.")
        self.result = found


def build_all(
    table: SpecializationTable,
    examples: Sequence[tuple[Sequence[Any], LaunchContext]],
    cores: int,
    on_progress: Callable[[int], None],
) -> list[Specialization | Exception]:
    """Return the specialization for each example, or the error of its compile."""
    if examples and (nested := table.for_closure_in(examples[0][0])):
        table = nested
    builds = [_Build(table, table.binder.call(*each)) for each in examples]
    for each in builds:  # This takes the snapshots, so that no other thread reads the globals.
        each.take(find)
    waiting = collections.deque(each for each in builds if each.result is None)
    with _helpers(waiting, cores):
        for each in _taken(waiting.popleft):
            each.take(find, compile_and_store)
            on_progress(sum(bool(x.result or x.built) for x in builds))
    for each in builds:
        each.take(process.installing(each.built), find, compile_and_store)
    return [cast(Specialization | Exception, each.result) for each in builds]


def _taken(take: Callable[[], _Build]) -> Any:
    """Yield builds from a queue that other threads take from too, until it is empty."""
    with contextlib.suppress(IndexError):
        while True:
            yield take()


@contextlib.contextmanager
def _helpers(waiting: collections.deque[_Build], cores: int) -> Any:
    """Have threads or workers take from the end of a queue. On leaving, wait for their builds."""
    is_cuda = bool(waiting) and waiting[0].slot.target.name == "cuda"
    if is_cuda:
        count = min(cores - 1, _MAX_THREADS, len(waiting) - 1)
    elif all(process.is_portable(each.slot) for each in waiting):
        count = min(cores - 1, _MAX_WORKERS, (len(waiting) - 1) // _BUILDS_PER_WORKER)
    else:
        count = 0
    helpers = [_Helper(waiting, None if is_cuda else process.Worker()) for _ in range(count)]
    try:
        with contextlib.suppress(RuntimeError):  # The system allows no more threads.
            for each in helpers:
                each.start()
        yield
        for each in helpers:
            with each.building:
                pass
    finally:
        waiting.clear()
        for each in helpers:
            each.close()


class _Helper(threading.Thread):
    """A thread that compiles builds, or has its worker do so. What it fails at is left undone."""

    def __init__(self, waiting: collections.deque[_Build], worker: process.Worker | None) -> None:
        super().__init__(name="warmjit", daemon=True)
        self._waiting, self._worker = waiting, worker
        self._backend = waiting[0].slot.target.name
        #: It is held from taking a build until that is done.
        self.building = threading.Lock()

    def run(self) -> None:
        """Take builds until there are none."""
        with contextlib.suppress(Exception), contextlib.closing(self):
            if self._worker:
                self._worker.start(self._backend)
            while True:
                with self.building:
                    self._build(self._waiting.pop())

    def close(self) -> None:
        """End the worker, so that it takes no time from the trials."""
        if self._worker:
            self._worker.close()

    def _build(self, build: _Build) -> None:
        if self._worker is None:
            build.take(find, compile_and_store)
        else:
            owner = cast(TableOwner, build.table.function.wrapper)
            build.built = self._worker.build(process.task_for(owner, build.call, current()))
