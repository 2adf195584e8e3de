"""Gives the contents of entries real paths, in a private folder that lasts as long as the process.

The folder is outside the cache, so no eviction removes a file that is in use. A process holds a
shared lock on its folder, and its forked children inherit both. Whoever can lock a folder
exclusively therefore knows that all its users have ended, however they did, and removes it.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import sys
import tempfile

from warmjit._base import private_folder

_PREFIX = "triton-"
#: The path and the locked descriptor of each folder of this process. The last one is in use.
_held: list[tuple[str, int]] = []


def folder() -> str:
    """Return this process's folder, which the first call creates. Raises OSError."""
    while not _held or not os.path.isdir(_held[-1][0]):
        parent = private_folder.find(create=True)
        if parent is None:
            raise OSError("no temporary directory can be written")
        if sys.platform == "linux" and os.statvfs(parent).f_flag & os.ST_NOEXEC:
            raise OSError(f"code cannot be loaded from {parent}")
        _remove_abandoned(parent)
        path = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        # Until it is locked, another process may take the new folder for an abandoned one.
        with contextlib.suppress(FileNotFoundError):
            _held.append((path, _lock(path, is_shared=True)))
    return _held[-1][0]


def is_plain_name(name: object) -> bool:
    """Whether a file of this name would lie directly in its folder."""
    return isinstance(name, str) and name not in ("", ".", "..") and not {"/", "\0"} & {*name}


def write(key: str, name: str, data: bytes) -> str:
    """Write one of a key's files atomically, and return its path. Raises OSError."""
    place = os.path.join(folder(), key)
    os.makedirs(place, 0o700, exist_ok=True)
    path, temporary = os.path.join(place, name), os.path.join(place, f"{os.urandom(8).hex()}.tmp")
    with open(temporary, "xb") as file:
        file.write(data)
    os.replace(temporary, path)
    return path


def _lock(path: str, is_shared: bool) -> int:
    """Lock a folder and return its descriptor. An exclusive lock raises OSError and never waits."""
    if sys.platform == "win32":
        raise OSError("Windows cannot lock a folder")
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _remove_abandoned(parent: str) -> None:
    for name in os.listdir(parent):
        if name.startswith(_PREFIX):
            with contextlib.suppress(OSError):
                descriptor = _lock(os.path.join(parent, name), is_shared=False)
                shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
                os.close(descriptor)


@atexit.register
def _release() -> None:
    """Remove this process's folders unless a relative still uses them, and those of its workers."""
    with contextlib.suppress(OSError):
        while _held:
            os.close(_held.pop()[1])
        if parent := private_folder.find(create=False):
            _remove_abandoned(parent)
