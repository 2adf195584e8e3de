"""Builds the entries of functions that a run adopted from numba."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from warmjit._api import adoption
from warmjit._api.precompile.call_decoding import Unreachable, call_of
from warmjit._api.precompile.reaching import Modules
from warmjit._base.errors import CompileError
from warmjit._base.settings import Settings, current
from warmjit._cache import entry_file
from warmjit._engine.lookup import Lookup, Trace
from warmjit._engine.specialization import Specialization, compile_and_store, find
from warmjit._numba import dispatchers
from warmjit._numba.arguments import Omitted
from warmjit._program.function import Function
from warmjit._program.request import Call
from warmjit._program.snapshot import copy_arrays
from warmjit._program.values import Uncacheable


class AdoptedJob(NamedTuple):
    function: Function
    call: Call
    #: Its place among the jobs for its use.
    number: int

    def fetch(self, settings: Settings) -> Specialization | None:
        return find(self._lookup(settings), Trace())

    def compile(self, settings: Settings) -> Specialization:
        return compile_and_store(self._lookup(settings), Trace())

    def task(self) -> tuple[Callable[..., list[bytes]], Any]:
        """A worker imports the function: unpickling one makes numba compile its signatures."""
        return _work, (self.call.replayed, self.number)

    def _lookup(self, settings: Settings) -> Lookup:
        from warmjit._api.adoption import lookups

        return lookups.lookup_of(self.function, self.call, settings)


def jobs_for(use: Mapping[str, Any], modules: Modules) -> list[AdoptedJob]:
    """Raises Unreachable."""
    candidates = modules.adopted_functions(use)
    call = call_of(use, functools.partial(modules.find, use))
    jobs: list[AdoptedJob] = []
    for original in candidates:
        try:
            function = dispatchers.function_of(original, True)
        except Uncacheable as reason:
            raise Unreachable(f"it {reason}") from None
        defaults = function.defaults()
        omitted = [name for name, value in call.arguments.items() if type(value) is Omitted]
        if (*call.arguments,) == function.parameters and defaults.keys() >= {*omitted}:
            given = {**call.arguments, **{n: Omitted(copy_arrays(defaults[n])) for n in omitted}}
            jobs.append(AdoptedJob(function, call._replace(arguments=given), len(jobs)))
    return jobs


def _work(packed: tuple[Mapping[str, Any], int], cpu: str | None, path: list[str]) -> list[bytes]:
    use, number = packed
    sys.path += [folder for folder in path if folder not in sys.path]
    adoption.start()
    job = jobs_for(use, Modules())[number]
    try:
        found = job.compile(current()._replace(disable=True, forbid_compile=False, cpu=cpu))
    except CompileError:
        return []  # The caller gets its own, which need not survive pickling.
    return [] if found.outcome.uncacheable_reason else [entry_file.encode(found.stored)]
