"""Notes which entries this process used, and leaves that in the cache folder (docs/formats.md).

Until the process has succeeded, a marker file there says that its journal may be incomplete.
No fault here may fail the program, so all of them are silent.
"""

from __future__ import annotations

import _thread
import contextlib
import json
import os
import sys
import time
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from warmjit._base.settings import Settings, current, preview
from warmjit._cache import outcome
from warmjit._cache.store import Store, store_at

VERSION = 1
FOLDER, MARKERS, SUFFIX = "journals", "unfinished", ".jsonl"
#: Past this many files, they are merged into one for each of the latest runs.
MAX_FILES = 64
_MAX_USES = 2000
# The variables that name a run on GitHub, GitLab, Buildkite, CircleCI, Azure, Jenkins and Slurm.
RUN_VARIABLES = (
    "GITHUB_RUN_ID",
    "CI_PIPELINE_ID",
    "BUILDKITE_BUILD_ID",
    "CIRCLE_WORKFLOW_ID",
    "BUILD_BUILDID",
    "BUILD_TAG",
    "SLURM_JOB_ID",
)

try:
    _here = os.path.join(os.getcwd(), "")
except OSError:
    _here = ""
_lock = _thread.RLock()
#: Read early, because a process whose parent is killed gets another.
_parent = os.getppid()


_compact_json = json.JSONEncoder(separators=(",", ":")).encode


class _Journal:
    """What this process has used of one cache folder, in one run."""

    def __init__(self, store: Store, run: str | None) -> None:
        self.store, self.run = store, run
        #: How often each use was made since the last write, and when last. The keys are JSON, so
        #: that repeats take no room and none of the caller's objects stays alive.
        self._pending: dict[str, tuple[int, float]] = {}
        self.pending_count = 0
        self._name, self._count = "", _MAX_USES
        self._marker = new_name(MARKERS)
        self.has_uses = False

    def add(self, use: Mapping[str, Any]) -> None:
        text = _compact_json({k: v for k, v in use.items() if k not in ("time", "count")})
        with _lock:
            count = self._pending.get(text, (0, 0.0))[0] + use.get("count", 1)
            self._pending[text] = count, use["time"]
            self.pending_count += 1
        if not self.has_uses:
            outcome.has_journal = True
            self.mark(has_uses=True)
            self.has_uses = True

    def flush(self) -> None:
        """Appends the pending uses as one line. After an interrupt they are still pending."""
        with _lock:
            if not self._pending:
                return
            if is_new := self._count >= _MAX_USES:
                self._name, self._count = new_name(), 0
            self._count += len(self._pending)
            uses = [
                json.loads(text) | {"time": last} | ({"count": count} if count > 1 else {})
                for text, (count, last) in [*self._pending.items()]
            ]
            if not self._append(self._name, {"uses": uses}):
                # The run's record now has a gap, so the marker stays whatever the exit status.
                outcome.markers.discard(self.store.path(self._marker))
            elif not os.path.exists(self.store.path(self._marker)):
                self.mark(has_uses=True)  # The folder is new, or has been cleared.
            self._pending, self.pending_count = {}, 0
        if is_new:
            _tidy(self.store, FOLDER)

    def mark(self, has_uses: bool) -> None:
        """Writes the marker, or extends the time that it covers."""
        if outcome.has_ended or _is_pool_worker():
            return
        path = self.store.path(self._marker)
        if not os.path.exists(path):
            outcome.add_marker(path, may_end_abruptly())
        facts = {"process": process_id(os.getpid()), "program": _program(), "idle": not has_uses}
        self._append(self._marker, {"uses": [], "unfinished": facts})

    def _append(self, name: str, facts: Mapping[str, Any]) -> bool:
        """Adds a line to a file. Returns whether all of it was written."""
        try:
            header = {
                "version": VERSION,
                "run": run_name(self.run),
                "family": _family(),
                "parents": [process_id(_parent)],
                "start": outcome.START,
                "end": time.time(),
            }
            line = f"{_compact_json({**header, **facts})}\n".encode()
            if not self.store.is_trusted and not self.store.is_usable():
                return False
            with open(self.store.path(name), "ab", buffering=0, opener=self._open) as file:
                return file.write(line) == len(line)
        except Exception:
            return False

    def _open(self, path: str, flags: int) -> int:
        if not self.store.is_group_shared:
            with contextlib.suppress(FileNotFoundError):
                return os.open(path, flags, 0o600)
        os.stat(self.store.folder)  # One that was deleted, as a temporary one is, stays so.
        from warmjit._cache import writing

        return writing.open_file(self.store, path, flags)


