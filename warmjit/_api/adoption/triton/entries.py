"""Finds and stores Triton's files as entries, and counts, records and reports each use.

One entry holds all the files of a kernel, or one module of C, or any other single file, such as the
results of an autotuner. docs/formats.md has the fields.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from warmjit._api.adoption.triton.files import is_plain_name
from warmjit._base import stats
from warmjit._base.errors import CompileForbidden, message, printable
from warmjit._base.settings import Settings
from warmjit._cache import entry_file, journal, tiers
from warmjit._cache.entry_file import TRITON_DATA, Manifest, Origin, StoredEntry
from warmjit._cache.key import Key, entry_key
from warmjit._cache.store import REJECTED, FoundEntry, file_name, lookup_folder, store_at

#: The target of these entries, and the module that their events and uses name.
TRITON = "triton"
#: The options of a kernel that are shown as its constants.
_SHOWN_OPTIONS = ("num_warps", "num_stages")
#: The bytes of some files, by their names.
Contents = Mapping[str, bytes]


class Item:
    """A group of files or a single file that Triton asks for, from the search to the store."""

    def __init__(
        self, settings: Settings, key: str, file: str, is_group: bool, is_binary_only: bool = False
    ) -> None:
        """`key` is Triton's own, and `file` is the name of the group or of the single file."""
        self._settings, self._file, self._is_group = settings, file, is_group
        self._store = store_at(settings.cache_dir, settings.group_shared, not settings.readonly)
        self._name = file.partition(".")[0]
        self._has_code = is_group or file.endswith(".so")
        parts = {"name": self._name, "triton key": key, "group" if is_group else "file": file}
        # Triton's keys leave out these two, which matter once machines share their entries.
        if is_binary_only:
            parts["stages"] = "binary only"
        if file.endswith(".so"):
            parts["libc"] = _libc_version()
        self._key = Key(parts, key)
        #: Equal for two items if they would be the same entry in the same cache folder.
        self.identity = settings.cache_dir, self._key.lookup
        self._start = time.perf_counter()
        self._cause = "Triton has a new key for it"

    def find(self) -> tuple[FoundEntry, str] | None:
        """Search the cache folder, the layers and the remote. Return the entry and its place."""
        settings, lookup = self._settings, self._key.lookup
        query = lookup, entry_key(lookup, {}, {}), self._is_whole
        if found := self._store.find(*query):
            return found, "folder"
        if found := tiers.find_in(tiers.layers_of(settings), settings, *query):
            journal.ensure_folder(self._store, settings)
            return found, "layer"
        if settings.remote and (found := tiers.find_remotely(settings, *query)):
            tiers.store_locally(self._store, settings, *found)
            return found, "remote"
        if reason := REJECTED.pop(lookup_folder(lookup), None):
            self._cause = f"entry ignored, because {reason}"
        return None

    def record_hit(self, found: FoundEntry, place: str) -> None:
        """Count a hit, add it to the journal and emit its event."""
        entry = found.entry
        self._record(entry, "remote" if place == "remote" else "hit", at_once=False)
        if self._has_code:
            saved = max(0.0, entry.timings["total"] - (time.perf_counter() - self._start))
            stats.count("remote_hits" if place == "remote" else "disk_hits")
            stats.count("seconds_saved", saved)
            self._emit("hit", entry, size=len(found.data), found_in=place, saved=saved)

    def announce_miss(self) -> None:
        """Apply the settings `forbid_compile` and `explain`, since Triton is about to compile."""
        settings = self._settings
        if self._has_code and settings.forbid_compile:
            what = f"it is not in {settings.cache_dir}, and WARMJIT_FORBID_COMPILE is set."
            fix = "run once without that variable, with the same WARMJIT_CACHE_DIR."
            text = message(f"Triton's `{self._name}`", what, fix, f"    {self._cause}\n")
            error = CompileForbidden(text)
            error.causes = (self._cause,)
            raise error
        if self._has_code and settings.explain and sys.stderr:
            line = printable(f"warmjit: compiling {TRITON}.{self._name}: {self._cause}")
            with contextlib.suppress(OSError, ValueError):
                print(line, file=sys.stderr, flush=True)

    def save(self, contents: Contents) -> bool:
        """Store and upload what Triton has made. Return whether the cache folder now has it."""
        metadata = _json_object(contents.get(self._file, b"")) if self._is_group else {}
        if metadata.get("ir_override"):  # The key has the path of that file, but not its text.
            return False
        entry = self._as_entry(contents, metadata)
        data = entry_file.encode(entry)
        journal.ensure_folder(self._store, self._settings)
        # The use is written first, so that no pruner sees the new entry without one.
        seconds = round(entry.timings["total"], 3)
        self._record(entry, "compile", at_once=True, causes=[self._cause], seconds=seconds)
        tiers.publish(self._store, self._settings, entry, data)
        if self._has_code:
            stats.count("compiles")
            self._emit("compile", entry, size=len(data), causes=(self._cause,))
        return self._settings.may_write and os.path.exists(self._store.path(file_name(entry)))

    def _is_whole(self, entry: StoredEntry) -> bool:
        """Whether an entry gives a harmless name to each artifact, and has the wanted file."""
        names = entry.manifest.for_loader.get("files")
        if not isinstance(names, list) or len(names) != len(entry.artifacts):
            return False
        return all(map(is_plain_name, names)) and (self._is_group or self._file in names)

    def _as_entry(self, contents: Contents, metadata: Mapping[str, Any]) -> StoredEntry:
        artifacts = {self._artifact_name(name): data for name, data in contents.items()}
        return StoredEntry(
            key=entry_key(self._key.lookup, {}, {}),
            lookup=self._key.lookup,
            parts=self._key.parts,
            toolchain={},
            conditions={},
            name=self._name,
            target=TRITON,
            signature=(),
            constants={name: str(metadata[name]) for name in _SHOWN_OPTIONS if name in metadata},
            source=None,
            return_type="",
            timings={"total": time.perf_counter() - self._start},
            report={"triton key": self._key.texts["triton key"]},
            manifest=Manifest(
                kind="code" if self._has_code else TRITON_DATA,
                origin=Origin(f"{TRITON}.{self._name}", "", time.time()),
                arch=_arch_name(metadata),
                for_loader={"files": [*contents]},
            ),
            artifacts=artifacts if len(artifacts) == len(contents) else contents,
        )

    def _artifact_name(self, file: str) -> str:
        """Return a file's suffix, by which `warmjit show` knows a stage such as "ptx"."""
        suffix = file.removeprefix(f"{self._name}.")
        return file if suffix == "source" else suffix  # Triton's is MLIR, and our stage is Python.

    def _record(self, entry: StoredEntry, event: str, at_once: bool, **fields: Any) -> None:
        """Add a use to the journal. It has no call, so `precompile` passes it by."""
        if self._settings.may_write:
            use = {"event": event if self._has_code else TRITON_DATA, "time": time.time()}
            use |= {"entry": file_name(entry), "module": TRITON, "function": self._name}
            use |= {"file": "", "target": TRITON, "arch": entry.manifest.arch, **fields}
            journal.record_use(self._store, self._settings.run, use, at_once)

    def _emit(self, kind: str, entry: StoredEntry, **fields: Any) -> None:
        if stats.is_watched(stats.DEBUG if kind == "hit" else stats.INFO):
            end = time.perf_counter()
            from warmjit._base.timeline import Span
            from warmjit._engine import emit

            phase = "fetch" if kind == "hit" else "codegen"
            spans = [Span(phase, "", self._start, end)]
            emit.about_entry(kind, TRITON, entry, spans, **fields)


def contents_of(entry: StoredEntry) -> Contents:
    """Return the files in an entry that `Item.find` has given."""
    return dict(zip(entry.manifest.for_loader["files"], entry.artifacts.values(), strict=True))


def _json_object(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _arch_name(metadata: Mapping[str, Any]) -> str | None:
    match metadata:
        case {"target": {"backend": "cuda", "arch": int(number)}}:
            return f"sm_{number}"
        case {"target": {"arch": str(name)}}:
            return name
    return None


def _libc_version() -> str:
    if sys.platform == "linux":
        with contextlib.suppress(ValueError, OSError):
            return os.confstr("CS_GNU_LIBC_VERSION") or ""
    return ""
