"""Finds and removes the files that warmjit wrote, by their exact names.

A folder at the top, such as `entries`, may be a link to another disk. No link below it is followed.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from warmjit._cache import entry_file
from warmjit._cache.entry_file import StoredEntry, UnreadableEntry
from warmjit._cache.key import entry_key
from warmjit._cache.store import Store, name_of

_SHELF = r"entries/[0-9a-f]{2}/[0-9a-f]{30}"
ENTRY = _SHELF + r"/[0-9a-f]{32}\.entry"
_JOURNAL = r"journals/[0-9a-f]{10}-[0-9a-f]{16}\.jsonl"
_MARKER = r"unfinished/[0-9a-f]{10}-[0-9a-f]{16}\.jsonl"
_TEMPORARY = r"\.[0-9a-f]{16}\.tmp"
_LOCK = r"locks/[0-9a-f]{32}\.lock"
_INDEX = r"index/[0-9a-f]{32}/(anchor|origin|cache\.db(-journal)?)"
TALLY, UPKEEP = "index/warmjit.tally", "index/warmjit.upkeep"


@dataclass(frozen=True)
class File:
    name: str
    size: int
    written: float

    @property
    def is_temporary(self) -> bool:
        return self.name.endswith(".tmp")


def entries(store: Store, with_temporary: bool = False) -> list[File]:
    return _files(store, f"{ENTRY}({_TEMPORARY})?" if with_temporary else ENTRY)


def journals(store: Store, with_temporary: bool = False) -> list[File]:
    return _files(store, f"{_JOURNAL}({_TEMPORARY})?" if with_temporary else _JOURNAL)


def markers(store: Store) -> list[File]:
    """Lists the markers of the processes that have not succeeded."""
    return _files(store, _MARKER)


def locks(store: Store) -> list[File]:
    return _files(store, _LOCK)


def indexes(store: Store) -> list[File]:
    return _files(store, _INDEX)


def remove(store: Store, files: Iterable[File]) -> list[File]:
    """Gives those that are now gone. The folders that they leave empty go too."""
    gone = []
    for file in files:
        try:
            os.unlink(store.path(file.name))
        except FileNotFoundError:
            pass
        except OSError:
            continue
        gone.append(file)
        folder = file.name
        with contextlib.suppress(OSError):
            while "/" in (folder := folder.rpartition("/")[0]):
                os.rmdir(store.path(folder))
    return gone


def examine(store: Store, name: str) -> tuple[StoredEntry, bytes]:
    """Read an entry to look at but not to run. Raises UnreadableEntry and OSError."""
    with open(store.path(name), "rb") as file:
        entry_file.check_size(os.fstat(file.fileno()).st_size)
        data = file.read()
    record = checked(data)
    if name_of(record.lookup, record.key) != name:
        raise UnreadableEntry("it belongs to another key")
    return record, data


def checked(data: bytes) -> StoredEntry:
    """Like `decode`, with the tests that a hit makes by other means or does not need."""
    record = entry_file.decode(data)
    mappings = (record.parts, record.toolchain, record.conditions, record.constants)
    texts = [*record.signature, *record.artifacts, *(v for m in mappings for v in m.values())]
    if not all(isinstance(text, str) for text in texts):
        raise UnreadableEntry("its description is malformed")
    expected = entry_key(record.lookup, record.toolchain, record.conditions)
    if not re.fullmatch("[0-9a-f]{64}", record.lookup) or record.key != expected:
        raise UnreadableEntry("its key does not follow from its description")
    return record


def _files(store: Store, pattern: str) -> list[File]:
    top, *levels = pattern.split("/")
    found = _walk(store, top, [re.compile(level) for level in levels])
    return sorted(found, key=lambda file: file.name)


def _walk(store: Store, folder: str, levels: list[re.Pattern[str]]) -> Iterator[File]:
    try:
        with os.scandir(store.path(folder)) as listing:
            items = [item for item in listing if levels[0].fullmatch(item.name)]
    except OSError:
        return
    for item in items:
        name = f"{folder}/{item.name}"
        with contextlib.suppress(OSError):  # Another process has just removed it.
            if levels[1:] and item.is_dir(follow_symlinks=False):
                yield from _walk(store, name, levels[1:])
            elif not levels[1:] and item.is_file(follow_symlinks=False):
                status = item.stat(follow_symlinks=False)
                yield File(name, status.st_size, status.st_mtime)
