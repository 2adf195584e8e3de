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
from warmjit._api.dispatcher import Dispatcher
from warmjit._base.errors import CompileError, message, warn_of_fault
from warmjit._base.settings import Settings, current
from warmjit._cache import entry_file as records
from warmjit._cache import inventory, tiers
from warmjit._cache.store import store_at
from warmjit._engine.lookup import Call, Specialization
from warmjit._engine.slots import Slot
from warmjit._program.function import Function


class Buildable(Protocol):
    @property
    def function(self) -> Function: ...

    def fetch(self, settings: Settings) -> Specialization | None: ...

    def compile(self, settings: Settings) -> Specialization: ...

    def task(self) -> tuple[Callable[..., list[bytes]], Any]:
        """What a worker calls, and its first argument. Then come the CPU level and `sys.path`."""


class Job(NamedTuple):
    jitted: Dispatcher
    call: Call
    #: The assumptions of a kernel's fast variant that the call does not meet.
    broken: frozenset[str]

    @property
    def function(self) -> Function:
        return self.jitted._function

    def slot(self, settings: Settings) -> Slot:
        return Slot(self.function, self.jitted._variants.target, self.call, settings)

    def fetch(self, settings: Settings) -> Specialization | None:
        return self.slot(settings).fetch(self.broken)

    def compile(self, settings: Settings) -> Specialization:
        return self.slot(settings).compile(self.broken)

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


def _pack(job: Job) -> tuple[bytes, Call, frozenset[str]]:
    """The call's values travel with the function, so that their classes stay the function's."""
    call = job.call
    values = [tuple(call.constants.values()), tuple(call.arguments.values()), call.returns]
    names = Call(dict.fromkeys(call.constants), dict.fromkeys(call.arguments), call.released)
    return pickling.dumps(job.jitted, values), names._replace(arch=call.arch), job.broken


def _work(
    packed: tuple[bytes, Call, frozenset[str]], cpu: str | None, path: list[str]
) -> list[bytes]:
    data, names, broken = packed
    sys.path += [folder for folder in path if folder not in sys.path]
    jitted, (constants, arguments, returns) = pickle.loads(data)
    call = names._replace(
        constants=dict(zip(names.constants, constants, strict=True)),
        arguments=dict(zip(names.arguments, arguments, strict=True)),
        returns=returns,
    )
    settings = current()._replace(disable=True, forbid_compile=False, cpu=cpu)
    slot = Job(jitted, call, broken).slot(settings)
    try:
        slot.compile(broken)
    except CompileError:
        return []  # The caller gets its own, which need not survive pickling.
    return [records.encode(each.record) for each in slot.variants.values() if not each.gap]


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
        found.lookup.note("compile", found.record)
    elif built:
        what = "what a worker built does not serve this process, so it is compiled here too."
        fix = (
            "give workers the same packages and source files, and set WARMJIT_CPU for all to share."
        )
        warn_of_fault("workers differ", message(job.function.where, what, fix))
    return found


def _complain(job: Buildable, error: Exception) -> None:
    function = job.function
    what = f"no worker could take `{function.name}` ({error!r}), so it is compiled here."
    fix = "check the executor, and that its workers can import the function's modules."
    warn_of_fault(("worker", type(error)), message(function.where, what, fix))