_journals: dict[tuple[Store, str | None], _Journal] = {}


def note(store: Store, run: str | None, use: dict[str, Any], at_once: bool = False) -> None:
    """Records one use of an entry. It is written at exit, or now if `at_once` is set."""
    journal = _journal_for(store, run)
    with contextlib.suppress(Exception):
        journal.add(use)
    if at_once or journal.pending_count >= _MAX_USES or may_end_abruptly():
        journal.flush()


def flush() -> None:
    """Writes every use that is still pending."""
    for journal in [*_journals.values()]:
        journal.flush()


def mark_unfinished() -> None:
    """Records that this process has come this far without succeeding. Raises ConfigError."""
    if not outcome.has_journal:
        _journal_for_settings(current())
    for journal in [*_journals.values()]:
        journal.mark(journal.has_uses)
        _tidy(journal.store, MARKERS)


def announce_step() -> None:
    """Marks a step of a named run at its start, in case it is killed before its first lookup."""
    if outcome.is_step() and not _journals and run_name(os.environ.get("WARMJIT_RUN")):
        with contextlib.suppress(Exception):  # The first lookup reports a wrong setting.
            if journal := _journal_for_settings(preview()):
                journal.mark(has_uses=False)


def may_end_abruptly() -> bool:
    """Workers end by `os._exit` or by a signal, and so run no exit handlers."""
    parent = getattr(sys.modules.get("multiprocessing.process"), "parent_process", None)
    return outcome.is_late or (parent is not None and parent() is not None)


def relative(file: str) -> str:
    """From the working folder, if it is inside, so that it holds in another checkout."""
    return file.removeprefix(_here)


def new_name(folder: str = FOLDER) -> str:
    return f"{folder}/{int(time.time()):010x}-{os.urandom(8).hex()}{SUFFIX}"


def run_name(setting: str | None) -> str | None:
    return setting or next(filter(None, map(os.environ.get, RUN_VARIABLES)), None)


def process_id(pid: int) -> str:
    """Names a process of this machine, without giving the machine's name away."""
    machine = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    return f"{sha256(os.fsencode(machine)).hexdigest()[:12]}:{pid}"


def _journal_for(store: Store, run: str | None) -> _Journal:
    return _journals.get((store, run)) or _journals.setdefault((store, run), _Journal(store, run))


def _journal_for_settings(settings: Settings) -> _Journal | None:
    if not settings.may_write:
        return None
    return _journal_for(store_at(settings.cache_dir, settings.group_shared, True), settings.run)


def _tidy(store: Store, folder: str) -> None:
    with contextlib.suppress(Exception):
        if store.is_trusted and len(store.names(folder)) > MAX_FILES:
            from warmjit._cache.usage import eviction

            eviction.merge_journals(store)


def _program() -> str:
    """Returns the name of the script, or of the package that `python -m` runs."""
    path = str(sys.argv[0]) if getattr(sys, "argv", None) else ""
    name = os.path.basename(path.removesuffix(f"{os.sep}__main__.py"))
    return f"python {name}".strip() if name[:1] in ("", "-") else name


def _is_pool_worker() -> bool:
    """A `multiprocessing.Pool` kills its workers even when all is well, so its owner answers."""
    processes = sys.modules.get("multiprocessing.process")
    current = getattr(processes, "current_process", None)
    return current is not None and "PoolWorker-" in current().name


def _family() -> str:
    """The same for a program and all its workers, which inherit one random key."""
    current = getattr(sys.modules.get("multiprocessing.process"), "current_process", None)
    key = current().authkey if current else repr(outcome.START).encode()
    return str(sha256(key).hexdigest()[:12])


def _forget() -> None:
    global _lock, _parent
    _lock, _parent = _thread.RLock(), os.getppid()
    _journals.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
announce_step()
