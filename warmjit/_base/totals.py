"""The public view of this process's counters. It is loaded only when a program asks for them."""

from __future__ import annotations

from dataclasses import dataclass

from warmjit._base.stats import counters


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What the cache has done in this process, as `warmjit.stats()` returns it.

    Attributes:
        compiles: The number of entries compiled. A callee is part of its caller's entry.
        disk_hits: The number of entries read from the cache folder or from a layer.
        remote_hits: The number of entries fetched from the remote.
        numba_loads: The number of CPU entries that had to be loaded through numba, which is
            slower than loading them directly.
        uncached: The number of compiles whose result could not be cached.
        numba_cache_hits: The number of signatures of adopted functions that cannot be cached, and
            that numba loaded from its own cache instead. They are not compiles.
        store_errors: The number of entries that could not be written or could not be uploaded.
        trials: The number of candidates of `tune` that were timed.
        seconds_saved: The recorded compile times of all hits, less the time to find them.
    """

    compiles: int
    disk_hits: int
    remote_hits: int
    numba_loads: int
    uncached: int
    numba_cache_hits: int
    store_errors: int
    trials: int
    seconds_saved: float


def stats() -> Stats:
    """Return this process's totals of compiles, hits and cache errors so far.

    The result does not change afterwards. A call that repeats a signature which this process has
    already looked up uses the code in memory, and is not counted.
    """
    totals = counters()
    return Stats(
        compiles=int(totals.get("compiles", 0)),
        disk_hits=int(totals.get("disk_hits", 0)),
        remote_hits=int(totals.get("remote_hits", 0)),
        numba_loads=int(totals.get("numba_loads", 0)),
        uncached=int(totals.get("uncached", 0)),
        numba_cache_hits=int(totals.get("numba_cache_hits", 0)),
        store_errors=int(totals.get("store_errors", 0)),
        trials=int(totals.get("trials", 0)),
        seconds_saved=totals.get("seconds_saved", 0.0),
    )
