"""What adoption needs from the cache. The engine is in a later package, so it is passed in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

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
    #: If the code could not be stored: why not, and the `compiler.building.Built` that holds it.
    uncacheable_reason: str | None
    built: Any


class MissingLiterals(NamedTuple):
    """The answer that a function compiles only for known values of some parameters."""

    parameters: Sequence[str]


class Unstored(NamedTuple):
    """The answer that an earlier process has compiled the function, and could not store it."""

    reason: str


class PendingLookup(Protocol):
    """A lookup whose key has been made, but which has not searched yet."""

    @property
    def request(self) -> Request:
        """What is looked up."""

    def finish(self, has_disk_cache: bool) -> CachedCode | MissingLiterals | Unstored:
        """Find or compile the entry, and load it. Raises CompileError or CompileForbidden.

        Only a function for which numba has a disk cache, its own or a callee's, can be Unstored.
        """

    def leave_reminder(self, reason: str, compiled: StoredEntry | None) -> None:
        """Have later processes get Unstored. `compiled` is None if the compile failed."""


class Unserved(NamedTuple):
    """How a lookup ended that gave no code to serve."""

    reason: str
    #: None if the function could not be read.
    lookup: PendingLookup | None
    #: Whether it took a compile to find the reason, which the next process should be spared.
    needs_reminder: bool = False
    #: The code of that compile, unless it failed.
    compiled: CachedCode | None = None


class LeftToNumba(NamedTuple):
    """A signature that the cache does not supply, as reports describe it."""

    py_func: Any
    #: The name of each argument's type.
    signature: Sequence[str]
    reason: str
    #: None if the function could not be read.
    program: Program | None


class CodeCache(Protocol):
    """The source of adopted functions' code."""

    def start_lookup(self, function: Function, call: Call) -> PendingLookup:
        """Take a snapshot of a function's globals, and make the key for a call of it."""

    def records_for(self, request: Request) -> Any:
        """Return the `RecordStore` that a compile of the request would use, or None."""

    def run_uncached(self, left: LeftToNumba, compile_it: Callable[[], Any]) -> Any:
        """Return the result of numba's own compile, which is counted and recorded with a reason.

        Raises CompileForbidden instead if the settings forbid compiles.
        """

    def record_load(self, left: LeftToNumba, start: float) -> None:
        """Count and record a load from numba's disk cache, begun at a `time.perf_counter`."""

    def warn(self, left: LeftToNumba, numba_cache: Literal["used", "possible", "useless"]) -> None:
        """Warn once of a function that was compiled, and say what numba's cache does for it."""
