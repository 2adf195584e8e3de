"""The names, types and defaults of the settings, which their readers and parsers share."""

from __future__ import annotations

import os
from typing import NamedTuple

#: The value of `trusted_keys` when it is set but names no key. Signatures are then required, and
#: none can pass.
NO_TRUSTED_KEY = ("",)
#: The variable that names the temporary directory.
TEMPORARY_VARIABLE = "TEMP" if os.name == "nt" else "TMPDIR"


class Settings(NamedTuple):
    """The parsed value of every setting. docs/settings.md describes each one."""

    cache_dir: str
    #: In bytes. 0 means no cap.
    max_size: int = 5 * 10**9
    readonly: bool = False
    disable: bool = False
    group_shared: bool = False
    layers: tuple[str, ...] = ()
    remote: str | None = None
    remote_token: str | None = None
    remote_readonly: bool = False
    remote_timeout: float = 3.0
    upload_timeout: float = 10.0
    #: Empty if its variable is set but empty.
    signing_key: str | None = None
    trusted_keys: tuple[str, ...] = ()
    cpu: str | None = None
    #: A back end, and the number of a device.
    gpu: tuple[str, int] | None = None
    #: Empty if its variable is set but empty.
    run: str | None = None
    forbid_compile: bool = False
    explain: bool = False
    verify: bool = False
    tune: bool = True
    tune_budget: float = 10.0
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @property
    def may_write(self) -> bool:
        """Whether the settings allow changes to the cache folder."""
        return not self.readonly and not self.disable

    def __repr__(self) -> str:
        return f"<settings for {self.cache_dir}>"  # The other fields can hold secrets.


def path_of(text: str, base: str = "") -> str:
    """Return the absolute path that a user means by `text`, with `~` expanded.

    A relative path starts from `base`, or from the working folder if `base` is empty.
    """
    try:
        os.fsencode(text)
    except UnicodeError:  # The locale cannot encode some character, so use the UTF-8 bytes.
        text = os.fsdecode(text.encode(errors="backslashreplace"))
    path = os.path.join(base, os.path.expanduser(text))
    try:
        return os.path.abspath(path)
    except OSError:  # The working folder has been deleted.
        return path


def can_write(folder: str) -> bool:
    """Whether this process may write in a folder, or may create it if it is missing."""
    while not os.path.lexists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    as_effective_user = os.access in os.supports_effective_ids
    may_write = os.access(folder, os.W_OK | os.X_OK, effective_ids=as_effective_user)
    return may_write and os.path.isdir(folder)
