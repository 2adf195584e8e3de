"""Gives the contents of entries real paths, in a private folder that lasts as long as the process.

The folder is outside the cache, so no eviction removes a file that is in use. A process holds a
shared lock on its folder, and its forked children inherit both. Whoever can lock a folder
exclusively therefore knows that all its users have ended, however they did, and removes it.
A network file system may keep such a lock to one machine, so a folder's name tells its machine.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import sys
import tempfile
import time
from hashlib import sha256

from warmjit._base import private_folder
from warmjit._base.host import read_bytes

_PREFIX = "triton-"
#: The folder of another machine counts as abandoned once it is unchanged for this many seconds.
_MAX_IDLE = 30 * 86400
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
        path = tempfile.mkdtemp(prefix=_own_prefix(), dir=parent)
        try:
            _held.append((path, _lock(path, is_shared=True)))
        except FileNotFoundError:
            continue  # Another process has taken the new folder for an abandoned one.
        except OSError:
            os.rmdir(path)
            raise
    return _held[-1][0]


def is_plain_name(name: object) -> bool:
    """Whether a file of this name would lie directly in its folder."""
    is_text = isinstance(name, str) and name.isprintable()
    return is_text and name not in ("", ".", "..") and "/" not in str(name)


def write(key: str, name: str, data: bytes) -> str:
    """Write one of a key's files atomically, and return its path. Raises OSError."""
    place = os.path.join(folder(), key)
    os.makedirs(place, 0o700, exist_ok=True)
    path, temporary = os.path.join(place, name), os.path.join(place, f"{os.urandom(8).hex()}.tmp")
    with open(temporary, "xb") as file:
        file.write(data)
    os.replace(temporary, path)
    return path


@functools.cache
def _own_prefix() -> str:
    """Return how the names begin of all the folders whose locks this process is sure to see."""
    try:
        machine = read_bytes("/proc/sys/kernel/random/boot_id")  # Containers share it, like locks.
    except OSError:
        import platform

        machine = os.fsencode(platform.node())
    return f"{_PREFIX}{sha256(machine).hexdigest()[:12]}-"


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
            path = os.path.join(parent, name)
            with contextlib.suppress(OSError):
                if (
                    name.startswith(_own_prefix())
                    or time.time() - os.path.getmtime(path) > _MAX_IDLE
                ):
                    descriptor = _lock(path, is_shared=False)
                    shutil.rmtree(path, ignore_errors=True)
                    os.close(descriptor)


@atexit.register
def _release() -> None:
    """Remove this process's folders unless a relative still uses them, and those of its workers."""
    with contextlib.suppress(OSError):
        while _held:
            os.close(_held.pop()[1])
        if parent := private_folder.find(create=False):
            _remove_abandoned(parent)
