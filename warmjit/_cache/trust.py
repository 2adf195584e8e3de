"""Judges a file or folder that is not plainly this user's alone. Entries are executable code."""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Iterable

from warmjit._base.errors import ConfigError, message, warn_nonfatal
from warmjit._cache.store import Store


def allows(store: Store, path: str, status: os.stat_result) -> bool:
    """If not, it warns."""
    if text := objection(store, path, status):
        warn_nonfatal(("trust", store.folder), text)
    return not text


def insist(store: Store, names: Iterable[str] = ()) -> None:
    """On the folder and these files. For a command, which has nothing to fall back on.

    Raises ConfigError.
    """
    #: For each path that has passed, whether it is private or lies in a folder that is.
    passed: dict[str, bool] = {}
    for name in ("entries", *names):
        words, is_sealed = name.split("/"), False
        for path in [
            store.folder,
            *(store.path("/".join(words[: n + 1])) for n in range(len(words))),
        ]:
            if path not in passed:
                try:
                    status = os.stat(path)
                except OSError:
                    break
                is_ours = is_sealed and status.st_uid in store.owners()
                if not is_ours and (text := objection(store, path, status)):
                    raise ConfigError(text)
                passed[path] = is_sealed or not status.st_mode & 0o077
            is_sealed = passed[path]


def objection(store: Store, path: str, status: os.stat_result) -> str | None:
    if os.name == "nt":
        return None
    folder, share = shlex.quote(store.folder), "For a group's folder, set WARMJIT_GROUP_SHARED=1."
    is_owners = status.st_uid in store.owners()
    if status.st_mode & stat.S_IWOTH:
        cause = "every user can write to it"
        fix = f"run: chmod -R {'o' if store.is_group_shared else 'go'}-w {folder}"
    elif store.is_group_shared:
        # Anyone could have made a folder in /tmp, but not for a group that they are not in.
        if is_owners or path != store.folder or status.st_gid in (os.getegid(), *os.getgroups()):
            return None
        cause = "it belongs to another user, and to a group that you are not in"
        fix = f"have it given to your group: chgrp -R GROUP {folder}"
    elif not is_owners:
        cause = f"it belongs to another user ({status.st_uid})"
        fix = f"name it in WARMJIT_LAYERS, or run: chown -R {os.geteuid()} {folder}\n     {share}"
    elif status.st_mode & stat.S_IWGRP and not _is_group_of_one(path, status):
        cause, fix = "its group can write to it", f"run: chmod -R go-w {folder}\n     {share}"
    else:
        return None
    what = f"this is not trusted to hold compiled code, because {cause}."
    if path == store.folder and status.st_mode & stat.S_ISVTX:  # Such as /tmp, which must stay so.
        return message(path, what, "name a new folder inside it, which warmjit then makes private.")
    return message(path, what, f"if you trust what it holds now, {fix}")


def _is_group_of_one(path: str, status: os.stat_result) -> bool:
    """Many systems give each user a group of their own, and a umask that lets it write."""
    import grp
    import pwd

    try:
        user, group = pwd.getpwuid(status.st_uid), grp.getgrgid(status.st_gid)
        # With an access list, the group's bits stand for others too.
        has_list = hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path)
    except (KeyError, OSError):
        return False
    is_own = (group.gr_gid, group.gr_name) == (user.pw_gid, user.pw_name)
    # Container platforms put every user into root's group.
    return is_own and bool(group.gr_gid) and set(group.gr_mem) <= {user.pw_name} and not has_list
