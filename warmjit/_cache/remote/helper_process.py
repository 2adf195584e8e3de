"""The helper process that talks to a server. It runs as a script, and loads none of the engine.

obstore hangs in a child that was forked after its first use, and a call into it cannot be
interrupted. In a process of its own, neither problem can reach the user's program.

A request on standard input names a method of a `Backend` and its arguments, or is "open". The reply
on standard output is True and the result, or False and the cause of the failure.
"""

from __future__ import annotations

import marshal
import os
import re
import sys
import threading
from typing import Any

#: How many seconds the client may take to start, which includes the first login.
START_TIMEOUT = 30.0
#: For each cloud, a pattern for the scheme and host of its object stores. Its other hosts, such as
#: load balancers and static sites, are plain web servers.
_CLOUDS = {
    "aws": r"s3a?://.*|https://((.+\.)?s3(\.[^.]+)?\.amazonaws|.+\.r2\.cloudflarestorage)\.com",
    "azure": r"(az|adl|azure|abfss?)://.*"
    r"|https://.+\.(blob|dfs)\.(core\.windows\.net|fabric\.microsoft\.com)",
    "gcp": r"gs://.*",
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


class _Server:
    """Answers requests with the client that the request "open" has made."""

    def __init__(self, replies: int) -> None:
        self._replies = replies
        self.backend: Any = None
        self._timeout = START_TIMEOUT

    def open(
        self, url: str, token: str | None, timeout: float, limit: int, path: list[str]
    ) -> None:
        """Make the client. `limit` is an entry's largest size, and `path` is where packages are."""
        from urllib.parse import urlsplit

        sys.path += path
        self._timeout = timeout
        parts = urlsplit(url)
        server = f"{parts.scheme}://{parts.hostname}"
        cloud = next((name for name, hosts in _CLOUDS.items() if re.fullmatch(hosts, server)), None)
        if parts.scheme in ("http", "https") and not cloud:
            from warmjit._cache.remote.http_store import HttpStore

            self.backend = HttpStore(url, token, timeout, limit)
        else:
            from warmjit._cache.remote.object_store import ObjectStore

            self.backend = ObjectStore(url, cloud, timeout, limit)

    def answer(self, action: str, *args: Any) -> None:
        """Carry out a request and send the reply, in time even if the server trickles its own."""
        from warmjit._cache.remote import failures

        replies: list[tuple[bool, Any]] = []

        def work() -> None:
            try:
                method = getattr(self if action == "open" else self.backend, action)
                replies.append((True, method(*args)))
            except BaseException as error:  # A panic in Rust is not an Exception.
                replies.append((False, failures.library_cause(error)))

        seconds = self._timeout  # The request "open" changes it.
        cause = failures.SLOW_LOGIN if action == "open" else failures.TOO_LONG
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(seconds)
        send(self._replies, replies[0] if replies else (False, cause))


def serve() -> None:
    """Answer requests until the input ends, and then end the process."""
    # Detach from the user's program, whose `os.wait` must not see a child that it did not start.
    if hasattr(os, "fork") and os.fork():
        os._exit(0)
    # A cloud's library may start a program for its login, which must not inherit the pipes.
    requests, server = os.dup(0), _Server(os.dup(1))
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    try:
        while True:
            # Each request gets a thread, so that the end of input ends even one that hangs.
            threading.Thread(target=server.answer, args=receive(requests), daemon=True).start()
    except EOFError:
        if server.backend:
            server.backend.finish()
    finally:
        os._exit(0)


if __name__ == "__main__":
    sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))
    serve()
