"""Finds and stores records, which let a compile link a callee instead of compiling it.

A *record* holds the linkable code of one function for one set of types. It has the file format of
an entry, and lies among the entries. Only a compile reads records, so a hit never does.

A compile may need hundreds of records, so a remote holds them only in *packs*. The pack of a
function has all the records that it was last built from, and one request fetches it.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from warmjit._base.settings import Settings
from warmjit._cache import entry_file, inventory, tiers, writing
from warmjit._cache.entry_file import Manifest, StoredEntry, UnreadableEntry
from warmjit._cache.key import KeyDigest, LookupDigest, digest, entry_key
from warmjit._cache.layers import SHIPPED
from warmjit._cache.store import RECORD_SUFFIX, FoundEntry, Source, Store, file_name, name_of
from warmjit._cache.usage import eviction

#: The artifact in which an entry or a record names all the records that it was built from.
BUILT_FROM = "records"
_MAX_PACK_SIZE = 64 * 2**20


def encode_names(names: Iterable[str]) -> dict[str, bytes]:
    """Return the artifact that names some records."""
    return {BUILT_FROM: " ".join(sorted(names)).encode()}


def built_from(entry: StoredEntry) -> list[str]:
    """Return the names of the records that an entry or a record was built from."""
    words = entry.artifacts.get(BUILT_FROM, b"").decode(errors="replace").split()
    return [word for word in words if re.fullmatch(inventory.RECORD, word)]


def with_records(sources: Sequence[Source], entries: Iterable[str]) -> set[str]:
    """Return the names of some entries, and those of all the records that they were built from."""
    names = set(entries)
    for name in [*names]:
        with contextlib.suppress(UnreadableEntry):
            if data := _read_first(sources, name):
                names.update(built_from(entry_file.decode(data)))
    return names


def _read_first(sources: Iterable[Source], name: str) -> bytes | None:
    return next(filter(None, (source.read(name) for source in sources)), None)


class _Pack(Source):
    """The records of a pack that has been fetched. The pack's signature covers them all."""

    needs_signatures = False

    def __init__(self, where: str, files: Mapping[str, bytes]) -> None:
        self.where = where
        self.files = {n: data for n, data in files.items() if re.fullmatch(inventory.RECORD, n)}

    def read(self, name: str) -> bytes | None:
        """Return the bytes of a record, if the pack has it."""
        return self.files.get(name)

    def names(self, folder: str) -> list[str]:
        """Return the base names of the pack's records in a lookup folder."""
        return [name.rpartition("/")[2] for name in self.files if name.startswith(f"{folder}/")]


class RecordStore:
    """The records that are within reach of one compile. Nothing here raises for a fault."""

    def __init__(
        self, store: Store, settings: Settings, function: str, pack_parts: Mapping[str, str]
    ) -> None:
        """`pack_parts` identify the function's pack. They leave out what an edit would change."""
        self._store, self._settings, self._function = store, settings, function
        self._sources = [(store, None), *tiers.with_verifiers(tiers.layers_of(settings), settings)]
        self._pack_lookup = digest({**pack_parts, "kind": entry_file.PACK})
        self._pack: _Pack | None = None
        # A package ships entries to those who will not edit it.
        self.may_write = settings.may_write and os.path.basename(store.folder) != SHIPPED

    def find(
        self,
        lookup: LookupDigest,
        likely_key: KeyDigest,
        accepts: Callable[[StoredEntry], bool],
        may_fetch: bool,
    ) -> StoredEntry | None:
        """Search the folder and the layers, and then, if `may_fetch`, the remote's pack."""
        for source, verify in self._sources:
            if found := source.find(lookup, likely_key, accepts, verify, RECORD_SUFFIX):
                if source is self._store and self.may_write:
                    self._mark_as_used(found.entry)
                return found.entry
        if not may_fetch or not self._settings.remote:
            return None
        found = self._fetched().find(lookup, likely_key, accepts, None, RECORD_SUFFIX)
        return found.entry if found else None

    def save(self, records: Iterable[StoredEntry]) -> None:
        """Sign new records if there is a key, and write them to the cache folder."""
        encoded = ((file_name(each), entry_file.encode(each)) for each in records)
        self._write((name, tiers.sign(self._settings, data)[0]) for name, data in encoded)

    def upload(self, names: Iterable[str]) -> None:
        """Make these records the function's pack in the remote, unless that has them already."""
        settings = self._settings
        if not self.may_write or not settings.remote or settings.remote_readonly:
            return
        files = dict(self._sound_files(names))
        if files.keys() <= (self._pack.files.keys() if self._pack else set()):
            return
        from warmjit._cache.remote.client import remote_of

        pack = self._as_pack(files)
        data, may_upload = tiers.sign(settings, entry_file.encode(pack))
        if may_upload:
            remote_of(settings).upload(file_name(pack), data)

    def _fetched(self) -> _Pack:
        """Return the function's pack. The first call fetches it, and keeps its records."""
        if self._pack is None:
            from warmjit._cache.remote.client import remote_of

            remote, lookup = remote_of(self._settings), self._pack_lookup
            name = name_of(lookup, entry_key(lookup, {}, {}), RECORD_SUFFIX)
            found: FoundEntry | None = None
            for _, verify in tiers.with_verifiers([remote], self._settings):
                found = remote.load(name, lookup, verify)
            self._pack = _Pack(f"{remote.where}/{name}", found.entry.artifacts if found else {})
            files = self._pack.files.items()
            self._write((n, data) for n, data in files if not os.path.exists(self._store.path(n)))
        return self._pack

    def _write(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Write files to the cache folder. Storing the entry reports any fault of that folder."""
        if not self.may_write or not self._store.is_usable():
            return
        size = 0
        with contextlib.suppress(OSError):
            for name, data in files:
                writing.write(self._store, name, data)
                size += len(data)
        if size:
            with contextlib.suppress(Exception):  # The next write tries again.
                eviction.account(self._store, size, self._settings.max_size)

    def _mark_as_used(self, record: StoredEntry) -> None:
        """Set the time of a record's file, and of those that an edit to its function would need."""
        for name in (file_name(record), *built_from(record)):
            with contextlib.suppress(OSError):
                os.utime(self._store.path(name))

    def _sound_files(self, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the name and bytes of each record that is at hand, as far as a pack has room."""
        room = _MAX_PACK_SIZE
        for name in names:
            for source, verify in self._sources:
                with contextlib.suppress(UnreadableEntry):
                    if (data := source.read(name)) and len(data) <= room:
                        (verify or entry_file.verify_checksum)(data)
                        room -= len(data)
                        yield name, data
                        break

    def _as_pack(self, files: Mapping[str, bytes]) -> StoredEntry:
        return StoredEntry(
            key=entry_key(self._pack_lookup, {}, {}),
            lookup=self._pack_lookup,
            parts={},
            toolchain={},
            conditions={},
            name=self._function,
            target="cpu",
            signature=(),
            constants={},
            source=None,
            return_type="",
            timings={"total": 0.0},
            report={},
            manifest=Manifest(entry_file.PACK),
            artifacts=files,
        )
