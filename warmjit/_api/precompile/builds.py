"""Describes the entries to build, and has an executor's workers compile them.

A worker gets the function and gives back bytes, which this process stores. So a worker needs no
shared folder, and sees no signing key. Whatever it cannot build, or builds for another machine, is
left for the caller to compile.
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


class Build(Protocol):
    """One entry to make: a function, and the call to compile it for."""

    @property
    def function(self) -> Function:
        """The function to compile."""

    def fetch(self, settings: Settings) -> Specialization | None:
        """Return the specialization if the cache has it."""

    def compile(self, settings: Settings) -> Specialization:
        """Compile the specialization in this process, and store it."""

    def task(self) -> tuple[Callable[..., list[bytes]], Any]:
        """Return the function that a worker calls, and its first argument.

        The other arguments are the CPU level and `sys.path`. The function returns encoded entries.
        """


class OwnBuild(NamedTuple):
    """The `Build` for a function that one of warmjit's decorators made."""

    jitted: TableOwner
    call: Call

    @property
    def function(self) -> Function:
        """The function to compile."""
        return self.jitted._function

    def slot(self) -> Slot:
        """Return a new slot for the call, so that the function's own table stays as it is."""
        return Slot(self.function, self.jitted._table.family, self.call)

    def fetch(self, settings: Settings) -> Specialization | None:
        """Return the specialization if the cache has it."""
        return pipeline.find_or_compile(self.slot(), self.call, settings, [find])

    def compile(self, settings: Settings) -> Specialization:
        """Compile the specialization in this process, and store it."""
        found = pipeline.find_or_compile(self.slot(), self.call, settings, [compile_and_store])
        assert found is not None
        return found

    def task(self) -> tuple[Callable[..., list[bytes]], Any]:
        """Return a worker's task, which carries the pickled function."""
        return _work, pack(self)


def run_on_workers(
    builds: Sequence[Build], executor: Executor, settings: Settings
) -> Iterator[tuple[int, Specialization | None]]:
    """Yield the index of each build as it ends, with its specialization if that is now cached."""
    futures: dict[Future[list[bytes]], int] = {}
    path = [*map(str, sys.path)]
    try:
        for number, build in enumerate(builds):
            try:
                futures[executor.submit(*build.task(), settings.cpu, path)] = number
            except Exception as error:
                _warn_of_failure(build, error)
                yield number, None
        for future in as_completed(futures):
            number = futures.pop(future)
            yield number, _collect(builds[number], future, settings)
    finally:
        for future in futures:
            future.cancel()


def pack(build: OwnBuild, by_value: bool = False) -> tuple[bytes, Call]:
    """Return the pickled function with the call's values, and the call without those values.

    The values go into the function's pickle, so that the worker gets one copy of each class.
    """
    call = build.call
    values, examples = (*call.constants.values(),), [(*call.arguments.values(),), call.returns]
    names = Call(dict.fromkeys(call.constants), dict.fromkeys(call.arguments), call.dynamic)
    return pickling.dumps(build.jitted, values, examples, by_value), names._replace(
        context=call.context
    )


def unpack(packed: tuple[bytes, Call]) -> OwnBuild:
    """Return the build that another process has packed."""
    data, names = packed
    jitted, constants, (arguments, returns) = pickle.loads(data)
    call = names._replace(
        constants=dict(zip(names.constants, constants, strict=True)),
        arguments=dict(zip(names.arguments, arguments, strict=True)),
        returns=returns,
    )
    return OwnBuild(jitted, call)


def _work(packed: tuple[bytes, Call], cpu: str | None, path: list[str]) -> list[bytes]:
    """Compile a packed build on a worker, with the cache off, and return the encoded entries."""
    sys.path += [folder for folder in path if folder not in sys.path]
    settings = current()._replace(disable=True, forbid_compile=False, cpu=cpu)
    slot = unpack(packed).slot()
    try:
        pipeline.find_or_compile(slot, slot.call, settings, [compile_and_store])
    except CompileError:
        return []  # The error may not survive pickling. The caller compiles, and gets it too.
    outcomes = [each.outcome for each in slot.versions.values()]
    return [entry_file.encode(each.entry) for each in outcomes if not each.uncacheable_reason]


def _collect(
    build: Build, future: Future[list[bytes]], settings: Settings
) -> Specialization | None:
    """Store what a worker built, and return the specialization if this process can use it."""
    try:
        built = [(inventory.decode_strictly(data), data) for data in future.result()]
    except Exception as error:
        _warn_of_failure(build, error)
        return None
    store = store_at(settings.cache_dir, settings.group_shared, True)
    for entry, data in built:
        tiers.publish(store, settings, entry, data)
    found = build.fetch(settings)
    if found:
        uses.record(found.lookup, "compile", found.stored)
    elif built:
        what = "what a worker built does not serve this process, so it is compiled here too."
        fix = (
            "give workers the same packages and source files, and set WARMJIT_CPU for all to share."
        )
        warn_nonfatal("workers differ", message(build.function.where, what, fix))
    return found


def _warn_of_failure(build: Build, error: Exception) -> None:
    function = build.function
    what = f"no worker could take `{function.name}` ({error!r}), so it is compiled here."
    fix = "check the executor, and that its workers can import the function's modules."
    warn_nonfatal(("worker", type(error)), message(function.where, what, fix))
