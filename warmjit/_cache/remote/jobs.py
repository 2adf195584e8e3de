"""The list, in a remote, of the entries that a job's latest runs used (docs/formats.md).

The list is not signed, and only says what to download early. Each entry is checked when it is used.
"""

from __future__ import annotations

import os
import platform
import re
import sys
from hashlib import sha256
from typing import NamedTuple

from warmjit._base.settings import Settings
from warmjit._cache import journal
from warmjit._cache.inventory import ENTRY
from warmjit._cache.remote import MAX_NAMES

#: The variables that name a job on GitHub, GitLab, Buildkite, CircleCI, Azure, Jenkins and Slurm.
JOB_VARIABLES = (
    *("GITHUB_REPOSITORY", "GITHUB_WORKFLOW", "GITHUB_JOB"),
    *("CI_PROJECT_PATH", "CI_JOB_NAME"),
    *("BUILDKITE_PIPELINE_SLUG", "BUILDKITE_LABEL"),
    *("CIRCLE_PROJECT_REPONAME", "CIRCLE_JOB"),
    *("SYSTEM_DEFINITIONID", "SYSTEM_JOBNAME"),
    "JOB_NAME",
    "SLURM_JOB_NAME",
)
_MAX_LINES = 5000
_LINE = re.compile(rf"^({ENTRY}) ([0-9a-f]{{8}}) ([0-9a-f]{{8}})$", re.MULTILINE)


class Line(NamedTuple):
    """The use of an entry. The program and the run are given by digests of their names."""

    entry: str
    program: str
    run: str


def list_name(settings: Settings) -> str:
    """Return the name of this job's list. Jobs that could share no entry have different lists."""
    job = [os.environ.get(variable, "") for variable in JOB_VARIABLES]
    machine = [sys.platform, platform.machine(), sys.implementation.cache_tag, settings.cpu]
    return f"jobs/{_digest(repr([*job, *machine]), 32)}"


def decode(data: bytes | None) -> list[Line]:
    """Return the lines of a list, the latest run's first. Any other text is skipped."""
    text = (data or b"")[: 128 * _MAX_LINES].decode(errors="replace")
    return [Line(*fields) for fields in _LINE.findall(text)[:_MAX_LINES]]


class Job:
    """This process's part in its job's list: the entries that it expects, and those it has used."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.list_name = list_name(settings)
        self._program = _digest(journal.program_name())
        run = journal.run_name(settings.run)
        self._run = _digest(run or "")
        # A worker needs only a share of the entries, and has no exit at which to list them.
        is_worker = journal.may_end_abruptly()
        #: Whether this process reads and writes the list.
        self.has_list = bool(run) and "://" in (settings.remote or "") and not is_worker
        #: The entries that the list names for this program, by their lookup folders.
        self.expected: dict[str, list[str]] = {}
        self._used: dict[str, None] = {}

    def expect(self, lines: list[Line]) -> list[str]:
        """Note this program's entries in a list, and return those that this machine lacks."""
        names = []
        for name in dict.fromkeys(line.entry for line in lines if line.program == self._program):
            # A lookup tries its folder's names in turn, so it gets no more than from a listing.
            if len(siblings := self.expected.setdefault(name.rpartition("/")[0], [])) < MAX_NAMES:
                siblings.append(name)
                names.append(name)
        folders = (self._settings.cache_dir, *self._settings.layers)
        return [n for n in names if not any(os.path.exists(f"{folder}/{n}") for folder in folders)]

    def add_use(self, name: str) -> None:
        """Note that this process has fetched or uploaded an entry."""
        if self.has_list:
            self._used[name] = None

    def has_news(self) -> bool:
        """Whether this process has used an entry that the list does not name."""
        return any(n not in self.expected.get(n.rpartition("/")[0], ()) for n in [*self._used])

    def updated(self, lines: list[Line]) -> bytes:
        """Return a list with this process's uses added.

        Of this program's other lines, those of this run and of the one before it stay, since other
        processes of the run may need them.
        """
        program, run = self._program, self._run
        new = {name: Line(name, program, run) for name in [*self._used]}
        earlier = (line.run for line in lines if line.program == program and line.run != run)
        kept_runs = (run, next(earlier, run))
        kept = [
            line
            for line in lines
            if line.program != program or (line.run in kept_runs and line.entry not in new)
        ]
        latest = [*new.values(), *kept][:_MAX_LINES]
        return "".join(f"{' '.join(line)}\n" for line in latest).encode()


def _digest(text: str, digits: int = 8) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:digits]
