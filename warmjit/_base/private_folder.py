"""This user's own folder under the temporary directory, for when the usual places are read-only.

Any user can create any name in the temporary directory. So a name is used only if it is a real
folder of this user's, and otherwise the next name in a fixed order is tried. Every process of the
user therefore arrives at the same folder.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import sys

from warmjit._base.settings_schema import TEMPORARY_VARIABLE, can_write

# These follow no link, and do not wait at a named pipe.
_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def find(create: bool) -> str | None:
    """Return the folder's path, or None if the temporary directory cannot be written either.

    With `create`, the folder exists afterwards, so no other user can take its name any more.
    """
    # `tempfile` is slow to import, and as a last resort it chooses the working folder.
    for parent in (os.environ.get(TEMPORARY_VARIABLE, ""), "/tmp"):
        if os.path.isabs(parent) and os.path.isdir(parent) and can_write(parent):
            with contextlib.suppress(OSError):
                return _first_free_name(os.path.normpath(parent), create)
    return None


def read(name: str) -> bytes:
    """Return a file of the folder that only this user can have written. Raises OSError."""
    with open(_path(name, create=False), "rb", opener=_open) as file:
        return file.read()


def write(name: str, data: bytes) -> None:
    """Write a file in the folder. A reader may see a part of it. Raises OSError."""
    with open(_path(name, create=True), "wb", opener=_open) as file:
        file.write(data)


def _first_free_name(parent: str, create: bool) -> str:
    base = os.path.join(parent, f"warmjit-{_user_id()}")
    names = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(1)))
    return next(path for path in names if _claim(path, create))


def _claim(path: str, create: bool) -> bool:
    """Whether a name is free or is this user's folder. A link to a folder does not count."""
    is_new = False
    if create:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
            is_new = True
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return not create
    is_own = stat.S_ISDIR(status.st_mode) and status.st_uid == _user_id()
    if is_new and not is_own:  # Every other name would fare the same.
        os.rmdir(path)
        raise PermissionError(f"the file system does not record the owner of {path}")
    return is_own


def _path(name: str, create: bool) -> str:
    folder = find(create)
    if folder is None:
        raise FileNotFoundError("no temporary directory can be written")
    return os.path.join(folder, name)


def _open(path: str, flags: int) -> int:
    """Open a file, unless it belongs to another user or others can write to it."""
    descriptor = os.open(path, flags | _OPEN_FLAGS, 0o600)
    status = os.fstat(descriptor)
    if sys.platform != "win32" and (status.st_uid != _user_id() or status.st_mode & 0o022):
        os.close(descriptor)
        raise PermissionError(f"another user may have written {path}")
    return descriptor


def _user_id() -> int:
    """Return the effective user's id. On Windows, that is 0 for this process and for every file."""
    return os.geteuid() if hasattr(os, "geteuid") else 0
