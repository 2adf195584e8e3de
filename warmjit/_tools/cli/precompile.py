"""`warmjit precompile`."""

from __future__ import annotations

import collections
import contextlib
import os
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import Executor

from warmjit._api.precompile.recorded import Rebuild, processes
from warmjit._base.errors import ConfigError, message
from warmjit._base.settings import Settings
from warmjit._tools.cli.reports import Report

_STATUSES = {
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

    rebuild = Rebuild(options.run, options.source, options.arch)

    def start_workers(missing: int) -> contextlib.AbstractContextManager[Executor | None]:
        if options.executor and missing:
            return _named_executor(options.executor)
        return processes(min(missing, options.jobs or _cores()))

    columns = ("Precompiling", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # With no thread to redraw it, a module may fork while it is imported.
    progress = Progress(*columns, console=Console(stderr=True), auto_refresh=False)
    with _output_aside(), progress:
        task = progress.add_task("", total=len(rebuild.uses))
        outcomes = rebuild.build(
            start_workers, lambda: progress.update(task, advance=1, refresh=True)
        )
    counts = collections.Counter(each.status for each in outcomes)
    lines = [f"{o.status}: {o.function}{o.signature}: {o.reason}" for o in outcomes if o.reason]
    lines.append(", ".join(f"{counts[name]:,} {text}" for name, text in _STATUSES.items()) + ".")
    return Report("\n".join(lines), [vars(each) for each in outcomes], int(bool(counts["failed"])))


@contextlib.contextmanager
def _output_aside() -> Iterator[None]:
    """What modules print as they are imported, here or in workers, must not spoil the report."""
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


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
