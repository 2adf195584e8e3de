"""Records which entries this process uses, in a journal in the cache folder (docs/formats.md).

Until the process has succeeded, a marker file there says that its journal may be incomplete.
No fault here may fail the program, so all of them are silent. `usage` reads these files.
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
from warmjit._cache.store import (
    JOURNAL_VERSION,
    JOURNALS,
    MARKERS,
    MAX_JOURNALS,
    Store,
    new_journal_name,
    store_at,
)

#: Pending uses are written once there are this many, and a file with this many is not extended.
_MAX_USES = 2000
#: The variables that name a run on GitHub, GitLab, Buildkite, CircleCI, Azure, Jenkins and Slurm.
RUN_VARIABLES = (
    "GITHUB_RUN_ID",
    "CI_PIPELINE_ID",
    "BUILDKITE_BUILD_ID",
    "CIRCLE_WORKFLOW_ID",
    "BUILD_BUILDID",
    "BUILD_TAG",
    "SLURM_JOB_ID",
)
#: The script that the compile workers of `torch.compile` run.
_INDUCTOR_WORKER = os.path.join("_inductor", "compile_worker", "__main__.py")

try:
    _working_folder = os.path.join(os.getcwd(), "")
except OSError:
    _working_folder = ""
_lock = _thread.RLock()
#: This is read early, because a process whose parent is killed gets another parent.
_parent_pid = os.getppid()
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


class _Journal:
    """The writer of this process's journal and marker, for one cache folder and one run."""

    def __init__(self, store: Store, run: str | None) -> None:
        self.store, self.run = store, run
        #: For each use that is not written yet, how often it was made and when last. The keys are
        #: JSON, so that repeats take no memory and none of the caller's objects stays alive.
        self._pending: dict[str, tuple[int, float]] = {}
        self.pending_count = 0
        self._name = ""
        self._uses_in_file = _MAX_USES  # So the first flush starts a file.
        self._marker_name = new_journal_name(MARKERS)
        self.marker_path = store.path(self._marker_name)
        self.has_uses = False

    def add(self, use: Mapping[str, Any]) -> None:
        """Add a use to those that are pending. The first use also writes the marker."""
        text = _compact_json({k: v for k, v in use.items() if k not in ("time", "count")})
        with _lock:
            earlier_count, _ = self._pending.get(text, (0, 0.0))
            self._pending[text] = earlier_count + use.get("count", 1), use["time"]
            self.pending_count += 1
        if not self.has_uses:
            outcome.has_journal = True
            self.write_marker(has_uses=True)
            self.has_uses = True

    def flush(self) -> None:
        """Append the pending uses as one line. After an interrupt they are still pending."""
        with _lock:
            if not self._pending:
                return
            is_new_file = self._uses_in_file >= _MAX_USES
            if is_new_file:
                self._name, self._uses_in_file = new_journal_name(), 0
            self._uses_in_file += len(self._pending)
            uses = [
                json.loads(text) | {"time": last} | ({"count": count} if count > 1 else {})
                for text, (count, last) in [*self._pending.items()]
            ]
            if not self._append(self._name, {"uses": uses}):
                # The journal lacks these uses, so the marker stays whatever the exit status.
                outcome.markers.discard(self.marker_path)
            elif not os.path.exists(self.marker_path):
                self.write_marker(has_uses=True)  # The folder is new, or has been cleared.
            self._pending, self.pending_count = {}, 0
        if is_new_file:
            _compact_if_crowded(self.store, JOURNALS)

    def write_marker(self, has_uses: bool, program: str | None = None) -> None:
        """Create the marker, or add a line that extends the time that it covers."""
        # A pool kills its workers even when all is well, so only its owner's outcome counts.
        if outcome.has_ended or _is_pool_worker():
            return
        if not os.path.exists(self.marker_path):
            outcome.add_marker(self.marker_path, may_end_abruptly())
        process = outcome.process_id(os.getpid())
        fields = {"process": process, "program": program or program_name(), "idle": not has_uses}
        self._append(self._marker_name, {"uses": [], "unfinished": fields})

    def _append(self, name: str, fields: Mapping[str, Any]) -> bool:
        """Add a line to a file. Return whether all of the line was written."""
        try:
            header = {
                "version": JOURNAL_VERSION,
                "run": run_name(self.run),
                "family": _family(),
                "parents": [*map(outcome.process_id, _parent_pids())],
                "start": outcome.START,
                "end": time.time(),
            }
            line = f"{_compact_json({**header, **fields})}\n".encode()
            if not self.store.is_trusted and not self.store.is_usable():
                return False
            with open(self.store.path(name), "ab", buffering=0, opener=self._open) as file:
                return file.write(line) == len(line)
        except Exception:
            return False

    def _open(self, path: str, flags: int) -> int:
        """Open a file. In the usual case this does without importing `writing`."""
        if not self.store.is_group_shared:
            with contextlib.suppress(FileNotFoundError):
                return os.open(path, flags, 0o600)
        # This raises if the cache folder was deleted, as a temporary one is. It must stay deleted.
        os.stat(self.store.folder)
        from warmjit._cache import writing

        return writing.open_file(self.store, path, flags)


