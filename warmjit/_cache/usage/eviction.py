"""Keeps a folder within its size cap, by removing the least recently used entries.

Each write adds its size to a counter, so that its cost does not grow with the cache. The files
themselves are scanned only when the counter passes the cap, is missing, or is a day old.
"""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from warmjit._cache import inventory, journal, locks, writing
from warmjit._cache.inventory import MAINTENANCE_LOCK, SIZE_COUNTER, File
from warmjit._cache.store import Store, new_journal_name

#: The fields of `_SizeCounter`, as its file holds them.
_COUNTER_FORMAT = struct.Struct("<qd")
_RESCAN_SECONDS = 86400
#: Eviction leaves this share of the cap in use, so that the next few writes evict nothing.
_LOW_WATER = 0.9
#: A temporary file of this age was left by a writer that died.
_ABANDONED_SECONDS = 3600
#: A record is evicted as if its last use were this much earlier. It saves only a part of a compile
#: that may never be needed, so it should not push out an entry that is in use.
_RECORD_HANDICAP_SECONDS = 7 * 86400

#: Picks the entries to remove, given the two fields of a `UseOrder`.
Choice = Callable[[Sequence[File], Mapping[str, float]], Iterable[File]]


class UseOrder(NamedTuple):
    """Entries in the order in which they would be evicted."""

    #: The least recently used come first.
    files: list[File]
    #: By name, when each was last used, or when it was written if no use is known.
    last_uses: Mapping[str, float]


class Removal(NamedTuple):
    """The entries that were chosen for removal, and those of them that are gone."""

    chosen: list[File]
    removed: list[File]


class _SizeCounter(NamedTuple):
    """The running total of the bytes in all entries."""

    total: int = 0
    #: When a scan last corrected the total, or 0 if none has.
    scanned_at: float = 0.0


def account(store: Store, added: int, cap: int, keep: Collection[str] = ()) -> None:
    """Count bytes that were written, and evict entries if they pass the cap. Raises OSError.

    The entries named in `keep` are not evicted. A cap of 0 means that there is none.
    """
    # A process that writes during our scan finds the lock taken, and leaves its eviction to us.
    for _ in range(3):
        counter = _add_to_counter(store, added)
        is_recent = abs(time.time() - counter.scanned_at) < _RESCAN_SECONDS
        if not cap or (counter.total <= cap and is_recent):
            return
        added = 0
        with locks.locked_file(store, MAINTENANCE_LOCK, 0) as lock:
            if lock is None:
                return
            files = _scan(store)
            removed = []
            if _size_of(files) > cap:
                ordered = _order_by_use(store, files, lock).files
                evictable = [file for file in ordered if file.name not in keep]
                kept_size = _size_of(file for file in files if file.name in keep)
                removed = inventory.remove(store, excess(evictable, cap * _LOW_WATER - kept_size))
            if not _correct_counter(store, counter, _size_of(files) - _size_of(removed)):
                return


def prune(store: Store, choose: Choice) -> Removal:
    """Remove the entries that `choose` picks."""
    with locks.locked_file(store, MAINTENANCE_LOCK, 10) as lock:
        counter = _add_to_counter(store, 0)
        files = _scan(store)
        order = _order_by_use(store, files, lock)
        chosen = list(choose(order.files, order.last_uses))
        removed = inventory.remove(store, chosen)
        _correct_counter(store, counter, _size_of(files) - _size_of(removed))
    return Removal(chosen, removed)


def excess(ordered: Sequence[File], size: float) -> list[File]:
    """Return the fewest files from the start of a list without which the rest fit in `size`."""
    total, chosen = _size_of(ordered), []
    for file in ordered:
        if total <= size:
            break
        chosen.append(file)
        total -= file.size
    return chosen


