"""The cache manager that Triton calls, and the rules for when Triton keeps its own."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from warmjit._api.adoption.triton import files, inductor
from warmjit._api.adoption.triton.entries import TRITON, Contents, Item, contents_of
from warmjit._base.errors import message, warn_nonfatal
from warmjit._base.host import read_bytes
from warmjit._base.settings import Settings, current

#: Under these settings of Triton's, a kernel differs from what its key says, or the user wants to
#: see Triton at work. Such a kernel must not reach a shared cache.
_DEBUGGING_KNOBS = ("override", "dump_ir", "always_compile", "use_ir_loc")
#: The paths of the files that this process has made but could not store, by the item's identity.
#: Triton asks again for each GPU, and for each kernel that shares a module.
_unstored: dict[object, dict[str, str]] = {}


def install(triton: Any, startup: str) -> None:
    """Make `Manager` Triton's cache manager, unless the user has set one.

    Triton has had `knobs` since 3.4. An older one, or another module of that name, is left alone.
    """
    knobs = getattr(getattr(triton, "knobs", None), "cache", None)
    if knobs is None or sys.platform == "win32" or os.environ.get("TRITON_CACHE_MANAGER"):
        return
    if knobs.manager_class is None:
        knobs.manager_class = Manager
        inductor.reach_workers(startup)


class Manager:
    """The files of one of Triton's keys. It has the methods of Triton's `CacheManager`.

    Triton asks for a kernel with `get_group`. After a miss, it calls `put` with each stage and then
    `put_group`. For a single file it calls `get_file`, and after a miss `put`.
    """

    def __new__(cls, key: str, override: bool = False, dump: bool = False) -> Any:
        """Return another manager in place of this one, where warmjit stands aside."""
        if os.environ.get("TRITON_CACHE_MANAGER"):  # The program has set it since `install`.
            chosen = type(_knobs().cache)().manager_class
        elif override or dump or not _is_wanted(current()) or not _has_folder():
            chosen = _own_class()
        else:
            return super().__new__(cls)
        return chosen(key, override=override, dump=dump) if override or dump else chosen(key)

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        self.key = key
        self._settings = current()
        #: The group that Triton is compiling, and the single files that it has asked for.
        self._group: Item | None = None
        self._singles: dict[str, Item] = {}
        #: The path of each file that `put` was given, and the bytes at each such path.
        self._paths: dict[str, str] = {}
        self._written: dict[str, bytes] = {}

    def get_file(self, filename: str) -> str | None:
        """Return the path of a single file, or None if no store has it."""
        if filename in self._paths:
            return self._paths[filename]
        item = self._singles[filename] = Item(self._settings, self.key, filename, is_group=False)
        found = self._fetch(item)
        return found[0][filename] if found else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        """Write a file and return its path. It is stored now, unless it is part of a group."""
        content = data if isinstance(data, bytes) else str(data).encode()
        try:
            path = files.write(self.key, filename, content)
        except OSError as error:
            _warn_of_folder(error)
            path = str(_own_class()(self.key).put(content, filename))
        self._paths[filename], self._written[path] = path, content
        if self._group is None:
            item = self._singles.pop(filename, None)
            item = item or Item(self._settings, self.key, filename, is_group=False)
            if not item.save({filename: content}):
                _unstored[item.identity] = {filename: path}
        return path

    def get_group(self, filename: str) -> dict[str, str] | None:
        """Return the paths of a kernel's files by their names, or None if no store has them."""
        item = self._group_item(filename)
        found = self._fetch(item)
        if found is None:
            self._group = item
            return None
        paths, contents = found
        inductor.copy_kernel(_own_class(), self.key, filename, contents)
        return paths

    def put_group(self, filename: str, group: Mapping[str, str]) -> None:
        """Store the files at these paths as one entry."""
        contents = {
            name: self._written[path] if path in self._written else read_bytes(path)
            for name, path in group.items()
        }
        item, self._group = self._group or self._group_item(filename), None
        if not item.save(contents):
            _unstored[item.identity] = {**group}
        inductor.copy_kernel(_own_class(), self.key, filename, contents)

    def _group_item(self, filename: str) -> Item:
        is_binary_only = bool(getattr(_knobs().compilation, "store_binary_only", False))
        return Item(self._settings, self.key, filename, True, is_binary_only)

    def _fetch(self, item: Item) -> tuple[dict[str, str], Contents] | None:
        """Write out the files of an item's entry, if there is one. Return their paths and bytes."""
        if paths := _unstored.get(item.identity):
            with contextlib.suppress(OSError):
                return {**paths}, {name: read_bytes(path) for name, path in paths.items()}
        if hit := item.find():
            contents = contents_of(hit[0].entry)
            try:
                paths = {name: files.write(self.key, name, data) for name, data in contents.items()}
            except OSError as error:
                _warn_of_folder(error)
            else:
                item.record_hit(*hit)
                return paths, contents
        item.announce_miss()
        return None


def _knobs() -> Any:
    return sys.modules["triton.knobs"]


def _own_class() -> Any:
    return sys.modules["triton.runtime.cache"].FileCacheManager


def _is_wanted(settings: Settings) -> bool:
    """Whether our settings and Triton's both let us keep Triton's files."""
    is_chosen = TRITON not in settings.exclude and TRITON in (settings.include or [TRITON])
    is_debugging = any(getattr(_knobs().compilation, name, None) for name in _DEBUGGING_KNOBS)
    return is_chosen and not settings.disable and not is_debugging


def _has_folder() -> bool:
    """Whether there is a private folder for Triton's files. If not, this warns."""
    try:
        files.folder()
    except OSError as error:
        _warn_of_folder(error)
        return False
    return True


def _warn_of_folder(error: OSError) -> None:
    what = f"warmjit has no place for Triton's files ({error}), so Triton may compile them again."
    fix = "set TMPDIR to a folder that has room and locks, and is not mounted with `noexec`."
    warn_nonfatal("triton folder", message("TMPDIR", what, fix))
