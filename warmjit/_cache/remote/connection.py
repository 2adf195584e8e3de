"""The pipes to a process that answers requests, such as a remote's helper or a worker."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from warmjit._base import forks
from warmjit._cache.remote import helper_process
from warmjit._cache.remote.failures import TransportError


class Connection:
    """One process, which serves one request at a time, and ends when its input does."""

    def __init__(self) -> None:
        #: The ends of the pipes that we hold, each with its identity: for writing requests, for
        #: reading replies, and the process's input. They are bare descriptors, since a file object
        #: has a lock that a fork could inherit while it is held.
        self._pipe_ends: dict[int, os.stat_result] = {}
        self._in_use = threading.Lock()
        #: The descriptors that `close` has left to the thread that was using them.
        self._left_open: list[int] = []

    @property
    def is_open(self) -> bool:
        """Whether the process has been started, and its pipes are intact."""
        return bool(self._pipe_ends) and len(self._intact_ends()) == len(self._pipe_ends)

    def start(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        """Start a process that forks to detach itself, with more variables than this one has."""
        self.close()
        with self._using(), _start_lock:
            (requests, to_process), (from_process, replies) = os.pipe(), os.pipe()
            # While the process's input stays open here too, its death cannot cause a SIGPIPE.
            self._pipe_ends = {end: os.fstat(end) for end in (to_process, from_process, requests)}
            try:
                process = subprocess.Popen(
                    command,
                    env={**os.environ, **variables},
                    stdin=requests,
                    stdout=replies,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # A program can catch Ctrl-C and go on.
                )
            finally:
                os.close(replies)
        if hasattr(os, "fork"):
            process.wait()

    def request(self, *request: Any) -> Any:
        """Send a request, and return its result. Raises TransportError."""
        try:
            with self._using():
                to_process, from_process, _ = self._intact_ends()
                helper_process.send(to_process, request)
                has_succeeded, result = helper_process.receive(from_process)
        except (OSError, EOFError, ValueError):
            raise TransportError("its helper process ended") from None
        if not has_succeeded:
            raise TransportError(result)
        return result

    def close(self) -> None:
        """End the process. This is safe during another thread's request, and in a forked child."""
        ends, self._pipe_ends = self._intact_ends(), {}
        # A thread may still use these descriptors, so they are pointed at the null device. If they
        # were closed at once, the user's own files could get their numbers.
        with contextlib.suppress(OSError), open(os.devnull, "r+b", buffering=0) as nothing:
            for descriptor in ends:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)
        self._left_open += ends
        self._release_descriptors()

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._in_use:
                yield
        finally:
            self._release_descriptors()

    def _release_descriptors(self) -> None:
        if self._left_open and self._in_use.acquire(blocking=False):
            try:
                while self._left_open:
                    os.close(self._left_open.pop())
            finally:
                self._in_use.release()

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


#: Keeps a fork from happening while a process starts: the child would hold open a pipe that
#: `Popen` waits on.
_start_lock = threading.RLock()
forks.LOCKS.append(_start_lock)
