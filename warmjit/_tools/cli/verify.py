"""`warmjit verify`, which checks entries without running or unpickling them."""

from __future__ import annotations

from argparse import Namespace

from warmjit._base.errors import ConfigError, message
from warmjit._base.settings import Settings, refuse_changes
from warmjit._cache import inventory, signing
from warmjit._cache.entry_file import NewerFormat, UnreadableEntry
from warmjit._cache.inventory import File
from warmjit._cache.store import Store
from warmjit._tools.cli import bundles, folder
from warmjit._tools.cli.reports import Report, count_files, files_text


def verify(options: Namespace, settings: Settings) -> Report:
    """Check that every entry is whole, in the folder or in a bundle."""
    if options.signed and not settings.trusted_keys:
        what = "no key is trusted, so no signature can be."
        raise ConfigError(message("--signed", what, "set WARMJIT_TRUSTED_KEYS."))
    if options.bundle is not None:
        return bundles.verify(options.bundle, settings)
    store = folder.to_read(settings)
    if options.remove:
        refuse_changes(settings, "remove entries")
    files = inventory.entries_and_records(store)
    check_signature = signing.make_verifier(settings.trusted_keys) if options.signed else None
    faults = {file: fault for file in files if (fault := _fault(store, file, check_signature))}
    # A newer release, or a user with other permissions, may still be able to use the others.
    useless = [f for f, fault in faults.items() if not isinstance(fault, NewerFormat | OSError)]
    removed = inventory.remove(store, useless) if options.remove else []
    reasons = {store.path(f.name): getattr(e, "strerror", str(e)) for f, e in faults.items()}
    lines = [f"{path}: {reason}" for path, reason in reasons.items()]
    trust_fault = folder.trust_fault(store, files)
    if trust_fault:
        lines.append(trust_fault)
    names = [file.name for file in files]
    lines.append(f"{files_text(names)} checked, {len(faults)} failed, {len(removed)} removed.")
    data = {
        **count_files(names),
        "failed": reasons,
        "removed": len(removed),
        "trusted": not trust_fault,
    }
    is_sound = len(faults) == len(removed) and not trust_fault
    return Report("\n".join(lines), data, status=0 if is_sound else 1)


def _fault(store: Store, file: File, check_signature: bundles.SignatureCheck) -> Exception | None:
    try:
        _, data = inventory.examine(store, file.name)
        if check_signature:
            check_signature(data)
    except FileNotFoundError:
        pass  # It has just been evicted.
    except (UnreadableEntry, OSError) as fault:
        return fault
    return None
