"""Keeps a folder within its size cap, and its journals few.

Each write adds its size to a tally, so that its cost does not grow with the cache. The files
themselves are counted only when the tally passes the cap, is missing, or is a day old.
"""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from warmjit._cache import inventory, journal, locks, writing
from warmjit._cache.inventory import File
from warmjit._cache.store import Store

#: The bytes in all entries, and when they were last counted.
_TALLY = struct.Struct("<qd")
_RECOUNT = 86400
#: Eviction leaves this share of the cap, so that the next writes need none.
_LOW_WATER = 0.9
#: No living writer keeps a temporary file for this many seconds.
_ABANDONED = 3600
_KEPT_RUNS, _KEPT_USES = 16, 20_000

if TYPE_CHECKING:
    #: Given the entries, least recently used first, and their last uses, it picks those to remove.
    Choice = Callable[[Sequence[File], Mapping[str, float]], Iterable[File]]


def account(store: Store, added: int, cap: int, keep: Collection[str] = ()) -> None:
    """Note bytes that were written, and evict if that passes the cap. Raises OSError."""
    for _ in range(3):  # Others may write during a sweep, and they leave the next one to us.
        total, counted = _tally(store, added)
        if not cap or (total <= cap and abs(time.time() - counted) < _RECOUNT):
            return
        added = 0
        with locks.held(store, inventory.UPKEEP, 0) as descriptor:
            if descriptor is None:
                return
            files = _survey(store)
            removed = []
            if sum(file.size for file in files) > cap:
                ordered = [f for f in _by_use(store, files, descriptor)[0] if f.name not in keep]
                kept = sum(file.size for file in files if file.name in keep)
                removed = inventory.remove(store, excess(ordered, cap * _LOW_WATER - kept))
            if not _recount(store, total, files, removed):
                return


def prune(store: Store, choose: Choice) -> tuple[list[File], list[File]]:
    """The entries that were chosen, and those of them that are gone."""
    with locks.held(store, inventory.UPKEEP, 10) as descriptor:
        before, files = _tally(store, 0)[0], _survey(store)
        chosen = list(choose(*_by_use(store, files, descriptor)))
        removed = inventory.remove(store, chosen)
        _recount(store, before, files, removed)
    return chosen, removed


def excess(ordered: Sequence[File], size: float) -> list[File]:
    """The fewest from the start, without which the rest fit in `size`."""
    total, chosen = sum(file.size for file in ordered), []
    for file in ordered:
        if total <= size:
            break
        chosen.append(file)
        total -= file.size
    return chosen


def clear(store: Store) -> tuple[list[File], list[File]]:
    """The entries that were there, and those of them that are gone."""
    files = inventory.entries(store, with_temporary=True)
    removed = inventory.remove(store, files)
    own = [File(name, 0, 0) for name in (inventory.TALLY, inventory.UPKEEP)]
    records = [*inventory.journals(store, True), *inventory.markers(store)]
    inventory.remove(store, [*records, *inventory.indexes(store), *own])
    locks.remove_abandoned(store, (file.name for file in inventory.locks(store)))
    return [f for f in files if not f.is_temporary], [f for f in removed if not f.is_temporary]


def by_use(
    store: Store, files: Sequence[File], may_write: bool
) -> tuple[list[File], Mapping[str, float]]:
    """The least recently used first, and their times. Opening the index writes to it."""
    if not may_write or not files:
        return _by_use(store, files, None)
    with locks.held(store, inventory.UPKEEP, 1) as descriptor:
        return _by_use(store, files, descriptor)


def note_uses(store: Store, names: Iterable[str]) -> None:
    """For entries that arrive outside any run."""
    from warmjit._cache.usage import runs

    writing.write(store, journal.new_name(), runs.line_of(dict.fromkeys(names, time.time())))
    merge_journals(store)


def merge_journals(store: Store) -> None:
    """Leave one file for each of the latest runs, and one of the last uses before them."""
    from warmjit._cache.usage import runs, unfinished

    with locks.held(store, inventory.UPKEEP, 0) as descriptor:
        if descriptor is not None and len(inventory.markers(store)) > journal.MAX_FILES:
            unfinished.remove_old(store, {run.name for run in runs.recorded(store)})
        files = inventory.journals(store)
        if descriptor is None or len(files) <= journal.MAX_FILES:
            return
        found, uses = runs.read(store, files)
        _indexed(store, uses, None, descriptor)
        for run in found[-_KEPT_RUNS:]:
            writing.write(store, journal.new_name(), run.as_line())
        # The index holds more, but does not travel.
        latest = sorted(uses, key=uses.__getitem__)[-_KEPT_USES:]
        present = {name: uses[name] for name in latest if os.path.exists(store.path(name))}
        writing.write(store, journal.new_name(), runs.line_of(present))
        # One that has grown since it was read is merged another time.
        inventory.remove(store, set(files) & set(inventory.journals(store)))


def _survey(store: Store) -> list[File]:
    """The entries. What killed processes have left is removed on the way."""
    files = inventory.entries(store, with_temporary=True)
    temporary = [f for f in files + inventory.journals(store, True) if f.is_temporary]
    inventory.remove(store, (f for f in temporary if f.written < time.time() - _ABANDONED))
    locks.remove_abandoned(store, (file.name for file in inventory.locks(store)))
    return [file for file in files if not file.is_temporary]


def _indexed(
    store: Store, uses: Mapping[str, float], present: Collection[str] | None, lock: int | None
) -> Mapping[str, float]:
    if lock in (None, locks.NO_FILE):
        return uses
    try:
        from warmjit._cache.usage import index
    except ImportError:  # Python can be built without SQLite.
        return uses
    return index.update(store, uses, present)


def _by_use(
    store: Store, files: Sequence[File], lock: int | None
) -> tuple[list[File], Mapping[str, float]]:
    from warmjit._cache.usage import runs

    journal.flush()
    uses = runs.read(store, inventory.journals(store))[1]
    known = _indexed(store, uses, {file.name for file in files}, lock)
    times = {file.name: known.get(file.name, file.written) for file in files}
    # A restore can reset the times of files, so those with no use on record go first.
    return sorted(files, key=lambda file: (file.name in known, times[file.name])), times


def _recount(store: Store, before: int, files: Sequence[File], removed: Sequence[File]) -> bool:
    """What others have added since the tally was `before` stays in it. False if there is none."""
    total = sum(file.size for file in files) - sum(file.size for file in removed)
    return bool(_tally(store, total - before, time.time())[1])


def _tally(store: Store, added: int, counted: float | None = None) -> tuple[int, float]:
    with locks.held(store, inventory.TALLY, 1) as descriptor:
        if descriptor == locks.NO_FILE:  # If it is another's, or no file, the next can make one.
            inventory.remove(store, [File(inventory.TALLY, 0, 0)])
        if descriptor is None or descriptor == locks.NO_FILE:
            return 0, 0.0
        data = os.read(descriptor, _TALLY.size)
        total, last = _TALLY.unpack(data) if len(data) == _TALLY.size else (0, 0.0)
        if not 0 <= total < 2**60:
            total, last = 0, 0.0
        result = total + added, counted or last
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, _TALLY.pack(*result))
        return result
