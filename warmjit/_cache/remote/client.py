"""Reads from the remote within a time budget, and uploads to it in the background.

However the remote fails, it costs a process one wait and one warning, and never an exception.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from warmjit._base import stats
from warmjit._base.errors import message, warn_nonfatal
from warmjit._base.protection import unprotected
from warmjit._base.settings import Settings, current
from warmjit._cache import journal
from warmjit._cache.entry_file import StoredEntry, UnreadableEntry, Verifier
from warmjit._cache.inventory import ENTRY
from warmjit._cache.key import KeyDigest, LookupDigest
from warmjit._cache.remote import failures, helper_process, jobs
from warmjit._cache.remote.failures import TOO_LONG, TransportError, cause_of
from warmjit._cache.remote.transports import address_of, make_transport
from warmjit._cache.store import (
    RECORD_SUFFIX,
    SUFFIX,
    FoundEntry,
    Source,
    file_name,
    lookup_folder,
    name_of,
)

#: How many seconds a helper process may take to start. This does not count against the server. It
#: is more than the helper's own limit, so that the helper can name the cause.
_START_TIMEOUT = helper_process.START_TIMEOUT + 2
#: The share of the timeout that each request gets outside the budget. A healthy server needs less.
_GRACE_SHARE = 1 / 30
#: An upload gets the timeout, plus the time that it would take at this many bytes a second.
_SLOWEST_UPLOAD_RATE = 2**20
#: How many seconds `flush` sleeps between checks of the queue.
_POLL_INTERVAL = 0.002


class Remote(Source):
    """This process's client of one remote. After a failure it stops reading, writing or both."""

    def __init__(self, settings: Settings) -> None:
        self.where = address_of(settings)
        self._settings = settings
        #: The seconds left of the timeout. Slow reads share it, so that their waits cannot add up.
        self._read_budget = settings.remote_timeout
        #: The same for `flush`, which a worker process calls after every upload.
        self._upload_budget = settings.upload_timeout
        self._grace = _GRACE_SHARE * settings.remote_timeout
        self._may_read = self._may_write = True
        #: Whether any read was answered with status 403, and whether any request has succeeded.
        self._was_denied = self._was_served = False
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
        #: This is made at the first search.
        self._job: jobs.Job | None = None

    def read(self, name: str) -> bytes | None:
        """Download a file. Return None if it is absent, or if the remote has failed."""
        data: bytes | None = self._look_up(lambda: self._reader.get(name))
        return data

    def names(self, folder: str) -> list[str]:
        """Return the base names of the entries in a lookup folder, and of no other file."""
        listed = self._look_up(lambda: self._reader.names(folder)) or ()
        return [name for name in listed if re.fullmatch(r"[0-9a-f]{32}\.entry", name)]

    def names_with_prefix(self, prefix: str) -> list[str]:
        """Return some names of entries with a prefix, the latest first. HTTP cannot list any."""
        listed = self._look_up(lambda: self._reader.names_with_prefix(prefix)) or ()
        return [name for name in listed if re.fullmatch(ENTRY, name)]

    def find(
        self,
        lookup: LookupDigest,
        likely_key: KeyDigest,
        accepts: Callable[[StoredEntry], bool],
        verify: Verifier | None = None,
        suffix: str = SUFFIX,
    ) -> FoundEntry | None:
        """Search as any source does, but try first the entries that the job's list names."""
        job, likely_name = self._job or self._start_job(), name_of(lookup, likely_key, suffix)
        expected = job.expected.get(lookup_folder(lookup), [])
        # An entry with conditions does not have the likely key, and would cost two round trips.
        names = () if likely_name in expected else expected
        offered: set[KeyDigest] = set()

        def accepts_once(entry: StoredEntry) -> bool:
            is_new = entry.key not in offered
            offered.add(entry.key)
            return is_new and accepts(entry)

        loaded = (self.load(name, lookup, verify) for name in names)
        found = next((each for each in loaded if each and accepts_once(each.entry)), None)
        found = found or super().find(lookup, likely_key, accepts_once, verify, suffix)
        if found:
            job.add_use(file_name(found.entry))
        return found

    def credit(self, seconds: float) -> None:
        """Add the time that a hit has saved to the budget for reads, up to the timeout."""
        self._read_budget = min(self._read_budget + seconds, self._settings.remote_timeout)

    def upload(self, name: str, data: bytes) -> None:
        """Queue a file for upload. In a process that may end abruptly, wait for it too."""
        with self._queue_lock:
            if self._uploads and time.monotonic() > self._upload_deadline:
                self._stop_writing(TOO_LONG)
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
                return cause_of(error)
            return None

        if self._may_write and (cause := self._request(attempt)):
            stats.count("store_errors")
            warning = failures.explain(self.where, cause, "a tuning is not shared", is_upload=True)
            warn_nonfatal((self.where, "create"), warning)

    def finish(self) -> None:
        """Do what is left at exit: the uploads, the job's list, and a warning of refusals."""
        self.flush()
        # The program may have forbidden uploads since its first lookup.
        may_upload = self._may_write and all(map(_allows_uploads, (self._settings, current())))
        if may_upload and self._job and self._job.has_news():
            self._update_list(self._job)
        if self._was_denied and not self._was_served and self._may_read and self._may_write:
            what = (
                "the remote cache denied every request. Either the credentials may not read it, or "
                "it answers so for missing files and has none of these entries."
            )
            fix = "run `warmjit doctor --remote`, and grant the rights to get and to list."
            warn_nonfatal((self.where, "read"), message(self.where, what, fix))

    def _start_job(self) -> jobs.Job:
        """Start to download what this program used in the job's last runs, unless it is at hand."""
        job = self._job = jobs.Job(self._settings)
        if job.has_list and (names := job.expect(self._read_list(job))):
            self._request(lambda: self._reader.prefetch(names))
        return job

    def _read_list(self, job: jobs.Job) -> list[jobs.Line]:
        with contextlib.suppress(UnreadableEntry):
            return jobs.decode(self.read(job.list_name))
        return []

    def _update_list(self, job: jobs.Job) -> None:
        """Add this process's entries to the job's list, as other processes have left it."""
        data = job.updated(self._read_list(job))

        def attempt() -> None:
            with contextlib.suppress(TransportError):  # A remote may forbid replacing the list.
                self._reader.put(job.list_name, data)

        self._request(attempt)

    def _look_up(self, request: Callable[[], Any]) -> Any:
        """Make a request for which status 403 means only that there is nothing to be had."""

        def attempt() -> Any:
            try:
                result = request()
            except TransportError as error:
                if str(error) != failures.DENIED:
                    raise
                self._was_denied = True
                return None
            self._was_served |= result != []  # Over HTTP, a listing that is denied is empty.
            return result

        return self._request(attempt)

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
                self._stop_writing(TOO_LONG)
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
                cause = cause_of(error)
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
        is_slow = cause == TOO_LONG and allowed < self._settings.remote_timeout / 2
        if not is_slow:
            with self._queue_lock:
                self._stop_writing(None)
        result = "this process " + ("looks up no more there" if is_slow else "goes on without it")
        warn_nonfatal((self.where, "read"), failures.explain(self.where, cause, result))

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
                    self._stop_writing(cause_of(error))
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
        if not _is_pack(name):
            self._was_served = True
            if self._job:
                self._job.add_use(name)

    def _stop_writing(self, cause: str | None) -> None:
        """Drop the queued uploads and accept no more. The caller holds `_queue_lock`."""
        if self._may_write and cause:
            result = "new entries are not uploaded"
            self._upload_warning = failures.explain(self.where, cause, result, self._may_read)
        stats.count("store_errors", sum(not _is_pack(name) for name, _ in self._uploads))
        self._may_write = False
        self._uploads.clear()
        self._writer.close()

    def _warn_if_uploads_failed(self) -> None:
        if self._upload_warning:
            warn_nonfatal((self.where, "write"), self._upload_warning)

    def _leave_parent(self) -> None:
        """Leave the helper processes and uploads to the parent. Earlier failures still count."""
        self._reader.close()
        self._writer.close()
        self._reset_state()


def _allows_uploads(settings: Settings) -> bool:
    """Whether the settings let this process upload. One that should sign and cannot may not."""
    lacks_key = settings.signing_key == "" or (settings.trusted_keys and not settings.signing_key)
    return settings.may_write and not settings.remote_readonly and not lacks_key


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
    result, error = outcome[0] if outcome else (None, TransportError(TOO_LONG))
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


_remotes: dict[tuple[Any, ...], Remote] = {}


def remote_of(settings: Settings) -> Remote:
    """Return this process's client for the remote that the settings name."""
    key = (
        settings.remote,
        settings.remote_token,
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


def finish() -> None:
    """Do what is left at exit, for every remote."""
    for remote in [*_remotes.values()]:
        remote.finish()


def _reset_all_after_fork() -> None:
    for remote in _remotes.values():
        remote._leave_parent()


atexit.register(finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all_after_fork)
