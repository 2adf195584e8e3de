"""The layout of a cache folder, and the search for an entry in a folder or a remote.

A read takes no lock. It changes nothing, except that it removes a damaged entry. The name of a
file, here and throughout this package, is its path from the top of the folder or remote.
"""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from warmjit._base.errors import message, warn_nonfatal
from warmjit._cache import entry_file
from warmjit._cache.entry_file import StoredEntry, UnreadableEntry, Verifier
from warmjit._cache.key import KeyDigest, LookupDigest

#: How the name of a file ends if it holds an entry, and if it holds a record or a pack of records.
SUFFIX, RECORD_SUFFIX = ".entry", ".record"
#: The folders of journals and of markers, whose lines have one format (docs/formats.md).
JOURNALS, MARKERS = "journals", "unfinished"
JOURNAL_VERSION = 1
#: Once either of those folders holds more files than this, `usage.compaction` reduces them.
MAX_JOURNALS = 64

# Without O_NONBLOCK, opening a named pipe would wait for ever.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
#: For each lookup folder, why a search last rejected a file in it. This explains the miss.
REJECTED: dict[str, UnreadableEntry] = {}


def lookup_folder(lookup: LookupDigest) -> str:
    """Return the name of the folder that holds the entries of a lookup."""
    return f"entries/{lookup[:2]}/{lookup[2:32]}"


def name_of(lookup: LookupDigest, key: KeyDigest, suffix: str = SUFFIX) -> str:
    """Return the name of the file for a lookup and a key."""
    return f"entries/{lookup[:2]}/{lookup[2:32]}/{key[:32]}{suffix}"


def file_name(entry: StoredEntry) -> str:
    """Return the name of the file that holds an entry or a record."""
    return name_of(entry.lookup, entry.key, RECORD_SUFFIX if entry.is_record else SUFFIX)


def new_journal_name(folder: str = JOURNALS) -> str:
    """Return an unused name for a journal, or with `MARKERS` for a marker."""
    return f"{folder}/{int(time.time()):010x}-{os.urandom(8).hex()}.jsonl"


class FoundEntry(NamedTuple):
    """An entry that a search found, and the bytes of its file."""

    entry: StoredEntry
    data: bytes


class Source:
    """A place that can be searched for entries: a folder or a remote."""

    #: The path or URL, as messages show it.
    where: str
    #: Whether the setting `trusted_keys` applies when this source is searched after the cache.
    needs_signatures = True

    def read(self, name: str) -> bytes | None:
        """Return a file's bytes, or None if it is absent or untrusted. Raises UnreadableEntry."""
        raise NotImplementedError

    def names(self, folder: str) -> list[str]:
        """Return the base names of the files in a folder, or none if it cannot be listed."""
        raise NotImplementedError

    def find(
        self,
        lookup: LookupDigest,
        likely_key: KeyDigest,
        accepts: Callable[[StoredEntry], bool],
        verify: Verifier | None = None,
        suffix: str = SUFFIX,
    ) -> FoundEntry | None:
        """Return an entry of this lookup for which `accepts` is true, if there is one.

        The entry with `likely_key` is tried first, so most hits list no folder. If `verify` is
        given, it checks each file's bytes before they are decoded.
        """
        likely_name = name_of(lookup, likely_key, suffix)
        found = self.load(likely_name, lookup, verify)
        if found and accepts(found.entry):
            return found
        folder = lookup_folder(lookup)
        for base_name in sorted(self.names(folder)):
            name = f"{folder}/{base_name}"
            if name != likely_name and name.endswith(suffix):
                found = self.load(name, lookup, verify)
                if found and accepts(found.entry):
                    return found
        return None

    def load(self, name: str, lookup: LookupDigest, verify: Verifier | None) -> FoundEntry | None:
        """Read and decode an entry. Return None if it is absent, or warn too if it is unusable."""
        try:
            data = self.read(name)
            if data is None:
                return None
            if verify:
                verify(data)
            entry = entry_file.decode(data)
            if entry.lookup != lookup or file_name(entry) != name:
                raise UnreadableEntry("it belongs to another key")
        except UnreadableEntry as reason:
            # Keep a copy, since the exception's traceback would keep the file's bytes alive.
            REJECTED[lookup_folder(lookup)] = type(reason)(str(reason))
            self._reject(name, reason)
            return None
        return FoundEntry(entry, data)

    def _reject(self, name: str, reason: UnreadableEntry) -> None:
        what = f"this cache entry is ignored, because {reason}."
        topic = (self.where, type(reason))
        warn_nonfatal(topic, message(f"{self.where}/{name}", what, reason.fix))


