"""Starts a worker process, has it compile, and takes its entries into this process."""

from __future__ import annotations

import functools
import os
import pickle
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from warmjit._api.precompile import builds
from warmjit._base import host, stats
from warmjit._base.settings import Settings
from warmjit._cache import inventory
from warmjit._cache.remote.connection import Connection
from warmjit._cache.remote.failures import NO_PYTHON, TransportError
from warmjit._engine import misses, pipeline
from warmjit._engine.explain import causes
from warmjit._engine.lookup import Lookup, Outcome, Trace
from warmjit._engine.specialization import Specialization
from warmjit._engine.table import Slot, TableOwner
from warmjit._program.request import Call, CompileResult

# It forks to detach itself, since the program's `os.wait` must see only its own children.
_PROGRAM = """\
import os, sys
if hasattr(os, "fork") and os.fork():
    os._exit(0)
sys.path[:] = sys.argv[1:]
from warmjit._api.workers.child import serve
serve()
"""
#: A worker leaves no trace in the cache or in a profile, and starts no workers of its own.
_VARIABLES = {
    "WARMJIT_READONLY": "1",
    "WARMJIT_REMOTE": "none",
    "WARMJIT_TUNE": "0",
    "WARMJIT_FORBID_COMPILE": "0",
    stats.TRACE_VARIABLE: "",
    "_WARMJIT_WORKER": "1",
}
IS_WORKER = "_WARMJIT_WORKER" in os.environ
#: The settings that a worker needs to make the same keys, and to read the same records.
_SHARED_SETTINGS = ("cache_dir", "disable", "group_shared", "layers", "trusted_keys", "cpu")
_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


class Worker:
    """One worker process. Its methods raise TransportError if it cannot start, fails or ends."""

    def __init__(self) -> None:
        self._connection = Connection()
        _workers.add(self)

    def start(self, target: str, niceness: int = 0) -> None:
        """Start the process, and wait until it is ready to compile for a target."""
        if host.is_frozen():
            raise TransportError(NO_PYTHON)
        flags = ["-P", *["-O"] * sys.flags.optimize, "-c", _PROGRAM]
        paths = [os.path.abspath(str(each)) for each in sys.path]
        self._connection.start([host.interpreter(), *flags, *paths], _VARIABLES)
        self._connection.request("prepare", target, niceness)

    def build(self, task: bytes) -> Sequence[Any]:
        """Compile the result of `task_for`, and return what `installing` takes."""
        built: Sequence[Any] = pickle.loads(self._connection.request("build", task))
        return built

    def close(self) -> None:
        """End the process. This is safe during another thread's request."""
        self._connection.close()


def task_for(jitted: TableOwner, call: Call, settings: Settings) -> bytes:
    """Pickle a function and a call for a worker. This raises whatever pickling its globals does."""
    packed = builds.pack(builds.OwnBuild(jitted, call), by_value=True)
    return pickle.dumps((packed, {name: getattr(settings, name) for name in _SHARED_SETTINGS}))


def installing(built: Sequence[Any]) -> pipeline.Step:
    """Return a step of a lookup that stores and uses a worker's entry, if its key is right."""

    def step(lookup: Lookup, trace: Trace) -> Specialization | None:
        for data, records, reuse in built:
            entry = inventory.decode_strictly(data)
            if entry.lookup == lookup.key.lookup and lookup.target.accepts(entry, lookup.request):
                result = CompileResult(records=records, reuse=reuse)
                outcome = misses.traced(lookup, trace, functools.partial(_store, entry, result))
                return Specialization(lookup, outcome) if outcome else None
        return None

    return step


def _store(entry: Any, result: CompileResult, lookup: Lookup, trace: Trace) -> Outcome:
    trace.causes = causes.of_miss(lookup)
    request = lookup.request
    misses.announce(request.function.py_func, request.call_text(), trace.causes, lookup.settings)
    stats.count("compiles")
    result = result._replace(record_store=misses.record_store(lookup))
    return misses.store_entry(lookup, trace, entry, result)


def is_portable(slot: Slot) -> bool:
    """Whether code for a slot whose snapshot has been taken can come from another process."""
    return not IS_WORKER and slot.request is not None and not slot.request.uncacheable_reason


def _leave_workers_to_parent() -> None:
    for worker in [*_workers]:
        worker.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_workers_to_parent)
