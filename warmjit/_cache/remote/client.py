"""A store that machines share. However it fails, it costs a process one wait and one warning."""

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
from warmjit._cache.remote.transports import Failure, link_to
from warmjit._cache.store import Source

#: Seconds for a helper to start, which is no fault of the server's.
_START = 30.0
#: The share of the timeout that each request gets for free. A healthy server needs no more.
_GRACE = 1 / 30
#: Bytes a second. An upload gets the time that this rate needs, on top of the timeout.
_SLOWEST_UPLOAD = 2**20
#: Seconds between two looks at the uploads that are left.
_POLL = 0.002
_TOO_LONG = "it took too long"


class Remote(Source):
    def __init__(self, settings: Settings) -> None:
        assert settings.remote
        is_url = "://" in settings.remote
        self.where = without_secrets(settings.remote).rstrip("/") if is_url else settings.remote
        self._settings = settings
        #: What is left of the timeout. Slow answers use it up, so that they cannot add up.
        self._patience = settings.remote_timeout
        #: Likewise for the waits for uploads, of which a worker has many.
        self._upload_patience = settings.upload_timeout
        self._grace = _GRACE * settings.remote_timeout
        self._may_read = self._may_write = True
        self._start_afresh()

    def _start_afresh(self) -> None:
        settings = self._settings
        self._reader = link_to(settings, 2 * settings.remote_timeout)
        self._writer = link_to(settings, 2 * max(settings.remote_timeout, settings.upload_timeout))
        # These are plain locks, since a KeyboardInterrupt can leave a Condition held.
        self._reading, self._sending = threading.Lock(), threading.Lock()
        self._changing = threading.RLock()
        #: The first is on its way.
        self._uploads: collections.deque[tuple[str, bytes]] = collections.deque()
        #: When that one is overdue.
        self._due = 0.0
        self._complaint: str | None = None

    def read(self, name: str) -> bytes | None:
        data: bytes | None = self._ask(lambda: self._reader.get(name))
        return data

    def names(self, shelf: str) -> list[str]:
        listed = self._ask(lambda: self._reader.names(shelf)) or ()
        return [name for name in listed if re.fullmatch(r"[0-9a-f]{32}\.entry", name)]

    def starting(self, prefix: str) -> list[str]:
        """Some of the entries whose names start so, the latest first. HTTP cannot tell."""
        listed = self._ask(lambda: self._reader.starting(prefix)) or ()
        return [name for name in listed if re.fullmatch(ENTRY, name)]

    def credit(self, seconds: float) -> None:
        """A hit has saved this much, which makes up for waiting."""
        self._patience = min(self._patience + seconds, self._settings.remote_timeout)

    def upload(self, name: str, data: bytes) -> None:
        with self._changing:
            if self._uploads and time.monotonic() > self._due:
                self._stop_writing(_TOO_LONG)
            if is_first := self._may_write and not self._uploads:
                self._due = time.monotonic() + _START
            if self._may_write:
                self._uploads.append((name, data))
        if is_first:
            _start(self._send)
        else:
            self._resume()
        if journal.may_end_abruptly():
            self.flush()
        self._complain()

    def flush(self) -> None:
        """Wait for the uploads, while they make progress and for `upload_timeout` at most."""
        start = time.monotonic()
        deadline = start + min(self._upload_patience + self._grace, self._settings.upload_timeout)
        self._resume()
        while self._uploads and time.monotonic() < min(deadline, self._due):
            unprotected(time.sleep, _POLL)
        with self._changing:
            if self._uploads and time.monotonic() >= min(deadline, self._due):
                self._stop_writing(_TOO_LONG)
            self._upload_patience -= max(0.0, time.monotonic() - start - self._grace)
        self._complain()

    def _resume(self) -> None:
        """Starts sending, if an interrupt has left uploads with no thread."""
        if self._uploads and not self._sending.locked():
            _start(self._send)

    def _ask(self, request: Callable[[], Any]) -> Any:
        return unprotected(self._wait_for_answer, request)

    def _wait_for_answer(self, request: Callable[[], Any]) -> Any:
        timeout = self._settings.remote_timeout
        with self._reading:
            if not self._may_read:
                return None
            allowed = min(self._patience + self._grace, timeout)
            try:
                _within(_START, self._reader.open)
                start = time.monotonic()
                result = _within(allowed, request)
                self._patience -= max(0.0, time.monotonic() - start - self._grace)
                return result
            except UnreadableEntry:
                raise
            except Exception as error:
                cause = _cause(error)
            except BaseException:  # The answer would be taken for that of the next request.
                self._reader.close()
                self._reader = link_to(self._settings, 2 * timeout)
                raise
            self._may_read = False
            self._reader.close()
        # A server that has answered, though slowly, can still take uploads in the background.
        is_slow = cause == _TOO_LONG and allowed < timeout / 2
        if not is_slow:
            with self._changing:
                self._stop_writing(None)
        result = "this process " + ("looks up no more there" if is_slow else "goes on without it")
        warn_nonfatal((self.where, "read"), self._text(result, cause))
        return None

    def _send(self) -> None:
        with self._sending:
            self._send_all()

    def _send_all(self) -> None:
        while self._uploads:
            try:
                self._writer.open()
                with self._changing:
                    if not self._uploads:
                        return
                    name, data = self._uploads[0]
                    allowed = self._settings.remote_timeout + len(data) / _SLOWEST_UPLOAD
                    self._due = time.monotonic() + allowed
                self._writer.put(name, data)
            except Exception as error:
                with self._changing:
                    self._stop_writing(_cause(error))
                return
            with self._changing:
                if self._uploads:
                    self._uploads.popleft()
                if not self._uploads:
                    return

    def _stop_writing(self, cause: str | None) -> None:
        if self._may_write and cause:
            self._complaint = self._text("new entries are not uploaded", cause)
        stats.count("store_errors", len(self._uploads))
        self._may_write = False
        self._uploads.clear()
        self._writer.close()

    def _complain(self) -> None:
        if self._complaint:
            warn_nonfatal((self.where, "write"), self._complaint)

    def _text(self, result: str, cause: str) -> str:
        if "\nFix: " in cause:
            return cause
        fix = "check WARMJIT_REMOTE and its credentials."
        if "obstore is not" in cause:
            fix = "install warmjit with its `remote` extra."
        elif cause == _TOO_LONG:
            fix = "check the server, or raise WARMJIT_REMOTE_TIMEOUT and WARMJIT_UPLOAD_TIMEOUT."
        elif self._may_read:
            fix += " Where it may only be read, set WARMJIT_REMOTE_READONLY=1."
        return message(self.where, f"the remote cache failed: {cause}. So {result}.", fix)

    def _leave_parent(self) -> None:
        """The parent's helpers and uploads stay the parent's. What it gave up on stays so."""
        self._reader.close()
        self._writer.close()
        self._start_afresh()


