"""`warmjit push` and `pull`, which copy entries between the cache folder and the remote."""

from __future__ import annotations

import contextlib
import re
from argparse import Namespace
from collections.abc import Iterator

from warmjit._base.errors import ConfigError, message, warn_once
from warmjit._base.settings import Settings
from warmjit._cache import entry_file, inventory, signing, tiers, trust, writing
from warmjit._cache.entry_file import UnreadableEntry, Verifier
from warmjit._cache.remote import failures, jobs
from warmjit._cache.remote.failures import TransportError
from warmjit._cache.remote.transports import Transport, address_of, make_transport
from warmjit._cache.store import FoundEntry, Store, file_name
from warmjit._cache.usage import eviction
from warmjit._tools.cli import folder
from warmjit._tools.cli.reports import Report, entries_text

#: The least number of seconds that a request gets. No program is waiting, so it can be generous.
_TIMEOUT = 60.0
#: Uploads are sent together once there are this many, or once they have this many bytes.
_BATCH_COUNT, _BATCH_SIZE = 64, 16 * 2**20


def push(options: Namespace, settings: Settings) -> Report:
    """Upload the entries that the remote lacks, or has only in a form that cannot be used.

    With a signing key, they are all signed.
    """
    _require_remote(settings)
    _require_uploads(settings)
    store, verify = folder.to_read(settings), signing.make_verifier(settings.trusted_keys)
    names = _entries_of_run(options, store, settings)
    if names is None:
        names = [file.name for file in inventory.entries(store)]
    trust.require_trusted(store, names)
    sizes: list[int] = []
    present = missing = 0
    batch: list[tuple[str, bytes]] = []
    with _connected(settings, "not every entry was uploaded") as transport:
        transport.prefetch(names)
        for name in names:
            is_absent = False
            with contextlib.suppress(UnreadableEntry):
                if _sound(name, _download(transport, name), verify):
                    present += 1
                    continue
                is_absent = True
            if not (found := _read_locally(store, settings, name)):
                missing += 1
                continue
            key = settings.signing_key
            data = signing.sign(found.data, key) if key else found.data
            sizes.append(len(data))
            # The first tuning to be published holds, unless it cannot be used.
            if is_absent and found.entry.manifest.kind == entry_file.TUNING:
                transport.create(name, data)
                continue
            batch.append((name, data))
            if len(batch) >= _BATCH_COUNT or sum(len(each) for _, each in batch) >= _BATCH_SIZE:
                transport.put_all(batch)
                batch = []
        transport.put_all(batch)
    return _report("Pushed", sizes, present, missing, "gone, damaged, or a package's own")


def pull(options: Namespace, settings: Settings) -> Report:
    """Fetch the entries of a recorded run from the remote.

    By default, those are the entries that the remote lists for the latest runs of this CI job. The
    options choose a run in the cache folder's journals instead.
    """
    _require_remote(settings)
    store, verify = folder.to_change(settings, "pull"), signing.make_verifier(settings.trusted_keys)
    names = _entries_of_run(options, store, settings)
    sizes: dict[str, int] = {}
    with _connected(settings, "not every entry was fetched") as transport:
        if names is None:
            names = _entries_of_job(transport, settings)
        wanted = [name for name in names if not _is_sound_locally(store, name)]
        transport.prefetch(wanted)
        for name in wanted:
            try:
                found = _sound(name, _download(transport, name), verify)
            except UnreadableEntry as reason:
                _warn_of(f"{address_of(settings)}/{name}", reason)
                continue
            if found:
                sizes[name] = len(found.data)
                with _as_local_fault(store, name):
                    writing.write(store, name, found.data)
    if sizes:
        eviction.record_uses(store, sizes)
        eviction.account(store, sum(sizes.values()), settings.max_size)
    present, missing = len(names) - len(wanted), len(wanted) - len(sizes)
    return _report("Pulled", [*sizes.values()], present, missing, "absent, denied or unusable")


def _require_remote(settings: Settings) -> None:
    if not settings.remote:
        raise ConfigError(message("remote", "none is set.", "set WARMJIT_REMOTE."))


