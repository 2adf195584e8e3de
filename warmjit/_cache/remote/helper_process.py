"""The helper process that talks to an object store. It runs as a script, without warmjit.

obstore hangs in a child that was forked after its first use, and a call into it cannot be
interrupted. In a process of its own, neither problem can reach the user's program.

A request on standard input names a method of `_Client` and its arguments. The reply on standard
output is True and the result, or False and the cause of the failure.
"""

from __future__ import annotations

import marshal
import os
import re
import sys
import threading
import time
from typing import Any

#: HTTP cannot list, so there each lookup folder has a file that names its entries.
_NAMES_FILE = "names"
#: The most names that a listing returns.
MAX_NAMES = 64
_SETTLING_SECONDS = 0.2
#: The cause to report for each class of exception.
_CAUSES = {
    "ModuleNotFoundError": "obstore is not installed",
    "PermissionDeniedError": "access was denied",
    "UnauthenticatedError": "it did not accept the credentials",
}
#: The cause to report if an exception's text contains these words.
_HINTS = {
    "nosuchbucket": "there is no such bucket",
    "timed out": "it took too long",
    "timedout": "it took too long",
    "refused": "the connection was refused",
    "certificate": "its certificate is not trusted",
    "dns error": "its name is not known",
    "credential": "no credentials were found",
}


def send(descriptor: int, value: Any) -> None:
    """Write one message to a pipe: its length, and then the marshalled value."""
    data = marshal.dumps(value)
    rest = memoryview(len(data).to_bytes(8, "little") + data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def receive(descriptor: int) -> Any:
    """Read one message that `send` wrote. Raises EOFError."""
    size = int.from_bytes(_read_exactly(descriptor, 8), "little")
    return marshal.loads(_read_exactly(descriptor, size))


def _read_exactly(descriptor: int, size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(os.read(descriptor, min(size, 2**20)))
        if not pieces[-1]:
            raise EOFError
        size -= len(pieces[-1])
    return b"".join(pieces)


class _Client:
    """The requests that the helper process serves, through obstore."""

    def open(self, url: str, timeout: float, limit: int, path: list[str]) -> None:
        """Set up the client. `limit` is an entry's largest size, and `path` is where obstore is."""
        sys.path += path
        import base64
        from datetime import timedelta
        from urllib.parse import unquote_to_bytes, urlsplit

        from obstore import store

        seconds = timedelta(seconds=timeout)
        # This permits plain HTTP only to a URL or an endpoint that asks for it.
        options: Any = {"allow_http": True, "timeout": seconds, "connect_timeout": seconds}
        parts = urlsplit(url)
        if parts.scheme.startswith("http") and "@" in parts.netloc:
            login, _, host = parts.netloc.rpartition("@")
            credentials = login if ":" in login else f"{login}:"
            token = base64.b64encode(unquote_to_bytes(credentials)).decode()
            options["default_headers"] = {"Authorization": f"Basic {token}"}
            url = parts._replace(netloc=host).geturl()
        retries: Any = {"max_retries": 2, "retry_timeout": seconds}
        self._store: Any = store.from_url(url, client_options=options, retry_config=retries)
        headers = options.get("default_headers", {}) | {"If-None-Match": "*"}
        self._new_files: Any = lambda: store.from_url(
            url, client_options=options | {"default_headers": headers}, retry_config=retries
        )
        self._can_list = not isinstance(self._store, store.HTTPStore)
        self._limit = limit

    def get(self, name: str) -> bytes | None:
        """Return a file, or None if it is absent. One too large is cut one byte past the limit."""
        data = bytearray()
        try:
            for piece in self._store.get(name).stream(2**20):
                data += piece
                if len(data) > self._limit:
                    break
        except FileNotFoundError:
            return None
        return bytes(data[: self._limit + 1])

    def names(self, folder: str) -> list[str]:
        """Return the base names of the files in a lookup folder."""
        if self._can_list:
            first: list[Any] = next(iter(self._store.list(folder, chunk_size=MAX_NAMES)), [])
            return [item["path"].rpartition("/")[2] for item in first]
        listing = self.get(f"{folder}/{_NAMES_FILE}") or b""
        return listing[:65536].decode(errors="replace").split()[-MAX_NAMES:]

    def names_with_prefix(self, prefix: str) -> list[str]:
        """Return some names that start with a prefix, the latest first, or over HTTP none."""
        if not self._can_list:
            return []
        listing = self._store.list(prefix.rpartition("/")[0], offset=prefix, chunk_size=MAX_NAMES)
        first: list[Any] = next(iter(listing), [])
        first.sort(key=lambda item: item["last_modified"], reverse=True)
        return [item["path"] for item in first if item["path"].startswith(prefix)]

    def put(self, name: str, data: bytes) -> None:
        """Upload a file. Over HTTP, also add an entry to its lookup folder's list of names."""
        self._store.put(name, data, use_multipart=False)
        self._add_to_listing(name)

    def create(self, name: str, data: bytes) -> None:
        """Upload a file, unless there is one with that name."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        start = time.monotonic()
        try:
            if self._can_list:
                self._store.put(name, data, mode="create", use_multipart=False)
            elif self.get(name) is None:
                self._new_files().put(name, data, use_multipart=False)
                self._add_to_listing(name)
        except (AlreadyExistsError, PreconditionError):
            return
        if not self._can_list:
            # Many servers ignore the condition. A rival who has also found no file must have
            # written by the time that either reads it back.
            time.sleep(max(_SETTLING_SECONDS, 2 * (time.monotonic() - start)))

    def _add_to_listing(self, name: str) -> None:
        folder, _, base_name = name.rpartition("/")
        needs_listing = not self._can_list and name.endswith(".entry")
        if needs_listing and base_name not in (known := self.names(folder)):
            # Two writers can lose one another's name. The loser's next compile puts it back.
            listing = "\n".join([*known, base_name]).encode()
            self._store.put(f"{folder}/{_NAMES_FILE}", listing, use_multipart=False)


def _describe_error(error: BaseException) -> str:
    """Describe an error in our own words, since its text can quote URLs, keys and the reply."""
    text, kind = str(error).lower(), type(error).__name__
    hints = [cause for hint, cause in _HINTS.items() if hint in text]
    if status := re.search(r"status code: (\d{3})", text):
        position = 1 if "nosuchbucket" in text else 0  # A missing bucket says more than its 404.
        hints.insert(position, f"it answered with status {status[1]}")
    return _CAUSES.get(kind) or (hints[0] if hints else f"obstore raised {kind}")


def _answer(client: _Client, action: str, *args: Any) -> None:
    try:
        reply = True, getattr(client, action)(*args)
    except BaseException as error:  # A panic in Rust is not an Exception.
        reply = False, _describe_error(error)
    send(1, reply)


def serve() -> None:
    """Answer requests until the input ends, and then end the process."""
    # Detach from the user's program, whose `os.wait` must not see a child that it did not start.
    if hasattr(os, "fork") and os.fork():
        os._exit(0)
    client = _Client()
    try:
        while True:
            # Each request gets a thread, so that the end of input ends even one that hangs.
            threading.Thread(target=_answer, args=(client, *receive(0)), daemon=True).start()
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve()
