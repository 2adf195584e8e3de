"""Creates files and folders with a store's permissions, whatever the umask.

Every public function here raises OSError.
"""

from __future__ import annotations

import contextlib
import os
import time

from warmjit._cache.store import Store

_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_COMMON_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_ATTEMPTS = 5
#: The seconds between attempts to replace a file that is open, which only Windows refuses.
_PAUSES = (0.01, 0.04, 0.15, 0.8) if os.name == "nt" else ()
#: The length of what a temporary file's name adds: a dot, 16 hex digits and ".tmp".
_TEMPORARY_SUFFIX_LENGTH = 21


def write(store: Store, name: str, data: bytes, may_replace: bool = True) -> None:
    """Write a file atomically: readers see all of it or none, and a failure leaves nothing.

    Unless `may_replace`, a file that is there already stays as it is.
    """
    path = store.path(name)
    for remaining in reversed(range(_ATTEMPTS)):
        temporary = f"{path}.{os.urandom(8).hex()}.tmp"
        try:
            with open(open_file(store, temporary, _CREATE_FLAGS), "wb") as file:
                file.write(data)
            # No fsync: a crash can expose a partial file, but readers verify the checksum.
            (_replace if may_replace else _create)(temporary, path)
            break
        except BaseException as error:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            # At any moment, a prune can remove the folder, and another writer of the same file
            # can remove our temporary one.
            if not isinstance(error, FileNotFoundError):
                raise
            if os.path.exists(path):
                return
            if not remaining:
                raise
    _remove_leftovers(path)


def open_file(store: Store, path: str, flags: int) -> int:
    """Open a file as `os.open` does, but create its folders too, and follow no link to it."""
    mode, flags = store.file_mode(), flags | _COMMON_FLAGS
    try:
        descriptor = os.open(path, flags, mode)
    except FileNotFoundError:
        make_folder(store, os.path.dirname(path))
        descriptor = os.open(path, flags, mode)
    _share(store, descriptor, mode)
    return descriptor


def make_folder(store: Store, folder: str) -> None:
    """Create a folder and any missing parents."""
    # os.makedirs would apply the mode to the last level only.
    parent, mode = os.path.dirname(folder), store.folder_mode()
    if parent and parent != folder and not os.path.isdir(parent):
        make_folder(store, parent)
    with contextlib.suppress(FileExistsError):
        if f"{folder}/".startswith(f"{store.folder}/"):
            os.mkdir(folder, mode)
            _share(store, folder, mode)
        else:  # Those who share the cache need only to pass through the folders above it.
            os.mkdir(folder, mode & 0o700 | (0o055 if mode & 0o077 else 0))


def _replace(source: str, target: str) -> None:
    """Rename a file over another, after a short wait if a reader has either open."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    os.replace(source, target)


def _create(source: str, target: str) -> None:
    """Rename a file, or remove it if the target exists."""
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:  # Some file systems have no hard links.
        if not os.path.exists(target):
            return _replace(source, target)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(source)


def _share(store: Store, file: str | int, mode: int) -> None:
    """If a mode admits other users, set it despite the umask, along with the store's group."""
    if mode & 0o077 and os.name != "nt":
        with contextlib.suppress(OSError):  # Another user may own it, or we are not in the group.
            os.chown(file, -1, os.stat(store.folder).st_gid)
        with contextlib.suppress(OSError):
            os.chmod(file, mode)


def _remove_leftovers(path: str) -> None:
    """Remove the temporary files that killed writers of this path left behind."""
    folder, name = os.path.split(path)
    with contextlib.suppress(OSError):
        for other in os.listdir(folder):
            has_right_length = len(other) == len(name) + _TEMPORARY_SUFFIX_LENGTH
            if has_right_length and other.startswith(name) and other.endswith(".tmp"):
                os.unlink(os.path.join(folder, other))
