"""The two ways to reach a remote: as a folder, or by URL through a helper process."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
from typing import Any, Protocol

from warmjit._base import forks, host
from warmjit._base.settings import Settings
from warmjit._cache import entry_file, trust, writing
from warmjit._cache.layers import Layer
from warmjit._cache.remote import helper_process

#: The cause of failure in a program that a tool other than PyInstaller has frozen.
NO_PYTHON = "this program has no Python to start a helper with"


class TransportError(Exception):
    """A request to the remote failed. The text says why, and holds no secret."""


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
        """Store a file, in place of any other with that name."""

    def close(self) -> None:
        """Disconnect. This is safe during another thread's request, and in a forked child."""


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
        for folder in folders[: helper_process.MAX_NAMES]:
            with contextlib.suppress(OSError):
                changed = os.stat(self.path(folder)).st_mtime
                found += [(changed, f"{folder}/{each}") for each in self.names(folder)]
        return [name for _, name in sorted(found, reverse=True)]

    def put(self, name: str, data: bytes) -> None:
        """Write a file atomically, if the folder is trusted."""
        if self.is_usable():
            writing.write(self, name, data)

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
        #: The ends of the pipes that we hold, each with its identity: for writing requests, for
        #: reading replies, and the helper's input. They are bare descriptors, since a file object
        #: has a lock that a fork could inherit while it is held.
        self._pipe_ends: dict[int, os.stat_result] = {}

    def open(self) -> None:
        """Start the helper process, unless it has been started and its pipes are intact."""
        if self._pipe_ends and len(self._intact_ends()) == len(self._pipe_ends):
            return
        self.close()
        command, variables = _helper_command()
        with _start_lock:
            (requests, to_helper), (from_helper, replies) = os.pipe(), os.pipe()
            # While the helper's input stays open here too, its death cannot cause a SIGPIPE.
            self._pipe_ends = {end: os.fstat(end) for end in (to_helper, from_helper, requests)}
            try:
                process = subprocess.Popen(
                    command,
                    env=os.environ | variables,
                    stdin=requests,
                    stdout=replies,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # A program can catch Ctrl-C and go on.
                )
            finally:
                os.close(replies)
        if hasattr(os, "fork"):
            process.wait()  # The helper forks to detach itself, and this first process exits.
        self._request("open", self._url, self._timeout, entry_file.MAX_SIZE, [*map(str, sys.path)])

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

    def close(self) -> None:
        """Close the pipes, which ends the helper process."""
        ends, self._pipe_ends = self._intact_ends(), {}
        # A thread may still use these descriptors, so they are pointed at the null device. If they
        # were closed, the user's own files could get their numbers.
        with contextlib.suppress(OSError), open(os.devnull, "r+b", buffering=0) as nothing:
            for descriptor in ends:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)

    def _intact_ends(self) -> list[int]:
        """Return the descriptors that still refer to our pipes.

        A program that becomes a daemon closes every descriptor, and its files reuse the numbers.
        """
        found = []
        for descriptor, status in self._pipe_ends.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), status):
                    found.append(descriptor)
        return found

    def _request(self, *request: Any) -> Any:
        try:
            to_helper, from_helper, _ = self._intact_ends()
            helper_process.send(to_helper, request)
            has_succeeded, result = helper_process.receive(from_helper)
        except (OSError, EOFError, ValueError):
            raise TransportError("its helper process ended") from None
        if not has_succeeded:
            raise TransportError(result)
        return result


#: Keeps a fork from happening while a helper starts: the child would hold open a pipe that
#: `Popen` waits on.
_start_lock = threading.RLock()
forks.LOCKS.append(_start_lock)
