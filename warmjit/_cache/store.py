"""Places that hold entries, and the search in one. A read takes no lock and writes nothing."""

from __future__ import annotations

import functools
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from warmjit._base.errors import message, warn_nonfatal
from warmjit._cache import entry_file
from warmjit._cache.entry_file import StoredEntry, UnreadableEntry

SUFFIX = ".entry"
# Opening a named pipe would otherwise wait for ever.
_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
#: By shelf, why a search last passed over a file there.
REJECTED: dict[str, UnreadableEntry] = {}


def lookup_folder(lookup: str) -> str:
    return f"entries/{lookup[:2]}/{lookup[2:32]}"


def name_of(lookup: str, key: str) -> str:
    """An entry's path, from the top of any folder or remote."""
    return f"entries/{lookup[:2]}/{lookup[2:32]}/{key[:32]}{SUFFIX}"


class FoundEntry(NamedTuple):
    """An entry that a search found, and the bytes of its file."""

    entry: StoredEntry
    data: bytes


class Source:
    #: For messages, and for a folder its path.
    where: str

    def read(self, name: str) -> bytes | None:
        """None if it is absent or not trusted. Raises UnreadableEntry."""
        raise NotImplementedError

    def names(self, shelf: str) -> list[str]:
        """The names of the files on a shelf."""
        raise NotImplementedError

    def find(
        self,
        lookup: str,
        likely_key: str,
        accepts: Callable[[StoredEntry], bool],
        vet: Callable[[bytes], None] | None = None,
    ) -> FoundEntry | None:
        """Return an entry that `accepts` takes. `vet` sees its bytes first, and may reject them."""
        likely = name_of(lookup, likely_key)
        if (found := self._open(likely, lookup, vet)) and accepts(found.entry):
            return found
        shelf = lookup_folder(lookup)
        for name in (f"{shelf}/{each}" for each in sorted(self.names(shelf))):
            if name != likely and name.endswith(SUFFIX):
                if (found := self._open(name, lookup, vet)) and accepts(found.entry):
                    return found
        return None

    def _open(
        self, name: str, lookup: str, vet: Callable[[bytes], None] | None
    ) -> FoundEntry | None:
        try:
            data = self.read(name)
            if data is None:
                return None
            if vet:
                vet(data)
            record = entry_file.decode(data)
            if record.lookup != lookup or name_of(lookup, record.key) != name:
                raise UnreadableEntry("it belongs to another key")
        except UnreadableEntry as reason:
            REJECTED[lookup_folder(lookup)] = type(reason)(
                str(reason)
            )  # Its frames hold the bytes.
            self._reject(name, reason)
            return None
        return FoundEntry(record, data)

    def _reject(self, name: str, reason: UnreadableEntry) -> None:
        what = f"this cache entry is ignored, because {reason}."
        topic = (self.where, type(reason))
        warn_nonfatal(topic, message(f"{self.where}/{name}", what, reason.fix))


class Store(Source):
    """A folder of immutable files. One is used only if no stranger can have written it."""

    def __init__(
        self, folder: str, is_group_shared: bool = False, is_writable: bool = True
    ) -> None:
        self.where = self.folder = folder
        self.is_group_shared = is_group_shared
        self.is_writable = is_writable
        #: Whether the folder was there, and passed, when it was last looked at.
        self.is_trusted = False
        #: Whether nobody else can reach the entries, so that their own modes do not matter.
        self._is_sealed = False

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def modes(self) -> tuple[int, int]:
        """For new folders, and for new files."""
        return (0o2770, 0o660) if self.is_group_shared else (0o700, 0o600)

    def is_usable(self) -> bool:
        """Whether the folder is absent or trusted. Otherwise it warns."""
        self.is_trusted = self._is_sealed = False
        for path in (self.folder, self.path("entries")):
            try:
                status = os.stat(path)
            except OSError:
                return True
            if not self._is_sealed and not self._allows(path, status):
                return False
            self._is_sealed |= not status.st_mode & 0o077
        self.is_trusted = True
        return True

    def read(self, name: str) -> bytes | None:
        path = self.path(name)
        try:
            descriptor = os.open(path, _READING)
        except OSError:
            return None
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or not self._trusts(path, status):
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

    def names(self, shelf: str) -> list[str]:
        try:
            return os.listdir(self.path(shelf))
        except OSError:
            return []

    def _trusts(self, path: str, status: os.stat_result) -> bool:
        if not self.is_trusted and not self.is_usable():
            return False
        # The file's own owner is always tested, in case another folder has taken this one's place.
        if self._is_sealed and status.st_uid == _user():
            return True
        shelf = path.rpartition("/")[0]
        folders = (shelf, shelf.rpartition("/")[0])
        return self._allows(path, status) and all(self._allows(f, os.stat(f)) for f in folders)

    def _allows(self, path: str, status: os.stat_result) -> bool:
        if os.name == "nt" or (status.st_uid == _user() and not status.st_mode & 0o022):
            return True
        from warmjit._cache import trust

        return trust.allows(self, path, status)

    def owners(self) -> tuple[int, ...]:
        """Whose files it trusts, unless it is shared with a group."""
        return 0, _user()

    def _reject(self, name: str, reason: UnreadableEntry) -> None:
        if self.is_writable and type(reason) is UnreadableEntry:
            try:
                os.unlink(self.path(name))  # The new entry may get another name.
            except OSError:
                pass
        super()._reject(name, reason)


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


@functools.lru_cache(maxsize=16)
def store_at(folder: str, is_group_shared: bool, is_writable: bool) -> Store:
    return Store(folder, is_group_shared, is_writable)
