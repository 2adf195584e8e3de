"""The cache folder and its runs, as commands reach them."""

from __future__ import annotations

import argparse
import os

from warmjit._base.errors import ConfigError, message, warn_once
from warmjit._base.settings import Settings, refuse_changes
from warmjit._cache import journal, trust
from warmjit._cache.store import Store
from warmjit._cache.usage import runs, unfinished


def to_read(settings: Settings) -> Store:
    folder = settings.cache_dir
    if os.path.exists(folder) and not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
        what = "this is no folder that you can read."
        raise ConfigError(message(folder, what, "set WARMJIT_CACHE_DIR, or pass --cache-dir."))
    return Store(folder, settings.group_shared, is_writable=False)


def to_change(settings: Settings, action: str) -> Store:
    refuse_changes(settings, action)
    store = to_read(settings)
    trust.insist(store)
    return store


def run_to_show(label: str | None, store: Store, settings: Settings) -> runs.Run:
    """Returns the run for a command that only looks, and warns if it stands in for another."""
    own = journal.run_name(settings.run)
    run = runs.choose(store, label, own)
    if what := runs.substitution(run, label, own):
        warn_once("run", message(store.folder, what, "to choose another, pass --run NAME."))
    return run


def entries_in_use(
    options: argparse.Namespace, store: Store, settings: Settings, result: str
) -> set[str] | None:
    """Returns the entries that the chosen run used, for a command that discards all others.

    If the run is incomplete, it may need any entry. Then this warns, with `result` as what the
    command does about that, and returns None. It raises ConfigError if there is no such run.
    """
    label = journal.run_name(settings.run) if options.run is None else options.run
    if label is None and settings.run == "":
        what = "it is set but empty, so the steps of this run cannot be told from other runs."
        fix = "give every step the same name, or unset it to follow the last program."
        raise ConfigError(message("WARMJIT_RUN", what, fix))
    run = runs.choose(store, label, None)
    reason = None if options.force else unfinished.why_incomplete(store, run, label is None)
    if reason is None:
        return run.entries()
    what = f"the run {run.label} may need entries that it never reached: {reason}. So {result}."
    fix = "do this after a successful run (with a new name, if any), or pass --force."
    warn_once("incomplete", message(store.folder, what, fix))
    return None
