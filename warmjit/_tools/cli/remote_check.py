"""`warmjit doctor --remote`, which tries each kind of request that warmjit makes of a remote."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from warmjit._base.errors import message
from warmjit._base.settings import Settings
from warmjit._cache.entry_file import UnreadableEntry
from warmjit._cache.remote import failures
from warmjit._cache.remote.failures import TransportError
from warmjit._cache.remote.transports import Transport, address_of, make_transport

#: The one file that the check writes. It is in a folder, which the server must be able to create.
_FOLDER, _PROBE, _TEXT = "doctor", "doctor/probe", b"warmjit doctor wrote this file.\n"
_WORKS = "works"
_CONSEQUENCES = {
    "write": "new entries cannot be uploaded",
    "read": "no entry can be fetched",
    "listing": "an entry is found only if its name can be guessed, or is in its job's list",
}


def check(settings: Settings) -> tuple[dict[str, str], list[str]]:
    """Return what came of a write, a read and a listing, and a message for each fault."""
    if not settings.remote:
        return {}, [message("remote", "there is none to try.", "set WARMJIT_REMOTE.")]
    where = address_of(settings)
    with contextlib.closing(make_transport(settings, 2 * settings.remote_timeout)) as transport:
        if cause := _cause_of_failure(transport.open):
            fault = failures.explain(where, cause, "it cannot be used")
            return dict.fromkeys(_CONSEQUENCES, "not tried"), [fault]
        may_write = settings.may_write and not settings.remote_readonly
        causes = _try_requests(transport, may_write)
    results = {action: f"fails: {cause}" if cause else _WORKS for action, cause in causes.items()}
    if not may_write:
        results = {"write": "not tried, as the settings forbid uploads"} | results
    if results["write"] != _WORKS and causes["read"] == failures.DENIED:
        results["read"] += ", though some servers answer so for any file that they lack"
    # One cause, such as a server that is down, is reported once.
    first_actions = {cause: action for action, cause in reversed(causes.items()) if cause}
    return results, [
        failures.explain(where, cause, _CONSEQUENCES[action], is_upload=action == "write")
        for cause, action in reversed(first_actions.items())
    ]


def _try_requests(transport: Transport, may_write: bool) -> dict[str, str | None]:
    """Return why each request failed, or None if it did not."""
    causes: dict[str, str | None] = {}
    if may_write:
        causes["write"] = _cause_of_failure(lambda: transport.put(_PROBE, _TEXT))
    is_written = may_write and not causes["write"]

    def read() -> None:
        data = transport.get(_PROBE)
        if data != _TEXT and (is_written or data is not None):
            raise TransportError("it does not give back what was written")

    causes["read"] = _cause_of_failure(read)
    causes["listing"] = _cause_of_failure(lambda: transport.names(_FOLDER))
    return causes


def _cause_of_failure(request: Callable[[], object]) -> str | None:
    try:
        request()
    except (TransportError, OSError, UnreadableEntry) as error:
        return failures.cause_of(error)
    return None
