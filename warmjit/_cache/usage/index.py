"""The index: a diskcache database of when each entry was last used.

It remembers the times that are dropped when journals are merged. Each user of each machine has
their own. The index only orders evictions, so one that may be damaged is simply replaced. Callers
must hold the maintenance lock.
"""

from __future__ import annotations

import contextlib
import getpass
import os
import platform
import sqlite3
import time
from collections.abc import Collection, Mapping
from typing import Any

import diskcache

from warmjit._cache import inventory, writing
from warmjit._cache.key import digest
from warmjit._cache.store import Store

#: CI restores the indexes of earlier runners, which nobody will open again, so few are kept.
_MAX_INDEXES = 8


class _PlainDisk(diskcache.Disk):  # type: ignore[misc]
    """A serializer for diskcache that allows only text as keys and times as values.

    The base class would unpickle any row that asks for it, which could run code (CVE-2025-69872).
    """

    def put(self, key: str) -> tuple[str, bool]:
        """Return a key as the database stores it: unchanged, and marked as raw."""
        return key, True

    def get(self, key: Any, raw: Any) -> str:
        """Return the key of a row. Raises ValueError unless it is raw text."""
        if not raw or not isinstance(key, str):
            raise ValueError("a key of the index is not text")
        return key

    def store(self, value: float, read: bool, key: Any = None) -> tuple[int, int, None, float]:
        """Return the size, mode, file name and value of the row that stores a time."""
        return 0, diskcache.core.MODE_RAW, None, float(value)

    def fetch(self, mode: Any, filename: Any, value: Any, read: bool) -> float:
        """Return the value of a row. Raises ValueError unless it is a plausible time."""
        is_raw = mode == diskcache.core.MODE_RAW and filename is None
        if not is_raw or not isinstance(value, float) or not 0 <= value < time.time() + 86400:
            raise ValueError("a value of the index is not a time")
        return value

    def remove(self, file_path: Any) -> None:
        """Remove nothing. We store no value in a file, so a row that names a file is forged."""


def update(
    store: Store, last_uses: Mapping[str, float], present: Collection[str] | None = None
) -> dict[str, float]:
    """Add times of last use to the index. If it cannot be used, return them as they are.

    Given the names of the entries that are `present`, forget all others, and return the times
    that the index has. Otherwise return an empty dictionary.
    """
    # diskcache expands variables in its path, and would then write somewhere else.
    if os.path.expandvars(store.folder) != store.folder:
        return dict(last_uses)
    folder = _own_folder()
    for afresh in (False, True):
        with contextlib.suppress(Exception):
            _prepare(store, folder, afresh)
            return _update(store.path(folder), last_uses, present)
    return dict(last_uses)


def _update(
    path: str, last_uses: Mapping[str, float], present: Collection[str] | None
) -> dict[str, float]:
    # Shared memory and mapped files are not safe on NFS, nor under a file that is cut short.
    pragmas = {"sqlite_journal_mode": "delete", "sqlite_mmap_size": 0, "sqlite_synchronous": 0}
    index = diskcache.Cache(path, 1, _PlainDisk, eviction_policy="none", cull_limit=0, **pragmas)
    with index, index.transact():
        for name, moment in last_uses.items():
            if moment > index.get(name, 0.0):
                index.set(name, moment)
        if present is None:
            return {}
        known = {name: index[name] for name in index}
        for name in known.keys() - present:
            del index[name], known[name]
        return known


def _own_folder() -> str:
    """Return the name of the folder for this user's index on this machine."""
    user = str(os.geteuid()) if hasattr(os, "geteuid") else getpass.getuser()
    return f"index/{digest({'machine': platform.node(), 'user': user})[:32]}"


def _prepare(store: Store, folder: str, afresh: bool) -> None:
    """Ensure that `folder` holds a database that was created there, or else an empty one.

    A copied database is never opened: CI runners can share a name, and a copy taken during a write
    is corrupt. To detect a copy, the file `origin` holds the inode and change time of the empty
    file `anchor`, which no copy preserves. Nor is a database opened that another user has put
    there, because diskcache takes its own attributes from it.
    """
    anchor, origin = store.path(f"{folder}/anchor"), store.path(f"{folder}/origin")
    database = store.path(f"{folder}/{diskcache.core.DBNAME}")
    with contextlib.suppress(OSError), open(origin, "rb") as file:
        is_own = os.lstat(database).st_uid in store.owners()
        if not afresh and is_own and file.read(100) == _identity_of(anchor):
            return
    files = inventory.indexes(store)
    databases = [file for file in files if file.name.endswith(".db")]
    databases.sort(key=lambda file: -file.written)
    kept = {os.path.dirname(file.name) for file in databases[: _MAX_INDEXES - 1]} - {folder}
    inventory.remove(store, (file for file in files if os.path.dirname(file.name) not in kept))
    writing.make_folder(store, store.path("index"))
    private = Store(store.folder)
    for path in (anchor, database):
        os.close(writing.open_file(private, path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    with open(writing.open_file(private, origin, os.O_WRONLY | os.O_CREAT), "wb") as stream:
        stream.write(_identity_of(anchor))


def _identity_of(path: str) -> bytes:
    status = os.stat(path)
    return f"{status.st_ino} {status.st_ctime_ns} {sqlite3.sqlite_version}".encode()