def clear(store: Store) -> Removal:
    """Remove every file that warmjit wrote, except the locks that are held."""
    files = inventory.entries_and_records(store, with_temporary=True)
    removed = inventory.remove(store, files)
    bookkeeping = [
        *inventory.journals(store, with_temporary=True),
        *inventory.markers(store),
        *inventory.indexes(store),
        File(SIZE_COUNTER),
        File(MAINTENANCE_LOCK),
    ]
    inventory.remove(store, bookkeeping)
    locks.remove_abandoned(store, (file.name for file in inventory.locks(store)))
    return Removal(_without_temporary(files), _without_temporary(removed))


def by_use(store: Store, files: Sequence[File], may_write: bool) -> UseOrder:
    """Order entries by their last use. The index needs `may_write`, as opening it changes it."""
    if not may_write or not files:
        return _order_by_use(store, files, None)
    with locks.locked_file(store, MAINTENANCE_LOCK, 1) as lock:
        return _order_by_use(store, files, lock)


def record_uses(store: Store, names: Iterable[str]) -> None:
    """Record entries as used now but by no run, as when they are imported. Raises OSError."""
    from warmjit._cache.usage import compaction, runs

    writing.write(store, new_journal_name(), runs.last_uses_line(dict.fromkeys(names, time.time())))
    compaction.compact(store)


def _size_of(files: Iterable[File]) -> int:
    return sum(file.size for file in files)


def _without_temporary(files: Iterable[File]) -> list[File]:
    return [file for file in files if not file.is_temporary]


def _scan(store: Store) -> list[File]:
    """List the entries, and remove the temporary files and locks that dead processes left."""
    files = inventory.entries_and_records(store, with_temporary=True)
    journals = inventory.journals(store, with_temporary=True)
    cutoff = time.time() - _ABANDONED_SECONDS
    abandoned = [file for file in files + journals if file.is_temporary and file.written < cutoff]
    inventory.remove(store, abandoned)
    locks.remove_abandoned(store, (file.name for file in inventory.locks(store)))
    return _without_temporary(files)


def _order_by_use(store: Store, files: Sequence[File], lock: int | None) -> UseOrder:
    from warmjit._cache.usage import compaction, runs

    journal.flush()
    from_journals = runs.read(store, inventory.journals(store)).last_uses
    known = compaction.merge_with_index(store, from_journals, {file.name for file in files}, lock)
    times = {file.name: known.get(file.name, file.written) for file in files}

    def rank(file: File) -> tuple[bool, float]:
        if file.is_record:  # No journal names it. Each use sets the time of its file.
            return True, times[file.name] - _RECORD_HANDICAP_SECONDS
        # Restoring a folder can reset the times of its files, so those with no known use go first.
        return file.name in known, times[file.name]

    return UseOrder(sorted(files, key=rank), times)


def _correct_counter(store: Store, before: _SizeCounter, scanned_size: int) -> bool:
    """Set the counter to the result of a scan. Return False if the counter cannot be used.

    `before` is the counter from before the scan. What other processes have added since is kept.
    """
    return bool(_add_to_counter(store, scanned_size - before.total, time.time()).scanned_at)


def _add_to_counter(store: Store, added: int, scanned_at: float | None = None) -> _SizeCounter:
    """Update the counter and return it. If it cannot be used, return one that asks for a scan."""
    with locks.locked_file(store, SIZE_COUNTER, 1) as descriptor:
        if descriptor == locks.NO_FILE:
            # It is another user's, or not a regular file. The next update then makes a new one.
            inventory.remove(store, [File(SIZE_COUNTER)])
        if descriptor is None or descriptor == locks.NO_FILE:
            return _SizeCounter()
        old = _decode_counter(os.read(descriptor, _COUNTER_FORMAT.size))
        new = _SizeCounter(old.total + added, scanned_at or old.scanned_at)
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, _COUNTER_FORMAT.pack(*new))
        return new


def _decode_counter(data: bytes) -> _SizeCounter:
    if len(data) != _COUNTER_FORMAT.size:
        return _SizeCounter()
    counter = _SizeCounter(*_COUNTER_FORMAT.unpack(data))
    return counter if 0 <= counter.total < 2**60 else _SizeCounter()