def _within(seconds: float, request: Callable[[], Any]) -> Any:
    """A thread of its own lets us stop waiting even for a file system that hangs."""
    outcome: list[tuple[Any, BaseException | None]] = []

    def work() -> None:
        try:
            outcome.append((request(), None))
        except BaseException as error:
            outcome.append((None, error))

    if thread := _start(work):
        thread.join(seconds)
    result, error = outcome[0] if outcome else (None, Failure(_TOO_LONG))
    if error:
        raise error
    return result


def _start(work: Callable[[], None]) -> threading.Thread | None:
    """Once the main thread has ended, no other can start, and the work is done on the spot."""
    thread = threading.Thread(target=work, name="warmjit", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        work()
        return None
    return thread


def _cause(error: Exception) -> str:
    if isinstance(error, Failure):
        return str(error)
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__


_remotes: dict[tuple[Any, ...], Remote] = {}


def remote_of(settings: Settings) -> Remote:
    which = (settings.remote, settings.remote_timeout, settings.upload_timeout)
    trust = (settings.group_shared, bool(settings.trusted_keys))
    return _remotes.get((which, trust)) or _remotes.setdefault((which, trust), Remote(settings))


def flush() -> None:
    for remote in [*_remotes.values()]:
        remote.flush()


def _leave_parent() -> None:
    for remote in _remotes.values():
        remote._leave_parent()


atexit.register(flush)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parent)
