"""The two ways to reach a remote: as a folder, or by URL through a helper process."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Protocol

from warmjit._base import host
from warmjit._base.settings import Settings
from warmjit._base.settings_parsers import without_secrets
from warmjit._cache import entry_file, trust, writing
from warmjit._cache.layers import Layer
from warmjit._cache.remote import MAX_NAMES, helper_process
from warmjit._cache.remote.connection import Connection
from warmjit._cache.remote.failures import NO_PYTHON, TransportError


class Transport(Protocol):
    """A connection to a remote. It serves one request at a time, and a request may never end."""

    def open(self) -> None:
        """Get ready for requests, without contacting the remote."""

    def get(self, name: str) -> bytes | None:
        """Return the bytes of a file, or None if it is absent."""

    def names(self, folder: str) -> list[str]:
        """Return the base names of the files in a lookup folder."""

    def names_with_prefix(self, prefix: str) -> list[str]:
        """Return some of the names that start with a prefix, the most recently written first."""

    def put(self, name: str, data: bytes) -> None:
        """Store a file, in place of any other with that name if the remote allows that."""

    def put_all(self, files: list[tuple[str, bytes]]) -> None:
        """Store several files, each given by its name and its bytes."""

    def prefetch(self, names: list[str]) -> None:
        """Start to download files in parallel, so that `get` need not wait for each in turn."""

    def create(self, name: str, data: bytes) -> None:
        """Store a file, unless there is one with that name. Of several writers, one wins."""

    def close(self) -> None:
        """Disconnect. This is safe during another thread's request, and in a forked child."""


def address_of(settings: Settings) -> str:
    """Return the remote's URL or path as messages show it, without any secret."""
    assert settings.remote
    is_url = "://" in settings.remote
    return without_secrets(settings.remote).rstrip("/") if is_url else settings.remote


def make_transport(settings: Settings, timeout: float) -> Transport:
    """Return a new transport. After `timeout` seconds, a request by URL fails by itself."""
    assert settings.remote
    if "://" in settings.remote:
        return _HelperTransport(settings, timeout)
    return _FolderTransport(settings.remote, settings)


class _FolderTransport(Layer):
    """The transport for a remote that is a folder, such as a network mount."""

    def __init__(self, folder: str, settings: Settings) -> None:
        super().__init__(folder, settings.group_shared, bool(settings.trusted_keys))

    def open(self) -> None:
        """Do nothing, since a folder needs no connection."""

    def get(self, name: str) -> bytes | None:
        """Read a file. A missing parent of the remote is an error, as it suggests a lost mount."""
        if not os.path.isdir(os.path.dirname(self.folder)):
            raise TransportError("there is no such folder")
        return self.read(name)

    def names_with_prefix(self, prefix: str) -> list[str]:
        """Return the files in the lookup folders that match, the last changed folder first."""
        parent, _, digits = prefix.rpartition("/")
        folders = [f"{parent}/{each}" for each in self.names(parent) if each.startswith(digits)]
        found = []
        for folder in folders[:MAX_NAMES]:
            with contextlib.suppress(OSError):
                changed = os.stat(self.path(folder)).st_mtime
                found += [(changed, f"{folder}/{each}") for each in self.names(folder)]
        return [name for _, name in sorted(found, reverse=True)]

    def put(self, name: str, data: bytes) -> None:
        """Write a file atomically, if the folder is trusted."""
        if self.is_usable():
            try:
                writing.write(self, name, data)
            except PermissionError:  # In a sticky folder, only a file's owner may replace it.
                if not os.path.isfile(self.path(name)):
                    raise

    def put_all(self, files: list[tuple[str, bytes]]) -> None:
        """Write several files, one after another."""
        for name, data in files:
            self.put(name, data)

    def prefetch(self, names: list[str]) -> None:
        """Do nothing, since a folder's files are read in place."""

    def create(self, name: str, data: bytes) -> None:
        """Write a file unless it exists, if the folder is trusted."""
        if self.is_usable():
            writing.write(self, name, data, may_replace=False)

    def close(self) -> None:
        """Do nothing, since a folder needs no connection."""

    def folder_mode(self) -> int:
        """Return the permissions of the top folder, which new folders inherit."""
        try:
            return os.stat(self.folder).st_mode & 0o2777
        except OSError:
            return super().folder_mode()

    def file_mode(self) -> int:
        """Return permissions that let whoever may read the top folder read its entries."""
        return self.folder_mode() & 0o666

    def _trusts_path(self, path: str, status: os.stat_result) -> bool:
        # This runs on a background thread, where a warning might be lost. So it raises instead.
        if not self.ignores_permissions and (problem := trust.why_untrusted(self, path, status)):
            raise TransportError(problem)
        return True


def _helper_command() -> tuple[list[str], dict[str, str]]:
    """Return the command that starts a helper process, and the variables to add for it."""
    if not host.is_frozen():
        return [host.interpreter(), "-P", "-S", helper_process.__file__], {}
    from warmjit._base import frozen

    if not frozen.is_hooked():  # The program's own code would run a second time.
        raise TransportError(NO_PYTHON)
    return [sys.executable], {"_WARMJIT_REMOTE_HELPER": "1"}


class _HelperTransport:
    """The transport for a remote with a URL. It forwards each request to a helper process."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        self._url, self._timeout = settings.remote, timeout
        self._token = settings.remote_token
        self._connection = Connection()
        self._request = self._connection.request

    def open(self) -> None:
        """Start the helper process, unless it is running."""
        if not self._connection.is_open:
            self._connection.start(*_helper_command())
            limit, path = entry_file.MAX_SIZE, [*map(str, sys.path)]
            self._request("open", self._url, self._token, self._timeout, limit, path)

    def get(self, name: str) -> bytes | None:
        """Download a file. Raises UnreadableEntry if it is too large to be an entry."""
        data: bytes | None = self._request("get", name)
        entry_file.check_size(len(data or b""))
        return data

    def names(self, folder: str) -> list[str]:
        """Ask the helper process to list a lookup folder."""
        return list(self._request("names", folder))

    def names_with_prefix(self, prefix: str) -> list[str]:
        """Ask the helper process to list a prefix."""
        return list(self._request("names_with_prefix", prefix))

    def put(self, name: str, data: bytes) -> None:
        """Upload a file, and wait until the remote has it."""
        self._request("put", name, data)

    def put_all(self, files: list[tuple[str, bytes]]) -> None:
        """Upload files in parallel, and wait until the remote has them."""
        self._request("put_all", files)

    def prefetch(self, names: list[str]) -> None:
        """Have the helper process download files, and keep them until they are asked for."""
        self._request("prefetch", names)

    def create(self, name: str, data: bytes) -> None:
        """Upload a file unless the remote has it, and wait until that is settled."""
        self._request("create", name, data)

    def close(self) -> None:
        """End the helper process."""
        self._connection.close()
