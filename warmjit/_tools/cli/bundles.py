"""`warmjit export`, `import` and `keygen`: bundles of entries, and the keys that sign them."""

from __future__ import annotations

import contextlib
import functools
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

from warmjit._base.errors import ConfigError, message, warn_once
from warmjit._base.formatting import size_text
from warmjit._base.settings import Settings
from warmjit._cache import bundle, inventory, signing, tiers, trust, writing
from warmjit._cache.entry_file import NewerFormat, UnreadableEntry
from warmjit._cache.store import RECORD_SUFFIX, Store, file_name
from warmjit._cache.usage import eviction, runs
from warmjit._tools.cli import folder
from warmjit._tools.cli.reports import Report, count_files, entries_text, files_text

#: Raises UnreadableEntry unless a trusted key has signed an entry's bytes. None accepts them all.
SignatureCheck = Callable[[bytes], None] | None
_FIXES = {
    bundle.TooLarge: "export fewer entries at a time, as with --last-run, or prune first.",
    signing.Unsigned: signing.Unsigned.fix,
    NewerFormat: "upgrade warmjit.",
}


def export(options: Namespace, settings: Settings) -> Report:
    """Write entries to one file, which is the same whenever the entries are.

    With a signing key, they are all signed. A last run that looked nothing up says nothing about
    which entries are needed, so none is left out.
    """
    store, path = folder.to_read(settings), os.path.expanduser(options.file)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ConfigError(message(path, "this is no plain file.", "name the bundle to write."))
    used, everything = None, [file.name for file in inventory.entries_and_records(store)]
    if options.last_run or options.run is not None:
        try:
            used = folder.entries_in_use(options, store, settings, "the whole folder is exported")
        except runs.NoSuchRun:
            if options.run is not None:
                raise
            # The bundle may be the only copy of its entries, as when importing it has failed.
            if not everything and os.path.exists(path):
                text = f"No lookup is recorded and the cache is empty, so {path} is left as it is."
                return Report(text, count_files([]) | {"size": 0, "missing": 0, "file": path})
            what = "no lookup of this run is recorded here. So the whole folder is exported."
            fix = "if it made any, give every step the same cache folder and run name."
            warn_once("no run", message(store.folder, what, fix))
    names = sorted(everything if used is None else used)
    trust.require_trusted(store, names)
    written: list[str] = []

    def read(name: str) -> bytes | None:
        if data := _read_for_export(store, settings, name):
            written.append(name)
        return data

    _write_bundle(path, [functools.partial(read, name) for name in names])
    counts, size = count_files(written), os.path.getsize(path)
    # A record is often absent, as after a hit in the remote. That costs no run anything.
    missing = count_files(names)["entries"] - counts["entries"]
    signed = ", signed," if settings.signing_key else ""
    text = f"Exported {files_text(written, size)}{signed} to {path}."
    if missing:
        text += f"\nLeft out {entries_text(missing)}: gone, damaged, or a package's own."
    return Report(text, counts | {"size": size, "missing": missing, "file": path})


def _write_bundle(path: str, readers: Sequence[Callable[[], bytes | None]]) -> None:
    """Write a bundle through a temporary file."""
    temporary = f"{path}.{os.urandom(8).hex()}.tmp"
    try:
        with (
            _reporting_bundle_faults(path, "written"),
            open(temporary, "x+b", opener=_open_without_shared_write) as file,
        ):
            bundle.write(file, readers)
        os.replace(temporary, path)
    except OSError as error:  # Name the user's file, and not the temporary one.
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def import_(options: Namespace, settings: Settings) -> Report:
    """Add the entries of bundles to the cache.

    Every entry is verified before any is added. With trusted keys, each must be signed by one.
    """
    store = folder.to_change(settings, "import")
    check_signature = signing.make_verifier(settings.trusted_keys)
    paths = [*map(os.path.expanduser, options.files)]
    sizes: dict[str, int] = {}
    for path in paths:
        with _reporting_bundle_faults(path, "imported"):
            sizes |= _verified_sizes(path, check_signature)
    cap = settings.max_size
    entries = {name: size for name, size in sizes.items() if not name.endswith(RECORD_SUFFIX)}
    if cap and (total := sum(entries.values())) > cap:
        what = f"the entries take {size_text(total)}, and the cap is {size_text(cap)}."
        raise ConfigError(message(paths[0], what, "raise WARMJIT_MAX_SIZE."))
    added = {}
    try:
        for path in paths:
            with _reporting_bundle_faults(path, "imported"), open(path, "rb") as file:
                # Signatures are checked again, in case the file has changed meanwhile.
                for entry, data in bundle.read(file, check_signature):
                    name = file_name(entry)
                    if not _holds(store, name, data):
                        _check_inside(store, name)
                        writing.write(store, name, data)
                        added[name] = len(data)
    finally:
        if sizes and os.path.isdir(store.folder):
            eviction.record_uses(store, entries)
            eviction.account(store, sum(added.values()), settings.max_size, entries)
    present, counts = len(entries.keys() - added.keys()), count_files(added)
    text = f"Imported {files_text(added, sum(added.values()))}"
    text += f"; {present:,} more were there already." if present else "."
    fields = {"added": counts["entries"], "records": counts["records"], "present": present}
    return Report(text, fields | {"size": sum(added.values())})