class Store(Source):
    """A cache folder. An entry in it is read only if no untrusted user can have written it."""

    def __init__(
        self, folder: str, is_group_shared: bool = False, is_writable: bool = True
    ) -> None:
        self.where = self.folder = folder
        self.is_group_shared = is_group_shared
        self.is_writable = is_writable
        #: Whether the folder existed and was trusted when `is_usable` last checked it.
        self.is_trusted = False
        #: Whether no other user can reach the entries, so that their own modes do not matter.
        self._is_private = False

    def path(self, name: str) -> str:
        """Return the full path of a file in this folder."""
        return f"{self.folder}/{name}"

    def folder_mode(self) -> int:
        """Return the permissions for a new folder."""
        return 0o2770 if self.is_group_shared else 0o700

    def file_mode(self) -> int:
        """Return the permissions for a new file."""
        return 0o660 if self.is_group_shared else 0o600

    def owners(self) -> tuple[int, ...]:
        """Return the ids of the trusted users. A group-shared folder trusts its group as well."""
        return 0, _user_id()

    def is_usable(self) -> bool:
        """Whether the folder is trusted or does not exist yet. If neither, this warns."""
        self.is_trusted = self._is_private = False
        for path in (self.folder, self.path("entries")):
            try:
                status = os.stat(path)
            except OSError:
                return True
            if not self._is_private and not self._trusts_path(path, status):
                return False
            self._is_private |= not status.st_mode & 0o077
        self.is_trusted = True
        return True

    def read(self, name: str) -> bytes | None:
        """Return the bytes of a regular, trusted file. Raises UnreadableEntry if it is too big."""
        path = self.path(name)
        try:
            descriptor = os.open(path, _READ_FLAGS)
        except OSError:
            return None
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or not self._trusts_entry(path, status):
                return None
            entry_file.check_size(status.st_size)
            data = os.read(descriptor, status.st_size)
            while len(data) < status.st_size and (more := os.read(descriptor, status.st_size)):
                data += more
            return data
        except OSError:
            return None
        finally:
            os.close(descriptor)

    def names(self, folder: str) -> list[str]:
        """Return the base names of all that a folder holds, whether it is trusted or not."""
        try:
            return os.listdir(self.path(folder))
        except OSError:
            return []

    def _trusts_entry(self, path: str, status: os.stat_result) -> bool:
        """Whether an entry's file, and every folder of the cache above it, is trusted."""
        if not self.is_trusted and not self.is_usable():
            return False
        # The file's owner is always tested, in case the folder was replaced after it was checked.
        if self._is_private and status.st_uid == _user_id():
            return True
        parent = path.rpartition("/")[0]
        folders = (parent, parent.rpartition("/")[0])
        return self._trusts_path(path, status) and all(
            self._trusts_path(folder, os.stat(folder)) for folder in folders
        )

    def _trusts_path(self, path: str, status: os.stat_result) -> bool:
        """Whether the owner and mode of one file or folder are trusted. If not, this warns."""
        if os.name == "nt" or (status.st_uid == _user_id() and not status.st_mode & 0o022):
            return True
        from warmjit._cache import trust

        problem = trust.why_untrusted(self, path, status)
        if problem:
            warn_nonfatal(("trust", self.folder), problem)
        return not problem

    def _reject(self, name: str, reason: UnreadableEntry) -> None:
        # Remove a damaged entry, since its replacement may get another name. A subclass of the
        # exception means that the file is intact, and may be of use to another process.
        if self.is_writable and type(reason) is UnreadableEntry:
            with contextlib.suppress(OSError):
                os.unlink(self.path(name))
        super()._reject(name, reason)


def _user_id() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


@functools.lru_cache(maxsize=16)
def store_at(folder: str, is_group_shared: bool, is_writable: bool) -> Store:
    """Return the shared `Store` for a folder, so that lookups need not check its trust again."""
    return Store(folder, is_group_shared, is_writable)
