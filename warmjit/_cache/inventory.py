"""Lists, examines and removes the files that warmjit wrote in a cache folder.

Only names of exactly our patterns are listed, so a user's own files are never touched. A folder at
the top, such as `entries`, may be a link to another disk. No link below it is followed.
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
from warmjit._cache.store import RECORD_SUFFIX, FoundEntry, Store, file_name

_STEM = r"entries/[0-9a-f]{2}/[0-9a-f]{30}/[0-9a-f]{32}"
#: The patterns of an entry's name and of a record's.
ENTRY, RECORD = rf"{_STEM}\.entry", rf"{_STEM}\.record"
_JOURNAL = r"journals/[0-9a-f]{10}-[0-9a-f]{16}\.jsonl"
_MARKER = r"unfinished/[0-9a-f]{10}-[0-9a-f]{16}\.jsonl"
_TEMPORARY = r"\.[0-9a-f]{16}\.tmp"
_LOCK = r"locks/[0-9a-f]{32}\.lock"
_INDEX = r"index/[0-9a-f]{32}/(anchor|origin|cache\.db(-journal)?)"
#: The file with the running total of the entries' sizes.
SIZE_COUNTER = "index/warmjit.tally"
#: The file that a process locks to evict entries, to merge journals or to use the index.
MAINTENANCE_LOCK = "index/warmjit.upkeep"


@dataclass(frozen=True)
class File:
    """A file in a cache folder, as a listing saw it."""

    #: The path from the top of the folder.
    name: str
    size: int = 0
    #: The time of its last modification.
    written: float = 0.0

    @property
    def is_temporary(self) -> bool:
        """Whether the file is still being written, or was left by a writer that died."""
        return self.name.endswith(".tmp")

    @property
    def is_record(self) -> bool:
        """Whether the file holds a record or a pack of records."""
        return self.name.endswith(RECORD_SUFFIX)


def entries(store: Store) -> list[File]:
    """List the entries, sorted by name."""
    return _files(store, ENTRY)


def entries_and_records(store: Store, with_temporary: bool = False) -> list[File]:
    """List all that counts towards the size cap, sorted by name."""
    pattern = rf"{_STEM}\.(entry|record)"
    return _files(store, f"{pattern}({_TEMPORARY})?" if with_temporary else pattern)


def journals(store: Store, with_temporary: bool = False) -> list[File]:
    """List the journals, sorted by name."""
    return _files(store, f"{_JOURNAL}({_TEMPORARY})?" if with_temporary else _JOURNAL)


def markers(store: Store) -> list[File]:
    """List the markers of the processes that have not succeeded."""
    return _files(store, _MARKER)


def locks(store: Store) -> list[File]:
    """List the files of the single-flight locks, whether they are held or not."""
    return _files(store, _LOCK)


def indexes(store: Store) -> list[File]:
    """List the files of every user's and machine's index of last uses."""
    return _files(store, _INDEX)


def remove(store: Store, files: Iterable[File]) -> list[File]:
    """Remove files and the folders that they leave empty. Return the files that are gone."""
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


def examine(store: Store, name: str) -> FoundEntry:
    """Read an entry without checking its trust, so not to run it.

    Raises UnreadableEntry and OSError.
    """
    with open(store.path(name), "rb") as file:
        entry_file.check_size(os.fstat(file.fileno()).st_size)
        data = file.read()
    entry = decode_strictly(data)
    if file_name(entry) != name:
        raise UnreadableEntry("it belongs to another key")
    return FoundEntry(entry, data)


def decode_strictly(data: bytes) -> StoredEntry:
    """Decode an entry, and check the types of its texts and that its key follows from them.

    A hit makes these checks by other means or does not need them. Raises UnreadableEntry.
    """
    entry = entry_file.decode(data)
    mappings = (entry.parts, entry.toolchain, entry.conditions, entry.constants)
    values = [value for mapping in mappings for value in mapping.values()]
    texts = [*entry.signature, *entry.artifacts, *values]
    if not all(isinstance(text, str) for text in texts):
        raise UnreadableEntry("its description is malformed")
    expected = entry_key(entry.lookup, entry.toolchain, entry.conditions)
    if not re.fullmatch("[0-9a-f]{64}", entry.lookup) or entry.key != expected:
        raise UnreadableEntry("its key does not follow from its description")
    return entry


def _files(store: Store, pattern: str) -> list[File]:
    top, *levels = pattern.split("/")
    found = _walk(store, top, [re.compile(level) for level in levels])
    return sorted(found, key=lambda file: file.name)


def _walk(store: Store, folder: str, levels: list[re.Pattern[str]]) -> Iterator[File]:
    """Yield the regular files below a folder whose path matches one pattern at each level."""
    pattern, *deeper = levels
    try:
        with os.scandir(store.path(folder)) as listing:
            items = [item for item in listing if pattern.fullmatch(item.name)]
    except OSError:
        return
    for item in items:
        name = f"{folder}/{item.name}"
        with contextlib.suppress(OSError):  # Another process has just removed it.
            if deeper and item.is_dir(follow_symlinks=False):
                yield from _walk(store, name, deeper)
            elif not deeper and item.is_file(follow_symlinks=False):
                status = item.stat(follow_symlinks=False)
                yield File(name, status.st_size, status.st_mtime)
