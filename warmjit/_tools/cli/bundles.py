"""The commands that move entries as one file, and the keys that sign them."""

from __future__ import annotations

import contextlib
import functools
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import BinaryIO

from warmjit._base.errors import ConfigError, message, warn_once
from warmjit._base.formatting import size_text
from warmjit._base.settings import Settings
from warmjit._cache import bundle, inventory, signing, tiers, trust, writing
from warmjit._cache.entry_file import NewerFormat, UnreadableEntry
from warmjit._cache.store import Store, name_of
from warmjit._cache.usage import eviction
from warmjit._tools.cli import folder
from warmjit._tools.cli.reports import Report, entries_text

_Vet = Callable[[bytes], None] | None
_FIXES = {
    bundle.TooLarge: "export fewer entries at a time, as with --last-run, or prune first.",
    signing.Unsigned: signing.Unsigned.fix,
    NewerFormat: "upgrade warmjit.",
}


def export(options: Namespace, settings: Settings) -> Report:
    """Write entries to one file, which is the same whenever the entries are.

    With a signing key, they are all signed.
    """
    store, path = folder.to_read(settings), os.path.expanduser(options.file)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ConfigError(message(path, "this is no plain file.", "name the bundle to write."))
    used = None
    if options.last_run or options.run is not None:
        used = folder.entries_in_use(options, store, settings, "the whole folder is exported")
    names = sorted((file.name for file in inventory.entries(store)) if used is None else used)
    trust.insist(store, names)
    readers = [functools.partial(_exported, store, settings, name) for name in names]
    temporary = f"{path}.{os.urandom(8).hex()}.tmp"
    try:
        with _explained(path, "written"), open(temporary, "x+b", opener=_not_for_all) as file:
            count = bundle.write(file, readers)
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
    size, missing = os.path.getsize(path), len(names) - count
    signed = ", signed," if settings.signing_key else ""
    text = f"Exported {entries_text(count, size)}{signed} to {path}."
    text += (
        f"\nLeft out {entries_text(missing)}: gone, damaged, or a package's own." if missing else ""
    )
    return Report(text, {"entries": count, "size": size, "missing": missing, "file": path})


def import_(options: Namespace, settings: Settings) -> Report:
    """Add the entries of bundles to the cache.

    Every entry is verified before any is added. With trusted keys, each must be signed by one.
    """
    store, vet = folder.to_change(settings, "import"), signing.checker(settings.trusted_keys)
    paths = [*map(os.path.expanduser, options.files)]
    sizes: dict[str, int] = {}
    for path in paths:
        with _explained(path, "imported"):
            sizes |= _verified(path, vet)
    if settings.max_size and (total := sum(sizes.values())) > settings.max_size:
        what = (
            f"the entries take {size_text(total)}, and the cap is {size_text(settings.max_size)}."
        )
        raise ConfigError(message(paths[0], what, "raise WARMJIT_MAX_SIZE."))
    added = {}
    try:
        for path in paths:
            with _explained(path, "imported"), open(path, "rb") as file:
                for record, data in bundle.read(file, vet):  # The file may have changed since.
                    name = name_of(record.lookup, record.key)
                    if not _holds(store, name, data):
                        _check_inside(store, name)
                        writing.write(store, name, data)
                        added[name] = len(data)
    finally:
        if sizes and os.path.isdir(store.folder):
            eviction.note_uses(store, sizes)
            eviction.account(store, sum(added.values()), settings.max_size, sizes)
    present = len(sizes.keys() - added.keys())
    text = f"Imported {entries_text(len(added), sum(added.values()))}"
    text += f"; {present:,} more were there already." if present else "."
    return Report(text, {"added": len(added), "present": present, "size": sum(added.values())})


def verify(path: str, settings: Settings) -> Report:
    try:
        count = len(_verified(os.path.expanduser(path), signing.checker(settings.trusted_keys)))
    except UnreadableEntry as reason:
        return Report(f"{path}: {reason}", {"failed": {path: str(reason)}}, 1)
    return Report(f"{entries_text(count)} checked, 0 failed.", {"entries": count, "failed": {}})


def keygen(options: Namespace, settings: Settings) -> Report:
    """Make an Ed25519 key for signing entries, and print its public half."""
    path = os.path.expanduser(options.file)
    try:
        public = signing.generate(path)
    except FileExistsError:
        what = "this file exists, and a key never replaces one."
        raise ConfigError(message(path, what, "name a new file.")) from None
    return Report(public, {"public_key": public, "file": path})


def _verified(path: str, vet: _Vet) -> dict[str, int]:
    """The size of each entry."""
    with _opened(path) as file:
        bundle.check(file)
        return {name_of(r.lookup, r.key): len(data) for r, data in bundle.read(file, vet)}


def _not_for_all(path: str, flags: int) -> int:
    """Others may read a bundle, but not write to it, whatever the umask."""
    return os.open(path, flags, 0o644)


def _opened(path: str) -> BinaryIO:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UnreadableEntry("it is no plain file")
    return open(path, "rb")


def _exported(store: Store, settings: Settings, name: str) -> bytes | None:
    """A run may have taken an entry from a layer."""
    for source in (store, *tiers.layers_of(settings)):
        try:
            if (data := source.read(name)) is None:
                continue
            if source is not store and (vet := signing.checker(settings.trusted_keys)):
                vet(data)
            record = inventory.checked(data)
            if name_of(record.lookup, record.key) != name:
                raise UnreadableEntry("it belongs to another key")
        except UnreadableEntry as reason:
            what = f"this entry is left out, because {reason}."
            warn_once("damage", message(source.path(name), what, "run `warmjit verify`."))
            continue
        return signing.sign(data, settings.signing_key) if settings.signing_key else data
    return None


def _holds(store: Store, name: str, data: bytes) -> bool:
    try:
        return store.read(name) == data
    except UnreadableEntry:
        return False


def _check_inside(store: Store, name: str) -> None:
    shelf = os.path.dirname(name)
    if os.path.realpath(store.path(shelf)) != os.path.join(
        os.path.realpath(store.folder), *shelf.split("/")
    ):
        what = "a symbolic link on this path leads elsewhere, so nothing is written there."
        raise ConfigError(message(store.path(shelf), what, "replace the link with a folder."))


@contextlib.contextmanager
def _explained(path: str, verb: str) -> Iterator[None]:
    try:
        yield
    except UnreadableEntry as reason:
        fix = _FIXES.get(type(reason), "copy or export it again.")
        raise ConfigError(message(path, f"this bundle cannot be {verb}: {reason}.", fix)) from None
