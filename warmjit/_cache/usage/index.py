"""When each entry was last used, in a diskcache database. Journals are few, and this remembers.

There is one for each user and machine. It only orders evictions, so any doubt is settled by
starting a new one. Use it with the upkeep lock held.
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

#: CI restores those of earlier runners, which nobody will open again.
_MAX_INDEXES = 8


class _Plain(diskcache.Disk):  # type: ignore[misc]
    """Text for keys and numbers for values. The base class unpickles a row that asks for it."""

    def put(self, key: str) -> tuple[str, bool]:
        return key, True

    def get(self, key: Any, raw: Any) -> str:
        if not raw or not isinstance(key, str):
            raise ValueError("a key of the index is not text")
        return key

    def store(self, value: float, read: bool, key: Any = None) -> tuple[int, int, None, float]:
        return 0, diskcache.core.MODE_RAW, None, float(value)

    def fetch(self, mode: Any, filename: Any, value: Any, read: bool) -> float:
        is_raw = mode == diskcache.core.MODE_RAW and filename is None
        if not is_raw or not isinstance(value, float) or not 0 <= value < time.time() + 86400:
            raise ValueError("a value of the index is not a time")
        return value

    def remove(self, file_path: Any) -> None:
        """No row has a file, so one that names a file lies."""


def update(
    store: Store, uses: Mapping[str, float], present: Collection[str] | None = None
) -> dict[str, float]:
    """Add `uses`. Given the entries that are `present`, forget all others and give their times."""
    folder = _own_folder()
    # diskcache expands variables in its path, and would then write somewhere else.
    for is_retry in (False, True) if os.path.expandvars(store.folder) == store.folder else ():
        with contextlib.suppress(Exception):
            _prepare(store, folder, is_retry)
            return _update(store.path(folder), uses, present)
    return dict(uses)


def _update(
    path: str, uses: Mapping[str, float], present: Collection[str] | None
) -> dict[str, float]:
    # Shared memory and mapped files are not safe on NFS, nor under a file that is cut short.
    pragmas = {"sqlite_journal_mode": "delete", "sqlite_mmap_size": 0, "sqlite_synchronous": 0}
    index = diskcache.Cache(path, 1, _Plain, eviction_policy="none", cull_limit=0, **pragmas)
    with index, index.transact():
        for name, moment in uses.items():
            if moment > index.get(name, 0.0):
                index.set(name, moment)
        if present is None:
            return {}
        known = {name: index[name] for name in index}
        for name in known.keys() - present:
            del index[name], known[name]
        return known


def _own_folder() -> str:
    user = str(os.geteuid()) if hasattr(os, "geteuid") else getpass.getuser()
    return f"index/{digest({'machine': platform.node(), 'user': user})[:32]}"


def _prepare(store: Store, folder: str, afresh: bool) -> None:
    """Leave in `folder` a database that was made in this very place, or an empty one.

    Runners can share a name, and a copy taken during a write is corrupt. No copy keeps the time at
    which a file's inode changed, so `origin` holds that of `anchor`.
    """
    anchor, origin = store.path(f"{folder}/anchor"), store.path(f"{folder}/origin")
    with contextlib.suppress(OSError), open(origin, "rb") as file:
        if not afresh and file.read(100) == _stamp(anchor):
            return
    files = inventory.indexes(store)
    databases = sorted((f for f in files if f.name.endswith(".db")), key=lambda f: -f.written)
    kept = {os.path.dirname(file.name) for file in databases[: _MAX_INDEXES - 1]} - {folder}
    inventory.remove(store, (file for file in files if os.path.dirname(file.name) not in kept))
    writing.make_folder(store, store.path("index"))
    private = Store(store.folder)
    for path in (anchor, store.path(f"{folder}/{diskcache.core.DBNAME}")):
        os.close(writing.open_file(private, path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    with open(writing.open_file(private, origin, os.O_WRONLY | os.O_CREAT), "wb") as stream:
        stream.write(_stamp(anchor))


def _stamp(path: str) -> bytes:
    status = os.stat(path)
    return f"{status.st_ino} {status.st_ctime_ns} {sqlite3.sqlite_version}".encode()
