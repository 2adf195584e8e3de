"""What adoption needs from the cache. The engine is in a later package, so it is passed in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from warmjit._cache.entry_file import StoredEntry
from warmjit._numba.loader import LoadedCode
from warmjit._program.function import Function
from warmjit._program.program import Program
from warmjit._program.request import Call, Request


class CachedCode(NamedTuple):
    """The loaded code of an entry, with the request that it answers."""

    code: LoadedCode
    entry: StoredEntry
    request: Request
    #: Whether the entry was found, and not compiled just now.
    is_hit: bool


class MissingLiterals(NamedTuple):
    """The answer that a function compiles only for known values of some parameters."""

    parameters: Sequence[str]


class PendingLookup(NamedTuple):
    """A lookup whose key has been made, but which has not searched yet."""

    program: Program
    #: Finds or compiles the entry, and loads it. Raises CompileError or CompileForbidden.
    finish: Callable[[], CachedCode | MissingLiterals]


class CodeCache(Protocol):
    """The source of adopted functions' code."""

    def start_lookup(self, function: Function, call: Call) -> PendingLookup:
        """Take a snapshot of a function's globals, and make the key for a call of it."""

    def run_uncached(
        self, py_func: Any, signature: Sequence[str], reason: str, compile_it: Callable[[], Any]
    ) -> Any:
        """Return the result of numba's own compile, which is counted and reported with a reason.

        Raises CompileForbidden instead if the settings forbid compiles.
        """
