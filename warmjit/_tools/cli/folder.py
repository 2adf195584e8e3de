"""Opens the cache folder for a command, and chooses the run that a command is about."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from warmjit._base.errors import ConfigError, message, warn_once
from warmjit._base.settings import Settings, refuse_changes
from warmjit._cache import journal, records, tiers, trust
from warmjit._cache.inventory import File
from warmjit._cache.store import Store
from warmjit._cache.usage import runs, unfinished


def to_read(settings: Settings) -> Store:
    """Return the cache folder's store, for a command that only reads it."""
    folder = settings.cache_dir
    if os.path.exists(folder) and not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
        what = "this is no folder that you can read."
        raise ConfigError(message(folder, what, "set WARMJIT_CACHE_DIR, or pass --cache-dir."))
    return Store(folder, settings.group_shared, is_writable=False)


def to_change(settings: Settings, action: str) -> Store:
    """Return the cache folder's store, after checking that it is trusted and may be changed."""
    refuse_changes(settings, action)
    store = to_read(settings)
    trust.require_trusted(store)
    return store


def trust_fault(store: Store, files: Sequence[File] = ()) -> str | None:
    """Return the message that says why a folder or its files are not trusted, if they are not."""
    try:
        trust.require_trusted(store, (file.name for file in files))
    except ConfigError as error:
        return str(error)
    return None


def run_to_show(label: str | None, store: Store, settings: Settings) -> runs.Run:
    """Return the run for a command that only reads, and warn if it stands in for another run."""
    own = journal.run_name(settings.run)
    run = runs.choose(store, label, own)
    if what := runs.substitution(run, label, own):
        warn_once("run", message(store.folder, what, "to choose another, pass --run NAME."))
    return run


def entries_in_use(
    options: argparse.Namespace, store: Store, settings: Settings, consequence: str
) -> set[str] | None:
    """Return the entries that the chosen run used, for a command that discards all others.

    The records that they were built from are among them, so that the next edit is cheap too.

    An incomplete run may need any entry. In that case this returns None, after a warning that ends
    with `consequence`. It raises ConfigError if there is no such run.
    """
    label = journal.run_name(settings.run) if options.run is None else options.run
    if label is None and settings.run == "":
        what = "it is set but empty, so the steps of this run cannot be told from other runs."
        fix = "give every step the same name, or unset it to follow the last program."
        raise ConfigError(message("WARMJIT_RUN", what, fix))
    run = runs.choose(store, label, None)
    reason = None if options.force else unfinished.why_incomplete(store, run, label is None)
    if reason is None:
        return records.with_records([store, *tiers.layers_of(settings)], run.entries())
    what = f"the run {run.label} may need entries that it never reached: {reason}."
    what += f" So {consequence}."
    fix = "do this after a successful run (with a new name, if any), or pass --force."
    warn_once("incomplete", message(store.folder, what, fix))
    return None
