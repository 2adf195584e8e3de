"""The two kinds of remote. A link serves one request at a time, and a request can take for ever."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
from typing import Any, Protocol

from warmjit._base import forks
from warmjit._base.settings import Settings
from warmjit._cache import entry_file, trust, writing
from warmjit._cache.layers import Layer
from warmjit._cache.remote import helper_process


class Failure(Exception):
    """The text says why, and holds no secret."""


class Link(Protocol):
    def open(self) -> None:
        """Get ready, without reaching for the remote."""

    def get(self, name: str) -> bytes | None: ...

    def names(self, shelf: str) -> list[str]: ...

    def starting(self, prefix: str) -> list[str]: ...

    def put(self, name: str, data: bytes) -> None: ...

    def close(self) -> None:
        """It may be called from another thread during a request, and in a forked child."""


def link_to(settings: Settings, patience: float) -> Link:
    """After `patience` seconds, a request to an object store fails by itself."""
    assert settings.remote
    if "://" in settings.remote:
        return _Courier(settings, patience)
    return _Folder(settings.remote, settings)


class _Folder(Layer):
    def __init__(self, folder: str, settings: Settings) -> None:
        super().__init__(folder, settings.group_shared, bool(settings.trusted_keys))

    def open(self) -> None:
        pass

    def get(self, name: str) -> bytes | None:
        if not os.path.isdir(os.path.dirname(self.folder)):
            raise Failure("there is no such folder")
        return self.read(name)

    def starting(self, prefix: str) -> list[str]:
        folder, _, digits = prefix.rpartition("/")
        shelves = [f"{folder}/{leaf}" for leaf in self.names(folder) if leaf.startswith(digits)]
        found = []
        for shelf in shelves[: helper_process.MAX_NAMES]:
            with contextlib.suppress(OSError):
                moment = os.stat(self.path(shelf)).st_mtime
                found += [(moment, f"{shelf}/{leaf}") for leaf in self.names(shelf)]
        return [name for _, name in sorted(found, reverse=True)]

    def put(self, name: str, data: bytes) -> None:
        if self.is_usable():
            writing.write(self, name, data)

    def close(self) -> None:
        pass

    def modes(self) -> tuple[int, int]:
        """Whoever may read the folder may read its entries."""
        with contextlib.suppress(OSError):
            mode = os.stat(self.folder).st_mode
            return mode & 0o2777, mode & 0o666
        return super().modes()

    def _allows(self, path: str, status: os.stat_result) -> bool:
        # This runs in a thread of its own, where a warning might be lost.
        if not self.is_vouched_for and (text := trust.objection(self, path, status)):
            raise Failure(text)
        return True


class _Courier:
    def __init__(self, settings: Settings, patience: float) -> None:
        self._url, self._patience = settings.remote, patience
        #: To the courier, and from it. Bare descriptors have no lock for a fork to inherit.
        self._ends: dict[int, os.stat_result] = {}

    def open(self) -> None:
        if self._ends and len(self._intact()) == len(self._ends):
            return
        self.close()
        if getattr(sys, "frozen", False) or not sys.executable:
            raise Failure("this program has no Python to start a helper with")
        with _starting:
            (requests, to_courier), (from_courier, replies) = os.pipe(), os.pipe()
            # While its input stays open here too, a courier's death cannot cause a SIGPIPE.
            self._ends = {end: os.fstat(end) for end in (to_courier, from_courier, requests)}
            try:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-S", helper_process.__file__],
                    stdin=requests,
                    stdout=replies,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # A program can catch Ctrl-C and go on.
                )
            finally:
                os.close(replies)
        if hasattr(os, "fork"):
            process.wait()
        self._ask("open", self._url, self._patience, entry_file.MAX_SIZE, [*map(str, sys.path)])

    def get(self, name: str) -> bytes | None:
        data: bytes | None = self._ask("get", name)
        entry_file.check_size(len(data or b""))
        return data

    def names(self, shelf: str) -> list[str]:
        return list(self._ask("names", shelf))

    def starting(self, prefix: str) -> list[str]:
        return list(self._ask("starting", prefix))

    def put(self, name: str, data: bytes) -> None:
        self._ask("put", name, data)

    def close(self) -> None:
        ends, self._ends = self._intact(), {}
        # A thread may still use these numbers, so they must never come to mean the user's files.
        with contextlib.suppress(OSError), open(os.devnull, "r+b", buffering=0) as nothing:
            for descriptor in ends:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)

    def _intact(self) -> list[int]:
        """A daemon closes every descriptor that it has, and its own files then get the numbers."""
        found = []
        for descriptor, status in self._ends.items():
            with contextlib.suppress(OSError):
                found += [descriptor] if os.path.samestat(os.fstat(descriptor), status) else []
        return found

    def _ask(self, *request: Any) -> Any:
        try:
            to_courier, from_courier, _ = self._intact()
            helper_process.send(to_courier, request)
            is_done, result = helper_process.receive(from_courier)
        except (OSError, EOFError, ValueError):
            raise Failure("its helper process ended") from None
        if not is_done:
            raise Failure(result)
        return result


#: A child that was forked during a start would hold a pipe open that `Popen` waits on.
_starting = threading.RLock()
forks.LOCKS.append(_starting)
