"""Runs a program cold and then warm, in fresh processes on a scratch cache."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from warmjit._api import adoption
from warmjit._base import settings
from warmjit._base.errors import ConfigError, WarmjitError, message
from warmjit._base.stats import TRACE_VARIABLE, events_in
from warmjit._tools.profile.recording import SIDES, SideRecording, decode
from warmjit._tools.profile.summary import ProfileSummary


class ProgramFailed(WarmjitError):
    """Raised when the program that is being profiled fails."""

    #: The program's exit status, as a shell would report it.
    status = 1


def cold_and_warm(
    words: Sequence[str],
    adopt: bool,
    output: int | None = None,
    announce: Callable[[str], object] = lambda side: None,
) -> ProfileSummary:
    """Run a program twice on one scratch cache, and return the summary of both runs.

    `words` are a script, or `-m` and a module, and then its arguments. The program's standard
    output goes to the file descriptor `output`, if one is given. `announce` is called with the name
    of each side before its run.
    """
    is_module = words[0] == "-m"
    if is_module and not words[1:]:
        raise ConfigError(message("-m", "no module follows it.", "name one, as in -m pytest."))
    if not is_module and not os.path.exists(words[0]):
        fix = "pass the path of a Python script, or -m and a module."
        raise ConfigError(message(words[0], "there is no such file.", fix))
    settings.current()  # A wrong setting is reported here, and not as a fault of the program.
    command = [sys.executable, *words] if is_module else [sys.executable, "--", *words]
    program = f"-m {words[1]}" if is_module else words[0]
    recordings = {}
    with tempfile.TemporaryDirectory(prefix="warmjit-", ignore_cleanup_errors=True) as scratch:
        for side in SIDES:
            trace = Path(scratch, f"{side}.jsonl")
            trace.touch()
            environment = os.environ | {TRACE_VARIABLE: str(trace)}
            environment[settings.SCRATCH_VARIABLE] = os.path.join(scratch, "cache")
            if adopt:
                adoption.reach_children(environment)
            announce(side)
            with _rewinding_stdin():
                start = time.perf_counter()
                status = subprocess.call(command, env=environment, stdout=output)
                end = time.perf_counter()
            if status:
                raise _failure(program, side, status)
            recordings[side] = SideRecording(start, end, decode(events_in(trace.read_bytes())))
    return ProfileSummary(shlex.join(words), recordings, is_rerun=True)


def _failure(program: str, side: str, status: int) -> ProgramFailed:
    how = f"ended with status {status}" if status > 0 else f"was ended by signal {-status}"
    fix = "get it to run under plain `python` first."
    if side == "warm":
        fix = "it runs twice, so it must not depend on a pipe or on what the first run removes."
    error = ProgramFailed(message(program, f"it {how} in the {side} run.", fix))
    error.status = status if status > 0 else 128 - status
    return error


@contextlib.contextmanager
def _rewinding_stdin() -> Iterator[None]:
    """Rewind standard input after the block if it is a file, so that the next run can read it."""
    try:
        position = os.lseek(0, 0, os.SEEK_CUR)
    except OSError:
        position = None
    yield
    if position is not None:
        os.lseek(0, position, os.SEEK_SET)