def _require_uploads(settings: Settings) -> None:
    """Raise ConfigError if a program with these settings would upload nothing."""
    for name in ("disable", "readonly", "remote_readonly"):
        if getattr(settings, name):
            what = f"cannot push, because the setting `{name}` is on."
            raise ConfigError(message(address_of(settings), what, f"set WARMJIT_{name.upper()}=0."))
    if settings.signing_key == "" or (settings.trusted_keys and not settings.signing_key):
        what = "cannot push, because signatures are expected and there is no signing key."
        raise ConfigError(message(address_of(settings), what, "set WARMJIT_SIGNING_KEY."))


@contextlib.contextmanager
def _connected(settings: Settings, result: str) -> Iterator[Transport]:
    """Yield a transport, and turn its failure into a ConfigError that ends with `result`."""
    timeout = max(_TIMEOUT, settings.remote_timeout, settings.upload_timeout)
    with contextlib.closing(make_transport(settings, timeout)) as transport:
        try:
            transport.open()
            yield transport
        except (TransportError, OSError) as error:
            cause = failures.cause_of(error)
            text = failures.explain(address_of(settings), cause, result)
            raise ConfigError(text) from None


@contextlib.contextmanager
def _as_local_fault(store: Store, name: str) -> Iterator[None]:
    """Keep a failure to write to the cache folder from being blamed on the remote."""
    try:
        yield
    except OSError as error:
        fix = "check its permissions and the free space."
        raise ConfigError(message(store.path(name), f"{error.strerror}.", fix)) from None


def _entries_of_run(options: Namespace, store: Store, settings: Settings) -> list[str] | None:
    """Return the entries of the run that the options choose, or None if they choose none."""
    if not options.last_run and options.run is None:
        return None
    used = folder.run_to_show(options.run, store, settings).entries()
    return sorted(name for name in used if re.fullmatch(inventory.ENTRY, name))


def _entries_of_job(transport: Transport, settings: Settings) -> list[str]:
    lines = []
    with contextlib.suppress(UnreadableEntry):
        lines = jobs.decode(_download(transport, jobs.list_name(settings)))
    if not lines:
        what = "it shows no list of entries for this job, so there is nothing to pull."
        fix = "none is needed before a job's first run. For a local run, pass --run NAME."
        warn_once("job", message(address_of(settings), what, fix))
    return [*dict.fromkeys(line.entry for line in lines)]


def _download(transport: Transport, name: str) -> bytes | None:
    """Return a file, or None if it is absent or denied, which some servers do not tell apart."""
    try:
        return transport.get(name)
    except TransportError as error:
        if str(error) != failures.DENIED:
            raise
        return None


def _sound(name: str, data: bytes | None, verify: Verifier | None) -> FoundEntry | None:
    """Check and decode an entry's file, if there is one. Raises UnreadableEntry."""
    if data is None:
        return None
    if verify:
        verify(data)
    entry = inventory.decode_strictly(data)
    if file_name(entry) != name:
        raise UnreadableEntry("it belongs to another key")
    return FoundEntry(entry, data)


def _is_sound_locally(store: Store, name: str) -> bool:
    with contextlib.suppress(UnreadableEntry):
        return _sound(name, store.read(name), None) is not None
    return False


def _read_locally(store: Store, settings: Settings, name: str) -> FoundEntry | None:
    """Return an entry from the cache folder or, since a run may have used one, from a layer."""
    layers = tiers.with_verifiers(tiers.layers_of(settings), settings)
    for source, verify in [(store, None), *layers]:
        try:
            if found := _sound(name, source.read(name), verify):
                return found
        except UnreadableEntry as reason:
            _warn_of(f"{source.where}/{name}", reason)
    return None


def _warn_of(place: str, reason: UnreadableEntry) -> None:
    what = f"this entry is left out, because {reason}."
    warn_once(("left out", type(reason)), message(place, what, reason.fix))


def _report(verb: str, sizes: list[int], present: int, missing: int, why_missing: str) -> Report:
    text = f"{verb} {entries_text(len(sizes), sum(sizes))}"
    text += f"; {present:,} more were there already." if present else "."
    if missing:
        text += f"\nLeft out {entries_text(missing)}: {why_missing}."
    counts = {"entries": len(sizes), "size": sum(sizes), "present": present, "missing": missing}
    return Report(text, counts)
