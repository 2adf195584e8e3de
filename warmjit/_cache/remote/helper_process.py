"""The process that talks to an object store. It is run as a script, and imports none of warmjit.

obstore hangs in a child that was forked after its first use, and a call into it cannot be
interrupted. In a process of its own, neither can touch the user's program.
"""

from __future__ import annotations

import marshal
import os
import re
import sys
import threading
from typing import Any

#: HTTP cannot list, so there each shelf has a file that names its entries.
_NAMES, MAX_NAMES = "names", 64
_CAUSES = {
    "ModuleNotFoundError": "obstore is not installed",
    "PermissionDeniedError": "access was denied",
    "UnauthenticatedError": "it did not accept the credentials",
}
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
    data = marshal.dumps(value)
    rest = memoryview(len(data).to_bytes(8, "little") + data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def receive(descriptor: int) -> Any:
    """Raises EOFError."""
    return marshal.loads(_exactly(descriptor, int.from_bytes(_exactly(descriptor, 8), "little")))


def _exactly(descriptor: int, size: int) -> bytes:
    pieces = []
    while size:
        pieces.append(os.read(descriptor, min(size, 2**20)))
        if not pieces[-1]:
            raise EOFError
        size -= len(pieces[-1])
    return b"".join(pieces)


class _Client:
    def open(self, url: str, timeout: float, limit: int, path: list[str]) -> None:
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
            token = base64.b64encode(unquote_to_bytes(login + ":" * (":" not in login))).decode()
            options["default_headers"] = {"Authorization": f"Basic {token}"}
            url = parts._replace(netloc=host).geturl()
        retries: Any = {"max_retries": 2, "retry_timeout": seconds}
        self._store: Any = store.from_url(url, client_options=options, retry_config=retries)
        self._can_list = not isinstance(self._store, store.HTTPStore)
        self._limit = limit

    def get(self, name: str) -> bytes | None:
        """One byte more than the limit is enough to show that a file is too large."""
        data = bytearray()
        try:
            for piece in self._store.get(name).stream(2**20):
                data += piece
                if len(data) > self._limit:
                    break
        except FileNotFoundError:
            return None
        return bytes(data[: self._limit + 1])

    def names(self, shelf: str) -> list[str]:
        if self._can_list:
            first: list[Any] = next(iter(self._store.list(shelf, chunk_size=MAX_NAMES)), [])
            return [item["path"].rpartition("/")[2] for item in first]
        listing = self.get(f"{shelf}/{_NAMES}") or b""
        return listing[:65536].decode(errors="replace").split()[-MAX_NAMES:]

    def starting(self, prefix: str) -> list[str]:
        if not self._can_list:
            return []
        listing = self._store.list(prefix.rpartition("/")[0], offset=prefix, chunk_size=MAX_NAMES)
        first: list[Any] = next(iter(listing), [])
        first.sort(key=lambda item: item["last_modified"], reverse=True)
        return [item["path"] for item in first if item["path"].startswith(prefix)]

    def put(self, name: str, data: bytes) -> None:
        self._store.put(name, data, use_multipart=False)
        shelf, _, leaf = name.rpartition("/")
        if not self._can_list and leaf not in (known := self.names(shelf)):
            # Two writers can lose one another's name. The loser's next compile puts it back.
            listing = "\n".join([*known, leaf]).encode()
            self._store.put(f"{shelf}/{_NAMES}", listing, use_multipart=False)


def _cause(error: BaseException) -> str:
    """In words of our own: the error's text can quote URLs, keys and the server's reply."""
    text, kind = str(error).lower(), type(error).__name__
    hints = [cause for hint, cause in _HINTS.items() if hint in text]
    if status := re.search(r"status code: (\d{3})", text):
        hints.insert("nosuchbucket" in text, f"it answered with status {status[1]}")
    return _CAUSES.get(kind) or (hints[0] if hints else f"obstore raised {kind}")


def _answer(client: _Client, action: str, *args: Any) -> None:
    try:
        reply = True, getattr(client, action)(*args)
    except BaseException as error:  # A panic in Rust is no Exception.
        reply = False, _cause(error)
    send(1, reply)


def _serve() -> None:
    # The program never sees a child that it did not start, so its own waits work as before.
    if hasattr(os, "fork") and os.fork():
        os._exit(0)
    client = _Client()
    try:
        while (
            True
        ):  # Work goes to a thread, so that the end of input ends even a request that hangs.
            threading.Thread(target=_answer, args=(client, *receive(0)), daemon=True).start()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve()
