"""Builds the entries of functions that a run adopted from numba."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from warmjit._api import adoption
from warmjit._api.precompile.call_decoding import Unreachable, call_of, for_parameters
from warmjit._api.precompile.importing import Importer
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


class AdoptedBuild(NamedTuple):
    """The `Build` for a function that one of numba's decorators made."""

    function: Function
    call: Call
    #: Its index in the result of `builds_for`, by which a worker finds it again.
    number: int

    def fetch(self, settings: Settings) -> Specialization | None:
        """Return the specialization if the cache has it."""
        return find(self._lookup(settings), Trace())

    def compile(self, settings: Settings) -> Specialization:
        """Compile the specialization in this process, and store it."""
        return compile_and_store(self._lookup(settings), Trace())

    def task(self) -> tuple[Callable[..., list[bytes]], Any]:
        """Return a worker's task, which carries the journal's line.

        The worker imports the function, because unpickling it would make numba compile all its
        signatures.
        """
        return _work, (self.call.replayed, self.number)

    def _lookup(self, settings: Settings) -> Lookup:
        from warmjit._api.adoption import lookups

        return lookups.lookup_of(self.function, self.call, settings)


def builds_for(use: Mapping[str, Any], importer: Importer) -> list[AdoptedBuild]:
    """Return a build for each function that fits a journal's line, or raise `Unreachable`."""
    candidates = importer.adopted_functions(use)
    recorded = call_of(use, functools.partial(importer.find, use))
    builds: list[AdoptedBuild] = []
    for original in candidates:
        try:
            function = dispatchers.function_of(original, True)
        except Uncacheable as reason:
            raise Unreachable(f"it {reason}") from None
        call, defaults = for_parameters(recorded, function.parameters), function.defaults()
        omitted = [name for name, value in call.arguments.items() if type(value) is Omitted]
        if (*call.arguments,) == function.parameters and defaults.keys() >= {*omitted}:
            given = {**call.arguments, **{n: Omitted(copy_arrays(defaults[n])) for n in omitted}}
            builds.append(AdoptedBuild(function, call._replace(arguments=given), len(builds)))
    return builds


def _work(packed: tuple[Mapping[str, Any], int], cpu: str | None, path: list[str]) -> list[bytes]:
    """Compile one build on a worker, with the cache off, and return the encoded entry."""
    use, number = packed
    sys.path += [folder for folder in path if folder not in sys.path]
    adoption.start()
    build = builds_for(use, Importer())[number]
    try:
        found = build.compile(current()._replace(disable=True, forbid_compile=False, cpu=cpu))
    except CompileError:
        return []  # The error may not survive pickling. The caller compiles, and gets it too.
    return [] if found.outcome.uncacheable_reason else [entry_file.encode(found.stored)]
