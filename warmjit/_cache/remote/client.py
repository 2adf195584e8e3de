"""Reads from the remote within a time budget, and uploads to it in the background.

However the remote fails, it costs a process one wait and one warning, and never an exception.
"""

from __future__ import annotations

import atexit
import collections
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from warmjit._base import stats
from warmjit._base.errors import message, warn_nonfatal
from warmjit._base.protection import unprotected
from warmjit._base.settings import Settings
from warmjit._base.settings_parsers import without_secrets
from warmjit._cache import journal
from warmjit._cache.entry_file import UnreadableEntry
from warmjit._cache.inventory import ENTRY
from warmjit._cache.remote.connection import NO_PYTHON, TransportError
from warmjit._cache.remote.transports import make_transport
from warmjit._cache.store import RECORD_SUFFIX, Source

#: How many seconds a helper process may take to start. This does not count against the server.
_START_TIMEOUT = 30.0
#: The share of the timeout that each request gets outside the budget. A healthy server needs less.
_GRACE_SHARE = 1 / 30
#: An upload gets the timeout, plus the time that it would take at this many bytes a second.
_SLOWEST_UPLOAD_RATE = 2**20
#: How many seconds `flush` sleeps between checks of the queue.
_POLL_INTERVAL = 0.002
_TOO_LONG = "it took too long"