def verify(path: str, settings: Settings) -> Report:
    """Check the bundle at `path`, for `warmjit verify BUNDLE`."""
    try:
        check_signature = signing.make_verifier(settings.trusted_keys)
        names = _verified_sizes(os.path.expanduser(path), check_signature)
    except UnreadableEntry as reason:
        return Report(f"{path}: {reason}", {"failed": {path: str(reason)}}, status=1)
    return Report(f"{files_text(names)} checked, 0 failed.", count_files(names) | {"failed": {}})


def keygen(options: Namespace, settings: Settings) -> Report:
    """Make an Ed25519 key for signing entries, and print its public half."""
    path = os.path.expanduser(options.file)
    try:
        public = signing.generate(path)
    except FileExistsError:
        what = "this file exists, and a key never replaces one."
        raise ConfigError(message(path, what, "name a new file.")) from None
    return Report(public, {"public_key": public, "file": path})


def _verified_sizes(path: str, check_signature: SignatureCheck) -> dict[str, int]:
    """Check a bundle and its entries, and return the size of each entry by its name."""
    with _open_bundle(path) as file:
        bundle.check(file)
        entries = bundle.read(file, check_signature)
        return {file_name(entry): len(data) for entry, data in entries}


def _open_without_shared_write(path: str, flags: int) -> int:
    """Open a file such that only its owner may write to it, whatever the umask."""
    return os.open(path, flags, 0o644)


def _open_bundle(path: str) -> BinaryIO:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UnreadableEntry("it is no plain file")
    return open(path, "rb")


def _read_for_export(store: Store, settings: Settings, name: str) -> bytes | None:
    """Return an entry's bytes, signed if there is a key, or None if no sound copy is left.

    The layers are searched too, because a run may have taken the entry from one of them.
    """
    for source in (store, *tiers.layers_of(settings)):
        try:
            if (data := source.read(name)) is None:
                continue
            is_checked = source is not store and source.needs_signatures
            if is_checked and (check_signature := signing.make_verifier(settings.trusted_keys)):
                check_signature(data)
            entry = inventory.decode_strictly(data)
            if file_name(entry) != name:
                raise UnreadableEntry("it belongs to another key")
        except UnreadableEntry as reason:
            what = f"this entry is left out, because {reason}."
            warn_once("damage", message(source.path(name), what, "run `warmjit verify`."))
            continue
        return signing.sign(data, settings.signing_key) if settings.signing_key else data
    return None


def _holds(store: Store, name: str, data: bytes) -> bool:
    """Whether the store already has exactly these bytes under `name`."""
    try:
        return store.read(name) == data
    except UnreadableEntry:
        return False


def _check_inside(store: Store, name: str) -> None:
    """Raise ConfigError if a symbolic link would lead the entry `name` somewhere else."""
    parent = os.path.dirname(name)
    expected = os.path.join(os.path.realpath(store.folder), *parent.split("/"))
    if os.path.realpath(store.path(parent)) != expected:
        what = "a symbolic link on this path leads elsewhere, so nothing is written there."
        raise ConfigError(message(store.path(parent), what, "replace the link with a folder."))


@contextlib.contextmanager
def _reporting_bundle_faults(path: str, verb: str) -> Iterator[None]:
    """Turn an UnreadableEntry in the block into a ConfigError that names the bundle and a fix."""
    try:
        yield
    except UnreadableEntry as reason:
        fix = _FIXES.get(type(reason), "copy or export it again.")
        raise ConfigError(message(path, f"this bundle cannot be {verb}: {reason}.", fix)) from None
