"""Has an executor's workers compile entries, and stores them here.

A worker gets the function and gives back bytes. So it needs no shared folder, and sees no signing
key. Whatever it cannot build, or builds for another machine, is left for the caller to compile.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, as_completed
from typing import Any, NamedTuple, Protocol

from warmjit._api import pickling
from warmjit._base.errors import CompileError, message, warn_nonfatal
from warmjit._base.settings import Settings, current
from warmjit._cache import entry_file, inventory, tiers
from warmjit._cache.store import store_at
from warmjit._engine import pipeline, uses
from warmjit._engine.specialization import Specialization, compile_and_store, find
from warmjit._engine.table import Slot, TableOwner
from warmjit._program.function import Function
from warmjit._program.request import Call


class Buildable(Protocol):
    @property
    def function(self) -> Function: ...

    def fetch(self, settings: Settings) -> Specialization | None: ...

    def compile(self, settings: Settings) -> Specialization: ...

    def task(self) -> tuple[Callable[..., list[bytes]], Any]:
        """What a worker calls, and its first argument. Then come the CPU level and `sys.path`."""


class Job(NamedTuple):
    jitted: TableOwner
    call: Call

    @property
    def function(self) -> Function:
        return self.jitted._function

    def slot(self) -> Slot:
        return Slot(self.function, self.jitted._table.family, self.call)

    def fetch(self, settings: Settings) -> Specialization | None:
        return pipeline.find_or_compile(self.slot(), self.call, settings, [find])

    def compile(self, settings: Settings) -> Specialization:
        found = pipeline.find_or_compile(self.slot(), self.call, settings, [compile_and_store])
        assert found is not None
        return found

    def task(self) -> tuple[Callable[..., list[bytes]], Any]:
        return _work, _pack(self)


def farm_out(
    jobs: Sequence[Buildable], executor: Executor, settings: Settings
) -> Iterator[tuple[int, Specialization | None]]:
    """Gives the number of each job as it ends, with its entry if that is now in the cache."""
    futures: dict[Future[list[bytes]], int] = {}
    try:
        for number, job in enumerate(jobs):
            try:
                futures[executor.submit(*job.task(), settings.cpu, [*map(str, sys.path)])] = number
            except Exception as error:
                _complain(job, error)
                yield number, None
        for future in as_completed(futures):
            number = futures.pop(future)
            yield number, _collect(jobs[number], future, settings)
    finally:
        for future in futures:
            future.cancel()


def _pack(job: Job) -> tuple[bytes, Call]:
    """The call's values travel with the function, so that their classes stay the function's."""
    call = job.call
    values = [tuple(call.constants.values()), tuple(call.arguments.values()), call.returns]
    names = Call(dict.fromkeys(call.constants), dict.fromkeys(call.arguments), call.dynamic)
    return pickling.dumps(job.jitted, values), names._replace(context=call.context)


def _work(packed: tuple[bytes, Call], cpu: str | None, path: list[str]) -> list[bytes]:
    data, names = packed
    sys.path += [folder for folder in path if folder not in sys.path]
    jitted, (constants, arguments, returns) = pickle.loads(data)
    call = names._replace(
        constants=dict(zip(names.constants, constants, strict=True)),
        arguments=dict(zip(names.arguments, arguments, strict=True)),
        returns=returns,
    )
    settings = current()._replace(disable=True, forbid_compile=False, cpu=cpu)
    slot = Job(jitted, call).slot()
    try:
        pipeline.find_or_compile(slot, call, settings, [compile_and_store])
    except CompileError:
        return []  # The caller gets its own, which need not survive pickling.
    outcomes = [each.outcome for each in slot.versions.values()]
    return [entry_file.encode(each.entry) for each in outcomes if not each.uncacheable_reason]


def _collect(
    job: Buildable, future: Future[list[bytes]], settings: Settings
) -> Specialization | None:
    try:
        built = [(inventory.checked(data), data) for data in future.result()]
    except Exception as error:
        _complain(job, error)
        return None
    store = store_at(settings.cache_dir, settings.group_shared, True)
    for record, data in built:
        tiers.publish(store, settings, record, data)
    found = job.fetch(settings)
    if found:
        uses.record(found.lookup, "compile", found.stored)
    elif built:
        what = "what a worker built does not serve this process, so it is compiled here too."
        fix = (
            "give workers the same packages and source files, and set WARMJIT_CPU for all to share."
        )
        warn_nonfatal("workers differ", message(job.function.where, what, fix))
    return found


def _complain(job: Buildable, error: Exception) -> None:
    function = job.function
    what = f"no worker could take `{function.name}` ({error!r}), so it is compiled here."
    fix = "check the executor, and that its workers can import the function's modules."
    warn_nonfatal(("worker", type(error)), message(function.where, what, fix))
