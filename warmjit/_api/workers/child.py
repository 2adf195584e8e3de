"""The main loop of a worker process. It reads the cache, but writes nothing to it."""

from __future__ import annotations

import os
import pickle
import sys
import threading
from typing import Any

from warmjit._api.precompile import builds
from warmjit._base.errors import CompileError
from warmjit._base.settings import Settings
from warmjit._cache import entry_file
from warmjit._cache.remote.helper_process import receive, send
from warmjit._engine import misses, pipeline
from warmjit._engine.lookup import Lookup, Outcome, Trace
from warmjit._engine.specialization import Specialization

#: A worker that has had nothing to do for this many seconds ends, and so frees its memory.
_IDLE_SECONDS = 60


def prepare(target: str, niceness: int) -> None:
    """Import a target's compiler, so that the first build takes no longer than the others."""
    if hasattr(os, "nice"):
        os.nice(niceness)
    if target == "cpu":
        from warmjit._api.decorator import jit

        jit(lambda: None).entry()


def build(task: bytes) -> bytes:
    """Compile a pickled build, and return each entry with its records and what it has reused."""
    packed, given = pickle.loads(task)
    settings = Settings(**given | {"readonly": True, "remote": None, "forbid_compile": False})
    own, built = builds.unpack(packed), []

    def compile_it(lookup: Lookup, trace: Trace) -> Specialization:
        entry, result = misses.compile_entry(lookup)
        if entry.has_code and not (result.uncacheable_reason or lookup.request.uncacheable_reason):
            built.append((entry_file.encode(entry), result.records, result.reuse))
        return Specialization(lookup, Outcome("compile", entry))

    try:
        pipeline.find_or_compile(own.slot(), own.call, settings, [compile_it])
    except CompileError:
        pass  # The error may not survive pickling. The program gets it if it compiles for itself.
    return pickle.dumps(built)


def serve() -> None:
    """Answer requests until the input ends, and then end the process, even during a compile."""
    requests, replies = os.dup(0), os.dup(1)
    with open(os.devnull, "r+b") as nothing:  # The user's modules may print as they are imported.
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    sys.argv[1:] = []
    timers: list[threading.Timer] = []

    def answer(action: str, *args: Any) -> None:
        try:
            reply = True, {"prepare": prepare, "build": build}[action](*args)  # type: ignore[operator]
        except BaseException as error:
            reply = False, repr(error)
        timers.append(threading.Timer(_IDLE_SECONDS, os._exit, [0]))
        timers[-1].start()
        send(replies, reply)

    try:
        while True:
            request = receive(requests)
            while timers:
                timers.pop().cancel()
            threading.Thread(target=answer, args=request, daemon=True).start()
    finally:
        os._exit(0)