class Remote(Source):
    """This process's client of one remote. After a failure it stops reading, writing or both."""

    def __init__(self, settings: Settings) -> None:
        assert settings.remote
        is_url = "://" in settings.remote
        self.where = without_secrets(settings.remote).rstrip("/") if is_url else settings.remote
        self._settings = settings
        #: The seconds left of the timeout. Slow reads share it, so that their waits cannot add up.
        self._read_budget = settings.remote_timeout
        #: The same for `flush`, which a worker process calls after every upload.
        self._upload_budget = settings.upload_timeout
        self._grace = _GRACE_SHARE * settings.remote_timeout
        self._may_read = self._may_write = True
        self._reset_state()

    def _reset_state(self) -> None:
        """Make the transports, locks and queue, none of which a forked child can share."""
        settings = self._settings
        self._reader = make_transport(settings, 2 * settings.remote_timeout)
        self._writer = make_transport(
            settings, 2 * max(settings.remote_timeout, settings.upload_timeout)
        )
        # These are plain locks, since a KeyboardInterrupt can leave a Condition held.
        self._read_lock, self._send_lock = threading.Lock(), threading.Lock()
        self._queue_lock = threading.RLock()
        #: The name and bytes of each entry to upload. The first is the one being sent.
        self._uploads: collections.deque[tuple[str, bytes]] = collections.deque()
        #: When the first upload times out.
        self._upload_deadline = 0.0
        #: Why uploads have stopped, kept for the program's own thread to warn about.
        self._upload_warning: str | None = None

    def read(self, name: str) -> bytes | None:
        """Download a file. Return None if it is absent, or if the remote has failed."""
        data: bytes | None = self._request(lambda: self._reader.get(name))
        return data

    def names(self, folder: str) -> list[str]:
        """Return the base names of the entries in a lookup folder, and of no other file."""
        listed = self._request(lambda: self._reader.names(folder)) or ()
        return [name for name in listed if re.fullmatch(r"[0-9a-f]{32}\.entry", name)]

    def names_with_prefix(self, prefix: str) -> list[str]:
        """Return some names of entries with a prefix, the latest first. HTTP cannot list any."""
        listed = self._request(lambda: self._reader.names_with_prefix(prefix)) or ()
        return [name for name in listed if re.fullmatch(ENTRY, name)]

    def credit(self, seconds: float) -> None:
        """Add the time that a hit has saved to the budget for reads, up to the timeout."""
        self._read_budget = min(self._read_budget + seconds, self._settings.remote_timeout)

    def upload(self, name: str, data: bytes) -> None:
        """Queue a file for upload. In a process that may end abruptly, wait for it too."""
        with self._queue_lock:
            if self._uploads and time.monotonic() > self._upload_deadline:
                self._stop_writing(_TOO_LONG)
            is_first = self._may_write and not self._uploads
            if is_first:
                self._upload_deadline = time.monotonic() + _START_TIMEOUT
            if self._may_write:
                self._enqueue(name, data)
        if is_first:
            _start_thread(self._send)
        else:
            self._resume()
        if journal.may_end_abruptly():
            self.flush()
        self._warn_if_uploads_failed()

    def create(self, name: str, data: bytes) -> None:
        """Upload a file at once, unless the remote has one with that name."""

        def attempt() -> str | None:
            try:
                self._reader.create(name, data)
            except (TransportError, OSError) as error:  # The remote can still be read.
                return _describe_error(error)
            return None

        if self._may_write and (cause := self._request(attempt)):
            stats.count("store_errors")
            warn_nonfatal((self.where, "create"), self._warning("a tuning is not shared", cause))

    def _enqueue(self, name: str, data: bytes) -> None:
        """Add an upload to the queue. An entry goes ahead of the packs that are still waiting."""
        place = len(self._uploads)
        while place > 1 and not _is_pack(name) and _is_pack(self._uploads[place - 1][0]):
            place -= 1
        self._uploads.insert(place, (name, data))

    def flush(self) -> None:
        """Wait for the uploads, while they make progress and for `upload_timeout` at most."""
        start = time.monotonic()
        deadline = start + min(self._upload_budget + self._grace, self._settings.upload_timeout)
        self._resume()
        while self._uploads and time.monotonic() < min(deadline, self._upload_deadline):
            unprotected(time.sleep, _POLL_INTERVAL)
        with self._queue_lock:
            if self._uploads and time.monotonic() >= min(deadline, self._upload_deadline):
                self._stop_writing(_TOO_LONG)
            self._upload_budget -= max(0.0, time.monotonic() - start - self._grace)
        self._warn_if_uploads_failed()

    def _resume(self) -> None:
        """Start sending, if an interrupt has left uploads with no thread."""
        if self._uploads and not self._send_lock.locked():
            _start_thread(self._send)

    def _request(self, request: Callable[[], Any]) -> Any:
        """Make a request of the reader. Return None if it fails, or if an earlier one did."""
        return unprotected(self._wait_for_answer, request)

    def _wait_for_answer(self, request: Callable[[], Any]) -> Any:
        timeout = self._settings.remote_timeout
        with self._read_lock:
            if not self._may_read:
                return None
            allowed = min(self._read_budget + self._grace, timeout)
            try:
                _call_with_timeout(_START_TIMEOUT, self._reader.open)
                start = time.monotonic()
                result = _call_with_timeout(allowed, request)
                self._read_budget -= max(0.0, time.monotonic() - start - self._grace)
                return result
            except UnreadableEntry:
                raise
            except Exception as error:
                cause = _describe_error(error)
            except BaseException:  # The answer would be taken for that of the next request.
                self._reader.close()
                self._reader = make_transport(self._settings, 2 * timeout)
                raise
            self._may_read = False
            self._reader.close()
        self._give_up_reading(cause, allowed)
        return None

    def _give_up_reading(self, cause: str, allowed: float) -> None:
        """Warn of a read that failed within `allowed` seconds, and stop uploads too if need be."""
        # A server that has answered, though slowly, can still take uploads in the background.
        is_slow = cause == _TOO_LONG and allowed < self._settings.remote_timeout / 2
        if not is_slow:
            with self._queue_lock:
                self._stop_writing(None)
        result = "this process " + ("looks up no more there" if is_slow else "goes on without it")
        warn_nonfatal((self.where, "read"), self._warning(result, cause))

    def _send(self) -> None:
        with self._send_lock:
            self._send_all()

    def _send_all(self) -> None:
        while self._uploads:
            try:
                self._writer.open()
                with self._queue_lock:
                    if not self._uploads:
                        return
                    name, data = self._uploads[0]
                    allowed = self._settings.remote_timeout + len(data) / _SLOWEST_UPLOAD_RATE
                    self._upload_deadline = time.monotonic() + allowed
                self._put(name, data)
            except Exception as error:
                with self._queue_lock:
                    self._stop_writing(_describe_error(error))
                return
            with self._queue_lock:
                if self._uploads:
                    self._uploads.popleft()
                if not self._uploads:
                    return

    def _put(self, name: str, data: bytes) -> None:
        try:
            self._writer.put(name, data)
        except (TransportError, OSError):
            # A pack replaces an earlier one. A remote that forbids that may still take entries.
            if not _is_pack(name):
                raise

    def _stop_writing(self, cause: str | None) -> None:
        """Drop the queued uploads and accept no more. The caller holds `_queue_lock`."""
        if self._may_write and cause:
            self._upload_warning = self._warning("new entries are not uploaded", cause)
        stats.count("store_errors", sum(not _is_pack(name) for name, _ in self._uploads))
        self._may_write = False
        self._uploads.clear()
        self._writer.close()

    def _warn_if_uploads_failed(self) -> None:
        if self._upload_warning:
            warn_nonfatal((self.where, "write"), self._upload_warning)

    def _warning(self, result: str, cause: str) -> str:
        """Return the warning for a failure, with advice that fits its cause."""
        if "\nFix: " in cause:  # The cause is a whole message already.
            return cause
        fix = "check WARMJIT_REMOTE and its credentials."
        if "obstore is not" in cause:
            from warmjit._base import installing

            fix = installing.extra("remote")
        elif cause == NO_PYTHON:
            fix = "name a folder as the remote, or set WARMJIT_REMOTE=none."
        elif cause == _TOO_LONG:
            fix = "check the server, or raise WARMJIT_REMOTE_TIMEOUT and WARMJIT_UPLOAD_TIMEOUT."
        elif self._may_read:
            fix += " Where it may only be read, set WARMJIT_REMOTE_READONLY=1."
        return message(self.where, f"the remote cache failed: {cause}. So {result}.", fix)

    def _leave_parent(self) -> None:
        """Leave the helper processes and uploads to the parent. Earlier failures still count."""
        self._reader.close()
        self._writer.close()
        self._reset_state()


