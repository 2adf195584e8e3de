"""The rules for trusting a file or folder that other users own or can write to.

Entries are executable code, so whoever can write one can run code as the user who loads it.
"""

from __future__ import annotations

import os
import shlex
import stat
from collections.abc import Iterable
from typing import Protocol

from warmjit._base.errors import ConfigError, message


class TrustPolicy(Protocol):
    """What the rules need to know about a cache folder. Every `Store` provides it."""

    folder: str
    is_group_shared: bool

    def owners(self) -> tuple[int, ...]:
        """Return the ids of the users whose files are trusted."""


def require_trusted(policy: TrustPolicy, names: Iterable[str] = ()) -> None:
    """Raise ConfigError unless the folder, the named files and the folders between are trusted.

    This is for commands. A lookup only warns, because it can compile instead.
    """
    # For each path that has passed, whether it is private or lies in a folder that is.
    passed: dict[str, bool] = {}
    for name in ("entries", *names):
        is_private = False
        for path in _paths_down_to(policy.folder, name):
            if path not in passed:
                try:
                    status = os.stat(path)
                except OSError:
                    break
                is_out_of_reach = is_private and status.st_uid in policy.owners()
                if not is_out_of_reach and (problem := why_untrusted(policy, path, status)):
                    raise ConfigError(problem)
                passed[path] = is_private or not status.st_mode & 0o077
            is_private = passed[path]


def why_untrusted(policy: TrustPolicy, path: str, status: os.stat_result) -> str | None:
    """Return a message that says why a path is not trusted and what to do, or None if it is."""
    if os.name == "nt":
        return None
    folder = shlex.quote(policy.folder)
    share = "For a group's folder, set WARMJIT_GROUP_SHARED=1."
    has_trusted_owner = status.st_uid in policy.owners()
    if status.st_mode & stat.S_IWOTH:
        cause = "every user can write to it"
        fix = f"run: chmod -R {'o' if policy.is_group_shared else 'go'}-w {folder}"
    elif policy.is_group_shared:
        if has_trusted_owner or path != policy.folder:
            return None
        # Anyone could have made a folder in /tmp, but not for a group that they are not in.
        if status.st_gid in (os.getegid(), *os.getgroups()):
            return None
        cause = "it belongs to another user, and to a group that you are not in"
        fix = f"have it given to your group: chgrp -R GROUP {folder}"
    elif not has_trusted_owner:
        cause = f"it belongs to another user ({status.st_uid})"
        fix = f"name it in WARMJIT_LAYERS, or run: chown -R {os.geteuid()} {folder}\n     {share}"
    elif status.st_mode & stat.S_IWGRP and not _has_user_private_group(path, status):
        cause, fix = "its group can write to it", f"run: chmod -R go-w {folder}\n     {share}"
    else:
        return None
    what = f"this is not trusted to hold compiled code, because {cause}."
    # A sticky folder such as /tmp must stay open to all, so the advice is not to change its mode.
    if path == policy.folder and status.st_mode & stat.S_ISVTX:
        return message(path, what, "name a new folder inside it, which warmjit then makes private.")
    return message(path, what, f"if you trust what it holds now, {fix}")


def _paths_down_to(folder: str, name: str) -> list[str]:
    """Return the path of a folder, and of each level below it as far as the file `name`."""
    paths = [folder]
    for level in name.split("/"):
        paths.append(f"{paths[-1]}/{level}")
    return paths


def _has_user_private_group(path: str, status: os.stat_result) -> bool:
    """Whether a file's group has only the file's owner in it.

    Many systems give each user such a group, and a umask that lets the group write.
    """
    import grp
    import pwd

    try:
        user, group = pwd.getpwuid(status.st_uid), grp.getgrgid(status.st_gid)
        # With an access control list, the group's permission bits stand for other users too.
        has_acl = hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path)
    except (KeyError, OSError):
        return False
    is_own = (group.gr_gid, group.gr_name) == (user.pw_gid, user.pw_name)
    # Root's group never counts, since container platforms put every user into it.
    return is_own and group.gr_gid != 0 and set(group.gr_mem) <= {user.pw_name} and not has_acl