_journals: dict[tuple[Store, str | None], _Journal] = {}


def record_use(store: Store, run: str | None, use: dict[str, Any], at_once: bool = False) -> None:
    """Record one use of an entry. It is written by the time of exit, or now with `at_once`."""
    journal = _journal_for(store, run)
    with contextlib.suppress(Exception):
        journal.add(use)
    if at_once or journal.pending_count >= _MAX_USES or may_end_abruptly():
        journal.flush()


def flush() -> None:
    """Write every use that is still pending."""
    for journal in [*_journals.values()]:
        journal.flush()


def mark_unfinished() -> None:
    """Record that this process has come this far without succeeding. Raises ConfigError."""
    if not outcome.has_journal:
        _journal_for_settings(current())
    for journal in [*_journals.values()]:
        journal.write_marker(journal.has_uses)
        _compact_if_crowded(journal.store, MARKERS)


def announce_step(folder_has_changed: bool = False) -> None:
    """Write the marker of a named run's step early, in case it is killed before any lookup."""
    is_due = folder_has_changed or not _journals
    if is_due and outcome.is_step() and run_name(os.environ.get("WARMJIT_RUN")):
        with contextlib.suppress(Exception):  # The first lookup reports a wrong setting.
            if journal := _journal_for_settings(preview()):
                journal.write_marker(has_uses=False)


def announce_program() -> None:
    """Write the marker for the program that `warmjit run` is about to replace this process with.

    The program may fail or be killed before it imports anything of ours.
    """
    if outcome.inherited_marker():  # One `warmjit run` has started another.
        return
    with contextlib.suppress(Exception):  # The command reports a wrong setting itself.
        settings = preview()
        if journal := _journal_for_settings(settings):
            ensure_folder(journal.store, settings)  # A later step may import entries into it.
            journal.write_marker(has_uses=False, program="warmjit run")
            outcome.pass_marker_through_exec(journal.marker_path)
            _compact_if_crowded(journal.store, MARKERS)


def ensure_folder(store: Store, settings: Settings) -> None:
    """Create the cache folder if it is missing, since writing a journal never does."""
    if settings.may_write and not os.path.isdir(store.folder):
        from warmjit._cache import writing

        with contextlib.suppress(OSError):
            writing.make_folder(store, store.folder)


def may_end_abruptly() -> bool:
    """Whether this process may end without running our exit handlers.

    A worker process ends by `os._exit` or by a signal, so it must write and upload at once.
    """
    return outcome.may_skip_exit_handlers or _worker_owner() is not None


def _worker_owner() -> int | None:
    """Return the id of the process that had `multiprocessing` start this one, if one did."""
    parent_process = getattr(sys.modules.get("multiprocessing.process"), "parent_process", None)
    parent = parent_process and parent_process()
    return parent.pid if parent else None


def _parent_pids() -> set[int]:
    """Return the ids of this process's parent and its owner, which differ under a fork server."""
    return {_parent_pid, _worker_owner() or _parent_pid}


def relative_path(file: str) -> str:
    """Return a path relative to the working folder, if it is inside, to suit another checkout."""
    return file.removeprefix(_working_folder)


def run_name(setting: str | None) -> str | None:
    """Return the name of this run: the `run` setting, or else the id that a CI service gave."""
    return setting or next(filter(None, map(os.environ.get, RUN_VARIABLES)), None)


def _journal_for(store: Store, run: str | None) -> _Journal:
    return _journals.get((store, run)) or _journals.setdefault((store, run), _Journal(store, run))


def _journal_for_settings(settings: Settings) -> _Journal | None:
    if not settings.may_write:
        return None
    return _journal_for(store_at(settings.cache_dir, settings.group_shared, True), settings.run)


def _compact_if_crowded(store: Store, folder: str) -> None:
    with contextlib.suppress(Exception):
        if store.is_trusted and len(store.names(folder)) > MAX_JOURNALS:
            from warmjit._cache.usage import compaction

            compaction.compact(store)


def program_name() -> str:
    """Return the name of the script, or of the package that `python -m` runs."""
    path = str(sys.argv[0]) if getattr(sys, "argv", None) else ""
    name = os.path.basename(path.removesuffix(f"{os.sep}__main__.py"))
    return f"python {name}".strip() if name[:1] in ("", "-") else name


def _is_pool_worker() -> bool:
    """Whether this process is a worker of a `multiprocessing.Pool`, or of PyTorch's compiler."""
    if "".join(map(str, getattr(sys, "argv", [])[:1])).endswith(_INDUCTOR_WORKER):
        return True
    current_process = getattr(sys.modules.get("multiprocessing.process"), "current_process", None)
    return current_process is not None and "PoolWorker-" in current_process().name


def _family() -> str:
    """Return an id that a program shares with all its workers, which inherit one random key."""
    current_process = getattr(sys.modules.get("multiprocessing.process"), "current_process", None)
    key = current_process().authkey if current_process else repr(outcome.START).encode()
    return sha256(key).hexdigest()[:12]


def _reset_after_fork() -> None:
    global _lock, _parent_pid
    _lock, _parent_pid = _thread.RLock(), os.getppid()
    _journals.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
announce_step()