def _is_pack(name: str) -> bool:
    return name.endswith(RECORD_SUFFIX)  # Records are uploaded only inside packs.


def _call_with_timeout(seconds: float, request: Callable[[], Any]) -> Any:
    """Return the result of a request, or raise TransportError if it takes too long.

    The request gets a thread, so that we can stop waiting even for a file system that hangs.
    """
    outcome: list[tuple[Any, BaseException | None]] = []

    def work() -> None:
        try:
            outcome.append((request(), None))
        except BaseException as error:
            outcome.append((None, error))

    if thread := _start_thread(work):
        thread.join(seconds)
    result, error = outcome[0] if outcome else (None, TransportError(_TOO_LONG))
    if error:
        raise error
    return result


def _start_thread(work: Callable[[], None]) -> threading.Thread | None:
    """Run work on a new thread. At exit no thread can start, so run it here and return None."""
    thread = threading.Thread(target=work, name="warmjit", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        work()
        return None
    return thread


def _describe_error(error: Exception) -> str:
    """Describe an error without the text of an unknown exception, which may hold a secret."""
    if isinstance(error, TransportError):
        return str(error)
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__


_remotes: dict[tuple[Any, ...], Remote] = {}


def remote_of(settings: Settings) -> Remote:
    """Return this process's client for the remote that the settings name."""
    key = (
        settings.remote,
        settings.remote_timeout,
        settings.upload_timeout,
        settings.group_shared,
        bool(settings.trusted_keys),
    )
    return _remotes.get(key) or _remotes.setdefault(key, Remote(settings))


def flush() -> None:
    """Wait for the uploads to every remote, within their timeouts."""
    for remote in [*_remotes.values()]:
        remote.flush()


def _reset_all_after_fork() -> None:
    for remote in _remotes.values():
        remote._leave_parent()


atexit.register(flush)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all_after_fork)
