"""`warmjit precompile`, which compiles the calls of a recorded run ahead of time."""

from __future__ import annotations

import collections
import contextlib
import os
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import Executor

from warmjit._api import adoption
from warmjit._api.precompile.recorded import Rebuild, processes
from warmjit._base.errors import ConfigError, message
from warmjit._base.host import usable_cores
from warmjit._base.settings import Settings
from warmjit._tools.cli.reports import Report

_STATUS_TEXTS = {
    "compiled": "compiled",
    "cached": "already cached",
    "unreachable": "unreachable",
    "failed": "failed",
}


def precompile(options: Namespace, settings: Settings) -> Report:
    """Build the signatures that the last run recorded, without running the program.

    It imports the modules that define them, and needs no GPU.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    if options.cuda:
        adoption.adopt(cuda=True)
    rebuild = Rebuild(options.run, options.source, options.arch)

    def start_workers(missing: int) -> contextlib.AbstractContextManager[Executor | None]:
        """Return the executor for `missing` compiles, as a context manager."""
        if options.executor and missing:
            return _named_executor(options.executor)
        return processes(min(missing, options.jobs or usable_cores()))

    columns = ("Precompiling", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # Automatic refreshing needs a thread, which is unsafe if a module forks as it is imported.
    progress = Progress(*columns, console=Console(stderr=True), auto_refresh=False)
    with _stdout_to_stderr(), progress:
        task = progress.add_task("", total=len(rebuild.uses))
        outcomes = rebuild.build(
            start_workers, lambda: progress.update(task, advance=1, refresh=True)
        )
    counts = collections.Counter(each.status for each in outcomes)
    lines = [f"{o.status}: {o.function}{o.signature}: {o.reason}" for o in outcomes if o.reason]
    totals = [f"{counts[status]:,} {text}" for status, text in _STATUS_TEXTS.items()]
    lines.append(", ".join(totals) + ".")
    data = [vars(each) for each in outcomes]
    return Report("\n".join(lines), data, status=1 if counts["failed"] else 0)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect standard output, in workers too, so that no module prints into the report."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextlib.contextmanager
def _named_executor(name: str) -> Iterator[Executor]:
    """Call the function that `--executor` names, and shut its executor down after the block."""
    fix = "name a function that takes no arguments and returns an Executor, as in cluster:start."
    try:
        executor = pkgutil.resolve_name(name)()
    except Exception as error:
        raise ConfigError(message("--executor", f"{name!r} raised {error!r}.", fix)) from None
    if not isinstance(executor, Executor):
        what = f"{name!r} gave a {type(executor).__name__}."
        raise ConfigError(message("--executor", what, fix))
    with executor:
        yield executor
