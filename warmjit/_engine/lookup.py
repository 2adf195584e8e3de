"""Makes the key for a call, and searches the cache folder for it. This is all that a hit needs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from warmjit._base import host, stats
from warmjit._base.settings import Settings
from warmjit._cache.entry_file import StoredEntry
from warmjit._cache.key import Key, entry_key
from warmjit._cache.store import FoundEntry, Store, store_at
from warmjit._engine import uses
from warmjit._program.program import snapshot_call
from warmjit._program.request import Call, Request

if TYPE_CHECKING:
    from warmjit._base.reuse import Reuse
    from warmjit._engine.target import Target
    from warmjit._program.function import Function


def make_request(function: Function, target: Target, call: Call, settings: Settings) -> Request:
    """Return a call's request, with a snapshot of the globals and the settings for its code."""
    request = snapshot_call(function, target, call)
    return request._replace(
        cpu_level=target.cpu_level(settings.cpu),
        uncacheable_reason=_reason_from_compiler(function) or request.uncacheable_reason,
    )


def _reason_from_compiler(function: Function) -> str | None:
    """Say why no code from the function's compiler can be cached. Only numba has such reasons."""
    if function.target != "cpu":
        return None
    from warmjit._numba import environment, support

    return support.fault() or environment.reason_to_compile()


def make_key(request: Request, target: Target) -> Key:
    """Return the key of a request. This function lists every part of it.

    Two things are checked against each entry instead: the versions of the compilers, and the
    conditions that only a compile can discover. `Target.accepts` does that.
    """
    parts = {
        "name": request.function.name,
        # The bytecode's version and the interpreter's binary interface.
        "python": host.python(),
        # A digest of the parts of our own source that can shape the entry.
        "warmjit": host.own_compiler(target.name),
        # The value of each constant, the type of each argument, and a declared return type.
        **request.descriptions,
        # For the function and each callee: its code, decorator, options, defaults and declared
        # signatures, and each global and closure variable that it reads.
        **request.program.parts(),
        # The CPU and numba's settings, or the GPU architecture and the version of the kernel.
        # With debug information, also the source's files and lines.
        **target.key_parts(request),
    }
    if "variables" not in parts:
        # The names of all parameters and variables, unless the target knows which of them matter.
        parts["variables"] = request.program.variables()
    if request.call.dynamic:
        # The items of `specialize` that stay run-time values.
        parts["released"] = repr(request.call.dynamic)
    call = [text for label, text in request.descriptions.items() if label != "returns"]
    return Key(parts, " ".join(call))


class Lookup(NamedTuple):
    """A request with its key, and the settings that say where to search for it."""

    request: Request
    target: Target
    settings: Settings
    key: Key
    #: The entries that were found before but could not be loaded, each with the reason.
    unloadable: tuple[tuple[StoredEntry, str], ...] = ()

    @property
    def store(self) -> Store:
        """The cache folder."""
        settings = self.settings
        return store_at(settings.cache_dir, settings.group_shared, not settings.readonly)

    def query(self) -> tuple[str, str, Callable[[StoredEntry], bool]]:
        """Return the arguments with which `Source.find` searches for this lookup."""
        likely_key = entry_key(self.key.lookup, self.target.toolchain(), {})
        return self.key.lookup, likely_key, self._accepts

    def _accepts(self, entry: StoredEntry) -> bool:
        has_failed = any(entry == other for other, _ in self.unloadable)
        return not has_failed and self.target.accepts(entry, self.request)


def make_lookup(request: Request, target: Target, settings: Settings) -> Lookup:
    """Return the lookup of a request."""
    return Lookup(request, target, settings, make_key(request, target))


class Outcome(NamedTuple):
    """The entry that a lookup ended with, and how it was obtained."""

    kind: Literal["hit", "compile", "uncached"]
    entry: StoredEntry
    #: The size of the entry's file, unless it is uncached.
    size: int | None = None
    #: For a hit: "folder", "layer" or "remote".
    found_in: str | None = None
    #: For a hit: how many seconds less it took than the compile did.
    saved: float = 0.0
    uncacheable_reason: str | None = None
    #: Uncached code that is ready to run, if no loader could load it.
    loaded: Any = None
    #: For the uncached code of an adopted function: what numba has built.
    built: Any = None
    #: For a compile on the CPU: what became of its callees.
    reuse: Reuse | None = None


class Trace:
    """Collects the timings and the causes of a lookup, until an event reports them."""

    def __init__(self) -> None:
        #: The name, start and end of each phase so far, by `time.perf_counter`.
        self.phases: list[tuple[str, float, float]] = []
        #: Why the lookup missed, if it did.
        self.causes: Sequence[str] = ()

    def add(self, phase: str, start: float) -> None:
        """Record a phase that began at `start` and ends now."""
        self.phases.append((phase, start, time.perf_counter()))

    def take_phases(self) -> list[tuple[str, float, float]]:
        """Return the phases so far, and forget them."""
        phases, self.phases = self.phases, []
        return phases


def find_in_folder(lookup: Lookup, trace: Trace) -> Outcome | None:
    """Search the cache folder. This takes no lock and writes no file."""
    start = time.perf_counter()
    found = lookup.store.find(*lookup.query())
    trace.add("fetch", start)
    return record_hit(lookup, found, "folder", trace) if found else None


def record_hit(lookup: Lookup, found: FoundEntry, place: str, trace: Trace) -> Outcome:
    """Count a hit and add it to the journal. `place` is "folder", "layer" or "remote"."""
    entry = found.entry
    uses.record(lookup, "remote" if place == "remote" else "hit", entry)
    taken = time.perf_counter() - trace.phases[0][1]
    saved = max(0.0, entry.timings["total"] - taken)
    outcome = Outcome("hit", entry, len(found.data), place, saved)
    count_hit(outcome, 1)
    return outcome


def count_hit(outcome: Outcome, times: int) -> None:
    """Add a hit to the process's counters, or with -1 take it back."""
    if outcome.entry.has_code:
        stats.count("remote_hits" if outcome.found_in == "remote" else "disk_hits", times)
        stats.count("seconds_saved", times * outcome.saved)
